//! A crash after every commit that a shard makes, under each pair of guarantees.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use parking_lot::Mutex;
use stylus::budget::Budget;
use stylus::node::{Input, Node};
use stylus::processor::{Advance, Context, InputTime, Processor, Records, Sieve};
use stylus::semantics::Guarantee::{self, AtLeastOnce, AtMostOnce, ExactlyOnce};
use stylus::semantics::Semantics;
use stylus::state::{Scope, State};
use stylus::{Result, Timestamp, drain, log};
use stylus_client::protocol::PartitionId;

use crate::hindered::Hindered;
use crate::rig::{RULES, Rig, batch, node, seconds, source, stream, until};

const BATCHES: i64 = 4;
const RECORDS: i64 = 3;

/// Passes each record on, and keeps in its state how often it has seen each second.
#[derive(Clone, Default)]
struct Tally(Arc<Mutex<Vec<u8>>>);

impl Processor for Tally {
    fn restore(&mut self, state: &State) -> Result<()> {
        *self.0.lock() = state.get(Scope::Shard, b"tally")?.unwrap_or_else(|| vec![0; (BATCHES * RECORDS) as usize]);
        Ok(())
    }

    fn process(&mut self, _: usize, records: &Records, context: &mut Context<'_>) -> Result<()> {
        for &time in records.columns().column(0).as_primitive::<TimestampMicrosecondType>().values() {
            self.0.lock()[seconds(Timestamp(time)).unwrap() as usize] += 1;
        }
        context.emit(0, records.columns(), None)
    }

    fn advance(&mut self, inputs: &[InputTime], _: &mut Context<'_>) -> Result<Advance> {
        Ok(Advance { watermarks: vec![inputs[0].watermarks.clone()], pending: false })
    }

    fn flush(&mut self, state: &mut State) -> Result<()> {
        state.put(Scope::Shard, b"tally", self.0.lock().clone())
    }
}

fn one_batch_per_step() -> Budget {
    Budget::new(4 << 10).with_fetch_bytes(1 << 20)
}

fn tallying(state: Guarantee, output: Guarantee, input: Input) -> Node {
    Node { semantics: Semantics::new(state, output).unwrap(), ..node("tally", 1, vec![input]) }
}

async fn with_batches() -> Rig {
    let rig = Rig::new(&[stream("a", 1)]).await;
    rig.append((0..BATCHES).map(|index| batch("a", 0, index * RECORDS..(index + 1) * RECORDS))).await;
    rig
}

/// How often each record counts in state and in output after a crash that `commits` got past; none if the
/// shard needs no more than those.
async fn crash_after(node: &Node, commits: u64) -> Option<[Vec<u8>; 2]> {
    let rig = with_batches().await;
    let drain = drain::mark(&rig.client, &node.drains, &[stream("a", 1)]).await.unwrap();
    let is_done = async || rig.entry(node, 0).await.drained("tally") == drain;
    let log = Hindered::new(rig.log(), []);
    log.allow_commits(commits);
    let running = rig.start(node, 0, log.clone(), one_batch_per_step(), Tally::default());
    until("the shard is at the crash", async || log.has_held_a_commit() || is_done().await).await;
    running.kill().await;
    if is_done().await {
        return None;
    }

    // The second life checkpoints as it stops, so the third shows what was saved.
    let tally = Tally::default();
    for _ in 0..2 {
        let running = rig.start(node, 0, rig.log(), one_batch_per_step(), tally.clone());
        until("the drain is done", async || running.has_recovered() && is_done().await).await;
        running.stop().await;
    }
    let results = PartitionId::new("tally", 0);
    let extent = log::extent(&rig.client, &results).await.unwrap();
    let last = rig.entry(node, 0).await;
    assert_eq!(last.marks["tally"].ends[&0], extent.end, "a reader would wait for records that are not there");
    assert_eq!(last.differing, 0);
    let mut emitted = vec![0; (BATCHES * RECORDS) as usize];
    for value in log::values(&rig.client, &results, extent.start, extent.end).await.unwrap() {
        let row: serde_json::Value = serde_json::from_slice(&value).unwrap();
        let time = chrono::DateTime::parse_from_rfc3339(row["ts"].as_str().unwrap()).unwrap();
        emitted[seconds(Timestamp(time.timestamp_micros())).unwrap() as usize] += 1;
    }
    Some([tally.0.lock().clone(), emitted])
}

