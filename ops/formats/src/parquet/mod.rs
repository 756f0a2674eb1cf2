//! Parquet into lines of text: one for each row, with a JSON value for each column and tabs between them.
//!
//! From there on it is read as any other input is, so it resumes as they do. The lines hold no names, and do not
//! depend on the stream's settings.

mod guard;
mod pages;
mod shape;
mod value;

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use ::parquet::arrow::ProjectionMask;
use ::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use ::parquet::errors::ParquetError;
use ::parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use ::parquet::file::metadata::{ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy};
use ::parquet::file::reader::Length;
use arrow::datatypes::Schema;
use guard::guarded;
use pages::Pages;
use shape::Shape;
use stylus::schema::Kind;

use crate::Error;
use crate::limits::{DEPTH, PARQUET_PAGE_BYTES};
use crate::unpack::Taken;

/// About this much is decoded at once.
const BATCH_BYTES: u64 = 1 << 20;
const BATCH_ROWS: u64 = 1024;
/// What a value takes once decoded, however well it was packed.
const VALUE_BYTES: u64 = 16;

pub(crate) struct Rows {
    /// In the order of the values on a line.
    pub(crate) columns: Vec<(String, Kind)>,
    batches: ParquetRecordBatchReader,
    shapes: Vec<Shape>,
    /// One for each column of the present batch.
    writers: Vec<value::Writer>,
    /// The rows of that batch that are still to come.
    left: std::ops::Range<usize>,
    line: io::Cursor<Vec<u8>>,
    decoded_rows: u64,
    all_rows: u64,
    /// Told how much of the file, which has this size, the rows so far stand for.
    progress: Option<(Taken, u64)>,
}

impl Rows {
    pub(crate) fn open(file: File, taken: Option<&Taken>) -> Result<Self, Error> {
        let damaged = |cause: String| Error::failure(0, damaged(&cause));
        let pages = Pages::new(file).map_err(|cause| Error::unreadable(0, &cause))?;
        let options = ParquetMetaDataOptions::new().with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
        let footer = ParquetMetaDataReader::new().with_metadata_options(Some(options));
        let footer = guarded(|| footer.parse_and_finish(&pages)).map_err(damaged)?;
        if footer.file_metadata().schema_descr().columns().iter().any(|leaf| leaf.path().parts().len() > DEPTH) {
            return Err(Error::refusal(0, format!("its columns are nested over {DEPTH} deep")));
        }
        let row_bytes = footer.row_groups().iter().map(row_bytes).max().unwrap_or(0).max(1);
        if row_bytes > PARQUET_PAGE_BYTES {
            return Err(Error::refusal(0, format!("its rows are larger than {} MiB", PARQUET_PAGE_BYTES >> 20)));
        }
        let progress = taken.map(|taken| (taken.clone(), pages.len()));
        let batch_rows = (BATCH_BYTES / row_bytes).clamp(1, BATCH_ROWS) as usize;
        guarded(|| Ok::<_, ParquetError>(Self { progress, ..Self::start(pages, Arc::new(footer), batch_rows)? }))
            .map_err(damaged)
    }

    fn start(pages: Pages, footer: Arc<ParquetMetaData>, batch_rows: usize) -> Result<Self, ParquetError> {
        // The writer's own Arrow types would only say how to hold the same values, as in a dictionary.
        let plain = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let plain = ArrowReaderMetadata::try_new(footer.clone(), plain)?;
        let mut leaves = plain.parquet_schema().columns().iter();
        let shapes: Vec<_> = plain.schema().fields().iter().map(|field| Shape::of(field, &mut leaves)).collect();
        let schema = Schema::new(shapes.iter().map(|shape| shape.field.clone()).collect::<Vec<_>>());
        let (kept, shapes): (Vec<usize>, Vec<Shape>) =
            shapes.into_iter().enumerate().filter(|(_, shape)| shape.is_readable()).unzip();
        let projection = ProjectionMask::roots(plain.parquet_schema(), kept);
        let all_rows = footer.file_metadata().num_rows().cast_unsigned();
        let metadata = ArrowReaderMetadata::try_new(footer, ArrowReaderOptions::new().with_schema(Arc::new(schema)))?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(pages, metadata);
        Ok(Self {
            columns: shapes.iter().map(|shape| (shape.field.name().clone(), shape.kind())).collect(),
            batches: builder.with_projection(projection).with_batch_size(batch_rows).build()?,
            shapes,
            writers: Vec::new(),
            left: 0..0,
            line: io::Cursor::default(),
            decoded_rows: 0,
            all_rows,
            progress: None,
        })
    }

    /// False at the end.
    fn next_batch(&mut self) -> Result<bool, String> {
        self.writers.clear();
        let Some(batch) = guarded(|| self.batches.next().transpose())? else {
            if self.decoded_rows != self.all_rows {
                return Err(format!("it has {} rows, and says that it has {}", self.decoded_rows, self.all_rows));
            }
            return Ok(false);
        };
        self.writers.extend(batch.columns().iter().zip(&self.shapes).map(|(array, it)| value::writer(array, it)));
        self.left = 0..batch.num_rows();
        self.decoded_rows += batch.num_rows() as u64;
        if let Some((taken, bytes)) = &self.progress {
            taken.set((*bytes as f64 * self.decoded_rows as f64 / self.all_rows.max(1) as f64) as u64);
        }
        Ok(true)
    }

    fn write_line(&mut self, row: usize) {
        self.line.set_position(0);
        let line = self.line.get_mut();
        line.clear();
        for write in &self.writers {
            write(row, line);
            line.push(b'\t');
        }
        line.pop();
        line.push(b'\n');
    }
}

impl Read for Rows {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut given = self.line.read(buffer)?;
        while given < buffer.len() {
            match self.left.next() {
                Some(row) => self.write_line(row),
                // The rows before a fault are handed on first.
                None if given > 0 => break,
                None if self.next_batch().map_err(|cause| io::Error::other(damaged(&cause)))? => {}
                None => break,
            }
            given += self.line.read(&mut buffer[given..])?;
        }
        Ok(given)
    }
}

/// What a row of `group` takes in memory, on average.
fn row_bytes(group: &RowGroupMetaData) -> u64 {
    let sizes = group.columns().iter().map(|column| {
        let values = column.num_values().cast_unsigned().saturating_mul(VALUE_BYTES);
        values.max(column.uncompressed_size().cast_unsigned())
    });
    sizes.fold(0, u64::saturating_add) / group.num_rows().max(1).cast_unsigned()
}

fn damaged(cause: &str) -> String {
    let cause = cause.rsplit_once("error: ").map_or(cause, |(_, innermost)| innermost);
    format!("this Parquet file is damaged or cut short: {cause}")
}
