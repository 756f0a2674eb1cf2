//! What commands and monitoring ask of a log, beyond what a shard does.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use stylus_client::protocol::{GroupLag, PartitionId, Reader, ReaderInfo};
use stylus_client::vitals::{Pulse, Usage};
use stylus_client::{Client, Error, Offset, Timestamp};

use super::Log;

/// The share of retention from which an [`Expiry`] is worth a warning.
const WARN_FROM: f64 = 0.5;

/// A whole broker or cluster.
#[async_trait]
pub trait Admin: Log {
    /// The offset of the first record appended at or after `time`, or else the partition's end.
    async fn offset_at(&self, of: PartitionId, time: Timestamp) -> Result<Offset, Error>;
    /// Every reader, or those of one pipeline, with its lag.
    async fn readers(&self, pipeline: Option<&str>) -> Result<Vec<ReaderInfo>, Error>;
    /// Removes a reader. False if there was none.
    async fn forget(&self, journal: PartitionId) -> Result<bool, Error>;
    /// Says that a reader's process is alive, and how it does.
    async fn pulse(&self, pulse: Pulse) -> Result<(), Error>;
    /// The least and the most time between a reader's pulses.
    fn pulse_every(&self) -> (Duration, Duration) {
        (Duration::from_millis(200), Duration::from_secs(1))
    }
    /// What the built-in broker's streams take up. Nothing from Kafka, which has its own tools for that.
    async fn usage(&self) -> Result<Usage, Error> {
        Ok(Usage::default())
    }
    /// Whether some offsets hold no record, so that a stream's ends do not count its records.
    fn has_gaps(&self) -> bool {
        false
    }
    /// One for each partition that a reader needs. None from a log whose retention waits for its readers.
    async fn expiries(&self, _pipeline: Option<&str>) -> Result<Vec<Expiry>, Error> {
        Ok(Vec::new())
    }
    /// The lag of the built-in broker's Kafka clients. None from Kafka, which has its own tools for that.
    async fn group_lags(&self) -> Result<Vec<GroupLag>, Error> {
        Ok(Vec::new())
    }
}

/// How near retention has come to the first record of a partition that a shard's uploaded checkpoint needs.
#[derive(Clone, Debug)]
pub struct Expiry {
    /// The shard.
    pub reader: Reader,
    /// The partition.
    pub of: PartitionId,
    /// The share of the retention that the record has used up. At 1 it may be gone.
    pub used: f64,
}

impl Expiry {
    /// One for each shard that is in danger, about its worst partition.
    pub fn warnings(expiries: &[Self]) -> Vec<String> {
        let mut worst = BTreeMap::new();
        for expiry in expiries.iter().filter(|expiry| expiry.used >= WARN_FROM) {
            let known: &mut &Self = worst.entry(&expiry.reader.journal).or_insert(expiry);
            *known = if expiry.used > known.used { expiry } else { *known };
        }
        let warning = |Self { reader, of, used }: &Self| {
            format!(
                "{}/{} needs records of {of} that have used {:.0}% of the topic's retention, and Kafka will not wait. \
                 Lengthen the retention, or see that the shard runs and uploads its checkpoints",
                reader.node,
                reader.journal.partition,
                used * 100.0
            )
        };
        worst.into_values().map(warning).collect()
    }
}

#[async_trait]
impl Admin for Client {
    async fn offset_at(&self, of: PartitionId, time: Timestamp) -> Result<Offset, Error> {
        Client::offset_at(self, of, time).await
    }
    async fn readers(&self, pipeline: Option<&str>) -> Result<Vec<ReaderInfo>, Error> {
        let mut readers = Client::readers(self).await?;
        readers.retain(|it| pipeline.is_none_or(|name| it.reader.pipeline == name));
        Ok(readers)
    }
    async fn group_lags(&self) -> Result<Vec<GroupLag>, Error> {
        Client::group_lags(self).await
    }
    async fn forget(&self, journal: PartitionId) -> Result<bool, Error> {
        Client::forget(self, journal).await
    }
    async fn pulse(&self, pulse: Pulse) -> Result<(), Error> {
        Client::pulse(self, pulse).await
    }
    async fn usage(&self) -> Result<Usage, Error> {
        Client::usage(self).await
    }
}
