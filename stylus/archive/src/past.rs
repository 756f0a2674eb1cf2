//! The part of one stream that the log no longer has, served from its archive as the log would have served it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use stylus::journal::Entry;
use stylus::log::Log;
use stylus::{Offset, Result, Timestamp};
use stylus_client::Error::{Expired, Lost};
use stylus_client::batch::{Batch, Builder};
use stylus_client::protocol::{Fetch, PartitionId};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::encoder::GROUP_BYTES;
use crate::{Archive, Generation, History, OpenFile};

/// How many row groups are fetched and decoded at once.
const READS: usize = 4;

pub(crate) struct Past {
    log: Arc<dyn Log>,
    archive: Archive,
    /// The journal of the archive's writer.
    writer: PartitionId,
    /// With the time at which the listing began.
    history: tokio::sync::Mutex<Option<(Arc<History>, Instant)>>,
    /// By partition, the row group that is being served. Partitions that find no room decode theirs for each fetch.
    groups: Mutex<BTreeMap<u32, Group>>,
    most_groups: usize,
    reads: Semaphore,
}

/// Where a partition of the log was seen to begin and end.
#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub(crate) start: Offset,
    pub(crate) end: Offset,
    /// Retention waits for the archive, so a listing after this has all that will ever be there before `start`.
    pub(crate) seen: Instant,
}

struct Group {
    file: Arc<OpenFile>,
    number: usize,
    batches: Vec<Batch>,
}

impl Past {
    pub(crate) fn new(log: Arc<dyn Log>, archive: Archive, writer: PartitionId, memory_bytes: usize) -> Self {
        let (most_groups, reads) = ((memory_bytes / GROUP_BYTES).max(1), Semaphore::new(READS));
        Self { log, archive, writer, history: Default::default(), groups: Mutex::default(), most_groups, reads }
    }

    /// At least one batch, for a fetch from before `edge`.
    pub(crate) async fn fetch(
        &self,
        Fetch { from: of, offset, max_bytes, .. }: &Fetch,
        edge: Edge,
    ) -> Result<Vec<Batch>> {
        let history = self.history(of, edge.seen, |history| history.holding(of.partition, *offset).is_some()).await?;
        let Some(file) = history.holding(of.partition, *offset) else {
            return self.pass(&history, of, *offset, edge).await.map(|gap| vec![gap]);
        };
        let held = self.groups.lock().remove(&of.partition).filter(|group| group.file.file() == file);
        let group = match held {
            Some(group) if group.file.groups_from(*offset).start == group.number => group,
            held => {
                let _turn = self.reads.acquire().await;
                let file = match held {
                    Some(group) => group.file,
                    None => Arc::new(self.archive.open_file(file).await?),
                };
                let number = file.groups_from(*offset).start;
                Group { batches: file.batches(number).await?, file, number }
            }
        };
        let mut bytes = 0;
        let has_room = |batch: &&Batch| {
            let is_first = bytes == 0;
            bytes += batch.bytes();
            is_first || bytes <= *max_bytes as usize
        };
        let rest = group.batches.iter().filter(|batch| batch.end() > *offset);
        let batches = rest.take_while(has_room).map(|batch| batch.rest_from(*offset)).collect::<Result<_, _>>()?;
        let mut groups = self.groups.lock();
        if groups.len() < self.most_groups {
            groups.insert(of.partition, group);
        }
        Ok(batches)
    }

    /// Frees what is held for a partition that has crossed to the log.
    pub(crate) fn leave(&self, partition: u32) {
        self.groups.lock().remove(&partition);
    }

    /// The first offset that can be fetched from a partition that has just been seen to begin at `start`.
    pub(crate) async fn oldest(&self, of: &PartitionId, start: Offset) -> Result<Offset> {
        let first = |history: &History| Some(history.files_from(of.partition, Offset(0)).first()?.offsets.start);
        let history = self.history(of, Instant::now(), |history| first(history).is_some()).await?;
        Ok(first(&history).map_or(start, |first| first.min(start)))
    }

    /// A listing that began `after` a time, or an earlier one that is enough.
    async fn history(
        &self,
        of: &PartitionId,
        after: Instant,
        is_enough: impl Fn(&History) -> bool,
    ) -> Result<Arc<History>> {
        let mut known = self.history.lock().await;
        if let Some((history, _)) = known.as_ref().filter(|(history, listed)| *listed > after || is_enough(history)) {
            return Ok(history.clone());
        }
        let generation = Generation::of(self.log.id().await?, &of.stream, self.log.stream(&of.stream).await?.number);
        let listed = Instant::now();
        let history = Arc::new(self.archive.history(generation).await?);
        *known = Some((history.clone(), listed));
        Ok(history)
    }

    /// The gap that `offset`, which is in no file, lies in; or else why its records are gone.
    async fn pass(&self, history: &History, of: &PartitionId, offset: Offset, edge: Edge) -> Result<Batch> {
        let (all, later) = (history.files_from(of.partition, Offset(0)), history.files_from(of.partition, offset));
        let end = later.first().map_or(edge.start, |file| file.offsets.start.min(edge.start));
        let Some(before) = all[..all.len() - later.len()].last() else {
            return Err(Expired { of: of.clone(), wanted: offset, start: end }.into());
        };
        if self.archive.open_file(before).await?.has_gaps()
            && (!later.is_empty() || self.is_passed(of, offset, end).await?)
        {
            return Ok(Batch::gathered(offset..end, Timestamp(0), Builder::new()));
        }
        let start = before.offsets.end;
        tracing::warn!("{} has no file for the offsets from {start} up to {end} of {of}", self.archive);
        Err(Lost { of: of.clone(), start, end }.into())
    }

    /// Whether the archive's writer has read up to `end`, and made no file of anything from `offset` on.
    async fn is_passed(&self, of: &PartitionId, offset: Offset, end: Offset) -> Result<bool> {
        let last = Entry::last(self.log.as_ref(), &self.writer).await?.unwrap_or_default();
        let reading = last.resume.as_ref().unwrap_or(&last.step).inputs.get(&of.stream);
        let has_read = reading.and_then(|it| it.places.get(&of.partition)).is_some_and(|place| place.to >= end);
        Ok(has_read && self.history(of, Instant::now(), |_| false).await?.files_from(of.partition, offset).is_empty())
    }
}
