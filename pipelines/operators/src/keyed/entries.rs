//! A value for each key, held decoded in memory between flushes, with a timer for when it is next due.
//!
//! Key: operator (1 byte), then the packed key. Value: the times that its timers are set for, and the entry.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use stylus::key_group::KeyGroup;
use stylus::processor::Estate;
use stylus::state::{Scope, State};
use stylus::versioned::Format;
use stylus::{Result, Timestamp};

use super::timers::Timers;
use crate::show;

const FORMAT: Format = Format { name: "key's state", version: 1 };
const CLOCKS: usize = 2;
/// What a key costs in memory, beside its bytes and its slot.
const KEY_BYTES: usize = 48;

/// What an operator keeps for one key.
pub(crate) trait Entry: Default + Serialize + DeserializeOwned {
    /// For each clock, the time after which the entry needs attention; [`Timestamp::MAX`] for never.
    fn deadlines(&self) -> [Timestamp; CLOCKS];
    /// An empty entry is deleted.
    fn is_empty(&self) -> bool;
    /// What it holds on the heap, roughly. It is asked at every change, so it must be quick.
    fn memory_bytes(&self) -> usize;
}

pub(crate) struct Entries<E> {
    operator: u8,
    slots: hashbrown::HashMap<Bytes, Slot<E>, foldhash::fast::RandomState>,
    bytes: usize,
    timers: [Timers; CLOCKS],
}

struct Slot<E> {
    entry: E,
    /// A timer counts only if it is for this time, so none ever has to be found and removed.
    set_for: [Timestamp; CLOCKS],
    is_stored: bool,
    is_changed: bool,
}

impl<E: Entry> Entries<E> {
    pub(crate) fn new(operator: u8) -> Self {
        Self {
            operator,
            slots: hashbrown::HashMap::default(),
            bytes: 0,
            timers: [0, 1].map(|clock| Timers::new(operator, clock)),
        }
    }

    fn place(operator: u8, key: &[u8]) -> (Scope, Vec<u8>) {
        (Scope::Group(KeyGroup::of(key)), [&[operator], key].concat())
    }

    fn slot(&mut self, key: &[u8], state: &State) -> Result<&mut Slot<E>> {
        use hashbrown::hash_map::RawEntryMut::{Occupied, Vacant};
        let vacant = match self.slots.raw_entry_mut().from_key(key) {
            Occupied(known) => return Ok(known.into_mut()),
            Vacant(vacant) => vacant,
        };
        let (scope, stored_key) = Self::place(self.operator, key);
        let stored: Option<([Timestamp; CLOCKS], E)> =
            state.get(scope, &stored_key)?.map(|it| FORMAT.decode(&it)).transpose()?;
        let is_stored = stored.is_some();
        let (set_for, entry) = stored.unwrap_or_else(|| ([Timestamp::MAX; CLOCKS], E::default()));
        self.bytes += KEY_BYTES + key.len() + entry.memory_bytes();
        Ok(vacant.insert(Bytes::copy_from_slice(key), Slot { entry, set_for, is_stored, is_changed: false }).1)
    }

