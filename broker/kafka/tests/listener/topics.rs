//! Making, growing, configuring and deleting topics.

use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest};
use stylus_broker::Options;
use stylus_client::protocol::{PartitionId, Reader, Retention, StreamConfig};

use crate::fuzz::samples::{self, TOPIC, name};
use crate::offsets::committed;
use crate::rig::{Client, Rig, batch, result, sent};

async fn create(client: &mut Client, request: CreateTopicsRequest) -> Result<(), ResponseError> {
    result(client.call(7, &request).await.topics[0].error_code)
}

async fn delete(client: &mut Client, topic: &str) -> Result<(), ResponseError> {
    let request = DeleteTopicsRequest::default().with_topic_names(vec![name(topic)]);
    result(client.call(5, &request).await.responses[0].error_code)
}

async fn grow(client: &mut Client, topic: &str, count: i32) -> Result<(), ResponseError> {
    result(client.call(3, &samples::grow(topic, count)).await.results[0].error_code)
}

async fn amend(client: &mut Client, topic: &str, key: &str, value: Option<&str>) -> Result<(), ResponseError> {
    result(client.call(1, &samples::amend_configs(topic, key, value)).await.responses[0].error_code)
}

/// The settings that are not at their defaults.
async fn overrides(client: &mut Client, topic: &str) -> Vec<String> {
    let configs = client.call(4, &samples::describe_configs(topic)).await.results.remove(0).configs;
    configs
        .into_iter()
        .filter(|it| it.config_source == 1)
        .map(|it| format!("{}={}", it.name, it.value.unwrap()))
        .collect()
}

async fn listing(client: &mut Client) -> Vec<String> {
    let topics = client.call(12, &MetadataRequest::default().with_topics(None)).await.topics;
    topics.into_iter().map(|topic| format!("{} {}", topic.name.unwrap().0, topic.partitions.len())).collect()
}

#[tokio::test]
async fn topics_are_made_on_request_or_on_first_use_and_only_as_they_can_be_kept() {
    let mut rig = Rig::new(Options::default()).await;
    let mut client = rig.connect().await;
    let mut replicated = samples::create("a", 1, &[]);
    replicated.topics[0].replication_factor = 3;
    for (request, expected) in [
        (samples::create(TOPIC, 2, &[]), Err(TopicAlreadyExists)),
        (samples::create("../a", 1, &[]), Err(InvalidTopicException)),
        (samples::create("a", 0, &[]), Err(InvalidPartitions)),
        (samples::create("a", i32::MAX, &[]), Err(InvalidPartitions)),
        (samples::create("a", 1, &[("cleanup.policy", "compact")]), Err(InvalidConfig)),
        (replicated, Err(InvalidReplicationFactor)),
        (samples::create("a", 1, &[]).with_validate_only(true), Ok(())),
        (samples::create("made", 3, &[("cleanup.policy", "delete"), ("retention.ms", "-1")]), Ok(())),
    ] {
        assert_eq!(create(&mut client, request).await, expected);
    }
    for (topic, may_create, expected) in
        [("a", false, Err(UnknownTopicOrPartition)), ("a b", true, Err(InvalidTopicException)), ("used", true, Ok(()))]
    {
        let request = samples::metadata(topic).with_allow_auto_topic_creation(may_create);
        assert_eq!(result(client.call(12, &request).await.topics[0].error_code), expected);
    }
    rig.cut_power(0);
    let mut client = rig.connect().await;
    assert_eq!(listing(&mut client).await, ["made 3", "topic 2", "used 1"]);
    assert_eq!(overrides(&mut client, "made").await, ["retention.ms=-1"]);
}

