//! Journals, whose entries are numbered without gaps on a partition that has them.
//!
//! The key of each record is a [`Stamp`], which counts the entries so far. A claim is a record too, with a stamp and no
//! entry. Every record is a transaction of its own and so takes two offsets or more, which tells where to look for an
//! entry: from any known place, two offsets on for each entry between.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stylus::log;
use stylus::versioned::Format;
use stylus_client::batch::{Batch, Builder, Record};
use stylus_client::protocol::{Extent, Fetched, PartitionId, Position};
use stylus_client::{Epoch, Error, Offset, Timestamp};

use crate::Shared;
use crate::fault::{Attempt, Fault};
use crate::read::Read;

pub(crate) const FORMAT: Format = Format { name: "journal record's key", version: 1 };
/// The places that are remembered in one journal.
const LANDMARKS: usize = 32;
const TAIL_BYTES: usize = 1 << 20;

/// The state of a journal after one of its records.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(crate) epoch: Epoch,
    /// The number of entries, and so the journal's end as the runtime counts.
    pub(crate) entries: Offset,
    /// False for a claim.
    pub(crate) is_entry: bool,
    /// The end of each partition that the journal's commits have written.
    pub(crate) ends: Vec<Position>,
    /// As of the last entry.
    pub(crate) positions: Vec<Position>,
}

/// The last committed record of a journal.
#[derive(Clone, Default)]
pub(crate) struct Tail {
    pub(crate) stamp: Stamp,
    pub(crate) time: Timestamp,
    /// The partition's end on Kafka, when this was its last record.
    pub(crate) end: Offset,
}

/// A place in a journal: an offset on Kafka, and the number of entries before it.
#[derive(Clone, Copy, Default)]
struct Landmark {
    entries: Offset,
    offset: Offset,
}

#[derive(Default)]
pub(crate) struct Journals(Mutex<BTreeMap<PartitionId, Known>>);

#[derive(Default)]
struct Known {
    tail: Tail,
    start: Landmark,
    landmarks: VecDeque<Landmark>,
}

impl Stamp {
    fn of(journal: &PartitionId, record: &Record<'_>) -> Attempt<Self> {
        let stamp = FORMAT.decode(record.key.unwrap_or_default());
        stamp.map_err(|cause| Fault::refused(format!("at offset {} of {journal}, {cause}", record.offset)))
    }

    /// The number of entries before its record.
    fn before(&self) -> Offset {
        Offset(self.entries.0.saturating_sub(self.is_entry.into()))
    }
}

impl Journals {
    fn with<T>(&self, journal: &PartitionId, work: impl FnOnce(&mut Known) -> T) -> T {
        work(self.0.lock().entry(journal.clone()).or_default())
    }

    fn note(&self, journal: &PartitionId, entries: Offset, offset: Offset) {
        self.with(journal, |known| {
            known.landmarks.retain(|it| it.entries != entries);
            known.landmarks.push_front(Landmark { entries, offset });
            known.landmarks.truncate(LANDMARKS);
        });
    }

    /// The last known place that is not after the entry `wanted`.
    fn before(&self, journal: &PartitionId, wanted: Offset) -> Landmark {
        self.with(journal, |known| {
            let earlier = known.landmarks.iter().chain([&known.start]).filter(|it| it.entries <= wanted);
            earlier.max_by_key(|it| (it.entries, it.offset)).copied().unwrap_or_default()
        })
    }
}

impl Shared {
    pub(crate) async fn tail(&self, journal: &PartitionId) -> Attempt<Tail> {
        let end = self.cluster.end(journal).await?;
        let known = self.journals.with(journal, |known| known.tail.clone());
        if known.end == end {
            return Ok(known);
        }
        let start = self.cluster.start(journal).await?;
        let mut back = 2_u64;
        let tail = loop {
            let from = Offset(end.0.saturating_sub(back)).max(start);
            match self.last_record(journal, from, end).await? {
                Some(tail) => break tail,
                // Aborted transactions lie at the end.
                None if from > start => back = back.saturating_mul(8),
                None if start == Offset(0) => break Tail { end, ..Tail::default() },
                None => return Err(emptied(journal)),
            }
        };
        self.journals.note(journal, tail.stamp.entries, end);
        self.journals.with(journal, |known| known.tail = tail.clone());
        Ok(tail)
    }

    async fn last_record(&self, journal: &PartitionId, mut from: Offset, end: Offset) -> Attempt<Option<Tail>> {
        let mut last = None;
        while from < end {
            let batches = self.read_committed(journal, from, TAIL_BYTES).await?;
            for batch in &batches {
                for record in batch.records() {
                    let record = record?;
                    if record.offset < end {
                        let stamp = Stamp::of(journal, &record)?;
                        self.journals.note(journal, stamp.before(), record.offset);
                        last = Some(Tail { stamp, time: batch.appended(), end });
                    }
                }
            }
            from = batches.last().map_or(end, Batch::end);
        }
        Ok(last)
    }

