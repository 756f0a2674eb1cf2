//! Where a new node starts, if not at the oldest records. It is the first entry of each shard's journal, so it is
//! decided once.

use std::ops::Range;
use std::time::Duration;

use stylus_client::protocol::{Extent, Fetch, PartitionId};

use super::replay::Point;
use super::replay::steps::Journal;
use super::{Shard, recovery};
use crate::journal::{Entry, Jump, Place, Reading, Step, StepNumber};
use crate::log::{self, Log};
use crate::node::Input;
use crate::{Error, Offset, Result, Timestamp, rescale};

const RETRY: Duration = Duration::from_secs(1);

impl Shard {
    /// Has a shard that has taken no step start at `start`, a time of append or the end. Tables are read whole.
    pub async fn begin(&self, start: Point) -> Result<()> {
        if start == Point::Start {
            return Ok(());
        }
        let begin = async {
            self.prepare().await?;
            // A rescale gives each new shard its first entry.
            if rescale::due(self.log.as_ref(), &self.node).await?.is_some() {
                return Ok(());
            }
            if log::extent(self.log.as_ref(), &self.node.journal_of(self.number)).await?.end > Offset(0) {
                return Ok(());
            }
            let mut owner = self.clone().claim().await?;
            if owner.claim.extent.end > Offset(0) {
                return Ok(());
            }
            // An entry would hide the signs of a lost log.
            if self.look(None).await?.is_some_and(|look| look.stamp.is_some()) {
                return Ok(());
            }
            owner.starting_point(StepNumber(0), owner.claim.extent).await?;
            let mut step = Step { clock: self.clock.now(), flushed: true, ..Step::default() };
            for input in &owner.shard.node.inputs {
                step.inputs.insert(input.stream.name.clone(), owner.shard.first_reading(input, start).await?);
            }
            let entry = Entry::default().next(&self.node, owner.claim.epoch, step);
            // The pending step publishes the watermarks of a shard that has no partition to read.
            owner.write(&Entry { pending: true, is_aside: true, jump: Some(Jump::Start), ..entry }, Vec::new()).await
        };
        begin.await.map_err(|error: Error| recovery::with_advice(error, &self.node.name))
    }

    /// Before the oldest record that the log or an archive has of a partition, whose extent may not be known.
    pub(super) async fn oldest_place(&self, of: &PartitionId, extent: Option<Extent>) -> Result<Place> {
        let Some(extent) = extent else { return Ok(Place::at_start(None)) };
        Ok(Place::at_start(Some(log::reach(self.log.as_ref(), of, extent, Offset(0)).await?)))
    }

    async fn first_reading(&self, input: &Input, start: Point) -> Result<Reading> {
        let mut partitions = self.partitions(input).await?;
        while let Some((id, ..)) = partitions.iter().find(|(.., extent)| extent.is_none()) {
            tracing::warn!("waiting for the broker of {id}, to learn where to start");
            tokio::time::sleep(RETRY).await;
            partitions = self.partitions(input).await?;
        }
        let mut reading = Reading::default();
        for (id, writer, extent) in partitions {
            let (mut place, extent) = (Place::at_start(extent), extent.unwrap_or_default());
            if !input.is_table() && !input.repartitions() {
                place.to = match start {
                    Point::Time(time) => offset_at(self.log.as_ref(), &id, extent, time).await?,
                    Point::Offset(offset) => offset.min(extent.end).max(extent.start),
                    Point::Start => extent.start,
                    Point::End => extent.end,
                };
                place.from = place.to;
                // Marks are cumulative, so the last before that place says all that the others did.
                if let Some(writer) = writer {
                    let journal = Journal::open(self.log.clone(), writer).await?;
                    place.next_mark = journal.last_with(|noted| noted.end(&id) <= place.to).await?.offset();
                }
            }
            reading.places.insert(id.partition, place);
        }
        Ok(reading)
    }
}

/// The offset of the first record appended at or after `time`, or else the end.
async fn offset_at(log: &dyn Log, of: &PartitionId, extent: Extent, time: Timestamp) -> Result<Offset> {
    let found = search(log, of, extent.start..extent.end, time).await?;
    if found > extent.start {
        return Ok(found);
    }
    search(log, of, log::reach(log, of, extent, Offset(0)).await?.start..found, time).await
}

/// The same, among `offsets`. It needs only fetches, so it works across brokers and in an archive.
async fn search(log: &dyn Log, of: &PartitionId, offsets: Range<Offset>, time: Timestamp) -> Result<Offset> {
    let (mut low, mut high) = (offsets.start, offsets.end);
    while low < high {
        let middle = low.plus(high.since(low) / 2);
        let (mut offset, mut found) = (middle, None);
        while found.is_none() && offset < high {
            let fetch = Fetch { from: of.clone(), offset, max_bytes: 1, wait: Duration::ZERO };
            let batches = match log.fetch(fetch).await {
                // A hole matters only if the node starts at it or before it, and then it stops there.
                Err(stylus_client::Error::Lost { end, .. }) if end > offset => {
                    offset = end;
                    continue;
                }
                fetched => fetched?.batches,
            };
            offset = batches.last().map_or(high, |batch| batch.end());
            found = batches.into_iter().find(|batch| batch.count() > 0);
        }
        match found {
            Some(batch) if batch.appended() < time => low = batch.end().min(high),
            found => high = found.map_or(middle, |batch| batch.offset()).clamp(low, middle),
        }
    }
    Ok(low)
}
