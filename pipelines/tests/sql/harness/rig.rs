//! A whole pipeline on one thread: a broker on a disk in memory, and shards with RocksDB in a temporary folder.
//!
//! Tokio's clock is paused, and jumps only when no task has anything to do. So a sleep lasts until the pipeline is
//! at rest, however slow the machine is.

mod rescale;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;
use stylus::drain::{self, DrainNumber};
use stylus::journal::Entry;
use stylus::log;
use stylus::node::Node;
use stylus_broker::disk::Memory;
use stylus_broker::{Broker, Options};
use stylus_client::Client;
use stylus_client::batch::Builder;
use stylus_client::clock::SystemClock;
use stylus_client::protocol::{Append, Commit, Fetch, Guard, PartitionId};
use stylus_pipelines::Pipeline;
use stylus_pipelines::file::File;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::processors::registry;
use super::shard::Life;
pub use super::shard::Tuning;

/// On the paused clock; longer than any wait inside a shard that has work to do.
const REST: Duration = Duration::from_secs(3);
/// On the real clock. A pipeline that takes steps for ever would otherwise hang the tests.
const WATCHDOG: Duration = Duration::from_secs(120);

/// A node's name and a shard's number.
pub type ShardId = (String, u32);

/// What a crash takes with it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Loss {
    Process,
    Disk,
    DiskAndStore,
}

pub struct Rig {
    pipeline: Pipeline,
    tuning: Tuning,
    broker: Broker,
    log: Client,
    commits: u64,
    lives: BTreeMap<ShardId, Life>,
    /// Each shard has a store of its own, so that it can lose it alone. A loss moves it to a new one.
    stores_lost: BTreeMap<ShardId, u32>,
    /// Old shards that a rescale has fenced.
    zombies: Vec<Life>,
    folder: PathBuf,
}

pub fn plan(text: &str) -> Result<Pipeline, stylus_pipelines::Error> {
    Pipeline::plan_with(File::parse(Path::new("pipeline.toml"), text.into(), &|_| None)?, &registry())
}

/// Runs `test` on the pipeline file `text`, with its sources made and no shard started.
pub fn run<T>(text: &str, tuning: Tuning, test: impl AsyncFnOnce(&mut Rig) -> T) -> T {
    let pipeline = plan(text).unwrap_or_else(|error| panic!("refused: {error}"));
    let folder = TempDir::with_prefix("stylus-sql-").unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    let (_running, ended) = mpsc::channel::<()>();
    let (bark, barked) = tokio::sync::oneshot::channel();
    thread::spawn(move || bark.send(ended.recv_timeout(WATCHDOG)));
    runtime.block_on(async {
        let mut rig = Rig::new(pipeline, tuning, folder.path().into()).await;
        tokio::select! {
            outcome = test(&mut rig) => outcome,
            _ = barked => panic!("the pipeline never came to rest"),
        }
    })
}

impl Rig {
    async fn new(pipeline: Pipeline, tuning: Tuning, folder: PathBuf) -> Self {
        let broker = Broker::open(Arc::new(Memory::new()), Arc::new(SystemClock), Options::default()).unwrap();
        let log = Client::new(broker.network(), "the test", None);
        let sources = pipeline.file.sources.iter().map(|source| source.stream.clone());
        for stream in sources
            .chain(pipeline.nodes.iter().flat_map(|planned| [planned.node.streams(), planned.node.journals()].concat()))
        {
            log.create(stream).await.unwrap();
        }
        let (lives, stores_lost, zombies) = Default::default();
        Self { pipeline, tuning, broker, log, commits: 0, lives, stores_lost, zombies, folder }
    }

    fn node(&self, name: &str) -> &Node {
        &self.pipeline.node(name).unwrap().node
    }

    pub fn shards(&self) -> Vec<ShardId> {
        let nodes = self.pipeline.nodes.iter().map(|planned| &planned.node);
        nodes.flat_map(|node| (0..node.shards).map(|number| (node.name.clone(), number))).collect()
    }

