//! Queries with their answers, written out.

mod fan_out;
mod json;
mod refusals;
mod restarts;
mod sketches;
mod spellings;
mod volatile;

use serde_json::Value;

use crate::harness::rig::{self, Tuning};

/// A pipeline whose node `out` runs `sql`.
fn file(sql: &str, shards: u32) -> String {
    format!(
        r#"name = "golden"

[streams.events]
partitions = 2
time = "ts"
columns = {{ ts = "timestamp", k = "text", v = "int", j = "json" }}

[streams.clicks]
time = "ts"
columns = {{ ts = "timestamp", k = "text" }}

[tables.teams]
key = "k"
columns = {{ k = "text", team = "text" }}

[nodes.out]
shards = {shards}
sql = """{sql}"""
"#
    )
}

/// The results of `sql`, which must reject nothing, when `events` has these partitions.
fn results(sql: &str, shards: u32, partitions: &[Vec<String>]) -> Vec<Value> {
    rig::run(&file(sql, shards), Tuning::NO_CHECKPOINTS, async |rig| {
        for (partition, records) in (0..).zip(partitions) {
            rig.append("events", partition, records).await;
        }
        rig.drain().await;
        assert_eq!(rig.read("out.rejects").await, [] as [Value; 0], "{sql}");
        rig.read("out").await
    })
}
