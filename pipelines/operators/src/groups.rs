//! Groups of rows, totalled by DataFusion's accumulators.
//!
//! A table of groups can be taken apart into **partials**: keys and accumulator states, which merge into
//! another table. They are what is stored, and what shards send each other.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion_expr::{EmitTo, GroupsAccumulator};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::GroupsAccumulatorAdapter;
use datafusion_physical_expr::aggregate::AggregateFunctionExpr;
use stylus::Result;
use stylus::schema::{Kind, UTC};

use super::failed;
use super::keyed::{Keys, Parcel, unfit};
use super::packed::{Packed, pack, unpack};

/// What a table costs before it holds anything, roughly.
const TABLE_BYTES: usize = 1024;

/// The first two columns of totals are the start and the end of their window.
pub const BOUND_COLUMNS: usize = 2;

/// One aggregate function in a query.
pub struct Call {
    pub function: Arc<AggregateFunctionExpr>,
    /// Columns of the input.
    pub arguments: Vec<usize>,
    /// The column of its `FILTER (WHERE …)`.
    pub filter: Option<usize>,
    /// How a person knows it.
    pub label: String,
}

/// What all the groups of one `GROUP BY` share.
pub struct Grouping {
    /// The input's key columns, apart from the window.
    keys: Vec<usize>,
    key_types: Vec<DataType>,
    calls: Vec<Call>,
    /// Each call's columns among `state_types`.
    states: Vec<Range<usize>>,
    pub state_types: Vec<DataType>,
    /// The bounds, the keys, and a column for each call.
    pub totals: SchemaRef,
}

/// An accumulator for each call, over groups that the caller numbers from 0.
pub(crate) struct Accumulators(Vec<Box<dyn GroupsAccumulator>>);

/// A table from keys to accumulators.
pub(crate) struct Groups {
    keys: Keys,
    accumulators: Accumulators,
    /// The accumulators' size when they were last asked, and the rows added since.
    measured_bytes: usize,
    unmeasured_rows: usize,
}

impl Call {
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
    pub fn new(input: &Schema, keys: Vec<usize>, calls: Vec<Call>) -> datafusion_common::Result<Self> {
        let bounds = ["window_start", "window_end"].map(|name| Field::new(name, Kind::Timestamp.data_type(), true));
        let mut fields: Vec<_> = bounds.into_iter().chain(keys.iter().map(|&key| input.field(key).clone())).collect();
        let key_types = fields[BOUND_COLUMNS..].iter().map(|key| key.data_type().clone()).collect();
        let (mut states, mut state_types) = (Vec::new(), Vec::new());
        for Call { function, .. } in &calls {
            function.create_accumulator()?;
            let start = state_types.len();
            state_types.extend(function.state_fields()?.iter().map(|field| field.data_type().clone()));
            states.push(start..state_types.len());
            let name = function.human_display().unwrap_or(function.name());
            fields.push(Field::new(name, function.field().data_type().clone(), true));
        }
        Ok(Self { keys, key_types, calls, states, state_types, totals: Arc::new(Schema::new(fields)) })
    }

    /// The columns of totals, with each call as the query has it; and which of them are the key.
    pub(crate) fn labelled(&self) -> (Vec<FieldRef>, Range<usize>) {
        let (mut fields, keys) = (self.totals.fields().to_vec(), BOUND_COLUMNS..BOUND_COLUMNS + self.keys.len());
        for (field, call) in fields[keys.end..].iter_mut().zip(&self.calls) {
            *field = Arc::new(field.as_ref().clone().with_name(&call.label));
        }
        (fields, keys)
    }

    pub(crate) fn pack_keys(&self, rows: &RecordBatch) -> Result<Packed> {
        pack(&self.keys.iter().map(|&key| rows.column(key).clone()).collect::<Vec<_>>(), rows.num_rows())
    }

    pub(crate) fn accumulators(&self) -> Result<Accumulators> {
        self.calls.iter().map(Call::accumulator).collect::<Result<_>>().map(Accumulators)
    }

    pub(crate) fn table(&self) -> Result<Groups> {
        Ok(Groups { keys: Keys::new(), accumulators: self.accumulators()?, measured_bytes: 0, unmeasured_rows: 0 })
    }