    /// Has remote state fetch together the entries of `keys` that are not in memory.
    pub(crate) fn read_ahead<'a>(&self, keys: impl Iterator<Item = &'a [u8]>, state: &mut State) -> Result<()> {
        state.read_ahead(keys.filter(|key| !self.slots.contains_key(*key)).map(|key| Self::place(self.operator, key)))
    }

    /// The entry for `key`, empty if there is none.
    pub(crate) fn get(&mut self, key: &[u8], state: &State) -> Result<&E> {
        Ok(&self.slot(key, state)?.entry)
    }

    pub(crate) fn update<T>(&mut self, key: &[u8], state: &mut State, change: impl FnOnce(&mut E) -> T) -> Result<T> {
        let slot = self.slot(key, state)?;
        let before = slot.entry.memory_bytes();
        let outcome = change(&mut slot.entry);
        slot.is_changed = true;
        let (after, is_empty, is_stored) = (slot.entry.memory_bytes(), slot.entry.is_empty(), slot.is_stored);
        let (deadlines, set_for) = (slot.entry.deadlines(), slot.set_for);
        slot.set_for = std::array::from_fn(|clock| deadlines[clock].min(set_for[clock]));
        self.bytes = self.bytes + after - before;
        for clock in (0..CLOCKS).filter(|&clock| deadlines[clock] < set_for[clock]) {
            self.timers[clock].set(deadlines[clock], Bytes::copy_from_slice(key));
        }
        if is_empty {
            self.slots.remove(key);
            self.bytes -= KEY_BYTES + key.len() + after;
            if is_stored {
                let (scope, stored_key) = Self::place(self.operator, key);
                state.delete(scope, &stored_key)?;
            }
        }
        Ok(outcome)
    }

    /// Calls `attend` for the next key that has a deadline before `time` on `clock`, which it must
    /// clear. False if there is none. The call may be early, or be left out for a stale timer.
    pub(crate) fn attend_next(
        &mut self,
        (clock, time): (usize, Timestamp),
        state: &mut State,
        attend: impl FnOnce(&Bytes, &mut E),
    ) -> Result<bool> {
        let Some((set_for, key)) = self.timers[clock].pop_before(time, state)? else { return Ok(false) };
        let slot = self.slot(&key, state)?;
        let is_current = slot.set_for[clock] == set_for;
        if is_current {
            slot.set_for[clock] = Timestamp::MAX;
        }
        self.update(&key, state, |entry| is_current.then(|| attend(&key, entry)))?;
        Ok(true)
    }

    /// Gives `visit` every stored entry with its key, some at a time.
    pub(crate) fn each(&self, state: &State, mut visit: impl FnMut(Vec<(Bytes, E)>) -> Result<()>) -> Result<()> {
        let decode = |(key, value): &(Vec<u8>, Vec<u8>)| {
            Ok((Bytes::copy_from_slice(key), FORMAT.decode::<([Timestamp; CLOCKS], E)>(value)?.1))
        };
        show::scan(state, show::groups(), &[self.operator], |it| visit(it.iter().map(decode).collect::<Result<_>>()?))
    }

    pub(crate) fn restore(&mut self, state: &State) -> Result<()> {
        self.timers.iter_mut().try_for_each(|timers| timers.restore(state))
    }

    pub(crate) fn flush(&mut self, state: &mut State) -> Result<()> {
        for (key, slot) in std::mem::take(&mut self.slots).into_iter().filter(|(_, slot)| slot.is_changed) {
            let (scope, key) = Self::place(self.operator, &key);
            state.put(scope, &key, FORMAT.encode(&(slot.set_for, slot.entry))?)?;
        }
        self.bytes = 0;
        self.timers.iter_mut().try_for_each(|timers| timers.flush(state))
    }

    /// Sets the timers of the entries that have changed hands, and shows each entry to `visit`.
    pub(crate) fn inherit(&mut self, estate: &Estate<'_>, state: &mut State, mut visit: impl FnMut(&E)) -> Result<()> {
        for pair in estate.groups().flat_map(|group| estate.state.scan(Scope::Group(group), &[self.operator])) {
            let (key, value) = pair?;
            let (set_for, entry): ([Timestamp; CLOCKS], E) = FORMAT.decode(&value)?;
            visit(&entry);
            for (timers, time) in self.timers.iter_mut().zip(set_for).filter(|(_, time)| *time < Timestamp::MAX) {
                timers.set(time, Bytes::copy_from_slice(&key[1..]));
                if timers.memory_bytes() > Estate::HELD_BYTES {
                    timers.flush(state)?;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.bytes + self.slots.allocation_size() + self.timers.iter().map(Timers::memory_bytes).sum::<usize>()
    }
}
