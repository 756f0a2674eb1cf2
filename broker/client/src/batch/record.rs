//! Reading records in place.
//!
//! ```text
//! length, attributes (one byte), timestamp delta, offset delta, key, value, count of headers, (name, value)...
//! ```
//!
//! Numbers are varints. Keys, names and values are a length, -1 for null, and then the bytes.

use super::varint;
use crate::{Error, Offset};

/// One record, borrowed from its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// Its place in the partition.
    pub offset: Offset,
    /// `None` for null.
    pub key: Option<&'a [u8]>,
    /// Empty for null.
    pub value: &'a [u8],
    /// Still encoded, without their count.
    headers: &'a [u8],
}

impl<'a> Record<'a> {
    /// Its headers as names and values, in order. A null value is empty.
    #[inline]
    pub fn headers(&self) -> Headers<'a> {
        Headers(self.headers)
    }
}

/// The headers of a record, decoded as they are asked for.
#[derive(Clone, Debug)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        let name = varint::take_bytes(&mut self.0)??;
        let value = varint::take_bytes(&mut self.0)?;
        Some((name, value.unwrap_or_default()))
    }
}

/// The records of a batch. Nothing follows an error.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    next: Offset,
    left: u32,
    bytes: &'a [u8],
}

impl<'a> Records<'a> {
    #[inline]
    pub(super) fn new(first: Offset, count: u32, bytes: &'a [u8]) -> Self {
        Self { next: first, left: count, bytes }
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, Error>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let offset = self.next;
        self.next = Offset(offset.0.wrapping_add(1));
        Some(match take(&mut self.bytes) {
            Some(Fields { key, value, headers, .. }) => Ok(Record { offset, key, value, headers }),
            None => {
                self.left = 0;
                Err(unreadable(offset))
            }
        })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, Some(self.left as usize))
    }
}

#[cold]
fn unreadable(offset: Offset) -> Error {
    Error::Damaged(format!("the record at offset {offset} changed on its way from the broker; fetch it again"))
}

struct Fields<'a> {
    offset_delta: i64,
    key: Option<&'a [u8]>,
    value: &'a [u8],
    header_count: i64,
    headers: &'a [u8],
}

#[inline(always)]
fn take<'a>(bytes: &mut &'a [u8]) -> Option<Fields<'a>> {
    let mut rest = varint::take_bytes(bytes)??.get(1..)?;
    let _timestamp_delta = varint::take(&mut rest)?;
    let offset_delta = varint::take(&mut rest)?;
    let key = varint::take_bytes(&mut rest)?;
    let value = varint::take_bytes(&mut rest)?.unwrap_or_default();
    let header_count = varint::take(&mut rest)?;
    Some(Fields { offset_delta, key, value, header_count, headers: rest })
}

/// `Some` if `bytes` is exactly `count` well-formed records with consecutive offsets.
pub(super) fn check_all(mut bytes: &[u8], count: u32) -> Option<()> {
    for index in 0..count {
        let fields = take(&mut bytes)?;
        let mut headers = Headers(fields.headers);
        for _ in 0..u64::try_from(fields.header_count).ok()? {
            headers.next()?;
        }
        if fields.offset_delta != i64::from(index) || !headers.0.is_empty() {
            return None;
        }
    }
    bytes.is_empty().then_some(())
}
