//! What the first half of a keyed operator hands to the second.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{Field, Int64Type, Schema};
use stylus::key_group::KeyGroup;
use stylus::{Error, Result};

use crate::packed::Packed;
use crate::rows::take;

/// The name in a batch's metadata under which the label travels.
const LABEL: &str = "label";

/// Rows whose first column is their packed key. What the other columns hold is the operator's affair.
#[derive(Clone)]
pub struct Parcel {
    /// Said of all the rows, such as their window or their side of a join.
    pub(crate) label: [i64; 2],
    pub(crate) batch: RecordBatch,
}

impl Parcel {
    pub(crate) fn new(label: [i64; 2], keys: Packed, others: Vec<ArrayRef>) -> Result<Self> {
        let columns = [vec![Arc::new(keys) as ArrayRef], others].concat();
        let fields: Vec<_> = columns.iter().map(|column| Field::new("", column.data_type().clone(), true)).collect();
        Ok(Self { label, batch: RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)? })
    }

    /// The rows of `parcels`, of which there are some, all with the same label.
    pub(crate) fn concat(parcels: &[Self]) -> Result<Self> {
        let batch = concat_batches(parcels[0].batch.schema_ref(), parcels.iter().map(|parcel| &parcel.batch))?;
        Ok(Self { label: parcels[0].label, batch })
    }

    pub(crate) fn len(&self) -> usize {
        self.batch.num_rows()
    }

    /// A column of times, as [`Self::times`] reads it.
    pub(crate) fn time_column(times: impl IntoIterator<Item = i64>) -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(times))
    }

    pub(crate) fn times(&self, column: usize) -> Result<&[i64]> {
        let times = self.batch.columns().get(column).and_then(|it| it.as_primitive_opt::<Int64Type>());
        Ok(times.ok_or_else(unfit)?.values())
    }

    pub(crate) fn packed(&self, column: usize) -> Result<&Packed> {
        self.batch.columns().get(column).and_then(|it| it.as_binary_opt()).ok_or_else(unfit)
    }

    pub(crate) fn select(&self, rows: &[u32]) -> Result<Self> {
        Ok(Self {
            label: self.label,
            batch: if rows.len() == self.len() { self.batch.clone() } else { take(&self.batch, rows)? },
        })
    }

    /// The first `rows` rows at most, and any others.
    pub(crate) fn split_at(self, rows: usize) -> (Self, Option<Self>) {
        let part = |from, to| Self { label: self.label, batch: self.batch.slice(from, to - from) };
        (part(0, rows.min(self.len())), (rows < self.len()).then(|| part(rows, self.len())))
    }

    /// The rows split by where their key groups go, in the order of those places.
    pub(crate) fn split<P: Ord>(
        &self,
        place: impl Fn(KeyGroup) -> P,
    ) -> Result<impl Iterator<Item = Result<(P, Self)>>> {
        let mut rows = BTreeMap::<P, Vec<u32>>::new();
        for (row, key) in self.packed(0)?.iter().enumerate() {
            rows.entry(place(KeyGroup::of(key.unwrap_or_default()))).or_default().push(row as u32);
        }
        Ok(rows.into_iter().map(|(place, rows)| Ok((place, self.select(&rows)?))))
    }

    /// The batch with the label in its metadata.
    pub(super) fn labelled(&self) -> Result<RecordBatch> {
        let metadata = HashMap::from([(LABEL.to_owned(), format!("{} {}", self.label[0], self.label[1]))]);
        let schema = Schema::new(self.batch.schema_ref().fields().clone()).with_metadata(metadata);
        Ok(RecordBatch::try_new(Arc::new(schema), self.batch.columns().to_vec())?)
    }

    pub(super) fn from_labelled(batch: RecordBatch) -> Result<Self> {
        let numbers = |(first, second): (&str, &str)| Some([first.parse().ok()?, second.parse().ok()?]);
        let label = batch.schema_ref().metadata().get(LABEL).and_then(|label| numbers(label.split_once(' ')?));
        Ok(Self { label: label.ok_or_else(unfit)?, batch })
    }
}

pub(crate) fn unfit() -> Error {
    Error::Refused(
        "rows from the state or from another shard do not fit the query; do all the shards run the same one?".into(),
    )
}
