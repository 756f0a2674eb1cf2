//! Long-polling reads of committed records, at Kafka's own offsets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stylus_client::batch::Batch;
use stylus_client::limits::FETCH_BYTES;
use stylus_client::protocol::{Fetch, Fetched, PartitionId};
use stylus_client::{Error, Offset};
use tokio::time::{Instant, timeout_at};

use crate::Shared;
use crate::cluster::{Cluster, TIMEOUT};
use crate::cursor::Pool;
use crate::fault::{Attempt, Fault, blocking};

const LONGEST_WAIT: Duration = Duration::from_secs(3600);

pub(crate) struct Reads {
    pool: Arc<Pool>,
    /// The furthest that each partition has been seen to go, and when that was first seen. Records' own times can be
    /// whatever their producer chose, so this is what says how long a partition has been quiet.
    ends: Mutex<BTreeMap<PartitionId, (Offset, Instant)>>,
}

/// One read, in Kafka's offsets.
#[derive(Clone, Copy)]
pub(crate) struct Read<'a> {
    pub(crate) of: &'a PartitionId,
    pub(crate) offset: Offset,
    pub(crate) max_bytes: usize,
    /// Until then, it waits at the partition's end.
    pub(crate) deadline: Instant,
    pub(crate) with_headers: bool,
}

pub(crate) fn deadline(wait: Duration) -> Instant {
    Instant::now() + wait.min(LONGEST_WAIT)
}

impl Reads {
    pub(crate) fn new(cluster: &Cluster) -> Result<Self, Error> {
        Ok(Self { pool: Pool::start(cluster)?, ends: Mutex::default() })
    }

    /// Returns the known end, and the time since it moved.
    fn learn_end(&self, of: &PartitionId, end: Offset) -> (Offset, Duration) {
        let mut ends = self.ends.lock();
        let known = ends.entry(of.clone()).or_insert((end, Instant::now()));
        if end > known.0 {
            *known = (end, Instant::now());
        }
        (known.0, known.1.elapsed())
    }
}

impl<'a> Read<'a> {
    /// One that does not wait.
    pub(crate) fn at(of: &'a PartitionId, offset: Offset, max_bytes: usize) -> Self {
        Self { of, offset, max_bytes, deadline: Instant::now(), with_headers: false }
    }
}

impl Shared {
    pub(crate) async fn fetch(&self, fetch: &Fetch, deadline: Instant) -> Attempt<Fetched> {
        let topic = self.topic_of(&fetch.from).await?;
        let max_bytes = (fetch.max_bytes as usize).min(FETCH_BYTES);
        let read = Read { deadline, ..Read::at(&fetch.from, fetch.offset, max_bytes) };
        if topic.is_journal {
            return self.read_journal(read).await;
        }
        let batches = self.read(Read { with_headers: topic.config.owned, ..read }).await?;
        let reached = batches.last().map_or(fetch.offset, Batch::end);
        if self.reads.learn_end(read.of, reached).0 == reached {
            // Records behind an open transaction are a backlog too. Those in hand are worth having even if this fails.
            self.reads.learn_end(read.of, self.cluster.written_end(read.of).await.unwrap_or_default());
        }
        let (end, unmoved) = self.reads.learn_end(read.of, reached);
        let quiet = if end > reached { Duration::ZERO } else { unmoved.min(self.cluster.calm()) };
        Ok(Fetched { batches, end, quiet })
    }

    /// Batches, or none if the partition's leader confirms after the deadline that it ends there.
    pub(crate) async fn read(&self, read: Read<'_>) -> Attempt<Vec<Batch>> {
        let Read { of, offset, max_bytes, mut deadline, with_headers } = read;
        let (mut lease, mut is_overdue) = (self.reads.pool.lend(of, offset)?, false);
        loop {
            let taken;
            (taken, lease) = blocking(move || Ok((lease.take(offset, max_bytes, with_headers)?, lease))).await?;
            match taken {
                Some(batches) if batches.is_empty() => {}
                Some(batches) => return Ok(batches),
                None => return Err(self.out_of_range(of, offset).await?),
            }
            if Instant::now() >= deadline {
                if is_overdue {
                    return Err(Fault::Passing(format!(
                        "no record of {of} arrives from offset {offset}; a transaction may be open there"
                    )));
                }
                match self.cluster.end(of).await? {
                    end if end == offset => return Ok(Vec::new()),
                    end if end < offset => return Err(self.out_of_range(of, offset).await?),
                    _ => (deadline, is_overdue) = (Instant::now() + TIMEOUT, true),
                }
            }
            let _ = timeout_at(deadline, lease.arrival()).await;
        }
    }

    async fn out_of_range(&self, of: &PartitionId, wanted: Offset) -> Attempt<Fault> {
        let start = self.cluster.start(of).await?;
        if wanted < start {
            return Ok(Error::Expired { of: of.clone(), wanted, start }.into());
        }
        // A leader that has just been elected may not yet know all that was committed.
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(match self.cluster.end(of).await? {
            end if wanted > end => Error::PastEnd { of: of.clone(), wanted, end }.into(),
            _ => Fault::Passing(format!("the leader of {of} did not have offset {wanted}")),
        })
    }
}
