//! Timing a shard that decodes its input and counts it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use stylus::budget::Budget;
use stylus::log::Log;
use stylus::node::{Input, Node};
use stylus::processor::{Advance, Context, InputTime, Processor, Records};
use stylus_client::protocol::Append;
use tokio::sync::watch;

use crate::rig::{self, Rig};

pub const RUNS: usize = 3;
pub const RECORDS: usize = 600_000;
/// About the size at which producers close a batch.
const BATCH_RECORDS: usize = 3000;
const BURSTS: usize = 25;
/// Just under the 2 MiB that one fetch brings.
const BURST_RECORDS: usize = 8 * BATCH_RECORDS;

/// Counts the rows of the first input.
struct Count(watch::Sender<usize>);

impl Processor for Count {
    fn process(&mut self, input: usize, records: &Records, _: &mut Context<'_>) -> stylus::Result<()> {
        if input == 0 {
            self.0.send_modify(|count| *count += records.columns().num_rows());
        }
        Ok(())
    }

    fn advance(&mut self, _: &[InputTime], _: &mut Context<'_>) -> stylus::Result<Advance> {
        Ok(Advance { watermarks: Vec::new(), pending: false })
    }
}

pub fn budget() -> Budget {
    Budget::new(Budget::DEFAULT_BYTES)
}

pub fn batches(stream: &str, records: usize) -> Vec<Append> {
    let times = |first: usize| first as i64..(first + BATCH_RECORDS) as i64;
    (0..records).step_by(BATCH_RECORDS).map(|first| rig::batch(stream, 0, times(first))).collect()
}

/// A node with no past, so that it reads from the start.
fn new_node(inputs: &[Input]) -> Node {
    rig::node(&format!("n{}", fastrand::u64(..)), 1, inputs.to_vec())
}

fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64()
}

/// Prints the rate at which a new shard gets through the `RECORDS` of its first input.
pub async fn rate(label: &str, rig: &Rig, inputs: &[Input], budget: Budget, log: impl Fn(&Node) -> Arc<dyn Log>) {
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let (node, (count, mut counted), began) = (new_node(inputs), watch::channel(0), Instant::now());
        let running = rig.start(&node, 0, log(&node), budget, Count(count));
        counted.wait_for(|count| *count == RECORDS).await.unwrap();
        times.push(began.elapsed());
        running.stop().await;
    }
    println!("  {label:58} {:7.2} M records/s", RECORDS as f64 / median(times) / 1e6);
}

/// Prints the time from the append of a burst until a shard that was at rest has processed it.
pub async fn latency(label: &str, input: Input) {
    let (rig, burst) =
        (Rig::new(std::slice::from_ref(&input.stream)).await, batches(&input.stream.name, BURST_RECORDS));
    let (count, mut counted) = watch::channel(0);
    let running = rig.start(&new_node(&[input]), 0, rig.log(), budget(), Count(count));
    let mut times = Vec::new();
    for bursts in 1..=BURSTS {
        rig.append(burst.clone()).await;
        let began = Instant::now();
        counted.wait_for(|count| *count == bursts * BURST_RECORDS).await.unwrap();
        times.push(began.elapsed());
    }
    running.stop().await;
    println!("  {label:58} {:7.2} ms", median(times) * 1e3);
}
