//! The record of a node's rescales, and whether one is due. [`crate::shard::rescale`] carries them out.
//!
//! The record is a journal of its own, so claiming it is the right to rescale the node, and its last notice says how
//! far that has come. While that is not [`Phase::Done`], no shard of the node starts.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use stylus_client::protocol::{Claim, Commit, Extent, Guard, PartitionId};

use crate::journal::{self, Entry, StepNumber};
use crate::log::{self, Admin, Log};
use crate::node::{Input, Node, RESCALES};
use crate::versioned::Format;
use crate::{Error, Offset, Result};

const FORMAT: Format = Format { name: "notice of a rescale", version: 1 };
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// A wait is logged once it has taken this many looks.
const QUIET_LOOKS: u32 = 50;

/// How far a rescale has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// Whoever supervises the node's shards should restart them.
    Asked,
    /// The old shards are being brought to rest. Nothing has moved, so the new number can still change.
    Closing,
    /// They are at rest and uploaded. It can now only be finished.
    Moving,
    /// Every new shard has its first entry, and an uploaded checkpoint of it.
    #[default]
    Done,
}

/// One record of a node's rescales.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// How far it has come.
    pub phase: Phase,
    /// Its number among the node's rescales, from 1.
    pub generation: u32,
    /// The number of shards before it.
    pub from: u32,
    /// The number of shards after it.
    pub to: u32,
    /// From [`Phase::Moving`] on, the last step of each old shard.
    pub steps: Vec<StepNumber>,
    /// From then on too, for each stream of results, where the old shards left its partitions.
    pub ends: BTreeMap<String, Vec<Offset>>,
}

/// The right to rescale a node, until somebody else claims it.
pub struct Board<'a> {
    log: &'a dyn Log,
    journal: PartitionId,
    claim: Claim,
}

impl<'a> Board<'a> {
    pub(crate) async fn claim(log: &'a dyn Log, node: &Node) -> Result<Self> {
        let journal = PartitionId::new(log.create_journal(node.rescales()).await?.config.name, 0);
        Ok(Self { claim: log.claim(journal.clone()).await?, log, journal })
    }

    /// Fails if the right has been lost.
    pub async fn post(&mut self, notice: &Notice) -> Result<()> {
        let (journal, epoch, at) = (self.journal.clone(), self.claim.epoch, self.claim.extent.end);
        let appends = vec![journal::append(&journal, &FORMAT.encode(notice)?)];
        let guard = Guard::Journal { journal, epoch, at, positions: Vec::new() };
        self.log.commit(Commit { guard, appends }).await?;
        self.claim.extent.end = at.plus(1);
        Ok(())
    }
}

/// The notices of the node that writes `stream`, from the one at `from` on.
pub async fn notices(log: &dyn Log, stream: &str, from: Offset) -> Result<Vec<Notice>> {
    let (journal, extent) = find(log, stream).await?;
    log::values(log, &journal, from, extent.end).await?.iter().map(|value| FORMAT.decode(value)).collect()
}

/// How many notices the node that writes `stream` has had. That is quicker to learn than what they say.
pub async fn count(log: &dyn Log, stream: &str) -> Result<Offset> {
    Ok(find(log, stream).await?.1.end)
}

/// Where each of `notices` that is done left the partitions of `stream`. All results before one of these borders come
/// before all those after it.
pub fn borders(notices: &[Notice], stream: &str) -> Vec<Vec<Offset>> {
    let done = notices.iter().filter(|notice| notice.phase == Phase::Done);
    done.filter_map(|notice| notice.ends.get(stream).cloned()).collect()
}

