//! Records that wait for the watermark, and keys that wait for a deadline, in the order of their times. A flush
//! writes them out in sorted chunks, and a chunk is read back when its first item is next.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use stylus::state::{Scope, State};
use stylus::versioned::Format;
use stylus::{Result, Timestamp};

use super::{Part, ReadAt};

mod inherit;

const INDEX: Format = Format { name: "processor's queue", version: 1 };
const CHUNK: Format = Format { name: "chunk of a processor's queue", version: 1 };
const INDEX_KEY: [u8; 1] = [Part::Operator as u8];
const CHUNK_BYTES: usize = 128 << 10;
/// What an item costs in memory, beside its key and its record.
const ITEM_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Place {
    /// A drain empties a round. What that sets goes in the next, so the drain ends even if timers set timers.
    round: u32,
    pub(super) time: Timestamp,
    /// In the order of arrival.
    number: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Item {
    pub(super) key: Bytes,
    /// A record's event time. For a wake, the time that its key is to be moved on to, once that is settled.
    pub(super) time: Option<Timestamp>,
    /// With the index of its input. Without one, the item is a wake.
    pub(super) record: Option<(usize, Bytes)>,
    #[serde(default)]
    pub(super) read_at: Option<ReadAt>,
}

#[derive(Default)]
pub(super) struct Queue {
    memory: BTreeMap<Place, Item>,
    bytes: usize,
    index: Index,
}

#[derive(Default, Serialize, Deserialize)]
struct Index {
    /// The place of each chunk's first item, whose number names the chunk.
    chunks: BTreeSet<Place>,
    next_number: u64,
    round: u32,
    /// The last round is being emptied.
    is_closing: bool,
}

impl Item {
    pub(super) fn wake(key: Bytes) -> Self {
        Self { key, time: None, record: None, read_at: None }
    }

    fn bytes(&self) -> usize {
        ITEM_BYTES + self.key.len() + self.record.as_ref().map_or(0, |(_, record)| record.len())
    }
}

fn chunk_key(first: Place) -> Vec<u8> {
    [&[Part::QueueChunk as u8][..], &first.number.to_be_bytes()].concat()
}

/// The items of a stored chunk.
pub(super) fn items(chunk: &[u8]) -> Result<Vec<(Place, Item)>> {
    CHUNK.decode(chunk)
}

impl Queue {
    pub(super) fn push(&mut self, time: Timestamp, item: Item) -> Place {
        let place = Place { round: self.index.round, time, number: self.index.next_number };
        self.index.next_number += 1;
        self.put_back(place, item);
        place
    }

    pub(super) fn put_back(&mut self, place: Place, item: Item) {
        self.bytes += item.bytes();
        self.memory.insert(place, item);
    }

    pub(super) fn is_closing(&self) -> bool {
        self.index.is_closing
    }

    /// While it is closing, all that was pushed before is due, and nothing that is pushed since.
    pub(super) fn set_closing(&mut self, is_closing: bool) {
        self.index.round += u32::from(is_closing);
        self.index.is_closing = is_closing;
    }

    /// Removes the first item, if it is due at `clock`.
    pub(super) fn pop(&mut self, clock: Timestamp, state: &mut State) -> Result<Option<(Place, Item)>> {
        let (round, is_closing) = (self.index.round, self.index.is_closing);
        let is_due = |place: &Place| if is_closing { place.round < round } else { place.time <= clock };
        while let Some(&first) = self.index.chunks.first()
            && is_due(&first)
            && self.memory.first_key_value().is_none_or(|(place, _)| first < *place)
        {
            let key = chunk_key(first);
            let chunk = state.get(Scope::Shard, &key)?.ok_or_else(|| CHUNK.damaged("it is missing"))?;
            items(&chunk)?.into_iter().for_each(|(at, item)| self.put_back(at, item));
            state.delete(Scope::Shard, &key)?;
            self.index.chunks.pop_first();
        }
        let popped = self.memory.first_entry().filter(|first| is_due(first.key())).map(|first| first.remove_entry());
        Ok(popped.inspect(|(_, item)| self.bytes -= item.bytes()))
    }

    pub(super) fn restore(&mut self, state: &State) -> Result<()> {
        self.index = state.get(Scope::Shard, &INDEX_KEY)?.map_or(Ok(Index::default()), |it| INDEX.decode(&it))?;
        Ok(())
    }

    pub(super) fn flush(&mut self, state: &mut State) -> Result<()> {
        let (mut items, mut chunk, mut bytes) = (std::mem::take(&mut self.memory).into_iter(), Vec::new(), 0);
        while let Some((place, item)) = items.next() {
            bytes += item.bytes();
            chunk.push((place, item));
            if bytes >= CHUNK_BYTES || items.len() == 0 {
                state.put(Scope::Shard, &chunk_key(chunk[0].0), CHUNK.encode(&chunk)?)?;
                self.index.chunks.insert(chunk[0].0);
                chunk.clear();
                bytes = 0;
            }
        }
        self.bytes = 0;
        state.put(Scope::Shard, &INDEX_KEY, INDEX.encode(&self.index)?)
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.bytes
    }
}
