//! A decoded column's values, as JSON with no raw tab or newline. Arrow's own writer makes null of NaN, refuses
//! a map whose keys are not text, and has no bound on a row.

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{self as types, DataType, DecimalType, TimeUnit};
use arrow::util::display::array_value_to_string;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use stylus::Timestamp;
use stylus::codec::timestamp::rfc3339;

use super::shape::{Meaning, Shape};
use crate::cell::is_json;
use crate::limits::RECORD_BYTES;
use crate::piece::write_string;

const DAY_MICROS: i64 = 86_400_000_000;

/// Appends the value of a row to its line.
pub(super) type Writer = Box<dyn Fn(usize, &mut Vec<u8>)>;

pub(super) fn writer(array: &ArrayRef, shape: &Shape) -> Writer {
    let (nulls, write) = (array.logical_nulls(), present(array, shape));
    Box::new(move |row, out| match &nulls {
        // Such a line is left out whatever else it holds.
        _ if out.len() > RECORD_BYTES => {}
        Some(nulls) if nulls.is_null(row) => out.extend_from_slice(b"null"),
        _ => write(row, out),
    })
}

fn present(array: &ArrayRef, shape: &Shape) -> Writer {
    let meaning = shape.meaning;
    match (array.data_type(), &shape.children[..]) {
        (DataType::Boolean, _) => each(array.as_boolean(), |array, row, out| put(array.value(row), out)),
        (DataType::Int8, _) => primitive::<types::Int8Type>(array, put),
        (DataType::Int16, _) => primitive::<types::Int16Type>(array, put),
        (DataType::Int32, _) => primitive::<types::Int32Type>(array, put),
        (DataType::Int64, _) => primitive::<types::Int64Type>(array, put),
        (DataType::UInt8, _) => primitive::<types::UInt8Type>(array, put),
        (DataType::UInt16, _) => primitive::<types::UInt16Type>(array, put),
        (DataType::UInt32, _) => primitive::<types::UInt32Type>(array, put),
        (DataType::UInt64, _) => primitive::<types::UInt64Type>(array, put),
        (DataType::Float16, _) => primitive::<types::Float16Type>(array, |half, out| float(half.to_f32(), out)),
        (DataType::Float32, _) => primitive::<types::Float32Type>(array, float),
        (DataType::Float64, _) => primitive::<types::Float64Type>(array, float),
        (DataType::Decimal128(..), _) => decimal::<types::Decimal128Type>(array),
        (DataType::Decimal256(..), _) => decimal::<types::Decimal256Type>(array),
        (DataType::Date32, _) => primitive::<types::Date32Type>(array, |days, out| {
            time(i64::from(days).saturating_mul(DAY_MICROS), "T00:00:00Z", out);
        }),
        (DataType::Timestamp(unit, zone), _) => timestamp(array, *unit, zone.is_some()),
        (DataType::Utf8View, _) => each(array.as_string_view(), move |array, row, out| {
            text(array.value(row).as_bytes(), meaning, out);
        }),
        (DataType::BinaryView, _) => {
            each(array.as_binary_view(), move |array, row, out| binary(array.value(row), meaning, out))
        }
        (DataType::FixedSizeBinary(_), _) => {
            each(array.as_fixed_size_binary(), move |array, row, out| binary(array.value(row), meaning, out))
        }
        (DataType::List(_), [item]) => {
            let list = array.as_list::<i32>();
            items(list.offsets(), *b"[]", writer(list.values(), item))
        }
        (DataType::Map(..), [entry]) if entry.children.len() == 2 => {
            let map = array.as_map();
            let (key, value) = (writer(map.keys(), &entry.children[0]), writer(map.values(), &entry.children[1]));
            items(map.offsets(), *b"{}", Box::new(move |row, out| member(&key, &value, row, out)))
        }
        (DataType::Struct(_), children) => object(array.as_struct().columns(), children),
        // A time of day.
        _ => each(array, |array, row, out| {
            write_string(array_value_to_string(array.as_ref(), row).unwrap_or_default().as_bytes(), out);
        }),
    }
}

fn each<A: Clone + 'static>(array: &A, write: impl Fn(&A, usize, &mut Vec<u8>) + 'static) -> Writer {
    let array = array.clone();
    Box::new(move |row, out| write(&array, row, out))
}

