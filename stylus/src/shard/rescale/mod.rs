//! Gives a node another number of shards. One process does it all, and any other can take over at any point.
//!
//! | Phase | Done | After a crash |
//! | --- | --- | --- |
//! | closing | The old shards are fenced, run here until they are at [rest], and uploaded. | All of it is done again. |
//! | moving | Every journal gets an [entry] of the new generation, and every new shard an uploaded checkpoint of it, which it [inherit]s. | What is missing is added. |
//!
//! No shard starts meanwhile, so nothing removes the old shards' last uploads. Each phase claims the journals and then
//! posts its notice again. So a process that has been overtaken learns of it before it writes to any of them.

mod entry;
mod inherit;
mod rest;

use std::collections::BTreeMap;

use async_trait::async_trait;
use futures::future::try_join_all;
use stylus_client::protocol::{PartitionId, Reader};

use super::{Owner, Shard, recovery};
use crate::checkpoint::stamp::COMMAND_PATIENCE;
use crate::journal::{Entry, StepNumber};
use crate::log::Admin;
use crate::node::Node;
use crate::processor::Processor;
use crate::rescale::{Board, Notice, Phase, due};
use crate::{Error, Offset, Result};

/// Given a number of shards and the number of one, which may lie beyond them: that shard, and a processor for it.
pub type MakeShard<'a> = dyn Fn(u32, u32) -> Result<(Shard, Box<dyn Processor>)> + 'a;

/// The work of a rescale's phases, for one kind of node. Each claims the journals and then posts `notice` again.
#[async_trait(?Send)]
pub trait Mover {
    /// Fails if the rescale could not begin. It changes no journal.
    async fn check(&self) -> Result<()>;

    /// Fences the old shards, and returns the step at which each is at rest.
    async fn close(&self, board: &mut Board<'_>, notice: &Notice) -> Result<Vec<StepNumber>>;

    /// Takes every journal into the new generation, unless it is there.
    async fn hand_over(&self, board: &mut Board<'_>, notice: &Notice) -> Result<()>;
}

/// For a node with a processor.
struct StateMover<'a> {
    log: &'a dyn Admin,
    node: &'a Node,
    make: &'a MakeShard<'a>,
}

#[async_trait(?Send)]
impl Mover for StateMover<'_> {
    async fn check(&self) -> Result<()> {
        check_rescale(self.log, self.node, self.make).await
    }

    async fn close(&self, board: &mut Board<'_>, notice: &Notice) -> Result<Vec<StepNumber>> {
        rest::reach(board, notice, self.make).await
    }

    async fn hand_over(&self, board: &mut Board<'_>, notice: &Notice) -> Result<()> {
        let shards = make_room(self.log, &|number| Ok((self.make)(notice.to, number)?.0)).await?;
        let owners = try_join_all(shards.into_iter().map(Shard::claim)).await?;
        board.post(notice).await?;
        let entries = write_entries(&owners, notice).await?;
        inherit::all(&owners, &entries, notice, self.make).await
    }
}

/// Carries out whatever rescale is [due] for `node`.
pub async fn rescale(log: &dyn Admin, node: &Node, make: &MakeShard<'_>) -> Result<()> {
    let mover = StateMover { log, node, make };
    rescale_with(log, node, &mover).await.map_err(|error| recovery::with_advice(error, &node.name))
}

/// The same, for any kind of node.
pub async fn rescale_with(log: &dyn Admin, node: &Node, mover: &impl Mover) -> Result<()> {
    while due(log, node).await?.is_some() {
        // One that is going to refuse must not fence the shards that run.
        mover.check().await?;
        let mut board = Board::claim(log, node).await?;
        let Some(mut notice) = due(log, node).await? else { break };
        tracing::info!("rescaling node `{}` from {} to {} shards", node.name, notice.from, notice.to);
        if notice.phase != Phase::Moving {
            board.post(&notice).await?;
            notice.steps = mover.close(&mut board, &notice).await?;
            (notice.phase, notice.ends) = (Phase::Moving, ends(log, node).await?);
            board.post(&notice).await?;
        }
        mover.hand_over(&mut board, &notice).await?;
        for retired in notice.to..log.stream(&node.journal().name).await?.config.partitions {
            log.forget(node.journal_of(retired)).await?;
        }
        board.post(&Notice { phase: Phase::Done, ..notice }).await?;
        tracing::info!("node `{}` now has {} shards", node.name, notice.to);
    }
    Ok(())
}

/// Fails if the rescale that is [due] could not begin. It changes no journal.
pub async fn check_rescale(log: &dyn Admin, node: &Node, make: &MakeShard<'_>) -> Result<()> {
    let Some(notice) = due(log, node).await? else { return Ok(()) };
    check_may_move(node, &notice, make).await?;
    for number in (0..notice.from).filter(|_| notice.phase != Phase::Moving) {
        let shard = make(notice.from, number)?.0;
        shard.prepare().await?;
        recovery::check_may_start(&shard).await?;
    }
    Ok(())
}