/// How many shards `node` had at first, and after each rescale.
pub async fn shards_by_generation(log: &dyn Log, node: &Node) -> Result<Vec<u32>> {
    let Some(last) = standing(log, node).await? else { return Ok(vec![node.shards]) };
    let name = &node.name;
    let midst =
        || Error::Refused(format!("node `{name}` is in the midst of a rescale; `stylus rescale {name}` finishes it"));
    let present = last.shards().ok_or_else(midst)?;
    let notices = notices(log, &node.stream, Offset(0)).await?;
    let done = notices.iter().filter(|it| {
        it.phase == Phase::Done && it.generation + u32::from(last.phase != Phase::Done) <= last.generation
    });
    Ok(done.map(|notice| notice.from).chain([present]).collect())
}

/// The sum of `count` over the last entry and the number of each shard that a rescale has removed.
pub(crate) async fn of_retired(log: &dyn Log, node: &Node, count: impl Fn(&Entry, u32) -> u64) -> Result<u64> {
    let (journal, mut sum) = (log::find(log, &node.journal().name).await?, 0);
    for shard in node.shards..journal.map_or(0, |journal| journal.config.partitions) {
        sum += Entry::last(log, &node.journal_of(shard)).await?.map_or(0, |last| count(&last, shard));
    }
    Ok(sum)
}

async fn last_notice(log: &dyn Log, node: &Node) -> Result<Option<Notice>> {
    let (journal, extent) = find(log, &node.stream).await?;
    log::last_value(log, &journal, extent).await?.map(|value| FORMAT.decode(&value)).transpose()
}

/// The record of the node that writes `stream`. It looks empty if it does not exist.
async fn find(log: &dyn Log, stream: &str) -> Result<(PartitionId, Extent)> {
    let journal = PartitionId::new(format!("{stream}{RESCALES}"), 0);
    let found = log::find(log, &journal.stream).await?.filter(|found| found.config.owned);
    Ok((journal, found.and_then(|found| found.partitions.first().copied()).unwrap_or_default()))
}

/// The last notice of `node`, or one that stands for the shards that it was first given. None if it has none yet.
pub async fn standing(log: &dyn Log, node: &Node) -> Result<Option<Notice>> {
    // Read first, as it grows only after a notice.
    let Some(journal) = log::find(log, &node.journal().name).await? else { return Ok(None) };
    let first = Notice { to: journal.config.partitions, ..Notice::default() };
    Ok(Some(last_notice(log, node).await?.unwrap_or(first)))
}

/// The notice to go on from, if the shards of `node` cannot start without a rescale.
pub async fn due(log: &dyn Log, node: &Node) -> Result<Option<Notice>> {
    let Some(last) = standing(log, node).await? else { return Ok(None) };
    // A shard that had no partition of a source has told its readers not to wait for it.
    let has_gained_first = async || {
        let is_first = |&(shard, partition): &(u32, u32)| shard == partition;
        Ok::<_, Error>(node.shards > 1 && !node.is_sink() && unread(log, node).await?.iter().any(is_first))
    };
    Ok((last.phase != Phase::Done || last.to != node.shards || has_gained_first().await?).then(|| last.next(node)))
}

/// Whether a source has partitions that the shards of `node` were not reading at their last steps.
pub async fn has_unread(log: &dyn Admin, node: &Node) -> Result<bool> {
    let is_current = standing(log, node).await?.is_some_and(|it| it.phase == Phase::Done && it.to == node.shards);
    if !is_current {
        return Ok(false);
    }
    if !node.is_sink() {
        if !unread(log, node).await?.is_empty() {
            return Ok(true);
        }
        let journal = log.stream(&node.journal().name).await?;
        if journal.partitions.iter().take(node.shards as usize).all(|extent| extent.end > Offset(0)) {
            return Ok(false);
        }
    }
    // A sink's entries name only the partitions that have had records, and a shard that has had none has no entry.
    let readers = log.readers(Some(&node.pipeline)).await?;
    let own = readers.iter().filter(|it| it.reader.journal.stream == node.journal().name);
    let reads: Vec<_> = own.flat_map(|it| &it.reader.reads).collect();
    let has_gained = |input: &Input| {
        let known = reads.iter().filter(|of| of.stream == input.stream.name).map(|of| of.partition + 1).max();
        !input.stream.owned && known.is_some_and(|known| known < input.stream.partitions)
    };
    Ok(node.inputs.iter().any(has_gained))
}

