//! A row of columns as one record, which names its fields and so can wait in state while columns are added.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Float64Type, Int64Type, TimestampMicrosecondType};
use serde::ser::{self, SerializeMap};
use serde::{Serialize, Serializer};
use stylus::schema::{Column, Kind};

use crate::{Result, Time};

/// How records and keys are written for a program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encoding {
    /// For Rust, where parsing JSON could change the last bit of a float. Null fields are left out.
    MessagePack,
    /// On one line.
    Json,
}

/// The first columns of a batch, which the runtime has decoded as they were declared.
pub(super) struct Rows<'a> {
    columns: &'a [Column],
    batch: &'a RecordBatch,
}

struct Row<'a>(&'a Rows<'a>, usize);

struct Cell<'a> {
    column: &'a Column,
    values: &'a ArrayRef,
    row: usize,
}

impl Encoding {
    /// A record or a key as JSON, to be quoted in a reject.
    pub(crate) fn show(self, bytes: &[u8]) -> String {
        let value = (self == Self::MessagePack).then(|| rmp_serde::from_slice::<serde_json::Value>(bytes).ok());
        value.flatten().map_or_else(|| String::from_utf8_lossy(bytes).into_owned(), |value| value.to_string())
    }
}

impl<'a> Rows<'a> {
    pub(super) fn new(columns: &'a [Column], batch: &'a RecordBatch) -> Self {
        Self { columns, batch }
    }

    fn cells(&self, row: usize) -> impl Iterator<Item = Cell<'a>> + Clone {
        self.columns.iter().zip(self.batch.columns()).map(move |(column, values)| Cell { column, values, row })
    }

    pub(super) fn write(&self, row: usize, encoding: Encoding, to: &mut Vec<u8>) -> Result {
        if encoding == Encoding::MessagePack {
            return Ok(rmp_serde::encode::write(to, &Row(self, row))?);
        }
        to.push(b'{');
        for (index, cell) in self.cells(row).enumerate() {
            to.extend((index > 0).then_some(b','));
            serde_json::to_writer(&mut *to, &cell.column.name)?;
            to.push(b':');
            if cell.is_null() {
                to.extend_from_slice(b"null");
            } else if cell.column.kind == Kind::Json {
                // As it was written. A line can break only between its tokens.
                to.extend(cell.text().bytes().filter(|byte| !matches!(byte, b'\n' | b'\r')));
            } else {
                serde_json::to_writer(&mut *to, &cell)?;
            }
        }
        to.push(b'}');
        Ok(())
    }
}

impl Cell<'_> {
    fn is_null(&self) -> bool {
        self.values.is_null(self.row)
    }

    fn text(&self) -> &str {
        self.values.as_string::<i32>().value(self.row)
    }
}

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut cells = self.0.cells(self.1).filter(|cell| !cell.is_null());
        let mut map = to.serialize_map(Some(cells.clone().count()))?;
        cells.try_for_each(|cell| map.serialize_entry(&cell.column.name, &cell))?;
        map.end()
    }
}

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let Self { column, values, row } = *self;
        match column.kind {
            Kind::Text => to.serialize_str(self.text()),
            Kind::Int => to.serialize_i64(values.as_primitive::<Int64Type>().value(row)),
            Kind::Float => to.serialize_f64(values.as_primitive::<Float64Type>().value(row)),
            Kind::Bool => to.serialize_bool(values.as_boolean().value(row)),
            Kind::Timestamp => {
                let micros = values.as_primitive::<TimestampMicrosecondType>().value(row);
                to.serialize_str(&Time::from_micros(micros).to_string())
            }
            Kind::Json => match serde_json::from_str::<serde_json::Value>(self.text()) {
                Ok(value) => value.serialize(to),
                Err(cause) => Err(ser::Error::custom(format!("column `{}`: {cause}", column.name))),
            },
        }
    }
}