    fn disk(&self, (node, number): &ShardId) -> PathBuf {
        self.folder.join(format!("{node}-{number}"))
    }

    fn store(&self, id: &ShardId) -> PathBuf {
        self.disk(id).with_extension(format!("store-{}", self.stores_lost.get(id).unwrap_or(&0)))
    }

    /// Starts every shard that is down.
    pub fn start(&mut self) {
        for id in self.shards() {
            if !self.lives.contains_key(&id) {
                let (disk, store) = (self.disk(&id), self.store(&id));
                let log = Client::new(self.broker.network(), "the test", None);
                let life = Life::start(self.pipeline.node(&id.0).unwrap(), id.1, log, &disk, &store, self.tuning);
                self.lives.insert(id, life);
            }
        }
    }

    /// Ends a shard wherever it stands, with no last checkpoint.
    pub async fn crash(&mut self, id: &ShardId, loss: Loss) {
        if let Some(life) = self.lives.remove(id) {
            life.crash().await;
        }
        if loss >= Loss::Disk && self.disk(id).exists() {
            fs::remove_dir_all(self.disk(id)).unwrap();
        }
        // The steps before a rescale cannot be repeated.
        if loss == Loss::DiskAndStore && self.borders(&id.0).await.is_empty() {
            *self.stores_lost.entry(id.clone()).or_default() += 1;
        }
    }

    /// Appends one batch.
    pub async fn append(&mut self, stream: &str, partition: u32, records: impl IntoIterator<Item = impl AsRef<str>>) {
        let mut batch = Builder::new();
        records.into_iter().for_each(|record| batch.push(record.as_ref().as_bytes()));
        let appends = vec![Append { to: PartitionId::new(stream, partition), batch: batch.finish() }];
        self.log.commit(Commit { guard: Guard::Producer { id: 1, sequence: self.commits }, appends }).await.unwrap();
        self.commits += 1;
    }

    /// Lets the pipeline run until a shard has committed `steps` more, or has nothing to do.
    pub async fn run_steps(&self, (node, number): &ShardId, steps: u64) {
        let journal = self.node(node).journal_of(*number);
        let end = log::extent(&self.log, &journal).await.unwrap().end;
        for step in 0..steps {
            let next = Fetch { from: journal.clone(), offset: end.plus(step), max_bytes: 1, wait: REST };
            if timeout(Duration::from_millis(1), self.log.fetch(next)).await.is_err() {
                return;
            }
        }
    }

    /// Lets the whole pipeline run until it has nothing to do.
    pub async fn settle(&mut self) {
        self.start();
        sleep(REST).await;
        for life in self.lives.values_mut() {
            life.assert_healthy().await;
        }
    }

    pub async fn mark_drain(&self) -> DrainNumber {
        let sources: Vec<_> = self.pipeline.file.sources.iter().map(|source| source.stream.clone()).collect();
        drain::mark(&self.log, &self.pipeline.drains(), &sources).await.unwrap()
    }

    pub async fn finish_drain(&mut self, drain: DrainNumber) {
        self.settle().await;
        for (name, number) in self.shards() {
            let node = self.node(&name);
            let last = Entry::last(&self.log, &node.journal_of(number)).await.unwrap().unwrap_or_default();
            assert_eq!(last.drained(&node.stream), drain, "shard {number} of `{name}` is at rest short of the drain");
        }
    }

    pub async fn drain(&mut self) {
        let drain = self.mark_drain().await;
        self.finish_drain(drain).await;
    }

    /// The records of each partition.
    pub async fn partitions(&self, stream: &str) -> Vec<Vec<Value>> {
        let mut partitions = Vec::new();
        for (number, extent) in (0..).zip(self.log.stream(stream).await.unwrap().partitions) {
            let values = log::values(&self.log, &PartitionId::new(stream, number), extent.start, extent.end).await;
            partitions.push(values.unwrap().iter().map(|value| serde_json::from_slice(value).unwrap()).collect());
        }
        partitions
    }

    pub async fn read(&self, stream: &str) -> Vec<Value> {
        self.partitions(stream).await.concat()
    }
}
