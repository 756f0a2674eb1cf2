//! Files in a folder or an object store, one for each step. [`Staging`] makes each appear whole and once, and serves
//! any destination that writes files.

mod staging;
mod text;

use std::fmt;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
pub use staging::{Draft, Staging};
use stylus::checkpoint::Location;
use stylus::node::Input;
use stylus::schema::arrow_schema;
use stylus::{Error, Result};

use crate::{Context, Destination, Records, Rejects, Resume, Sink, Step, shared_columns};

/// A sink that writes files.
#[derive(Clone, Debug)]
pub struct Files {
    /// The folder.
    pub location: Location,
    /// What the files hold.
    pub format: Format,
    /// A file is closed once it is this large.
    pub bytes: u64,
    /// Or this long after its first record.
    pub age: Duration,
}

/// How records are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Each record as it is, on one line.
    JsonLines,
    /// The declared columns, under a header.
    Csv {
        /// Text that a spreadsheet would take for a formula gets an apostrophe before it.
        is_guarded: bool,
    },
    /// The declared columns.
    Parquet,
}

struct Writer {
    settings: Files,
    context: Context,
    staging: Staging,
    /// Made for its first record, so that no file is empty.
    open: Option<Open>,
}

enum Open {
    Text(Draft),
    Parquet(Box<ArrowWriter<Draft>>),
}

impl Format {
    fn extension(self) -> &'static str {
        match self {
            Self::JsonLines => "jsonl",
            Self::Csv { .. } => "csv",
            Self::Parquet => "parquet",
        }
    }
}

impl fmt::Display for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} files in {}", self.format.extension(), self.location)
    }
}

#[async_trait]
impl Sink for Files {
    fn age(&self) -> Duration {
        self.age
    }

    fn check(&self, inputs: &[Input]) -> Result<(), String> {
        if self.format == Format::JsonLines { Ok(()) } else { shared_columns(inputs).map(drop) }
    }

    async fn open(&self, context: &Context, prepared: Option<&[u8]>) -> Result<(Box<dyn Destination>, Resume)> {
        let (staging, resume) = Staging::open(&self.location, context, prepared).await?;
        Ok((Box::new(Writer { settings: self.clone(), context: context.clone(), staging, open: None }), resume))
    }
}

impl Writer {
    fn unwritten(&self, cause: impl fmt::Display) -> Error {
        Error::Failed(format!("cannot write a file for {}: {cause}", self.settings.location))
    }

    fn write_text(&mut self, header: impl FnOnce() -> Vec<u8>, lines: &[u8]) -> Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        let (mut draft, header) = match self.open.take() {
            Some(Open::Text(draft)) => (draft, Vec::new()),
            _ => (self.staging.draft()?, header()),
        };
        draft.write_all(&header).and_then(|()| draft.write_all(lines)).map_err(|cause| self.unwritten(cause))?;
        self.open = Some(Open::Text(draft));
        Ok(())
    }

    fn write_parquet(&mut self, records: &Records<'_>, rejects: &mut Rejects) -> Result<()> {
        let rows = records.rows(rejects)?.columns;
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let mut writer = match self.open.take() {
            Some(Open::Parquet(writer)) => writer,
            _ => {
                let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
                let schema = Arc::new(arrow_schema(&records.input.columns));
                let writer = ArrowWriter::try_new(self.staging.draft()?, schema, Some(properties));
                Box::new(writer.map_err(|cause| self.unwritten(cause))?)
            }
        };
        writer.write(&rows).map_err(|cause| self.unwritten(cause))?;
        // A row group is held in memory until it ends.
        if writer.in_progress_size() >= self.context.buffer_bytes {
            writer.flush().map_err(|cause| self.unwritten(cause))?;
        }
        self.open = Some(Open::Parquet(writer));
        Ok(())
    }
}

#[async_trait]
impl Destination for Writer {
    async fn write(&mut self, records: &Records<'_>, rejects: &mut Rejects) -> Result<()> {
        match self.settings.format {
            Format::JsonLines => {
                let objects = records.objects(rejects)?;
                self.write_text(Vec::new, &text::json_lines(objects.iter().map(|(record, _)| record.value)))
            }
            Format::Csv { is_guarded } => {
                let (columns, rows) = (&records.input.columns, records.rows(rejects)?.columns);
                self.write_text(|| text::csv_header(columns, is_guarded), &text::csv_rows(columns, &rows, is_guarded))
            }
            Format::Parquet => self.write_parquet(records, rejects),
        }
    }

    fn is_full(&self) -> bool {
        self.open.as_ref().is_some_and(|open| match open {
            Open::Text(draft) => draft.bytes() >= self.settings.bytes,
            Open::Parquet(writer) => (writer.bytes_written() + writer.in_progress_size()) as u64 >= self.settings.bytes,
        })
    }

    fn age(&self) -> Duration {
        self.settings.age
    }

    async fn prepare(&mut self, step: &Step<'_>) -> Result<Option<Vec<u8>>> {
        let draft = match self.open.take() {
            None => return Ok(None),
            Some(Open::Text(draft)) => draft,
            Some(Open::Parquet(writer)) => writer.into_inner().map_err(|cause| self.unwritten(cause))?,
        };
        let name = format!("{}-{:012}.{}", self.context.name(), step.number.0, self.settings.format.extension());
        self.staging.add(draft, &name).await?;
        self.staging.note()
    }

    async fn commit(&mut self, _: &Step<'_>, _: &mut Rejects) -> Result<()> {
        self.staging.publish().await
    }
}
