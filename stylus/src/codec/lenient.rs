//! JSON records into columns, for readers that set nothing aside: every record gives a row.

use arrow::array::{ArrayRef, StringArray, StringBuilder};

use super::decode::{Fault, read_record};
use super::field::Field;
use super::shape::Shape;
use crate::Result;
use crate::schema::Column;

/// One row for each record.
pub struct Rows {
    /// Null where a value is absent or does not fit its type, and wherever a record is not a JSON object.
    pub columns: Vec<ArrayRef>,
    /// Why a node that read all these columns would reject the record as malformed; otherwise null.
    pub errors: StringArray,
}

/// Reads `records` as nodes do. The column called `time`, if there is one, must not be missing.
pub fn decode<'a>(columns: &[Column], time: Option<&str>, records: impl Iterator<Item = &'a [u8]>) -> Result<Rows> {
    let rows = records.size_hint().0;
    let mut fields: Vec<_> = columns.iter().map(|column| Field::new(column, rows)).collect();
    let time = columns.iter().position(|column| Some(column.name.as_str()) == time);
    let (mut errors, mut shape) = (StringBuilder::with_capacity(rows, 0), Shape::default());
    for record in records {
        fields.iter_mut().for_each(Field::start_row);
        errors.append_option(match read_record(record, &mut shape, &mut fields, None) {
            Ok(()) => time.map(|index| &fields[index]).filter(|field| field.time().is_none()).map(Field::missing_time),
            Err(Fault::WrongType(detail)) => Some(detail),
            Err(Fault::NotAnObject(detail)) => {
                fields.iter_mut().for_each(Field::clear);
                Some(detail)
            }
        });
    }
    Ok(Rows { columns: fields.into_iter().map(Field::finish).collect::<Result<_>>()?, errors: errors.finish() })
}
