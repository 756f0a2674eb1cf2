//! MessagePack: values one after another, where an array stands for its items. Nothing is allocated for a
//! length that the input only claims.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rmp::Marker;
use stylus::Timestamp;
use stylus::codec::timestamp::rfc3339;

use super::{Ending, Syntax};
use crate::Error;
use crate::limits::DEPTH;
use crate::piece::{Sink, write_string};

const TIMESTAMP_TYPE: u8 = 0xff;

#[derive(Default)]
pub(crate) struct MessagePack {
    /// The marker and the size that are being read.
    header: Vec<u8>,
    /// The bytes that the last header announced, and that are still to come.
    payload: u64,
    /// The values that the present record still needs.
    pending: u64,
    /// The records that the outer array still has.
    items: u64,
    /// The unit that was scanned last is an outer array's header.
    is_gap: bool,
    is_broken: bool,
}

/// What follows a marker and its size.
#[derive(Clone, Copy, PartialEq)]
enum Body {
    Nothing,
    Text,
    Binary,
    /// A type, and then as many bytes as the size.
    Extension,
    Array,
    Map,
}

/// The kind of body, the bytes after the marker that hold a size or a number, and the size if there are none.
fn layout(marker: u8) -> (Body, usize, u8) {
    use Marker as M;
    match M::from_u8(marker) {
        M::FixPos(_) | M::FixNeg(_) | M::Null | M::True | M::False | M::Reserved => (Body::Nothing, 0, 0),
        M::U8 | M::I8 => (Body::Nothing, 1, 0),
        M::U16 | M::I16 => (Body::Nothing, 2, 0),
        M::U32 | M::I32 | M::F32 => (Body::Nothing, 4, 0),
        M::U64 | M::I64 | M::F64 => (Body::Nothing, 8, 0),
        M::FixStr(size) => (Body::Text, 0, size),
        M::Str8 | M::Str16 | M::Str32 => (Body::Text, 1 << (marker - 0xd9), 0),
        M::Bin8 | M::Bin16 | M::Bin32 => (Body::Binary, 1 << (marker - 0xc4), 0),
        M::Ext8 | M::Ext16 | M::Ext32 => (Body::Extension, 1 << (marker - 0xc7), 0),
        M::FixExt1 | M::FixExt2 | M::FixExt4 | M::FixExt8 | M::FixExt16 => (Body::Extension, 0, 1 << (marker - 0xd4)),
        M::FixArray(size) => (Body::Array, 0, size),
        M::Array16 | M::Array32 => (Body::Array, 2 << (marker - 0xdc), 0),
        M::FixMap(size) => (Body::Map, 0, size),
        M::Map16 | M::Map32 => (Body::Map, 2 << (marker - 0xde), 0),
    }
}

