//! A shard's journal, for a node that has no processor and takes its steps by itself, as a sink does.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use stylus_client::protocol::{Extent, PartitionId, Position, Report, Upload};

use super::{Shard, recovery, salvaged};
use crate::drain::DrainNumber;
use crate::journal::{Entry, Jump, Scale, Step};
use crate::processor::outbox::Outbox;
use crate::reject::Reason;
use crate::{Epoch, Offset, Result, log};

/// A journal whose newest epoch this copy of the shard holds, as far as it knows.
pub struct Claimed {
    shard: Shard,
    journal: PartitionId,
    epoch: Epoch,
    last: Entry,
}

/// A record on its way to the node's rejects.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rejected {
    /// Whether the fault is in the record's form, and not in what was done with it.
    pub is_malformed: bool,
    /// Why.
    pub detail: String,
    /// Where it is.
    pub at: Position,
    /// Its value.
    pub record: String,
}

/// What one entry says.
#[derive(Default)]
pub struct Progress {
    /// What was read.
    pub step: Step,
    /// Where the shard still stands, if the step is not complete.
    pub resume: Option<Step>,
    /// The records that the step read, and those that it passed on.
    pub records: (u64, u64),
    /// Committed with the entry.
    pub rejects: Vec<Rejected>,
    /// The last drain that the shard has passed.
    pub drained: DrainNumber,
    /// Whatever else the node must remember.
    pub note: Option<Bytes>,
    /// The generation that it enters, if a rescale writes it.
    pub scale: Option<Scale>,
}

impl Claimed {
    /// Makes the shard's streams, and refuses a journal that it cannot go on from. Fences nothing.
    pub async fn check(shard: &Shard, is_reset: bool) -> Result<()> {
        shard.prepare().await?;
        if !is_reset {
            return recovery::check_may_start(shard).await;
        }
        let last = Entry::last(shard.log.as_ref(), &shard.node.journal_of(shard.number)).await?;
        last.map_or(Ok(()), |last| recovery::check_journal(shard, &last))
    }

    /// Fences every earlier copy. Only a reset accepts a journal that has lost its end.
    pub async fn claim(mut shard: Shard, is_reset: bool) -> Result<Self> {
        shard.learn_widths().await?;
        register(&shard).await?;
        let (log, journal) = (shard.log.as_ref(), shard.node.journal_of(shard.number));
        let claim = log.claim(journal.clone()).await?;
        let last = match is_reset {
            true => log::last_readable(log, &journal, claim.extent).await?,
            false => log::last_value(log, &journal, claim.extent).await?,
        };
        let mut last = last.map(|value| Entry::decode(&value)).transpose()?.unwrap_or_default();
        last.number.0 = claim.extent.end.0;
        shard.metrics.restored(last.number, Some(&last));
        Ok(Self { shard, journal, epoch: claim.epoch, last })
    }

    /// The shard, with all the partitions that the nodes which it reads are known to have.
    pub fn shard(&self) -> &Shard {
        &self.shard
    }

    /// Takes on the partitions that those nodes have gained.
    pub async fn widen(&mut self) -> Result<()> {
        let known = self.shard.node.reader(self.shard.number).reads;
        self.shard.learn_widths().await?;
        if self.shard.node.reader(self.shard.number).reads == known { Ok(()) } else { register(&self.shard).await }
    }

    /// This copy's epoch.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// The newest entry.
    pub fn last(&self) -> &Entry {
        &self.last
    }

    /// What the shard may hold of fetched batches, and as much again of what it makes of them.
    pub fn buffer_bytes(&self) -> usize {
        self.shard.budget.made_bytes()
    }

    /// Commits the next entry.
    pub async fn commit(&mut self, progress: Progress) -> Result<()> {
        let Progress { step, resume, records: (read, passed_on), rejects, drained, note, scale } = progress;
        let Shard { node, number, log, clock, metrics, .. } = &self.shard;
        let mut outbox = Outbox::new(node, *number, self.last.rejects);
        for Rejected { is_malformed, detail, at, record } in &rejects {
            let reason = if *is_malformed { Reason::Malformed } else { Reason::Error };
            outbox.reject(reason, detail, Some((&at.of, at.offset)), record);
        }
        let sealed = outbox.seal();
        let next = self.last.next(node, self.epoch, Step { clock: clock.now(), ..step });
        let mut entry = Entry { resume, note, rejects: sealed.rejects, ..next };
        if let Some(scale) = scale {
            (entry.scale, entry.jump) = (scale, Some(Jump::Rescale));
        }
        let mark = entry.marks.entry(node.stream.clone()).or_default();
        let end = mark.ends.entry(*number).or_default();
        (*end, mark.drained) = (end.plus(passed_on), drained);
        log.commit(entry.commit(&self.journal, sealed.appends)?).await?;
        metrics.committed(&entry);
        metrics.count(read, passed_on);
        self.last = entry;
        Ok(())
    }

    /// Lets retention have what lies before the shard's position.
    pub async fn release(&self) -> Result<()> {
        let Shard { node, number, log, clock, .. } = &self.shard;
        let hold = |of| Position { offset: self.last.position().place(&of).map(|it| it.to).unwrap_or_default(), of };
        let mut holds: Vec<_> = node.reader(*number).reads.into_iter().map(hold).collect();
        holds.push(Position { of: self.journal.clone(), offset: self.last.number.offset() });
        let (journal, time) = (self.journal.clone(), clock.now());
        let upload = Some(Upload { time, holds });
        Ok(log.report(Report { journal, epoch: self.epoch, checkpointed: Some(time), upload }).await?)
    }

    /// The first offset from `offset` on that can still be read.
    pub async fn first_readable(&self, of: &PartitionId, offset: Offset, extent: Extent) -> Result<Offset> {
        salvaged::past_holes(&self.shard, of, offset.max(extent.start), extent.end).await
    }
}

async fn register(shard: &Shard) -> Result<()> {
    let mut reader = shard.node.reader(shard.number);
    // It follows no watermarks, so it needs no other node's journal.
    reader.needs = reader.reads.iter().chain([&reader.journal]).cloned().collect();
    Ok(shard.log.register(reader).await?)
}
