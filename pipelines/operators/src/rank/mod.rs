//! `row_number()` with a limit: the top rows of each window, or the first row of each key.

mod first;
mod top;

use std::collections::BinaryHeap;
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use bytes::Bytes;
pub use first::First;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stylus::{Result, Timestamp};
pub use top::Top;

use super::keyed::{Keys, Parcel};
use super::packed::{Order, pack, sort_keys, unpack};
use super::rows::{self, Rows};
use super::show;
use super::window::Follower;

/// What a row costs in memory, beside its bytes.
const ROW_BYTES: usize = 128;

/// The input has a row's own columns, then its key, then what it is ordered by. The output has its own
/// columns, then its rank.
pub struct Ranking {
    /// The row's time column, among its own.
    time: usize,
    types: Vec<DataType>,
    keys: Vec<FieldRef>,
    orders: Vec<Order>,
    followers: Vec<Follower>,
    output: SchemaRef,
}

/// Rows that the query does not tell apart are ordered by their bytes, so that ties come out the same
/// way in every run.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Ranked {
    order: Bytes,
    row: Bytes,
    time: Timestamp,
}

/// Rows in order.
#[derive(Default, Serialize, Deserialize)]
struct Sorted {
    rows: Vec<Ranked>,
    bytes: usize,
}

impl Ranked {
    fn memory_bytes(&self) -> usize {
        ROW_BYTES + self.order.len() + self.row.len()
    }

    /// The rows of a parcel, each with its key.
    fn all(parcel: &Parcel) -> Result<impl Iterator<Item = (&[u8], Self)>> {
        let (keys, times, orders, rows) = (parcel.packed(0)?, parcel.times(1)?, parcel.packed(2)?, parcel.packed(3)?);
        Ok((0..parcel.len()).map(|at| {
            let (order, row) = (Bytes::copy_from_slice(orders.value(at)), Bytes::copy_from_slice(rows.value(at)));
            (keys.value(at), Self { order, row, time: Timestamp(times[at]) })
        }))
    }
}

impl Sorted {
    /// Adds a row, and keeps the first `limit`.
    fn add(&mut self, row: Ranked, limit: usize) {
        self.bytes += row.memory_bytes();
        self.rows.insert(self.rows.partition_point(|other| *other <= row), row);
        if self.rows.len() > limit {
            self.bytes -= self.rows.pop().as_ref().map_or(0, Ranked::memory_bytes);
        }
    }

    fn take(&mut self, count: usize) -> Vec<Ranked> {
        self.rows.drain(..count).inspect(|row| self.bytes -= row.memory_bytes()).collect()
    }
}

impl Ranking {
    /// `followers` has one for each of the row's own columns.
    pub fn new(input: &Schema, time: usize, keys: usize, orders: Vec<Order>, followers: Vec<Follower>) -> Self {
        let own = &input.fields()[..followers.len()];
        let output = Schema::new([own, &[Arc::new(Field::new("row_number", DataType::Int64, true))]].concat());
        let types = own.iter().map(|field| field.data_type().clone()).collect();
        let keys = input.fields()[own.len()..][..keys].to_vec();
        Self { time, types, keys, orders, followers, output: Arc::new(output) }
    }

    /// Drops the rows that `limit` others of their key beat on the first column of the order alone. Most rows then need
    /// not be packed or sorted.
    fn contenders(&self, rows: Rows, limit: usize) -> Result<Rows> {
        let (keys, ordered_by) = rows.batch.columns()[self.types.len()..].split_at(self.keys.len());
        let mut distinct = Keys::new();
        let numbers = distinct.number(&pack(keys, rows.len())?);
        if distinct.len().saturating_mul(limit) > rows.len() / 4 {
            return Ok(rows);
        }
        let orders = sort_keys(&ordered_by[..ordered_by.len().min(1)], &self.orders, rows.len())?;
        let heads: Vec<_> = orders.iter().flatten().map(head).collect();
        let mut best = vec![BinaryHeap::new(); distinct.len()];
        for (&number, &head) in numbers.iter().zip(&heads) {
            if best[number].len() < limit {
                best[number].push(head);
            } else if let Some(mut last) = best[number].peek_mut().filter(|last| head < **last) {
                *last = head;
            }
        }
        let contends = |row: &u32| Some(&heads[*row as usize]) <= best[numbers[*row as usize]].peek();
        rows.select(&(0..rows.len() as u32).filter(contends).collect::<Vec<_>>())
    }

    /// The first `limit` of `rows` for each key. No other can be among the first of all rows.
    fn parcel(&self, rows: &Rows, limit: usize) -> Result<Parcel> {
        let (own, rest) = rows.batch.columns().split_at(self.types.len());
        let (keys, ordered_by) = rest.split_at(self.keys.len());
        let (keys, own) = (pack(keys, rows.len())?, pack(own, rows.len())?);
        let orders = sort_keys(ordered_by, &self.orders, rows.len())?;
        let numbers = Keys::new().number(&keys);
        let mut sorted: Vec<_> = (0..rows.len()).collect();
        sorted.sort_unstable_by_key(|&row| (numbers[row], orders.value(row), own.value(row)));
        let firsts =
            sorted.chunk_by(|one, other| numbers[*one] == numbers[*other]).flat_map(|rows| rows.iter().take(limit));
        let mut kept: Vec<_> = firsts.map(|&row| row as u32).collect();
        kept.sort_unstable();
        let times = Parcel::time_column(rows::times(&rows.batch, self.time).iter().copied());
        Parcel::new([0; 2], keys, vec![times, Arc::new(orders), Arc::new(own)])?.select(&kept)
    }

    fn batch(&self, rows: &[(Ranked, i64)]) -> Result<RecordBatch> {
        let mut columns = unpack(rows.iter().map(|(ranked, _)| &ranked.row), &self.types)?;
        columns.push(Arc::new(Int64Array::from_iter_values(rows.iter().map(|(_, rank)| *rank))));
        Ok(RecordBatch::try_new(self.output.clone(), columns)?)
    }

    /// A key, and its rows.
    fn show(&self, key: &[u8], sorted: &Sorted) -> Result<(Value, Value)> {
        let rows = show::rows(&self.output.fields()[..self.types.len()], sorted.rows.iter().map(|it| &it.row))?;
        Ok((show::row(&self.keys, key)?, rows.into()))
    }

    fn watermarks(&self, clock: Timestamp) -> Vec<Timestamp> {
        self.followers.iter().map(|follower| follower.of(clock)).chain([Timestamp::MIN]).collect()
    }
}

/// The start of a sort key, as a number that never falls as the key rises.
#[inline]
fn head(order: &[u8]) -> u128 {
    match order.split_first().map(|(nulls, rest)| (*nulls, rest.first_chunk())) {
        Some((nulls, Some(word))) => u128::from(nulls) << 64 | u128::from(u64::from_be_bytes(*word)),
        _ => (0..9).fold(0, |head, at| head << 8 | u128::from(order.get(at).copied().unwrap_or(0))),
    }
}
