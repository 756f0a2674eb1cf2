//! A walk over a request that allocates nothing. Pure.
//!
//! kafka-protocol reserves room for a list as soon as it has read the count, so a few bytes could ask for gigabytes.
//! It is handed only requests in which this walk has found every item that a count promises.

use crate::limits::{ITEMS, OUTER_ITEMS};

const CUT_SHORT: &str = "is shorter than its counts and lengths say";
const TOO_MANY: &str = "has too many items";

/// A part of a request, as far as its size goes.
pub enum Field {
    /// Numbers, flags and ids, of so many bytes together.
    Fixed(usize),
    /// A string, or null.
    Text,
    /// Bytes, or null.
    Blob,
    /// A list of structures, or null.
    List(&'static [Field]),
    /// A list of plain values, or null.
    Values(&'static Field),
    /// Only in this version and later ones.
    Since(i16, &'static Field),
    /// Only in this version and earlier ones.
    Until(i16, &'static Field),
}

type Step<T = ()> = Result<T, &'static str>;

pub struct Walk<'a> {
    rest: &'a [u8],
    version: i16,
    /// Whether lengths are varints, and each structure ends in tagged fields.
    is_flexible: bool,
    items: usize,
}

impl<'a> Walk<'a> {
    /// Begins after the correlation id.
    pub fn new(rest: &'a [u8], version: i16, is_flexible: bool) -> Self {
        Self { rest, version, is_flexible, items: 0 }
    }

    pub fn bytes_left(&self) -> usize {
        self.rest.len()
    }

    /// Passes the rest of the header, and returns the client's id, whose length is never a varint.
    pub fn header(&mut self) -> Step<&'a [u8]> {
        let length = nullable(i16::from_be_bytes(self.chunk()?).into())?;
        let client_id = self.take(length)?;
        self.tags()?;
        Ok(client_id)
    }

    /// Returns the number of items. Bytes may follow the body: Kafka bears that, and some clients rely on it.
    pub fn body(mut self, fields: &[Field]) -> Step<usize> {
        self.structure(fields, OUTER_ITEMS)?;
        Ok(self.items)
    }

    fn structure(&mut self, fields: &[Field], most_items: usize) -> Step {
        fields.iter().try_for_each(|field| self.field(field, most_items))?;
        self.tags()
    }

    fn field(&mut self, field: &Field, most_items: usize) -> Step {
        match *field {
            Field::Fixed(bytes) => self.take(bytes).map(drop),
            Field::Text => {
                let length =
                    if self.is_flexible { self.length()? } else { nullable(i16::from_be_bytes(self.chunk()?).into())? };
                if length > i16::MAX as usize { Err("has too long a string") } else { self.take(length).map(drop) }
            }
            Field::Blob => self.length().and_then(|length| self.take(length)).map(drop),
            Field::List(fields) => (0..self.count(most_items)?).try_for_each(|_| self.structure(fields, ITEMS)),
            Field::Values(value) => (0..self.count(most_items)?).try_for_each(|_| self.field(value, ITEMS)),
            Field::Since(first, field) if self.version >= first => self.field(field, most_items),
            Field::Until(last, field) if self.version <= last => self.field(field, most_items),
            Field::Since(..) | Field::Until(..) => Ok(()),
        }
    }

    /// kafka-protocol ignores the size of a tag that it knows. In the versions offered, no list comes after such a tag.
    fn tags(&mut self) -> Step {
        let count = if self.is_flexible { self.varint()? } else { 0 };
        self.add_items(count, ITEMS)?;
        (0..count).try_for_each(|_| {
            let (_tag, bytes) = (self.varint()?, self.varint()?);
            self.take(bytes).map(drop)
        })
    }

    fn count(&mut self, most: usize) -> Step<usize> {
        let count = self.length()?;
        self.add_items(count, most).map(|()| count)
    }

    fn add_items(&mut self, count: usize, most: usize) -> Step {
        self.items = self.items.saturating_add(count);
        if count > most || self.items > ITEMS { Err(TOO_MANY) } else { Ok(()) }
    }

    /// That of bytes or a list. Null counts as empty.
    fn length(&mut self) -> Step<usize> {
        if self.is_flexible {
            Ok(self.varint()?.saturating_sub(1))
        } else {
            nullable(i32::from_be_bytes(self.chunk()?))
        }
    }

    fn varint(&mut self) -> Step<usize> {
        let mut number = 0_u64;
        for shift in (0..35).step_by(7) {
            let [byte] = self.chunk()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(number).map(|number| number as usize).map_err(|_| "has too large a varint");
            }
        }
        Err("has too long a varint")
    }

    fn chunk<const N: usize>(&mut self) -> Step<[u8; N]> {
        self.take(N)?.first_chunk().copied().ok_or(CUT_SHORT)
    }

    fn take(&mut self, bytes: usize) -> Step<&'a [u8]> {
        self.rest.split_off(..bytes).ok_or(CUT_SHORT)
    }
}

fn nullable(length: i32) -> Step<usize> {
    if length == -1 { Ok(0) } else { usize::try_from(length).map_err(|_| "has a negative length") }
}
