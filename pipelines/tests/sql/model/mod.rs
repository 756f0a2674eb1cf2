//! The documented rules as plain loops over a whole log. Times are microseconds since 1970.

pub mod aggregates;
pub mod join;
pub mod session;
pub mod window;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::json::time;

pub const SECOND: i64 = 1_000_000;

#[derive(Clone, Debug)]
pub struct Record {
    /// Unique in the log.
    pub id: i64,
    pub ts: i64,
    pub k: Option<String>,
    pub g: i64,
    pub v: Option<i64>,
    pub stream: &'static str,
    pub partition: u32,
    /// The number of drains before it.
    pub round: usize,
    /// The greatest time before it in its partition, less the lateness.
    pub watermark: i64,
}

/// All that a node must have written after a drain.
#[derive(Default)]
pub struct Answer {
    pub rows: Vec<Row>,
    /// The stream and id of each reject.
    pub late: Vec<(&'static str, i64)>,
    /// For running totals, the columns of the key. Only a key's newest row counts.
    pub newest_by: Option<&'static [&'static str]>,
}

#[derive(Clone)]
pub struct Row {
    /// It needs no drain once every source partition's watermark has reached this.
    pub due: i64,
    pub value: Value,
}

/// Records, parted by the late rule.
pub struct Judged {
    /// Each with the watermark that it was judged by.
    pub on_time: Vec<Record>,
    pub late: Vec<(&'static str, i64)>,
}

impl Record {
    pub fn json(&self) -> String {
        json!({ "id": self.id, "ts": time(self.ts), "k": self.k, "g": self.g, "v": self.v }).to_string()
    }

    pub fn is_behind(&self) -> bool {
        self.ts < self.watermark
    }
}

impl Answer {
    pub fn new(rows: impl IntoIterator<Item = Row>, late: Vec<(&'static str, i64)>) -> Self {
        Self { rows: rows.into_iter().collect(), late, newest_by: None }
    }

    /// Of a node that reads other nodes' results, none of which may be late.
    pub fn chained(rows: impl IntoIterator<Item = Row>) -> Self {
        Self::new(rows, Vec::new())
    }
}

/// A drain leaves the node's watermark at the greatest `reach` of the records that it has taken in.
pub fn judge(records: &[Record], is_late: impl Fn(&Record) -> bool, reach: impl Fn(&Record) -> i64) -> Judged {
    let mut judged = Judged { on_time: Vec::new(), late: Vec::new() };
    for round in records.chunk_by(|a, b| a.round == b.round) {
        let floor = judged.on_time.iter().map(&reach).max().unwrap_or(i64::MIN);
        for record in round {
            let record = Record { watermark: record.watermark.max(floor), ..record.clone() };
            if is_late(&record) {
                judged.late.push((record.stream, record.id));
            } else {
                judged.on_time.push(record);
            }
        }
    }
    judged
}

pub fn of_stream(log: &[Record], stream: &str) -> Vec<Record> {
    log.iter().filter(|record| record.stream == stream).cloned().collect()
}

pub fn group_by<K: Ord, T>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> BTreeMap<K, Vec<T>> {
    let mut groups = BTreeMap::<K, Vec<T>>::new();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
    }
    groups
}
