//! Reading state in the order of its keys, a page at a time.

use std::collections::BTreeMap;

use super::{Scope, State};
use crate::Result;

/// The database is read in pages of about this size.
const PAGE_BYTES: usize = 256 << 10;

/// A key, without its scope, and its value.
pub type Pair = (Vec<u8>, Vec<u8>);

/// The entries of one scope whose keys have one prefix. It holds a page, and no more than the cache does besides.
pub struct Scan<'a> {
    state: &'a State,
    prefix: Vec<u8>,
    /// Where the next page starts; none after the last.
    next: Option<Vec<u8>>,
    page: std::iter::Peekable<std::vec::IntoIter<Pair>>,
    /// The writes that hide what the database has. None is a deletion.
    cached: BTreeMap<&'a [u8], Option<&'a [u8]>>,
}

impl State {
    /// Every entry of `scope` whose key starts with `prefix`, by key. It sees all writes so far.
    pub fn scan(&self, scope: Scope, prefix: &[u8]) -> Scan<'_> {
        let prefix = scope.key(prefix);
        let layers = self.saving.iter().map(|(writes, _)| writes.as_ref()).chain([&self.writes]);
        let mut cached = BTreeMap::new();
        for write in layers.flat_map(|writes| writes.sorted()).filter(|write| write.key().starts_with(&prefix)) {
            cached.insert(write.key(), write.value());
        }
        Scan { state: self, next: Some(prefix.clone()), prefix, page: Vec::new().into_iter().peekable(), cached }
    }
}

impl Scan<'_> {
    fn advance(&mut self) -> Result<Option<Pair>> {
        loop {
            if self.page.peek().is_none()
                && let Some(from) = self.next.take()
            {
                if self.state.hosted.is_some() {
                    return Err(crate::Error::Refused("remote state cannot be read in the order of its keys".into()));
                }
                let page = self.state.database.page(&self.prefix, &from, PAGE_BYTES)?;
                self.next = page.last().map(|(key, _)| [key.as_slice(), &[0]].concat());
                self.page = page.into_iter().peekable();
            }
            let first_cached = self.cached.keys().next().copied();
            if let Some((key, value)) = self.page.next_if(|(key, _)| first_cached.is_none_or(|it| key.as_slice() < it))
            {
                return Ok(Some((key[1..].to_vec(), value)));
            }
            let Some((key, value)) = self.cached.pop_first() else { return Ok(None) };
            self.page.next_if(|(stored, _)| stored == key);
            if let Some(value) = value {
                return Ok(Some((key[1..].to_vec(), value.to_vec())));
            }
        }
    }
}

impl Iterator for Scan<'_> {
    type Item = Result<Pair>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::Budget;
    use crate::key_group::KeyGroup;

    #[test]
    fn a_scan_gives_what_a_sorted_map_would() {
        let folder = tempfile::tempdir().unwrap();
        let mut state = State::open(folder.path().join("db"), Budget::new(16 << 20)).unwrap();
        let (mut model, mut frozen) = (BTreeMap::new(), None);
        let other = Scope::Group(KeyGroup::of(b"other"));
        for turn in 0..30_000u64 {
            let drawn = xxhash_rust::xxh3::xxh3_64(&turn.to_le_bytes()).to_le_bytes();
            let key = vec![drawn[0] % 3, drawn[1] % 16, drawn[2]];
            state.put(other, &key, vec![1]).unwrap();
            if drawn[3] < 64 {
                state.delete(Scope::Shard, &key).unwrap();
                model.remove(&key);
            } else {
                state.put(Scope::Shard, &key, drawn.repeat(30)).unwrap();
                model.insert(key, drawn.repeat(30));
            }
            // So that all three layers hold something.
            if turn == 29_900 {
                frozen = Some(state.snapshot().unwrap());
            }
        }
        for prefix in [&[][..], &[1], &[2, 7], &[9]] {
            let expected: Vec<_> = model.clone().into_iter().filter(|(key, _)| key.starts_with(prefix)).collect();
            assert!(state.scan(Scope::Shard, prefix).map(Result::unwrap).eq(expected), "{prefix:?}");
        }
        drop(frozen);
    }
}
