//! Numbers for packed keys, in the order in which they first came, so that nothing depends on the hash.

use std::hash::BuildHasher;
use std::ops::Range;

use arrow::array::Array;
use arrow::buffer::OffsetBuffer;
use hashbrown::HashTable;

use crate::packed::Packed;

const KEYS_AT_ONCE: usize = 256;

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
        let mut numbers = Vec::with_capacity(keys.len());
        let (mut hashes, mut guesses, mut places) = (Vec::new(), Vec::new(), Vec::new());
        // Finding a key takes three loads, each likely to miss the cache. In a short loop of its own, each
        // overlaps with those for the next keys.
        for first in (0..keys.len()).step_by(KEYS_AT_ONCE) {
            let rows = first..keys.len().min(first + KEYS_AT_ONCE);
            hashes.splice(.., rows.clone().map(|row| self.hasher.hash_one(keys.value(row)) as u32));
            let guess = |&hash: &u32| self.index.find(spread(hash), |it| it.0 == hash).map(|it| it.1 as usize);
            guesses.splice(.., hashes.iter().map(guess));
            places.splice(.., guesses.iter().map(|guess| guess.map(|number| (number, self.place(number)))));
            let first_bytes = places.iter().flatten().filter_map(|(_, place)| self.bytes.get(place.start));
            std::hint::black_box(first_bytes.fold(0, |all, byte| all ^ byte));
            for ((row, &hash), place) in rows.zip(&hashes).zip(&places) {
                numbers.push(match place {
                    Some((number, place)) if are_same(&self.bytes[place.clone()], keys.value(row)) => *number,
                    _ => self.find_or_add(keys.value(row), hash),
                });
            }
        }
        numbers
    }

    fn place(&self, number: usize) -> Range<usize> {
        self.ends[number] as usize..self.ends[number + 1] as usize
    }

    fn find_or_add(&mut self, key: &[u8], hash: u32) -> usize {
        let is_same = |it: &(u32, u32)| it.0 == hash && self.bytes[self.place(it.1 as usize)] == *key;
        if let Some(&(_, number)) = self.index.find(spread(hash), is_same) {
            return number as usize;
        }
        let number = self.len();
        self.index.insert_unique(spread(hash), (hash, number as u32), |&(hash, _)| spread(hash));
        self.bytes.extend_from_slice(key);
        self.ends.push(self.bytes.len() as i64);
        number
    }

    /// The keys, by number.
    pub(crate) fn into_packed(self) -> Packed {
        Packed::new(OffsetBuffer::new(self.ends.into()), self.bytes.into(), None)
    }
}

/// Most keys are short, and a call would cost more than the comparison.
#[inline(always)]
fn are_same(one: &[u8], other: &[u8]) -> bool {
    fn ends<const N: usize>(key: &[u8]) -> (Option<&[u8; N]>, Option<&[u8; N]>) {
        (key.first_chunk(), key.last_chunk())
    }
    match one.len() {
        length if length != other.len() => false,
        8..=16 => ends::<8>(one) == ends::<8>(other),
        17..=32 => ends::<16>(one) == ends::<16>(other),
        _ => one == other,
    }
}

/// The table takes its slot from a hash's low bits and its tag from the high ones.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}
