//! Sends events with their time sped up, and works out for itself what the pipeline should answer.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use stylus_tests::examples::trending::{Events, HISTORY, Model, WINDOW};

use crate::Result;
use crate::live::Source;

/// A window passes each second.
pub const EVENTS_PER_SECOND: i64 = 10_000;
const SEED: u64 = 1;
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Sent {
    pub events: u64,
    pub model: Model,
}

/// Sends until `stop` is set. The first hour goes at once, so that there is something to compare with.
pub fn send(mut source: Source, stop: &AtomicBool) -> Result<Sent> {
    let (mut events, mut sent) = (Events::new(SEED, WINDOW / EVENTS_PER_SECOND), Sent::default());
    let start = Instant::now();
    while !stop.load(Ordering::Relaxed) {
        let mut lines = String::new();
        // Half a window ahead, so that each closes between two lines of the display and not on one.
        let windows = start.elapsed().as_secs_f64() + 0.5;
        for event in events.until(HISTORY + (windows * WINDOW as f64) as i64) {
            writeln!(lines, "{event}")?;
            sent.model.add(&event);
            sent.events += 1;
        }
        source.send(&lines)?;
        std::thread::sleep(PAUSE);
    }
    Ok(sent)
}
