//! Keys in the order of a time. A flush writes them out in sorted chunks, and a chunk is read back when
//! its first time is due, so timers cost RocksDB one write and one read for each thousand.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use stylus::state::{Scope, State};
use stylus::versioned::Format;
use stylus::{Error, Result, Timestamp};

use super::Part;

const INDEX: Format = Format { name: "index of timers", version: 1 };
const CHUNK: Format = Format { name: "chunk of timers", version: 1 };
const CHUNK_TIMERS: usize = 1024;
/// What a timer costs in memory, beside its key.
const TIMER_BYTES: usize = 96;

pub(crate) struct Timers {
    operator: u8,
    clock: u8,
    memory: BinaryHeap<Reverse<(Timestamp, Bytes)>>,
    bytes: usize,
    index: Index,
}

#[derive(Default, Serialize, Deserialize)]
struct Index {
    /// Each chunk's first time and number.
    chunks: BTreeSet<(Timestamp, u64)>,
    next: u64,
}

impl Timers {
    pub(crate) fn new(operator: u8, clock: u8) -> Self {
        Self { operator, clock, memory: BinaryHeap::new(), bytes: 0, index: Index::default() }
    }

    fn index_key(&self) -> [u8; 3] {
        [self.operator, Part::TimerIndex as u8, self.clock]
    }

    fn chunk_key(&self, number: u64) -> Vec<u8> {
        [&[self.operator, Part::Timers as u8, self.clock][..], &number.to_be_bytes()].concat()
    }

    pub(crate) fn set(&mut self, time: Timestamp, key: Bytes) {
        self.bytes += TIMER_BYTES + key.len();
        self.memory.push(Reverse((time, key)));
    }

    /// Removes the earliest timer, if it is before `clock`.
    pub(crate) fn pop_before(&mut self, clock: Timestamp, state: &mut State) -> Result<Option<(Timestamp, Bytes)>> {
        while let Some(&(first, number)) = self.index.chunks.first()
            && first < clock
            && self.memory.peek().is_none_or(|Reverse((time, _))| first <= *time)
        {
            let key = self.chunk_key(number);
            let chunk =
                state.get(Scope::Shard, &key)?.ok_or_else(|| Error::Damaged("some timers are missing".into()))?;
            CHUNK.decode::<Vec<(Timestamp, Bytes)>>(&chunk)?.into_iter().for_each(|(time, key)| self.set(time, key));
            state.delete(Scope::Shard, &key)?;
            self.index.chunks.pop_first();
        }
        if self.memory.peek().is_none_or(|Reverse((time, _))| *time >= clock) {
            return Ok(None);
        }
        Ok(self.memory.pop().map(|Reverse(timer)| timer).inspect(|(_, key)| self.bytes -= TIMER_BYTES + key.len()))
    }

    /// Shows `visit` each timer that a flush of these timers has left in `state`.
    pub(crate) fn visit_stored(
        &self,
        state: &State,
        mut visit: impl FnMut(Timestamp, Bytes) -> Result<()>,
    ) -> Result<()> {
        for pair in state.scan(Scope::Shard, &[self.operator, Part::Timers as u8, self.clock]) {
            CHUNK
                .decode::<Vec<(Timestamp, Bytes)>>(&pair?.1)?
                .into_iter()
                .try_for_each(|(time, key)| visit(time, key))?;
        }
        Ok(())
    }

    pub(crate) fn restore(&mut self, state: &State) -> Result<()> {
        self.index =
            state.get(Scope::Shard, &self.index_key())?.map_or(Ok(Index::default()), |it| INDEX.decode(&it))?;
        Ok(())
    }

    pub(crate) fn flush(&mut self, state: &mut State) -> Result<()> {
        let mut timers: Vec<_> = std::mem::take(&mut self.memory).into_iter().map(|Reverse(timer)| timer).collect();
        timers.sort_unstable_by_key(|(time, _)| *time);
        for chunk in timers.chunks(CHUNK_TIMERS) {
            state.put(Scope::Shard, &self.chunk_key(self.index.next), CHUNK.encode(&chunk)?)?;
            self.index.chunks.insert((chunk[0].0, self.index.next));
            self.index.next += 1;
        }
        self.bytes = 0;
        state.put(Scope::Shard, &self.index_key(), INDEX.encode(&self.index)?)
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.bytes
    }
}
