//! What another protocol in the same process needs of the broker.

use std::io;
use std::sync::Arc;

use stylus_client::Error;
use stylus_client::protocol::PartitionId;
use tokio::sync::OwnedSemaphorePermit;

use super::Broker;
use crate::store::{Outcome, View, Write};

impl Broker {
    /// The durable part of the log. Call what reads the disk through [`Broker::blocking`].
    pub fn view(&self) -> &Arc<View> {
        &self.0.view
    }

    /// Runs `work` where it may wait for the disk, or compute for long.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&View) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let view = self.0.view.clone();
        let done = self.0.writer.blocking.spawn(move || work(&view)).await;
        done.map_err(|cause| Error::Failed(format!("the broker gave up a read: {cause}")))
    }

    /// Queues the writes at once, together and behind all earlier ones, and holds `memory` until they are made.
    /// The future gives an outcome for each. Dropping it takes nothing back.
    pub fn submit(
        &self,
        writes: Vec<Write>,
        memory: &Arc<OwnedSemaphorePermit>,
    ) -> impl Future<Output = Vec<Outcome>> + use<> {
        let pending = self.0.writer.submit_all(writes, memory);
        async move {
            let mut outcomes = Vec::with_capacity(pending.len());
            for outcome in pending {
                let closed = |_| Err(Error::Failed("the broker is closing".to_owned()).into());
                outcomes.push(outcome.await.unwrap_or_else(closed));
            }
            outcomes
        }
    }

    /// Waits until `is_done`, which is asked now, and whenever one of the partitions grows or is deleted.
    pub async fn watch(&self, partitions: &[PartitionId], is_done: impl FnMut() -> bool) {
        self.0.writer.bells.wait(partitions, is_done).await;
    }

    /// Takes the place of one connection. All protocols share them, as they share the file descriptors.
    pub fn admit(&self) -> io::Result<OwnedSemaphorePermit> {
        self.0.admit()
    }

    /// Resolves once the broker is closed.
    pub async fn closed(&self) {
        self.0.closed().await;
    }
}
