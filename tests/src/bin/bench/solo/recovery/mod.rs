//! Running totals over many keys, killed under a steady load, with the default checkpoint intervals.
//!
//! A step reads and writes each of its keys, many of which are not in memory, and emits them. A second node reads the same
//! source, and is left alone.

pub mod failover;
pub mod feed;
mod figures;
mod timeline;
mod victim;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use stylus_client::Client;
use stylus_client::network::Tcp;
use stylus_tests::{Process, http, wait};
use tokio::runtime::Runtime;

use self::feed::{EVENTS_PER_SECOND, Feed, LARGE_CENTS, Schedule};
use self::figures::Trial;
use self::timeline::Timeline;
use self::victim::Victim;
use super::{Bench, Solo, ensure_count};
use crate::engine::stylus::DATA;
use crate::{Result, report};

pub const SOLO: Solo = Solo { name: "recovery", run };

const FULL_KEYS: u32 = 10_000_000;
const TARGET_SECONDS: f64 = 1.0;
/// How long the nodes are watched before the first kill.
const CALM: Duration = Duration::from_secs(10);
/// How far from one upload to the next the folder is lost.
const LOSSES: [f64; 2] = [0.5, 0.97];

fn pipeline() -> String {
    format!(
        r#"name = "recovery"

[streams.events]
time = "ts"
columns = {{ ts = "timestamp", account = "text", cents = "int" }}

[nodes.results]
memory = "2GiB"
sql = "SELECT account, count(*) AS payments, sum(cents) AS cents FROM events GROUP BY account"

[nodes.bystander]
sql = "SELECT ts, account, cents FROM events WHERE cents >= {LARGE_CENTS}"
"#
    )
}

fn run(bench: &Bench<'_>) -> Result<()> {
    let keys = bench.options.keys.unwrap_or(FULL_KEYS);
    println!("{}: running totals of {keys} keys at {EVENTS_PER_SECOND} events/s, killed and started again", SOLO.name);
    fs::write(bench.folder.join("pipeline.toml"), pipeline())?;
    let (_broker, address, runtime, log) = broker(bench)?;
    let (process, timeline) = watched(bench, "results", &address, &runtime, &log)?;
    let (_bystander, beside) = watched(bench, "bystander", &address, &runtime, &log)?;

    let (mut feed, loading) = (Feed::new(log, keys), Instant::now());
    runtime.block_on(feed.send_until(keys.into()))?;
    await_results(&timeline, feed.sent)?;
    println!("The keys were loaded in {:.1} s.", loading.elapsed().as_secs_f64());

    let (schedule, stop) = (Schedule { start: Instant::now(), first: feed.sent }, AtomicBool::new(false));
    let victim = Victim { bench, broker: &address, timeline: &timeline, schedule, process };
    let (fed, killed) = thread::scope(|scope| {
        let feeder = scope.spawn(|| runtime.block_on(feed.keep_to(schedule, &stop)).map_err(|error| error.to_string()));
        let killed = kill(victim, bench.options.runs);
        stop.store(true, Ordering::Relaxed);
        (feeder.join(), killed)
    });
    fed.map_err(|_| "the feed panicked")??;
    let (_victim, crashes, losses) = killed?;

    let calm = [schedule.start..schedule.start + CALM];
    let spans = |trials: &[Trial]| trials.iter().map(Trial::span).collect::<Vec<_>>();
    figures::pace_heading("Pace");
    figures::pace("the node, before any kill", &timeline.steps(), schedule, &calm);
    figures::pace("a bystander, before any kill", &beside.steps(), schedule, &calm);
    figures::pace("a bystander, during crashes", &beside.steps(), schedule, &spans(&crashes));
    figures::pace("a bystander, during lost folders", &beside.steps(), schedule, &spans(&losses));

    runtime.block_on(feed.check(await_results(&timeline, feed.sent)?))?;
    ensure_count("the bystander's rows", await_results(&beside, feed.sent)?, feed.large)?;
    println!("\nAfter {} events every key had the right totals, and no row was repeated.", feed.sent);
    let report::Spread { median, most, .. } = figures::first_output(&crashes);
    let verdict = report::judge(keys == FULL_KEYS, most < TARGET_SECONDS);
    println!(
        "First output after a crash: median {median:.2} s, worst {most:.2}; target under {TARGET_SECONDS}: {verdict}"
    );
    Ok(())
}

/// `runs` crashes spread from one checkpoint to the next, as many at the worst moment, and then the lost folders.
fn kill(mut victim: Victim<'_>, runs: usize) -> Result<(Victim<'_>, Vec<Trial>, Vec<Trial>)> {
    let (mut crashes, mut losses) = (Vec::new(), Vec::new());
    let mut trial;
    thread::sleep(CALM);
    figures::heading("Killed after a checkpoint");
    for run in 0..2 * runs {
        let share = (run as f64 + 0.5) / runs as f64;
        (victim, trial) = if run < runs { victim.crash(share)? } else { victim.crash_at_worst()? };
        crashes.push(trial);
    }
    figures::heading("Killed, and its folder lost");
    for share in LOSSES {
        (victim, trial) = victim.lose_folder(share)?;
        losses.push(trial);
    }
    Ok((victim, crashes, losses))
}

/// A broker, its address, and a client of it with a runtime to run on.
pub fn broker(bench: &Bench<'_>) -> Result<(Process, String, Runtime, Client)> {
    let broker = Process::spawn(&mut bench.stylus.command(bench.folder, DATA, &["broker", "--listen", "127.0.0.1:0"]))?;
    let address = broker.broker_address()?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let log = Client::new(Arc::new(Tcp), &address, Some(wait::PATIENCE));
    Ok((broker, address, runtime, log))
}

fn start(bench: &Bench<'_>, node: &str, broker: &str) -> Result<Process> {
    let arguments = ["node", node, "--broker", broker, "--http", "127.0.0.1:0"];
    Ok(Process::spawn(&mut bench.stylus.command(bench.folder, DATA, &arguments))?)
}

/// Starts a node for the first time, and follows its journal.
fn watched(
    bench: &Bench<'_>,
    node: &'static str,
    broker: &str,
    on: &Runtime,
    log: &Client,
) -> Result<(Process, Timeline)> {
    let (process, timeline) = (start(bench, node, broker)?, Timeline::default());
    let address = process.http_address()?;
    wait::until(&format!("{node} to be ready"), || http::get(&address, "/readyz").is_ok_and(|it| it.0 == 200))?;
    let following = timeline.clone().follow(log.clone(), node);
    on.spawn(async move { following.await.inspect_err(|error| eprintln!("cannot follow {node}: {error}")) });
    Ok((process, timeline))
}

/// Waits until a node has dealt with `events`, for as long as it takes steps. Returns the number of its results.
fn await_results(timeline: &Timeline, events: u64) -> Result<u64> {
    loop {
        let steps = timeline.steps().len();
        if let Some(last) = timeline.last().filter(|last| last.position == events && !last.pending) {
            return Ok(last.results);
        }
        wait::until("a node to take a step", || timeline.steps().len() > steps)?;
    }
}
