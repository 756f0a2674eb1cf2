//! Where work that waits for the disk is run. A seam: a simulation keeps it on one thread.

use tokio::task::JoinHandle;

/// Where a broker reads and writes its disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    /// On tokio's blocking pool.
    Threads,
    /// In ordinary tasks, so that the order of events is repeatable. Only for a disk that never waits.
    Inline,
}

impl Blocking {
    pub(crate) fn spawn<T: Send + 'static>(self, work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        match self {
            Self::Threads => tokio::task::spawn_blocking(work),
            Self::Inline => tokio::spawn(async { work() }),
        }
    }
}
