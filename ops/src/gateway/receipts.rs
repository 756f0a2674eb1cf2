//! The idempotency keys of a stream's newest writes. They are committed with the records, in a journal, and
//! whoever claims that reads them back.

use std::collections::{HashMap, VecDeque};

use serde::{Deserialize, Serialize};
use stylus::versioned::Format;
use stylus::{Offset, log};
use stylus_client::Error;
use stylus_client::protocol::{Append, Retention, StreamInfo};

use super::limits::{KEY_RETENTION, KEYS};
use crate::connect::Link;
use crate::transfer::journal::Journal;

const FORMAT: Format = Format { name: "list of idempotency keys", version: 1 };
const ENTRIES_AT_ONCE: u64 = 2_048;

/// The hashes of a write's key and of its body.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Receipt {
    pub(super) key: [u64; 2],
    pub(super) body: u64,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    stream_number: Option<u32>,
    receipts: Vec<Receipt>,
}

#[derive(Default)]
pub(super) struct Receipts {
    /// None unless all its entries are known.
    journal: Option<Journal>,
    /// The entries before this are.
    known: Offset,
    stream_number: Option<u32>,
    bodies: HashMap<[u64; 2], u64>,
    /// Oldest first.
    keys: VecDeque<[u64; 2]>,
}

impl Receipt {
    pub(super) fn new(key: u128, body: u64) -> Self {
        Self { key: [(key >> 64) as u64, key as u64], body }
    }
}

impl Receipts {
    /// The body that was written under this key.
    pub(super) fn body(&self, key: [u64; 2]) -> Option<u64> {
        self.bodies.get(&key).copied()
    }

    /// Takes the journal unless it is held. That settles any commit whose outcome was not heard.
    pub(super) async fn claim(&mut self, log: &Link, stream: &StreamInfo) -> anyhow::Result<()> {
        if self.journal.is_some() {
            return Ok(());
        }
        let retention = Retention { age: Some(KEY_RETENTION), ..Retention::default() };
        let journal = Journal::claim(log, format!("{}.requests", stream.config.name), retention).await?;
        if stream.replaces(self.stream_number) || journal.found.end < self.known {
            *self = Self::default();
        }
        let (start, mut end, mut newest_first) = (journal.found.start.max(self.known), journal.found.end, Vec::new());
        while start < end && newest_first.len() < KEYS {
            let from = Offset(end.0.saturating_sub(ENTRIES_AT_ONCE)).max(start);
            let values = match log::values(log.as_ref(), &journal.id, from, end).await {
                Err(Error::Expired { start: kept, .. } | Error::Lost { end: kept, .. }) => {
                    let values = log::values(log.as_ref(), &journal.id, kept.min(end), end).await?;
                    end = start;
                    values
                }
                values => {
                    end = from;
                    values?
                }
            };
            for value in values.iter().rev() {
                let entry: Entry = FORMAT.decode(value)?;
                newest_first.extend(entry.receipts.iter().rev().filter(|_| !stream.replaces(entry.stream_number)));
            }
        }
        newest_first.into_iter().take(KEYS).rev().for_each(|receipt| self.remember(receipt));
        (self.known, self.stream_number, self.journal) = (journal.found.end, stream.number, Some(journal));
        Ok(())
    }

    /// Commits `appends` with their `receipts`, under the claim.
    pub(super) async fn commit(
        &mut self,
        log: &Link,
        receipts: Vec<Receipt>,
        appends: Vec<Append>,
    ) -> anyhow::Result<()> {
        let mut journal = self.journal.take().ok_or_else(|| anyhow::anyhow!("the journal of keys is not claimed"))?;
        let entry = Entry { stream_number: self.stream_number, receipts };
        let commit = journal.commit(&FORMAT.encode(&entry)?, appends);
        log.commit(commit).await?;
        entry.receipts.into_iter().for_each(|receipt| self.remember(receipt));
        (self.known, self.journal) = (self.known.plus(1), Some(journal));
        Ok(())
    }

    fn remember(&mut self, Receipt { key, body }: Receipt) {
        if self.bodies.insert(key, body).is_none() {
            self.keys.push_back(key);
        }
        if self.keys.len() > KEYS
            && let Some(oldest) = self.keys.pop_front()
        {
            self.bodies.remove(&oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_keys_are_remembered() {
        let (mut receipts, receipt) = (Receipts::default(), |number: usize| Receipt::new(number as u128, 7));
        (0..KEYS + 2).for_each(|number| receipts.remember(receipt(number)));
        assert_eq!([1, 2, KEYS + 1].map(|number| receipts.body(receipt(number).key)), [None, Some(7), Some(7)]);
        assert_eq!((receipts.bodies.len(), receipts.keys.len()), (KEYS, KEYS));
    }
}
