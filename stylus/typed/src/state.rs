//! What a stateful processor keeps for one key.
//!
//! Values, list items and map entries are all cells of the key's entry. A cell's name is its kind (1 byte), the
//! name that the processor gave, 0xff, and then an item's index (8 bytes, big-endian) or an entry's key.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use stylus::Timestamp;

use crate::engine::entry::{ENTRY_BYTES, Entry};
use crate::{Error, Result, Time};

/// The state and timers of one key, during one call. Changes count only if the call succeeds.
pub struct State<'a> {
    pub(crate) entry: &'a mut Entry,
    time: Timestamp,
    is_timer: bool,
    /// What each change replaced. It is put back on drop, and so after a panic too.
    undo: Vec<Undo>,
}

enum Undo {
    Cell(Bytes, Option<Bytes>),
    Timer(Timestamp, bool),
}

/// Names one value in each key's [`State`]. Declare it as a constant.
pub struct Value<T>(Name, PhantomData<fn(T) -> T>);

/// Names a list in each key's [`State`]. Declare it as a constant.
pub struct List<T>(Name, PhantomData<fn(T) -> T>);

/// Names a map in each key's [`State`]. Declare it as a constant.
pub struct Map<K, V>(Name, PhantomData<fn(K) -> V>);

struct Name {
    kind: u8,
    name: &'static str,
}

impl<'a> State<'a> {
    pub(crate) fn new(entry: &'a mut Entry, time: Timestamp, is_timer: bool) -> Self {
        Self { entry, time, is_timer, undo: Vec::new() }
    }

    /// Keeps the changes.
    pub(crate) fn commit(mut self) -> Result {
        if self.entry.bytes() > ENTRY_BYTES {
            return Err(Error::reject(format!("the key's state would pass {} MiB", ENTRY_BYTES >> 20)));
        }
        self.entry.touched = self.entry.touched.max(self.time);
        self.undo.clear();
        Ok(())
    }

    /// The event time of the record, or the time of the timer.
    pub fn time(&self) -> Time {
        Time(self.time)
    }

    /// Asks for a call when event time reaches `time`. A key has one timer for each time, however often it is set.
    /// It is an error if that is before the record's time, or no later than the timer that is firing.
    pub fn set_timer(&mut self, time: Time) -> Result {
        if time.0 < self.time || self.is_timer && time.0 == self.time {
            return Err(Error::reject(format!("a timer for {time} would be in the past at {}", self.time())));
        }
        self.change_timer(time.0, true);
        Ok(())
    }

    /// Removes the timer for `time`, if there is one.
    pub fn cancel_timer(&mut self, time: Time) {
        self.change_timer(time.0, false);
    }

    /// Removes all of the key's values, lists and maps. Its timers stay.
    pub fn clear(&mut self) {
        self.remove_all(&[]);
    }

    pub(crate) fn change_timer(&mut self, time: Timestamp, is_set: bool) {
        self.undo.push(Undo::Timer(time, self.entry.set_timer(time, is_set)));
    }

    pub(crate) fn change(&mut self, name: Bytes, value: Option<Bytes>) {
        let old = self.entry.set(name.clone(), value);
        self.undo.push(Undo::Cell(name, old));
    }

    fn remove_all(&mut self, prefix: &[u8]) {
        // From the last, so that the others need not move.
        while let Some((name, _)) = self.entry.under(prefix).last() {
            let name = name.clone();
            self.change(name, None);
        }
    }
}

impl Drop for State<'_> {
    fn drop(&mut self) {
        while let Some(undo) = self.undo.pop() {
            match undo {
                Undo::Cell(name, value) => _ = self.entry.set(name, value),
                Undo::Timer(time, was_set) => _ = self.entry.set_timer(time, was_set),
            }
        }
    }
}

impl Name {
    fn cell(&self, part: &[u8]) -> Vec<u8> {
        [&[self.kind], self.name.as_bytes(), &[0xff], part].concat()
    }

    fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        rmp_serde::from_slice(bytes).map_err(|cause| Error::unfit(&format!("the stored `{}`", self.name), &cause))
    }

    fn get<T: DeserializeOwned>(&self, state: &State<'_>, part: &[u8]) -> Result<Option<T>> {
        state.entry.get(&self.cell(part)).map(|bytes| self.decode(bytes)).transpose()
    }

    /// Fields go by name, so that a later release of the processor can add some.
    fn set(&self, state: &mut State<'_>, part: &[u8], value: &impl Serialize) -> Result {
        state.change(self.cell(part).into(), Some(rmp_serde::to_vec_named(value)?.into_boxed_slice().into()));
        Ok(())
    }
}

impl<T: Serialize + DeserializeOwned> Value<T> {
    /// It is stored under `name`.
    pub const fn new(name: &'static str) -> Self {
        Self(Name { kind: b'v', name }, PhantomData)
    }

    /// The value, if one is set.
    pub fn get(&self, state: &State<'_>) -> Result<Option<T>> {
        self.0.get(state, &[])
    }

    /// Replaces the value.
    pub fn set(&self, state: &mut State<'_>, value: &T) -> Result {
        self.0.set(state, &[], value)
    }

    /// Removes the value.
    pub fn clear(&self, state: &mut State<'_>) {
        state.remove_all(&self.0.cell(&[]));
    }
}

impl<T: Serialize + DeserializeOwned> List<T> {
    /// It is stored under `name`.
    pub const fn new(name: &'static str) -> Self {
        Self(Name { kind: b'l', name }, PhantomData)
    }

    /// The items, oldest first.
    pub fn items(&self, state: &State<'_>) -> Result<Vec<T>> {
        state.entry.under(&self.0.cell(&[])).iter().map(|(_, item)| self.0.decode(item)).collect()
    }

    /// Adds an item, without reading the others.
    pub fn push(&self, state: &mut State<'_>, item: &T) -> Result {
        let index = state.entry.under(&self.0.cell(&[])).len() as u64;
        self.0.set(state, &index.to_be_bytes(), item)
    }

    /// Removes every item.
    pub fn clear(&self, state: &mut State<'_>) {
        state.remove_all(&self.0.cell(&[]));
    }
}

impl<K: Serialize + DeserializeOwned + Ord, V: Serialize + DeserializeOwned> Map<K, V> {
    /// It is stored under `name`.
    pub const fn new(name: &'static str) -> Self {
        Self(Name { kind: b'm', name }, PhantomData)
    }

    /// The value under `key`, without reading the others.
    pub fn get(&self, state: &State<'_>, key: &K) -> Result<Option<V>> {
        self.0.get(state, &rmp_serde::to_vec(key)?)
    }

    /// Every entry.
    pub fn entries(&self, state: &State<'_>) -> Result<BTreeMap<K, V>> {
        let prefix = self.0.cell(&[]);
        let entry = |(name, value): &(Bytes, Bytes)| Ok((self.0.decode(&name[prefix.len()..])?, self.0.decode(value)?));
        state.entry.under(&prefix).iter().map(entry).collect()
    }

    /// Sets the value under `key`.
    pub fn insert(&self, state: &mut State<'_>, key: &K, value: &V) -> Result {
        self.0.set(state, &rmp_serde::to_vec(key)?, value)
    }

    /// Removes the value under `key`, if there is one.
    pub fn remove(&self, state: &mut State<'_>, key: &K) -> Result {
        state.change(self.0.cell(&rmp_serde::to_vec(key)?).into(), None);
        Ok(())
    }

    /// Removes every entry.
    pub fn clear(&self, state: &mut State<'_>) {
        state.remove_all(&self.0.cell(&[]));
    }
}