/// Over all the crashes, each guarantee must show the fault that it allows, and no other.
async fn assert_kept(state: Guarantee, output: Guarantee) {
    let node = tallying(state, output, source("a", 1, RULES));
    let (mut commits, mut seen) = (0, [BTreeSet::new(), BTreeSet::new()]);
    while let Some(counts) = crash_after(&node, commits).await {
        for (seen, counts) in seen.iter_mut().zip(counts) {
            let wrong = counts.iter().filter(|count| **count != 1).count() as i64;
            assert!(wrong <= RECORDS, "a crash after {commits} commits harmed more than one step: {counts:?}");
            seen.extend(counts);
        }
        commits += 1;
    }
    let allowed = |guarantee| match guarantee {
        AtLeastOnce => BTreeSet::from([1, 2]),
        AtMostOnce => BTreeSet::from([0, 1]),
        ExactlyOnce => BTreeSet::from([1]),
    };
    assert_eq!(seen, [allowed(state), allowed(output)], "over {commits} crashes");
}

#[tokio::test]
async fn exactly_once_neither_repeats_nor_loses() {
    assert_kept(ExactlyOnce, ExactlyOnce).await;
}

#[tokio::test]
async fn at_least_once_only_repeats() {
    assert_kept(AtLeastOnce, AtLeastOnce).await;
}

#[tokio::test]
async fn at_most_once_only_loses() {
    assert_kept(AtMostOnce, AtMostOnce).await;
}

#[tokio::test]
async fn exact_state_can_repeat_its_output() {
    assert_kept(ExactlyOnce, AtLeastOnce).await;
}

#[tokio::test]
async fn exact_state_can_lose_its_output() {
    assert_kept(ExactlyOnce, AtMostOnce).await;
}

#[tokio::test]
async fn decoding_goes_on_while_output_waits() {
    for state in [ExactlyOnce, AtMostOnce] {
        let (rig, decoded) = (with_batches().await, Arc::new(AtomicUsize::new(0)));
        let counter = decoded.clone();
        let sieve = Sieve(Arc::new(move |rows| {
            counter.fetch_add(rows.num_rows(), Relaxed);
            None
        }));
        let node = tallying(state, AtMostOnce, Input { sieve: Some(sieve), ..source("a", 1, RULES) });
        let log = Hindered::new(rig.log(), []);
        log.allow_commits(0);
        let running = rig.start(&node, 0, log, one_batch_per_step(), Tally::default());
        until("later steps are decoded", async || decoded.load(Relaxed) as i64 > 2 * RECORDS).await;
        assert_eq!(rig.client.stream("tally").await.unwrap().partitions[0].end.0, 0);
        running.kill().await;
    }
}

#[tokio::test]
async fn a_fenced_copy_writes_nothing_under_any_semantics() {
    let pairs = Guarantee::ALL.into_iter().flat_map(|state| Guarantee::ALL.map(|output| (state, output)));
    for (state, output) in pairs.filter(|&(state, output)| Semantics::new(state, output).is_ok()) {
        let (rig, node) = (Rig::new(&[stream("a", 1)]).await, tallying(state, output, source("a", 1, RULES)));
        let zombie = rig.start(&node, 0, rig.log(), one_batch_per_step(), Tally::default());
        until("it runs", async || zombie.has_recovered()).await;
        let claim = rig.client.claim(node.journal_of(0)).await.unwrap();
        rig.append([batch("a", 0, [0])]).await;
        let error = zombie.failure().await;
        assert!(matches!(error, stylus::Error::Log(stylus_client::Error::Fenced { .. })), "{error}");
        assert_eq!(rig.entry(&node, 0).await.number.0, claim.extent.end.0);
        assert_eq!(rig.client.stream("tally").await.unwrap().partitions[0].end.0, 0);
    }
}
