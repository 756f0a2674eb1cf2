//! A log that is as slow or as stuck as it is told to be.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use stylus::log::Log;
use stylus_client::protocol::{Claim, Commit, Fetch, Fetched, PartitionId, Reader, Report, StreamConfig, StreamInfo};
use stylus_client::{Error, LogId, Offset};
use tokio::sync::watch;

/// What can be held up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Call {
    /// The answers to fetches of a partition, also to those under way.
    Fetch(PartitionId),
    Commit,
    Metadata,
    Any,
}

pub struct Hindered {
    inner: Arc<dyn Log>,
    stalled: watch::Sender<BTreeSet<Call>>,
    delays: BTreeMap<Call, Duration>,
    /// How many more commits get through. The one after them is held for ever, and takes this below zero.
    commits_left: AtomicI64,
    /// How far each partition has been handed out.
    fetched: watch::Sender<BTreeMap<PartitionId, Offset>>,
}

impl Call {
    pub fn fetch(stream: &str, partition: u32) -> Self {
        Self::Fetch(PartitionId::new(stream, partition))
    }
}

impl Hindered {
    pub fn new(inner: Arc<dyn Log>, delays: impl IntoIterator<Item = (Call, Duration)>) -> Arc<Self> {
        let (stalled, fetched) = Default::default();
        Arc::new(Self { inner, stalled, delays: delays.into_iter().collect(), commits_left: i64::MAX.into(), fetched })
    }

    pub fn stall(&self, call: Call) {
        self.stalled.send_modify(|stalled| stalled.extend([call]));
    }

    pub fn resume(&self) {
        self.stalled.send_modify(BTreeSet::clear);
    }

    pub fn allow_commits(&self, commits: u64) {
        self.commits_left.store(commits.cast_signed(), Relaxed);
    }

    pub fn has_held_a_commit(&self) -> bool {
        self.commits_left.load(Relaxed) < 0
    }

    pub fn fetched(&self, stream: &str, partition: u32) -> u64 {
        self.fetched.borrow().get(&PartitionId::new(stream, partition)).map_or(0, |offset| offset.0)
    }

    async fn hinder(&self, call: Call) {
        if let Some(delay) = self.delays.get(&call) {
            tokio::time::sleep(*delay).await;
        }
        let is_free = |stalled: &BTreeSet<Call>| !stalled.contains(&call) && !stalled.contains(&Call::Any);
        let _ = self.stalled.subscribe().wait_for(is_free).await;
    }
}

#[async_trait]
impl Log for Hindered {
    async fn id(&self) -> Result<LogId, Error> {
        self.hinder(Call::Any).await;
        self.inner.id().await
    }
    async fn create(&self, stream: StreamConfig) -> Result<StreamInfo, Error> {
        self.hinder(Call::Metadata).await;
        self.inner.create(stream).await
    }
    async fn stream(&self, name: &str) -> Result<StreamInfo, Error> {
        self.hinder(Call::Metadata).await;
        self.inner.stream(name).await
    }
    async fn claim(&self, journal: PartitionId) -> Result<Claim, Error> {
        self.hinder(Call::Any).await;
        self.inner.claim(journal).await
    }
    async fn commit(&self, commit: Commit) -> Result<(), Error> {
        self.hinder(Call::Commit).await;
        if self.commits_left.fetch_sub(1, Relaxed) <= 0 {
            std::future::pending().await
        }
        self.inner.commit(commit).await
    }
    async fn fetch(&self, fetch: Fetch) -> Result<Fetched, Error> {
        let from = fetch.from.clone();
        let fetched = self.inner.fetch(fetch).await;
        self.hinder(Call::Fetch(from.clone())).await;
        if let Some(last) = fetched.as_ref().ok().and_then(|fetched| fetched.batches.last()) {
            self.fetched.send_modify(|fetched| fetched.extend([(from, last.end())]));
        }
        fetched
    }
    async fn register(&self, reader: Reader) -> Result<(), Error> {
        self.hinder(Call::Any).await;
        self.inner.register(reader).await
    }
    async fn report(&self, report: Report) -> Result<(), Error> {
        self.hinder(Call::Any).await;
        self.inner.report(report).await
    }
}
