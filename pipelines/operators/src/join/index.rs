//! Finds the rows of one side of a join by key and time, for many probes at once.
//!
//! It is a few sorted **runs** of marks. Each batch of rows adds a run in memory, a flush moves those to the state,
//! and runs of like size are merged. Nothing is removed for a row that expires: its mark is left out of the next
//! merge, and a run is dropped whole once all its rows have expired.
//!
//! Key: operator, part and side (1 byte each), the run's number (8), the block's (4). Value: a version, then up to 512
//! marks, little-endian.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use stylus::state::{Scope, State};
use stylus::versioned::Format;
use stylus::{Result, Timestamp};
use xxhash_rust::xxh3::xxh3_64;

use super::pages::RowNumber;
use crate::keyed::Part;

const RUNS: Format = Format { name: "list of a join's runs", version: 1 };
const BLOCK: Format = Format { name: "block of a join's index", version: 1 };
const BLOCK_MARKS: usize = 512;
/// Processing waits for a merge, so stored runs grow no larger than this by merging.
const MOST_BLOCKS: usize = 8 << 10;
/// Enough for every microsecond of the years 1 to 9999.
const TICK_BITS: u32 = 59;
const ROW_BITS: u32 = RowNumber::BITS;

/// From the highest bits down: 32 of a key's hash, a deadline as a tick, and a row's number. Keys can share a
/// hash, so what a mark finds must be checked against the row itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Mark(u128);

/// Asks for the marks from `from` up to and with `to`.
pub(super) struct Probe {
    pub(super) from: Mark,
    pub(super) to: Mark,
}

pub(super) struct Index {
    operator: u8,
    side: u8,
    /// The largest first.
    fresh: Vec<Fresh>,
    stored: StoredRuns,
    /// No probe will ask for a deadline before this.
    clock: Timestamp,
}

struct Fresh {
    marks: Vec<Mark>,
    ticks: RangeInclusive<u64>,
}

#[derive(Default, Serialize, Deserialize)]
struct StoredRuns {
    runs: Vec<Run>,
    next: u64,
}

#[derive(Serialize, Deserialize)]
struct Run {
    number: u64,
    /// The first mark of each block.
    firsts: Vec<Mark>,
    ticks: RangeInclusive<u64>,
}

impl Mark {
    #[inline]
    pub(super) fn new(key: &[u8], deadline: i64, row: RowNumber) -> Self {
        // Key groups take the hash's low bits, which are therefore much alike within one shard.
        Self(u128::from(xxh3_64(key) >> 32) << (TICK_BITS + ROW_BITS)).with(deadline, row)
    }

    /// For the same key.
    #[inline]
    pub(super) fn with(self, deadline: i64, row: RowNumber) -> Self {
        let hash = self.0 >> (TICK_BITS + ROW_BITS);
        Self((hash << TICK_BITS | u128::from(tick(deadline))) << ROW_BITS | u128::from(row.0 % (1 << ROW_BITS)))
    }

    #[inline]
    pub(super) fn row(self) -> RowNumber {
        RowNumber(self.0 as u64 % (1 << ROW_BITS))
    }

    #[inline]
    fn tick(self) -> u64 {
        (self.0 >> ROW_BITS) as u64 % (1 << TICK_BITS)
    }
}

/// Microseconds, counted from so early that none is negative.
#[inline]
fn tick(micros: i64) -> u64 {
    micros.saturating_add(1 << (TICK_BITS - 1)).clamp(0, (1 << TICK_BITS) - 1) as u64
}

impl Probe {
    /// For the key of `mark`.
    #[inline]
    pub(super) fn new(mark: Mark, deadlines: RangeInclusive<i64>) -> Self {
        let (from, to) = deadlines.into_inner();
        Self { from: mark.with(from, RowNumber(0)), to: mark.with(to, RowNumber(u64::MAX)) }
    }

