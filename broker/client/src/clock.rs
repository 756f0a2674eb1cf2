//! The wall clock, as a seam. Waits use `tokio::time`, which a simulation can pause.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::Timestamp;

/// A source of the time of day.
pub trait Clock: Send + Sync + 'static {
    /// The present time. It may jump, in either direction.
    fn now(&self) -> Timestamp;
}

/// The machine's clock.
#[derive(Clone, Copy, Debug)]
pub struct SystemClock;

impl Clock for SystemClock {
    #[expect(clippy::disallowed_methods, reason = "the one place that reads the ambient clock")]
    fn now(&self) -> Timestamp {
        Timestamp(0).plus(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
    }
}
