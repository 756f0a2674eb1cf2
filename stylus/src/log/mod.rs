//! What a shard asks of the log. The built-in broker is one back end, and Kafka another.
//!
//! A journal's offsets are consecutive. Those of other streams may have gaps, which a fetch covers by the ends of its
//! batches.

mod admin;
mod read_only;

use std::time::Duration;

pub use admin::{Admin, Expiry};
use async_trait::async_trait;
pub use read_only::ReadOnly;
use stylus_client::batch::{Batch, Record};
use stylus_client::protocol::{
    Claim, Commit, Extent, Fetch, Fetched, PartitionId, Position, Reader, Report, StreamConfig, StreamInfo,
};
use stylus_client::{Client, Error, LogId, Offset};

use crate::versioned::Format;

/// A log with gaps adds this header to each journal record that it returns. See [`ends`].
pub const ENDS_HEADER: &str = "stylus.ends";
/// The value of [`ENDS_HEADER`]: a list of positions.
pub const ENDS: Format = Format { name: "list of ends", version: 1 };

/// A durable, partitioned log with fenced, atomic commits. Calls ride out passing outages themselves.
#[async_trait]
pub trait Log: Send + Sync + 'static {
    /// Identifies this log among all others.
    async fn id(&self) -> Result<LogId, Error>;
    /// Makes a stream unless it exists. An owned one that exists keeps the partitions that it has.
    async fn create(&self, stream: StreamConfig) -> Result<StreamInfo, Error>;
    /// The same, for an owned stream whose partitions will be claimed.
    async fn create_journal(&self, stream: StreamConfig) -> Result<StreamInfo, Error> {
        self.create(stream).await
    }
    /// Adds partitions to a stream, unless it has as many as `stream` already.
    async fn grow(&self, stream: StreamConfig) -> Result<StreamInfo, Error> {
        Err(Error::Refused(format!("this log cannot add partitions to `{}`", stream.name)))
    }
    /// A stream as it stands.
    async fn stream(&self, name: &str) -> Result<StreamInfo, Error>;
    /// Some partitions of a stream, as they stand after this call began. A log that spans brokers gives
    /// none for those of a broker that is slow to answer. The ends may count records that cannot be read yet.
    async fn probe(&self, stream: &str, partitions: &[u32]) -> Result<Vec<Option<Extent>>, Error> {
        let extents = self.stream(stream).await?.partitions;
        Ok(partitions.iter().map(|&partition| extents.get(partition as usize).copied()).collect())
    }
    /// Takes a new epoch on a journal, which fences every earlier one.
    async fn claim(&self, journal: PartitionId) -> Result<Claim, Error>;
    /// Appends durably, all or nothing. Once it has returned, every reader can see the records.
    async fn commit(&self, commit: Commit) -> Result<(), Error>;
    /// Reads, waiting at the end of the partition.
    async fn fetch(&self, fetch: Fetch) -> Result<Fetched, Error>;
    /// The oldest offset that a fetch can give, of a partition whose extent begins at `start`. It is earlier than that
    /// where an archive stands behind the log.
    async fn oldest(&self, _of: &PartitionId, start: Offset) -> Result<Offset, Error> {
        Ok(start)
    }
    /// Makes a shard known, for lag and retention.
    async fn register(&self, reader: Reader) -> Result<(), Error>;
    /// Tells of a shard's checkpoints.
    async fn report(&self, report: Report) -> Result<(), Error>;
    /// The least time between steps that are not full, on a log whose commits are dear.
    fn least_step(&self) -> Duration {
        Duration::ZERO
    }
}

#[async_trait]
impl Log for Client {
    async fn id(&self) -> Result<LogId, Error> {
        self.log_id().await
    }
    async fn create(&self, stream: StreamConfig) -> Result<StreamInfo, Error> {
        Client::create(self, stream).await
    }
    async fn grow(&self, stream: StreamConfig) -> Result<StreamInfo, Error> {
        Client::grow(self, stream).await
    }
    async fn stream(&self, name: &str) -> Result<StreamInfo, Error> {
        Client::stream(self, name).await
    }
    async fn claim(&self, journal: PartitionId) -> Result<Claim, Error> {
        Client::claim(self, journal).await
    }
    async fn commit(&self, commit: Commit) -> Result<(), Error> {
        Client::commit(self, commit).await
    }
    async fn fetch(&self, fetch: Fetch) -> Result<Fetched, Error> {
        Client::fetch(self, fetch).await
    }
    async fn register(&self, reader: Reader) -> Result<(), Error> {
        Client::register(self, reader).await
    }
    async fn report(&self, report: Report) -> Result<(), Error> {
        Client::report(self, report).await
    }
}

