//! The baseline for work that the runtime keeps off the path of records: a log that does it before each fetch.

use std::sync::Arc;

use async_trait::async_trait;
use stylus::log::Log;
use stylus_client::protocol::{
    Claim, Commit, Extent, Fetch, Fetched, PartitionId, Reader, Report, StreamConfig, StreamInfo,
};
use stylus_client::{Error, LogId};

pub struct OnPath<F> {
    pub inner: Arc<dyn Log>,
    /// The stream whose fetches wait for `chore`.
    pub stream: &'static str,
    pub chore: F,
}

#[async_trait]
impl<F: Fn() -> C + Send + Sync + 'static, C: Future<Output = ()> + Send> Log for OnPath<F> {
    async fn fetch(&self, fetch: Fetch) -> Result<Fetched, Error> {
        if fetch.from.stream == self.stream {
            (self.chore)().await;
        }
        self.inner.fetch(fetch).await
    }
    async fn id(&self) -> Result<LogId, Error> {
        self.inner.id().await
    }
    async fn create(&self, stream: StreamConfig) -> Result<StreamInfo, Error> {
        self.inner.create(stream).await
    }
    async fn stream(&self, name: &str) -> Result<StreamInfo, Error> {
        self.inner.stream(name).await
    }
    async fn probe(&self, stream: &str, partitions: &[u32]) -> Result<Vec<Option<Extent>>, Error> {
        self.inner.probe(stream, partitions).await
    }
    async fn claim(&self, journal: PartitionId) -> Result<Claim, Error> {
        self.inner.claim(journal).await
    }
    async fn commit(&self, commit: Commit) -> Result<(), Error> {
        self.inner.commit(commit).await
    }
    async fn register(&self, reader: Reader) -> Result<(), Error> {
        self.inner.register(reader).await
    }
    async fn report(&self, report: Report) -> Result<(), Error> {
        self.inner.report(report).await
    }
}
