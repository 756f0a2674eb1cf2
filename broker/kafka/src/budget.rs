//! Memory is reserved before it is used, and a connection that cannot have it waits.
//!
//! A request draws on the budgets in the order of their fields, and on each only once, so no two wait for each other.

use std::io;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::limits;

/// Bytes of a budget, given back when it is dropped.
pub type Memory = OwnedSemaphorePermit;

/// Memory for one purpose: a part that all connections share, and a little that is one connection's own.
pub struct Budget {
    own: Arc<Semaphore>,
    shared: Arc<Semaphore>,
    shared_bytes: usize,
}

pub struct Budgets {
    usual_frames: Budget,
    large_frames: Budget,
    pub items: Budget,
    pub inflated: Budget,
    pub fetches: Budget,
    /// In place of `fetches`, for a batch that is larger than the fetch asked for.
    pub large_fetches: Budget,
    pub answers: Budget,
    /// Turns at the disk. Whoever has one waits for nothing else.
    pub reads: Arc<Semaphore>,
    pub searches: Arc<Semaphore>,
}

impl Budgets {
    pub fn new() -> Self {
        Self {
            usual_frames: Budget::new(limits::USUAL_FRAMES_BUDGET_BYTES),
            large_frames: Budget::new(limits::LARGE_FRAMES_BUDGET_BYTES),
            items: Budget::new(limits::ITEMS_BUDGET_BYTES),
            inflated: Budget::new(limits::INFLATED_BUDGET_BYTES),
            fetches: Budget::new(limits::FETCHES_BUDGET_BYTES),
            large_fetches: Budget::new(limits::LARGE_FETCHES_BUDGET_BYTES),
            answers: Budget::new(limits::ANSWERS_BUDGET_BYTES),
            reads: Arc::new(Semaphore::new(limits::READS)),
            searches: Arc::new(Semaphore::new(limits::READS)),
        }
    }

    /// The same shared parts, with fresh parts of its own.
    pub fn for_connection(&self) -> Self {
        Self {
            usual_frames: self.usual_frames.for_connection(),
            large_frames: self.large_frames.for_connection(),
            items: self.items.for_connection(),
            inflated: self.inflated.for_connection(),
            fetches: self.fetches.for_connection(),
            large_fetches: self.large_fetches.for_connection(),
            answers: self.answers.for_connection(),
            reads: self.reads.clone(),
            searches: self.searches.clone(),
        }
    }

    pub fn frames(&self, bytes: usize) -> &Budget {
        if bytes <= limits::USUAL_FRAME_BYTES { &self.usual_frames } else { &self.large_frames }
    }
}

impl Budget {
    fn new(shared_bytes: usize) -> Self {
        Self { own: Arc::new(Semaphore::new(0)), shared: Arc::new(Semaphore::new(shared_bytes)), shared_bytes }
    }

    fn for_connection(&self) -> Self {
        Self { own: Arc::new(Semaphore::new(limits::OWN_BYTES)), shared: self.shared.clone(), ..*self }
    }

    /// Waits for `bytes`, or for the whole budget if that is less.
    pub async fn reserve(&self, bytes: usize) -> io::Result<Memory> {
        if let Some(memory) = self.try_reserve(bytes) {
            return Ok(memory);
        }
        let from = if bytes <= limits::OWN_BYTES { &self.own } else { &self.shared };
        from.clone().acquire_many_owned(self.permits(bytes)).await.map_err(io::Error::other)
    }

    pub fn try_reserve(&self, bytes: usize) -> Option<Memory> {
        [&self.own, &self.shared].into_iter().find_map(|it| it.clone().try_acquire_many_owned(self.permits(bytes)).ok())
    }

    /// What is left of the shared part.
    pub fn free_bytes(&self) -> usize {
        self.shared.available_permits()
    }

    fn permits(&self, bytes: usize) -> u32 {
        u32::try_from(bytes.min(self.shared_bytes)).unwrap_or(u32::MAX)
    }
}

/// Gives back all but `bytes`.
pub fn shrink(memory: &mut Memory, bytes: usize) {
    drop(memory.split(memory.num_permits().saturating_sub(bytes)));
}
