//! How a shard takes in its inputs and writes its steps, against a broker in this process whose answers can be held up.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod delays;
mod hindered;
mod rig;
mod tap;

mod brokers;
mod confidence;
mod fetching;
mod idle;
mod pacing;
mod repeats;
mod semantics;
mod tables;

use stylus::budget::Budget;

/// Steps of 64 KiB and 128 KiB of fetching ahead, so that a few thousand records are a backlog.
fn small() -> Budget {
    Budget::new(4 << 20)
}

/// `records` times from 0, `gap` apart, in batches of 100.
fn backlog(stream: &str, partition: u32, records: i64, gap: i64) -> Vec<stylus_client::protocol::Append> {
    let times = |first: i64| (first..first + 100).map(move |index| index * gap);
    (0..records).step_by(100).map(|first| rig::batch(stream, partition, times(first))).collect()
}
