//! Gives a sink another number of shards. It has no state, so only its positions move.
//!
//! Each old shard first opens its destination, which completes a step that was prepared and fences a copy that holds
//! its row in a database. From then on the journals say just what has been delivered.

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{pending, try_join_all};
use stylus::Result;
use stylus::journal::{Scale, StepNumber};
use stylus::log::Admin;
use stylus::node::Node;
use stylus::rescale::{self, Board, Notice, Phase};
use stylus::shard::claimed::Claimed;
use stylus::shard::{Mover, Shard, make_room};

use super::standing::{Standing, delivered};
use super::{with_advice, work};
use crate::{Positions, Rejects, Sink};

/// The work of rescaling a sink.
pub struct Rescale<'a> {
    /// The pipeline's log.
    pub log: &'a dyn Admin,
    /// With the shards that it is to have.
    pub node: &'a Node,
    /// Where it delivers.
    pub sink: &'a dyn Sink,
    /// Given a number of shards and the number of one, which may lie beyond them: that shard.
    pub make: &'a dyn Fn(u32, u32) -> Result<Shard>,
}

#[async_trait(?Send)]
impl Mover for Rescale<'_> {
    async fn check(&self) -> Result<()> {
        let due = rescale::due(self.log, self.node).await?;
        let from = due.filter(|notice| notice.phase != Phase::Moving).map_or(0, |notice| notice.from);
        for number in 0..from {
            Claimed::check(&(self.make)(from, number)?, false).await?;
        }
        Ok(())
    }

    async fn close(&self, board: &mut Board<'_>, notice: &Notice) -> Result<Vec<StepNumber>> {
        let shards = (0..notice.from).map(|number| (self.make)(notice.from, number)).collect::<Result<Vec<_>>>()?;
        let mut steps = Vec::new();
        for mut standing in claim(&shards, board, notice).await? {
            let closed = work(&mut standing, self.sink, pending().boxed().shared(), true).await;
            closed.map_err(|error| with_advice(error, &self.node.name))?;
            // The last entry may still have the offsets of a stream that has been replaced.
            standing.advance(standing.at.clone(), (0, 0), Rejects::default()).await?;
            steps.push(standing.journal.last().number);
        }
        Ok(steps)
    }

    async fn hand_over(&self, board: &mut Board<'_>, notice: &Notice) -> Result<()> {
        let shards = make_room(self.log, &|number| (self.make)(notice.to, number)).await?;
        let standings = claim(&shards, board, notice).await?;
        let olds = notice.last_entries(self.log, self.node).await?;
        let all: Positions = olds.iter().flat_map(delivered).collect();
        let drained = olds.iter().map(|old| old.drained(&self.node.stream)).min().unwrap_or_default();
        let (generation, width) = (notice.generation, shards.len() as u32);
        for (number, mut standing) in (0..).zip(standings) {
            if standing.journal.last().scale.generation == generation {
                continue;
            }
            if notice.from != notice.to {
                standing.at = standing.reads.iter().filter_map(|of| Some((of.clone(), *all.get(of)?))).collect();
                // A destination that keeps positions has them under the old shards, and would ask for all again.
                (standing.note.floor, standing.drained) = (standing.at.clone(), drained);
            }
            standing.enter(Scale { generation, width, is_retired: number >= notice.to }).await?;
        }
        Ok(())
    }
}

async fn claim(shards: &[Shard], board: &mut Board<'_>, notice: &Notice) -> Result<Vec<Standing>> {
    let standings = try_join_all(shards.iter().map(|shard| Standing::claim(shard, false))).await?;
    board.post(notice).await.map(|()| standings)
}