    /// At least one batch, from an offset that is known to lie before the end.
    async fn read_committed(&self, journal: &PartitionId, from: Offset, max_bytes: usize) -> Attempt<Vec<Batch>> {
        match self.read(Read::at(journal, from, max_bytes)).await {
            Ok(batches) if batches.is_empty() => Err(Fault::Passing(format!("the end of {journal} has moved back"))),
            Err(Fault::Final(Error::Expired { .. })) => Err(Fault::Passing(format!("{journal} was being trimmed"))),
            read => read,
        }
    }

    /// The number of the oldest entry that retention has left.
    async fn first_entry(&self, journal: &PartitionId) -> Attempt<Offset> {
        let (offset, known) = (self.cluster.start(journal).await?, self.journals.with(journal, |known| known.start));
        if known.offset == offset {
            return Ok(known.entries);
        }
        let mut from = offset;
        let entries = loop {
            let batches = self.read_committed(journal, from, 1).await?;
            match batches.iter().flat_map(Batch::records).next() {
                Some(record) => break Stamp::of(journal, &record?)?.before(),
                None => from = batches.last().map_or(from, Batch::end),
            }
        };
        self.journals.with(journal, |known| known.start = Landmark { entries, offset });
        Ok(entries)
    }

    pub(crate) async fn journal_extent(&self, journal: &PartitionId) -> Attempt<Extent> {
        let end = self.tail(journal).await?.stamp.entries;
        Ok(Extent { start: self.first_entry(journal).await?.min(end), end, bytes: 0 })
    }

    /// `read` counts entries.
    pub(crate) async fn read_journal(&self, read: Read<'_>) -> Attempt<Fetched> {
        let (journal, wanted) = (read.of, read.offset);
        if self.journals.before(journal, wanted).entries != wanted {
            let end = self.tail(journal).await?.stamp.entries;
            if wanted > end {
                return Err(Error::PastEnd { of: journal.clone(), wanted, end }.into());
            }
            match self.search(Read::at(journal, wanted, read.max_bytes), 2).await {
                Ok(fetched) if !fetched.batches.is_empty() => return Ok(fetched),
                // The entry has yet to come, or Kafka has lost a marker and the search has passed it.
                Ok(_) | Err(Fault::Final(Error::Damaged(_) | Error::PastEnd { .. })) => {}
                Err(fault) => return Err(fault),
            }
        }
        self.search(read, 1).await
    }

    /// Goes from the nearest known place, skipping `stride` offsets for each entry between.
    async fn search(&self, read: Read<'_>, stride: u64) -> Attempt<Fetched> {
        let (journal, wanted) = (read.of, read.offset);
        let mut near = self.journals.before(journal, wanted);
        let mut offset = near.offset.plus(stride * wanted.since(near.entries));
        loop {
            let batches = match self.read(Read { offset, ..read }).await {
                Err(Fault::Final(Error::Expired { start, .. })) => match self.first_entry(journal).await? {
                    start if start > wanted => return Err(Error::Expired { of: journal.clone(), wanted, start }.into()),
                    entries => {
                        near = Landmark { entries, offset: start };
                        offset = start.plus(stride * wanted.since(entries));
                        continue;
                    }
                },
                batches => batches?,
            };
            let mut entries = Vec::new();
            // Having skipped ahead, the count of entries is known again only from a record.
            let mut is_counted = offset == near.offset;
            for batch in &batches {
                for record in batch.records() {
                    let record = record?;
                    let stamp = Stamp::of(journal, &record)?;
                    if stamp.is_entry && stamp.before() >= wanted {
                        entries.push(entry(&stamp, batch.appended(), record.value)?);
                    }
                    (near.entries, is_counted) = (stamp.entries, true);
                }
            }
            offset = batches.last().map_or(offset, Batch::end);
            if is_counted {
                near.offset = offset;
                self.journals.note(journal, near.entries, offset);
            }
            if entries.first().is_some_and(|first| first.offset() != wanted) {
                return Err(Error::Damaged(format!("{journal} lacks entry {wanted}; it must not be compacted")).into());
            }
            if batches.is_empty() || !entries.is_empty() {
                return Ok(Fetched { end: near.entries.max(wanted), batches: entries, quiet: Duration::ZERO });
            }
            offset = offset.max(near.offset.plus(stride * wanted.since(near.entries)));
        }
    }
}

/// An entry as the runtime reads it.
fn entry(stamp: &Stamp, time: Timestamp, value: &[u8]) -> Attempt<Batch> {
    let mut batch = Builder::new();
    batch.push_with(None, value, &[(log::ENDS_HEADER, &log::ENDS.encode(&stamp.ends)?)]);
    Ok(Batch::gathered(stamp.before()..stamp.entries, time, batch))
}

fn emptied(journal: &PartitionId) -> Fault {
    Fault::refused(format!(
        "every record of {journal} has been deleted, and a journal must keep its last. Give its node a new name, which \
         computes its results again from the start of its input"
    ))
}