    #[inline]
    fn meets(&self, ticks: &RangeInclusive<u64>) -> bool {
        self.from.tick() <= *ticks.end() && *ticks.start() <= self.to.tick()
    }

    /// Adds the rows that it asks for among `marks`, to each with `tag`.
    #[inline]
    fn collect(&self, marks: &[Mark], tag: usize, found: &mut Vec<(RowNumber, usize)>) {
        found.extend(marks.iter().take_while(|mark| **mark <= self.to).map(|mark| (mark.row(), tag)));
    }
}

impl Fresh {
    fn new(marks: Vec<Mark>) -> Self {
        Self { ticks: ticks(&marks, NO_TICKS), marks }
    }
}

impl Index {
    pub(super) fn new(operator: u8, side: u8) -> Self {
        Self { operator, side, fresh: Vec::new(), stored: StoredRuns::default(), clock: Timestamp::MIN }
    }

    fn own_key(&self) -> [u8; 3] {
        [self.operator, Part::Index as u8, self.side]
    }

    fn key(&self, run: u64, block: usize) -> Vec<u8> {
        [&self.own_key()[..], &run.to_be_bytes(), &(block as u32).to_be_bytes()].concat()
    }

    /// It is quickest if they are in order already.
    pub(super) fn add(&mut self, mut marks: Vec<Mark>) {
        marks.sort_unstable();
        while let Some(older) = self.fresh.pop_if(|older| older.marks.len() <= 2 * marks.len()) {
            marks = self.merged(&older.marks, &marks);
        }
        self.fresh.push(Fresh::new(marks));
    }

    /// Each row that a probe may be asking for, with that probe's place; none if there are more than `most`.
    /// The probes are in the order of their first marks.
    pub(super) fn find(&self, probes: &[Probe], most: usize, state: &State) -> Result<Option<Vec<(RowNumber, usize)>>> {
        let mut found = Vec::new();
        for Fresh { marks, ticks } in &self.fresh {
            let mut rest = marks.as_slice();
            for (tag, probe) in probes.iter().enumerate().filter(|(_, probe)| probe.meets(ticks)) {
                rest = onwards(rest, probe.from);
                probe.collect(rest, tag, &mut found);
                if found.len() > most {
                    return Ok(None);
                }
            }
        }
        for run in &self.stored.runs {
            let (mut held, mut marks) = (None, Vec::new());
            for (tag, probe) in probes.iter().enumerate().filter(|(_, probe)| probe.meets(&run.ticks)) {
                let first = run.firsts.partition_point(|first| *first <= probe.from).saturating_sub(1);
                for block in (first..run.firsts.len()).take_while(|&block| run.firsts[block] <= probe.to) {
                    if held.replace(block) != Some(block) {
                        marks = self.block(run.number, block, state)?;
                    }
                    probe.collect(&marks[marks.partition_point(|mark| *mark < probe.from)..], tag, &mut found);
                    if found.len() > most {
                        return Ok(None);
                    }
                }
            }
        }
        Ok(Some(found))
    }

    /// Drops the runs whose deadlines are all before `clock`, which only a drain takes back.
    pub(super) fn expire(&mut self, clock: Timestamp, state: &mut State) -> Result<()> {
        let is_drain = clock == Timestamp::MAX;
        self.clock = if is_drain { Timestamp::MIN } else { clock };
        let has_expired = |ticks: &RangeInclusive<u64>| is_drain || *ticks.end() < tick(clock.0);
        self.fresh.retain(|run| !has_expired(&run.ticks));
        for run in self.stored.runs.extract_if(.., |run| has_expired(&run.ticks)).collect::<Vec<_>>() {
            (0..run.firsts.len()).try_for_each(|block| state.delete(Scope::Shard, &self.key(run.number, block)))?;
        }
        Ok(())
    }

