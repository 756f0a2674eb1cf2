//! Kafka's version 2 record batches, so that a Kafka client can be served what is stored as it lies.
//!
//! ```text
//!  0 first offset   i64      21 attributes         i16      43 producer id     i64
//!  8 length of rest i32      23 last offset delta  i32      51 producer epoch  i16
//! 12 leader epoch   i32      27 first timestamp    i64      53 first sequence  i32
//! 16 magic, 2       i8       35 greatest timestamp i64      57 records         i32
//! 17 CRC-32C of 21.. u32                                    61 the records
//! ```
//!
//! Numbers are big-endian. That checksum leaves out the offset and the length; [`stored`] adds one that does not.

mod builder;
pub mod header;
mod record;
pub mod stored;
mod varint;

use std::ops::Range;

use bytes::Bytes;

pub use builder::Builder;
pub use record::{Headers, Record, Records};

use crate::{Error, Offset, Timestamp, limits};

const LENGTH_AT: usize = 8;
const LEADER_AT: usize = 12;
const MAGIC_AT: usize = 16;
const CRC_AT: usize = 17;
const ATTRIBUTES_AT: usize = 21;
const LAST_DELTA_AT: usize = 23;
const COUNT_AT: usize = 57;
const HEAD_BYTES: usize = 61;
const MAGIC: u8 = 2;
/// Every attribute but the kind of timestamp: compression, transactions and control records.
const UNSUPPORTED_ATTRIBUTES: u16 = !0b1000;

/// A stored batch. Cloning it copies no records.
#[derive(Clone, Debug)]
pub struct Batch {
    offset: Offset,
    end: Offset,
    appended: Timestamp,
    count: u32,
    is_gathered: bool,
    bytes: Bytes,
}

impl Batch {
    /// The batch that a fetch would return, had `built` been appended at this offset and time.
    pub fn new(offset: Offset, appended: Timestamp, built: Bytes) -> Result<Self, Error> {
        let count = validate(&built).map_err(|fault| Error::Refused(format!("not a valid record batch: {fault}")))?;
        Ok(Self::whole(offset, appended, count, built))
    }

    /// The same without the checks, for bytes that a [`Builder`] has just made and that have not left this process.
    pub fn built(offset: Offset, appended: Timestamp, built: Bytes) -> Self {
        let count = built.get(COUNT_AT..).and_then(<[u8]>::first_chunk).map_or(0, |count| u32::from_be_bytes(*count));
        Self::whole(offset, appended, count, built)
    }

    fn whole(offset: Offset, appended: Timestamp, count: u32, bytes: Bytes) -> Self {
        Self { offset, end: offset.plus(count.into()), appended, count, is_gathered: false, bytes }
    }

    /// Consecutive records from a log that does not show its own batches. They lie at the start of `offsets`, and
    /// the rest of those are a gap. There may be no record at all.
    pub fn gathered(offsets: Range<Offset>, appended: Timestamp, mut records: Builder) -> Self {
        let count = records.records();
        Self { offset: offsets.start, end: offsets.end, appended, count, is_gathered: true, bytes: records.finish() }
    }

    /// Whether another read of the same offsets may group them otherwise.
    pub fn is_gathered(&self) -> bool {
        self.is_gathered
    }

    /// The part before `end`.
    #[must_use]
    pub fn before(self, end: Offset) -> Self {
        let count = u32::try_from(end.since(self.offset)).map_or(self.count, |count| count.min(self.count));
        Self { end: self.end.min(end), count, ..self }
    }

    /// What a fetch from `offset` gives of it: all of a stored batch, and of a gathered one the part from there on.
    pub fn rest_from(&self, offset: Offset) -> Result<Self, Error> {
        if !self.is_gathered || offset <= self.offset {
            return Ok(self.clone());
        }
        let mut rest = Builder::new();
        for record in self.records().skip(offset.since(self.offset) as usize) {
            let record = record?;
            let headers = record.headers().map(|(name, value)| (str::from_utf8(name).unwrap_or_default(), value));
            rest.push_with(record.key, record.value, &headers.collect::<Vec<_>>());
        }
        Ok(Self::gathered(offset..self.end, self.appended, rest))
    }

    /// The offset of the first record.
    pub fn offset(&self) -> Offset {
        self.offset
    }

    /// The offset after the last record, and after any gap that is known to follow it.
    pub fn end(&self) -> Offset {
        self.end
    }

    /// The number of records.
    pub fn count(&self) -> usize {
        self.count as usize
    }

    /// When the broker appended it. On the built-in broker it never decreases within a partition.
    pub fn appended(&self) -> Timestamp {
        self.appended
    }

    /// Its size, the same as when it was built.
    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Its records, in order.
    #[inline]
    pub fn records(&self) -> Records<'_> {
        Records::new(self.offset, self.count, self.bytes.get(HEAD_BYTES..).unwrap_or_default())
    }
}

/// Checks all of a batch but its payloads. Returns the number of records, or what is wrong.
pub fn validate(batch: &[u8]) -> Result<u32, &'static str> {
    let (head, records) = batch.split_first_chunk::<HEAD_BYTES>().ok_or("it is shorter than a batch header")?;
    if batch.len() > limits::BATCH_BYTES {
        return Err("it is larger than the limit for one batch");
    }
    if head[MAGIC_AT] != MAGIC {
        return Err("it is not in version 2 of the format");
    }
    if u32::from_be_bytes(field(head, LENGTH_AT)) as usize != batch.len() - LEADER_AT {
        return Err("its length field differs from its size");
    }
    if !is_intact(batch) {
        return Err("its checksum does not match");
    }
    if u16::from_be_bytes(field(head, ATTRIBUTES_AT)) & UNSUPPORTED_ATTRIBUTES != 0 {
        return Err("it is compressed or transactional, which is not supported");
    }
    let count = u32::from_be_bytes(field(head, COUNT_AT));
    if count == 0 {
        return Err("it holds no records");
    }
    if u32::from_be_bytes(field(head, LAST_DELTA_AT)) != count - 1 {
        return Err("its last offset differs from its count of records");
    }
    record::check_all(records, count).ok_or("its records do not match their lengths or their count")?;
    Ok(count)
}

/// The CRC-32C of `bytes`, the one checksum of every format here.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

fn is_intact(batch: &[u8]) -> bool {
    batch.get(ATTRIBUTES_AT..).is_some_and(|rest| checksum(rest) == u32::from_be_bytes(field(batch, CRC_AT)))
}

/// The `N` bytes at `at`. Callers have checked the length, so the zeros for a short slice are never seen.
fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes.get(at..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
}
