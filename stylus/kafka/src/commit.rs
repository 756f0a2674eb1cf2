//! Claims and commits, each one transaction.
//!
//! No error from Kafka is trusted to say whether a transaction was committed, or who fenced whom: a time-out fences a
//! producer just as a rival does. After any fault a writer starts a new producer, which settles the old one's
//! transaction, and then reads what happened from the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::ConsumerGroupMetadata;
use stylus_client::batch::Batch;
use stylus_client::protocol::{Claim, Commit, Extent, Guard, PartitionId, Position};
use stylus_client::{Epoch, Error};
use tokio::sync::Mutex as Turn;
use tokio::time::sleep;

use crate::Shared;
use crate::fault::{Attempt, Fault, blocking};
use crate::journal::{FORMAT, Stamp};
use crate::transaction::{Producer, unpack};

/// A rival that has fenced a writer has this long to record its claim, before the writer fences it in turn.
const COURTESY: Duration = Duration::from_secs(1);
/// The outside producers that one handle remembers.
const PRODUCERS: usize = 64;

#[derive(Default)]
pub(crate) struct Writers {
    owners: Mutex<BTreeMap<PartitionId, Arc<Turn<Owner>>>>,
    outsiders: Mutex<BTreeMap<u64, Arc<Turn<Outsider>>>>,
}

/// The writer of a journal.
#[derive(Default)]
struct Owner {
    /// None after a fault. While there is one, `stamp` is the journal's last.
    producer: Option<Producer>,
    stamp: Stamp,
    /// Where its last commit ends, for a repeat to wait for.
    written: Vec<Position>,
    group: Option<Arc<ConsumerGroupMetadata>>,
}

/// A writer under [`Guard::Producer`].
#[derive(Default)]
struct Outsider {
    producer: Option<Producer>,
    /// The sequence number of its next commit.
    next: u64,
    /// Where that commit's records end, if it was sent and its outcome is unknown.
    in_doubt: Vec<Position>,
}

type Appends = Arc<Vec<(PartitionId, Batch)>>;

impl Shared {
    pub(crate) async fn claim(&self, journal: &PartitionId) -> Result<Claim, Error> {
        let owner = self.writers.owners.lock().entry(journal.clone()).or_default().clone();
        let attempt = || async {
            if !self.topic_of(journal).await?.is_journal {
                return Err(Fault::refused(format!("{journal} is not a journal")));
            }
            let mut owner = owner.lock().await;
            self.take_over(journal, &mut owner, None).await?;
            let Extent { start, .. } = self.journal_extent(journal).await?;
            Ok(Claim { epoch: owner.stamp.epoch, extent: Extent { start, end: owner.stamp.entries, bytes: 0 } })
        };
        self.cluster.patiently(attempt).await
    }

    /// Fences every other producer of the journal and records a claim: under `epoch` if that is still the newest, or
    /// with none under the next.
    async fn take_over(&self, journal: &PartitionId, owner: &mut Owner, epoch: Option<Epoch>) -> Attempt<()> {
        owner.producer = None;
        let id = format!("stylus.{}.{}", journal.stream, journal.partition);
        let producer = Producer::start(&self.cluster, Some(&id)).await?;
        let tail = self.tail(journal).await?;
        epoch.into_iter().try_for_each(|epoch| check_epoch(journal, epoch, tail.stamp.epoch))?;
        self.check_written(journal, &tail.stamp.ends).await?;
        let stamp = Stamp { epoch: epoch.unwrap_or(Epoch(tail.stamp.epoch.0 + 1)), is_entry: false, ..tail.stamp };
        let (to, key) = (journal.clone(), FORMAT.encode(&stamp)?);
        let (producer, ends) = transact(producer, move |producer| {
            producer.send(&to, &key, None)?;
            let ends = producer.delivered()?;
            // This proves that the tail was read to its very end, whichever replica led the partition then.
            if ends.first().map(|it| it.offset) != Some(tail.end.plus(1)) {
                return Err(Fault::Passing(format!("{to} grew while it was being claimed")));
            }
            producer.commit().map(|()| ends)
        })
        .await?;
        self.until_visible(&ends).await?;
        (owner.producer, owner.stamp) = (Some(producer), stamp);
        Ok(())
    }

    pub(crate) async fn commit(&self, commit: Commit) -> Result<(), Error> {
        let appends = self.cluster.patiently(|| self.check(&commit)).await?;
        let outcome = match &commit.guard {
            Guard::Producer { id, sequence } => {
                let outsider = self.writers.outsider(*id);
                self.cluster.patiently(|| self.commit_outside(&outsider, *id, *sequence, &appends)).await
            }
            Guard::Journal { journal, epoch, at, positions } => {
                let owner = self.writers.owners.lock().entry(journal.clone()).or_default().clone();
                let next = Stamp { epoch: *epoch, entries: at.plus(1), is_entry: true, ..Stamp::default() };
                let next = Stamp { positions: positions.clone(), ..next };
                self.cluster.patiently(|| self.commit_entry(&owner, journal, &next, &appends)).await
            }
        };
        outcome.map_err(|error| match error {
            Error::Unreachable { address, cause } => Error::Unknown { address, cause },
            other => other,
        })
    }

    async fn check(&self, commit: &Commit) -> Attempt<Appends> {
        let journal = if let Guard::Journal { journal, .. } = &commit.guard { Some(journal) } else { None };
        let mut appends = Vec::new();
        for append in &commit.appends {
            let topic = self.topic_of(&append.to).await?;
            if (topic.config.owned && journal.is_none()) || (topic.is_journal && journal != Some(&append.to)) {
                return Err(Fault::refused(format!("only the node that owns `{}` may write it", append.to.stream)));
            }
            appends.push((append.to.clone(), unpack(&append.batch)?));
        }
        let entries: usize = appends.iter().filter(|(to, _)| Some(to) == journal).map(|(_, it)| it.count()).sum();
        if let Some(journal) = journal.filter(|_| entries != 1) {
            return Err(Fault::refused(format!("a commit must hold exactly one entry for {journal}, not {entries}")));
        }
        Ok(Arc::new(appends))
    }

