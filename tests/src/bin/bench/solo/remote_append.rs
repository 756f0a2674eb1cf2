//! Totals kept in Redis in two ways: appended as deltas, or read, merged and written back.
//!
//! Both are one processor in a real shard, which runs in this process. It combines events in memory, and the two ways
//! differ only in what it does when a checkpoint flushes it.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use stylus::checkpoint::Store;
use stylus::key_group::KeyGroup;
use stylus::processor::{Advance, Context, InputTime, Processor, Records};
use stylus::shard::{Metrics, Shard};
use stylus::state::{Scope, State};
use stylus::workers::Workers;
use stylus_client::clock::SystemClock;
use stylus_pipelines::Pipeline;
use stylus_tests::redis::Redis;
use tokio::sync::Notify;

use super::recovery::feed::Feed;
use super::{Bench, REDIS_SETTINGS, Solo, recovery};
use crate::Result;
use crate::report::Spread;

pub const SOLO: Solo = Solo { name: "remote-append", run };

const FULL_EVENTS: u64 = 5_000_000;
const FULL_KEYS: u32 = 100_000;
const FLUSH_MS: [u64; 4] = [20, 100, 500, 2_000];

/// The query only says which columns are read.
fn pipeline(node: &str) -> String {
    format!(
        "name = \"append\"\n\n[streams.events]\ncolumns = {{ account = \"text\", cents = \"int\" }}\n\n\
         [nodes.{node}]\nsql = \"SELECT account, cents FROM events\"\n"
    )
}

fn run(bench: &Bench<'_>) -> Result<()> {
    let keys = bench.options.keys.unwrap_or(FULL_KEYS);
    let (events, runs) = (bench.options.events.unwrap_or(FULL_EVENTS).max(keys.into()), bench.options.runs.min(3));
    println!("{}: totals of {events} events over {keys} keys in Redis; events/s, median of {runs} (range)", SOLO.name);
    let file = bench.folder.join("pipeline.toml");
    fs::write(&file, pipeline("results"))?;
    let (_broker, _, runtime, log) = recovery::broker(bench)?;
    let source = Pipeline::load(&file, &stylus_typed::Registry::new())?.file.sources[0].stream.clone();
    runtime.block_on(log.create(source))?;
    let mut feed = Feed::new(log.clone(), keys);
    runtime.block_on(feed.send_until(events))?;

    let measure = |name: String, flush_ms, appends| -> Result<f64> {
        fs::write(&file, pipeline(&name))?;
        let planned = Pipeline::load(&file, &stylus_typed::Registry::new())?.nodes.remove(0);
        let (redis, done) = (Redis::with(REDIS_SETTINGS)?, Arc::new(Notify::new()));
        let server = Arc::new(stylus_redis::Redis::parse(&redis.url())?);
        let shard = Shard {
            metrics: Metrics::register(&prometheus::Registry::new(), &planned.node, 0)?,
            node: Arc::new(planned.node),
            number: 0,
            log: Arc::new(log.clone()),
            store: Store::folder(&bench.folder.join("store"))?.with_server(Some(server)),
            folder: bench.folder.join(&name),
            checkpoint_every: Duration::from_millis(flush_ms),
            upload_every: Duration::from_secs(30),
            budget: planned.budget,
            clock: Arc::new(SystemClock),
            workers: Workers::threads(),
        };
        let (totals, start) =
            (Totals { appends, table: HashMap::new(), left: events, done: done.clone() }, Instant::now());
        runtime.block_on(shard.run(Box::new(totals), done.notified()))?;
        let seconds = start.elapsed().as_secs_f64();
        feed.check_totals(stored(&redis, &name)?.into_iter())?;
        Ok(events as f64 / seconds)
    };
    println!("{:<14}{:>34}{:>34}{:>8}", "flushed every", "read-modify-write", "append-only", "ratio");
    for flush_ms in FLUSH_MS {
        let mut paces = [Vec::new(), Vec::new()];
        for (run, way) in (0..runs).flat_map(|run| [(run, 0), (run, 1)]) {
            paces[way].push(measure(format!("run_{flush_ms}_{run}_{way}"), flush_ms, way == 1)?);
        }
        let [read, appended] = paces.map(Spread::of);
        let show = |it: &Spread| format!("{:.0} ({:.0} to {:.0})", it.median, it.least, it.most);
        let (every, ratio) = (format!("{flush_ms} ms"), appended.median / read.median);
        println!("{every:<14}{:>34}{:>34}{ratio:>8.2}", show(&read), show(&appended));
    }
    println!("After each run Redis had the right totals for every key.");
    Ok(())
}

/// Each account's name, payments and cents, as Redis has them.
fn stored(redis: &Redis, node: &str) -> Result<Vec<(u64, u64, u64)>> {
    let mut totals = Vec::new();
    for group in KeyGroup::all() {
        let hash: BTreeMap<Vec<u8>, Vec<u8>> =
            redis.ask(&format!("HGETALL stylus:{{append/{node}/0}}:{}", group.index()))?;
        for (key, pieces) in hash.iter().filter(|(key, _)| !key.is_empty()) {
            let [payments, cents] = sum(pieces);
            totals.push((u64::from_str_radix(str::from_utf8(&key[1..])?, 16)?, payments, cents));
        }
    }
    Ok(totals)
}

/// A piece is the payments and the cents, in 8 bytes each.
fn piece(total: [u64; 2]) -> Vec<u8> {
    total.map(u64::to_le_bytes).concat()
}

fn sum(pieces: &[u8]) -> [u64; 2] {
    let numbers = pieces.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    [numbers.clone().step_by(2).sum(), numbers.skip(1).step_by(2).sum()]
}

struct Totals {
    appends: bool,
    table: HashMap<Vec<u8>, [u64; 2]>,
    /// The events still to come.
    left: u64,
    done: Arc<Notify>,
}

impl Processor for Totals {
    fn restore(&mut self, state: &State) -> stylus::Result<()> {
        state.fold_with(Box::new(|_, pieces| Some(piece(sum(pieces)))));
        Ok(())
    }

    fn process(&mut self, _: usize, records: &Records, _: &mut Context<'_>) -> stylus::Result<()> {
        let (accounts, cents) = (&records.columns()["account"], &records.columns()["cents"]);
        for (account, cents) in accounts.as_string::<i32>().iter().zip(cents.as_primitive::<Int64Type>().values()) {
            let (key, cents) = (account.unwrap_or_default().as_bytes(), cents.cast_unsigned());
            match self.table.get_mut(key) {
                Some(total) => *total = [total[0] + 1, total[1] + cents],
                None => drop(self.table.insert(key.into(), [1, cents])),
            }
        }
        self.left -= accounts.len() as u64;
        Ok(())
    }

    fn advance(&mut self, _: &[InputTime], _: &mut Context<'_>) -> stylus::Result<Advance> {
        if self.left == 0 {
            self.done.notify_one();
        }
        Ok(Advance { watermarks: Vec::new(), pending: false })
    }

    fn flush(&mut self, state: &mut State) -> stylus::Result<()> {
        let delta = |(key, total): (Vec<u8>, _)| (Scope::Group(KeyGroup::of(&key)), key, piece(total));
        let deltas: Vec<_> = self.table.drain().map(delta).collect();
        if self.appends {
            return state.append(deltas);
        }
        let old = state.get_many(deltas.iter().map(|(scope, key, _)| (*scope, key.as_slice())))?;
        for ((scope, key, delta), old) in deltas.into_iter().zip(old) {
            state.put(scope, &key, piece(sum(&[old.unwrap_or_default(), delta].concat())))?;
        }
        Ok(())
    }
}
