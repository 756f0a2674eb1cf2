//! A log for commands that promise to change nothing.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use stylus_client::protocol::{
    Claim, Commit, Extent, Fetch, Fetched, PartitionId, Reader, ReaderInfo, Report, StreamConfig, StreamInfo,
};
use stylus_client::vitals::Pulse;
use stylus_client::{Error, LogId, Offset, Timestamp};

use super::{Admin, Log};

/// Passes reads on, and refuses writes. Making a stream only looks for it.
pub struct ReadOnly(pub Arc<dyn Admin>);

fn refuse<T>() -> Result<T, Error> {
    Err(Error::Refused("this command only reads the log".into()))
}

#[async_trait]
impl Log for ReadOnly {
    async fn id(&self) -> Result<LogId, Error> {
        self.0.id().await
    }
    async fn create(&self, stream: StreamConfig) -> Result<StreamInfo, Error> {
        self.0.stream(&stream.name).await
    }
    async fn grow(&self, _: StreamConfig) -> Result<StreamInfo, Error> {
        refuse()
    }
    async fn stream(&self, name: &str) -> Result<StreamInfo, Error> {
        self.0.stream(name).await
    }
    async fn probe(&self, stream: &str, partitions: &[u32]) -> Result<Vec<Option<Extent>>, Error> {
        self.0.probe(stream, partitions).await
    }
    async fn claim(&self, _: PartitionId) -> Result<Claim, Error> {
        refuse()
    }
    async fn commit(&self, _: Commit) -> Result<(), Error> {
        refuse()
    }
    async fn fetch(&self, fetch: Fetch) -> Result<Fetched, Error> {
        self.0.fetch(fetch).await
    }
    async fn register(&self, _: Reader) -> Result<(), Error> {
        refuse()
    }
    async fn report(&self, _: Report) -> Result<(), Error> {
        refuse()
    }
}

#[async_trait]
impl Admin for ReadOnly {
    async fn offset_at(&self, of: PartitionId, time: Timestamp) -> Result<Offset, Error> {
        self.0.offset_at(of, time).await
    }
    async fn readers(&self, pipeline: Option<&str>) -> Result<Vec<ReaderInfo>, Error> {
        self.0.readers(pipeline).await
    }
    async fn forget(&self, _: PartitionId) -> Result<bool, Error> {
        refuse()
    }
    async fn pulse(&self, _: Pulse) -> Result<(), Error> {
        refuse()
    }
    fn pulse_every(&self) -> (Duration, Duration) {
        self.0.pulse_every()
    }
    fn has_gaps(&self) -> bool {
        self.0.has_gaps()
    }
}
