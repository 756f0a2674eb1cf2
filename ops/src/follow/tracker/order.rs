//! A log's files are begun in the order in which they were written.
//!
//! A look takes time, and a rotation may fall within it. The look then misses a file, or cannot open one that it
//! saw. So a file that has not been begun waits for the next look while an older one of its log may have more.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::Tracker;
use crate::follow::scan;

/// A writer that keeps an old file busy must not keep the new one waiting for ever.
const PATIENCE: Duration = Duration::from_secs(5);

/// Each is by the name of a log.
#[derive(Default)]
pub(super) struct Order {
    /// This look has left something of these that the next may be able to read.
    behind: HashSet<String>,
    /// Those with a file that waits for the next look, and since when none of theirs has been begun.
    waiting: HashMap<String, Instant>,
    /// The same, as the last look left it.
    waited: HashMap<String, Instant>,
}

impl Order {
    pub(super) fn next_look(&mut self) {
        *self = Self { waited: std::mem::take(&mut self.waiting), ..Self::default() };
    }

    pub(super) fn fall_behind(&mut self, log: &str) {
        self.behind.insert(log.into());
    }
}

impl Tracker {
    /// Whether a file has been left for the next look.
    pub(in crate::follow) fn is_waiting(&self) -> bool {
        !self.order.waiting.is_empty()
    }

    /// Ask once the file is open, so that no truncation after the answer goes unnoticed.
    pub(super) fn may_begin(&mut self, at: usize) -> bool {
        let (found, order) = (&self.found[at], &mut self.order);
        let is_seen = |stamp| self.found[..at].iter().any(|earlier| earlier.stamp == stamp);
        let has_seen_all = || scan::older_rotations(found).is_some_and(|older| older.into_iter().all(is_seen));
        if !order.behind.contains(&found.name) && has_seen_all() {
            order.waited.remove(&found.name);
            return true;
        }
        let since = order.waited.get(&found.name).copied().unwrap_or_else(Instant::now);
        if since.elapsed() >= PATIENCE {
            return true;
        }
        order.fall_behind(&found.name);
        order.waiting.insert(found.name.clone(), since);
        false
    }
}
