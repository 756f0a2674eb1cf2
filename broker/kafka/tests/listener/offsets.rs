//! Committed offsets are durable, show as lag, and can be deleted.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::{DeleteGroupsRequest, OffsetCommitRequest, OffsetFetchRequest};
use stylus_broker::Options;

use crate::fuzz::samples::{self, TOPIC, name};
use crate::rig::{Client, Rig, batch, result};

async fn commit(client: &mut Client, request: &OffsetCommitRequest) -> Result<(), ResponseError> {
    result(client.call(8, request).await.topics[0].partitions[0].error_code)
}

/// Every offset of a group, with its text.
pub async fn committed(client: &mut Client, group: &str) -> Vec<(i64, String)> {
    let answer = client.call(7, &OffsetFetchRequest::default().with_group_id(name(group)).with_topics(None)).await;
    let partitions = answer.topics.into_iter().flat_map(|topic| topic.partitions);
    partitions.map(|it| (it.committed_offset, it.metadata.unwrap().to_string())).collect()
}

#[tokio::test]
async fn offsets_and_their_deletion_survive_a_power_cut() {
    for (seed, wal_bytes) in (0..6).zip([0, 1 << 20].into_iter().cycle()) {
        let mut rig = Rig::new(Options { wal_bytes, ..Options::default() }).await;
        let mut client = rig.connect().await;
        client.produce(0, batch(&["a", "b", "c"])).await.unwrap();
        for (group, offset) in [("kept", 2), ("kept", 1), ("ahead", 9), ("emptied", 1), ("deleted", 1)] {
            commit(&mut client, &samples::commit(group, TOPIC, offset)).await.unwrap();
        }
        assert_eq!(client.call(0, &samples::delete_offset("emptied", TOPIC)).await.error_code, 0);
        let delete = DeleteGroupsRequest::default().with_groups_names(vec![name("deleted")]);
        assert_eq!(client.call(2, &delete).await.results[0].error_code, 0);

        rig.cut_power(seed);
        let mut client = rig.connect().await;
        assert_eq!(committed(&mut client, "kept").await, [(1, "note".into())]);
        assert_eq!(result(client.call(2, &delete).await.results[0].error_code), Err(GroupIdNotFound));
        let lags = rig.broker.view().group_lags();
        let lags: Vec<_> = lags.iter().map(|it| (it.group.as_str(), it.lag.of.partition, it.lag.records)).collect();
        assert_eq!(lags, [("ahead", 0, 0), ("kept", 0, 2)]);
    }
}

#[tokio::test]
async fn a_commit_that_cannot_be_kept_says_so_and_one_that_moves_nothing_costs_nothing() {
    let mut rig = Rig::new(Options::default()).await;
    let mut client = rig.connect().await;
    let mut wordy = samples::commit("group", TOPIC, 1);
    wordy.topics[0].partitions[0].committed_metadata = Some(name(&"x".repeat(4097)));
    assert_eq!(commit(&mut client, &wordy).await, Err(OffsetMetadataTooLarge));
    assert_eq!(commit(&mut client, &samples::commit("group", "nothing", 1)).await, Err(UnknownTopicOrPartition));
    assert_eq!(commit(&mut client, &samples::commit("group", TOPIC, 1)).await, Ok(()));
    rig.disk.set_capacity(Some(rig.disk.bytes_used()));
    assert_eq!(commit(&mut client, &samples::commit("group", TOPIC, 1)).await, Ok(()));
    assert_eq!(commit(&mut client, &samples::commit("group", TOPIC, 2)).await, Err(CoordinatorNotAvailable));
    assert_eq!(committed(&mut client, "group").await, [(1, "note".into())]);
}
