//! What a node's logic implements, and what the runtime hands it.

mod context;
mod heir;
mod held;
pub(crate) mod outbox;
mod record;

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
pub use context::{Context, Lineage};
pub use heir::{Estate, Heir};
pub use held::{Held, See};

use crate::budget::StepLimit;
use crate::state::State;
use crate::time::Timing;
use crate::{Result, Timestamp};

/// The logic of a node. It must be deterministic: the same state, records and [`Context`] give the
/// same output. An error stops the shard, so a fault of one record is [rejected](Context::reject).
///
/// A step calls [`process`](Self::process) for each run of records, then [`advance`](Self::advance).
pub trait Processor: Send + 'static {
    /// Called once, first, with the state of the checkpoint that the shard starts from.
    fn restore(&mut self, _state: &State) -> Result<()> {
        Ok(())
    }

    /// Takes consecutive records of one partition of the input at index `input`.
    fn process(&mut self, input: usize, records: &Records, context: &mut Context<'_>) -> Result<()>;

    /// Ends a step, with each input's event time after it.
    fn advance(&mut self, inputs: &[InputTime], context: &mut Context<'_>) -> Result<Advance>;

    /// Moves all that it holds in memory into `state`, between steps. It must then behave as a new
    /// processor would, restored from that state.
    fn flush(&mut self, _state: &mut State) -> Result<()> {
        Ok(())
    }

    /// Shows a person all that it holds, once it has been flushed.
    fn show(&self, _state: &State, _see: &mut See<'_>) -> Result<()> {
        Ok(())
    }

    /// The memory that it holds. The runtime ends a step in which this grows fast, and flushes when it
    /// passes its share of the budget.
    fn memory_bytes(&self) -> usize {
        0
    }

    /// For a processor that keeps nothing, and whose calls may have effects of their own. Its steps are held to this
    /// much input, and recovery repeats none that was committed.
    fn commits_every(&self) -> Option<StepLimit> {
        None
    }

    /// How it takes over the keys of other shards. Without that, the node's number of shards cannot change.
    fn heir(&mut self) -> Option<&mut dyn Heir> {
        None
    }
}

/// Records as rows of columns, with where each stood in event time.
#[derive(Debug)]
pub struct Records {
    pub(crate) columns: RecordBatch,
    pub(crate) timing: Timing,
    pub(crate) sieved: Option<BooleanArray>,
}

/// A pure test of an input's rows, run on any core as they are decoded. It gives none if it cannot tell
/// for every row, and the processor must then find out for itself.
#[derive(Clone)]
pub struct Sieve(pub Arc<SieveFn>);

type SieveFn = dyn Fn(&RecordBatch) -> Option<BooleanArray> + Send + Sync;

impl std::fmt::Debug for Sieve {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Sieve")
    }
}

impl Records {
    /// The input's columns, or from a repartition stream the batch that was sent.
    pub fn columns(&self) -> &RecordBatch {
        &self.columns
    }

    /// What the input's [`Sieve`] said of each row.
    pub fn sieved(&self) -> Option<&BooleanArray> {
        self.sieved.as_ref()
    }

    /// The watermark at each row, for the input's time column at index `time`. Lateness is judged by
    /// this alone, as it depends only on the log.
    pub fn watermarks(&self, time: usize) -> &[Timestamp] {
        self.timing.watermarks.get(time).map_or(&[], Vec::as_slice)
    }
}

/// Event time in one input at the end of a step.
#[derive(Clone, Debug)]
pub struct InputTime {
    /// One for each of the input's time columns.
    pub watermarks: Vec<Timestamp>,
    /// The input has ended for now: whatever waits on it should be emitted.
    pub draining: bool,
}

/// Where a step leaves the outputs.
#[derive(Clone, Debug)]
pub struct Advance {
    /// For each time column of each output, the least value that can still be emitted in it.
    pub watermarks: Vec<Vec<Timestamp>>,
    /// More is ready to emit than one step should hold. Steps with no records follow until it is done.
    pub pending: bool,
}