    /// The marks of both, in order, without those that have expired.
    fn merged(&self, one: &[Mark], other: &[Mark]) -> Vec<Mark> {
        let (mut all, least) = (Vec::with_capacity(one.len() + other.len()), tick(self.clock.0));
        let (mut left, mut right) = (0, 0);
        // Hashes come in no order that a branch predictor could learn, so this has no branch on them.
        while let (Some(&a), Some(&b)) = (one.get(left), other.get(right)) {
            let is_left = a <= b;
            let mark = std::hint::select_unpredictable(is_left, a, b);
            (left, right) = (left + usize::from(is_left), right + usize::from(!is_left));
            all.push(mark);
            all.truncate(all.len() - usize::from(mark.tick() < least));
        }
        all.extend(one[left..].iter().chain(&other[right..]).filter(|mark| mark.tick() >= least));
        all
    }

    fn block(&self, run: u64, block: usize, state: &State) -> Result<Vec<Mark>> {
        let stored = state.get(Scope::Shard, &self.key(run, block))?.ok_or_else(|| BLOCK.damaged("it is missing"))?;
        Ok(BLOCK.content(&stored)?.as_chunks().0.iter().map(|bytes| Mark(u128::from_le_bytes(*bytes))).collect())
    }

    fn begin_run(&mut self) -> Run {
        self.stored.next += 1;
        Run { number: self.stored.next, firsts: Vec::new(), ticks: NO_TICKS }
    }

    fn append(&self, run: &mut Run, marks: &[Mark], state: &mut State) -> Result<()> {
        for marks in marks.chunks(BLOCK_MARKS) {
            let mut block = Vec::with_capacity(1 + size_of_val(marks));
            block.push(BLOCK.version);
            marks.iter().for_each(|mark| block.extend_from_slice(&mark.0.to_le_bytes()));
            state.put(Scope::Shard, &self.key(run.number, run.firsts.len()), block)?;
            run.firsts.push(marks[0]);
            run.ticks = ticks(marks, run.ticks.clone());
        }
        Ok(())
    }

    /// Merges two stored runs, with a few blocks in memory at a time.
    fn merge(&mut self, runs: [Run; 2], state: &mut State) -> Result<Run> {
        let mut blocks: Vec<_> = runs
            .iter()
            .flat_map(|run| run.firsts.iter().zip(0..).map(|(first, at)| (*first, run.number, at)))
            .collect();
        blocks.sort_unstable();
        let (mut merged, mut marks) = (self.begin_run(), Vec::new());
        for (first, run, block) in blocks {
            // No block that is still to come has a mark before its first.
            let settled = marks.partition_point(|mark| *mark < first) / BLOCK_MARKS * BLOCK_MARKS;
            self.append(&mut merged, &marks[..settled], state)?;
            marks = self.merged(&marks[settled..], &self.block(run, block, state)?);
            state.delete(Scope::Shard, &self.key(run, block))?;
        }
        self.append(&mut merged, &marks, state).map(|()| merged)
    }

    pub(super) fn restore(&mut self, state: &State) -> Result<()> {
        let stored = state.get(Scope::Shard, &self.own_key())?;
        self.stored = stored.map_or(Ok(StoredRuns::default()), |stored| RUNS.decode(&stored))?;
        Ok(())
    }

    pub(super) fn flush(&mut self, state: &mut State) -> Result<()> {
        let fresh = std::mem::take(&mut self.fresh);
        let marks = fresh.into_iter().rev().fold(Vec::new(), |all, run| self.merged(&run.marks, &all));
        let mut run = self.begin_run();
        self.append(&mut run, &marks, state)?;
        let are_alike = |older: usize, newer: usize| older <= 2 * newer && older + newer <= MOST_BLOCKS;
        while let Some(older) = self.stored.runs.pop_if(|older| are_alike(older.firsts.len(), run.firsts.len())) {
            run = self.merge([older, run], state)?;
        }
        self.stored.runs.extend(Some(run).filter(|run| !run.firsts.is_empty()));
        state.put(Scope::Shard, &self.own_key(), RUNS.encode(&self.stored)?)
    }

