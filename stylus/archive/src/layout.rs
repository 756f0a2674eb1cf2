//! The columns of a file, and the note in its footer.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema};
use serde::{Deserialize, Serialize};
use stylus::Offset;
use stylus::schema::{Column, Kind};
use xxhash_rust::xxh3::xxh3_64;

/// The key of the [`Note`] among a file's metadata.
pub(crate) const NOTE_KEY: &str = "stylus.archive";
/// Readers make columns of the folders, which would hide any of the same name.
const FOLDERS: [&str; 2] = ["date", "hour"];

/// A stream's declared columns.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    /// In the order of the pipeline file.
    pub columns: Vec<Column>,
    /// The one that holds event time, if any does.
    pub time: Option<String>,
}

/// The columns that every file has after the declared ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Own {
    /// The record's partition.
    Partition,
    /// Its offset.
    Offset,
    /// When it was appended.
    AppendTime,
    /// Why it is malformed, if it is.
    Error,
    /// Its value, byte for byte.
    Record,
    /// The key that a Kafka client gave it.
    Key,
    /// Its headers, in order.
    Headers,
    /// The first offset of its batch.
    Batch,
}

/// What only Stylus reads in a file. It is JSON, since Parquet's metadata is text.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Note {
    pub(crate) version: u8,
    /// The [`fingerprint`] of each declared column, in order.
    pub(crate) columns: Vec<u32>,
    /// The log [did not show its own batches](stylus_client::batch::Batch::gathered), and has gaps.
    pub(crate) is_gathered: bool,
    pub(crate) groups: Vec<Group>,
}

/// One row group. It holds whole batches.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Group {
    /// The offset after its last batch.
    pub(crate) end: Offset,
    /// See [`crate::rows::hash`].
    pub(crate) hash: u64,
}

impl Own {
    /// All of them, in the order of the file.
    pub const ALL: [Self; 8] = [
        Self::Partition,
        Self::Offset,
        Self::AppendTime,
        Self::Error,
        Self::Record,
        Self::Key,
        Self::Headers,
        Self::Batch,
    ];

    /// The column's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Partition => "_partition",
            Self::Offset => "_offset",
            Self::AppendTime => "_append_time",
            Self::Error => "_error",
            Self::Record => "_record",
            Self::Key => "_key",
            Self::Headers => "_headers",
            Self::Batch => "_batch",
        }
    }

    fn field(self) -> Field {
        let data_type = match self {
            Self::Partition | Self::Offset | Self::Batch => DataType::Int64,
            Self::AppendTime => Kind::Timestamp.data_type(),
            Self::Error => DataType::Utf8,
            Self::Record | Self::Key => DataType::Binary,
            Self::Headers => DataType::List(Arc::new(header())),
        };
        Field::new(self.name(), data_type, matches!(self, Self::Error | Self::Key | Self::Headers))
    }
}

impl Layout {
    /// The place of the time column.
    pub fn time_index(&self) -> Option<usize> {
        self.columns.iter().position(|column| Some(&column.name) == self.time.as_ref())
    }

    /// A declared name gets `_` added for as long as it is taken. DuckDB and Spark ignore case.
    pub(crate) fn schema(&self) -> Schema {
        let mut taken: Vec<String> = FOLDERS.into_iter().chain(Own::ALL.map(Own::name)).map(Into::into).collect();
        let declared = |column: &Column| {
            let mut name = column.name.clone();
            while taken.contains(&name.to_lowercase()) {
                name.push('_');
            }
            taken.push(name.to_lowercase());
            Field::new(name, column.kind.data_type(), true)
        };
        Schema::new(self.columns.iter().map(declared).chain(Own::ALL.map(Own::field)).collect::<Vec<_>>())
    }
}

pub(crate) fn header_fields() -> Fields {
    vec![Field::new("name", DataType::Utf8, false), Field::new("value", DataType::Binary, false)].into()
}

pub(crate) fn header() -> Field {
    Field::new("element", DataType::Struct(header_fields()), false)
}

/// The hash of all that decides a column's values.
pub(crate) fn fingerprint(column: &Column) -> u32 {
    xxh3_64(column.definition().as_bytes()) as u32
}
