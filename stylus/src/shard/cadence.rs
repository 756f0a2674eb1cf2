//! When the next checkpoint is due: after the interval, or sooner once a restart would have much to repeat.

use std::time::Duration;

use stylus_client::batch::Batch;
use tokio::time::Instant;

use crate::budget::Budget;

/// The processing that a restart should have to repeat. It also repeats what was done while the checkpoint was
/// being saved, and with cold caches, so this leaves room for a first result within a second.
const MOST_WORK: Duration = Duration::from_millis(250);

pub(super) struct Cadence {
    every: Duration,
    budget: Budget,
    due: Instant,
    /// The time spent processing since the last snapshot.
    work: Duration,
    /// The shard is reading a backlog. Its results are late anyway, so it does not slow down to save more often.
    is_behind: bool,
}

impl Cadence {
    /// Steps that recovery has just repeated would have to be repeated again, so they count as a full share.
    pub(super) fn new(every: Duration, budget: Budget, now: Instant, has_repeated: bool) -> Self {
        let work = if has_repeated { MOST_WORK } else { Duration::ZERO };
        Self { every, budget, due: now + every, work, is_behind: true }
    }

    pub(super) fn due(&self) -> Instant {
        self.due
    }

    /// Notes what a step is about to read. One that reads nothing is finishing the work of the one before.
    pub(super) fn reading<'a>(&mut self, batches: impl Iterator<Item = &'a Batch>) {
        let sizes = batches.map(|batch| (batch.bytes(), batch.count()));
        if let Some((bytes, records)) = sizes.reduce(|a, b| (a.0 + b.0, a.1 + b.1)) {
            self.is_behind = 2 * bytes >= self.budget.step_bytes() || 2 * records >= self.budget.step_records();
        }
    }

    pub(super) fn worked(&mut self, from: Instant, to: Instant) {
        self.work += to - from;
        if self.work >= MOST_WORK && !self.is_behind {
            self.due = self.due.min(to);
        }
    }

    pub(super) fn saved(&mut self, now: Instant) {
        (self.due, self.work) = (now + self.every, Duration::ZERO);
    }
}

#[cfg(test)]
mod tests {
    use stylus_client::batch::Builder;

    use super::*;
    use crate::{Offset, Timestamp};

    const EVERY: Duration = Duration::from_secs(5);

    /// Takes a step of `records` that lasts two thirds of the limit. True if a checkpoint is then due.
    fn step(cadence: &mut Cadence, now: &mut Instant, records: usize) -> bool {
        let mut built = Builder::new();
        (0..records).for_each(|_| built.push(b"{}"));
        let batch = (records > 0).then(|| Batch::new(Offset(0), Timestamp(0), built.finish()).unwrap());
        cadence.reading(batch.iter());
        let from = std::mem::replace(now, *now + MOST_WORK * 2 / 3);
        cadence.worked(from, *now);
        cadence.due() <= *now
    }

    #[test]
    fn work_brings_a_checkpoint_forward_unless_the_shard_is_behind() {
        let (budget, mut now) = (Budget::new(Budget::LEAST_BYTES), Instant::now());
        let mut cadence = Cadence::new(EVERY, budget, now, false);
        assert_eq!([1, 1].map(|records| step(&mut cadence, &mut now, records)), [false, true]);
        cadence.saved(now);
        assert_eq!(cadence.due(), now + EVERY);
        let full = budget.step_records();
        assert_eq!([full, full, 0, 1].map(|it| step(&mut cadence, &mut now, it)), [false, false, false, true]);
    }

    #[test]
    fn repeated_steps_are_saved_soon() {
        let mut now = Instant::now();
        assert!(step(&mut Cadence::new(EVERY, Budget::new(Budget::LEAST_BYTES), now, true), &mut now, 1));
    }
}
