//! The time from an event's intended send to its result, through four nodes with default settings.
//!
//! The loop is open: events fall due on a fixed schedule, and one that is sent late has the delay counted against it.

mod ledger;

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use stylus::Offset;
use stylus_client::Client;
use stylus_client::batch::Builder;
use stylus_client::network::Tcp;
use stylus_client::protocol::{Append, Commit, Fetch, Guard, PartitionId};
use stylus_tests::{Process, wait};
use tokio::time::MissedTickBehavior;

use self::ledger::Ledger;
use super::{Bench, Solo, ensure_count};
use crate::engine::stylus::DATA;
use crate::figure::Figure;
use crate::workload::Size;
use crate::{Result, usage};

pub const SOLO: Solo = Solo { name: "latency", run };

const EVENTS_PER_SECOND: u64 = 20_000;
const WARM_UP_EVENTS: u64 = 3 * EVENTS_PER_SECOND;
/// Long enough for checkpoints, and for an upload after the first.
const FULL_EVENTS: u64 = 30 * EVENTS_PER_SECOND;
/// What has fallen due is sent this often, or as soon as the last commit is acknowledged.
const TICK: Duration = Duration::from_millis(1);
const MOST_EVENTS_PER_COMMIT: u64 = 2_000;

const PIPELINE: &str = r#"name = "latency"

[streams.events]
time = "ts"
columns = { ts = "timestamp", kind = "text", account = "int", items = "int", price = "int" }

[nodes.orders]
sql = "SELECT ts, account, items, price FROM events WHERE kind = 'order'"

[nodes.priced]
sql = "SELECT ts, account, items * price AS cents FROM orders"

[nodes.totals]
sql = "SELECT account, count(*) AS orders, sum(cents) AS cents FROM priced GROUP BY account"

[nodes.results]
sql = "SELECT account, orders, cents FROM totals WHERE cents > 0"
"#;

fn run(bench: &Bench<'_>) -> Result<()> {
    let (timed, keys) = (bench.options.events.unwrap_or(FULL_EVENTS), bench.options.keys.unwrap_or(Size::FULL.keys));
    println!("{}: a filter, a projection, running totals of {keys} keys and a filter, each a node", SOLO.name);
    println!("{timed} events at {EVENTS_PER_SECOND} a second, after {WARM_UP_EVENTS} to warm up\n");
    fs::write(bench.folder.join("pipeline.toml"), PIPELINE)?;
    usage::flush_disk(bench.folder)?;
    let process = Process::spawn(&mut bench.stylus.command(bench.folder, DATA, &["run", "--listen", "127.0.0.1:0"]))?;
    let log = Client::new(Arc::new(Tcp), &process.broker_address()?, Some(wait::PATIENCE));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for stream in ["events", "results"] {
        wait::until(&format!("the stream {stream}"), || runtime.block_on(log.stream(stream)).is_ok())?;
    }

    let ledger = Ledger { events: WARM_UP_EVENTS + timed, accounts: keys.into() };
    let children = process.pid().children();
    let cpu = || children.iter().map(|&pid| usage::cpu_seconds(pid)).sum::<Result<f64>>();
    let (cpu_before, start) = (cpu()?, Instant::now());
    let both = async { tokio::try_join!(send(&log, ledger, start), receive(&log, ledger, start)) };
    let ((), mut delays) = runtime.block_on(both)?;
    let cores = (cpu()? - cpu_before) / start.elapsed().as_secs_f64();
    ensure_count("events with a result", delays.len() as u64, timed)?;
    println!("Every event reached its key's totals once. The broker and the nodes used {cores:.2} cores.");

    delays.sort_unstable();
    let ms = |share: f64| delays[((delays.len() - 1) as f64 * share).ceil() as usize].as_secs_f64() * 1e3;
    println!("Milliseconds: p50 {:.2}, p90 {:.2}, p99.9 {:.2}, worst {:.2}", ms(0.5), ms(0.9), ms(0.999), ms(1.0));
    println!("{}", Figure::cost("p99 from the intended send to the result", ms(0.99), " ms", 25.0, 5.0));
    Ok(())
}

fn due(event: u64) -> Duration {
    Duration::from_secs_f64(event as f64 / EVENTS_PER_SECOND as f64)
}

async fn send(log: &Client, ledger: Ledger, start: Instant) -> Result<()> {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let (mut sent, mut sequence, mut batch) = (0, 0, Builder::new());
    while sent < ledger.events {
        ticks.tick().await;
        let (now, most) = (start.elapsed(), ledger.events.min(sent + MOST_EVENTS_PER_COMMIT));
        while sent < most && due(sent) <= now {
            batch.push(ledger.event(sent, due(sent)).as_bytes());
            sent += 1;
        }
        if !batch.is_empty() {
            let appends = vec![Append { to: PartitionId::new("events", 0), batch: batch.finish() }];
            log.commit(Commit { guard: Guard::Producer { id: 1, sequence }, appends }).await?;
            sequence += 1;
        }
    }
    Ok(())
}

/// The delay of each event after the warm-up, up to the first row that counts it.
async fn receive(log: &Client, ledger: Ledger, start: Instant) -> Result<Vec<Duration>> {
    let (mut totals, mut delays) = (ledger.totals(), Vec::new());
    let (mut offset, mut counted) = (Offset(0), 0);
    while counted < ledger.events {
        let fetch = Fetch { from: PartitionId::new("results", 0), offset, max_bytes: 1 << 20, wait: wait::PATIENCE };
        let batches = log.fetch(fetch).await?.batches;
        let now = start.elapsed();
        offset = batches.last().ok_or_else(|| format!("the results stopped after {counted} events"))?.end();
        for record in batches.iter().flat_map(|batch| batch.records()) {
            for event in totals.accept(record?.value)? {
                counted += 1;
                delays.extend(now.checked_sub(due(event)).filter(|_| event >= WARM_UP_EVENTS));
            }
        }
    }
    Ok(delays)
}
