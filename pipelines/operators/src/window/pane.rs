//! The groups of one span of windows, in memory and in the state.
//!
//! Records only ever touch memory. A flush appends the table to the state as a **run** of partials, one
//! value for each key group, and reads nothing. Runs are merged when a window closes, a key group at a
//! time, so a window can be far larger than memory. They are merged earlier once they have doubled,
//! which bounds the state by the number of keys at a constant cost per row.
//!
//! Key: operator (1 byte), the span's first and last window (8 each), run (4). Value: a columnar batch.

use serde::{Deserialize, Serialize};
use stylus::codec::columnar;
use stylus::key_group::KeyGroup;
use stylus::state::{Scope, State};
use stylus::{Error, Result};

use super::span::Span;
use crate::groups::{Grouping, Groups};
use crate::keyed::Parcel;

/// Fewer runs than this are not worth merging early.
const FEWEST_RUNS: usize = 8;
/// More than this are merged whatever their size, as each costs a read when a window closes.
const MOST_RUNS: usize = 256;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Pane {
    #[serde(skip)]
    memory: Memory,
    runs: Vec<Run>,
}

#[derive(Default)]
enum Memory {
    #[default]
    Empty,
    Table(Groups),
    /// Reading a table takes it apart, and overlapping windows read it again and again.
    Partials(Parcel),
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Run {
    /// A bit for each key group that it has a value for.
    groups: u128,
    bytes: u64,
}

/// Which pane, and whose.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) operator: u8,
    pub(super) span: Span,
    pub(super) grouping: &'a Grouping,
}

impl Place<'_> {
    fn key(self, run: usize) -> Vec<u8> {
        let Span { first, last } = self.span;
        [&[self.operator][..], &first.0.to_be_bytes(), &last.0.to_be_bytes(), &(run as u32).to_be_bytes()].concat()
    }
}

impl Run {
    fn has(self, group: KeyGroup) -> bool {
        self.groups >> group.index() & 1 == 1
    }

    fn store(&mut self, key: &[u8], group: KeyGroup, partials: &Parcel, state: &mut State) -> Result<()> {
        let value = columnar::encode(&partials.batch)?;
        self.groups |= 1 << group.index();
        self.bytes += value.len() as u64;
        state.put(Scope::Group(group), key, value)
    }
}

impl Pane {
    /// Adds to the table in memory.
    pub(super) fn with_table(
        &mut self,
        grouping: &Grouping,
        add: impl FnOnce(&mut Groups) -> Result<()>,
    ) -> Result<()> {
        let mut table = self.take_table(grouping)?;
        add(&mut table)?;
        self.memory = Memory::Table(table);
        Ok(())
    }

    /// Takes out what is in memory.
    pub(super) fn take_table(&mut self, grouping: &Grouping) -> Result<Groups> {
        match std::mem::take(&mut self.memory) {
            Memory::Empty => grouping.table(),
            Memory::Table(table) => Ok(table),
            Memory::Partials(partials) => {
                grouping.table().and_then(|mut table| table.merge(grouping, &partials).map(|()| table))
            }
        }
    }

    /// What is in memory, which stays there.
    pub(super) fn partials(&mut self) -> Result<Option<Parcel>> {
        let partials = match std::mem::take(&mut self.memory) {
            Memory::Empty => return Ok(None),
            Memory::Table(table) => table.into_partials()?,
            Memory::Partials(partials) => partials,
        };
        self.memory = Memory::Partials(partials.clone());
        Ok(Some(partials))
    }

    pub(super) fn clear_memory(&mut self) {
        self.memory = Memory::Empty;
    }

    pub(super) fn memory_bytes(&self) -> usize {
        match &self.memory {
            Memory::Empty => 0,
            Memory::Table(table) => table.memory_bytes(),
            Memory::Partials(partials) => partials.batch.get_array_memory_size(),
        }
    }

    pub(super) fn stored_bytes(&self) -> u64 {
        self.runs.iter().map(|run| run.bytes).sum()
    }

    /// The first key group from `from` on that is in the state.
    pub(super) fn stored_group(&self, from: usize) -> Option<KeyGroup> {
        KeyGroup::all().skip(from).find(|&group| self.runs.iter().any(|run| run.has(group)))
    }

    /// Whether the state has any of these key groups, given as bits.
    pub(super) fn has_any(&self, groups: u128) -> bool {
        self.runs.iter().any(|run| run.groups & groups != 0)
    }

    /// Takes on those `groups` of another shard's pane, whose values are in the state under the same runs.
    pub(super) fn inherit(&mut self, other: &Self, groups: u128) {
        self.runs.resize(self.runs.len().max(other.runs.len()), Run::default());
        for (run, other) in self.runs.iter_mut().zip(&other.runs) {
            let taken = other.groups & groups;
            run.groups |= taken;
            run.bytes += other.bytes * u64::from(taken.count_ones()) / u64::from(other.groups.count_ones().max(1));
        }
    }

    /// Moves what is in memory to the state.
    pub(super) fn flush(&mut self, place: Place<'_>, state: &mut State) -> Result<()> {
        let Some(partials) = self.partials()? else { return Ok(()) };
        let (key, mut run) = (place.key(self.runs.len()), Run::default());
        for part in partials.split(|group| group)? {
            let (group, partials) = part?;
            run.store(&key, group, &partials, state)?;
        }
        self.clear_memory();
        self.runs.push(run);
        let has_doubled = self.stored_bytes() >= 2 * self.runs[0].bytes;
        if self.runs.len() >= if has_doubled { FEWEST_RUNS } else { MOST_RUNS } {
            let (mut merged, mut from) = (Run::default(), 0);
            while let Some(group) = self.stored_group(from) {
                let mut table = place.grouping.table()?;
                self.take_group(place, group, &mut table, state)?;
                merged.store(&place.key(0), group, &table.into_partials()?, state)?;
                from = group.index() + 1;
            }
            self.runs = vec![merged];
        }
        Ok(())
    }

    /// Moves what is in the state back to memory.
    pub(super) fn load(&mut self, place: Place<'_>, state: &mut State) -> Result<()> {
        if !self.runs.is_empty() {
            let mut table = self.take_table(place.grouping)?;
            KeyGroup::all().try_for_each(|group| self.take_group(place, group, &mut table, state))?;
            (self.memory, self.runs) = (Memory::Table(table), Vec::new());
        }
        Ok(())
    }

    /// Merges one key group of every run into `table`.
    pub(super) fn read_group(
        &self,
        place: Place<'_>,
        group: KeyGroup,
        table: &mut Groups,
        state: &State,
    ) -> Result<()> {
        for (number, _) in self.runs.iter().enumerate().filter(|(_, run)| run.has(group)) {
            let stored = state.get(Scope::Group(group), &place.key(number))?;
            let batch =
                columnar::decode(&stored.ok_or_else(|| Error::Damaged("part of a window's state is missing".into()))?)?;
            table.merge(place.grouping, &Parcel { label: [0; 2], batch })?;
        }
        Ok(())
    }

    /// The same, and removes it from the state.
    pub(super) fn take_group(
        &mut self,
        place: Place<'_>,
        group: KeyGroup,
        table: &mut Groups,
        state: &mut State,
    ) -> Result<()> {
        self.read_group(place, group, table, state)?;
        for (number, run) in self.runs.iter_mut().enumerate().filter(|(_, run)| run.has(group)) {
            state.delete(Scope::Group(group), &place.key(number))?;
            run.groups &= !(1 << group.index());
        }
        Ok(())
    }
}
