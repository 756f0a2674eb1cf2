//! A join in event time. A match is emitted as soon as its second row comes. A row is kept until the
//! other side's watermark has passed the last time that could match it, and is then emitted alone if the
//! join is outer and nothing did. Two windowed results join as an interval of no width.

use std::sync::Arc;

use arrow::array::{Array, ArrayBuilder, LargeBinaryBuilder, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion_physical_expr::PhysicalExpr;
use serde_json::json;
use stylus::processor::{Context, Estate, Held, See};
use stylus::state::State;
use stylus::{Result, Timestamp};

use super::index::{Index, Mark, Probe};
use super::pages::{Pages, Row, RowNumber};
use super::{by_null_key, joined};
use crate::keyed::{Gate, KEYS_PER_FIRE, Keyed, Parcel, STEP_BYTES, Work};
use crate::map::Verdicts;
use crate::packed::{Packed, nulls, pack, unpack};
use crate::rows::{self, Rows};
use crate::show;
use crate::tree::Time;
use crate::window::Follower;

/// The most that the pairs of several rows may hold together.
const PAIRS_BYTES: usize = 4 * STEP_BYTES;
/// What a pair costs in memory, beside the bytes of its rows.
const PAIR_BYTES: usize = 48;
/// The second half of a parcel's label, whose first is the side. For keyed rows it is how many to try together: at
/// first all, and in the rest of a parcel about as many as fitted last time.
const KEYED: i64 = i64::MAX;
const UNMATCHABLE: i64 = 0;

pub struct JoinSide {
    pub types: Vec<DataType>,
    pub keys: Vec<FieldRef>,
    /// The time column, among the row's own.
    pub time: usize,
    /// A row can match those of the other side up to this many microseconds after it, which may be negative.
    pub reach_micros: i64,
    /// A row that matches nothing is emitted.
    pub is_kept: bool,
    /// One for each of the row's own columns.
    pub followers: Vec<Follower>,
}

pub struct IntervalJoin {
    sides: [JoinSide; 2],
    /// The part of the condition that is neither the key nor the interval.
    residual: Option<Arc<dyn PhysicalExpr>>,
    output: SchemaRef,
    /// The rows that each side holds, and the way to find them.
    pages: [Pages; 2],
    indexes: [Index; 2],
}

/// Rows of a parcel, each with a row of the other side that has its key and lies within its interval.
#[derive(Default)]
struct Pairs {
    rows: Vec<(usize, RowNumber)>,
    /// The other side's rows.
    others: LargeBinaryBuilder,
    bytes: usize,
}

impl IntervalJoin {
    pub fn new(number: u8, sides: [JoinSide; 2], residual: Option<Arc<dyn PhysicalExpr>>, output: SchemaRef) -> Self {
        let pages = [0, 1].map(|side| Pages::new(number, side, sides[usize::from(side)].is_kept));
        Self { sides, residual, output, pages, indexes: [0, 1].map(|side| Index::new(number, side)) }
    }

    /// Rows of `side`, each joined to one of `others`.
    fn batch<'a>(
        &self,
        side: usize,
        own: impl ExactSizeIterator<Item = &'a [u8]>,
        others: impl Iterator<Item = &'a [u8]>,
    ) -> Result<RecordBatch> {
        let rows = own.len();
        let mut sides =
            [unpack(own, &self.sides[side].types)?, unpack(others.take(rows), &self.sides[1 - side].types)?];
        sides.swap(0, side);
        joined(&self.output, sides, rows)
    }

    fn unmatched(&self, side: usize, rows: &Packed) -> Result<RecordBatch> {
        let nulls = nulls(self.sides[1 - side].types.len());
        self.batch(side, (0..rows.len()).map(|row| rows.value(row)), std::iter::repeat(nulls.as_slice()))
    }

    /// The pairs for those rows of a parcel that `marks` name; none if there are too many, and fewer rows could help.
    fn pairs(&self, side: usize, parcel: &Parcel, marks: &[Mark], state: &State) -> Result<Option<Pairs>> {
        let (keys, times, rows) = (parcel.packed(0)?, parcel.times(1)?, parcel.packed(2)?);
        let width = self.sides[0].reach_micros + self.sides[1].reach_micros;
        let deadlines = |own: usize| times[own]..=times[own] + width;
        let most_bytes = if marks.len() > 1 { PAIRS_BYTES } else { usize::MAX };
        let probes: Vec<_> = marks.iter().map(|&mark| Probe::new(mark, deadlines(mark.row().0 as usize))).collect();
        let Some(mut found) = self.indexes[1 - side].find(&probes, most_bytes / PAIR_BYTES, state)? else {
            return Ok(None);
        };
        found.sort_unstable();
        let mut pairs = Pairs::default();
        for found in found.chunk_by(|one, other| one.0.page() == other.0.page()) {
            self.pages[1 - side].read(found[0].0.page(), state, |page| {
                for &(number, probe) in found {
                    let (own, other) = (marks[probe].row().0 as usize, page.row(number)?);
                    if pairs.bytes <= most_bytes
                        && other.key == keys.value(own)
                        && deadlines(own).contains(&other.deadline)
                    {
                        pairs.bytes += PAIR_BYTES + other.packed.len() + rows.value(own).len();
                        pairs.rows.push((own, number));
                        pairs.others.append_value(other.packed);
                    }
                }
                Ok(())
            })?;
            if pairs.bytes > most_bytes {
                return Ok(None);
            }
        }
        Ok(Some(pairs))
    }

    /// Keeps the rows of a parcel that `marks` name, which are its first, and returns their numbers.
    fn hold(
        &mut self,
        side: usize,
        parcel: &Parcel,
        mut marks: Vec<Mark>,
        state: &mut State,
    ) -> Result<Vec<RowNumber>> {
        let (keys, times, rows) = (parcel.packed(0)?, parcel.times(1)?, parcel.packed(2)?);
        let deadline = |own: usize| times[own] + self.sides[side].reach_micros;
        let mut numbers = Vec::with_capacity(marks.len());
        for own in 0..marks.len() {
            let row = Row { deadline: deadline(own), key: keys.value(own), packed: rows.value(own) };
            numbers.push(self.pages[side].add(row, state)?);
        }
        for mark in &mut marks {
            let own = mark.row().0 as usize;
            *mark = mark.with(deadline(own), numbers[own]);
        }
        self.indexes[side].add(marks);
        Ok(numbers)
    }
}

