//! A batch as it lies in a segment and as it travels in a fetch: the same bytes, so reading converts nothing.
//!
//! ```text
//!  0 version, 1                                             u8
//!  1 CRC-32C of bytes 5..74                                 u32
//!  5 time of the append                                     i64
//! 13 the batch, with its first offset filled in
//! ```
//!
//! The outer checksum covers the batch's header, which holds the checksum of the records. So a search can trust a
//! length without reading the records, and giving a batch its offset costs the same whatever its size.

use bytes::Bytes;

use super::{Batch, COUNT_AT, LEADER_AT, LENGTH_AT, checksum, field, is_intact};
use crate::{Offset, Timestamp, limits};

const VERSION: u8 = 1;
const CRC_AT: usize = 1;
const APPENDED_AT: usize = 5;

/// How much larger a batch is once stored.
pub const OVERHEAD_BYTES: usize = 13;
/// The bytes that [`Head::read`] needs.
pub const HEAD_BYTES: usize = OVERHEAD_BYTES + super::HEAD_BYTES;

/// What the start of a stored batch says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// The offset of the first record.
    pub offset: Offset,
    /// The number of records.
    pub records: u32,
    /// When the batch was appended.
    pub appended: Timestamp,
    /// The stored size, this head included.
    pub bytes: usize,
}

impl Head {
    /// Reads and verifies the head at the start of `bytes`, or says what is wrong.
    pub fn read(bytes: &[u8]) -> Result<Self, &'static str> {
        let head = bytes.first_chunk::<HEAD_BYTES>().ok_or("a batch is cut short")?;
        if head[0] != VERSION {
            return Err("a batch has an unknown version, perhaps that of a newer release");
        }
        if checksum(&head[APPENDED_AT..]) != u32::from_be_bytes(field(head, CRC_AT)) {
            return Err("the checksum of a batch's header does not match");
        }
        let batch = &head[OVERHEAD_BYTES..];
        let size = LEADER_AT + u32::from_be_bytes(field(batch, LENGTH_AT)) as usize;
        if !(super::HEAD_BYTES..=limits::BATCH_BYTES).contains(&size) {
            return Err("a batch has an impossible length");
        }
        Ok(Self {
            offset: Offset(u64::from_be_bytes(field(batch, 0))),
            records: u32::from_be_bytes(field(batch, COUNT_AT)),
            appended: Timestamp(i64::from_be_bytes(field(head, APPENDED_AT))),
            bytes: OVERHEAD_BYTES + size,
        })
    }

    /// The offset after the last record.
    pub fn end(&self) -> Offset {
        self.offset.plus(self.records.into())
    }

    /// Verifies the records of the stored batch at the start of `bytes`, whose head this is.
    pub fn verify(&self, bytes: &[u8]) -> Result<(), &'static str> {
        let batch = bytes.get(OVERHEAD_BYTES..self.bytes).ok_or("a batch is cut short")?;
        if is_intact(batch) { Ok(()) } else { Err("the checksum of a batch's records does not match") }
    }
}

/// The stored form of a validated batch, as a new head and the records where they already are.
pub fn stamp(batch: &Bytes, offset: Offset, appended: Timestamp) -> ([u8; HEAD_BYTES], Bytes) {
    let mut head = [0; HEAD_BYTES];
    head[0] = VERSION;
    head[APPENDED_AT..OVERHEAD_BYTES].copy_from_slice(&appended.0.to_be_bytes());
    head[OVERHEAD_BYTES..].copy_from_slice(&field::<{ super::HEAD_BYTES }>(batch, 0));
    head[OVERHEAD_BYTES..][..LENGTH_AT].copy_from_slice(&offset.0.to_be_bytes());
    let crc = checksum(&head[APPENDED_AT..]);
    head[CRC_AT..APPENDED_AT].copy_from_slice(&crc.to_be_bytes());
    (head, batch.slice(super::HEAD_BYTES.min(batch.len())..))
}

/// Cuts the body of a fetch into batches. The broker has just verified the records, so only heads are checked.
pub fn split(mut body: Bytes) -> Result<Vec<Batch>, &'static str> {
    let mut batches = Vec::new();
    while !body.is_empty() {
        let head = Head::read(&body)?;
        if head.bytes > body.len() {
            return Err("a batch is cut short");
        }
        let bytes = body.split_to(head.bytes).slice(OVERHEAD_BYTES..);
        batches.push(Batch::whole(head.offset, head.appended, head.records, bytes));
    }
    Ok(batches)
}
