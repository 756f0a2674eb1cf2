//! The parts of a batch that only Kafka's clients set or read: the times of its records, and who sent it.

use serde::{Deserialize, Serialize};

use super::{
    ATTRIBUTES_AT, COUNT_AT, CRC_AT, HEAD_BYTES, LAST_DELTA_AT, LEADER_AT, LENGTH_AT, MAGIC, MAGIC_AT, checksum, field,
    varint,
};
use crate::Timestamp;

const FIRST_TIME_AT: usize = 27;
const LATEST_AT: usize = 35;
const SENDER_AT: usize = 43;
const SENDER_EPOCH_AT: usize = 51;
const SEQUENCE_AT: usize = 53;

/// The size of a header. The records follow it.
pub const BYTES: usize = HEAD_BYTES;
/// The attributes that name a compression codec.
pub const CODEC: u16 = 0b111;
/// The attribute that gives every record the batch's latest time, as that of its append.
pub const APPEND_TIME: u16 = 0b1000;

/// The time of a record, in milliseconds since 1970. Its producer chooses it, so it follows no order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RecordTime(pub i64);

impl RecordTime {
    /// What [`Builder`](super::Builder) writes.
    pub const UNSET: Self = Self(-1);
    /// Before every time.
    pub const MIN: Self = Self(i64::MIN);

    /// This time, or else that of the append.
    #[must_use]
    pub fn or(self, appended: Timestamp) -> Self {
        if self == Self::UNSET { Self(appended.0.div_euclid(1000)) } else { self }
    }
}

/// A batch's place among those that one producer sends to one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sender {
    /// The producer.
    pub id: i64,
    /// The producer raises it when it starts its sequences again.
    pub epoch: i16,
    /// That of the first record. Sequences count records from 0, and wrap after `i32::MAX`.
    pub sequence: i32,
}

/// The fields of a header that a producer chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// Flags, such as [`CODEC`].
    pub attributes: u16,
    /// Each record holds its distance from this time.
    pub first_time: RecordTime,
    /// The greatest time of any record.
    pub latest: RecordTime,
    /// `None` unless the producer wants repeats recognised.
    pub sender: Option<Sender>,
    /// The number of records.
    pub records: u32,
}

/// What a walk over the records learns of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outline {
    /// Its time.
    pub time: RecordTime,
    /// The size of its value.
    pub value_bytes: usize,
}

impl Header {
    /// Reads the header at the start of `batch`, and checks nothing. Fields past its end read as zeros.
    pub fn read(batch: &[u8]) -> Self {
        let sender = Sender {
            id: i64::from_be_bytes(field(batch, SENDER_AT)),
            epoch: i16::from_be_bytes(field(batch, SENDER_EPOCH_AT)),
            sequence: i32::from_be_bytes(field(batch, SEQUENCE_AT)),
        };
        Self {
            attributes: u16::from_be_bytes(field(batch, ATTRIBUTES_AT)),
            first_time: RecordTime(i64::from_be_bytes(field(batch, FIRST_TIME_AT))),
            latest: RecordTime(i64::from_be_bytes(field(batch, LATEST_AT))),
            sender: (sender.id >= 0).then_some(sender),
            records: u32::from_be_bytes(field(batch, COUNT_AT)),
        }
    }

    /// Writes this header before the records in `batch`, with their length and checksum. The offset is left as it is.
    pub fn seal(&self, batch: &mut [u8]) {
        if batch.len() < HEAD_BYTES {
            return;
        }
        let length = u32::try_from(batch.len() - LEADER_AT).unwrap_or(u32::MAX);
        let sender = self.sender.unwrap_or(Sender { id: -1, epoch: -1, sequence: -1 });
        let mut put = |at: usize, bytes: &[u8]| batch[at..][..bytes.len()].copy_from_slice(bytes);
        put(LENGTH_AT, &length.to_be_bytes());
        put(MAGIC_AT, &[MAGIC]);
        put(ATTRIBUTES_AT, &self.attributes.to_be_bytes());
        put(LAST_DELTA_AT, &self.records.wrapping_sub(1).to_be_bytes());
        put(FIRST_TIME_AT, &self.first_time.0.to_be_bytes());
        put(LATEST_AT, &self.latest.0.to_be_bytes());
        put(SENDER_AT, &sender.id.to_be_bytes());
        put(SENDER_EPOCH_AT, &sender.epoch.to_be_bytes());
        put(SEQUENCE_AT, &sender.sequence.to_be_bytes());
        put(COUNT_AT, &self.records.to_be_bytes());
        let crc = checksum(&batch[ATTRIBUTES_AT..]);
        batch[CRC_AT..ATTRIBUTES_AT].copy_from_slice(&crc.to_be_bytes());
    }

    /// Walks the records of the uncompressed `batch`, whose header this is, up to the first that is malformed.
    pub fn outlines(self, batch: &[u8]) -> impl Iterator<Item = Outline> {
        let mut rest = batch.get(HEAD_BYTES..).unwrap_or_default();
        std::iter::from_fn(move || {
            let mut record = varint::take_bytes(&mut rest)??.get(1..)?;
            let own = RecordTime(self.first_time.0.wrapping_add(varint::take(&mut record)?));
            let (_offset_delta, _key) = (varint::take(&mut record)?, varint::take_bytes(&mut record)?);
            let value_bytes = varint::take_bytes(&mut record)?.map_or(0, <[u8]>::len);
            Some(Outline { time: if self.attributes & APPEND_TIME == 0 { own } else { self.latest }, value_bytes })
        })
    }
}

/// The version of the format. Kafka's older formats have it in the same place.
pub fn version(batch: &[u8]) -> Option<u8> {
    batch.get(MAGIC_AT).copied()
}

/// Whether `batch` is exactly one batch, compressed or not, whose checksum matches.
pub fn is_whole(batch: &[u8]) -> bool {
    batch.len() >= HEAD_BYTES
        && u32::from_be_bytes(field(batch, LENGTH_AT)) as usize == batch.len() - LEADER_AT
        && super::is_intact(batch)
}

/// Marks the batch as written under no leader's epoch. Its checksum leaves that field out.
pub fn clear_leader(batch: &mut [u8]) {
    batch.get_mut(LEADER_AT..MAGIC_AT).into_iter().for_each(|epoch| epoch.fill(0xff));
}
