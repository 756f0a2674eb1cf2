//! A node's steps as a reader of its journal sees them, each with the time at which it became visible.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use stylus::journal::Entry;
use stylus::{Epoch, Offset};
use stylus_client::Client;
use stylus_client::protocol::{Fetch, PartitionId};

#[derive(Clone, Copy)]
pub struct Seen {
    pub time: Instant,
    pub epoch: Epoch,
    /// The events read so far.
    pub position: u64,
    /// The results written so far.
    pub results: u64,
    /// It has read events whose results are still to come.
    pub pending: bool,
}

#[derive(Clone, Default)]
pub struct Timeline(Arc<Mutex<Vec<Seen>>>);

impl Timeline {
    /// Step `n` is at index `n - 1`.
    pub fn steps(&self) -> MutexGuard<'_, Vec<Seen>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn last(&self) -> Option<Seen> {
        self.steps().last().copied()
    }

    /// Adds the steps of `node` until the log fails.
    pub async fn follow(self, log: Client, node: &str) -> stylus::Result<()> {
        let from = PartitionId::new(format!("{node}.journal"), 0);
        loop {
            let (offset, wait) = (Offset(self.steps().len() as u64), Duration::from_secs(5));
            let fetched = log.fetch(Fetch { from: from.clone(), offset, max_bytes: 1 << 20, wait }).await?;
            let time = Instant::now();
            for record in fetched.batches.iter().flat_map(|batch| batch.records()) {
                let Entry { epoch, step, marks, pending, .. } = Entry::decode(record?.value)?;
                let position = step.inputs.values().flat_map(|it| it.places.values()).map(|place| place.to.0).sum();
                let results = marks.values().flat_map(|mark| mark.ends.values()).map(|end| end.0).sum();
                self.steps().push(Seen { time, epoch, position, results, pending });
            }
        }
    }
}
