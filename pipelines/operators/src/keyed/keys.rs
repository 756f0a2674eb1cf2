//! Numbers for packed keys, in the order in which they first came, so that nothing depends on the hash.

use std::hash::BuildHasher;

use arrow::buffer::OffsetBuffer;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::packed::Packed;

pub(crate) struct Keys {
    hasher: foldhash::fast::RandomState,
    /// Each key's hash and number.
    index: HashTable<(u32, u32)>,
    bytes: Vec<u8>,
    /// Where each key starts in `bytes`, and then where the last ends.
    ends: Vec<i64>,
}

impl Keys {
    pub(crate) fn new() -> Self {
        Self {
            hasher: foldhash::fast::RandomState::default(),
            index: HashTable::new(),
            bytes: Vec::new(),
            ends: vec![0],
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.index.len()
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.index.allocation_size() + self.bytes.capacity() + self.ends.capacity() * size_of::<i64>()
    }

    /// The number of each key, adding those that are new.
    pub(crate) fn number(&mut self, keys: &Packed) -> Vec<usize> {
        // The table takes its slot from a hash's low bits and its tag from the high ones.
        let spread = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let number = |key: Option<&[u8]>| {
            let key = key.unwrap_or_default();
            let hash = self.hasher.hash_one(key) as u32;
            let known = |number: usize| &self.bytes[self.ends[number] as usize..self.ends[number + 1] as usize];
            let is_same = |&(other, number): &(u32, u32)| other == hash && known(number as usize) == key;
            match self.index.entry(spread(hash), is_same, |&(hash, _)| spread(hash)) {
                Entry::Occupied(known) => known.get().1 as usize,
                Entry::Vacant(new) => {
                    let number = self.ends.len() - 1;
                    new.insert((hash, number as u32));
                    self.bytes.extend_from_slice(key);
                    self.ends.push(self.bytes.len() as i64);
                    number
                }
            }
        };
        keys.iter().map(number).collect()
    }

    /// The keys, by number.
    pub(crate) fn into_packed(self) -> Packed {
        Packed::new(OffsetBuffer::new(self.ends.into()), self.bytes.into(), None)
    }
}
