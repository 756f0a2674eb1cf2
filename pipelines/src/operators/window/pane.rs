//! The groups of one open window, in memory and in the state.
//!
//! Records only ever touch memory. A flush appends the table to the state as a **run** of partials, one
//! value for each key group, and reads nothing. Runs are merged when the window closes, a key group at a
//! time, so a window can be far larger than memory. They are merged earlier once they have doubled,
//! which bounds the state by the number of keys at a constant cost per row.
//!
//! Key: operator (1 byte), window start (8), run (4). Value: a columnar batch of partials.

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use stylus::codec::columnar;
use stylus::key_group::KeyGroup;
use stylus::state::{Scope, State};
use stylus::{Error, Result, Timestamp};

use crate::operators::groups::{Grouping, Groups};

/// Fewer runs than this are not worth merging early.
const FEWEST_RUNS: usize = 8;
/// More than this are merged whatever their size, as each costs a read when the window closes.
const MOST_RUNS: usize = 256;
/// A table larger than this closes through the state, so that no step emits all of it.
pub(super) const STEP_BYTES: usize = 16 << 20;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Pane {
    #[serde(skip)]
    memory: Option<Groups>,
    runs: Vec<Run>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Run {
    /// A bit for each key group that it has a value for.
    groups: u128,
    rows: u64,
}

/// Which pane, and whose.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) operator: u8,
    pub(super) start: Timestamp,
    pub(super) grouping: &'a Grouping,
}

impl Place<'_> {
    fn key(self, run: usize) -> Vec<u8> {
        [&[self.operator][..], &self.start.0.to_be_bytes(), &(run as u32).to_be_bytes()].concat()
    }
}

impl Run {
    fn has(self, group: KeyGroup) -> bool {
        self.groups >> group.index() & 1 == 1
    }

    fn store(&mut self, key: &[u8], group: KeyGroup, partials: &RecordBatch, state: &mut State) -> Result<()> {
        self.groups |= 1 << group.index();
        self.rows += partials.num_rows() as u64;
        state.put(Scope::Group(group), key, columnar::encode(partials)?)
    }
}

impl Pane {
    pub(super) fn table(&mut self, grouping: &Grouping) -> Result<&mut Groups> {
        let table = self.memory.take().map_or_else(|| grouping.table(), Ok)?;
        Ok(self.memory.insert(table))
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.memory.as_ref().map_or(0, Groups::memory_bytes)
    }

    pub(super) fn flush(&mut self, place: Place<'_>, state: &mut State) -> Result<()> {
        if self.memory.is_none() {
            return Ok(());
        }
        self.store(place, state)?;
        let has_doubled = self.runs.iter().skip(1).map(|run| run.rows).sum::<u64>() >= self.runs[0].rows;
        if self.runs.len() >= if has_doubled { FEWEST_RUNS } else { MOST_RUNS } {
            let mut merged = Run::default();
            for group in KeyGroup::all() {
                if let Some(table) = self.take_group(place, group, state)? {
                    merged.store(&place.key(0), group, &table.into_partials(place.grouping)?, state)?;
                }
            }
            self.runs = vec![merged];
        }
        Ok(())
    }

    fn store(&mut self, place: Place<'_>, state: &mut State) -> Result<()> {
        let Some(table) = self.memory.take() else { return Ok(()) };
        let (partials, key, mut run) =
            (table.into_partials(place.grouping)?, place.key(self.runs.len()), Run::default());
        for part in place.grouping.split(&partials, |group| group)? {
            let (group, partials) = part?;
            run.store(&key, group, &partials, state)?;
        }
        self.runs.push(run);
        Ok(())
    }

    /// Removes one key group from every run, and merges it.
    fn take_group(&mut self, place: Place<'_>, group: KeyGroup, state: &mut State) -> Result<Option<Groups>> {
        if !self.runs.iter().any(|run| run.has(group)) {
            return Ok(None);
        }
        let mut table = place.grouping.table()?;
        for (number, run) in self.runs.iter_mut().enumerate().filter(|(_, run)| run.has(group)) {
            let (scope, key) = (Scope::Group(group), place.key(number));
            let stored =
                state.get(scope, &key)?.ok_or_else(|| Error::Damaged("part of a window's state is missing".into()))?;
            table.merge(place.grouping, &columnar::decode(&stored)?)?;
            state.delete(scope, &key)?;
            run.groups &= !(1 << group.index());
        }
        Ok(Some(table))
    }

    /// Takes out the next of the window's totals; none when all have been taken.
    pub(super) fn close(&mut self, place: Place<'_>, state: &mut State) -> Result<Option<RecordBatch>> {
        if self.runs.is_empty() && self.memory_bytes() <= STEP_BYTES {
            return self.memory.take().map(|table| table.into_totals(place.grouping)).transpose();
        }
        self.store(place, state)?;
        for group in KeyGroup::all() {
            if let Some(table) = self.take_group(place, group, state)? {
                return table.into_totals(place.grouping).map(Some);
            }
        }
        Ok(None)
    }
}
