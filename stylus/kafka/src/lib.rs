//! The [`Log`] on a Kafka cluster. A stream is a topic, and a commit is a transaction.
//!
//! Data streams keep Kafka's offsets, gaps and all. Journals do not, as step `n` must lie at offset `n - 1`: see
//! `journal`. What Kafka has no place for, such as who owns a stream, lies in two compacted topics: see `table`.

mod cluster;
mod commit;
mod cursor;
mod expiry;
mod fault;
mod gather;
mod journal;
mod outcome;
mod read;
mod readers;
mod settings;
mod table;
mod topic_id;
mod topics;
mod transaction;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub use settings::Settings;
use stylus::log::{Admin, Expiry, Log};
use stylus_client::protocol::{
    Claim, Commit, Extent, Fetch, Fetched, PartitionId, Reader, ReaderInfo, Report, StreamConfig, StreamInfo,
};
use stylus_client::vitals::Pulse;
use stylus_client::{Error, LogId, Offset, Timestamp};
use xxhash_rust::xxh3::xxh3_64;

use crate::cluster::Cluster;
use crate::readers::Which;

/// A handle on one cluster. Clones share its connections, which are made when first needed.
#[derive(Clone)]
pub struct Kafka(Arc<Shared>);

struct Shared {
    cluster: Cluster,
    reads: read::Reads,
    journals: journal::Journals,
    writers: commit::Writers,
    topics: topics::Topics,
    readers: readers::Readers,
}

impl Kafka {
    /// `servers` is `HOST:PORT`, or several with commas between. `patience` is how long one call goes on trying
    /// after the cluster has first failed it; `None` is for ever.
    pub fn new(servers: &str, settings: Settings, patience: Option<Duration>) -> Result<Self, Error> {
        let cluster = Cluster::new(servers, settings, patience)?;
        Ok(Self(Arc::new(Shared {
            reads: read::Reads::new(&cluster)?,
            cluster,
            journals: Default::default(),
            writers: Default::default(),
            topics: Default::default(),
            readers: Default::default(),
        })))
    }
}

#[async_trait]
impl Log for Kafka {
    async fn id(&self) -> Result<LogId, Error> {
        let cluster = &self.0.cluster;
        cluster.patiently(|| cluster.id()).await.map(|id| LogId(xxh3_64(id.as_bytes())))
    }

    async fn create(&self, stream: StreamConfig) -> Result<StreamInfo, Error> {
        self.0.create(stream, false).await
    }

    async fn create_journal(&self, stream: StreamConfig) -> Result<StreamInfo, Error> {
        self.0.create(stream, true).await
    }

    async fn grow(&self, stream: StreamConfig) -> Result<StreamInfo, Error> {
        self.0.cluster.patiently(|| self.0.grow(&stream)).await
    }

    async fn stream(&self, name: &str) -> Result<StreamInfo, Error> {
        self.0.cluster.patiently(|| self.0.stream(name)).await
    }

    async fn probe(&self, stream: &str, partitions: &[u32]) -> Result<Vec<Option<Extent>>, Error> {
        let extents = || async { self.0.written_extents(&self.0.topic(stream).await?, partitions).await };
        Ok(self.0.cluster.patiently(extents).await?.into_iter().map(Some).collect())
    }

    async fn claim(&self, journal: PartitionId) -> Result<Claim, Error> {
        let claim = self.0.claim(&journal).await?;
        expiry::watch(&self.0, &journal);
        Ok(claim)
    }

    async fn commit(&self, commit: Commit) -> Result<(), Error> {
        self.0.commit(commit).await
    }

    async fn fetch(&self, fetch: Fetch) -> Result<Fetched, Error> {
        let deadline = read::deadline(fetch.wait);
        self.0.cluster.patiently(|| self.0.fetch(&fetch, deadline)).await
    }

    async fn register(&self, reader: Reader) -> Result<(), Error> {
        self.0.cluster.patiently(|| self.0.register(&reader)).await
    }

    async fn report(&self, report: Report) -> Result<(), Error> {
        self.0.cluster.patiently(|| self.0.report(&report)).await
    }

    fn least_step(&self) -> Duration {
        self.0.cluster.settings.step_interval
    }
}

#[async_trait]
impl Admin for Kafka {
    async fn offset_at(&self, of: PartitionId, time: Timestamp) -> Result<Offset, Error> {
        self.0.cluster.patiently(|| self.0.cluster.offset_at(&of, time)).await
    }

    async fn readers(&self, pipeline: Option<&str>) -> Result<Vec<ReaderInfo>, Error> {
        self.0.cluster.patiently(|| self.0.reader_infos(Which::of(pipeline))).await
    }

    async fn forget(&self, journal: PartitionId) -> Result<bool, Error> {
        self.0.cluster.patiently(|| self.0.forget(&journal)).await
    }

    async fn pulse(&self, pulse: Pulse) -> Result<(), Error> {
        self.0.cluster.patiently(|| self.0.pulse(&pulse)).await
    }

    fn pulse_every(&self) -> (Duration, Duration) {
        // Each is a record that every monitor reads.
        (Duration::from_secs(2), Duration::from_secs(5))
    }

    fn has_gaps(&self) -> bool {
        true
    }

    async fn expiries(&self, pipeline: Option<&str>) -> Result<Vec<Expiry>, Error> {
        self.0.cluster.patiently(|| self.0.expiries(Which::of(pipeline))).await
    }
}
