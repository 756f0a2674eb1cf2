//! One node with its log, its store and any number of disks.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use object_store::memory::InMemory;
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt};
use prometheus::Registry;
use stylus::budget::Budget;
use stylus::checkpoint::{self, Found, Store};
use stylus::node::Node;
use stylus::shard::{Metrics, Shard};
use stylus::workers::Workers;
use stylus_client::clock::SystemClock;
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::gate::{Gate, Rule};
use crate::ledger::Ledger;
use crate::rig::{self, RULES, Rig, until};

/// A checkpoint and an upload after every step.
pub const EAGER: Duration = Duration::from_millis(1);
/// None until the shard stops, but for the upload of the checkpoint that it starts from.
pub const LAZY: Duration = Duration::from_secs(3600);

pub struct Site {
    pub rig: Rig,
    pub objects: Arc<InMemory>,
    node: Node,
    disks: TempDir,
    /// The records in the log.
    pub fed: Vec<i64>,
}

/// A running copy of the shard.
pub struct Running {
    pub gate: Gate,
    pub ledger: Ledger,
    registry: Registry,
    stop: oneshot::Sender<()>,
    task: JoinHandle<stylus::Result<()>>,
}

impl Site {
    pub async fn new() -> Self {
        Self::sharing(Arc::default()).await
    }

    /// With a log of its own.
    pub async fn sharing(objects: Arc<InMemory>) -> Self {
        let node = rig::node("ledger", 1, vec![rig::source("in", 1, RULES)]);
        let rig = Rig::new(&[rig::stream("in", 1)]).await;
        Self { rig, objects, node, disks: TempDir::new().unwrap(), fed: Vec::new() }
    }

    pub fn disk(&self, name: &str) -> PathBuf {
        self.disks.path().join(name)
    }

    pub fn start(&self, disk: &str, every: Duration, rule: Rule) -> Running {
        let (gate, ledger, registry) = (Gate::new(self.objects.clone(), rule), Ledger::default(), Registry::new());
        let shard = Shard {
            node: Arc::new(self.node.clone()),
            number: 0,
            log: self.rig.log(),
            store: Store::over(Arc::new(gate.clone())),
            folder: self.disk(disk),
            checkpoint_every: every,
            upload_every: EAGER,
            budget: Budget::new(Budget::DEFAULT_BYTES),
            clock: Arc::new(SystemClock),
            workers: Workers::threads(),
            metrics: Metrics::register(&registry, &self.node, 0).unwrap(),
        };
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(shard.run(Box::new(ledger.clone()), async { drop(stopped.await) }));
        Running { gate, ledger, registry, stop, task }
    }

    /// Appends a record, and waits until a copy has committed its step.
    pub async fn feed(&mut self, record: i64) {
        self.rig.append([rig::batch("in", 0, [record])]).await;
        self.fed.push(record);
        let read = async || self.rig.entry(&self.node, 0).await.step.inputs.get("in").map(|it| it.places[&0].to.0);
        until("the record has been read", async || read().await == Some(self.fed.len() as u64)).await;
    }

    /// Feeds `copy` a record, and waits until that is uploaded or the store holds the copy up.
    pub async fn feed_and_upload(&mut self, copy: &Running, record: i64) {
        self.feed(record).await;
        let step = format!("-{:012}-", self.step().await);
        let has_it = async || self.keys("manifests").await.iter().any(|key| key.as_ref().contains(&step));
        until("an upload", async || copy.gate.is_holding() || has_it().await).await;
    }

    /// A whole run of a copy, which uploads once, as it stops.
    pub async fn run(&mut self, disk: &str, records: &[i64]) {
        let copy = self.start(disk, LAZY, Rule::Open);
        copy.recovered().await;
        for &record in records {
            self.feed(record).await;
        }
        copy.stop().await.unwrap();
    }

    pub async fn step(&self) -> u64 {
        self.rig.entry(&self.node, 0).await.number.0
    }

