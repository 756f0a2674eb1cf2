//! One memory budget per process, and how it is shared out.

/// The memory that a shard may use, beside the program's own code.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    bytes: usize,
    fetch_bytes: usize,
    step_limit: Option<StepLimit>,
}

/// A step's input ends with the stored batch that reaches either of these.
#[derive(Clone, Copy, Debug)]
pub struct StepLimit {
    /// In records.
    pub records: usize,
    /// In bytes.
    pub bytes: usize,
}

impl Budget {
    /// The budget of a node that names none.
    pub const DEFAULT_BYTES: usize = 256 << 20;
    /// Below this, the fixed costs of threads and buffers would be most of the budget.
    pub const LEAST_BYTES: usize = 32 << 20;

    /// A budget of `bytes`.
    pub fn new(bytes: usize) -> Self {
        Self { bytes, fetch_bytes: bytes / 32, step_limit: None }
    }

    /// The whole of it.
    pub fn bytes(self) -> usize {
        self.bytes
    }

    /// The same, with another limit on fetching ahead. Each partition can always fetch one batch.
    #[must_use]
    pub fn with_fetch_bytes(self, fetch_bytes: usize) -> Self {
        Self { fetch_bytes, ..self }
    }

    /// For each of several `shards` that run in one process.
    pub(crate) fn shared(self, shards: u32) -> Self {
        Self::new((self.bytes / shards as usize).max(self.bytes.min(Self::LEAST_BYTES)))
    }

    /// Batches fetched and not yet in a step.
    pub fn fetch_bytes(self) -> usize {
        self.fetch_bytes
    }

    /// Batches that have been rebuilt from archives and not yet fetched.
    pub fn archive_bytes(self) -> usize {
        self.bytes / 8
    }

    /// What the lanes that are ahead in event time may take before they pause. With less, lanes that keep
    /// the same pace would wait for each other.
    pub(crate) fn lead_bytes(self) -> usize {
        2 * self.step_bytes()
    }

    /// The input of one step. Four steps can be under way, each also as columns or as output.
    pub(crate) fn step_bytes(self) -> usize {
        (self.bytes / 64).min(8 << 20)
    }

    /// Bounds a step of tiny records, whose columns and rejects outweigh their bytes.
    pub(crate) fn step_records(self) -> usize {
        self.step_bytes() / 64
    }

    /// The same, with steps that are smaller than the memory would allow.
    pub(crate) fn with_step_limit(self, step_limit: Option<StepLimit>) -> Self {
        Self { step_limit, ..self }
    }

    pub(crate) fn step_limit(self) -> StepLimit {
        let StepLimit { records, bytes } =
            self.step_limit.unwrap_or(StepLimit { records: usize::MAX, bytes: usize::MAX });
        StepLimit {
            records: records.clamp(1, self.step_records().max(1)),
            bytes: bytes.clamp(1, self.step_bytes().max(1)),
        }
    }

    /// A step takes no more of its records once they have made this much, in output and in the processor.
    pub(crate) fn made_bytes(self) -> usize {
        (self.bytes / 16).min(32 << 20)
    }

    /// What a processor holds between flushes. Flushing it can take as much again.
    pub(crate) fn processor_bytes(self) -> usize {
        self.bytes / 5
    }

    /// The write-back cache. A checkpoint being written holds a second one.
    pub(crate) fn cache_bytes(self) -> usize {
        self.bytes / 16
    }

    /// One of RocksDB's two memtables.
    pub(crate) fn memtable_bytes(self) -> usize {
        self.bytes / 16
    }

    /// RocksDB's block cache, which also holds its indexes and filters.
    pub(crate) fn block_cache_bytes(self) -> usize {
        self.bytes / 10
    }
}
