//! `ORDER BY` as bytes that sort as the rows should. They are stored, which Arrow's row format is not
//! stable enough for.

use arrow::array::{Array, ArrayRef, AsArray};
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
    Ok(build(rows, |row, out| {
        for (column, order) in columns.iter().zip(orders) {
            out.push(u8::from(column.is_null(row) != order.nulls_first));
            if column.is_valid(row) {
                let start = out.len();
                ascending(column, row, out);
                if order.is_descending {
                    out[start..].iter_mut().for_each(|byte| *byte = !*byte);
                }
            }
        }
    }))
}

fn ascending(column: &ArrayRef, row: usize, out: &mut Vec<u8>) {
    let int = |value: i64| (value.cast_unsigned() ^ SIGN).to_be_bytes();
    match column.data_type() {
        DataType::Boolean => out.push(u8::from(column.as_boolean().value(row))),
        DataType::Int64 => out.extend(int(column.as_primitive::<Int64Type>().value(row))),
        DataType::Timestamp(..) => out.extend(int(column.as_primitive::<TimestampMicrosecondType>().value(row))),
        DataType::Float64 => {
            let bits = (column.as_primitive::<Float64Type>().value(row) + 0.0).to_bits();
            out.extend((if bits & SIGN == 0 { bits ^ SIGN } else { !bits }).to_be_bytes());
        }
        // UTF-8 has no byte 255, so adding one frees 0 to mark the end.
        _ => out.extend(column.as_string::<i32>().value(row).bytes().map(|byte| byte + 1).chain([0])),
    }
}
