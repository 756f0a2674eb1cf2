//! Whether the log leads from a checkpoint to the shard's last step. The journal has the say.

use stylus_client::Error::{Expired, Lost};
use stylus_client::protocol::{Extent, PartitionId};

use super::manifest::Manifest;
use crate::journal::{Entry, StepNumber};
use crate::log::{self, Log};
use crate::node::Node;
use crate::{Error, Offset, Result};

/// What a checkpoint is worth to a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// A shard can start from it.
    Usable,
    /// It belongs to another log.
    OtherLog,
    /// The journal has not reached its step, or has another step of that number: the log has lost data.
    OtherHistory,
    /// Its state does not fit the node as that is now defined.
    OtherLayout,
    /// The steps after it cannot be repeated, since a change, a reset or retention.
    TooOld,
}

impl Standing {
    pub(super) async fn of(manifest: &Manifest, log: &dyn Log, node: &Node, shard: u32) -> Result<Self> {
        let (journal, step) = (node.journal_of(shard), manifest.entry.number);
        if manifest.log != log.id().await? {
            return Ok(Self::OtherLog);
        }
        let Some(last) = Entry::last(log, &journal).await? else { return Ok(Self::OtherHistory) };
        let extent = log::extent(log, &journal).await?;
        let base = if last.definition == node.definition_hash() { last.base } else { last.number };
        Ok(if step > last.number || is_contradicted(&manifest.entry, log, &journal, extent).await? {
            Self::OtherHistory
        } else if step.0 < base.0.max(extent.start.0) || !is_input_kept(step, log, node, &journal, extent).await? {
            Self::TooOld
        } else if manifest.layout != node.layout {
            Self::OtherLayout
        } else {
            Self::Usable
        })
    }
}

/// Whether the journal has another step in the place of `entry`. A broker's folder that is brought back from
/// a copy keeps its log id, and hands out the same step numbers and epochs again.
pub(crate) async fn is_contradicted(
    entry: &Entry,
    log: &dyn Log,
    journal: &PartitionId,
    extent: Extent,
) -> Result<bool> {
    let found = read(entry.number, log, journal, extent).await?;
    Ok(found.is_some_and(|found| (found.epoch, found.step.clock) != (entry.epoch, entry.step.clock)))
}

/// Whether the log still has the input of the steps after `step`.
pub(crate) async fn is_input_kept(
    step: StepNumber,
    log: &dyn Log,
    node: &Node,
    journal: &PartitionId,
    extent: Extent,
) -> Result<bool> {
    let next = match read(step.next(), log, journal, extent).await {
        Err(Error::Log(Expired { .. })) => return Ok(false),
        next => next?,
    };
    let Some(next) = next else { return Ok(true) };
    for stream in node.inputs.iter().map(|input| &input.stream.name) {
        let Some(reading) = next.step.inputs.get(stream) else { continue };
        let partitions: Vec<_> = reading.places.keys().copied().collect();
        for ((&partition, place), found) in reading.places.iter().zip(log.probe(stream, &partitions).await?) {
            if let Some(found) = found.filter(|_| !place.unplaced)
                && place.from < log::reach(log, &PartitionId::new(stream, partition), found, place.from).await?.start
            {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// None if the journal does not have the step, or a salvage gave it up.
async fn read(step: StepNumber, log: &dyn Log, journal: &PartitionId, extent: Extent) -> Result<Option<Entry>> {
    if step.0 <= extent.start.0 || step.0 > extent.end.0 {
        return Ok(None);
    }
    match log::values(log, journal, step.offset(), Offset(step.0)).await {
        Err(Lost { .. }) => Ok(None),
        values => values?.pop().map(|it| Entry::decode(&it)).transpose(),
    }
}
