//! The pieces of the pipeline files that the model describes.

use super::model::LATENESS;

/// The file's head, and the stream `events`. Checkpoints are frequent, so that kills land among them,
/// and no partition goes idle, however slow the machine.
pub fn source(partitions: usize) -> String {
    format!(
        r#"name = "shop"

[checkpoints]
every = "100ms"
upload_every = "200ms"

[streams.events]
partitions = {partitions}
time = "ts"
lateness = "{LATENESS}s"
idle = "1h"
columns = {{ id = "int", ts = "timestamp", name = "text", n = "int" }}
"#
    )
}

pub fn node(name: &str, shards: usize, sql: &str) -> String {
    format!("\n[nodes.{name}]\nshards = {shards}\nsql = \"\"\"\n{sql}\n\"\"\"\n")
}

/// The node `totals`, reading `input`.
pub fn totals(input: &str, shards: usize) -> String {
    let sql = format!(
        "SELECT window_start, name, count(*) AS hits, sum(n) AS total\n\
         FROM TUMBLE({input}, ts, INTERVAL '1' MINUTE)\n\
         GROUP BY window_start, name"
    );
    node("totals", shards, &sql)
}

/// `events` → `totals`.
pub fn windowed(partitions: usize, shards: usize) -> String {
    source(partitions) + &totals("events", shards)
}

/// `events` → `kept`, which drops a negative `n` → `totals` → `rollup`, with these shards each.
pub fn chain(partitions: usize, shards: [usize; 3]) -> String {
    let rollup = "SELECT window_start, sum(hits) AS hits, max(total) AS best\n\
                  FROM TUMBLE(totals, window_start, INTERVAL '10' MINUTE)\n\
                  GROUP BY window_start";
    source(partitions)
        + &node("kept", shards[0], "SELECT id, ts, name, n FROM events WHERE n >= 0")
        + &totals("kept", shards[1])
        + &node("rollup", shards[2], rollup)
}