    /// `next` is the entry's stamp, but for its ends.
    async fn commit_entry(
        &self,
        owner: &Turn<Owner>,
        journal: &PartitionId,
        next: &Stamp,
        appends: &Appends,
    ) -> Attempt<()> {
        let mut owner = owner.lock().await;
        if owner.producer.is_none() || owner.stamp.epoch != next.epoch {
            // A copy that has been replaced must not fence its successor.
            self.confirm_epoch(journal, next.epoch).await?;
            sleep(COURTESY).await;
            self.confirm_epoch(journal, next.epoch).await?;
            self.take_over(journal, &mut owner, Some(next.epoch)).await?;
            owner.written = owner.stamp.ends.clone();
            owner.written.retain(|end| appends.iter().any(|(to, _)| *to == end.of));
        }
        if next.entries <= owner.stamp.entries {
            return self.until_visible_or_hanging(&owner.written).await;
        }
        if next.entries > owner.stamp.entries.plus(1) {
            return Err(Fault::refused(format!("the entry does not follow the last of {journal}")));
        }
        if let (None, Some(group)) = (&owner.group, self.readers.group_of(journal)) {
            owner.group = Some(Arc::new(self.cluster.group(&group).await?));
        }
        let producer = owner.producer.take().ok_or_else(|| Fault::Passing("the producer is gone".into()))?;
        let (to, appends, group) = (journal.clone(), appends.clone(), owner.group.clone());
        let mut stamp = Stamp { ends: owner.stamp.ends.clone(), ..next.clone() };
        let (producer, (stamp, written)) = transact(producer, move |producer| {
            let (entry, output): (Vec<_>, Vec<_>) = appends.iter().partition(|(of, _)| *of == to);
            output.into_iter().try_for_each(|(to, batch)| producer.send_batch(to, batch))?;
            if let Some(group) = group.filter(|_| !stamp.positions.is_empty()) {
                producer.send_positions(&stamp.positions, group)?;
            }
            // The entry goes last, as only now is it known where the output ends.
            let mut written = producer.delivered()?;
            stamp.ends.retain(|end| written.iter().all(|new| new.of != end.of));
            stamp.ends.extend(written.iter().cloned());
            for record in entry.into_iter().flat_map(|(_, batch)| batch.records()) {
                producer.send(&to, &FORMAT.encode(&stamp)?, Some(record?.value))?;
            }
            written.extend(producer.delivered()?);
            producer.commit().map(|()| (stamp, written))
        })
        .await?;
        (owner.producer, owner.stamp, owner.written) = (Some(producer), stamp, written);
        self.until_visible_or_hanging(&owner.written).await
    }

    async fn commit_outside(
        &self,
        outsider: &Turn<Outsider>,
        id: u64,
        sequence: u64,
        appends: &Appends,
    ) -> Attempt<()> {
        let mut outsider = outsider.lock().await;
        if sequence < outsider.next {
            return Ok(());
        }
        let mut producer = match outsider.producer.take() {
            Some(producer) => producer,
            None => Producer::start(&self.cluster, Some(&format!("stylus.producer.{id:016x}"))).await?,
        };
        if !self.is_committed(&outsider.in_doubt).await? {
            let appends = appends.clone();
            (producer, outsider.in_doubt) = transact(producer, move |producer| {
                appends.iter().try_for_each(|(to, batch)| producer.send_batch(to, batch))?;
                producer.delivered()
            })
            .await?;
            producer = blocking(move || producer.commit().map(|()| producer)).await?;
        }
        self.until_visible(&outsider.in_doubt).await?;
        *outsider = Outsider { producer: Some(producer), next: sequence + 1, in_doubt: Vec::new() };
        Ok(())
    }

    /// Fails if the journal has been claimed since.
    pub(crate) async fn confirm_epoch(&self, journal: &PartitionId, epoch: Epoch) -> Attempt<()> {
        check_epoch(journal, epoch, self.tail(journal).await?.stamp.epoch)
    }
}

impl Writers {
    fn outsider(&self, id: u64) -> Arc<Turn<Outsider>> {
        let mut outsiders = self.outsiders.lock();
        if outsiders.len() >= PRODUCERS {
            outsiders.retain(|known, it| *known == id || Arc::strong_count(it) > 1);
        }
        outsiders.entry(id).or_default().clone()
    }
}

fn check_epoch(journal: &PartitionId, epoch: Epoch, newest: Epoch) -> Attempt<()> {
    if epoch < newest {
        return Err(Error::Fenced { journal: journal.clone(), epoch, newest }.into());
    }
    if epoch > newest || epoch == Epoch(0) {
        return Err(Fault::refused(format!("{journal} has not been claimed by epoch {epoch}")));
    }
    Ok(())
}

/// Begins a transaction and does `work` in it. The producer is given back only if that succeeds.
async fn transact<T: Send + 'static>(
    producer: Producer,
    work: impl FnOnce(&Producer) -> Attempt<T> + Send + 'static,
) -> Attempt<(Producer, T)> {
    blocking(move || match producer.begin().and_then(|()| work(&producer)) {
        Ok(done) => Ok((producer, done)),
        Err(fault) => {
            producer.abandon();
            Err(fault)
        }
    })
    .await
}
