//! `stylus demo`: the story told with `pipelines/examples/trending`: tags rising, a crash, the recovery and the check.
//! The tests share its generator and its model.

mod board;
pub mod clock;
mod feed;
mod live;
pub mod pid;
mod screen;
mod status;
pub mod trending;

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use board::Board;
use feed::{EVENTS_PER_SECOND, Sent};
use live::Live;
use rustix::process::Signal;
use screen::{Style, say};
use serde_json::Value;
use status::Lag;

const VICTIM: &str = "scorer";
const VICTIM_SHARD: u32 = 0;
const TICK: Duration = Duration::from_secs(1);
const BAR_WIDTH: usize = 8;
/// Of the time and the lag, which stand before the results.
const LEFT_WIDTH: usize = 31;

pub(crate) async fn run() -> Result<()> {
    let signal = crate::process::stop_signal()?;
    let mut live = Live::new(trending::PIPELINE)?;
    let outcome = tokio::select! {
        outcome = show(&mut live) => outcome,
        () = signal => Err(anyhow!("stopped before the end")),
    };
    live.stop().await;
    outcome
}

async fn show(live: &mut Live) -> Result<()> {
    Style::Bold.say(&format!("The example `trending`, on {EVENTS_PER_SECOND} events a second"))?;
    say("events → filterer → joiner (looks up the topic) → scorer (2 shards) → ranker (top 3 per topic)")?;
    say("Each second is five minutes of event time. A tag's figure is its posts against its average for the hour.\n")?;
    live.load("pages", &trending::pages().map(|page| format!("{page}\n")).collect::<String>()).await?;
    let (source, stop) = (live.start("events", "ranker").await?, Cell::new(false));
    let story = async { crash_and_recover(live).await.map(|()| stop.set(true)) };
    let (sent, ()) = tokio::try_join!(feed::send(source, &stop), story)?;

    Style::Bold.say("\nThe newest ranking of a topic, over HTTP: GET /keys/ranker/sport")?;
    // On a slow machine there may be none yet.
    let ranking = live.until("a ranking", async |live| Ok(live.get("/keys/ranker/sport").await.ok())).await?;
    say(&ranking.trim_end().replace("},{", "},\n {"))?;
    Style::Bold.say("\nThe events end, and `stylus run --drain` closes the last windows.")?;
    check(&live.drain("ranker").await?, &sent)
}

async fn crash_and_recover(live: &mut Live) -> Result<()> {
    let (start, board) = (Instant::now(), &mut Board::default());
    Style::Faint.say(&format!("{:LEFT_WIDTH$}{}", "time  records waiting", Board::heading()))?;
    watch(live, board, start, 8).await?;

    // Killed outright, it would be back before any lag showed.
    let victim = live.shard(VICTIM, VICTIM_SHARD).context("the shard to kill is not running")?;
    victim.signal(Signal::STOP)?;
    Style::Yellow.say(&format!("      {VICTIM} shard {VICTIM_SHARD} hangs (kill -STOP {})", victim.0))?;
    watch(live, board, start, 4).await?;

    let step = live.status().await?.step(VICTIM, VICTIM_SHARD);
    victim.signal(Signal::KILL)?;
    let killed = Instant::now();
    Style::Red.say(&format!("      it is killed with an hour of windows open (kill -KILL {})", victim.0))?;
    let successor = async |live: &mut Live| {
        let has_stepped = live.status().await?.step(VICTIM, VICTIM_SHARD) > step;
        Ok(live.shard(VICTIM, VICTIM_SHARD).filter(|_| has_stepped))
    };
    let successor = live.until("the killed shard to recover", successor).await?;
    let seconds = killed.elapsed().as_secs_f64();
    Style::Green
        .say(&format!("      restarted as process {}, and committing again after {seconds:.1} s", successor.0))?;
    watch(live, board, start, 8).await
}

/// Prints a line of lag at each of the next `ticks`, and beside it the rankings that have come.
async fn watch(live: &mut Live, board: &mut Board, start: Instant, ticks: u32) -> Result<()> {
    for _ in 0..ticks {
        let tick = start.elapsed().div_duration_f64(TICK) as u32 + 1;
        tokio::time::sleep((TICK * tick).saturating_sub(start.elapsed())).await;
        let lag = describe(live.status().await?.lag());
        let rankings = board.lines(&live.new_results()?)?;
        let line = format!("{tick:>2} s  {lag}  {}", rankings.join(&format!("\n{:LEFT_WIDTH$}", "")));
        say(line.trim_end())?;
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
        say(&format!("  {who:<9}  {} ranked tags with {posts} posts", rows.len()))?;
    }
    if let Some(missing) = expected.iter().find(|row| !found.contains(row)) {
        bail!("the rankings are wrong: {missing} is missing");
    }
    ensure!(found.len() == expected.len(), "the rankings are wrong: there are too many rows");
    Style::Green.say(&format!("Every ranking is exact, in tags, counts and scores, over {} events.", sent.events))
}
