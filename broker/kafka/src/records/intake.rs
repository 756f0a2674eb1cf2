//! From what a producer sent for one partition to the batch that is stored: uncompressed, with a header that is true.
//! The records themselves are never rewritten, unless they come in one of the older formats.

use std::io;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use stylus_client::batch::header::{self, CODEC, Header, RecordTime};
use stylus_client::limits::RECORD_BYTES;

use super::inflate::inflate;
use super::legacy;
use crate::fault::Fault;
use crate::limits::BATCH_BYTES;
use crate::wire::invalid;

const VERSION: u8 = 2;
const TRANSACTIONAL: u16 = 0b1_0000;

/// Whether [`take`] may return more bytes than it is given.
pub fn may_grow(sent: &[u8]) -> bool {
    header::version(sent).is_some_and(|version| version < VERSION || Header::read(sent).attributes & CODEC != 0)
}

/// The outer error is for compressed data that no honest client sends. The store checks the records once more.
pub fn take(sent: Bytes) -> io::Result<Result<Bytes, Fault>> {
    let corrupt = || Fault::new(ResponseError::CorruptMessage, "the batch's length or checksum does not match");
    let undecodable = |error| invalid(format!("it sent a batch that cannot be decompressed: {error}"));
    let batch = match header::version(&sent) {
        Some(0 | 1) => match legacy::convert(&sent).map_err(undecodable)? {
            Some(batch) => batch.into(),
            None => return Ok(Err(corrupt())),
        },
        Some(VERSION) if header::is_whole(&sent) => sent,
        _ => return Ok(Err(corrupt())),
    };
    let header = Header::read(&batch);
    if header.attributes & TRANSACTIONAL != 0 {
        return Ok(Err(Fault::no_transactions()));
    }
    if header.attributes & CODEC == 0 {
        return Ok(true_header(header, &batch).map(|it| if it == header { batch } else { sealed(it, batch.to_vec()) }));
    }
    let mut plain = batch[..header::BYTES].to_vec();
    inflate(header.attributes & CODEC, &batch[header::BYTES..], &mut plain, BATCH_BYTES).map_err(undecodable)?;
    plain.shrink_to_fit();
    Ok(true_header(header, &plain).map(|it| sealed(it, plain)))
}

/// Some clients leave the latest time unset, and searches by time go by it. Only the broker may claim a time as its own.
fn true_header(sent: Header, batch: &[u8]) -> Result<Header, Fault> {
    let header = Header { attributes: sent.attributes & !(CODEC | header::APPEND_TIME), ..sent };
    let mut latest = RecordTime::MIN;
    for record in header.outlines(batch) {
        if record.value_bytes > RECORD_BYTES {
            let message = format!("a value has {} bytes, and the limit is {RECORD_BYTES}", record.value_bytes);
            return Err(Fault::new(ResponseError::MessageTooLarge, message));
        }
        latest = latest.max(record.time);
    }
    Ok(Header { latest, ..header })
}

fn sealed(header: Header, mut batch: Vec<u8>) -> Bytes {
    header.seal(&mut batch);
    batch.into()
}