    /// Starts a copy on `disk`, asserts that it has every record once, and stops it. Returns the step that it
    /// started from.
    pub async fn assert_recovers(&self, disk: &str) -> u64 {
        let copy = self.start(disk, LAZY, Rule::Open);
        let restored = copy.recovered().await;
        assert_eq!(copy.ledger.records(), self.fed);
        copy.stop().await.unwrap();
        restored
    }

    pub async fn uploads(&self) -> Vec<Found> {
        checkpoint::uploaded(&Store::over(self.objects.clone()), &self.node, 0, &Workers::Inline).await.unwrap()
    }

    /// The steps of the uploads, which must all be whole.
    pub async fn whole_uploads(&self) -> Vec<u64> {
        let uploads = self.uploads().await;
        assert!(uploads.iter().all(|upload| upload.damage.is_empty()), "{uploads:#?}");
        uploads.iter().map(|upload| upload.step.0).collect()
    }

    pub async fn keys(&self, folder: &str) -> BTreeSet<Key> {
        let under = Key::from(format!("rig/ledger/0/{folder}"));
        self.objects.list(Some(&under)).map_ok(|object| object.location).try_collect().await.unwrap()
    }

    /// The files that some manifest names, which are those that verifying the uploads reads.
    pub async fn named_files(&self) -> BTreeSet<Key> {
        let gate = Gate::new(self.objects.clone(), Rule::Open);
        checkpoint::uploaded(&Store::over(Arc::new(gate.clone())), &self.node, 0, &Workers::Inline).await.unwrap();
        gate.passed().into_iter().map(|it| it.key).filter(|key| key.as_ref().contains("/files/")).collect()
    }

    /// Flips a bit of an object.
    pub async fn spoil(&self, key: &Key) {
        let mut bytes = self.objects.get(key).await.unwrap().bytes().await.unwrap().to_vec();
        *bytes.last_mut().unwrap() ^= 1;
        self.objects.put(key, bytes.into()).await.unwrap();
    }

    /// The folders of the checkpoints on a disk, oldest first.
    pub fn checkpoints(&self, disk: &str) -> Vec<PathBuf> {
        list(&self.disk(disk).join("checkpoints"))
    }
}

pub fn list(folder: &std::path::Path) -> Vec<PathBuf> {
    let paths: BTreeSet<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.into_iter().collect()
}

/// The table files of a checkpoint on a disk, oldest first.
pub fn tables(checkpoint: &std::path::Path) -> Vec<PathBuf> {
    list(&checkpoint.join("db")).into_iter().filter(|file| file.extension().is_some_and(|it| it == "sst")).collect()
}

impl Running {
    pub fn metric(&self, name: &str) -> u64 {
        let family = self.registry.gather().into_iter().find(|it| it.name() == format!("stylus_{name}")).unwrap();
        let metric = &family.get_metric()[0];
        (if name.ends_with("_total") { metric.get_counter().get_value() } else { metric.get_gauge().get_value() })
            as u64
    }

    /// Waits until it has recovered, and returns the step of the checkpoint that it started from.
    pub async fn recovered(&self) -> u64 {
        until("the shard has recovered", async || self.metric("running") == 1 || self.task.is_finished()).await;
        assert_eq!(self.metric("running"), 1, "it ended instead");
        self.metric("restored_step")
    }

    pub async fn stop(self) -> stylus::Result<()> {
        drop(self.stop);
        until("the shard has stopped", async || self.task.is_finished()).await;
        self.task.await.unwrap()
    }

    /// Waits for it to end by itself.
    pub async fn failure(self) -> stylus::Error {
        until("the shard has failed", async || self.task.is_finished()).await;
        self.task.await.unwrap().unwrap_err()
    }

    pub async fn kill(self) {
        self.task.abort();
        assert!(self.task.await.unwrap_err().is_cancelled());
    }
}
