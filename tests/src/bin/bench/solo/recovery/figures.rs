//! What the recoveries took, and what they did to the bystander.

use std::ops::Range;
use std::time::Instant;

use super::feed::Schedule;
use super::timeline::Seen;
use crate::report::Spread;

/// One kill and what followed.
pub struct Trial {
    pub moment: String,
    pub repeated_events: u64,
    pub started: Instant,
    pub first_output: Instant,
    pub caught_up: Instant,
}

impl Trial {
    fn seconds(&self) -> f64 {
        (self.first_output - self.started).as_secs_f64()
    }

    pub fn span(&self) -> Range<Instant> {
        self.started..self.caught_up
    }

    pub fn print(&self) {
        let (first, caught_up) = (self.seconds(), (self.caught_up - self.started).as_secs_f64());
        println!("  {:<34}{:>16}{first:>16.2}{caught_up:>14.2}", self.moment, self.repeated_events);
    }
}

pub fn heading(title: &str) {
    println!("\n{title:<36}{:>16}{:>16}{:>14}", "events repeated", "first output, s", "caught up, s");
}

/// The seconds to the first output.
pub fn first_output(trials: &[Trial]) -> Spread {
    Spread::of(trials.iter().map(Trial::seconds))
}

/// Prints a node's throughput and lag in `spans`. Lag is at its greatest just before a step, so it is taken there.
pub fn pace(title: &str, steps: &[Seen], schedule: Schedule, spans: &[Range<Instant>]) {
    let overlaps = |pair: &&[Seen]| spans.iter().any(|span| pair[0].time < span.end && span.start < pair[1].time);
    let (mut events, mut seconds, mut lags) = (0, 0.0, Vec::new());
    // The pause between loading and the schedule says nothing of the pace.
    for pair in steps.windows(2).filter(overlaps).filter(|pair| pair[0].time >= schedule.start) {
        events += pair[1].position - pair[0].position;
        seconds += (pair[1].time - pair[0].time).as_secs_f64();
        lags.push(1_000.0 * schedule.lag_seconds(pair[0].position, pair[1].time));
    }
    if lags.is_empty() {
        return println!("  {title:<34} took no step");
    }
    let Spread { median, most, .. } = Spread::of(lags);
    println!("  {title:<34}{:>16.0}{median:>16.0}{most:>14.0}", events as f64 / seconds);
}

pub fn pace_heading(title: &str) {
    println!("\n{title:<36}{:>16}{:>16}{:>14}", "events/s", "median lag, ms", "worst lag, ms");
}
