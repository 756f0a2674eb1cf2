//! The columns of a stream.

use std::fmt;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};

use crate::codec::timestamp::Spelling;

/// The zone of every timestamp column.
pub const UTC: &str = "+00:00";

/// A named, typed field of a stream's records.
#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    /// The field's name, case and all.
    pub name: String,
    /// Its type.
    pub kind: Kind,
    /// How a timestamp is written in the input.
    pub spelling: Spelling,
}

/// A column's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// UTF-8.
    Text,
    /// 64 bits, signed.
    Int,
    /// 64 bits, finite.
    Float,
    /// True or false.
    Bool,
    /// Microseconds, in UTC.
    Timestamp,
    /// Any JSON value, held as its text.
    Json,
}

impl Column {
    /// A column with the default spelling.
    pub fn new(name: impl Into<String>, kind: Kind) -> Self {
        Self { name: name.into(), kind, spelling: Spelling::default() }
    }

    /// All that decides its values. Journals and archives hold hashes of this, so the wording is fixed.
    pub fn definition(&self) -> String {
        let Self { name, kind, spelling } = self;
        let mut text = format!("{name} {kind}");
        text.extend(spelling.format.iter().map(|format| format!(" format {format}")));
        text.extend(spelling.zone.map(|zone| format!(" zone {}", zone.name())));
        text.extend(spelling.unit.map(|unit| format!(" unit {}", unit as u8)));
        text
    }
}

impl Kind {
    /// Every type.
    pub const ALL: [Self; 6] = [Self::Text, Self::Int, Self::Float, Self::Bool, Self::Timestamp, Self::Json];

    /// The word for it in a pipeline file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Int => "int",
            Self::Float => "float",
            Self::Bool => "bool",
            Self::Timestamp => "timestamp",
            Self::Json => "json",
        }
    }

    /// How processors see it.
    pub fn data_type(self) -> DataType {
        match self {
            Self::Text | Self::Json => DataType::Utf8,
            Self::Int => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Bool => DataType::Boolean,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The Arrow schema of batches with these columns.
pub fn arrow_schema(columns: &[Column]) -> Schema {
    Schema::new(
        columns.iter().map(|column| Field::new(&column.name, column.kind.data_type(), true)).collect::<Vec<_>>(),
    )
}
