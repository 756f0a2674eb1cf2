//! What a rescale must keep beside totals, which every other property checks.

use std::collections::BTreeMap;

use serde_json::json;
use stylus_client::protocol::PartitionId;

use crate::harness::rig::{self, Loss, Rig, Tuning};

const KEYS: i64 = 12;

fn file(partitions: u32, nodes: &str) -> String {
    format!(
        r#"name = "test"
        [streams.a]
        partitions = {partitions}
        time = "ts"
        lateness = "0s"
        idle = "30d"
        columns = {{ ts = "timestamp", k = "int" }}
        {nodes}"#
    )
}

/// A record for each key.
async fn append(rig: &mut Rig, partition: u32, second: i64) {
    rig.append("a", partition, (0..KEYS).map(|k| json!({ "ts": 1_700_000_000 + second, "k": k }).to_string())).await;
}

fn counts_and_copy(copies: u32) -> String {
    let counts = "[nodes.counts]\nsql = \"SELECT k, count(*) AS n FROM a GROUP BY k\"";
    file(1, &format!("{counts}\n[nodes.copy]\nshards = {copies}\nsql = \"SELECT k, n FROM counts\""))
}

#[test]
fn a_reader_that_is_far_behind_takes_each_keys_results_in_order() {
    rig::run(&counts_and_copy(1), Tuning::NO_CHECKPOINTS, async |rig| {
        let steps = [3, 2, 4, 1, 3];
        for (second, shards) in (0..).zip(steps) {
            rig.rescale("counts", shards, None).await;
            append(rig, 0, second).await;
            rig.start();
            rig.crash(&("copy".into(), 0), Loss::Process).await;
            for shard in 0..shards {
                rig.run_steps(&("counts".into(), shard), 100).await;
            }
        }
        rig.settle().await;
        let mut seen = BTreeMap::<_, Vec<_>>::new();
        for row in rig.read("copy").await {
            seen.entry(row["k"].as_i64().unwrap()).or_default().push(row["n"].as_i64().unwrap());
        }
        assert_eq!(seen.len(), KEYS as usize);
        assert!(seen.values().all(|counts| counts.is_sorted() && counts.last() == Some(&5)), "{seen:?}");
        assert_eq!(rig.needs("counts").await.len(), 3);
    });
}

#[test]
fn no_shard_of_a_reader_passes_a_rescale_before_the_others_have_reached_it() {
    rig::run(&counts_and_copy(2), Tuning::NO_CHECKPOINTS, async |rig| {
        rig.settle().await;
        rig.crash(&("copy".into(), 0), Loss::Process).await;
        append(rig, 0, 0).await;
        rig.run_steps(&("counts".into(), 0), 100).await;
        rig.rescale("counts", 2, None).await;
        append(rig, 0, 1).await;
        rig.start();
        rig.crash(&("copy".into(), 0), Loss::Process).await;
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;
        assert!(!rig.partitions("counts").await[1].is_empty());
        assert!(rig.read("copy").await.is_empty());

        rig.settle().await;
        assert_eq!(rig.read("copy").await.len(), 2 * KEYS as usize);
    });
}

#[test]
fn new_partitions_are_kept_for_a_reader_that_is_down_and_then_only_for_their_own_shard() {
    rig::run(&counts_and_copy(2), Tuning::NO_CHECKPOINTS, async |rig| {
        let holders = async |rig: &Rig| {
            let needs = rig.needs("copy").await;
            needs.iter().map(|needs| needs.contains(&PartitionId::new("counts", 2))).collect::<Vec<_>>()
        };
        rig.settle().await;
        rig.crash(&("copy".into(), 0), Loss::Process).await;
        rig.rescale("counts", 3, None).await;
        assert!(holders(rig).await[0]);
        rig.settle().await;
        assert_eq!(holders(rig).await, [true, false]);
    });
}

/// The windows of `kept`, which has the shards given.
fn kept_and_windows(partitions: u32, shards: u32) -> String {
    let windows = "SELECT window_start, count(*) AS n FROM TUMBLE(copy, ts, INTERVAL '10' SECOND) GROUP BY 1";
    let kept = format!("[nodes.kept]\nshards = {shards}\nsql = \"SELECT ts, k FROM a\"");
    let copy = "[nodes.copy]\nshards = 2\nsql = \"SELECT ts, k FROM kept\"";
    file(partitions, &format!("{kept}\n{copy}\n[nodes.windows]\nshards = 2\nsql = \"{windows}\""))
}

/// With no drain, these windows have closed, each with one record of every key, and nothing was late.
async fn assert_windows(rig: &mut Rig, closed: usize) {
    rig.settle().await;
    let counts: Vec<_> = rig.read("windows").await.iter().map(|row| row["n"].as_i64().unwrap()).collect();
    assert_eq!((counts, rig.read("windows.rejects").await), (vec![KEYS; closed], Vec::new()));
}

#[test]
fn a_partition_that_is_behind_is_not_late_in_the_shard_of_one_that_is_ahead() {
    rig::run(&kept_and_windows(2, 2), Tuning::NO_CHECKPOINTS, async |rig| {
        append(rig, 0, 1000).await;
        append(rig, 1, 0).await;
        assert_windows(rig, 0).await;
        rig.rescale("kept", 1, None).await;
        append(rig, 1, 10).await;
        append(rig, 1, 20).await;
        assert_windows(rig, 2).await;
    });
}

#[test]
fn a_shard_that_gains_its_first_partition_is_waited_for_again() {
    rig::run(&kept_and_windows(1, 2), Tuning::NO_CHECKPOINTS, async |rig| {
        append(rig, 0, 0).await;
        append(rig, 0, 10).await;
        assert_windows(rig, 1).await;
        rig.grow(&kept_and_windows(2, 2)).await;
        rig.rescale("kept", 2, None).await;
        append(rig, 0, 1000).await;
        assert_windows(rig, 1).await;
        append(rig, 1, 20).await;
        append(rig, 1, 30).await;
        assert_windows(rig, 3).await;
    });
}
