//! One round of one shard, run to its end on input that is all there, with no log: the unit of a backfill.
//!
//! A task has a new processor, and gives it only the inputs of its round. Round 0 reads the inputs from outside, and so
//! is the map side: it judges lateness, combines what it can, and sends the rest to the owners of the keys. Round `n`
//! reads what was sent through repartition stream `n`, and so is a reducer. The two halves of a keyed operator share
//! nothing else, which is why they can run at different times and on different machines.
//!
//! Steps are cut from the input alone, never by the clock, so a task that is run again writes the same bytes.

mod cutter;
mod period;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stylus_client::batch::Batch;
use stylus_client::protocol::{Append, PartitionId};
use tokio::runtime::Handle;

use self::cutter::{Cutter, Phase, Reached};
pub(super) use self::period::Decoding;
pub use self::period::Period;
use super::engine::{Cut, Engine};
use crate::budget::Budget;
use crate::error::failed;
use crate::journal::{Entry, Mark, Watermarks};
use crate::node::Node;
use crate::processor::Processor;
use crate::state::State;
use crate::workers::Workers;
use crate::{Offset, Result, Timestamp};

/// What a task is, apart from its input.
#[derive(Clone)]
pub struct Task {
    /// The node.
    pub node: Arc<Node>,
    /// Which of its shards.
    pub shard: u32,
    /// Which of its rounds. Tables are read in every round, and their rejects are written only in the first.
    pub round: u8,
    /// The memory that it may use.
    pub budget: Budget,
    /// Where it decodes.
    pub workers: Workers,
    /// The time of day of all its steps.
    pub clock: Timestamp,
    /// Records of sources that lie outside it give no rows.
    pub period: Option<Period>,
    /// Where its state spills. Nothing must be there yet.
    pub folder: PathBuf,
}

/// Some partitions of one input, which arrive together.
pub struct Lane {
    /// The index of the input among the node's.
    pub input: usize,
    /// The partitions' numbers.
    pub partitions: Vec<u32>,
    /// Once it has ended, its last watermark goes on holding back the input's, as at a drain mark. Otherwise it turns
    /// idle, which frees state sooner and leaves the last watermark higher.
    pub holds: bool,
    /// Its content.
    pub feed: Feed,
}

/// Gives the next frame of a lane, and none at its end. It may block.
pub type Feed = Box<dyn FnMut() -> Result<Option<Frame>> + Send>;

/// The least that a step takes from a lane.
#[derive(Default)]
pub struct Frame {
    /// Each with its partition.
    pub batches: Vec<(u32, Batch)>,
    /// The writer's watermarks after these batches, if that is a node and they have moved.
    pub watermarks: Option<Watermarks>,
    /// Where a new feed would go on.
    pub after: Position,
}

/// A place in a lane. Only its feed knows what it means.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    /// The file.
    pub file: usize,
    /// How far into that.
    pub within: u64,
    /// The next offset of each partition; empty at the start.
    pub offsets: Vec<Offset>,
    /// The stored bytes before it, for showing progress.
    pub bytes: u64,
}

/// Where a task stands between steps. With the state that was saved there, it is enough to go on from.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Point {
    entry: Entry,
    lanes: Vec<Reached>,
}

/// What one step wrote.
pub struct Written<'a> {
    /// Results, rejects and what is for other shards.
    pub appends: Vec<Append>,
    /// Each output after the step, by stream.
    pub marks: &'a BTreeMap<String, Mark>,
    /// The records that it read from outside the node.
    pub records_in: u64,
}

/// A task under way. It must be driven from a thread that has entered a runtime, and may block.
pub struct Running {
    task: Task,
    inputs: Vec<Decoding>,
    cutter: Cutter,
    engine: Engine,
    /// The step after the last, which is decoded meanwhile.
    ahead: Option<(Cut, Phase, Vec<Reached>)>,
    reached: Vec<Reached>,
}

impl Point {
    /// Where the lane at index `lane` goes on.
    pub fn position(&self, lane: usize) -> Position {
        self.lanes.get(lane).map(|lane| lane.position.clone()).unwrap_or_default()
    }
}

