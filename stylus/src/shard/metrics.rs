//! What a running shard reports about itself. Lag is the broker's to report, as it outlives the shard.

use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, IntCounter, IntGauge, IntGaugeVec, Opts, Registry};

use crate::journal::{Entry, StepNumber};
use crate::node::Node;
use crate::reject::Reason;
use crate::{Epoch, Error, Offset, Result};

/// A shard's metrics, labelled with its pipeline, node and number.
#[derive(Clone, Debug)]
pub struct Metrics {
    running: IntGauge,
    epoch: IntGauge,
    restored_step: IntGauge,
    step: IntGauge,
    records_in: IntCounter,
    records_out: IntCounter,
    rejects: IntGaugeVec,
    pub(super) step_seconds: Histogram,
    pub(super) checkpoints: IntCounter,
    pub(super) uploads: IntCounter,
    pub(super) upload_failures: IntCounter,
    pub(super) differing_steps: IntCounter,
}

impl Metrics {
    /// Adds the metrics of a shard to `registry`.
    pub fn register(registry: &Registry, node: &Node, shard: u32) -> Result<Self> {
        Self::build(registry, node, shard).map_err(|cause| Error::Failed(format!("cannot set up metrics: {cause}")))
    }

    fn build(registry: &Registry, node: &Node, shard: u32) -> prometheus::Result<Self> {
        let opts = |name: &str, help: &str| {
            Opts::new(format!("stylus_{name}"), help)
                .const_label("pipeline", &node.pipeline)
                .const_label("node", &node.name)
                .const_label("shard", shard.to_string())
        };
        let gauge = |name, help| added(registry, IntGauge::with_opts(opts(name, help))?);
        let counter = |name, help| added(registry, IntCounter::with_opts(opts(name, help))?);
        let step_seconds = HistogramOpts::from(opts("step_seconds", "Time spent processing a step."))
            .buckets(prometheus::exponential_buckets(0.0001, 4.0, 9)?);
        let rejects = opts("rejects", "Records set aside since the node was first started.");
        Ok(Self {
            running: gauge("running", "1 once the shard has recovered and takes new steps.")?,
            epoch: gauge("epoch", "The epoch in which the shard runs.")?,
            restored_step: gauge("restored_step", "The step of the checkpoint that the shard started from, or 0.")?,
            step: gauge("step", "The last step committed.")?,
            records_in: counter("records_in_total", "Records read in committed steps.")?,
            records_out: counter("records_out_total", "Results committed.")?,
            rejects: added(registry, IntGaugeVec::new(rejects, &["reason"])?)?,
            step_seconds: added(registry, Histogram::with_opts(step_seconds)?)?,
            checkpoints: counter("checkpoints_total", "Local checkpoints saved.")?,
            uploads: counter("uploads_total", "Checkpoints uploaded.")?,
            upload_failures: counter("upload_failures_total", "Uploads that failed.")?,
            differing_steps: counter(
                "differing_steps_total",
                "Repeated steps whose output was not the committed one.",
            )?,
        })
    }

    /// Whether the shard has recovered and takes new steps.
    pub fn is_running(&self) -> bool {
        self.running.get() == 1
    }

    /// The epoch of a shard that runs, and where its next entry goes.
    pub(super) fn standing(&self) -> Option<(Epoch, Offset)> {
        self.is_running().then(|| (Epoch(self.epoch.get().cast_unsigned()), Offset(self.step.get().cast_unsigned())))
    }

    pub(super) fn set_running(&self, epoch: Epoch) {
        self.epoch.set(epoch.0.cast_signed());
        self.running.set(1);
    }

    pub(super) fn restored(&self, step: StepNumber, last: Option<&Entry>) {
        self.restored_step.set(step.0.cast_signed());
        self.committed(last.unwrap_or(&Entry::default()));
    }

    pub(super) fn count(&self, records_in: u64, records_out: u64) {
        self.records_in.inc_by(records_in);
        self.records_out.inc_by(records_out);
    }

    pub(super) fn committed(&self, entry: &Entry) {
        self.step.set(entry.number.0.cast_signed());
        for reason in Reason::ALL {
            self.rejects.with_label_values(&[reason.name()]).set(entry.rejects.get(reason).cast_signed());
        }
    }
}

fn added<C: Collector + Clone + 'static>(registry: &Registry, metric: C) -> prometheus::Result<C> {
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}
