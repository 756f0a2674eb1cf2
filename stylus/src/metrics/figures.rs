//! What only a shard's own process can measure. It serves them itself, and sends them to the log in its pulses, from
//! where they are served for the whole pipeline.

use serde::{Deserialize, Serialize};
use stylus_client::vitals::Space;

use super::{Labels, Sheet};
use crate::versioned::Format;
use crate::{Epoch, Result};

const FORMAT: Format = Format { name: "shard's pulse", version: 1 };

/// The upper bounds of the buckets of step time, in seconds.
pub const STEP_BOUNDS: [f64; 9] = [0.0001, 0.0004, 0.0016, 0.0064, 0.0256, 0.1024, 0.4096, 1.6384, 6.5536];

/// Counts begin at 0 with each process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    /// It has recovered, and takes new steps.
    pub is_running: bool,
    /// The epoch in which it does.
    pub epoch: Epoch,
    /// The step of the checkpoint that it started from.
    pub restored_step: u64,
    /// Read in committed steps.
    pub records_in: u64,
    /// Results committed.
    pub records_out: u64,
    /// The steps that were timed.
    pub steps: u64,
    /// The time that they took.
    pub step_seconds: f64,
    /// How many took no longer than each of [`STEP_BOUNDS`].
    pub steps_within: Vec<u64>,
    /// Saved on its disk, or on the server of its state.
    pub checkpoints: u64,
    /// Or a sink's deliveries.
    pub uploads: u64,
    /// Those that failed.
    pub upload_failures: u64,
    /// The last attempt did.
    pub is_failing: bool,
    /// Repeated steps whose output was not the committed one.
    pub differing_steps: u64,
    /// The size of its newest local checkpoint. None for a sink, and for state on a server.
    pub state_bytes: Option<u64>,
    /// How long a sink holds records back, to deliver many at once.
    pub batching_seconds: f64,
    /// The process's resident memory.
    pub memory_bytes: Option<u64>,
    /// Of the file system that holds its folder.
    pub disk: Option<Space>,
}

impl Figures {
    /// The bytes for a pulse.
    pub fn encode(&self) -> Result<Vec<u8>> {
        FORMAT.encode(self)
    }

    /// The figures in a pulse.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        FORMAT.decode(bytes)
    }

    /// What is still true once the process has ended.
    #[must_use]
    pub fn left_behind(self) -> Self {
        Self { is_running: false, memory_bytes: None, disk: None, ..self }
    }

    /// Adds their series.
    pub fn report(&self, sheet: &mut Sheet, labels: &Labels<'_>) {
        sheet.running(labels, self.is_running);
        let mut gauge = |name, help, value: Option<u64>| sheet.gauge(name, help, labels, value.map(|it| it as f64));
        gauge("epoch", "The epoch in which the shard runs.", Some(self.epoch.0));
        let help = "The step of the checkpoint that the shard started from, or 0.";
        gauge("restored_step", help, Some(self.restored_step));
        gauge("state_bytes", "The size of the shard's newest local checkpoint.", self.state_bytes);
        gauge("memory_bytes", "The resident memory of the shard's process.", self.memory_bytes);
        let help = "How long a sink holds records back, to deliver many at once.";
        sheet.gauge("batching_seconds", help, labels, Some(self.batching_seconds).filter(|seconds| *seconds > 0.0));
        sheet.disk(labels, self.disk);
        let mut counter = |name, help, value| sheet.counter(name, help, labels, value);
        counter("records_in_total", "Records read in committed steps.", self.records_in);
        counter("records_out_total", "Results committed.", self.records_out);
        counter("checkpoints_total", "Local checkpoints saved.", self.checkpoints);
        counter("uploads_total", "Checkpoints uploaded, or a sink's deliveries.", self.uploads);
        counter("upload_failures_total", "Uploads or deliveries that failed.", self.upload_failures);
        counter(
            "differing_steps_total",
            "Repeated steps whose output was not the committed one.",
            self.differing_steps,
        );
        let within = STEP_BOUNDS.into_iter().zip(self.steps_within.iter().copied());
        sheet.histogram(
            "step_seconds",
            "Time spent processing a step.",
            labels,
            (self.steps, self.step_seconds),
            within,
        );
    }
}

/// The series that come from more than one place.
impl Sheet {
    /// Whether a shard takes steps.
    pub fn running(&mut self, labels: &Labels<'_>, is_running: bool) {
        self.gauge(
            "running",
            "1 while the shard is alive, has recovered and takes steps.",
            labels,
            f64::from(is_running),
        );
    }

    /// The room on a shard's disk, or with no labels on the broker's.
    pub fn disk(&mut self, labels: &Labels<'_>, space: Option<Space>) {
        let help = "Used on the file system of a shard's folder or, with no node label, of the log.";
        self.gauge("disk_used_bytes", help, labels, space.map(|it| it.used_bytes as f64));
        let help = "Available on the file system of a shard's folder or, with no node label, of the log.";
        self.gauge("disk_available_bytes", help, labels, space.map(|it| it.available_bytes as f64));
    }

    /// Where a shard's journal stands.
    pub fn journal(&mut self, labels: &Labels<'_>, step: u64, rejects: &crate::reject::Counts) {
        self.gauge("step", "The last step committed.", labels, step as f64);
        for reason in crate::reject::Reason::ALL {
            let labels = [labels, &[("reason", reason.name())]].concat();
            let help = "Records set aside since the node was first started.";
            self.gauge("rejects", help, &labels, rejects.get(reason) as f64);
        }
    }
}