/// The header at the start of `bytes`, if it is whole: its body, its size or number, and what follows it.
fn header(bytes: &[u8]) -> Option<(Body, u64, &[u8])> {
    let (&marker, rest) = bytes.split_first()?;
    let (body, width, size) = layout(marker);
    let (digits, rest) = rest.split_at_checked(width)?;
    Some((body, if width == 0 { size.into() } else { big_endian(digits) }, rest))
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

impl Syntax for MessagePack {
    fn scan(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        self.is_gap = false;
        while at < bytes.len() {
            if self.payload > 0 {
                let taken = self.payload.min((bytes.len() - at) as u64);
                self.payload -= taken;
                at += taken as usize;
            } else {
                self.header.push(bytes[at]);
                at += 1;
                let Some((body, size, _)) = header(&self.header) else { continue };
                self.is_broken = Marker::from_u8(self.header[0]) == Marker::Reserved;
                self.header.clear();
                self.is_gap = body == Body::Array && self.pending == 0 && self.items == 0;
                let others = self.pending.saturating_sub(1);
                (self.pending, self.payload) = match body {
                    _ if self.is_broken => (0, 0),
                    Body::Array if self.is_gap => {
                        self.items = size;
                        return Some(at);
                    }
                    Body::Array => (others.saturating_add(size), 0),
                    Body::Map => (others.saturating_add(2 * size), 0),
                    Body::Text | Body::Binary => (others, size),
                    Body::Extension => (others, size + 1),
                    Body::Nothing => (others, 0),
                };
            }
            if self.pending == 0 && self.payload == 0 {
                self.items = self.items.saturating_sub(1);
                return Some(at);
            }
        }
        None
    }

    fn lines(&self, _: &[u8], is_last: bool) -> u64 {
        (is_last && !self.is_gap).into()
    }

    fn convert(&mut self, mut unit: &[u8], sink: &mut Sink) -> Result<(), Error> {
        if self.is_broken {
            return Err(Error::failure(sink.line, "this record is not MessagePack, so the next cannot be found"));
        }
        if !self.is_gap && write(&mut unit, DEPTH, sink.out()).is_none() {
            sink.leave_out(&format!("the record is nested over {DEPTH} deep, or has a list or a map for a key"));
        }
        Ok(())
    }

    fn ending(&self, rest: &[u8]) -> Ending {
        if rest.is_empty() && self.items == 0 { Ending::Nothing } else { Ending::Cut("this record is cut short") }
    }
}

/// Moves the value at the start of `bytes` to `out`, as JSON. It may have lists and maps `depth` deep.
fn write(bytes: &mut &[u8], depth: usize, out: &mut Vec<u8>) -> Option<()> {
    let marker = Marker::from_u8(*bytes.first()?);
    let (body, size, rest) = header(bytes)?;
    *bytes = rest;
    let mut take = |size: u64| bytes.split_off(..usize::try_from(size).ok()?);
    match body {
        Body::Nothing => write_plain(marker, size, out).ok()?,
        Body::Text => write_string(take(size)?, out),
        Body::Binary => write_string(STANDARD.encode(take(size)?).as_bytes(), out),
        Body::Extension => {
            let (&kind, data) = take(size + 1)?.split_first()?;
            let time = (kind == TIMESTAMP_TYPE).then(|| timestamp(data)).flatten();
            write_string(time.unwrap_or_else(|| STANDARD.encode(data)).as_bytes(), out);
        }
        Body::Array | Body::Map => {
            let depth = depth.checked_sub(1)?;
            out.push(if body == Body::Map { b'{' } else { b'[' });
            for index in 0..size {
                out.extend((index > 0).then_some(b','));
                if body == Body::Map {
                    write_key(bytes, out)?;
                }
                write(bytes, depth, out)?;
            }
            out.push(if body == Body::Map { b'}' } else { b']' });
        }
    }
    Some(())
}

fn write_key(bytes: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    write(bytes, 0, out)?;
    if out.get(start) != Some(&b'"') {
        out.insert(start, b'"');
        out.push(b'"');
    }
    out.push(b':');
    Some(())
}

/// A float that JSON cannot hold becomes text, so that it is rejected and not taken for null.
fn write_plain(marker: Marker, bits: u64, out: &mut Vec<u8>) -> serde_json::Result<()> {
    use serde_json::to_writer as put;
    let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits));
    match marker {
        Marker::True | Marker::False => put(out, &(marker == Marker::True)),
        Marker::FixPos(number) => put(out, &number),
        Marker::FixNeg(number) => put(out, &number),
        Marker::U8 | Marker::U16 | Marker::U32 | Marker::U64 => put(out, &bits),
        Marker::I8 => put(out, &(bits as i8)),
        Marker::I16 => put(out, &(bits as i16)),
        Marker::I32 => put(out, &(bits as i32)),
        Marker::I64 => put(out, &bits.cast_signed()),
        Marker::F32 if single.is_finite() => put(out, &single),
        Marker::F64 if double.is_finite() => put(out, &double),
        Marker::F32 => put(out, &single.to_string()),
        Marker::F64 => put(out, &double.to_string()),
        _ => put(out, &()),
    }
}

fn timestamp(data: &[u8]) -> Option<String> {
    let (nanos, seconds) = match data.len() {
        4 => (0, big_endian(data)),
        8 => (big_endian(data) >> 34, big_endian(data) & ((1 << 34) - 1)),
        12 => (big_endian(&data[..4]), big_endian(&data[4..])),
        _ => return None,
    };
    rfc3339(Timestamp(seconds.cast_signed().checked_mul(1_000_000)?.checked_add(nanos.cast_signed() / 1_000)?))
}