impl Keyed for IntervalJoin {
    fn clock_count(&self) -> usize {
        2
    }

    fn clocks(&self, sides: &[Time]) -> Vec<Timestamp> {
        sides.iter().zip(&self.sides).map(|(time, side)| time.watermarks[side.time]).collect()
    }

    fn push(&mut self, side: usize, rows: Rows, gate: &mut Gate, context: &mut Context<'_>) -> Result<()> {
        let JoinSide { types, time, is_kept, .. } = &self.sides[side];
        let rows = gate.admit(rows, (*time, side), |time| time, context)?;
        let (own, keys) = rows.batch.columns().split_at(types.len());
        let (keyed, unmatchable) = by_null_key(keys, rows.len());
        let (own, times) =
            (pack(own, rows.len())?, Parcel::time_column(rows::times(&rows.batch, *time).iter().copied()));
        if *is_kept && !unmatchable.is_empty() {
            // Such a row is its own key, which spreads them over the shards.
            gate.parcels.push(Parcel::new([side as i64, UNMATCHABLE], own.clone(), Vec::new())?.select(&unmatchable)?);
        }
        gate.parcels.push(
            Parcel::new([side as i64, KEYED], pack(keys, rows.len())?, vec![times, Arc::new(own)])?.select(&keyed)?,
        );
        Ok(())
    }

    /// The index is searched once for each parcel, so larger ones cost less for each row.
    fn seal(&mut self, gate: &mut Gate) -> Result<()> {
        gate.parcels.sort_by_key(|parcel| parcel.label);
        gate.parcels = gate.parcels.chunk_by(|a, b| a.label == b.label).map(Parcel::concat).collect::<Result<_>>()?;
        Ok(())
    }

