//! A watermark estimated from the disorder of one partition.
//!
//! It trails a *front* by a *lateness*. The front is the greatest time that several records in a row have
//! all reached, so a stray timestamp cannot move it. The lateness is steered by the outcome: it goes one
//! notch up for each late record, and one notch down each time that a late record was due. The notches
//! must balance, so the share of late records tends to the one allowed, whatever the delays' distribution.
//!
//! All of it is in integers, so that every machine repeats it exactly.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Timestamp;

const MILLION: u32 = 1_000_000;
/// The front is a time that this many records in a row have reached.
const WITNESSES: usize = 4;
/// There is no watermark before this many records, whose spread is the first lateness.
const FIRST_RECORDS: usize = 16;
/// A notch starts as half of the lateness, to find the scale, and shrinks to this fraction of it.
const FINEST_NOTCH: i64 = 64;
/// In microseconds. From zero, no notch would lead up.
const LEAST_LATENESS: i64 = 1000;
/// A late record raises the lateness to at most this many times its own delay. The watermark cannot go
/// back, so records stay late for a while after the lateness has become enough.
const OVERSHOOT: i64 = 4;

/// The share of records that should be on time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Confidence {
    late_per_million: u32,
}

/// What is remembered of a partition's records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Estimate {
    /// The latest times, oldest first: all of them until there is a lateness, and then `WITNESSES`.
    recent: Vec<Timestamp>,
    front: Timestamp,
    /// In microseconds; 0 during the first records.
    lateness: i64,
    /// A notch is the lateness divided by this.
    notch: i64,
    /// The millionths of a late record that have come due since the last notch down.
    due: u32,
    watermark: Timestamp,
}

impl Confidence {
    /// None unless `share` is from 0.5 to 0.999999.
    pub fn new(share: f64) -> Option<Self> {
        let late_per_million = ((1.0 - share) * f64::from(MILLION)).round() as u32;
        (0.5..=0.999_999).contains(&share).then_some(Self { late_per_million })
    }
}

impl fmt::Display for Confidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("0.{:06}", MILLION - self.late_per_million).trim_end_matches('0'))
    }
}

impl Default for Estimate {
    fn default() -> Self {
        Self { recent: Vec::new(), front: Timestamp::MIN, lateness: 0, notch: 2, due: 0, watermark: Timestamp::MIN }
    }
}

impl Estimate {
    /// The watermark at the next record. It never falls.
    pub fn watermark(&self) -> Timestamp {
        self.watermark
    }

    /// Takes in the event time of the next record.
    pub fn observe(&mut self, time: Timestamp, confidence: Confidence) {
        self.recent.push(time);
        if self.lateness > 0 {
            self.steer(time, confidence);
        } else if self.recent.len() >= FIRST_RECORDS {
            self.lateness = spread(&self.recent).max(LEAST_LATENESS);
        } else {
            return;
        }
        self.recent.drain(..self.recent.len().saturating_sub(WITNESSES));
        self.front = self.recent.iter().copied().min().unwrap_or(Timestamp::MIN).max(self.front);
        self.watermark = Timestamp(self.front.0.saturating_sub(self.lateness)).max(self.watermark);
    }

    fn steer(&mut self, time: Timestamp, confidence: Confidence) {
        if time < self.watermark {
            let enough = self.front.0.saturating_sub(time.0).saturating_mul(OVERSHOOT);
            let raised = self.lateness.saturating_add(self.lateness / self.notch.max(1));
            self.lateness = raised.min(enough).max(self.lateness);
        }
        self.due += confidence.late_per_million;
        if self.due >= MILLION {
            self.due -= MILLION;
            self.lateness = (self.lateness - self.lateness / (self.notch.max(1) + 1)).max(LEAST_LATENESS);
            self.notch = (self.notch + 1).min(FINEST_NOTCH);
        }
    }
}

/// The span of `times`, without the two at either end.
fn spread(times: &[Timestamp]) -> i64 {
    let mut sorted = times.to_vec();
    sorted.sort_unstable();
    match sorted.as_slice() {
        [_, _, low, .., high, _, _] => high.0.saturating_sub(low.0),
        _ => 0,
    }
}
