//! Reading a journal without claiming it: by step, by search, and in order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use stylus_client::Error::{Expired, Lost};
use stylus_client::protocol::{Extent, Fetch, PartitionId, Position};

use crate::journal::{Entry, Place, StepNumber};
use crate::log::{self, Log};
use crate::reject::Reason;
use crate::{Error, Offset, Result};

const READ_BYTES: u32 = 256 << 10;

/// A journal, as far as it went when it was opened.
pub(in crate::shard) struct Journal {
    log: Arc<dyn Log>,
    pub(super) id: PartitionId,
    pub(super) extent: Extent,
}

/// An entry, and where a log with gaps says that its outputs end.
#[derive(Clone, Default)]
pub(in crate::shard) struct Noted {
    pub(in crate::shard) entry: Entry,
    ends: Option<Vec<Position>>,
}

/// A journal's entries in order, up to wherever it ends by then.
pub(super) struct Entries {
    log: Arc<dyn Log>,
    id: PartitionId,
    next: Offset,
    queue: VecDeque<Noted>,
}

impl Journal {
    pub(in crate::shard) async fn open(log: Arc<dyn Log>, id: PartitionId) -> Result<Self> {
        let stream = log::find(log.as_ref(), &id.stream).await?;
        let extent = stream.and_then(|it| it.partitions.get(id.partition as usize).copied()).unwrap_or_default();
        Ok(Self { log, id, extent })
    }

    pub(in crate::shard) fn last(&self) -> StepNumber {
        StepNumber(self.extent.end.0)
    }

    /// The step before the oldest entry that retention has left.
    pub(in crate::shard) fn trimmed(&self) -> StepNumber {
        StepNumber(self.extent.start.0)
    }

    /// None if the journal no longer has it, or not yet. Step 0 has an empty entry.
    pub(in crate::shard) async fn find(&self, step: StepNumber) -> Result<Option<Noted>> {
        if step.0 == 0 {
            return Ok(Some(Noted::default()));
        }
        if step <= self.trimmed() || step > self.last() {
            return Ok(None);
        }
        match self.after(StepNumber(step.0 - 1)).next_within(1).await {
            Err(Error::Log(Expired { .. } | Lost { .. })) => Ok(None),
            found => found,
        }
    }

    pub(in crate::shard) async fn get(&self, step: StepNumber) -> Result<Noted> {
        self.find(step).await?.ok_or_else(|| Error::Refused(format!("{} no longer has step {step}", self.id)))
    }

    /// The last step for which `holds`, which must hold for all before it. [`Self::trimmed`] if there is none.
    pub(in crate::shard) async fn last_with(&self, holds: impl Fn(&Noted) -> bool) -> Result<StepNumber> {
        let (mut low, mut high) = (self.extent.start.0, self.extent.end.0);
        while low < high {
            let middle = low + (high - low).div_ceil(2);
            match self.find(StepNumber(middle)).await?.is_none_or(|noted| holds(&noted)) {
                true => low = middle,
                false => high = middle - 1,
            }
        }
        Ok(StepNumber(low))
    }

    pub(super) fn after(&self, step: StepNumber) -> Entries {
        Entries { log: self.log.clone(), id: self.id.clone(), next: Offset(step.0), queue: VecDeque::new() }
    }
}

impl Entries {
    pub(super) async fn next(&mut self) -> Result<Option<Noted>> {
        self.next_within(READ_BYTES).await
    }

    /// The next entry, which is known to have been written.
    pub(super) async fn written(&mut self) -> Result<Noted> {
        self.next().await?.ok_or_else(|| Error::Damaged(format!("{} ends at offset {}, too soon", self.id, self.next)))
    }

    async fn next_within(&mut self, max_bytes: u32) -> Result<Option<Noted>> {
        if self.queue.is_empty() {
            let fetch = Fetch { from: self.id.clone(), offset: self.next, max_bytes, wait: Duration::ZERO };
            for batch in self.log.fetch(fetch).await?.batches {
                for record in batch.records() {
                    let record = record?;
                    if record.offset >= self.next {
                        self.queue.push_back(Noted { entry: Entry::decode(record.value)?, ends: log::ends(&record)? });
                        self.next = record.offset.plus(1);
                    }
                }
            }
        }
        Ok(self.queue.pop_front())
    }
}

impl Noted {
    /// An entry from a checkpoint. It knows how many records there are, but not where the gaps lie.
    pub(super) fn of(entry: Entry) -> Self {
        Self { entry, ends: None }
    }

    /// How many records the shard had written to one of its partitions.
    pub(in crate::shard) fn count(&self, of: &PartitionId) -> u64 {
        match self.entry.marks.get(&of.stream) {
            Some(mark) => mark.ends.get(&of.partition).map_or(0, |end| end.0),
            None if of.stream.ends_with(".rejects") => Reason::ALL.iter().map(|it| self.entry.rejects.get(*it)).sum(),
            None => 0,
        }
    }

    /// The offset after the last of those.
    pub(in crate::shard) fn end(&self, of: &PartitionId) -> Offset {
        match &self.ends {
            Some(ends) => ends.iter().find(|end| end.of == *of).map(|end| end.offset).unwrap_or_default(),
            None => Offset(self.count(of)),
        }
    }

    /// The offsets that were committed with this entry, which follows `before`.
    pub(super) fn wrote(&self, before: &Self, of: &PartitionId) -> Range<Offset> {
        let end = self.end(of);
        Offset(end.0.saturating_sub(self.count(of).saturating_sub(before.count(of))))..end
    }

    /// Whether a reader at `place` in the partition `of` has seen any of this entry's step, which follows `before`.
    pub(in crate::shard) fn is_seen(&self, before: &Self, of: &PartitionId, place: &Place) -> bool {
        let wrote = self.wrote(before, of);
        self.entry.number.0 <= place.next_mark.0 || (!wrote.is_empty() && wrote.start < place.to)
    }
}
