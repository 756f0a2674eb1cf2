//! The writes that have not reached the database. They are hashed, and put in order only when they leave.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

/// What a write costs in memory, beside its key and value.
const WRITE_BYTES: usize = 96;

#[derive(Default)]
pub(super) struct Writes {
    hasher: foldhash::fast::RandomState,
    table: HashTable<Write>,
    bytes: usize,
}

pub(super) struct Write {
    hash: u64,
    /// The key and then the value, in one allocation.
    bytes: Box<[u8]>,
    key_bytes: u32,
    deletes: bool,
}

impl Write {
    pub(super) fn key(&self) -> &[u8] {
        &self.bytes[..self.key_bytes as usize]
    }

    /// None deletes the key.
    pub(super) fn value(&self) -> Option<&[u8]> {
        (!self.deletes).then(|| &self.bytes[self.key_bytes as usize..])
    }
}

impl Writes {
    pub(super) fn memory_bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn get(&self, key: &[u8]) -> Option<&Write> {
        let hash = self.hasher.hash_one(key);
        self.table.find(hash, |write| write.hash == hash && write.key() == key)
    }

    pub(super) fn insert(&mut self, key: &[u8], value: Option<&[u8]>) {
        let (hash, bytes) = (self.hasher.hash_one(key), Box::from([key, value.unwrap_or_default()].concat()));
        let write = Write { hash, bytes, key_bytes: key.len() as u32, deletes: value.is_none() };
        self.bytes += WRITE_BYTES + write.bytes.len();
        match self.table.entry(hash, |other| other.hash == hash && other.key() == key, |other| other.hash) {
            Entry::Occupied(old) => self.bytes -= WRITE_BYTES + std::mem::replace(old.into_mut(), write).bytes.len(),
            Entry::Vacant(place) => drop(place.insert(write)),
        }
    }

    /// By key, which is the order that RocksDB takes fastest.
    pub(super) fn sorted(&self) -> impl ExactSizeIterator<Item = &Write> {
        // Most pairs differ in their first bytes, and are then compared without following a pointer.
        let head = |key: &[u8]| u128::from_be_bytes(std::array::from_fn(|at| key.get(at).copied().unwrap_or(0)));
        let mut all: Vec<_> = self.table.iter().map(|write| (head(write.key()), write)).collect();
        all.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| a.1.key().cmp(b.1.key())));
        all.into_iter().map(|(_, write)| write)
    }
}