fn primitive<T: ArrowPrimitiveType>(array: &ArrayRef, write: impl Fn(T::Native, &mut Vec<u8>) + 'static) -> Writer {
    each(array.as_primitive::<T>(), move |array, row, out| write(array.value(row), out))
}

fn decimal<T: DecimalType>(array: &ArrayRef) -> Writer {
    each(array.as_primitive::<T>(), |array, row, out| out.extend_from_slice(array.value_as_string(row).as_bytes()))
}

fn put(value: impl Serialize, out: &mut Vec<u8>) {
    // Neither a number nor a vector can fail.
    let _ = serde_json::to_writer(out, &value);
}

/// One that JSON cannot hold becomes text, so that it is rejected and not taken for null.
fn float(value: impl Serialize + Into<f64> + Copy, out: &mut Vec<u8>) {
    let wide: f64 = value.into();
    if wide.is_finite() { put(value, out) } else { put(wide.to_string(), out) }
}

/// A local time has no `Z`, so that its column's `zone` applies.
fn timestamp(array: &ArrayRef, unit: TimeUnit, is_utc: bool) -> Writer {
    let dropped = if is_utc { "" } else { "Z" };
    let scaled = |times: i64, divisor: i64| {
        move |count: i64, out: &mut Vec<u8>| time(count.saturating_mul(times).div_euclid(divisor), dropped, out)
    };
    match unit {
        TimeUnit::Second => primitive::<types::TimestampSecondType>(array, scaled(1_000_000, 1)),
        TimeUnit::Millisecond => primitive::<types::TimestampMillisecondType>(array, scaled(1_000, 1)),
        TimeUnit::Microsecond => primitive::<types::TimestampMicrosecondType>(array, scaled(1, 1)),
        TimeUnit::Nanosecond => primitive::<types::TimestampNanosecondType>(array, scaled(1, 1_000)),
    }
}

fn time(micros: i64, dropped: &str, out: &mut Vec<u8>) {
    let text = rfc3339(Timestamp(micros)).unwrap_or_else(|| if micros < 0 { "-infinity" } else { "infinity" }.into());
    write_string(text.strip_suffix(dropped).unwrap_or(&text).as_bytes(), out);
}

fn text(bytes: &[u8], meaning: Meaning, out: &mut Vec<u8>) {
    if meaning == Meaning::Json && is_json(bytes) {
        out.extend(bytes.iter().map(|&byte| if byte.is_ascii_whitespace() { b' ' } else { byte }));
    } else {
        write_string(bytes, out);
    }
}

fn binary(bytes: &[u8], meaning: Meaning, out: &mut Vec<u8>) {
    match (meaning, <[u8; 16]>::try_from(bytes)) {
        (Meaning::Text | Meaning::Json, _) => text(bytes, meaning, out),
        (Meaning::Uuid, Ok(bytes)) => {
            let mut digits = format!("{:032x}", u128::from_be_bytes(bytes));
            [20, 16, 12, 8].into_iter().for_each(|at| digits.insert(at, '-'));
            write_string(digits.as_bytes(), out);
        }
        _ => write_string(STANDARD.encode(bytes).as_bytes(), out),
    }
}

fn items(offsets: &OffsetBuffer<i32>, [open, close]: [u8; 2], item: Writer) -> Writer {
    each(offsets, move |offsets, row, out| {
        out.push(open);
        for index in offsets[row] as usize..offsets[row + 1] as usize {
            item(index, out);
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.push(close);
    })
}

fn member(key: &Writer, value: &Writer, row: usize, out: &mut Vec<u8>) {
    let start = out.len();
    key(row, out);
    if out.get(start) != Some(&b'"') {
        let bare = out.split_off(start);
        write_string(&bare, out);
    }
    out.push(b':');
    value(row, out);
}

fn object(arrays: &[ArrayRef], shapes: &[Shape]) -> Writer {
    let members = arrays.iter().zip(shapes).map(|(array, shape)| (shape.field.name().clone(), writer(array, shape)));
    let members: Vec<_> = members.collect();
    Box::new(move |row, out| {
        out.push(b'{');
        for (name, value) in &members {
            write_string(name.as_bytes(), out);
            out.push(b':');
            value(row, out);
            out.push(b',');
        }
        crate::cell::close(out);
    })
}