    fn receive(&mut self, parcel: Parcel, context: &mut Context<'_>) -> Result<(Work, Option<Parcel>)> {
        let side = usize::from(parcel.label[0] != 0);
        if parcel.label[1] == UNMATCHABLE {
            return Ok((Work::on(0, Some(self.unmatched(side, parcel.packed(0)?)?)), None));
        }
        let (keys, times, rows) = (parcel.packed(0)?, parcel.times(1)?, parcel.packed(2)?);
        // Until a row is held, its number is its place in the parcel.
        let mut marks: Vec<_> = (0..keys.len().min(parcel.label[1] as usize))
            .map(|own| Mark::new(keys.value(own), times[own], RowNumber(own as u64)))
            .collect();
        marks.sort_unstable();
        let mut pairs = loop {
            if let Some(pairs) = self.pairs(side, &parcel, &marks, context.state)? {
                break pairs;
            }
            let fewer = RowNumber(marks.len().div_ceil(4) as u64);
            marks.retain(|mark| mark.row() < fewer);
        };
        let others = pairs.others.finish();
        let batch = self.batch(side, pairs.rows.iter().map(|(own, _)| rows.value(*own)), others.iter().flatten())?;
        let candidates = Rows::results(batch);
        let passed = Verdicts::of(self.residual.as_ref(), &candidates, context)?.passed;
        let numbers = self.hold(side, &parcel, marks, context.state)?;
        for (own, other) in passed.iter().map(|&pair| pairs.rows[pair as usize]) {
            self.pages[side].note_match(numbers[own]);
            self.pages[1 - side].note_match(other);
        }
        let label = [parcel.label[0], numbers.len() as i64 * if pairs.bytes < PAIRS_BYTES / 4 { 2 } else { 1 }];
        let rest = parcel.split_at(numbers.len()).1.map(|rest| Parcel { label, ..rest });
        Ok((Work::on(0, Some(candidates.select(&passed)?.batch)), rest))
    }

    fn fire(&mut self, clocks: &[Timestamp], draining: bool, state: &mut State) -> Result<Option<Work>> {
        for side in 0..2 {
            // Rows wait for the other side's clock.
            let clock = if draining { Timestamp::MAX } else { clocks[1 - side] };
            let (mut alone, mut pages) = (LargeBinaryBuilder::with_capacity(0, 0), 0);
            self.indexes[side].expire(clock, state)?;
            while pages < KEYS_PER_FIRE
                && alone.values_slice().len() < STEP_BYTES
                && self.pages[side].expire_next(clock, state, &mut alone)?
            {
                pages += 1;
            }
            if pages > 0 {
                let batch = (!alone.is_empty()).then(|| self.unmatched(side, &alone.finish())).transpose()?;
                return Ok(Some(Work::on(pages, batch)));
            }
        }
        Ok(None)
    }

    fn watermarks(&self, clocks: &[Timestamp]) -> Vec<Timestamp> {
        let of_side = |side: usize| {
            let JoinSide { reach_micros, followers, .. } = &self.sides[side];
            let oldest_kept = match clocks[1 - side] {
                Timestamp::MIN | Timestamp::MAX => clocks[1 - side],
                Timestamp(other) => Timestamp(other.saturating_sub(*reach_micros)),
            };
            followers.iter().map(move |follower| follower.of(clocks[side].min(oldest_kept)))
        };
        of_side(0).chain(of_side(1)).collect()
    }

    fn show(&self, clocks: &[Timestamp], state: &State, see: &mut See<'_>) -> Result<()> {
        let own = self.output.fields().split_at(self.sides[0].types.len());
        for (side, (name, fields)) in [("left", own.0), ("right", own.1)].into_iter().enumerate() {
            self.pages[side].each(clocks[1 - side], state, |row, matched| {
                let (until, packed) = (show::time(Timestamp(row.deadline)), show::row(fields, row.packed)?);
                let value = json!({ "side": name, "row": packed, "until": until, "matched": matched });
                see(Held::new("join", show::row(&self.sides[side].keys, row.key)?, value))
            })?;
        }
        Ok(())
    }

    fn restore(&mut self, state: &State) -> Result<()> {
        self.pages.iter_mut().try_for_each(|pages| pages.restore(state))?;
        self.indexes.iter_mut().try_for_each(|index| index.restore(state))
    }

    fn flush(&mut self, state: &mut State) -> Result<()> {
        self.pages.iter_mut().try_for_each(|pages| pages.flush(state))?;
        self.indexes.iter_mut().try_for_each(|index| index.flush(state))
    }

    /// Pages mix key groups, so the rows are held anew.
    fn inherit(&mut self, estate: &Estate<'_>, state: &mut State) -> Result<()> {
        for (pages, index) in self.pages.iter_mut().zip(&mut self.indexes).filter(|_| estate.bits() != 0) {
            let mut marks = Vec::new();
            pages.inherit(estate, state, |row, number, state| {
                marks.push(Mark::new(row.key, row.deadline, number));
                if size_of_val(marks.as_slice()) > Estate::HELD_BYTES {
                    index.add(std::mem::take(&mut marks));
                    index.flush(state)?;
                }
                Ok(())
            })?;
            index.add(marks);
        }
        Ok(())
    }

    fn memory_bytes(&self) -> usize {
        self.pages.iter().map(Pages::memory_bytes).chain(self.indexes.iter().map(Index::memory_bytes)).sum()
    }
}