/// Fails if the node's state cannot move as `notice` says, or the store is away. It changes nothing.
pub async fn check_may_move(node: &Node, notice: &Notice, make: &MakeShard<'_>) -> Result<()> {
    let (first, mut processor) = make(notice.to, 0)?;
    if notice.phase != Phase::Moving && notice.from != notice.to && processor.heir().is_none() {
        return Err(Error::Refused(format!(
            "the state of node `{}` cannot move between shards. Set `shards = {}` again, or give the node a new name",
            node.name, notice.from
        )));
    }
    first.remote().list().await?;
    first.look(COMMAND_PATIENCE).await?;
    Ok(())
}

/// Where the partitions of the node's results end.
async fn ends(log: &dyn Admin, node: &Node) -> Result<BTreeMap<String, Vec<Offset>>> {
    let mut ends = BTreeMap::new();
    for output in node.outputs.iter().filter(|output| output.round.is_none()) {
        let extents = log.stream(&output.stream.name).await?.partitions;
        ends.insert(output.stream.name.clone(), extents.iter().map(|extent| extent.end).collect());
    }
    Ok(ends)
}

/// Adds the journals and partitions that the new shards lack, and gives a shard for each journal. `make` is given the
/// number of one.
pub async fn make_room(log: &dyn Admin, make: &dyn Fn(u32) -> Result<Shard>) -> Result<Vec<Shard>> {
    let first = make(0)?;
    let had = log.stream(&first.node.journal().name).await?.config.partitions;
    hold_new_partitions(log, &first.node, had).await?;
    let width = log.grow(first.node.journal()).await?.config.partitions;
    first.prepare().await?;
    drop(first);
    let mut shards = (0..width).map(make).collect::<Result<Vec<_>>>()?;
    // Input is held for its new reader before a claim makes the old one let go of it.
    let known = log.readers(Some(&shards[0].node.pipeline)).await?;
    for shard in &mut shards {
        shard.learn_widths().await?;
        let mut reader = shard.node.reader(shard.number);
        let old = known.iter().filter(|it| it.reader.journal == reader.journal).flat_map(|it| &it.reader.needs);
        reader.needs.extend(old.cloned().collect::<Vec<_>>());
        shard.log.register(reader).await?;
    }
    Ok(shards)
}

/// Has retention spare the partitions that are about to be added, for the nodes that will read them. Each shard of those
/// keeps only its own once it finds them.
async fn hold_new_partitions(log: &dyn Admin, node: &Node, had: u32) -> Result<()> {
    if had >= node.shards {
        return Ok(());
    }
    let readers: Vec<_> = log.readers(Some(&node.pipeline)).await?.into_iter().map(|info| info.reader).collect();
    // A relay's reader holds only a source.
    let is_other = |reader: &&Reader| reader.node != node.name && !reader.journal.stream.ends_with(".remote");
    for mut reader in readers.iter().filter(is_other).cloned() {
        let needs: Vec<_> = readers.iter().filter(|it| it.node == reader.node).flat_map(|it| &it.needs).collect();
        let streams = node
            .outputs
            .iter()
            .map(|output| output.stream.name.clone())
            .chain([node.rejects().name, node.journal().name]);
        let read = streams.filter(|stream| needs.iter().any(|id| id.stream == *stream));
        let added: Vec<_> = read.flat_map(|it| (had..node.shards).map(move |at| PartitionId::new(&it, at))).collect();
        if added.iter().any(|id| !reader.needs.contains(id)) {
            reader.needs.extend(added);
            log.register(reader).await?;
        }
    }
    Ok(())
}

/// The entry with which each journal enters the new generation.
async fn write_entries(owners: &[Owner], notice: &Notice) -> Result<Vec<Entry>> {
    let width = owners.len() as u32;
    let mut lasts = Vec::new();
    for owner in owners {
        lasts.push(match owner.last_entry().await? {
            None if owner.shard.number >= notice.from => commit(owner, entry::unborn(owner, width)).await?,
            last => last.unwrap_or_default(),
        });
    }
    let is_new = |entry: &Entry| entry.scale.generation == notice.generation;
    if lasts.iter().all(is_new) {
        return Ok(lasts);
    }
    let olds = notice.last_entries(owners[0].shard.log.as_ref(), &owners[0].shard.node).await?;
    let starts = lasts.iter().map(|last| if is_new(last) { last.number } else { last.number.next() }.offset());
    let handover = entry::Handover { generation: notice.generation, width, olds, starts: starts.collect() };
    for (owner, last) in owners.iter().zip(&mut lasts).filter(|(_, last)| !is_new(last)) {
        let shard = &owner.shard;
        let partitions = try_join_all(shard.node.inputs.iter().map(|input| shard.partitions(input))).await?;
        *last = commit(owner, handover.entry(owner, last, &partitions)).await?;
    }
    Ok(lasts)
}

async fn commit(owner: &Owner, entry: Entry) -> Result<Entry> {
    owner.shard.log.commit(entry.commit(&owner.journal, Vec::new())?).await?;
    Ok(entry)
}
