//! `ORDER BY` as bytes that sort as the rows should. They are stored, which Arrow's row format is not
//! stable enough for.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringArray};
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimestampMicrosecondType};
use stylus::Result;

use super::{Packed, build};

const SIGN: u64 = 1 << 63;

/// The direction of one column.
#[derive(Clone, Copy, Debug)]
pub struct Order {
    pub is_descending: bool,
    pub nulls_first: bool,
}

/// The sort key of each of `rows` rows. Each column has one of the types that streams have.
pub fn sort_keys(columns: &[ArrayRef], orders: &[Order], rows: usize) -> Result<Packed> {
    let columns: Vec<_> = columns.iter().map(|column| (column.nulls(), Values::of(column))).collect();
    Ok(build(rows, |row, out| {
        for ((nulls, values), order) in columns.iter().zip(orders) {
            let is_null = nulls.is_some_and(|nulls| nulls.is_null(row));
            out.push(u8::from(is_null != order.nulls_first));
            if !is_null {
                values.write(row, if order.is_descending { u64::MAX } else { 0 }, out);
            }
        }
    }))
}

enum Values<'a> {
    Bool(&'a BooleanArray),
    Int(&'a [i64]),
    Float(&'a [f64]),
    Text(&'a StringArray),
}

impl<'a> Values<'a> {
    fn of(column: &'a ArrayRef) -> Self {
        match column.data_type() {
            DataType::Boolean => Self::Bool(column.as_boolean()),
            DataType::Int64 => Self::Int(column.as_primitive::<Int64Type>().values()),
            DataType::Timestamp(..) => Self::Int(column.as_primitive::<TimestampMicrosecondType>().values()),
            DataType::Float64 => Self::Float(column.as_primitive::<Float64Type>().values()),
            _ => Self::Text(column.as_string()),
        }
    }

    /// Bytes that ascend with the value, with the bits of `flip` inverted.
    #[inline]
    fn write(&self, row: usize, flip: u64, out: &mut Vec<u8>) {
        match self {
            Self::Bool(values) => out.push(u8::from(values.value(row)) ^ flip as u8),
            Self::Int(values) => out.extend_from_slice(&(values[row].cast_unsigned() ^ SIGN ^ flip).to_be_bytes()),
            Self::Float(values) => {
                let bits = (values[row] + 0.0).to_bits();
                out.extend_from_slice(&((if bits & SIGN == 0 { bits ^ SIGN } else { !bits }) ^ flip).to_be_bytes());
            }
            // UTF-8 has no byte 255, so adding one frees 0 to mark the end.
            Self::Text(values) => {
                out.extend(values.value(row).bytes().map(|byte| byte + 1).chain([0]).map(|byte| byte ^ flip as u8));
            }
        }
    }
}
