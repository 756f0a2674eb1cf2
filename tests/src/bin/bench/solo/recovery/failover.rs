//! Running totals started on a machine that has none of their state: restored from the store, or left in Redis.
//!
//! The node is stopped cleanly, so there are no steps to repeat, and the time is that of getting at the state.

use std::fs;
use std::time::Instant;

use stylus_tests::redis::Redis;
use stylus_tests::{Signal, wait};

use super::super::{Bench, REDIS_SETTINGS, Solo};
use super::feed::Feed;
use super::{await_results, start, watched};
use crate::Result;
use crate::engine::stylus::DATA;
use crate::report::Spread;

pub const SOLO: Solo = Solo { name: "failover", run };

const FULL_KEYS: u32 = 2_000_000;
/// What is waiting for the node when it starts.
const WAITING_EVENTS: u64 = 1_000;

const PIPELINE: &str = r#"name = "failover"

[streams.events]
time = "ts"
columns = { ts = "timestamp", account = "text", cents = "int" }

[nodes.results]
sql = "SELECT account, count(*) AS payments, sum(cents) AS cents FROM events GROUP BY account"
"#;

fn run(bench: &Bench<'_>) -> Result<()> {
    let most = bench.options.keys.unwrap_or(FULL_KEYS);
    println!("{}: from the start of a shard with no folder to its first result", SOLO.name);
    println!("{:<12}{:>10}{:>28}{:>22}", "state", "keys", "ms, median (range)", "keys loaded a second");
    for keys in [most.div_ceil(10), most] {
        trials(bench, keys, None)?;
        trials(bench, keys, Some(Redis::with(REDIS_SETTINGS)?))?;
    }
    println!("Every key had the right totals, and no row was repeated.");
    Ok(())
}

fn trials(bench: &Bench<'_>, keys: u32, redis: Option<Redis>) -> Result<()> {
    crate::remove(&bench.folder.join(DATA))?;
    let state = redis.as_ref().map(|redis| format!("state = \"{}\"\n", redis.url())).unwrap_or_default();
    fs::write(bench.folder.join("pipeline.toml"), PIPELINE.to_owned() + &state)?;
    let (_broker, address, runtime, log) = super::broker(bench)?;
    let (mut node, timeline) = watched(bench, "results", &address, &runtime, &log)?;
    let (mut feed, loading) = (Feed::new(log, keys), Instant::now());
    runtime.block_on(feed.send_until(keys.into()))?;
    let mut results = await_results(&timeline, feed.sent)?;
    let pace = f64::from(keys) / loading.elapsed().as_secs_f64();

    let mut times = Vec::new();
    for _ in 0..bench.options.runs {
        let stopped = node.stop(Signal::TERM)?;
        if stopped.code != Some(0) {
            return Err(format!("the node failed:\n{}", stopped.log).into());
        }
        fs::remove_dir_all(bench.folder.join(DATA).join("nodes"))?;
        runtime.block_on(feed.send_until(feed.sent + WAITING_EVENTS))?;
        let started = Instant::now();
        node = start(bench, "results", &address)?;
        let first = || timeline.steps().iter().find(|step| step.results > results).map(|step| step.time);
        times.push((wait::until_some("a result", first)? - started).as_secs_f64() * 1e3);
        results = await_results(&timeline, feed.sent)?;
    }
    runtime.block_on(feed.check(results))?;
    let (Spread { least, median, most }, name) = (Spread::of(times), if redis.is_some() { "Redis" } else { "RocksDB" });
    println!("{name:<12}{keys:>10}{:>28}{pace:>22.0}", format!("{median:.0} ({least:.0} to {most:.0})"));
    Ok(())
}
