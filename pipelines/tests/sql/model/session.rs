//! Runs of a key's records with no gap in them.

use super::window::Window;
use super::{Judged, Record, group_by, judge};

pub struct Session {
    pub window: Window,
    /// In order of time; at least one.
    pub records: Vec<Record>,
}

pub struct Sessions {
    /// A key's sessions are in order of time.
    pub all: Vec<Session>,
    pub late: Vec<(&'static str, i64)>,
}

pub fn sessions<K: Ord>(records: &[Record], gap: i64, key: impl Fn(&Record) -> K) -> Sessions {
    runs(judge(records, Record::is_behind, |record| record.ts + gap), gap, key)
}

pub fn runs<K: Ord>(judged: Judged, gap: i64, key: impl Fn(&Record) -> K) -> Sessions {
    let mut all = Vec::new();
    for mut records in group_by(judged.on_time, key).into_values() {
        records.sort_by_key(|record| record.ts);
        for run in records.chunk_by(|a, b| b.ts - a.ts < gap) {
            let window = Window { start: run[0].ts, end: run[run.len() - 1].ts + gap };
            all.push(Session { window, records: run.to_vec() });
        }
    }
    Sessions { all, late: judged.late }
}