/// Makes a stream unless it exists. A source may be the output of another pipeline's node, and then that
/// pipeline has the say over its settings.
pub async fn ensure(log: &dyn Log, stream: StreamConfig) -> Result<StreamInfo, Error> {
    if !stream.owned
        && let Some(found) = find(log, &stream.name).await?
        && found.config.owned
        && found.config.partitions == stream.partitions
    {
        return Ok(found);
    }
    log.create(stream).await
}

/// The records that a partition holds now.
pub async fn extent(log: &dyn Log, of: &PartitionId) -> Result<Extent, Error> {
    let stream = log.stream(&of.stream).await?;
    let extent = stream.partitions.get(of.partition as usize).copied();
    extent.ok_or_else(|| Error::Refused(format!("{of} does not exist")))
}

/// `extent`, with all that an archive adds before it if it does not reach back to `wanted`.
pub async fn reach(log: &dyn Log, of: &PartitionId, extent: Extent, wanted: Offset) -> Result<Extent, Error> {
    Ok(if wanted < extent.start { Extent { start: log.oldest(of, extent.start).await?, ..extent } } else { extent })
}

/// The batches that hold the offsets `from..to`, which must all have been written.
pub async fn read(log: &dyn Log, of: &PartitionId, from: Offset, to: Offset) -> Result<Vec<Batch>, Error> {
    let mut batches = Vec::new();
    let mut next = from;
    while next < to {
        // A guess at the range's size, so that a short range does not cost a long read.
        let max_bytes = to.since(next).saturating_mul(256).min(1 << 20) as u32;
        let fetched = log.fetch(Fetch { from: of.clone(), offset: next, max_bytes, wait: Duration::ZERO }).await?;
        let Some(last) = fetched.batches.last() else {
            return Err(Error::Damaged(format!("{of} ends at offset {next}, but once reached {to}")));
        };
        next = last.end();
        batches.extend(fetched.batches.into_iter().filter(|it| it.offset() < to).map(|it| it.before(to)));
    }
    Ok(batches)
}

/// The values of the records `from..to`.
pub async fn values(log: &dyn Log, of: &PartitionId, from: Offset, to: Offset) -> Result<Vec<Vec<u8>>, Error> {
    let mut values = Vec::new();
    for batch in read(log, of, from, to).await? {
        for record in batch.records() {
            let record = record?;
            if (from..to).contains(&record.offset) {
                values.push(record.value.to_vec());
            }
        }
    }
    Ok(values)
}

/// The value of the last record in `extent`, if it has any.
pub async fn last_value(log: &dyn Log, of: &PartitionId, extent: Extent) -> Result<Option<Vec<u8>>, Error> {
    if extent.start >= extent.end {
        return Ok(None);
    }
    Ok(values(log, of, Offset(extent.end.0 - 1), extent.end).await?.pop())
}

/// The same, passing back over any records that a salvage gave up.
pub async fn last_readable(log: &dyn Log, of: &PartitionId, mut extent: Extent) -> Result<Option<Vec<u8>>, Error> {
    loop {
        match last_value(log, of, extent).await {
            Err(Error::Lost { start, .. }) if start < extent.end => extent.end = start,
            found => return found,
        }
    }
}

/// The end of each partition that a journal's commits had written, as of its `record`. A writer cannot foresee them on
/// a log with gaps, so that log supplies them. None from any other.
pub fn ends(record: &Record<'_>) -> crate::Result<Option<Vec<Position>>> {
    record.headers().find(|(name, _)| *name == ENDS_HEADER.as_bytes()).map(|(_, ends)| ENDS.decode(ends)).transpose()
}

/// Waits until all that was committed with the entry `at` can be read. Kafka shows another writer's commit one
/// partition at a time.
pub async fn settle(log: &dyn Log, journal: &PartitionId, at: Offset) -> crate::Result<()> {
    for batch in read(log, journal, at, at.plus(1)).await? {
        let Some(record) = batch.records().last() else { continue };
        for Position { of, offset } in ends(&record?)?.unwrap_or_default() {
            while extent(log, &of).await?.end < offset {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
    }
    Ok(())
}

/// A stream, if it exists.
pub async fn find(log: &dyn Log, name: &str) -> Result<Option<StreamInfo>, Error> {
    match log.stream(name).await {
        Err(Error::NoStream(_)) => Ok(None),
        found => found.map(Some),
    }
}
