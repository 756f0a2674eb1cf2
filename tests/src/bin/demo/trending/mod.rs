//! The story told with `pipelines/examples/trending`: tags rising, a crash, the recovery and the check.

mod board;
mod feed;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use stylus_tests::examples::{lines, trending};
use stylus_tests::{Signal, wait};

use self::board::Board;
use self::feed::{EVENTS_PER_SECOND, Sent};
use crate::Result;
use crate::live::Live;
use crate::screen::Style;
use crate::status::Lag;

const VICTIM: &str = "scorer";
const VICTIM_SHARD: u32 = 0;
const TICK: Duration = Duration::from_secs(1);
const BAR_WIDTH: usize = 8;
/// Of the time and the lag, which stand before the results.
const LEFT_WIDTH: usize = 31;

pub fn show() -> Result<()> {
    Style::Bold.say(&format!("pipelines/examples/trending/pipeline.toml on {EVENTS_PER_SECOND} events a second"));
    println!("events → filterer → joiner (looks up the topic) → scorer (2 shards) → ranker (top 3 per topic)");
    println!(
        "Each second is five minutes of event time. A tag's figure is its posts against its average for the hour.\n"
    );
    let tables = [("pages", lines(trending::pages()))];
    let (mut live, source) = Live::start(trending::PIPELINE, &tables, "events", "ranker")?;

    let stop = &AtomicBool::new(false);
    let (live, sent) = thread::scope(|scope| -> Result<_> {
        let sender = scope.spawn(move || feed::send(source, stop));
        let told = crash_and_recover(&mut live);
        stop.store(true, Ordering::Relaxed);
        // On an error this drops the pipeline, which frees a sender that is stuck writing to it.
        told?;
        Ok((live, sender.join().map_err(|_| "the event generator panicked")??))
    })?;

    Style::Bold.say("\nThe newest ranking of a topic, over HTTP: GET /keys/ranker/sport");
    println!("{}", live.get("/keys/ranker/sport")?.trim_end().replace("},{", "},\n {"));
    Style::Bold.say("\nThe events end, and `stylus run --drain` closes the last windows.");
    check(&live.drain()?, &sent)
}

fn crash_and_recover(live: &mut Live) -> Result<()> {
    let (start, board) = (Instant::now(), &mut Board::default());
    Style::Faint.say(&format!("{:LEFT_WIDTH$}{}", "time  records waiting", Board::heading()));
    watch(live, board, start, 8)?;

    // Killed outright, it would be back before any lag showed.
    let victim = live.shard(VICTIM, VICTIM_SHARD).ok_or("the shard to kill is not running")?;
    victim.signal(Signal::STOP)?;
    Style::Yellow.say(&format!("      {VICTIM} shard {VICTIM_SHARD} hangs (kill -STOP {})", victim.0));
    watch(live, board, start, 4)?;

    let step = live.status()?.step(VICTIM, VICTIM_SHARD);
    victim.signal(Signal::KILL)?;
    let killed = Instant::now();
    Style::Red.say(&format!("      it is killed with an hour of windows open (kill -KILL {})", victim.0));
    let successor = wait::until_some("the killed shard to recover", || match live.status() {
        Ok(status) if status.step(VICTIM, VICTIM_SHARD) > step => live.shard(VICTIM, VICTIM_SHARD).map(Ok),
        Ok(_) => None,
        Err(error) => Some(Err(error)),
    })??;
    let seconds = killed.elapsed().as_secs_f64();
    Style::Green.say(&format!("      restarted as process {}, and committing again after {seconds:.1} s", successor.0));
    watch(live, board, start, 8)
}

/// Prints a line of lag at each of the next `ticks`, and beside it the rankings that have come.
fn watch(live: &mut Live, board: &mut Board, start: Instant, ticks: u32) -> Result<()> {
    for _ in 0..ticks {
        let tick = start.elapsed().div_duration_f64(TICK) as u32 + 1;
        thread::sleep((TICK * tick).saturating_sub(start.elapsed()));
        let lag = describe(live.status()?.lag());
        let rankings = board.lines(&live.new_results()?)?;
        let line = format!("{tick:>2} s  {lag}  {}", rankings.join(&format!("\n{:LEFT_WIDTH$}", "")));
        println!("{}", line.trim_end());
    }
    Ok(())
}

fn describe(Lag { records, seconds }: Lag) -> String {
    let bar = "█".repeat(((seconds * 2.0).round() as usize).min(BAR_WIDTH));
    format!("{records:>7} {seconds:>4.1} s {}", Style::Yellow.paint(&format!("{bar:<BAR_WIDTH$}")))
}

fn check(found: &[Value], sent: &Sent) -> Result<()> {
    let expected = sent.model.ranked();
    for (who, rows) in [("generator", &expected[..]), ("pipeline", found)] {
        let posts: u64 = rows.iter().filter_map(|row| row["posts"].as_u64()).sum();
        println!("  {who:<9}  {} ranked tags with {posts} posts", rows.len());
    }
    if let Some(missing) = expected.iter().find(|row| !found.contains(row)) {
        return Err(format!("the rankings are wrong: {missing} is missing").into());
    }
    if found.len() != expected.len() {
        return Err("the rankings are wrong: there are too many rows".into());
    }
    Style::Green.say(&format!("Every ranking is exact, in tags, counts and scores, over {} events.", sent.events));
    Ok(())
}
