//! For those who choose a step themselves and commit it or not, as a replay does.

use super::{Engine, Piece};
use crate::journal::{Entry, Step};
use crate::processor::See;
use crate::shard::writes::Write;
use crate::{Error, Result};

impl Engine {
    /// Takes all of `step`, with its own seed, as one write.
    pub(in crate::shard) fn take_whole(&mut self, step: Step, pieces: Vec<Piece>) -> Result<Write> {
        if step.flushed {
            self.flush()?;
        }
        let (mut taken, _) = self.apply(Step { flushed: self.flushed, ..step }, pieces, usize::MAX)?;
        let write = taken.writes.pop().ok_or_else(|| Error::Failed("a step gave no entry".into()))?;
        self.last.clone_from(&write.entry);
        Ok(write)
    }

    /// Takes the state to be that of `entry`.
    pub(in crate::shard) fn stand_at(&mut self, entry: Entry) {
        self.last = entry;
    }

    /// Whether the processor holds more than its share of memory.
    pub(in crate::shard) fn is_full(&self) -> bool {
        self.processor.memory_bytes() > self.memory_limit_bytes
    }

    pub(in crate::shard) fn show(&mut self, see: &mut See<'_>) -> Result<()> {
        self.flush()?;
        // That empties the cache, which each scan would otherwise sort.
        self.state.append([])?;
        self.processor.show(&self.state, see)
    }
}
