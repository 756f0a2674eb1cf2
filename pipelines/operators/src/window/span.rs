//! The consecutive windows that a record counts in.
//!
//! Records are totalled once, for their span, however many windows it has: the spans of a `HOP` are its
//! slices, and a straggler whose first windows have closed has a shorter one. Closing a window merges the
//! spans that hold it. So that these are few even with a large overlap, a span that falls due is first
//! shared out among aligned spans of 1, 2, 4, … windows, of which only one of each length holds any window.

use serde::{Deserialize, Serialize};
use stylus::Timestamp;

use super::Windows;

/// Up to this overlap, merging the slices themselves is as cheap.
const PLAIN_OVERLAP: i64 = 8;

/// By the starts of its first and last windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Span {
    pub(super) first: Timestamp,
    pub(super) last: Timestamp,
}

impl Span {
    /// The aligned spans that it should be shared out among; none if it is fine as it is.
    pub(super) fn shares(self, windows: Windows) -> Vec<Self> {
        let Windows::Fixed { size_micros, slide_micros: slide } = windows else { return Vec::new() };
        let (mut shares, mut first, last) = (Vec::new(), self.first.0 / slide, self.last.0 / slide);
        while size_micros > PLAIN_OVERLAP.saturating_mul(slide) && first <= last {
            let length = 1 << first.trailing_zeros().min((last - first + 1).ilog2());
            shares.push(Self { first: Timestamp(first * slide), last: Timestamp((first + length - 1) * slide) });
            first += length;
        }
        if shares.len() == 1 { Vec::new() } else { shares }
    }
}