#[tokio::test]
async fn a_topic_that_is_made_again_inherits_nothing() {
    for seed in 0..10 {
        let mut rig = Rig::new(Options::default()).await;
        let mut client = rig.connect().await;
        client.produce(0, sent(0, 0, &["old"])).await.unwrap();
        client.call(8, &samples::commit("group", TOPIC, 1)).await;
        amend(&mut client, TOPIC, "retention.ms", Some("5")).await.unwrap();
        let id = client.call(12, &samples::metadata(TOPIC)).await.topics[0].topic_id;
        let by_id = DeleteTopicsRequest::default().with_topics(vec![DeleteTopicState::default().with_topic_id(id)]);
        assert_eq!(client.call(6, &by_id).await.responses[0].error_code, 0);

        rig.cut_power(seed);
        let mut client = rig.connect().await;
        assert_eq!(rig.disk.files().into_keys().filter(|name| name.ends_with(".segment")).count(), 0);
        assert_eq!(delete(&mut client, TOPIC).await, Err(UnknownTopicOrPartition));
        create(&mut client, samples::create(TOPIC, 1, &[])).await.unwrap();
        assert_eq!(result(client.call(6, &by_id).await.responses[0].error_code), Err(UnknownTopicId));
        assert_eq!(client.produce(0, sent(0, 0, &["new"])).await, Ok(0));
        assert_eq!(client.consume(0).await, ["new"]);
        assert!(committed(&mut client, "group").await.is_empty() && overrides(&mut client, TOPIC).await.is_empty());
    }
}

#[tokio::test]
async fn added_partitions_leave_the_old_ones_as_they_were() {
    let mut rig = Rig::new(Options::default()).await;
    let mut client = rig.connect().await;
    client.produce(1, batch(&["before"])).await.unwrap();
    assert_eq!(
        [grow(&mut client, TOPIC, 2).await, grow(&mut client, TOPIC, 3).await],
        [Err(InvalidPartitions), Ok(())]
    );
    client.produce(1, batch(&["after"])).await.unwrap();
    client.produce(2, batch(&["added"])).await.unwrap();
    rig.cut_power(0);
    let mut client = rig.connect().await;
    assert_eq!([client.consume(1).await, client.consume(2).await].concat(), ["before", "after", "added"]);
}

#[tokio::test]
async fn retention_is_changed_in_part_or_as_a_whole() {
    let mut rig = Rig::new(Options::default()).await;
    let mut client = rig.connect().await;
    amend(&mut client, TOPIC, "retention.ms", Some("60000")).await.unwrap();
    amend(&mut client, TOPIC, "retention.bytes", Some("5000")).await.unwrap();
    amend(&mut client, TOPIC, "segment.ms", Some("100")).await.unwrap();
    for (key, value) in
        [("retention.ms", "soon"), ("retention.bytes", "-2"), ("segment.mss", "1"), ("cleanup.policy", "compact")]
    {
        assert_eq!(amend(&mut client, TOPIC, key, Some(value)).await, Err(InvalidConfig));
    }
    let Retention { age, bytes, .. } = rig.native().stream(TOPIC).await.unwrap().config.retention;
    assert_eq!((age, bytes), (Some(Duration::from_secs(60)), Some(5000)));
    amend(&mut client, TOPIC, "retention.ms", None).await.unwrap();
    assert_eq!(overrides(&mut client, TOPIC).await, ["retention.bytes=5000"]);
    client.call(2, &samples::replace_configs(TOPIC, "retention.ms", "7")).await;
    assert_eq!(overrides(&mut client, TOPIC).await, ["retention.ms=7"]);
}

#[tokio::test]
async fn what_a_node_owns_or_reads_keeps_its_shape() {
    let mut rig = Rig::new(Options::default()).await;
    let (native, journal, reads) = (rig.native(), PartitionId::new("node", 0), vec![PartitionId::new(TOPIC, 0)]);
    let owned = StreamConfig { name: "node".into(), partitions: 1, retention: Retention::default(), owned: true };
    native.create(owned).await.unwrap();
    let (pipeline, node) = ("pipeline".into(), "node".into());
    native.register(Reader { journal: journal.clone(), pipeline, node, needs: reads.clone(), reads }).await.unwrap();
    let mut client = rig.connect().await;
    for (topic, error) in [("node", TopicAuthorizationFailed), (TOPIC, PolicyViolation)] {
        assert_eq!([delete(&mut client, topic).await, grow(&mut client, topic, 5).await], [Err(error); 2]);
    }
    assert_eq!(amend(&mut client, "node", "retention.ms", Some("1")).await, Err(TopicAuthorizationFailed));
    native.forget(journal).await.unwrap();
    assert_eq!(delete(&mut client, TOPIC).await, Ok(()));
    assert_eq!(listing(&mut client).await, ["node 1"]);
}
