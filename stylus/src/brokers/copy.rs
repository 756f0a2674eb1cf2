//! One stream on one other broker, and the task that keeps its metadata fresh.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use stylus_client::Error;
use stylus_client::protocol::{Extent, Fetch, Fetched, PartitionId, StreamConfig};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{PATIENCE, RETRY};
use crate::log::{self, Log};

const REFRESH_EVERY: Duration = Duration::from_secs(1);

pub(super) struct StreamCopy {
    address: String,
    log: Arc<dyn Log>,
    pub(super) stream: StreamConfig,
    /// The number that the shard has for its partition 0.
    first: u32,
    /// None until the broker has made the stream, or refused to.
    seen: watch::Sender<Option<Result<Vec<Extent>, Error>>>,
    /// The last request for metadata was answered in time, so the next is worth waiting for.
    is_prompt: AtomicBool,
}

impl StreamCopy {
    pub(super) fn new(address: &str, log: Arc<dyn Log>, stream: StreamConfig, first: u32) -> Self {
        Self { address: address.into(), log, stream, first, seen: watch::Sender::new(None), is_prompt: true.into() }
    }

    /// The broker's number for one of the shard's partitions, if it is in this copy.
    pub(super) fn own(&self, partition: u32) -> Option<u32> {
        partition.checked_sub(self.first).filter(|own| *own < self.stream.partitions)
    }

    pub(super) fn own_id(&self, id: &PartitionId) -> Option<PartitionId> {
        self.own(id.partition).filter(|_| id.stream == self.stream.name).map(|own| PartitionId::new(&id.stream, own))
    }

    pub(super) fn remembered(&self) -> Vec<Extent> {
        let seen = self.seen.borrow().clone().and_then(Result::ok);
        seen.unwrap_or_else(|| vec![Extent::default(); self.stream.partitions as usize])
    }

    /// Makes the stream, and then looks at it for ever.
    pub(super) async fn refresh(self: Arc<Self>) {
        loop {
            let is_made = matches!(*self.seen.borrow(), Some(Ok(_)));
            let mut asking = std::pin::pin!(async {
                match is_made {
                    true => self.log.stream(&self.stream.name).await,
                    false => log::ensure(self.log.as_ref(), self.stream.clone()).await,
                }
            });
            let in_time = timeout(PATIENCE, &mut asking).await;
            self.is_prompt.store(matches!(in_time, Ok(Ok(_))), Ordering::Relaxed);
            let answer = match in_time {
                Ok(answer) => answer,
                Err(_) => asking.await,
            };
            if !answer.as_ref().is_err_and(may_pass) {
                self.seen.send_replace(Some(answer.map(|stream| stream.partitions)));
            }
            sleep(REFRESH_EVERY).await;
        }
    }

    /// The partitions as they are now, unless the broker is slow to say.
    pub(super) async fn probe(&self) -> Option<Vec<Extent>> {
        if !self.is_prompt.load(Ordering::Relaxed) {
            return None;
        }
        let asking = async {
            self.made().await?;
            self.log.probe(&self.stream.name, &Vec::from_iter(0..self.stream.partitions)).await
        };
        let extents = timeout(PATIENCE, asking).await.ok().and_then(Result::ok);
        self.is_prompt.fetch_and(extents.is_some(), Ordering::Relaxed);
        extents?.into_iter().collect()
    }

    /// Waits out a broker that is away. `fetch` names the partition as the broker does.
    pub(super) async fn fetch(&self, fetch: Fetch) -> Result<Fetched, Error> {
        self.made().await.map_err(|error| self.explain(error))?;
        loop {
            match self.log.fetch(fetch.clone()).await {
                Err(error) if may_pass(&error) => tracing::warn!("the broker at {}: {error}", self.address),
                outcome => return outcome.map_err(|error| self.explain(error)),
            }
            sleep(RETRY).await;
        }
    }

    async fn made(&self) -> Result<(), Error> {
        match self.seen.subscribe().wait_for(Option::is_some).await.as_deref() {
            Ok(Some(Err(error))) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Left as they are, these errors would seem to be about the home broker.
    fn explain(&self, error: Error) -> Error {
        match error {
            Error::Expired { of, wanted, start } => {
                Error::Expired { of: PartitionId::new(of.stream, self.first + of.partition), wanted, start }
            }
            Error::Lost { of, start, end } => {
                Error::Lost { of: PartitionId::new(of.stream, self.first + of.partition), start, end }
            }
            other => Error::Refused(format!("cannot read `{}` at {}: {other}", self.stream.name, self.address)),
        }
    }
}

fn may_pass(error: &Error) -> bool {
    matches!(error, Error::Unreachable { .. } | Error::Unknown { .. } | Error::Failed(_))
}
