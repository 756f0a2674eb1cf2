//! Rows between operators: columns, the records that they came from, and where they stood in event time.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::TimestampMicrosecondType;
use arrow::json::writer::{LineDelimited, WriterBuilder};
use stylus::processor::{Context, Lineage, Records};
use stylus::reject::Reason;
use stylus::{Result, Timestamp};

#[derive(Clone)]
pub struct Rows {
    pub(crate) batch: RecordBatch,
    /// For each row, its place among the records being processed. None for results of many records.
    pub(crate) origins: Option<Arc<[u32]>>,
    /// For each column, the watermark at each row. None if no row is behind its watermark, as is usual.
    pub(crate) watermarks: Vec<Option<Arc<[Timestamp]>>>,
}

impl Rows {
    pub(crate) fn scan(records: &Records, columns: &[usize], times: &[Option<usize>]) -> Result<Self> {
        let batch = records.columns().project(columns)?;
        let behind = |(column, time): (usize, &Option<usize>)| {
            let watermarks = records.watermarks((*time)?);
            let is_any =
                self::times(&batch, column).iter().zip(watermarks).any(|(time, watermark)| *time < watermark.0);
            is_any.then(|| watermarks.into())
        };
        let watermarks = times.iter().enumerate().map(behind).collect();
        Ok(Self { origins: Some((0..batch.num_rows() as u32).collect()), watermarks, batch })
    }

    /// Rows that a keyed operator has made.
    pub(crate) fn results(batch: RecordBatch) -> Self {
        Self { origins: None, watermarks: vec![None; batch.num_columns()], batch }
    }

    pub(crate) fn len(&self) -> usize {
        self.batch.num_rows()
    }

    /// The rows at `indices`, which ascend.
    pub(crate) fn select(&self, indices: &[u32]) -> Result<Self> {
        if indices.len() == self.len() {
            return Ok(self.clone());
        }
        Ok(self.with_batch(take(&self.batch, indices)?, indices))
    }

    /// `batch`, whose rows stand for those at `indices` here.
    fn with_batch(&self, batch: RecordBatch, indices: &[u32]) -> Self {
        fn pick<T: Copy>(values: &Option<Arc<[T]>>, indices: &[u32]) -> Option<Arc<[T]>> {
            values.as_ref().map(|values| indices.iter().map(|&index| values[index as usize]).collect())
        }
        let watermarks = self.watermarks.iter().map(|column| pick(column, indices)).collect();
        Self { batch, origins: pick(&self.origins, indices), watermarks }
    }

    /// The watermark of a time column at a row, if that matters: it may be lower for a row that is on time.
    #[inline]
    pub(crate) fn watermark(&self, column: usize, row: usize) -> Timestamp {
        self.watermarks[column].as_ref().map_or(Timestamp::MIN, |watermarks| watermarks[row])
    }

    /// Sets a row aside if its time is too far ahead of its append to be believed.
    #[inline]
    pub(crate) fn reject_if_ahead(&self, row: usize, context: &mut Context<'_>) -> bool {
        let is_ahead = self.origins.as_ref().is_some_and(|origins| context.is_ahead(origins[row] as usize));
        if is_ahead {
            self.reject(row, Reason::Ahead, "its time is more than `max_ahead` after its append".into(), context);
        }
        is_ahead
    }

    pub(crate) fn reject(&self, row: usize, reason: Reason, detail: String, context: &mut Context<'_>) {
        match &self.origins {
            Some(origins) => context.reject(origins[row] as usize, reason, detail),
            None => context.reject_result(&json(&self.batch.slice(row, 1)), reason, &detail),
        }
    }

    /// What the runtime needs to pass lateness on, given the time columns of the output.
    pub(crate) fn lineage(&self, times: &[usize]) -> Option<Lineage> {
        let watermarks = times.iter().map(|&column| self.watermarks[column].as_deref().unwrap_or_default().to_vec());
        Some(Lineage { rows: self.origins.as_deref()?.to_vec(), watermarks: watermarks.collect() })
    }
}

/// The values of a time column, which has no nulls.
pub(crate) fn times(batch: &RecordBatch, column: usize) -> &[i64] {
    batch.column(column).as_primitive::<TimestampMicrosecondType>().values()
}

/// The rows of `batch` at `indices`. It may have no columns.
pub(crate) fn take(batch: &RecordBatch, indices: &[u32]) -> Result<RecordBatch> {
    let columns = take_arrays(batch.columns(), &UInt32Array::from(indices.to_vec()), None)?;
    let options = RecordBatchOptions::new().with_row_count(Some(indices.len()));
    Ok(RecordBatch::try_new_with_options(batch.schema(), columns, &options)?)
}

fn json(row: &RecordBatch) -> String {
    let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
    match writer.write(row) {
        Ok(()) => String::from_utf8_lossy(writer.get_ref()).trim_end().to_owned(),
        Err(cause) => format!("(cannot be shown: {cause})"),
    }
}
