//! Writing a batch.

use bytes::Bytes;

use super::{
    ATTRIBUTES_AT, COUNT_AT, CRC_AT, HEAD_BYTES, LAST_DELTA_AT, LEADER_AT, LENGTH_AT, MAGIC, MAGIC_AT, checksum, varint,
};
use crate::limits::BATCH_TARGET_BYTES;

/// Gathers records into a batch whose bytes depend on those records alone.
#[derive(Debug, Default)]
pub struct Builder {
    /// Empty, or room for the header followed by the records.
    buffer: Vec<u8>,
    records: u32,
    /// The size of the last batch. The next is likely to be similar, so it is allocated once.
    last_bytes: usize,
}

impl Builder {
    /// An empty builder. It allocates on the first push.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a record with no key and no headers.
    #[inline]
    pub fn push(&mut self, value: &[u8]) {
        self.push_with(None, value, &[]);
    }

    /// Adds a record.
    #[inline]
    pub fn push_with(&mut self, key: Option<&[u8]>, value: &[u8], headers: &[(&str, &[u8])]) {
        if self.buffer.is_empty() {
            self.begin();
        }
        let sized = |bytes: &[u8]| varint::size(bytes.len()) + bytes.len();
        let length = 2
            + varint::size(self.records as usize)
            + key.map_or(1, sized)
            + sized(value)
            + varint::size(headers.len())
            + headers.iter().map(|(name, value)| sized(name.as_bytes()) + sized(value)).sum::<usize>();

        let out = &mut self.buffer;
        out.reserve(varint::size(length) + length);
        varint::put(out, length);
        // No attributes, and the same unset timestamp as the batch.
        out.extend_from_slice(&[0, 0]);
        varint::put(out, self.records as usize);
        match key {
            Some(key) => put_bytes(out, key),
            None => out.push(varint::NULL),
        }
        put_bytes(out, value);
        varint::put(out, headers.len());
        for (name, value) in headers {
            put_bytes(out, name.as_bytes());
            put_bytes(out, value);
        }
        self.records = self.records.saturating_add(1);
    }

    /// The number of records so far.
    pub fn records(&self) -> u32 {
        self.records
    }

    /// The size of the batch so far; 0 before the first record.
    pub fn bytes(&self) -> usize {
        self.buffer.len()
    }

    /// Whether there is no record yet. The broker refuses an empty batch.
    pub fn is_empty(&self) -> bool {
        self.records == 0
    }

    /// Returns the batch and starts another.
    pub fn finish(&mut self) -> Bytes {
        if self.buffer.is_empty() {
            self.begin();
        }
        let mut batch = std::mem::take(&mut self.buffer);
        let records = std::mem::take(&mut self.records);
        self.last_bytes = batch.len();

        let length = u32::try_from(batch.len() - LEADER_AT).unwrap_or(u32::MAX);
        batch[..LENGTH_AT].fill(0);
        batch[LENGTH_AT..LEADER_AT].copy_from_slice(&length.to_be_bytes());
        batch[MAGIC_AT] = MAGIC;
        batch[ATTRIBUTES_AT..LAST_DELTA_AT].fill(0);
        batch[LAST_DELTA_AT..][..4].copy_from_slice(&records.wrapping_sub(1).to_be_bytes());
        batch[COUNT_AT..HEAD_BYTES].copy_from_slice(&records.to_be_bytes());
        let crc = checksum(&batch[ATTRIBUTES_AT..]);
        batch[CRC_AT..ATTRIBUTES_AT].copy_from_slice(&crc.to_be_bytes());
        batch.into()
    }

    #[cold]
    fn begin(&mut self) {
        let expected = self.last_bytes.min(BATCH_TARGET_BYTES);
        self.buffer.reserve(expected + expected / 8);
        // The fields that `finish` leaves alone read as -1, which means unset.
        self.buffer.resize(HEAD_BYTES, 0xff);
    }
}

#[inline]
fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    varint::put(out, bytes.len());
    out.extend_from_slice(bytes);
}