    /// A merge needs as much again, for a moment.
    pub(super) fn memory_bytes(&self) -> usize {
        self.fresh.iter().map(|run| run.marks.capacity() * size_of::<Mark>()).sum()
    }
}

const NO_TICKS: RangeInclusive<u64> = RangeInclusive::new(u64::MAX, 0);

/// `known`, widened to hold the ticks of `marks`.
fn ticks(marks: &[Mark], known: RangeInclusive<u64>) -> RangeInclusive<u64> {
    let widen = |(least, most): (u64, u64), mark: &Mark| (least.min(mark.tick()), most.max(mark.tick()));
    let (least, most) = marks.iter().fold(known.into_inner(), widen);
    least..=most
}

/// The marks from `first` on, which is likely to be near the start.
#[inline]
fn onwards(mut marks: &[Mark], first: Mark) -> &[Mark] {
    let mut stride = 16;
    while marks.get(stride).is_some_and(|mark| *mark < first) {
        (marks, stride) = (&marks[stride..], stride * 2);
    }
    &marks[marks[..stride.min(marks.len())].partition_point(|mark| *mark < first)..]
}

#[cfg(test)]
mod tests {
    use stylus::budget::Budget;

    use super::*;

    /// With a few keys a probe spans blocks, and with many it falls between them.
    #[test]
    fn it_finds_what_a_search_of_every_row_does() {
        for (seed, keys) in [(1, 3_u32), (2, 200), (3, 100_000)] {
            let (mut rng, folder) = (fastrand::Rng::with_seed(seed), tempfile::tempdir().unwrap());
            let mut state = State::open(folder.path().join("db"), Budget::new(Budget::LEAST_BYTES)).unwrap();
            let (mut index, mut rows, mut hits) = (Index::new(0, 0), Vec::<(u32, i64)>::new(), 0);
            let time = |rng: &mut fastrand::Rng, round: i64| round * 100 + rng.i64(-2000..1000);
            let mark = |(key, deadline): (u32, i64), row: usize| {
                Mark::new(&key.to_le_bytes(), deadline, RowNumber(row as u64))
            };
            for round in 0..80 {
                let (known, clock) = (rows.len(), round * 100 - 2000);
                rows.extend((0..rng.usize(..900)).map(|_| (rng.u32(..keys), time(&mut rng, round))));
                index.add((known..rows.len()).map(|row| mark(rows[row], row)).collect());
                index.expire(Timestamp(clock), &mut state).unwrap();
                if rng.bool() {
                    index.flush(&mut state).unwrap();
                    index = Index::new(0, 0);
                    index.restore(&state).unwrap();
                }
                let mut asked: Vec<_> =
                    (0..20).map(|_| (rows[rng.usize(..rows.len())].0, time(&mut rng, round))).collect();
                asked.sort_by_key(|it| mark(*it, 0));
                let probes: Vec<_> = asked.iter().map(|it| Probe::new(mark(*it, 0), it.1..=it.1 + 1_000)).collect();
                let mut expected = Vec::new();
                for (row, (key, deadline)) in (0..).zip(&rows) {
                    let asks =
                        |(_, it): &(usize, &(u32, i64))| it.0 == *key && (it.1..=it.1 + 1_000).contains(deadline);
                    expected.extend(asked.iter().enumerate().filter(asks).map(|(tag, _)| (RowNumber(row), tag)));
                }
                let mut found = index.find(&probes, expected.len(), &state).unwrap().unwrap();
                found.sort_unstable();
                assert_eq!(found, expected, "seed {seed}, round {round}");
                assert!(expected.is_empty() || index.find(&probes, expected.len() - 1, &state).unwrap().is_none());
                assert!(index.stored.runs.len() <= 8 && index.fresh.len() <= 12);
                hits += found.len();
            }
            assert!(hits > 100, "seed {seed} found only {hits} rows");
        }
    }
}
