//! Seeded events, out of order as real ones are.

use chrono::{DateTime, SecondsFormat};
use serde_json::{Value, json};

/// 2024-03-01, in seconds: far enough back that no event is ahead of its append.
pub const START: i64 = 1_709_251_200;
pub const DAY: i64 = 86_400;

#[derive(Clone, Debug)]
pub struct Event {
    pub id: usize,
    pub seconds: i64,
    pub name: String,
    pub n: i64,
}

impl Event {
    pub fn new(id: usize, after_start: i64, name: &str, n: i64) -> Self {
        Self { id, seconds: START + after_start, name: name.into(), n }
    }

    pub fn row(&self) -> Value {
        json!({ "id": self.id, "ts": time(self.seconds), "name": self.name, "n": self.n })
    }
}

/// Five events a second over 20 names. One in ten trails by up to three minutes, so some are late and
/// some only nearly. Times are whole seconds, so many fall exactly on a window's end or a watermark.
pub fn disordered(seed: u64, count: usize) -> Vec<Event> {
    endless(seed).take(count).collect()
}

/// The same, without end.
pub fn endless(seed: u64) -> impl Iterator<Item = Event> {
    let mut random = fastrand::Rng::with_seed(seed);
    let event = move |id: usize| {
        let delay = if random.u8(..10) == 0 { random.i64(0..180) } else { random.i64(0..5) };
        Event::new(id, id as i64 / 5 - delay, &format!("name-{}", random.u8(..20)), random.i64(-20..100))
    };
    (0..).map(event)
}

/// An event for each partition, so much later that every other window closes while its own stays open.
pub fn closing(partitions: usize) -> Vec<Event> {
    vec![Event::new(0, 30 * DAY, "closing", 1); partitions]
}

pub fn lines(events: &[Event]) -> String {
    events.iter().map(|event| format!("{}\n", event.row())).collect()
}

pub fn rows(events: &[Event]) -> Vec<Value> {
    events.iter().map(Event::row).collect()
}

pub fn time(seconds: i64) -> String {
    DateTime::from_timestamp(seconds, 0).unwrap().to_rfc3339_opts(SecondsFormat::Secs, true)
}
