//! Running a node's past again in private, from its checkpoints and journals. Nothing here writes to the log, the
//! store or a shard's folder, so the node may be running.

mod cast;
mod diff;
mod exact;
pub(super) mod past;
mod post;
pub(super) mod rerun;
pub(super) mod steps;
mod tally;

use std::path::PathBuf;

use futures::future::try_join_all;
use past::{Past, Rigour, shown};
use rerun::{Bench, Rerun};
use stylus_client::batch::Batch;
use stylus_client::protocol::{Append, PartitionId};

use super::Shard;
use crate::checkpoint::local::Local;
use crate::node::Node;
use crate::processor::{Held, Processor};
use crate::semantics::Guarantee;
use crate::{Epoch, Error, Offset, Result, Timestamp};

/// A running shard may replace its checkpoints between their listing and their copying. It is looked at this often.
const LOOKS: usize = 3;

/// A place in a node's past.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Point {
    /// As early as can be.
    #[default]
    Start,
    /// The present.
    End,
    /// In each partition of a stream that the node writes.
    Offset(Offset),
    /// The time of day of a step.
    Time(Timestamp),
}

/// Part of a stream that a node writes.
#[derive(Clone, Debug)]
pub struct Stretch {
    /// The stream, as the log names it.
    pub stream: String,
    /// Where it begins.
    pub from: Point,
    /// It ends just before this.
    pub to: Point,
}

/// Makes the node's processor.
pub type Make<'a> = dyn Fn() -> Result<Box<dyn Processor>> + 'a;

/// Private copies of a node's shards.
pub struct Replay<'a> {
    /// The node as it was at first, and after each rescale.
    pub generations: Vec<Generation<'a>>,
    /// An empty folder for their state. On the shards' own disk, checkpoints are linked and need not be copied.
    pub scratch: PathBuf,
}

/// A node between two rescales.
pub struct Generation<'a> {
    /// All its shards, in order.
    pub shards: Vec<Shard>,
    /// Makes a processor for each copy.
    pub processor: Box<Make<'a>>,
}

impl Replay<'_> {
    /// Shows `see` all that each shard held just before `at`, with the shard's number.
    pub async fn state(&self, at: Point, see: &mut dyn FnMut(u32, Held) -> Result<()>) -> Result<()> {
        let generation = self.generation_at(at, None).await?;
        for shard in &self.generations[generation].shards {
            let mut look = 1;
            let rerun = loop {
                let mut past = Past::open(shard).await?.within(generation as u32).await?;
                let (step, listed) =
                    (past.before(at, &shard.node.stream).await?.max(past.rescaled), past.shelf.items.len());
                let copy = async {
                    if step.0 == 0 && at != Point::Start {
                        past.check_kept(step).await?;
                    }
                    Rerun::at(&mut past, step, Rigour::Exact, self.bench(generation, shard)?).await
                };
                match copy.await {
                    Err(Error::Refused(_)) if past.shelf.items.len() < listed && look < LOOKS => look += 1,
                    copy => break copy.map_err(|error| explained(shard, "show the state of", error, None))?,
                }
            };
            if let Some(step) = rerun.differing {
                tracing::warn!(
                    "step {step} gave other output when repeated, so shard {} may hold other state",
                    shard.number
                );
            }
            rerun.engine().show(&mut |held| see(shard.number, held))?;
        }
        Ok(())
    }

    /// The generation that the first shard, which they all have, was in just before `point`. Its offsets are those of
    /// `stream`, or else of the node's results.
    async fn generation_at(&self, point: Point, stream: Option<&str>) -> Result<usize> {
        let Some(shard) = self.generations.last().and_then(|it| it.shards.first()) else {
            return Err(Error::Refused("the node has no shard".into()));
        };
        if self.generations.len() == 1 {
            return Ok(0);
        }
        let past = Past::open(shard).await?;
        let step = past.before(point, stream.unwrap_or(&shard.node.stream)).await?;
        let generation = past.entry(step).await?.entry.scale.generation as usize;
        Ok(generation.min(self.generations.len() - 1))
    }

    async fn pasts(&self, generation: usize, stretch: &Stretch) -> Result<Vec<Past>> {
        pasts(&self.generations[generation].shards, generation as u32, &[stretch.from, stretch.to]).await
    }

    /// Any earlier copy of the shard must have been dropped.
    fn bench(&self, generation: usize, shard: &Shard) -> Result<Bench> {
        let epoch = Epoch::default();
        let local = Local::open(self.scratch.join(shard.number.to_string()), epoch)?;
        Ok(Bench { local, epoch, processor: (self.generations[generation].processor)()? })
    }
}

/// Opens the past of each shard of a `generation`, which is to be searched for `points`.
pub(super) async fn pasts(shards: &[Shard], generation: u32, points: &[Point]) -> Result<Vec<Past>> {
    let mut pasts = Vec::new();
    for shard in shards {
        if shard.node.semantics.output() != Guarantee::ExactlyOnce
            && points.iter().any(|point| matches!(point, Point::Offset(Offset(1..))))
        {
            return Err(Error::Refused(format!(
                "the output of node `{}` is not exactly-once, so an offset does not name a step; give a time",
                shard.node.name
            )));
        }
        pasts.push(Past::open(shard).await?);
    }
    match pasts.first() {
        Some(first) if pasts.iter().all(|past| past.journal.last().0 == 0) => {
            Err(Error::Refused(format!("node `{}` has taken no step on this log", first.shard.node.name)))
        }
        _ => try_join_all(pasts.into_iter().map(|past| past.within(generation))).await,
    }
}

/// Says what a refusal stands in the way of, and what would work.
pub(super) fn explained(shard: &Shard, action: &str, error: Error, earliest: Option<Timestamp>) -> Error {
    let Error::Refused(why) = error else { return error };
    let earliest = earliest.map(|time| format!(". The earliest possible is {}", shown(time))).unwrap_or_default();
    Error::Refused(format!("cannot {action} shard {} of node `{}`: {why}{earliest}", shard.number, shard.node.name))
}

/// The partitions through which a shard gets rows from its node's shards, each with its writer.
pub(super) fn incoming(shard: &Shard) -> Vec<(PartitionId, usize)> {
    lines(&shard.node, |other| shard.node.route(other, shard.number))
}

/// Those through which it sends them, each with its reader.
pub(super) fn outgoing(shard: &Shard) -> Vec<(PartitionId, usize)> {
    lines(&shard.node, |other| shard.node.route(shard.number, other))
}

fn lines(node: &Node, route: impl Fn(u32) -> u32 + Copy) -> Vec<(PartitionId, usize)> {
    let streams = node.inputs.iter().filter(|input| input.repartitions()).map(|input| &input.stream.name);
    let line = move |stream: &String, other: u32| (PartitionId::new(stream, route(other)), other as usize);
    streams.flat_map(|stream| (0..node.shards).map(move |other| line(stream, other))).collect()
}

/// A step's batches for one partition.
fn batches(appends: &[Append], of: &PartitionId) -> Result<Vec<Batch>> {
    let own = appends.iter().filter(|append| append.to == *of);
    own.map(|append| Ok(Batch::new(Offset(0), Timestamp(0), append.batch.clone())?)).collect()
}
