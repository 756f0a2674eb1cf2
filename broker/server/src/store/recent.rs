//! A map by file name that forgets what was used longest ago.

use std::collections::BTreeMap;

pub struct Recent<T> {
    entries: BTreeMap<String, (u64, T)>,
    capacity: usize,
    uses: u64,
}

impl<T> Recent<T> {
    pub fn new(capacity: usize) -> Self {
        Self { entries: BTreeMap::new(), capacity, uses: 0 }
    }

    pub fn get(&mut self, name: &str) -> Option<&mut T> {
        let (used, value) = self.entries.get_mut(name)?;
        self.uses += 1;
        *used = self.uses;
        Some(value)
    }

    pub fn insert(&mut self, name: &str, value: T) {
        self.uses += 1;
        self.entries.insert(name.to_owned(), (self.uses, value));
        // A scan is cheap beside the opening or indexing of a file that led here.
        if self.entries.len() > self.capacity
            && let Some((stalest, _)) = self.entries.iter().min_by_key(|(_, (used, _))| *used)
        {
            self.entries.remove(&stalest.clone());
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<T> {
        self.entries.remove(name).map(|(_, value)| value)
    }
}
