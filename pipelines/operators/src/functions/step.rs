//! The step's clock and random numbers, for SQL functions. DataFusion hands a function nothing but its
//! arguments, so the processor leaves these on the thread that evaluates.

use std::cell::RefCell;

use fastrand::Rng;
use stylus::Timestamp;

thread_local! {
    static STEP: RefCell<(Timestamp, Rng)> = const { RefCell::new((Timestamp(0), Rng::with_seed(0))) };
}

pub(crate) fn set(clock: Timestamp, seed: u64) {
    STEP.set((clock, Rng::with_seed(seed)));
}

/// Calls `read` with the clock and the random numbers of the step that this thread is taking.
pub fn with<T>(read: impl FnOnce(Timestamp, &mut Rng) -> T) -> T {
    STEP.with_borrow_mut(|(clock, random)| read(*clock, random))
}
