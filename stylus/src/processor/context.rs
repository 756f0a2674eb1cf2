//! A processor's way to its outputs, its rejects and its state during a step.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;

use super::outbox::{Outbox, Slot};
use crate::codec::encode::Encoder;
use crate::codec::{AHEAD_HEADER, WATERMARK_HEADER, columnar};
use crate::node::{Node, Output};
use crate::reject::Reason;
use crate::state::State;
use crate::{Error, Offset, Result, Timestamp};

/// All that a processor may use during a step.
pub struct Context<'a> {
    /// The shard's state.
    pub state: &'a mut State,
    /// The step's time of day. A repeat of the step sees the same.
    pub clock: Timestamp,
    /// The step's seed for anything random. A repeat of the step sees the same.
    pub seed: u64,
    pub(crate) node: &'a Node,
    pub(crate) shard: u32,
    pub(crate) outbox: &'a mut Outbox,
    /// For each row of the records being processed.
    pub(crate) ahead: &'a [bool],
    /// The partition of the records being processed, and the offset of each row.
    pub(crate) read_at: (u32, &'a [Offset]),
    /// Rows of the records being processed, to be quoted from the log once the processor returns.
    pub(crate) rejected: Vec<(usize, Reason, String)>,
}

/// How emitted rows follow, one to one, from the records being processed. It lets nodes downstream
/// judge lateness as if they read the source.
#[derive(Clone, Debug)]
pub struct Lineage {
    /// For each emitted row, the row that it came from.
    pub rows: Vec<u32>,
    /// For each time column of the output, the watermark at each emitted row; empty if no row is behind.
    pub watermarks: Vec<Vec<Timestamp>>,
}

impl<'a> Context<'a> {
    /// The number of shards that the node has.
    pub fn shards(&self) -> u32 {
        self.node.shards
    }

    /// Whether a row of the records being processed has a time too far ahead to be believed.
    #[inline]
    pub fn is_ahead(&self, row: usize) -> bool {
        self.ahead.get(row) == Some(&true)
    }

    /// Writes rows to the output at index `output`. A row that cannot be written is rejected.
    pub fn emit(&mut self, output: usize, rows: &RecordBatch, lineage: Option<&Lineage>) -> Result<()> {
        let output = self.output(output)?;
        let mut encoder = Encoder::new(&output.columns, rows)?;
        let times: Vec<(String, &[i64])> = (output.times.iter())
            .filter_map(|name| {
                let index = output.columns.iter().position(|column| column.name == *name)?;
                let values = rows.column(index).as_primitive_opt::<TimestampMicrosecondType>()?.values();
                Some((format!("{WATERMARK_HEADER}{name}"), values.as_ref()))
            })
            .collect();
        let partition = self.outbox.open(&output.stream.name, self.shard);
        let mut record = Vec::new();
        let mut headers: Vec<(&str, Vec<u8>)> = Vec::new();
        for row in 0..rows.num_rows() {
            let source = lineage.and_then(|lineage| lineage.rows.get(row)).map(|&source| source as usize);
            headers.clear();
            for ((header, values), watermarks) in times.iter().zip(lineage.iter().flat_map(|it| &it.watermarks)) {
                if let Some(watermark) = watermarks.get(row).filter(|watermark| values[row] < watermark.0) {
                    headers.push((header, watermark.0.to_be_bytes().to_vec()));
                }
            }
            match encoder.encode(row, &mut record) {
                Ok(()) => self.push(partition, &record, &mut headers, source),
                Err(detail) => self.refuse(&record, source, detail),
            }
        }
        Ok(())
    }

    /// Adds a result that follows from the row `source`, or rejects it if there is no room.
    #[inline]
    pub(super) fn push(&mut self, to: Slot, record: &[u8], headers: &mut Vec<(&str, Vec<u8>)>, source: Option<usize>) {
        if source.is_some_and(|source| self.is_ahead(source)) {
            headers.push((AHEAD_HEADER, Vec::new()));
        }
        if let Err(detail) = self.outbox.push(to, record, headers) {
            self.refuse(record, source, detail);
        }
    }

    fn refuse(&mut self, record: &[u8], source: Option<usize>, detail: String) {
        match source {
            Some(source) => self.reject(source, Reason::Error, detail),
            None => self.reject_result(&String::from_utf8_lossy(record), Reason::Error, &detail),
        }
    }

    /// Sends a batch, schema and all, to shard `to` through the repartition output at index `output`.
    pub fn send(&mut self, output: usize, to: u32, batch: &RecordBatch) -> Result<()> {
        let partition = self.outbox.open(&self.output(output)?.stream.name, self.node.route(self.shard, to));
        self.outbox.push_internal(partition, &columnar::encode(batch)?);
        Ok(())
    }

    /// Sets aside a row of the records being processed.
    pub fn reject(&mut self, row: usize, reason: Reason, detail: String) {
        self.rejected.push((row, reason, detail));
    }

    /// Sets aside a result that stems from many records, such as a window's row.
    pub fn reject_result(&mut self, record: &str, reason: Reason, detail: &str) {
        self.outbox.reject(reason, detail, None, record);
    }

    pub(super) fn output(&self, index: usize) -> Result<&'a Output> {
        self.node.outputs.get(index).ok_or_else(|| Error::Refused(format!("the node has no output {index}")))
    }
}
