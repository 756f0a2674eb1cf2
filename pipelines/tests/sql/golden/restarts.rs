//! Shards that must be able to start again.

use serde_json::json;

use super::file;
use crate::harness::rig::{self, Loss, Tuning};

/// Such a shard has the greatest watermark, like one that has no partition at all.
#[test]
fn a_shard_that_reads_only_from_an_empty_shard_restarts() {
    let next = "\n[nodes.next]\nshards = 4\nsql = 'SELECT ts, v FROM out'";
    let rows = rig::run(&(file("SELECT ts, v FROM events", 4) + next), Tuning::NO_CHECKPOINTS, async |rig| {
        rig.settle().await;
        rig.crash(&("next".into(), 3), Loss::Process).await;
        rig.append("events", 0, [json!({ "ts": "2024-03-01T10:00:00Z", "v": 1 }).to_string()]).await;
        rig.drain().await;
        rig.read("next").await
    });
    assert_eq!(rows, [json!({ "ts": "2024-03-01T10:00:00Z", "v": 1 })]);
}