    /// A row for each group, given each one's bounds and packed key.
    pub(crate) fn totals<K: AsRef<[u8]>>(
        &self,
        bounds: [Vec<i64>; BOUND_COLUMNS],
        keys: impl IntoIterator<Item = K>,
        accumulators: Accumulators,
    ) -> Result<RecordBatch> {
        let mut columns =
            bounds.map(|it| Arc::new(TimestampMicrosecondArray::from(it).with_timezone(UTC)) as ArrayRef).to_vec();
        columns.extend(unpack(keys, &self.key_types)?);
        for mut accumulator in accumulators.0 {
            columns.push(accumulator.evaluate(EmitTo::All).map_err(failed)?);
        }
        Ok(RecordBatch::try_new(self.totals.clone(), columns)?)
    }
}

impl Accumulators {
    /// Adds input rows, each to the group of its number. There are `groups` in all.
    pub(crate) fn update(
        &mut self,
        grouping: &Grouping,
        rows: &RecordBatch,
        numbers: &[usize],
        groups: usize,
    ) -> Result<()> {
        for (call, accumulator) in grouping.calls.iter().zip(&mut self.0) {
            let arguments: Vec<_> = call.arguments.iter().map(|&column| rows.column(column).clone()).collect();
            let filter = call.filter.and_then(|column| rows.column(column).as_boolean_opt());
            accumulator.update_batch(&arguments, numbers, filter, groups).map_err(failed)?;
        }
        Ok(())
    }

    /// Adds states in the same way.
    pub(crate) fn merge(
        &mut self,
        grouping: &Grouping,
        states: &[ArrayRef],
        numbers: &[usize],
        groups: usize,
    ) -> Result<()> {
        if states.len() != grouping.state_types.len() {
            return Err(unfit());
        }
        for (columns, accumulator) in grouping.states.iter().zip(&mut self.0) {
            accumulator.merge_batch(&states[columns.clone()], numbers, groups).map_err(failed)?;
        }
        Ok(())
    }

    pub(crate) fn into_states(self) -> Result<Vec<ArrayRef>> {
        let states = self.0.into_iter().map(|mut accumulator| accumulator.state(EmitTo::All).map_err(failed));
        Ok(states.collect::<Result<Vec<_>>>()?.concat())
    }
}

impl Groups {
    pub(crate) fn len(&self) -> usize {
        self.keys.len()
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        TABLE_BYTES + self.keys.memory_bytes() + self.measured_bytes
    }

    /// Some accumulators visit every group to tell their size, so they are asked only now and then.
    fn measure(&mut self, added_rows: usize) {
        self.unmeasured_rows += added_rows;
        if self.unmeasured_rows >= self.len() / 4 {
            (self.measured_bytes, self.unmeasured_rows) = (self.accumulators.0.iter().map(|it| it.size()).sum(), 0);
        }
    }

    /// Adds input rows.
    pub(crate) fn update(&mut self, grouping: &Grouping, rows: &RecordBatch) -> Result<()> {
        let numbers = self.keys.number(&grouping.pack_keys(rows)?);
        self.accumulators.update(grouping, rows, &numbers, self.keys.len())?;
        self.measure(numbers.len());
        Ok(())
    }

    /// Adds partials.
    pub(crate) fn merge(&mut self, grouping: &Grouping, partials: &Parcel) -> Result<()> {
        let numbers = self.keys.number(partials.packed(0)?);
        self.accumulators.merge(grouping, &partials.batch.columns()[1..], &numbers, self.keys.len())?;
        self.measure(numbers.len());
        Ok(())
    }

    pub(crate) fn into_partials(self) -> Result<Parcel> {
        Parcel::new([0; 2], self.keys.into_packed(), self.accumulators.into_states()?)
    }

    /// The totals of the window with these bounds.
    pub(crate) fn into_totals(self, grouping: &Grouping, bounds: [i64; BOUND_COLUMNS]) -> Result<RecordBatch> {
        let bounds = bounds.map(|bound| vec![bound; self.len()]);
        grouping.totals(bounds, self.keys.into_packed().iter().flatten(), self.accumulators)
    }
}
