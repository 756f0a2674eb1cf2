//! Where batches begin in a segment, as far as reads have found out.
//!
//! No index is stored, so none can be stale, damaged or slow to load. A reader that goes on from its last fetch finds
//! its place among the recent boundaries. Any other walks the heads of batches from the nearest boundary before it.

use std::collections::VecDeque;

use stylus_client::batch::header::RecordTime;
use stylus_client::{Offset, Timestamp};

use super::head::Head;

const SPACING_BYTES: u64 = 1 << 20;
const RECENT_BOUNDARIES: usize = 16;

/// The start of a batch, or the end of the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Boundary {
    pub position: u64,
    pub offset: Offset,
    /// No batch before this point was appended later.
    pub newest: Timestamp,
    /// No record of the segment before this point has a greater time.
    pub latest: RecordTime,
}

impl Boundary {
    /// The beginning of a segment.
    pub fn first(offset: Offset) -> Self {
        Self { position: 0, offset, newest: Timestamp::MIN, latest: RecordTime::MIN }
    }

    /// The boundary after the batch that begins here.
    pub fn after(self, head: &Head) -> Self {
        let (position, latest) = (self.position + head.bytes as u64, self.latest.max(head.latest));
        Self { position, offset: head.end(), newest: head.appended, latest }
    }

    /// Whether this is far enough past `earlier` to be worth keeping.
    pub fn is_landmark_after(self, earlier: Self) -> bool {
        self.position / SPACING_BYTES > earlier.position / SPACING_BYTES
    }
}

#[derive(Default)]
pub struct Index {
    /// In order, about one to a megabyte.
    landmarks: Vec<Boundary>,
    /// Where the latest reads began and ended.
    recent: VecDeque<Boundary>,
}

impl Index {
    /// The furthest known boundary that `is_usable`.
    pub fn nearest(&self, is_usable: impl Fn(&Boundary) -> bool) -> Option<Boundary> {
        self.landmarks.iter().chain(&self.recent).copied().filter(is_usable).max_by_key(|boundary| boundary.position)
    }

    pub fn learn(&mut self, landmarks: &[Boundary], stops: &[Boundary]) {
        for &landmark in landmarks {
            if self.landmarks.last().is_none_or(|last| landmark.is_landmark_after(*last)) {
                self.landmarks.push(landmark);
            }
        }
        for &stop in stops {
            self.recent.retain(|boundary| *boundary != stop);
            self.recent.truncate(RECENT_BOUNDARIES - 1);
            self.recent.push_front(stop);
        }
    }
}
