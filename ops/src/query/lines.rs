//! A query's rows as JSON Lines.

use std::sync::Arc;

use anyhow::Context;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::json::writer::{EncoderOptions, make_encoder};
use datafusion::common::DFSchema;
use stylus::schema::UTC;

pub(super) struct Lines {
    /// Each as JSON text.
    names: Vec<String>,
    is_json: Vec<bool>,
}

impl Lines {
    /// Columns of the same name are told apart by their streams.
    pub(super) fn new(schema: &DFSchema, is_json: Vec<bool>) -> Self {
        let columns = schema.columns();
        let name = |column: &datafusion::common::Column| {
            let is_shared = columns.iter().filter(|other| other.name == column.name).count() > 1;
            serde_json::Value::from(if is_shared { column.flat_name() } else { column.name.clone() }).to_string()
        };
        Self { names: columns.iter().map(name).collect(), is_json }
    }

    pub(super) fn of(&self, rows: &RecordBatch) -> anyhow::Result<Vec<u8>> {
        let mut columns = Vec::new();
        for column in rows.columns() {
            let column = match column.data_type() {
                DataType::Timestamp(unit, None) => cast(column, &DataType::Timestamp(*unit, Some(UTC.into())))?,
                _ => column.clone(),
            };
            columns.push((Arc::new(Field::new("", column.data_type().clone(), true)), column));
        }
        let (options, mut cells) = (EncoderOptions::default().with_explicit_nulls(true), Vec::new());
        for (((field, column), name), is_json) in columns.iter().zip(&self.names).zip(&self.is_json) {
            let encoder = make_encoder(field, column, &options).with_context(|| format!("cannot print {name}"))?;
            cells.push((name, column.as_string_opt::<i32>().filter(|_| *is_json), encoder));
        }
        let mut lines = Vec::new();
        for row in 0..rows.num_rows() {
            lines.push(b'{');
            for (index, (name, json, encoder)) in cells.iter_mut().enumerate() {
                lines.extend((index > 0).then_some(b','));
                lines.extend_from_slice(name.as_bytes());
                lines.push(b':');
                match json {
                    _ if encoder.is_null(row) => lines.extend_from_slice(b"null"),
                    // In JSON, a raw newline can only be white space.
                    Some(json) => lines.extend(json.value(row).bytes().map(|it| if it == b'\n' { b' ' } else { it })),
                    None => encoder.encode(row, &mut lines),
                }
            }
            lines.extend_from_slice(b"}\n");
        }
        Ok(lines)
    }
}
