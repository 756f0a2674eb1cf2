//! Where work that computes or blocks is run. A seam: a simulation runs it in place.

use std::num::NonZero;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::Semaphore;

use crate::{Error, Result};

/// Runs closures off the async threads.
#[derive(Clone, Debug)]
pub enum Workers {
    /// On tokio's blocking pool, with a permit for each core.
    Threads(Arc<Semaphore>),
    /// At once, on the calling thread, so that the order of events is repeatable.
    Inline,
    /// The same, but other tasks run before the result is taken, so a shard can crash between any two jobs.
    Yielding,
}

impl Workers {
    /// Workers for every core that this process may use.
    pub fn threads() -> Self {
        Self::Threads(Arc::new(Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get))))
    }

    /// Whether the order of events must not depend on any other thread.
    pub(crate) fn is_repeatable(&self) -> bool {
        matches!(self, Self::Yielding)
    }

    /// Starts `work` now, whether or not the result is awaited.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        match self {
            Self::Threads(_) => tokio::task::spawn_blocking(work).map(joined).boxed(),
            Self::Inline => std::future::ready(work()).boxed(),
            Self::Yielding => {
                let outcome = work();
                tokio::task::yield_now().map(|()| outcome).boxed()
            }
        }
    }

    /// Starts `work` once a core is free of other such work.
    pub(crate) fn run_on_free_core<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        let Self::Threads(cores) = self else { return self.run(work) };
        let (cores, workers) = (cores.clone(), self.clone());
        let queued = async move {
            let _core = cores.acquire().await;
            workers.run(work).await
        };
        tokio::spawn(queued).map(joined).boxed()
    }
}

fn joined<T>(outcome: Result<Result<T>, tokio::task::JoinError>) -> Result<T> {
    outcome.map_err(|cause| Error::Failed(format!("a worker stopped: {cause}")))?
}
