//! One life of a shard, from its start to its crash.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use stylus::budget::Budget;
use stylus::checkpoint::Store;
use stylus::shard::{Metrics, Shard};
use stylus::workers::Workers;
use stylus_client::Client;
use stylus_client::clock::SystemClock;
use stylus_pipelines::PlannedNode;
use tokio::task::JoinHandle;

/// The settings that must not change any answer.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub budget_bytes: usize,
    pub checkpoint_every: Duration,
    pub upload_every: Duration,
}

impl Tuning {
    /// A shard that never checkpoints repeats all its steps when it restarts.
    pub const NO_CHECKPOINTS: Self = Self {
        budget_bytes: Budget::DEFAULT_BYTES,
        checkpoint_every: Duration::from_secs(86_400),
        upload_every: Duration::from_secs(86_400),
    };
}

pub struct Life {
    name: String,
    task: JoinHandle<stylus::Result<()>>,
    metrics: Metrics,
    differing_steps: Box<dyn Fn() -> f64>,
}

pub fn shard(planned: &PlannedNode, number: u32, log: Client, folder: &Path, store: &Path, tuning: Tuning) -> Shard {
    Shard {
        node: Arc::new(planned.node.clone()),
        number,
        log: Arc::new(log),
        store: Store::folder(store).unwrap(),
        folder: folder.into(),
        checkpoint_every: tuning.checkpoint_every,
        upload_every: tuning.upload_every,
        budget: Budget::new(tuning.budget_bytes),
        clock: Arc::new(SystemClock),
        // Work on other threads would outlive a crash, and go on writing in the shard's folder.
        workers: Workers::Inline,
        metrics: Metrics::register(&Default::default(), &planned.node, number).unwrap(),
    }
}

impl Life {
    pub fn start(planned: &PlannedNode, number: u32, log: Client, folder: &Path, store: &Path, tuning: Tuning) -> Self {
        let registry = Default::default();
        let metrics = Metrics::register(&registry, &planned.node, number).unwrap();
        let differing_steps = Box::new(move || {
            let families = registry.gather();
            let family = families.iter().find(|family| family.name() == "stylus_differing_steps_total").unwrap();
            family.get_metric()[0].get_counter().get_value()
        });
        let shard = Shard { metrics: metrics.clone(), ..shard(planned, number, log, folder, store, tuning) };
        let task = tokio::spawn(shard.run(planned.processor().unwrap(), std::future::pending()));
        Self { name: format!("shard {number} of `{}`", planned.node.name), task, metrics, differing_steps }
    }

    /// For a shard that has had all the time it wants.
    pub async fn assert_healthy(&mut self) {
        if self.task.is_finished() {
            panic!("{} stopped: {:?}", self.name, (&mut self.task).await);
        }
        assert!(self.metrics.is_running(), "{} has not recovered", self.name);
        self.assert_repeatable();
    }

    pub async fn crash(mut self) {
        self.task.abort();
        let outcome = (&mut self.task).await;
        assert!(outcome.as_ref().is_err_and(|end| end.is_cancelled()), "{} stopped: {outcome:?}", self.name);
        self.assert_repeatable();
    }

    /// For a shard that has been fenced, and may have noticed.
    pub fn bury(self) {
        self.task.abort();
    }

    fn assert_repeatable(&self) {
        assert_eq!((self.differing_steps)(), 0.0, "steps of {} gave other output when repeated", self.name);
    }
}
