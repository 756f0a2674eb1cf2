//! A join in event time. A match is emitted as soon as its second row comes. A row is kept until the
//! other side's watermark has passed the last time that could match it, and is then emitted alone if the
//! join is outer and nothing did. Two windowed results join as an interval of no width.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use bytes::Bytes;
use datafusion_physical_expr::PhysicalExpr;
use serde::{Deserialize, Serialize};
use stylus::processor::Context;
use stylus::state::State;
use stylus::{Result, Timestamp};

use super::{by_null_key, joined};
use crate::keyed::{Entries, Entry, Gate, KEYS_PER_FIRE, Keyed, Parcel, STEP_BYTES, Work};
use crate::map::Verdicts;
use crate::packed::{nulls, pack, unpack};
use crate::rows::{self, Rows};
use crate::tree::Time;
use crate::window::Follower;

/// What a row costs in memory, beside its bytes.
const ROW_BYTES: usize = 96;
/// The second half of a parcel's label, whose first is the side.
const KEYED: i64 = 0;
const UNMATCHABLE: i64 = 1;

pub struct JoinSide {
    pub types: Vec<DataType>,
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
    entries: Entries<Open>,
}

/// A key's rows on each side, in the order of their times.
#[derive(Default, Serialize, Deserialize)]
struct Open {
    sides: [VecDeque<Row>; 2],
    bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct Row {
    /// Its time plus its side's reach.
    deadline: i64,
    is_matched: bool,
    packed: Bytes,
}

/// A row of a parcel, and a stored row within its interval.
struct Pair {
    own: usize,
    /// The place among the key's rows, which stays the same while a parcel of the other side is added.
    other: usize,
    packed: Bytes,
}

/// Rows wait for the other side's clock.
impl Entry for Open {
    fn deadlines(&self) -> [Timestamp; 2] {
        [1, 0].map(|side| self.sides[side].front().map_or(Timestamp::MAX, |row: &Row| Timestamp(row.deadline)))
    }

    fn is_empty(&self) -> bool {
        self.sides.iter().all(VecDeque::is_empty)
    }

    fn memory_bytes(&self) -> usize {
        self.bytes
    }
}

impl Open {
    fn add(&mut self, side: usize, row: Row) {
        let rows = &mut self.sides[side];
        // Most keys have one row, and the default would make room for four.
        rows.reserve_exact(usize::from(rows.capacity() == 0));
        self.bytes += ROW_BYTES + row.packed.len();
        rows.insert(rows.partition_point(|other| other.deadline <= row.deadline), row);
    }

    /// The rows of `side` whose deadlines are from `from` up to and with `to`.
    fn within(&self, side: usize, from: i64, to: i64) -> Range<usize> {
        let rows = &self.sides[side];
        rows.partition_point(|row| row.deadline < from)..rows.partition_point(|row| row.deadline <= to)
    }
}

impl IntervalJoin {
    pub fn new(number: u8, sides: [JoinSide; 2], residual: Option<Arc<dyn PhysicalExpr>>, output: SchemaRef) -> Self {
        Self { sides, residual, output, entries: Entries::new(number) }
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

    fn unmatched<R: AsRef<[u8]>>(&self, side: usize, rows: &[R]) -> Result<RecordBatch> {
        let nulls = nulls(self.sides[1 - side].types.len());
        self.batch(side, rows.iter().map(AsRef::as_ref), std::iter::repeat(nulls.as_slice()))
    }

    /// The pairs for as many of a parcel's rows as make a step's worth, and the number of those rows.
    fn pairs(&mut self, side: usize, parcel: &Parcel, state: &State) -> Result<(Vec<Pair>, usize)> {
        let (keys, times, rows) = (parcel.packed(0)?, parcel.times(1)?, parcel.packed(2)?);
        let width = self.sides[0].reach_micros + self.sides[1].reach_micros;
        let (mut pairs, mut bytes, mut own) = (Vec::new(), 0, 0);
        while own < parcel.len() && bytes < STEP_BYTES {
            let open = self.entries.get(keys.value(own), state)?;
            for other in open.within(1 - side, times[own], times[own] + width) {
                let packed = open.sides[1 - side][other].packed.clone();
                bytes += size_of::<Pair>() + packed.len() + rows.value(own).len();
                pairs.push(Pair { own, other, packed });
            }
            own += 1;
        }
        Ok((pairs, own))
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

    fn receive(&mut self, parcel: Parcel, context: &mut Context<'_>) -> Result<(Work, Option<Parcel>)> {
        let side = usize::from(parcel.label[0] != 0);
        if parcel.label[1] == UNMATCHABLE {
            let rows: Vec<_> = parcel.packed(0)?.iter().flatten().collect();
            return Ok((Work::on(0, Some(self.unmatched(side, &rows)?)), None));
        }
        let (keys, times, rows) = (parcel.packed(0)?, parcel.times(1)?, parcel.packed(2)?);
        let (pairs, taken) = self.pairs(side, &parcel, context.state)?;
        let batch =
            self.batch(side, pairs.iter().map(|it| rows.value(it.own)), pairs.iter().map(|it| it.packed.as_ref()))?;
        let candidates = Rows::results(batch);
        let passed = Verdicts::of(self.residual.as_ref(), &candidates, context)?.passed;
        let mut matches = passed.iter().map(|&pair| &pairs[pair as usize]).peekable();
        for (own, time) in times.iter().enumerate().take(taken) {
            self.entries.update(keys.value(own), context.state, |open| {
                let (deadline, packed) =
                    (time + self.sides[side].reach_micros, Bytes::copy_from_slice(rows.value(own)));
                let mut row = Row { deadline, is_matched: false, packed };
                while let Some(pair) = matches.next_if(|pair| pair.own == own) {
                    (row.is_matched, open.sides[1 - side][pair.other].is_matched) = (true, true);
                }
                open.add(side, row);
            })?;
        }
        Ok((Work::on(0, Some(candidates.select(&passed)?.batch)), parcel.split_at(taken).1))
    }

    fn fire(&mut self, clocks: &[Timestamp], draining: bool, state: &mut State) -> Result<Option<Work>> {
        for side in 0..2 {
            let (clock, mut alone, mut keys) = (1 - side, Vec::new(), 0);
            let time = if draining { Timestamp::MAX } else { clocks[clock] };
            let mut expire = |_: &_, open: &mut Open| {
                while let Some(row) = open.sides[side].pop_front_if(|row| row.deadline < time.0) {
                    open.bytes -= ROW_BYTES + row.packed.len();
                    alone.extend((self.sides[side].is_kept && !row.is_matched).then_some(row.packed));
                }
            };
            while keys < KEYS_PER_FIRE && self.entries.attend_next((clock, time), state, &mut expire)? {
                keys += 1;
            }
            if keys > 0 {
                return Ok(Some(Work::on(keys, Some(self.unmatched(side, &alone)?))));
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

    fn restore(&mut self, state: &State) -> Result<()> {
        self.entries.restore(state)
    }

    fn flush(&mut self, state: &mut State) -> Result<()> {
        self.entries.flush(state)
    }

    fn memory_bytes(&self) -> usize {
        self.entries.memory_bytes()
    }
}
