//! Sends requests at the present time, and works out for itself what the pipeline should answer.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use chrono::{DateTime, DurationRound, TimeDelta, Utc};
use stylus_tests::traffic::Traffic;

use crate::Result;
use crate::live::Source;

pub const REQUESTS_PER_SECOND: u32 = 10_000;
const SEED: u64 = 1;
const CLIENTS: u32 = 5_000;
/// Less than the pipeline's lateness, so that no request is late.
const DISORDER: TimeDelta = TimeDelta::milliseconds(500);
/// The window of the pipeline's last node.
const WINDOW: TimeDelta = TimeDelta::seconds(2);
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Total {
    pub hits: u64,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Sent {
    pub requests: u64,
    /// The successful requests, by the start of their window.
    pub windows: BTreeMap<DateTime<Utc>, Total>,
}

/// Sends until `stop` is set.
pub fn send(mut source: Source, stop: &AtomicBool) -> Result<Sent> {
    #[expect(clippy::disallowed_methods, reason = "the demo runs at the present time")]
    let (first, start) = (DateTime::<Utc>::from(SystemTime::now()), Instant::now());
    let mut traffic = Traffic::new(SEED, CLIENTS, DISORDER);
    let mut sent = Sent::default();
    let gap = Duration::from_secs(1) / REQUESTS_PER_SECOND;
    // Times follow the schedule, so a pause of this thread adds no disorder.
    let mut due = Duration::ZERO;
    while !stop.load(Ordering::Relaxed) {
        let (mut lines, elapsed) = (String::new(), start.elapsed());
        while due < elapsed {
            let request = traffic.request(first + due);
            writeln!(lines, "{request}")?;
            if request.status < 400 {
                let total = sent.windows.entry(request.time.duration_trunc(WINDOW)?).or_default();
                total.hits += 1;
                total.bytes += u64::from(request.bytes);
            }
            sent.requests += 1;
            due += gap;
        }
        source.send(&lines)?;
        std::thread::sleep(PAUSE);
    }
    Ok(sent)
}
