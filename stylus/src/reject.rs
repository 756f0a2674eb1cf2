//! Records that a node cannot use, as they appear in its `.rejects` stream.

use serde::{Deserialize, Serialize};

use crate::Offset;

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
