//! A log that serves, from their archives, the offsets that retention has deleted.
//!
//! It turns to an archive only once the log has said that an offset is gone. Extents stay those of the log, so an
//! archive that is away delays nobody who does not need it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use stylus::log::{self, Log};
use stylus::{LogId, Offset};
use stylus_client::Error;
use stylus_client::protocol::{
    Claim, Commit, Extent, Fetch, Fetched, PartitionId, Reader, Report, StreamConfig, StreamInfo,
};
use tokio::time::Instant;

use crate::Archive;
use crate::past::{Edge, Past};

/// A log, and the archives of some of its streams.
pub struct Archived {
    log: Arc<dyn Log>,
    /// By stream.
    pasts: BTreeMap<String, Past>,
    edges: Mutex<BTreeMap<PartitionId, Edge>>,
}

impl Archived {
    /// `log` with no archive yet.
    pub fn new(log: Arc<dyn Log>) -> Self {
        Self { log, pasts: BTreeMap::new(), edges: Mutex::default() }
    }

    /// Adds the archive of `stream`, whose writer has the journal `writer`. It holds up to `memory_bytes` of records.
    pub fn add(&mut self, stream: String, archive: Archive, writer: PartitionId, memory_bytes: usize) {
        self.pasts.insert(stream, Past::new(self.log.clone(), archive, writer, memory_bytes));
    }
}

#[async_trait]
impl Log for Archived {
    async fn fetch(&self, fetch: Fetch) -> Result<Fetched, Error> {
        let Some(past) = self.pasts.get(&fetch.from.stream) else { return self.log.fetch(fetch).await };
        let known = self.edges.lock().get(&fetch.from).copied().filter(|edge| fetch.offset < edge.start);
        let edge = match known {
            Some(edge) => edge,
            None => match self.log.fetch(fetch.clone()).await {
                Err(Error::Expired { start, .. }) => {
                    let end = log::extent(self.log.as_ref(), &fetch.from).await?.end.max(start);
                    let edge = Edge { start, end, seen: Instant::now() };
                    self.edges.lock().insert(fetch.from.clone(), edge);
                    edge
                }
                fetched => {
                    past.leave(fetch.from.partition);
                    return fetched;
                }
            },
        };
        let batches = past.fetch(&fetch, edge).await.map_err(as_log_error)?;
        let end = batches.last().map_or(edge.end, |last| last.end().max(edge.end));
        Ok(Fetched { batches, end, quiet: Duration::ZERO })
    }

    async fn oldest(&self, of: &PartitionId, start: Offset) -> Result<Offset, Error> {
        match self.pasts.get(&of.stream) {
            Some(past) => past.oldest(of, start).await.map_err(as_log_error),
            None => Ok(start),
        }
    }

    async fn id(&self) -> Result<LogId, Error> {
        self.log.id().await
    }

    async fn create(&self, stream: StreamConfig) -> Result<StreamInfo, Error> {
        self.log.create(stream).await
    }

    async fn create_journal(&self, stream: StreamConfig) -> Result<StreamInfo, Error> {
        self.log.create_journal(stream).await
    }

    async fn grow(&self, stream: StreamConfig) -> Result<StreamInfo, Error> {
        self.log.grow(stream).await
    }

    async fn stream(&self, name: &str) -> Result<StreamInfo, Error> {
        self.log.stream(name).await
    }

    async fn probe(&self, stream: &str, partitions: &[u32]) -> Result<Vec<Option<Extent>>, Error> {
        self.log.probe(stream, partitions).await
    }

    async fn claim(&self, journal: PartitionId) -> Result<Claim, Error> {
        self.log.claim(journal).await
    }

    async fn commit(&self, commit: Commit) -> Result<(), Error> {
        self.log.commit(commit).await
    }

    async fn register(&self, reader: Reader) -> Result<(), Error> {
        self.log.register(reader).await
    }

    async fn report(&self, report: Report) -> Result<(), Error> {
        self.log.report(report).await
    }

    fn least_step(&self) -> Duration {
        self.log.least_step()
    }
}

fn as_log_error(error: stylus::Error) -> Error {
    match error {
        stylus::Error::Log(error) => error,
        stylus::Error::Failed(why) => Error::Failed(why),
        stylus::Error::Damaged(why) => Error::Damaged(why),
        stylus::Error::Refused(why) => Error::Refused(why),
    }
}
