//! Rows into JSON records.

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{Float64Type, Int64Type, TimestampMicrosecondType};

use super::minute::Minute;
use super::scan;
use crate::schema::{Column, Kind};
use crate::{Error, Result, Timestamp};

/// Writes the rows of one batch.
pub(crate) struct Encoder<'a> {
    fields: Vec<Field<'a>>,
}

struct Field<'a> {
    name: &'a str,
    /// `"name":`, after a comma unless it is first.
    prefix: Vec<u8>,
    nulls: Option<&'a NullBuffer>,
    values: Values<'a>,
}

enum Values<'a> {
    Text(&'a StringArray),
    Json(&'a StringArray),
    Int(&'a [i64]),
    Float(&'a [f64]),
    Bool(&'a BooleanArray),
    Time(&'a [i64], Minute),
}

impl<'a> Encoder<'a> {
    pub(crate) fn new(columns: &'a [Column], batch: &'a RecordBatch) -> Result<Self> {
        let types = batch.columns().iter().map(|array| array.data_type().clone());
        if !types.eq(columns.iter().map(|column| column.kind.data_type())) {
            return Err(Error::Refused(format!(
                "the processor emitted other columns than declared: {}",
                batch.schema()
            )));
        }
        let mut fields = Vec::with_capacity(columns.len());
        for (column, array) in columns.iter().zip(batch.columns()) {
            let mut prefix = if fields.is_empty() { Vec::new() } else { vec![b','] };
            write_json(column.name.as_str(), &mut prefix);
            prefix.push(b':');
            let values = match column.kind {
                Kind::Text => Values::Text(array.as_string()),
                Kind::Json => Values::Json(array.as_string()),
                Kind::Int => Values::Int(array.as_primitive::<Int64Type>().values()),
                Kind::Float => Values::Float(array.as_primitive::<Float64Type>().values()),
                Kind::Bool => Values::Bool(array.as_boolean()),
                Kind::Timestamp => {
                    Values::Time(array.as_primitive::<TimestampMicrosecondType>().values(), Minute::new())
                }
            };
            fields.push(Field { name: &column.name, prefix, nulls: array.nulls(), values });
        }
        Ok(Self { fields })
    }

    /// Replaces `out` with one row. A value that JSON cannot hold is written as null, and is the error.
    pub(crate) fn encode(&mut self, row: usize, out: &mut Vec<u8>) -> Result<(), String> {
        let mut outcome = Ok(());
        out.clear();
        out.push(b'{');
        for field in &mut self.fields {
            out.extend_from_slice(&field.prefix);
            if field.nulls.is_some_and(|nulls| nulls.is_null(row)) {
                out.extend_from_slice(b"null");
            } else if let Err(fault) = field.values.write(row, out) {
                out.extend_from_slice(b"null");
                outcome = Err(format!("column `{}` is {fault}", field.name));
            }
        }
        out.push(b'}');
        outcome
    }
}

impl Values<'_> {
    #[inline]
    fn write(&mut self, row: usize, out: &mut Vec<u8>) -> Result<(), &'static str> {
        match self {
            Self::Text(values) => write_text(values, row, out),
            Self::Json(values) => out.extend_from_slice(values.value(row).as_bytes()),
            Self::Int(values) => out.extend_from_slice(itoa::Buffer::new().format(values[row]).as_bytes()),
            Self::Float(values) if values[row].is_finite() => write_json(&values[row], out),
            Self::Float(_) => return Err("not a finite number, as after a division by zero"),
            Self::Bool(values) => write_json(&values.value(row), out),
            Self::Time(values, minute) => {
                out.push(b'"');
                if minute.write(Timestamp(values[row]), out).is_none() {
                    out.pop();
                    return Err("a time outside the years 1 to 9999");
                }
                out.push(b'"');
            }
        }
        Ok(())
    }
}

#[inline]
fn write_text(values: &StringArray, row: usize, out: &mut Vec<u8>) {
    let [start, end] = [row, row + 1].map(|at| values.value_offsets()[at] as usize);
    let bytes = &values.value_data()[..end];
    if scan::plain_end(bytes, start) < end {
        return write_json(values.value(row), out);
    }
    out.push(b'"');
    out.extend_from_slice(&bytes[start..]);
    out.push(b'"');
}

/// For values whose serialising cannot fail, as writing to memory cannot.
#[inline]
pub(crate) fn write_json(value: &(impl serde::Serialize + ?Sized), out: &mut Vec<u8>) {
    let _ = serde_json::to_writer(out, value);
}
