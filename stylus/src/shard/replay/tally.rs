//! The difference between two multisets of records, in bounded memory.
//!
//! Most records meet their twin within a few steps, and cancel in a table. The rest spill to a database.
//!
//! Key: the start of the record, so that like ones sort together, then its hash. Value: its count, then the record.

use xxhash_rust::xxh3::xxh3_128;

use crate::Result;
use crate::state::{Scope, State};

const SORTED_BYTES: usize = 128;
/// What a record costs in the table, beside its bytes.
const RECORD_BYTES: usize = 64;

pub(super) struct Tally {
    table: foldhash::HashMap<Vec<u8>, i64>,
    bytes: usize,
    limit_bytes: usize,
    spilled: State,
}

impl Tally {
    pub(super) fn new(spilled: State, limit_bytes: usize) -> Self {
        Self { table: foldhash::HashMap::default(), bytes: 0, limit_bytes, spilled }
    }

    pub(super) fn add(&mut self, record: &[u8], change: i64) -> Result<()> {
        match self.table.get_mut(record) {
            Some(count) if *count + change != 0 => *count += change,
            Some(_) => {
                self.table.remove(record);
                self.bytes -= RECORD_BYTES + record.len();
            }
            None => {
                self.table.insert(record.to_vec(), change);
                self.bytes += RECORD_BYTES + record.len();
            }
        }
        if self.bytes > self.limit_bytes { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> Result<()> {
        self.bytes = 0;
        for (record, change) in std::mem::take(&mut self.table) {
            let key = [&record[..record.len().min(SORTED_BYTES)], &[0], &xxh3_128(&record).to_be_bytes()].concat();
            match change + self.spilled.get(Scope::Shard, &key)?.map_or(0, |value| split(&value).0) {
                0 => self.spilled.delete(Scope::Shard, &key)?,
                count => self.spilled.put(Scope::Shard, &key, [&count.to_le_bytes()[..], &record].concat())?,
            }
        }
        Ok(())
    }

    /// Shows `see` each record whose count is not zero, in order.
    pub(super) fn each(mut self, mut see: impl FnMut(&[u8], i64) -> Result<()>) -> Result<()> {
        self.spill()?;
        for pair in self.spilled.scan(Scope::Shard, &[]) {
            let (_, value) = pair?;
            let (count, record) = split(&value);
            see(record, count)?;
        }
        Ok(())
    }
}

fn split(value: &[u8]) -> (i64, &[u8]) {
    value.split_first_chunk().map_or((0, value), |(count, record)| (i64::from_le_bytes(*count), record))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::budget::Budget;

    #[test]
    fn it_gives_what_a_map_would_however_often_it_spills() {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(5));
        let mut tally = Tally::new(State::open(folder.path().join("db"), Budget::new(1 << 20)).unwrap(), 20_000);
        let (mut model, mut found) = (BTreeMap::<_, i64>::new(), Vec::new());
        for _ in 0..20_000 {
            let number = random.usize(..3_000);
            let (record, change) = (format!("{number:04}{}", "x".repeat(number % 200)), [1, -1][random.usize(..2)]);
            tally.add(record.as_bytes(), change).unwrap();
            assert!(tally.bytes <= 20_000);
            *model.entry(record.into_bytes()).or_default() += change;
        }
        let note = |record: &[u8], count| {
            found.push((record.to_vec(), count));
            Ok(())
        };
        tally.each(note).unwrap();
        assert_eq!(found, model.into_iter().filter(|(_, count)| *count != 0).collect::<Vec<_>>());
    }
}
