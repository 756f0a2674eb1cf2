//! The late rule and one-minute windows, a record at a time, with nothing of the product in them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::events::{Event, time};

pub const LATENESS: i64 = 30;
const MINUTE: i64 = 60;

#[derive(Default)]
pub struct Model {
    /// The greatest event time in each partition.
    greatest: Vec<i64>,
    records: usize,
    /// Where the last drain left the watermark.
    floor: i64,
    /// The count and the sum, by window start and name.
    windows: BTreeMap<(i64, String), (i64, i64)>,
    late: Vec<Value>,
    /// The ids of the events below their watermark, filtered or not.
    stragglers: BTreeSet<usize>,
}

impl Model {
    pub fn new(partitions: usize) -> Self {
        Self { greatest: vec![0; partitions], ..Self::default() }
    }

    pub fn of(partitions: usize, events: &[Event]) -> Self {
        Self::new(partitions).feed(events)
    }

    pub fn feed(self, events: &[Event]) -> Self {
        self.feed_where(events, |_| true)
    }

    /// An event that the filter drops still moves its partition's watermark.
    pub fn feed_where(mut self, events: &[Event], filter: impl Fn(&Event) -> bool) -> Self {
        for event in events {
            let partition = self.records % self.greatest.len();
            let watermark = (self.greatest[partition] - LATENESS).max(self.floor);
            self.greatest[partition] = self.greatest[partition].max(event.seconds);
            self.records += 1;
            self.stragglers.extend((event.seconds < watermark).then_some(event.id));
            let start = event.seconds - event.seconds % MINUTE;
            if !filter(event) {
                continue;
            } else if start + MINUTE <= watermark {
                self.late.push(json!(event.id));
            } else {
                let (hits, total) = self.windows.entry((start, event.name.clone())).or_default();
                (*hits, *total) = (*hits + 1, *total + event.n);
            }
        }
        self
    }

    pub fn drain(mut self) -> Self {
        self.floor = self.windows.keys().map(|(start, _)| start + MINUTE).max().unwrap_or(self.floor);
        self
    }

    pub fn watermark(&self) -> i64 {
        self.greatest.iter().min().unwrap() - LATENESS
    }

    /// The ids of the late events.
    pub fn late(&self) -> &[Value] {
        &self.late
    }

    /// Whether an event is late for a join, which is sooner than for a window.
    pub fn is_straggler(&self, event: &Event) -> bool {
        self.stragglers.contains(&event.id)
    }

    /// The rows of the node `totals`, once every window has closed.
    pub fn totals(&self) -> Vec<Value> {
        self.totals_until(i64::MAX)
    }

    /// The rows of the node `totals` that the watermark has closed.
    pub fn closed_totals(&self) -> Vec<Value> {
        self.totals_until(self.watermark())
    }

    fn totals_until(&self, watermark: i64) -> Vec<Value> {
        let closed = self.windows.iter().filter(|((start, _), _)| start + MINUTE <= watermark);
        let rows = closed.map(|((start, name), (hits, total))| {
            json!({ "window_start": time(*start), "name": name, "hits": hits, "total": total })
        });
        rows.collect()
    }

    /// The rows of the node `rollup`, once every window has closed.
    pub fn rollup(&self) -> Vec<Value> {
        let mut windows = BTreeMap::<i64, (i64, i64)>::new();
        for ((start, _), (hits, total)) in &self.windows {
            let (all_hits, best) = windows.entry(start - start % (10 * MINUTE)).or_insert((0, i64::MIN));
            (*all_hits, *best) = (*all_hits + hits, *total.max(best));
        }
        let row = |(start, (hits, best))| json!({ "window_start": time(start), "hits": hits, "best": best });
        windows.into_iter().map(row).collect()
    }
}
