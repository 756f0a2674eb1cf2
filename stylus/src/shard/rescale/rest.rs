//! Brings a node's old shards to rest, so that all there is to move lies in their checkpoints.
//!
//! They run in this process as they always do, but take nothing from outside the node. So they only finish what is
//! pending and receive what they have sent each other. A drain that any of them has begun is completed by all.
//! State on a server is copied to this disk first.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{try_join, try_join_all};
use stylus_client::protocol::Position;
use tokio::sync::watch;

use super::MakeShard;
use crate::checkpoint::stamp::COMMAND_PATIENCE;
use crate::drain::DrainNumber;
use crate::journal::{Entry, Place, StepNumber};
use crate::node::Node;
use crate::rescale::{Board, Notice, first_unread};
use crate::shard::{Owner, Shard, recovery, retry};
use crate::{Error, Offset, Result, log, time};

const LOOK_EVERY: Duration = Duration::from_millis(20);

/// A shard's last entry, with the ends that a log with gaps gave it.
type Tail = (Entry, Option<Vec<Position>>);

/// Fences the old shards, and returns the step at which each is at rest and uploaded.
pub(super) async fn reach(board: &mut Board<'_>, notice: &Notice, make: &MakeShard<'_>) -> Result<Vec<StepNumber>> {
    loop {
        let made = (0..notice.from).map(|number| make(notice.from, number)).collect::<Result<Vec<_>>>()?;
        let (shards, processors): (Vec<_>, Vec<_>) = made.into_iter().unzip();
        let claim = |shard: Shard| Shard { budget: shard.budget.shared(notice.from), ..shard }.claim();
        let mut owners = try_join_all(shards.into_iter().map(claim)).await?;
        board.post(notice).await?;
        let lasts = tails(&owners).await?;
        let readings = lasts.iter().flat_map(|(last, _)| last.step.inputs.values());
        let drain = readings.map(|reading| reading.drained).max().unwrap_or_default();
        for (owner, (last, _)) in owners.iter_mut().zip(&lasts) {
            *owner = owner.made_local(owner.has_state_on_server().await?).await?;
            (owner.shard.node, owner.last_drain) = (Arc::new(as_it_read(&owner.shard, last)), Some(drain));
        }

        let (node, stop) = (&owners[0].shard.node, watch::Sender::new(false));
        let running = owners.iter().zip(processors).map(|(owner, processor)| {
            let mut stop = stop.subscribe();
            async move {
                let mut recovered = recovery::recover(owner, processor).await?;
                recovered.engine = retry::finish(owner, recovered.engine).await?;
                owner.run(recovered, async move { drop(stop.wait_for(|stop| *stop).await) }).await
            }
        });
        let running = try_join_all(running);
        let resting = async {
            while !is_at_rest(node, &tails(&owners).await?, drain) {
                tokio::time::sleep(LOOK_EVERY).await;
            }
            stop.send_replace(true);
            Ok(())
        };
        try_join(running, resting).await?;
        // A shard's first step can come unasked, and may have come too late to be answered.
        let lasts = tails(&owners).await?;
        if is_at_rest(node, &lasts, drain) {
            return try_join_all(owners.iter().zip(lasts).map(|(owner, (last, _))| uploaded(owner, last.number))).await;
        }
    }
}

/// The node without the partitions that its sources have gained for `shard` since its step `last`.
fn as_it_read(shard: &Shard, last: &Entry) -> Node {
    let mut node = Node::clone(&shard.node);
    for input in &mut node.inputs {
        let unread = first_unread(&shard.node, input, shard.number, last);
        input.stream.partitions = unread.unwrap_or(input.stream.partitions);
    }
    node
}

async fn tails(owners: &[Owner]) -> Result<Vec<Tail>> {
    try_join_all(owners.iter().map(tail)).await
}

async fn tail(owner: &Owner) -> Result<Tail> {
    let (log, journal) = (owner.shard.log.as_ref(), &owner.journal);
    let end = log::extent(log, journal).await?.end;
    let batches = log::read(log, journal, Offset(end.0.saturating_sub(1)), end).await?;
    let Some(record) = batches.last().and_then(|batch| batch.records().last()) else { return Ok(Tail::default()) };
    let record = record?;
    Ok((Entry::decode(record.value)?, log::ends(&record)?))
}

/// Whether every shard has completed `drain`, has nothing pending, and has all that the others have sent it. Each
/// further step would have to follow from another, so that stays true although the entries were read at several times.
fn is_at_rest(node: &Node, tails: &[Tail], drain: DrainNumber) -> bool {
    let has_received = |shard: u32, last: &Entry| {
        let inputs = node.inputs.iter().filter(|input| input.repartitions());
        inputs.flat_map(|input| node.assigned(input, shard)).all(|(id, writer)| {
            let Some((sender, ends)) = writer.and_then(|writer| tails.get(writer.partition as usize)) else {
                return false;
            };
            let place = last.position().place(&id).cloned().unwrap_or_else(Place::default);
            let mut sent = sender.marks.get(&id.stream).into_iter().flat_map(|mark| &mark.watermarks);
            place.to >= sender.end(&id, ends.as_deref())
                && sent.all(|(column, sent)| time::watermark(&place.watermarks, column) >= *sent)
        })
    };
    let has_drained = |last: &Entry| last.step.inputs.values().map(|it| it.drained).min().unwrap_or_default() >= drain;
    (0..).zip(tails).all(|(shard, (last, _))| !last.pending && has_drained(last) && has_received(shard, last))
}

/// A shard that stops gives up on a store that fails, and a rescale must not.
async fn uploaded(owner: &Owner, step: StepNumber) -> Result<StepNumber> {
    if step == StepNumber(0) || owner.has_uploaded(step).await? {
        return Ok(step);
    }
    let (number, node) = (owner.shard.number, &owner.shard.node.name);
    Err(Error::Failed(format!(
        "node `{node}` cannot be rescaled until the store takes the checkpoint of shard {number}"
    )))
}

impl Owner {
    /// That of another log does not count, and is left for the shard to refuse.
    pub(super) async fn has_state_on_server(&self) -> Result<bool> {
        let stamp = self.shard.look(COMMAND_PATIENCE).await?.and_then(|look| look.stamp);
        Ok(stamp.is_some_and(|stamp| stamp.manifest.log == self.log_id))
    }

    pub(super) async fn has_uploaded(&self, step: StepNumber) -> Result<bool> {
        Ok(self.remote.list().await?.iter().any(|name| name.log == self.log_id && name.step == step))
    }
}
