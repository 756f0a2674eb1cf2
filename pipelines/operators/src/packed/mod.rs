//! Rows as bytes, one at a time: the form of keys, and of rows in the state. It is a stored format.
//!
//! Each value is a byte, 0 for null and else 1 followed by:
//!
//! | Type | Bytes |
//! | --- | --- |
//! | number, time | as Arrow holds it, little-endian |
//! | bool | 0 or 1 |
//! | text, binary | a 4-byte length, then the bytes |
//! | list | a 4-byte count, then the values |
//! | struct | the values |

mod order;
mod unpack;

use arrow::array::{Array, ArrayData, ArrayRef, LargeBinaryArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::util::bit_util::get_bit;
pub use order::{Order, sort_keys};
use stylus::{Error, Result};
pub use unpack::unpack;

/// Rows as bytes.
pub type Packed = LargeBinaryArray;

/// Whether values of this type can be packed.
pub fn is_packable(data_type: &DataType) -> bool {
    match &plain(data_type) {
        DataType::Null | DataType::Boolean | DataType::Utf8 | DataType::Binary => true,
        DataType::List(item) => plain(item.data_type()) == *item.data_type() && is_packable(item.data_type()),
        DataType::Struct(fields) => {
            fields.iter().all(|it| plain(it.data_type()) == *it.data_type() && is_packable(it.data_type()))
        }
        other => other.is_primitive(),
    }
}

/// Arrow has several layouts for text and for lists. They are packed alike.
fn plain(data_type: &DataType) -> DataType {
    match data_type {
        DataType::LargeUtf8 | DataType::Utf8View => DataType::Utf8,
        DataType::LargeBinary | DataType::BinaryView => DataType::Binary,
        DataType::LargeList(item) => DataType::List(item.clone()),
        other => other.clone(),
    }
}

/// The first `rows` rows of `columns`, of which there may be none.
pub fn pack(columns: &[ArrayRef], rows: usize) -> Result<Packed> {
    let data = columns.iter().map(|it| Ok(cast(it, &plain(it.data_type()))?.to_data())).collect::<Result<Vec<_>>>()?;
    let columns = data.iter().map(Column::of).collect::<Result<Vec<_>>>()?;
    Ok(build(rows, |row, out| columns.iter().for_each(|column| column.write(row, out))))
}

/// A row of `columns` nulls.
pub(super) fn nulls(columns: usize) -> Vec<u8> {
    vec![0; columns]
}

#[inline]
fn build(rows: usize, mut write: impl FnMut(usize, &mut Vec<u8>)) -> Packed {
    let mut bytes = Vec::with_capacity(rows * 16);
    let mut ends = Vec::with_capacity(rows + 1);
    ends.push(0);
    for row in 0..rows {
        write(row, &mut bytes);
        ends.push(bytes.len() as i64);
    }
    Packed::new(OffsetBuffer::new(ends.into()), bytes.into(), None)
}

struct Column<'a> {
    nulls: Option<&'a NullBuffer>,
    values: Values<'a>,
}

enum Values<'a> {
    Null,
    /// With the first bit's place.
    Bool(&'a [u8], usize),
    /// The usual width, for which a copy needs no call.
    Eight(&'a [[u8; 8]]),
    /// With the width.
    Fixed(&'a [u8], usize),
    /// -0 is packed as 0, so that they are one key.
    Float(&'a [f64]),
    Bytes(&'a [i32], &'a [u8]),
    List(&'a [i32], Box<Column<'a>>),
    Struct(Vec<Column<'a>>),
}

impl<'a> Column<'a> {
    fn of(data: &'a ArrayData) -> Result<Self> {
        let values = match (data.data_type(), data.data_type().primitive_width()) {
            (DataType::Null, _) => Values::Null,
            (DataType::Float64, _) => Values::Float(data.buffer(0)),
            (DataType::Boolean, _) => Values::Bool(&data.buffers()[0], data.offset()),
            (DataType::Utf8 | DataType::Binary, _) => Values::Bytes(data.buffer(0), &data.buffers()[1]),
            (DataType::List(_), _) => Values::List(data.buffer(0), Box::new(Self::of(&data.child_data()[0])?)),
            (DataType::Struct(_), _) => Values::Struct(data.child_data().iter().map(Self::of).collect::<Result<_>>()?),
            (_, Some(8)) => Values::Eight(&data.buffers()[0].as_chunks().0[data.offset()..]),
            (_, Some(width)) => Values::Fixed(&data.buffers()[0][data.offset() * width..], width),
            (other, None) => {
                return Err(Error::Refused(format!("a value of type {other} cannot be kept in the state")));
            }
        };
        Ok(Self { nulls: data.nulls(), values })
    }

    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>) {
        match self.values {
            _ if self.nulls.is_some_and(|nulls| nulls.is_null(row)) => out.push(0),
            Values::Eight(values) => {
                let [a, b, c, d, e, f, g, h] = values[row];
                out.extend_from_slice(&[1, a, b, c, d, e, f, g, h]);
            }
            Values::Bytes(ends, bytes) => {
                let [a, b, c, d] = (ends[row + 1] - ends[row]).to_le_bytes();
                out.extend_from_slice(&[1, a, b, c, d]);
                out.extend_from_slice(&bytes[ends[row] as usize..ends[row + 1] as usize]);
            }
            _ => self.write_rare(row, out),
        }
    }

    fn write_rare(&self, row: usize, out: &mut Vec<u8>) {
        out.push(u8::from(!matches!(self.values, Values::Null)));
        match &self.values {
            Values::Null | Values::Eight(_) | Values::Bytes(..) => {}
            Values::Bool(bits, first) => out.push(u8::from(get_bit(bits, first + row))),
            Values::Fixed(bytes, width) => out.extend_from_slice(&bytes[row * width..][..*width]),
            Values::Float(values) => out.extend_from_slice(&(values[row] + 0.0).to_le_bytes()),
            Values::List(ends, items) => {
                out.extend_from_slice(&(ends[row + 1] - ends[row]).to_le_bytes());
                (ends[row]..ends[row + 1]).for_each(|item| items.write(item as usize, out));
            }
            Values::Struct(fields) => fields.iter().for_each(|field| field.write(row, out)),
        }
    }
}
