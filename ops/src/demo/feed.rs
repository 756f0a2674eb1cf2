//! Sends events with their time sped up, and works out for itself what the pipeline should answer.

use std::cell::Cell;
use std::fmt::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::io::AsyncWriteExt;
use tokio::process::ChildStdin;

use super::trending::{Events, HISTORY, Model, WINDOW};

/// A window passes each second.
pub(super) const EVENTS_PER_SECOND: i64 = 10_000;
const SEED: u64 = 1;
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Sent {
    pub(super) events: u64,
    pub(super) model: Model,
}

/// Sends until `stop` is set. The first hour goes at once, so that there is something to compare with.
pub(super) async fn send(mut source: ChildStdin, stop: &Cell<bool>) -> Result<Sent> {
    let (mut events, mut sent) = (Events::new(SEED, WINDOW / EVENTS_PER_SECOND), Sent::default());
    let start = Instant::now();
    while !stop.get() {
        let mut lines = String::new();
        // Half a window ahead, so that each closes between two lines of the display and not on one.
        let windows = start.elapsed().as_secs_f64() + 0.5;
        for event in events.until(HISTORY + (windows * WINDOW as f64) as i64) {
            writeln!(lines, "{event}")?;
            sent.model.add(&event);
            sent.events += 1;
        }
        source.write_all(lines.as_bytes()).await.context("`stylus produce` stopped reading")?;
        tokio::time::sleep(PAUSE).await;
    }
    Ok(sent)
}
