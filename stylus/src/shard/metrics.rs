//! What a running shard measures. Lag is the broker's to report, as it outlives the shard.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::core::{Collector, Desc, Metric};
use prometheus::proto::MetricFamily;
use prometheus::{Histogram, HistogramOpts, IntCounter, Registry};
use stylus_client::vitals::Space;

use crate::checkpoint::manifest::Manifest;
use crate::journal::{Entry, StepNumber};
use crate::metrics::{Figures, STEP_BOUNDS, Sheet};
use crate::node::Node;
use crate::reject::Counts;
use crate::{Epoch, Error, Offset, Result};

/// A shard's metrics, labelled with its pipeline, node and number.
#[derive(Clone, Debug)]
pub struct Metrics {
    /// Holds the labels.
    description: Arc<Desc>,
    noted: Arc<Mutex<Noted>>,
    pub(super) step_seconds: Histogram,
    pub(super) checkpoints: IntCounter,
    pub(super) differing_steps: IntCounter,
}

#[derive(Debug, Default)]
struct Noted {
    /// But for those that have a counter of their own.
    figures: Figures,
    step: StepNumber,
    rejects: Counts,
}

impl Metrics {
    /// Adds the metrics of a shard to `registry`.
    pub fn register(registry: &Registry, node: &Node, shard: u32) -> Result<Self> {
        Self::build(registry, node, shard).map_err(|cause| Error::Failed(format!("cannot set up metrics: {cause}")))
    }

    fn build(registry: &Registry, node: &Node, shard: u32) -> prometheus::Result<Self> {
        // `Figures` gives the series their names.
        let (name, help) = ("stylus_shard", "A shard's own figures.");
        let labels = [("pipeline", node.pipeline.clone()), ("node", node.name.clone()), ("shard", shard.to_string())];
        let labels = labels.into_iter().map(|(label, value)| (label.to_owned(), value)).collect();
        let counter = || IntCounter::new(name, help);
        let metrics = Self {
            description: Arc::new(Desc::new(name.into(), help.into(), Vec::new(), labels)?),
            noted: Arc::default(),
            step_seconds: Histogram::with_opts(HistogramOpts::new(name, help).buckets(STEP_BOUNDS.into()))?,
            checkpoints: counter()?,
            differing_steps: counter()?,
        };
        registry.register(Box::new(metrics.clone())).map(|()| metrics)
    }

    /// As they stand.
    pub fn figures(&self) -> Figures {
        let timed = self.step_seconds.metric();
        let timed = timed.get_histogram();
        Figures {
            steps: timed.get_sample_count(),
            step_seconds: timed.get_sample_sum(),
            steps_within: timed.get_bucket().iter().map(|bucket| bucket.cumulative_count()).collect(),
            checkpoints: self.checkpoints.get(),
            differing_steps: self.differing_steps.get(),
            ..self.noted.lock().figures.clone()
        }
    }

    /// Whether the shard has recovered and takes new steps.
    pub fn is_running(&self) -> bool {
        self.noted.lock().figures.is_running
    }

    /// Notes what its process has of the machine.
    pub fn uses(&self, memory_bytes: Option<u64>, disk: Option<Space>) {
        let figures = &mut self.noted.lock().figures;
        (figures.memory_bytes, figures.disk) = (memory_bytes, disk);
    }

    /// Notes that a sink has reached its destination, and takes new steps, each of which may last for `batching`.
    pub fn connected(&self, epoch: Epoch, batching: Duration) {
        self.noted.lock().figures.batching_seconds = batching.as_secs_f64();
        self.set_running(epoch);
    }

    /// Counts an upload or one of a sink's deliveries, or an attempt that failed.
    pub fn delivered(&self, is_done: bool) {
        let figures = &mut self.noted.lock().figures;
        figures.is_failing = !is_done;
        *if is_done { &mut figures.uploads } else { &mut figures.upload_failures } += 1;
    }

    /// Notes that a sink's destination works, even if there is nothing to deliver.
    pub fn reached(&self) {
        self.noted.lock().figures.is_failing = false;
    }

    /// The epoch of a shard that runs, and where its next entry goes.
    pub(super) fn standing(&self) -> Option<(Epoch, Offset)> {
        let noted = self.noted.lock();
        noted.figures.is_running.then(|| (noted.figures.epoch, Offset(noted.step.0)))
    }

    pub(super) fn set_running(&self, epoch: Epoch) {
        let figures = &mut self.noted.lock().figures;
        (figures.epoch, figures.is_running) = (epoch, true);
    }

    pub(super) fn restored(&self, step: StepNumber, last: Option<&Entry>) {
        self.noted.lock().figures.restored_step = step.0;
        self.committed(last.unwrap_or(&Entry::default()));
    }

    /// `checkpoint` is the newest on its disk.
    pub(super) fn holds_state(&self, checkpoint: Option<&Manifest>) {
        let files = checkpoint.into_iter().flat_map(|manifest| &manifest.files);
        self.noted.lock().figures.state_bytes = Some(files.map(|file| file.bytes).sum());
    }

    pub(super) fn count(&self, records_in: u64, records_out: u64) {
        let figures = &mut self.noted.lock().figures;
        figures.records_in += records_in;
        figures.records_out += records_out;
    }

    pub(super) fn committed(&self, entry: &Entry) {
        let mut noted = self.noted.lock();
        (noted.step, noted.rejects) = (entry.number, entry.rejects);
    }
}

impl Collector for Metrics {
    fn desc(&self) -> Vec<&Desc> {
        vec![&self.description]
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let labels: Vec<_> = self.description.const_label_pairs.iter().map(|it| (it.name(), it.value())).collect();
        let mut sheet = Sheet::default();
        self.figures().report(&mut sheet, &labels);
        let noted = self.noted.lock();
        sheet.journal(&labels, noted.step.0, &noted.rejects);
        sheet.families()
    }
}
