//! Message sets, the formats 0 and 1 that go with versions 0 to 2 of a produce request, rewritten as a batch.
//!
//! ```text
//! offset i64, size i32, CRC-32 of the rest u32, format i8, attributes i8, time i64 (format 1), key, value
//! ```
//!
//! A key or a value is a length, -1 for null, and the bytes. The value of a compressed message is another set.

use std::io;

use bytes::Buf;
use stylus_client::batch::header::{self, CODEC, Header, RecordTime};

use super::inflate::inflate;
use crate::limits::BATCH_BYTES;
use crate::wire::invalid;

/// A set and its batch are in memory together, and a record is never larger than its message.
const SET_BYTES: usize = BATCH_BYTES / 4;

struct Message<'a> {
    codec: u16,
    time: RecordTime,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
}

struct Rewrite {
    batch: Vec<u8>,
    header: Header,
}

/// `None` if a message is malformed or fails its checksum. The header's latest time is left unset.
pub fn convert(mut set: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let unset = RecordTime::UNSET;
    let header = Header { attributes: 0, first_time: unset, latest: unset, sender: None, records: 0 };
    let mut rewrite = Rewrite { batch: vec![0; header::BYTES], header };
    let mut allowance = SET_BYTES;
    while !set.is_empty() {
        let Some(message) = take_message(&mut set) else { return Ok(None) };
        if message.codec == 0 {
            rewrite.push(&message)?;
            continue;
        }
        let mut inner = Vec::new();
        inflate(message.codec, message.value.unwrap_or_default(), &mut inner, allowance)?;
        allowance -= inner.len();
        let mut inner = inner.as_slice();
        while !inner.is_empty() {
            let Some(message) = take_message(&mut inner).filter(|message| message.codec == 0) else { return Ok(None) };
            rewrite.push(&message)?;
        }
    }
    rewrite.header.seal(&mut rewrite.batch);
    rewrite.batch.shrink_to_fit();
    Ok(Some(rewrite.batch))
}

fn take_message<'a>(set: &mut &'a [u8]) -> Option<Message<'a>> {
    let _offset = set.try_get_i64().ok()?;
    let mut rest = take_bytes(set)??;
    let expected = rest.try_get_u32().ok()?;
    let mut crc = flate2::Crc::new();
    crc.update(rest);
    let (format, attributes) = (rest.try_get_u8().ok()?, rest.try_get_u8().ok()?);
    let time = if format == 0 { RecordTime::UNSET } else { RecordTime(rest.try_get_i64().ok()?) };
    let (key, value) = (take_bytes(&mut rest)?, take_bytes(&mut rest)?);
    let is_sound = crc.sum() == expected && format <= 1 && rest.is_empty();
    is_sound.then_some(Message { codec: u16::from(attributes) & CODEC, time, key, value })
}

/// The inner `None` is null; the outer is malformed.
fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match bytes.try_get_i32().ok()? {
        -1 => Some(None),
        length => bytes.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

impl Rewrite {
    fn push(&mut self, Message { time, key, value, .. }: &Message) -> io::Result<()> {
        if self.header.records == 0 {
            self.header.first_time = *time;
        }
        let mut record = vec![0];
        put_varint(&mut record, time.0.wrapping_sub(self.header.first_time.0));
        put_varint(&mut record, self.header.records.into());
        for bytes in [key, value] {
            put_varint(&mut record, bytes.map_or(-1, |bytes| bytes.len() as i64));
            record.extend_from_slice(bytes.unwrap_or_default());
        }
        put_varint(&mut record, 0);
        put_varint(&mut self.batch, record.len() as i64);
        if self.batch.len() + record.len() > BATCH_BYTES {
            return Err(invalid(format!("it holds more than {BATCH_BYTES} bytes")));
        }
        self.batch.extend_from_slice(&record);
        self.header.records += 1;
        Ok(())
    }
}

fn put_varint(out: &mut Vec<u8>, number: i64) {
    let mut rest = ((number << 1) ^ (number >> 63)).cast_unsigned();
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}
