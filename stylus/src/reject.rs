//! Records that a node cannot use, as they appear in its `.rejects` stream.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use stylus_client::protocol::PartitionId;

use crate::Offset;
use crate::schema::{Column, Kind};

/// Why a record was set aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    /// It is not a JSON object, or a column does not fit its type.
    Malformed,
    /// The watermark had passed its window.
    Late,
    /// Its time is too far ahead of its append to be believed.
    Ahead,
    /// The processor failed on it.
    Error,
}

/// A shard's rejects so far, by reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts([u64; 4]);

/// One record of a `.rejects` stream. A result of many records has no partition or offset.
#[derive(Debug, Serialize)]
pub(crate) struct Reject<'a> {
    pub(crate) reason: Reason,
    pub(crate) detail: &'a str,
    pub(crate) stream: &'a str,
    pub(crate) partition: Option<u32>,
    pub(crate) offset: Option<Offset>,
    pub(crate) record: &'a str,
}

/// The columns of a `.rejects` stream.
pub fn columns() -> Vec<Column> {
    let (text, int) = (|name| Column::new(name, Kind::Text), |name| Column::new(name, Kind::Int));
    vec![text("reason"), text("detail"), text("stream"), int("partition"), int("offset"), text("record")]
}

/// The feeding back of a shard's rejects, as of one step. Offsets are those of its partition of `.rejects`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Retries {
    /// The rejects before this have been asked for.
    pub until: Offset,
    /// Those that have been fed back or passed over, or that a rewind has made void. In order, and apart.
    pub settled: Vec<Range<Offset>>,
    /// What this step fed back.
    pub records: Vec<Retry>,
}

/// A record that was rejected, and where it was first read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    /// Its partition.
    pub of: PartitionId,
    /// Its offset.
    pub offset: Offset,
    /// As its reject quoted it.
    pub record: String,
}

impl Retries {
    /// What the next step starts from.
    pub(crate) fn carried(&self) -> Self {
        Self { until: self.until, settled: self.settled.clone(), records: Vec::new() }
    }

    /// The first run of rejects that have been asked for and are not settled.
    pub(crate) fn waiting(&self) -> Option<Range<Offset>> {
        let start = self.settled.first().filter(|first| first.start == Offset(0)).map_or(Offset(0), |first| first.end);
        let next = self.settled.iter().map(|range| range.start).find(|next| *next > start);
        Some(start..next.map_or(self.until, |next| next.min(self.until))).filter(|range| !range.is_empty())
    }

    pub(crate) fn settle(&mut self, offsets: Range<Offset>) {
        self.settled.extend(Some(offsets).filter(|range| !range.is_empty()));
        self.settled.sort_by_key(|range| range.start);
        self.settled.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            earlier.end = if touches { earlier.end.max(later.end) } else { earlier.end };
            touches
        });
    }
}

impl Reason {
    /// Every reason.
    pub const ALL: [Self; 4] = [Self::Malformed, Self::Late, Self::Ahead, Self::Error];

    /// The word for it in rejects and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::Late => "late",
            Self::Ahead => "ahead",
            Self::Error => "error",
        }
    }
}

impl Counts {
    /// The rejects for one reason.
    pub fn get(&self, reason: Reason) -> u64 {
        self.0[reason as usize]
    }

    /// Counts `rejects` more.
    pub fn add(&mut self, reason: Reason, rejects: u64) {
        self.0[reason as usize] += rejects;
    }
}

/// The first `max_bytes` of `text`, so that quoting a huge value does not make a huge message.
pub(crate) fn clip(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