impl Task {
    /// Starts at the beginning, or `from` a point and the folder that it was [saved](Running::save) to. The feeds must
    /// stand there too.
    pub fn start(
        self,
        processor: Box<dyn Processor>,
        lanes: Vec<Lane>,
        from: Option<(Point, &Path)>,
    ) -> Result<Running> {
        from.iter().try_for_each(|(_, saved)| restore(saved, &self.folder))?;
        let Point { entry, lanes: reached } = from.map(|(point, _)| point).unwrap_or_default();
        let state = State::open(self.folder.clone(), self.budget)?;
        Ok(Running {
            inputs: self.node.inputs.iter().map(|input| Decoding::new(input, self.period.as_ref())).collect(),
            cutter: Cutter::new(&self, lanes, reached.clone()),
            engine: Engine::alone(&self, processor, state, entry)?,
            task: self,
            ahead: None,
            reached,
        })
    }
}

impl Running {
    /// Takes a step's worth of input, and the further steps that its results need. False once it has drained.
    pub fn advance(&mut self, write: &mut dyn FnMut(Written<'_>) -> Result<()>) -> Result<bool> {
        let (cut, phase, reached) = self.ahead.take().map_or_else(|| self.cut(), Ok)?;
        if phase != Phase::Drain {
            self.ahead = Some(self.cut()?);
        }
        let mut rest = Some(cut);
        loop {
            let last = self.engine.last();
            let pending = last.pending.then(|| Cut::alone(&self.task, &self.inputs, last.step.continued(), Vec::new()));
            let Some(cut) = pending.or_else(|| rest.take()) else { break };
            let (step, pieces) = Handle::current().block_on(cut.decoded())?;
            let (taken, left) = self.engine.take(step, pieces)?;
            rest = left.or(rest);
            if phase != Phase::Tables || self.task.round == 0 {
                let appends = taken.writes.into_iter().flat_map(|write| write.appends).collect();
                write(Written { appends, marks: &self.engine.last().marks, records_in: taken.records_in })?;
            }
        }
        self.reached = reached;
        Ok(phase != Phase::Drain)
    }

    fn cut(&mut self) -> Result<(Cut, Phase, Vec<Reached>)> {
        let (step, ranges, phase) = self.cutter.cut(&self.engine.last().times)?;
        Ok((Cut::alone(&self.task, &self.inputs, step, ranges), phase, self.cutter.reached.clone()))
    }

    /// The [bytes](Position::bytes) that it has taken from all its lanes.
    pub fn bytes(&self) -> u64 {
        self.reached.iter().map(|lane| lane.position.bytes).sum()
    }

    /// Writes the state durably to the new folder `to`.
    pub fn save(&mut self, to: &Path) -> Result<Point> {
        self.engine.snapshot()?.save(to)?;
        fs::create_dir_all(to).map_err(failed("make the folder", to))?;
        Ok(Point { entry: self.engine.last().clone(), lanes: self.reached.clone() })
    }
}

/// The partitions that the task for one `round` of a `shard` may write.
pub fn writes(node: &Node, shard: u32, round: u8) -> Vec<PartitionId> {
    let mut partitions = vec![PartitionId::new(node.rejects().name, shard)];
    for output in &node.outputs {
        let id = |partition: u32| PartitionId::new(&output.stream.name, partition);
        match output.round {
            None => partitions.push(id(shard)),
            Some(its) if its > round => partitions.extend((0..node.shards).map(|to| id(node.route(shard, to)))),
            Some(_) => {}
        }
    }
    partitions
}

/// Makes `to` a copy of the saved state. Tables never change, so they are shared.
fn restore(saved: &Path, to: &Path) -> Result<()> {
    let copy = || {
        for entry in fs::read_dir(saved)? {
            fs::create_dir_all(to)?;
            let entry = entry?;
            let (from, to) = (entry.path(), to.join(entry.file_name()));
            if from.extension().is_none_or(|it| it != "sst") || fs::hard_link(&from, &to).is_err() {
                fs::copy(&from, &to)?;
            }
        }
        std::io::Result::Ok(())
    };
    copy().map_err(failed("restore the state in", saved))
}
