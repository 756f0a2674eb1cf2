//! Consecutive batches of one partition into the bytes of one file.

use std::io::Write;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{SchemaRef, TimestampMicrosecondType};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use stylus::{Error, Result, Timestamp};
use stylus_client::batch::Batch;

use crate::file::FORMAT;
use crate::layout::{Group, NOTE_KEY, Note, fingerprint};
use crate::{File, Generation, Layout, Own, rows};

/// A row group is closed once it has this much of records. A reader holds one for each partition.
pub(crate) const GROUP_BYTES: usize = 2 << 20;
const HOUR_MICROS: i64 = 3_600_000_000;

/// Writes one file.
pub struct Encoder<W: Write + Send> {
    layout: Layout,
    schema: SchemaRef,
    writer: ArrowWriter<W>,
    /// All but its path and size.
    file: File,
    /// When its first batch was appended, which decides its folder.
    opened: Timestamp,
    note: Note,
    waiting: Vec<Batch>,
    waiting_bytes: usize,
}

impl<W: Write + Send> Encoder<W> {
    /// Begins a file with its `first` batch.
    pub fn new(layout: &Layout, generation: Generation, partition: u32, first: Batch, out: W) -> Result<Self> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_max_row_group_row_count(None)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_column_statistics_enabled(Own::Record.name().into(), EnabledStatistics::None)
            .set_column_encoding(Own::Offset.name().into(), Encoding::DELTA_BINARY_PACKED);
        for unique in [Own::Offset, Own::Record] {
            properties = properties.set_column_dictionary_enabled(unique.name().into(), false);
        }
        let (schema, opened) = (Arc::new(layout.schema()), first.appended());
        let (offsets, appended) = (first.offset()..first.offset(), opened..=opened);
        let columns = layout.columns.iter().map(fingerprint).collect();
        let mut encoder = Self {
            layout: layout.clone(),
            writer: ArrowWriter::try_new(out, schema.clone(), Some(properties.build())).map_err(failed)?,
            schema,
            file: File { path: String::new(), bytes: 0, generation, partition, offsets, appended, times: None },
            opened,
            note: Note { version: FORMAT.version, columns, is_gathered: first.is_gathered(), groups: Vec::new() },
            waiting: Vec::new(),
            waiting_bytes: 0,
        };
        encoder.push(first).map(|()| encoder)
    }

    /// Whether `batch` can come next. One that follows a hole, or is of a later hour, needs a new file.
    pub fn takes(&self, batch: &Batch) -> bool {
        let hour = |time: Timestamp| time.0.div_euclid(HOUR_MICROS);
        (self.note.is_gathered || batch.offset() == self.file.offsets.end)
            && hour(batch.appended()) <= hour(self.opened)
    }

    /// Adds a batch that it [takes](Self::takes).
    pub fn push(&mut self, batch: Batch) -> Result<()> {
        if batch.count() > 0 && self.waiting_bytes >= GROUP_BYTES {
            self.close_group()?;
        }
        self.file.offsets.end = batch.end();
        if batch.count() > 0 {
            self.file.appended = union(&self.file.appended, batch.appended()..=batch.appended());
            self.waiting_bytes += batch.bytes();
            self.waiting.push(batch);
        }
        Ok(())
    }

    /// The size of the file so far.
    pub fn written_bytes(&self) -> usize {
        self.writer.bytes_written()
    }

    /// The size of the batches that it holds in memory.
    pub fn waiting_bytes(&self) -> usize {
        self.waiting_bytes
    }

    /// Writes the batches that it holds, as a row group.
    pub fn close_group(&mut self) -> Result<()> {
        let batches = std::mem::take(&mut self.waiting);
        if std::mem::take(&mut self.waiting_bytes) == 0 {
            return Ok(());
        }
        let columns = self.layout.rows(self.file.partition, &batches, &Own::ALL)?;
        if let Some(index) = self.layout.time_index()
            && let Some(times) = columns[index].as_primitive_opt::<TimestampMicrosecondType>()
            && let Some((earliest, latest)) = arrow::compute::min(times).zip(arrow::compute::max(times))
        {
            let span = Timestamp(earliest)..=Timestamp(latest);
            let span = self.file.times.as_ref().map_or(span.clone(), |(_, known)| union(known, span));
            self.file.times = Some((self.note.columns[index], span));
        }
        self.note.groups.push(Group { end: self.file.offsets.end, hash: rows::hash(&batches) });
        self.writer.write(&RecordBatch::try_new(self.schema.clone(), columns)?).map_err(failed)?;
        self.writer.flush().map_err(failed)
    }

    /// Completes the file, and says where under the archive's location it belongs.
    pub fn finish(mut self) -> Result<(String, W)> {
        self.close_group()?;
        // A gap may have followed the last group.
        self.note.groups.last_mut().into_iter().for_each(|group| group.end = self.file.offsets.end);
        let note = serde_json::to_string(&self.note).map_err(|cause| FORMAT.damaged(cause))?;
        self.writer.append_key_value_metadata(KeyValue::new(NOTE_KEY.into(), note));
        Ok((self.file.path_in(self.opened), self.writer.into_inner().map_err(failed)?))
    }
}

fn union(one: &RangeInclusive<Timestamp>, other: RangeInclusive<Timestamp>) -> RangeInclusive<Timestamp> {
    *one.start().min(other.start())..=*one.end().max(other.end())
}

fn failed(cause: ParquetError) -> Error {
    Error::Failed(format!("cannot write a file of the archive: {cause}"))
}
