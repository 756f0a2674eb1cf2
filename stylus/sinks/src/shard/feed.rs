//! Fetches ahead of the destination, within a budget. Each partition has a long poll of its own.

use std::sync::Arc;
use std::time::Duration;

use stylus::log::Log;
use stylus::{Offset, Result};
use stylus_client::Error::Expired;
use stylus_client::batch::Batch;
use stylus_client::limits::BATCH_TARGET_BYTES;
use stylus_client::protocol::{Fetch, PartitionId};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::{Context, Positions};

const LONG_POLL: Duration = Duration::from_secs(20);

/// The offsets `from..to` of a partition. They may hold no record.
pub(super) struct Range {
    pub(super) of: PartitionId,
    pub(super) from: Offset,
    pub(super) to: Offset,
    pub(super) batches: Vec<Batch>,
}

pub(super) struct Feed {
    ranges: mpsc::Receiver<Result<Range>>,
    _lanes: JoinSet<()>,
}

struct Lane {
    log: Arc<dyn Log>,
    of: PartitionId,
    /// None until it is known where the partition's oldest record is.
    next: Option<Offset>,
    end: Offset,
    max_bytes: u32,
}

impl Feed {
    /// Reads `partitions` on from `from`, up to `to` and otherwise for ever.
    pub(super) fn start(context: &Context, partitions: &[PartitionId], from: &Positions, to: &Positions) -> Self {
        let ((sender, ranges), mut lanes) = (mpsc::channel(2), JoinSet::new());
        let max_bytes = (context.buffer_bytes / partitions.len().max(1)).clamp(1, BATCH_TARGET_BYTES) as u32;
        for of in partitions {
            let end = to.get(of).copied().unwrap_or(Offset(u64::MAX));
            let lane =
                Lane { log: context.shard.log.clone(), of: of.clone(), next: from.get(of).copied(), end, max_bytes };
            lanes.spawn(lane.run(sender.clone()));
        }
        Self { ranges, _lanes: lanes }
    }

    /// None once every partition has reached its end.
    pub(super) async fn next(&mut self) -> Option<Result<Range>> {
        self.ranges.recv().await
    }
}

impl Lane {
    async fn run(mut self, ranges: mpsc::Sender<Result<Range>>) {
        while self.next.unwrap_or_default() < self.end {
            let Some(range) = self.fetch().await.transpose() else { continue };
            let has_failed = range.is_err();
            if ranges.send(range).await.is_err() || has_failed {
                return;
            }
        }
    }

    async fn fetch(&mut self) -> Result<Option<Range>> {
        let (of, from) = (self.of.clone(), self.next.unwrap_or_default());
        let fetch = Fetch { from: of.clone(), offset: from, max_bytes: self.max_bytes, wait: LONG_POLL };
        let batches = match self.log.fetch(fetch).await {
            Err(Expired { start, .. }) if self.next.is_none() => {
                self.next = Some(start);
                return Ok(Some(Range { of, from: start, to: start, batches: Vec::new() }));
            }
            fetched => fetched?.batches,
        };
        let batches: Vec<_> =
            batches.into_iter().filter(|it| it.offset() < self.end).map(|it| it.before(self.end)).collect();
        let Some(to) = batches.last().map(Batch::end) else { return Ok(None) };
        self.next = Some(to);
        Ok(Some(Range { of, from, to, batches }))
    }
}
