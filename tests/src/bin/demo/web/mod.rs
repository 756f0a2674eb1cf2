//! The story told with `pipelines/examples/web`: steady traffic, a crash, the recovery and the count.

mod visitors;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use serde_json::Value;
use stylus_tests::{Signal, wait};

use self::visitors::{REQUESTS_PER_SECOND, Sent, Total};
use crate::Result;
use crate::live::Live;
use crate::screen::Style;
use crate::status::Lag;

const PIPELINE: &str = include_str!("../../../../../pipelines/examples/web/pipeline.toml");
const VICTIM: &str = "page_hits";
const VICTIM_SHARD: u32 = 0;
const TICK: Duration = Duration::from_secs(1);
const BAR_WIDTH: usize = 12;

pub fn show() -> Result<()> {
    Style::Bold.say(&format!("pipelines/examples/web/pipeline.toml on {REQUESTS_PER_SECOND} requests a second"));
    println!("requests → served (filter) → page_hits (1 s windows, 2 shards) → totals (2 s windows)\n");
    let (mut live, source) = Live::start(PIPELINE, "requests", "totals")?;

    let stop = &AtomicBool::new(false);
    let (live, sent) = thread::scope(|scope| -> Result<_> {
        let sender = scope.spawn(move || visitors::send(source, stop));
        let told = crash_and_recover(&mut live);
        stop.store(true, Ordering::Relaxed);
        // On an error this drops the pipeline, which frees a sender that is stuck writing to it.
        told?;
        Ok((live, sender.join().map_err(|_| "the traffic generator panicked")??))
    })?;

    Style::Bold.say("\nThe traffic ends, and `stylus run --drain` closes the last windows.");
    check(&live.drain()?, &sent)
}

fn crash_and_recover(live: &mut Live) -> Result<()> {
    let start = Instant::now();
    Style::Faint.say(&format!("time  {:<34}  results", "lag of all nodes"));
    watch(live, start, 8)?;

    // Killed outright, it would be back before any lag showed.
    let victim = live.shard(VICTIM, VICTIM_SHARD).ok_or("the shard to kill is not running")?;
    victim.signal(Signal::STOP)?;
    Style::Yellow.say(&format!("      {VICTIM} shard {VICTIM_SHARD} hangs (kill -STOP {})", victim.0));
    watch(live, start, 5)?;

    let step = live.status()?.step(VICTIM, VICTIM_SHARD);
    victim.signal(Signal::KILL)?;
    let killed = Instant::now();
    Style::Red.say(&format!("      it is killed with its windows open (kill -KILL {})", victim.0));
    let successor = wait::until_some("the killed shard to recover", || match live.status() {
        Ok(status) if status.step(VICTIM, VICTIM_SHARD) > step => live.shard(VICTIM, VICTIM_SHARD).map(Ok),
        Ok(_) => None,
        Err(error) => Some(Err(error)),
    })??;
    let seconds = killed.elapsed().as_secs_f64();
    Style::Green.say(&format!("      restarted as process {}, and committing again after {seconds:.1} s", successor.0));
    watch(live, start, 7)
}

/// Prints a line of lag at each of the next `ticks`, and beside it the results that have come.
fn watch(live: &mut Live, start: Instant, ticks: u32) -> Result<()> {
    for _ in 0..ticks {
        let tick = start.elapsed().div_duration_f64(TICK) as u32 + 1;
        thread::sleep((TICK * tick).saturating_sub(start.elapsed()));
        let lag = describe(live.status()?.lag());
        let mut results = Vec::new();
        for row in live.new_results()? {
            let (window, Total { hits, bytes }) = parse(&row)?;
            results.push(format!("{} {hits:>6} hits {:>4} MB", window.format("%T"), bytes / 1_000_000));
        }
        let line = format!("{tick:>2} s  {lag}  {}", results.join(&format!("\n{:42}", "")));
        println!("{}", line.trim_end());
    }
    Ok(())
}

fn describe(Lag { records, seconds }: Lag) -> String {
    let bar = "█".repeat(((seconds * 2.0).round() as usize).min(BAR_WIDTH));
    format!("{records:>6} records {seconds:>4.1} s {}", Style::Yellow.paint(&format!("{bar:<BAR_WIDTH$}")))
}

fn parse(row: &Value) -> Result<(DateTime<Utc>, Total)> {
    let parse = || {
        let window = row["window_start"].as_str()?.parse().ok()?;
        Some((window, Total { hits: row["hits"].as_u64()?, bytes: row["bytes"].as_u64()? }))
    };
    Ok(parse().ok_or_else(|| format!("unexpected result {row}"))?)
}

fn check(rows: &[Value], sent: &Sent) -> Result<()> {
    let mut found = rows.iter().map(parse).collect::<Result<Vec<_>>>()?;
    found.sort_by_key(|(window, _)| *window);
    let expected: Vec<_> = sent.windows.clone().into_iter().collect();
    for (who, windows) in [("generator", &expected), ("pipeline", &found)] {
        let hits: u64 = windows.iter().map(|(_, total)| total.hits).sum();
        let bytes: u64 = windows.iter().map(|(_, total)| total.bytes).sum();
        println!("  {who:<9}  {} windows  {hits} hits  {bytes} bytes", windows.len());
    }
    if let Some(at) = (0..found.len().max(expected.len())).find(|&at| found.get(at) != expected.get(at)) {
        let (found, expected) = (found.get(at), expected.get(at));
        return Err(format!("the totals are wrong: expected {expected:?}, found {found:?}").into());
    }
    Style::Green.say(&format!("Every window is exact: of {} requests, none was lost or counted twice.", sent.requests));
    Ok(())
}
