//! What a destination knows of its shard, and how it waits out an outage.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use stylus::shard::Shard;
use stylus::{Epoch, Error, LogId, Result};
use stylus_client::protocol::Report;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(crate) type Stop = Shared<BoxFuture<'static, ()>>;

/// One running copy of a sink's shard.
#[derive(Clone)]
pub struct Context {
    /// The shard, with its node, its clock and its folder on this machine.
    pub shard: Shard,
    /// The log that offsets and step numbers belong to.
    pub log: LogId,
    /// Greater than that of every earlier copy.
    pub epoch: Epoch,
    /// The broker's number for each source, which tells it from a deleted one of the same name.
    pub stream_numbers: BTreeMap<String, u32>,
    /// What the destination may hold in memory.
    pub buffer_bytes: usize,
    pub(crate) stop: Stop,
    /// Since the last success.
    pub(crate) failures: Arc<AtomicU32>,
}

impl Context {
    /// Tells of a fault, and pauses: longer after each one in a row, and for `at_least`. Fails if the shard is
    /// stopping, or has been fenced.
    pub async fn wait_out(&self, fault: &str, at_least: Duration) -> Result<()> {
        self.shard.metrics.delivered(false);
        let doublings = self.failures.fetch_add(1, Ordering::Relaxed).min(16);
        let longest = (FIRST_PAUSE * (1 << doublings)).min(LONGEST_PAUSE).as_millis() as u64;
        // Shards that failed together do not return together.
        let pause = Duration::from_millis(fastrand::u64(longest / 2..=longest)).max(at_least);
        tracing::warn!("{fault}; trying again in {}", humantime::format_duration(pause));
        if tokio::time::timeout(pause, self.stop.clone()).await.is_ok() {
            return Err(Error::Failed(fault.into()));
        }
        let journal = self.shard.node.journal_of(self.shard.number);
        Ok(self.shard.log.report(Report { journal, epoch: self.epoch, checkpointed: None, upload: None }).await?)
    }

    /// Notes that the destination works, so that the next pause is short again.
    pub(crate) fn succeeded(&self) {
        self.shard.metrics.reached();
        self.failures.store(0, Ordering::Relaxed);
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stop.clone().now_or_never().is_some()
    }

    /// Names this shard among all that may write to one place: `NODE-LOG-SHARD`.
    pub fn name(&self) -> String {
        format!("{}-{}-{:02}", self.shard.node.stream, self.log, self.shard.number)
    }
}