/// Each shard with each first partition of a source that it should read, and did not at its last step.
async fn unread(log: &dyn Log, node: &Node) -> Result<Vec<(u32, u32)>> {
    if node.inputs.iter().all(|input| input.stream.owned || input.stream.partitions == 1) {
        return Ok(Vec::new());
    }
    let of_shard = async |shard: u32| {
        let last = Entry::last(log, &node.journal_of(shard)).await?.unwrap_or_default();
        let partitions = node.inputs.iter().filter_map(|input| first_unread(node, input, shard, &last));
        Ok::<_, Error>(partitions.map(|partition| (shard, partition)).collect::<Vec<_>>())
    };
    Ok(try_join_all((0..node.shards).map(of_shard)).await?.concat())
}

/// The first partition that a source has gained for `shard` since the step `last`.
pub(crate) fn first_unread(node: &Node, input: &Input, shard: u32, last: &Entry) -> Option<u32> {
    let reading = last.position().inputs.get(&input.stream.name).filter(|_| !input.stream.owned)?;
    let mut partitions = node.assigned(input, shard).into_iter().map(|(id, _)| id.partition);
    partitions.find(|partition| !reading.places.contains_key(partition))
}

/// Makes a rescale due, unless one is past the point where it can change.
pub async fn ask(log: &dyn Log, node: &Node) -> Result<()> {
    let mut board = Board::claim(log, node).await?;
    let Some(next) = standing(log, node).await?.map(|last| last.next(node)) else { return Ok(()) };
    board.post(&Notice { phase: if next.phase == Phase::Moving { Phase::Moving } else { Phase::Asked }, ..next }).await
}

/// Resolves once no rescale is due.
pub async fn wait(log: &dyn Log, node: &Node) -> Result<()> {
    let mut looks = 0;
    while let Some(Notice { from, .. }) = due(log, node).await? {
        looks += 1;
        if looks == QUIET_LOOKS {
            tracing::warn!(
                "waiting for node `{}` to be rescaled from {from} to {} shards. Its shard 0 does that when it starts \
                 with this file, and so does `stylus rescale`",
                node.name,
                node.shards
            );
        }
        tokio::time::sleep(LOOK_EVERY * if looks > QUIET_LOOKS { 5 } else { 1 }).await;
    }
    Ok(())
}

/// For a shard that has claimed its journal. A rescale that begins later fences it, and one that began earlier is
/// found here.
pub async fn check_none_began(log: &dyn Log, node: &Node) -> Result<()> {
    match last_notice(log, node).await? {
        Some(last) if last.phase != Phase::Done || last.to != node.shards => {
            Err(Error::Failed(format!("a rescale of node `{}` began while this shard was starting", node.name)))
        }
        _ => Ok(()),
    }
}

impl Notice {
    /// The number of shards that hold the node's state; none while that is moving.
    pub fn shards(&self) -> Option<u32> {
        match self.phase {
            Phase::Asked | Phase::Closing => Some(self.from),
            Phase::Moving => None,
            Phase::Done => Some(self.to),
        }
    }

    /// From [`Phase::Moving`] on, the last entry of each old shard of `node`.
    pub async fn last_entries(&self, log: &dyn Log, node: &Node) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for (shard, step) in (0..).zip(&self.steps) {
            let value = log::values(log, &node.journal_of(shard), step.offset(), Offset(step.0)).await?.pop();
            entries.push(value.map(|value| Entry::decode(&value)).transpose()?.unwrap_or_default());
        }
        Ok(entries)
    }

    /// The rescale that comes next on the way to the shards of `node`.
    fn next(self, node: &Node) -> Self {
        let Some(from) = self.shards() else { return self };
        let generation = self.generation + u32::from(self.phase == Phase::Done);
        Self { phase: Phase::Closing, generation, from, to: node.shards, ..Self::default() }
    }
}
