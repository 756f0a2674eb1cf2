//! A hash table from keys to DataFusion's accumulators.
//!
//! Groups are numbered in the order in which their keys first came, so what comes out does not depend
//! on the hash. A table can be taken apart into **partials**: a batch of keys and accumulator states,
//! which merge into another table. They are what is stored, and what shards send each other.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use datafusion_expr::{EmitTo, GroupsAccumulator};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::GroupsAccumulatorAdapter;
use datafusion_physical_expr::aggregate::AggregateFunctionExpr;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use stylus::key_group::{KeyGroup, key_groups};
use stylus::{Error, Result};

use super::failed;
use super::rows::take;

/// What a table costs before it holds anything, roughly.
const TABLE_BYTES: usize = 1024;

/// One aggregate function in a query.
pub(crate) struct Call {
    pub(crate) function: Arc<AggregateFunctionExpr>,
    /// Columns of the input.
    pub(crate) arguments: Vec<usize>,
    /// The column of its `FILTER (WHERE …)`.
    pub(crate) filter: Option<usize>,
}

/// What all the tables of one `GROUP BY` share. Input, partials and totals all begin with the keys.
pub(crate) struct Grouping {
    totals: SchemaRef,
    keys: usize,
    calls: Vec<Call>,
    /// The number of columns in each call's state.
    widths: Vec<usize>,
    converter: RowConverter,
    hasher: foldhash::fast::RandomState,
}

pub(super) struct Groups {
    /// Each key's hash and number.
    index: HashTable<(u32, u32)>,
    keys: arrow::row::Rows,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
}

impl Call {
    pub(crate) fn data_type(&self) -> DataType {
        self.function.field().data_type().clone()
    }

    fn accumulator(&self) -> Result<Box<dyn GroupsAccumulator>> {
        if self.function.groups_accumulator_supported() {
            return self.function.create_groups_accumulator().map_err(failed);
        }
        let function = self.function.clone();
        Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())))
    }
}

impl Grouping {
    /// Fails if a call's constant arguments are wrong, so that this is found before any record is read.
    pub(crate) fn new(totals: SchemaRef, calls: Vec<Call>) -> Result<Self> {
        let keys = totals.fields().len() - calls.len();
        let fields = totals.fields()[..keys].iter().map(|key| SortField::new(key.data_type().clone()));
        let converter = RowConverter::new(fields.collect())?;
        let width =
            |call: &Call| call.function.create_accumulator().and(call.function.state_fields()).map(|it| it.len());
        let widths = calls.iter().map(width).collect::<Result<_, _>>().map_err(failed)?;
        Ok(Self { totals, keys, calls, widths, converter, hasher: foldhash::fast::RandomState::default() })
    }

    pub(super) fn totals(&self) -> &SchemaRef {
        &self.totals
    }

    pub(super) fn table(&self) -> Result<Groups> {
        let accumulators = self.calls.iter().map(Call::accumulator).collect::<Result<_>>()?;
        Ok(Groups { index: HashTable::new(), keys: self.converter.empty_rows(0, 0), accumulators })
    }

    /// Partials split by where their key groups go, in the order of those places.
    pub(super) fn split<P: Ord>(
        &self,
        partials: &RecordBatch,
        place: impl Fn(KeyGroup) -> P,
    ) -> Result<impl Iterator<Item = Result<(P, RecordBatch)>>> {
        let mut rows = std::collections::BTreeMap::<P, Vec<u32>>::new();
        for (row, group) in key_groups(&partials.columns()[..self.keys], partials.num_rows())?.into_iter().enumerate() {
            rows.entry(place(group)).or_default().push(row as u32);
        }
        Ok(rows.into_iter().map(|(place, rows)| Ok((place, take(partials, &rows)?))))
    }
}

impl Groups {
    pub(super) fn memory_bytes(&self) -> usize {
        let accumulators: usize = self.accumulators.iter().map(|accumulator| accumulator.size()).sum();
        TABLE_BYTES + self.index.allocation_size() + self.keys.size() + accumulators
    }

    /// Adds input rows.
    pub(super) fn update(&mut self, grouping: &Grouping, rows: &RecordBatch) -> Result<()> {
        let numbers = self.number(grouping, rows)?;
        for (call, accumulator) in grouping.calls.iter().zip(&mut self.accumulators) {
            let arguments: Vec<_> = call.arguments.iter().map(|&column| rows.column(column).clone()).collect();
            let filter = call.filter.and_then(|column| rows.column(column).as_boolean_opt());
            accumulator.update_batch(&arguments, &numbers, filter, self.index.len()).map_err(failed)?;
        }
        Ok(())
    }

    /// Adds partials.
    pub(super) fn merge(&mut self, grouping: &Grouping, partials: &RecordBatch) -> Result<()> {
        if partials.num_columns() != grouping.keys + grouping.widths.iter().sum::<usize>() {
            return Err(Error::Refused(
                "stored totals do not fit the query; do all the shards run the same one?".into(),
            ));
        }
        let numbers = self.number(grouping, partials)?;
        let mut states = &partials.columns()[grouping.keys..];
        for (&width, accumulator) in grouping.widths.iter().zip(&mut self.accumulators) {
            accumulator.merge_batch(&states[..width], &numbers, self.index.len()).map_err(failed)?;
            states = &states[width..];
        }
        Ok(())
    }

    /// The number of each row's group, adding those that are new.
    fn number(&mut self, grouping: &Grouping, rows: &RecordBatch) -> Result<Vec<usize>> {
        // The table takes its slot from a hash's low bits and its tag from the high ones.
        let spread = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let keys = grouping.converter.convert_columns(&rows.columns()[..grouping.keys])?;
        let number = |key: arrow::row::Row<'_>| {
            let hash = grouping.hasher.hash_one(key.as_ref()) as u32;
            let is_same = |&(other, number): &(u32, u32)| other == hash && self.keys.row(number as usize) == key;
            match self.index.entry(spread(hash), is_same, |&(hash, _)| spread(hash)) {
                Entry::Occupied(known) => known.get().1 as usize,
                Entry::Vacant(new) => {
                    new.insert((hash, self.keys.num_rows() as u32));
                    self.keys.push(key);
                    self.keys.num_rows() - 1
                }
            }
        };
        Ok(keys.iter().map(number).collect())
    }

    pub(super) fn into_partials(mut self, grouping: &Grouping) -> Result<RecordBatch> {
        let mut columns = self.key_columns(grouping)?;
        for mut accumulator in self.accumulators {
            columns.extend(accumulator.state(EmitTo::All).map_err(failed)?);
        }
        let fields: Vec<_> = columns.iter().map(|column| Field::new("", column.data_type().clone(), true)).collect();
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }

    pub(super) fn into_totals(mut self, grouping: &Grouping) -> Result<RecordBatch> {
        let mut columns = self.key_columns(grouping)?;
        for mut accumulator in self.accumulators {
            columns.push(accumulator.evaluate(EmitTo::All).map_err(failed)?);
        }
        Ok(RecordBatch::try_new(grouping.totals.clone(), columns)?)
    }

    /// Frees the index and the keys first, so that taking a table apart does not double it.
    fn key_columns(&mut self, grouping: &Grouping) -> Result<Vec<ArrayRef>> {
        self.index = HashTable::new();
        let keys = std::mem::replace(&mut self.keys, grouping.converter.empty_rows(0, 0));
        Ok(grouping.converter.convert_rows(&keys)?)
    }
}
