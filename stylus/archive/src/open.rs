//! Reading one file, a row group at a time.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataPushDecoder};
use stylus::schema::Column;
use stylus::{Error, Offset, Result};
use stylus_client::batch::Batch;

use crate::file::FORMAT;
use crate::layout::{NOTE_KEY, Note, fingerprint};
use crate::{Archive, File, Own, rows};

/// The first read of a file's end. It usually holds the whole footer.
const TAIL_BYTES: u64 = 64 << 10;

/// A file whose footer has been read.
pub struct OpenFile {
    archive: Archive,
    file: File,
    metadata: ArrowReaderMetadata,
    note: Note,
}

impl OpenFile {
    pub(crate) async fn new(archive: &Archive, file: &File) -> Result<Self> {
        let damaged = |cause: &dyn Display| archive.damaged(file, cause);
        let decoder = ParquetMetaDataPushDecoder::try_new(file.bytes).map_err(|it| damaged(&it))?;
        let mut decoder = decoder.with_page_index_policy(PageIndexPolicy::Skip);
        let mut ranges = Vec::from_iter(Some(file.bytes.saturating_sub(TAIL_BYTES)..file.bytes));
        let metadata = loop {
            let parts = archive.get(file, &ranges).await?;
            match decoder.push_ranges(ranges, parts).and_then(|()| decoder.try_decode()).map_err(|it| damaged(&it))? {
                DecodeResult::NeedsData(more) => ranges = more,
                DecodeResult::Data(metadata) => break metadata,
                DecodeResult::Finished => return Err(damaged(&"it has no footer")),
            }
        };
        let mut pairs = metadata.file_metadata().key_value_metadata().into_iter().flatten();
        let note = pairs.find(|pair| pair.key == NOTE_KEY).and_then(|pair| pair.value.as_deref());
        let note: Note = serde_json::from_str(note.ok_or_else(|| damaged(&"Stylus did not write it"))?)
            .map_err(|it| damaged(&it))?;
        FORMAT.content(&[note.version])?;
        let metadata =
            ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new()).map_err(|it| damaged(&it))?;
        if note.groups.len() != metadata.metadata().num_row_groups()
            || note.groups.last().is_some_and(|last| last.end != file.offsets.end)
            || note.columns.len() + Own::ALL.len() != metadata.schema().fields().len()
        {
            return Err(damaged(&"its name, its note and its contents do not agree"));
        }
        Ok(Self { archive: archive.clone(), file: file.clone(), metadata, note })
    }

    /// Which file it is.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Whether its stream has offsets that hold no record, as on Kafka.
    pub fn has_gaps(&self) -> bool {
        self.note.is_gathered
    }

    /// The numbers of the row groups that hold offsets at or after `from`.
    pub fn groups_from(&self, from: Offset) -> std::ops::Range<usize> {
        self.note.groups.partition_point(|group| group.end <= from)..self.note.groups.len()
    }

    /// The offset after a row group.
    pub fn end_of(&self, group: usize) -> Offset {
        self.note.groups.get(group).map_or(self.file.offsets.end, |group| group.end)
    }

    /// Where it keeps `column`, if that was declared in just this way when it was written.
    pub fn place_of(&self, column: &Column) -> Option<usize> {
        let wanted = fingerprint(column);
        self.note.columns.iter().position(|&it| it == wanted)
    }

    /// Where it keeps one of the columns that every file has.
    pub fn place_of_own(&self, own: Own) -> usize {
        self.note.columns.len() + own as usize
    }

    /// The number of rows in a row group, and the columns at `places`. Only those are fetched.
    pub async fn columns(&self, group: usize, places: &[usize]) -> Result<(usize, Vec<ArrayRef>)> {
        let damaged = |cause: &dyn Display| self.archive.damaged(&self.file, cause);
        let rows = self.metadata.metadata().row_groups().get(group).and_then(|it| usize::try_from(it.num_rows()).ok());
        let rows = rows.ok_or_else(|| damaged(&"a row group is missing"))?;
        let mut roots = places.to_vec();
        roots.sort_unstable();
        roots.dedup();
        if roots.is_empty() {
            return Ok((rows, Vec::new()));
        }
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), roots.iter().copied());
        let builder = ParquetPushDecoderBuilder::new_with_metadata(self.metadata.clone());
        let builder = builder.with_row_groups(vec![group]).with_projection(mask).with_batch_size(rows);
        let mut decoder = builder.build().map_err(|it| damaged(&it))?;
        let read: RecordBatch = loop {
            let step;
            (step, decoder) = self.apart(move || (decoder.try_decode(), decoder)).await?;
            match step.map_err(|it| damaged(&it))? {
                DecodeResult::NeedsData(ranges) => {
                    let parts = self.archive.get(&self.file, &ranges).await?;
                    decoder.push_ranges(ranges, parts).map_err(|it| damaged(&it))?;
                }
                DecodeResult::Data(read) if read.num_rows() == rows => break read,
                _ => return Err(damaged(&"a row group is cut short")),
            }
        };
        Ok((rows, places.iter().map(|place| read.column(roots.partition_point(|root| root < place)).clone()).collect()))
    }

    /// The batches of a row group, as the log held them.
    pub async fn batches(&self, group: usize) -> Result<Vec<Batch>> {
        let (_, columns) = self.columns(group, &rows::STORED.map(|own| self.place_of_own(own))).await?;
        let (group, is_gathered) = (self.note.groups[group], self.note.is_gathered);
        let rebuild = move || rows::batches(&columns, group.end, is_gathered).filter(|it| rows::hash(it) == group.hash);
        self.apart(rebuild).await?.ok_or_else(|| self.archive.damaged(&self.file, &"a checksum does not match"))
    }

    /// Keeps decoding off the async threads.
    async fn apart<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        tokio::task::spawn_blocking(work).await.map_err(|cause| match cause.is_panic() {
            true => self.archive.damaged(&self.file, &"it cannot be decoded"),
            false => Error::Failed(format!("stopped while reading {}", self.file.path)),
        })
    }
}
