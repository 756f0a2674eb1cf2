//! The CPU that all processes of the trending pipeline use once its input has stopped.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use stylus_tests::examples::trending::{self, Events, Model};
use stylus_tests::examples::{MINUTE, lines, time};
use stylus_tests::{Pid, Process, wait};

use super::{Bench, Solo};
use crate::Result;
use crate::engine::stylus::DATA;
use crate::figure::Figure;
use crate::rows::Rows;

pub const SOLO: Solo = Solo { name: "idle", run };

const GAP_MS: i64 = 20;
/// The events close the windows before this, and leave one open.
const CLOSED_UNTIL: i64 = 60 * MINUTE;
/// Past the checkpoints of the last steps.
const SETTLING: Duration = Duration::from_secs(6);
/// This holds the last uploads, and the moment at which the source's partitions are declared idle.
const WATCH: Duration = Duration::from_secs(60);
/// A thread's clock goes with it. Spare threads sleep for longer than this before they end, so nothing is missed.
const LOOK_EVERY: Duration = Duration::from_secs(1);

fn run(bench: &Bench<'_>) -> Result<()> {
    let events: Vec<_> = Events::new(1, GAP_MS).until(CLOSED_UNTIL + 2 * MINUTE).collect();
    println!("{}: the trending pipeline, for {} s after {} events\n", SOLO.name, WATCH.as_secs(), events.len());
    let mut model = Model::default();
    events.iter().for_each(|event| model.add(event));
    let (ranked, open) = (model.ranked(), time(CLOSED_UNTIL));
    let closed = ranked.iter().filter(|row| row["window_start"] != open);
    fs::write(bench.folder.join("model.jsonl"), lines(closed))?;
    let expected = Rows::read("the model", &bench.folder.join("model.jsonl"))?;
    fs::write(bench.folder.join("pipeline.toml"), trending::PIPELINE)?;
    fs::write(bench.folder.join("pages.jsonl"), lines(trending::pages()))?;
    fs::write(bench.folder.join("events.jsonl"), lines(events))?;

    let arguments = ["run", "--listen=127.0.0.1:0", "--input=pages=pages.jsonl", "--input=events=events.jsonl"];
    let process = Process::spawn(&mut bench.stylus.command(bench.folder, DATA, &arguments))?;
    process.broker_address()?;
    let results = || Rows::read("Stylus", &bench.stylus.consume("ranker", bench.folder)?);
    wait::until("the rankings", || results().is_ok_and(|rows| rows.count() >= expected.count()))?;
    thread::sleep(SETTLING);

    let family = || process.pid().children().into_iter().chain([process.pid()]).collect::<Vec<_>>();
    let watched = family();
    let percents = percents(&watched)?;
    if family() != watched {
        return Err(format!("a process ended while it was watched:\n{}", process.log()).into());
    }
    results()?.ensure_same(&expected)?;
    println!("It gave the model's {} rows.", expected.count());
    for (pid, percent) in watched.iter().zip(&percents) {
        let arguments = pid.arguments();
        println!("  {:<20}{percent:>8.3}%", arguments.split(" --").next().unwrap_or_default());
    }
    println!("{}", Figure::cost("Share of a core, for all processes", percents.iter().sum(), "%", 2.0, 0.5));
    Ok(())
}

/// The share of a core that each process uses from now on. The ticks in `/proc/PID/stat` are too coarse for it.
fn percents(family: &[Pid]) -> Result<Vec<f64>> {
    let start = Instant::now();
    let mut clocks: Vec<_> = family.iter().map(|&pid| thread_nanoseconds(pid)).collect::<Result<_>>()?;
    let total = |threads: &BTreeMap<_, u64>| threads.values().sum::<u64>();
    let before: Vec<_> = clocks.iter().map(total).collect();
    while start.elapsed() < WATCH {
        thread::sleep(LOOK_EVERY);
        for (&pid, threads) in family.iter().zip(&mut clocks) {
            threads.extend(thread_nanoseconds(pid)?);
        }
    }
    let span = start.elapsed().as_nanos() as f64;
    Ok(clocks.iter().zip(before).map(|(after, before)| 100.0 * (total(after) - before) as f64 / span).collect())
}

/// How long each living thread of a process has run.
fn thread_nanoseconds(pid: Pid) -> Result<BTreeMap<PathBuf, u64>> {
    let clock = |thread: PathBuf| {
        let nanoseconds = fs::read_to_string(thread.join("schedstat")).ok()?.split(' ').next()?.parse().ok()?;
        Some((thread, nanoseconds))
    };
    let threads = fs::read_dir(format!("/proc/{}/task", pid.0)).into_iter().flatten().flatten();
    let clocks: BTreeMap<_, _> = threads.filter_map(|thread| clock(thread.path())).collect();
    if clocks.values().all(|&nanoseconds| nanoseconds == 0) {
        return Err(format!("process {} has ended, or this kernel keeps no schedstat", pid.0).into());
    }
    Ok(clocks)
}
