//! What a stateful node keeps for each key, held decoded in memory between flushes.

use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use stylus::key_group::KeyGroup;
use stylus::state::{Scope, State};
use stylus::versioned::Format;
use stylus::{Result, Timestamp};

use super::Part;
use super::queue::Place;

const FORMAT: Format = Format { name: "key's state", version: 1 };
/// A key's state is read and written whole, so it must stay well below a shard's memory.
pub(crate) const ENTRY_BYTES: usize = 32 << 20;
/// What a cell costs in memory, beside its name and its value.
const CELL_BYTES: usize = 128;
/// The same for a key.
const SLOT_BYTES: usize = 256;

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    /// Names and values, in the order of the names.
    cells: Vec<(Bytes, Bytes)>,
    /// Ascending.
    pub(crate) timers: Vec<Timestamp>,
    /// The latest time of a call that succeeded.
    pub(crate) touched: Timestamp,
    /// Its place in the queue. Any other that it has there is stale, so none ever has to be found and removed.
    pub(super) wake: Option<Place>,
    #[serde(skip)]
    cell_bytes: usize,
}

pub(crate) struct Slot {
    pub(crate) key: Bytes,
    pub(crate) entry: Entry,
    is_stored: bool,
    pub(super) is_changed: bool,
}

#[derive(Default)]
pub(super) struct Entries {
    numbers: HashMap<Bytes, usize>,
    pub(super) slots: Vec<Slot>,
    /// Whoever changes an entry keeps this up to date.
    pub(super) bytes: usize,
}

impl Entry {
    pub(super) fn new() -> Self {
        Self { cells: Vec::new(), timers: Vec::new(), touched: Timestamp::MIN, wake: None, cell_bytes: 0 }
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        let entry: Self = FORMAT.decode(bytes)?;
        Ok(Self { cell_bytes: entry.cells.iter().map(|(name, value)| cost(name, value)).sum(), ..entry })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.cell_bytes + size_of_val(self.timers.as_slice())
    }

    fn find(&self, name: &[u8]) -> Result<usize, usize> {
        self.cells.binary_search_by(|(other, _)| other[..].cmp(name))
    }

    pub(crate) fn get(&self, name: &[u8]) -> Option<&[u8]> {
        self.find(name).ok().map(|index| &self.cells[index].1[..])
    }

    /// The cells whose names begin with `prefix`.
    pub(crate) fn under(&self, prefix: &[u8]) -> &[(Bytes, Bytes)] {
        let rest = &self.cells[self.find(prefix).unwrap_or_else(|index| index)..];
        &rest[..rest.partition_point(|(name, _)| name.starts_with(prefix))]
    }

    /// Sets or removes a cell, and returns what it held.
    pub(crate) fn set(&mut self, name: Bytes, value: Option<Bytes>) -> Option<Bytes> {
        let name_bytes = cost(&name, &[]);
        self.cell_bytes += value.as_ref().map_or(0, |value| name_bytes + value.len());
        let old = match (self.find(&name), value) {
            (Ok(index), Some(value)) => Some(std::mem::replace(&mut self.cells[index].1, value)),
            (Ok(index), None) => Some(self.cells.remove(index).1),
            (Err(index), Some(value)) => {
                // Most keys have one cell, and a push would make room for four.
                self.cells.reserve_exact(usize::from(self.cells.is_empty()));
                self.cells.insert(index, (name, value));
                None
            }
            (Err(_), None) => None,
        };
        self.cell_bytes -= old.as_ref().map_or(0, |old| name_bytes + old.len());
        old
    }

    /// Sets or removes a timer, and returns whether it was set.
    pub(crate) fn set_timer(&mut self, time: Timestamp, is_set: bool) -> bool {
        let found = self.timers.binary_search(&time);
        match (found, is_set) {
            (Ok(index), false) => _ = self.timers.remove(index),
            (Err(index), true) => self.timers.insert(index, time),
            _ => {}
        }
        found.is_ok()
    }

    /// When it next needs attention. A timer keeps it alive.
    pub(super) fn deadline(&self, ttl: Option<Duration>) -> Option<Timestamp> {
        let expiry = ttl.filter(|_| !self.cells.is_empty()).map(|ttl| self.touched.plus(ttl));
        self.timers.first().copied().or(expiry)
    }

    /// Forgets the cells, if it has no timer and they have outlived `ttl` at `time`.
    pub(super) fn expire(&mut self, ttl: Option<Duration>, time: Timestamp) {
        if self.timers.is_empty() && self.deadline(ttl).is_some_and(|expiry| expiry <= time) {
            (self.cells, self.cell_bytes) = (Vec::new(), 0);
        }
    }
}

fn cost(name: &[u8], value: &[u8]) -> usize {
    CELL_BYTES + name.len() + value.len()
}

fn place(key: &[u8]) -> (Scope, Vec<u8>) {
    (Scope::Group(KeyGroup::of(key)), [&[Part::Entry as u8], key].concat())
}

/// Rewrites the entry of `key` from the state `from` into `to`, with its wake at the place that `new` gives. It does
/// nothing unless that wake is at `old`.
pub(super) fn move_wake(
    key: &[u8],
    old: Place,
    new: impl FnOnce() -> Place,
    from: &State,
    to: &mut State,
) -> Result<()> {
    let (scope, key) = place(key);
    match from.get(scope, &key)?.map(|bytes| Entry::decode(&bytes)).transpose()? {
        Some(entry) if entry.wake == Some(old) => {
            to.put(scope, &key, FORMAT.encode(&Entry { wake: Some(new()), ..entry })?)
        }
        _ => Ok(()),
    }
}

impl Entries {
    /// The number of each key's slot. Those that are not in memory are read together.
    pub(super) fn load<'a>(&mut self, keys: impl Iterator<Item = &'a Bytes>, state: &State) -> Result<Vec<usize>> {
        let known = self.slots.len();
        let numbers = keys.map(|key| self.number(key)).collect();
        let places: Vec<_> = self.slots[known..].iter().map(|slot| place(&slot.key)).collect();
        let stored = state.get_many(places.iter().map(|(scope, key)| (*scope, key.as_slice())))?;
        for (slot, stored) in self.slots[known..].iter_mut().zip(stored) {
            if let Some(bytes) = stored {
                (slot.entry, slot.is_stored) = (Entry::decode(&bytes)?, true);
            }
            self.bytes += SLOT_BYTES + slot.key.len() + slot.entry.bytes();
        }
        Ok(numbers)
    }

    fn number(&mut self, key: &Bytes) -> usize {
        if let Some(&number) = self.numbers.get(key) {
            return number;
        }
        self.numbers.insert(key.clone(), self.slots.len());
        self.slots.push(Slot { key: key.clone(), entry: Entry::new(), is_stored: false, is_changed: false });
        self.slots.len() - 1
    }

    pub(super) fn flush(&mut self, state: &mut State) -> Result<()> {
        for Slot { key, entry, is_stored, .. } in std::mem::take(self).slots.into_iter().filter(|it| it.is_changed) {
            let (scope, key) = place(&key);
            if entry.bytes() > 0 {
                state.put(scope, &key, FORMAT.encode(&entry)?)?;
            } else if is_stored {
                state.delete(scope, &key)?;
            }
        }
        Ok(())
    }
}
