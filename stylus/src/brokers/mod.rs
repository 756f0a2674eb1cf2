//! Sources that are read from other brokers, such as one in each data centre.
//!
//! To the shard, the copies of such a source are one stream, with their partitions end to end: of `n`
//! partitions each, number `p` on the broker at index `b` is partition `b * n + p`. All else goes to the
//! home broker. No broker that is away holds up a call that is not about its own records.

mod copy;
mod relay;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use stylus_client::protocol::{
    Claim, Commit, Extent, Fetch, Fetched, Guard, PartitionId, Reader, Report, StreamConfig, StreamInfo,
};
use stylus_client::{Error, LogId};
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::copy::StreamCopy;
use self::relay::{News, Relay};
use crate::log::Log;
use crate::node::Node;

/// How long another broker is waited for, where the shard can do without its answer.
const PATIENCE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(1);

/// A source that lies on other brokers.
#[derive(Clone, Debug)]
pub struct Spread {
    /// The stream on each of them.
    pub stream: StreamConfig,
    /// Their addresses. The order numbers the partitions.
    pub brokers: Vec<String>,
}

/// The log of one shard that reads from several brokers.
pub struct Brokers {
    home: Arc<dyn Log>,
    /// By stream, in the order of its brokers.
    copies: BTreeMap<String, Vec<Arc<StreamCopy>>>,
    news: watch::Sender<News>,
    /// For each broker, the last edition of the news that it has been told.
    told: Vec<watch::Receiver<u64>>,
    _tasks: JoinSet<()>,
}

impl Brokers {
    /// Starts the background tasks, which end when this is dropped. `connect` is called once for each address.
    pub fn start(home: Arc<dyn Log>, node: &Node, sources: &[Spread], connect: impl Fn(&str) -> Arc<dyn Log>) -> Self {
        let mut tasks = JoinSet::new();
        let mut relays = BTreeMap::new();
        let mut copies = BTreeMap::<_, Vec<_>>::new();
        for Spread { stream, brokers } in sources {
            for (index, address) in (0..).zip(brokers) {
                let relay = relays.entry(address).or_insert_with(|| Relay::new(address, connect(address), node));
                let copy =
                    Arc::new(StreamCopy::new(address, relay.log.clone(), stream.clone(), index * stream.partitions));
                tasks.spawn(copy.clone().refresh());
                relay.copies.push(copy.clone());
                copies.entry(stream.name.clone()).or_default().push(copy);
            }
        }
        let news = watch::Sender::new(News::default());
        let mut told = Vec::new();
        for relay in relays.into_values() {
            told.push(relay.told.subscribe());
            tasks.spawn(relay.run(news.subscribe()));
        }
        Self { home, copies, news, told, _tasks: tasks }
    }

    fn is_home(&self, id: &PartitionId) -> bool {
        !self.copies.contains_key(&id.stream)
    }

    /// A spread stream as it was last seen. A copy that has not been seen yet looks empty.
    fn remembered(&self, name: &str) -> Option<StreamInfo> {
        let copies = self.copies.get(name)?;
        let partitions: Vec<_> = copies.iter().flat_map(|copy| copy.remembered()).collect();
        let config = StreamConfig { partitions: partitions.len() as u32, ..copies.first()?.stream.clone() };
        Some(StreamInfo { config, partitions, number: None })
    }

    /// Returns the edition that holds the change.
    fn publish(&self, change: impl FnOnce(&mut News)) -> u64 {
        self.news.send_modify(|news| {
            change(news);
            news.edition += 1;
        });
        self.news.borrow().edition
    }
}

#[async_trait]
impl Log for Brokers {
    async fn id(&self) -> Result<LogId, Error> {
        self.home.id().await
    }

    async fn create(&self, stream: StreamConfig) -> Result<StreamInfo, Error> {
        match self.remembered(&stream.name) {
            Some(stream) => Ok(stream),
            None => self.home.create(stream).await,
        }
    }

    async fn create_journal(&self, stream: StreamConfig) -> Result<StreamInfo, Error> {
        self.home.create_journal(stream).await
    }

    async fn grow(&self, stream: StreamConfig) -> Result<StreamInfo, Error> {
        self.home.grow(stream).await
    }

    fn least_step(&self) -> Duration {
        self.home.least_step()
    }

    async fn stream(&self, name: &str) -> Result<StreamInfo, Error> {
        match self.remembered(name) {
            Some(stream) => Ok(stream),
            None => self.home.stream(name).await,
        }
    }

    async fn probe(&self, stream: &str, partitions: &[u32]) -> Result<Vec<Option<Extent>>, Error> {
        let Some(copies) = self.copies.get(stream) else { return self.home.probe(stream, partitions).await };
        let asked = copies.iter().filter(|copy| partitions.iter().any(|&partition| copy.own(partition).is_some()));
        let answers = join_all(asked.map(|copy| async move { (copy, copy.probe().await) })).await;
        let extent = |&partition: &u32| {
            answers.iter().find_map(|(copy, extents)| extents.as_ref()?.get(copy.own(partition)? as usize).copied())
        };
        Ok(partitions.iter().map(extent).collect())
    }

    async fn claim(&self, journal: PartitionId) -> Result<Claim, Error> {
        self.home.claim(journal).await
    }

    async fn commit(&self, mut commit: Commit) -> Result<(), Error> {
        let Guard::Journal { journal, positions, .. } = &mut commit.guard else {
            return self.home.commit(commit).await;
        };
        let entry = commit.appends.iter().find(|append| append.to == *journal).map(|append| append.batch.clone());
        let elsewhere: Vec<_> = positions.extract_if(.., |position| !self.is_home(&position.of)).collect();
        self.home.commit(commit).await?;
        self.publish(|news| news.step = entry.map(|entry| (entry, elsewhere)));
        Ok(())
    }

    async fn fetch(&self, fetch: Fetch) -> Result<Fetched, Error> {
        let Some(copies) = self.copies.get(&fetch.from.stream) else { return self.home.fetch(fetch).await };
        match copies.iter().find_map(|copy| Some((copy, copy.own_id(&fetch.from)?))) {
            Some((copy, from)) => copy.fetch(Fetch { from, ..fetch }).await,
            None => Err(Error::Refused(format!("{} is on none of its stream's brokers", fetch.from))),
        }
    }

    async fn register(&self, reader: Reader) -> Result<(), Error> {
        let mut at_home = reader.clone();
        at_home.reads.retain(|id| self.is_home(id));
        at_home.needs.retain(|id| self.is_home(id));
        self.home.register(at_home).await?;
        self.publish(|news| news.reader = Some(reader));
        Ok(())
    }

    async fn report(&self, report: Report) -> Result<(), Error> {
        let (checkpointed, upload) = (report.checkpointed, report.upload.clone());
        // The home broker ignores holds on partitions that the reader did not register there.
        self.home.report(report).await?;
        let is_upload = upload.is_some();
        let edition = self.publish(|news| {
            news.checkpointed = checkpointed.or(news.checkpointed);
            news.upload = upload.or(news.upload.take());
        });
        // An upload is the last thing that a stopping shard does, and no step waits for it.
        if is_upload {
            let told = self
                .told
                .iter()
                .cloned()
                .map(|mut told| async move { told.wait_for(|told| *told >= edition).await.is_ok() });
            let _ = tokio::time::timeout(PATIENCE, join_all(told)).await;
        }
        Ok(())
    }
}
