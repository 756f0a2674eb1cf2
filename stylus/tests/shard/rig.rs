//! A broker and shards in this process. Times are in seconds from an arbitrary start.

use std::sync::Arc;
use std::time::Duration;

use stylus::budget::Budget;
use stylus::checkpoint::Store;
use stylus::journal::Entry;
use stylus::log::{self, Log};
use stylus::node::{Input, Node, Origin, Output, SPLIT_BYTES, SourceTime};
use stylus::processor::Processor;
use stylus::schema::{Column, Kind};
use stylus::shard::{Metrics, Shard};
use stylus::workers::Workers;
use stylus::{Timestamp, drain};
use stylus_broker::disk::Memory;
use stylus_broker::{Broker, Options};
use stylus_client::Client;
use stylus_client::batch::Builder;
use stylus_client::clock::SystemClock;
use stylus_client::protocol::{Append, Commit, Guard, PartitionId, Retention, StreamConfig};
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

const START: i64 = 1_700_000_000;
/// Only a failure waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// No lateness, and never idle.
pub const RULES: SourceTime = SourceTime {
    from_append: false,
    lateness: Duration::ZERO,
    confidence: None,
    max_ahead: Duration::from_secs(600),
    idle: Duration::from_secs(3600),
    split_bytes: SPLIT_BYTES,
};

pub struct Rig {
    pub client: Client,
    folder: TempDir,
}

pub struct Running {
    stop: oneshot::Sender<()>,
    task: JoinHandle<stylus::Result<()>>,
    metrics: Metrics,
}

pub fn stream(name: &str, partitions: u32) -> StreamConfig {
    StreamConfig { name: name.into(), partitions, retention: Retention::default(), owned: false }
}

pub fn source(name: &str, partitions: u32, rules: SourceTime) -> Input {
    let columns = vec![Column::new("ts", Kind::Timestamp)];
    Input {
        stream: stream(name, partitions),
        columns,
        times: vec!["ts".into()],
        origin: Origin::Source(rules),
        sieve: None,
    }
}

pub fn node(name: &str, shards: u32, inputs: Vec<Input>) -> Node {
    let mut node = Node {
        pipeline: "rig".into(),
        name: name.into(),
        stream: name.into(),
        drains: drain::stream("rig"),
        shards,
        semantics: Default::default(),
        retention: Retention::default(),
        inputs,
        outputs: Vec::new(),
        definition: String::new(),
        layout: String::new(),
    };
    let columns = vec![Column::new("ts", Kind::Timestamp)];
    node.outputs.push(Output { stream: node.output(), columns, times: vec!["ts".into()], round: None });
    node
}

/// None for a time before all others.
pub fn seconds(time: Timestamp) -> Option<i64> {
    (time > Timestamp::MIN).then_some(time.0.div_euclid(1_000_000) - START)
}

/// A batch with a record for each time.
pub fn batch(stream: &str, partition: u32, times: impl IntoIterator<Item = i64>) -> Append {
    let mut batch = Builder::new();
    for time in times {
        let rest = r#""user":"a1b2c3d4","query":"weather tomorrow","rank":3"#;
        batch.push(format!(r#"{{"ts":{},{rest}}}"#, START + time).as_bytes());
    }
    Append { to: PartitionId::new(stream, partition), batch: batch.finish() }
}

pub async fn until(what: &str, is_so: impl AsyncFn() -> bool) {
    let wait = async {
        while !is_so().await {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    assert!(tokio::time::timeout(PATIENCE, wait).await.is_ok(), "gave up waiting until {what}");
}

impl Rig {
    pub async fn new(streams: &[StreamConfig]) -> Self {
        Self::with(Options::default(), streams).await
    }

    pub async fn with(options: Options, streams: &[StreamConfig]) -> Self {
        let broker = Broker::open(Arc::new(Memory::new()), Arc::new(SystemClock), options).unwrap();
        let client = Client::new(broker.network(), "this process", None);
        for stream in streams {
            client.create(stream.clone()).await.unwrap();
        }
        Self { client, folder: TempDir::new().unwrap() }
    }

    pub fn log(&self) -> Arc<dyn Log> {
        Arc::new(self.client.clone())
    }

    /// One atomic commit.
    pub async fn append(&self, appends: impl IntoIterator<Item = Append>) {
        let guard = Guard::Producer { id: fastrand::u64(..), sequence: 0 };
        self.client.commit(Commit { guard, appends: appends.into_iter().collect() }).await.unwrap();
    }

    /// The shard's newest entry; an empty one before the first.
    pub async fn entry(&self, node: &Node, shard: u32) -> Entry {
        if log::find(&self.client, &node.journal().name).await.unwrap().is_none() {
            return Entry::default();
        }
        Entry::last(&self.client, &node.journal_of(shard)).await.unwrap().unwrap_or_default()
    }

    /// A shard that takes no checkpoint until it is stopped.
    pub fn start(
        &self,
        node: &Node,
        number: u32,
        log: Arc<dyn Log>,
        budget: Budget,
        processor: impl Processor,
    ) -> Running {
        let shard = Shard {
            node: Arc::new(node.clone()),
            number,
            log,
            store: Store::folder(&self.folder.path().join("store")).unwrap(),
            folder: self.folder.path().join(format!("{}-{number}", node.name)),
            checkpoint_every: Duration::from_secs(3600),
            upload_every: Duration::from_secs(3600),
            budget,
            clock: Arc::new(SystemClock),
            workers: Workers::threads(),
            metrics: Metrics::register(&prometheus::Registry::new(), node, number).unwrap(),
        };
        let ((stop, stopped), metrics) = (oneshot::channel(), shard.metrics.clone());
        let task = tokio::spawn(shard.run(Box::new(processor), async { drop(stopped.await) }));
        Running { stop, task, metrics }
    }
}

impl Running {
    pub fn has_recovered(&self) -> bool {
        self.metrics.is_running()
    }

    /// Waits for it to end by itself.
    pub async fn failure(self) -> stylus::Error {
        tokio::time::timeout(PATIENCE, self.task).await.unwrap().unwrap().unwrap_err()
    }

    pub async fn stop(self) {
        drop(self.stop);
        self.task.await.unwrap().unwrap();
    }

    /// Ends it without a checkpoint.
    pub async fn kill(self) {
        self.task.abort();
        assert!(self.task.await.unwrap_err().is_cancelled());
    }
}
