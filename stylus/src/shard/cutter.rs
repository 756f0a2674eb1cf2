//! Decides what the next step reads. Pure: intake tells it what has arrived.
//!
//! A drain goes in rounds. Every partition stops at the drain's mark until all have reached it. The
//! inputs from outside the node then drain together, which lets the processor send its last rows to
//! the other shards; each repartition input drains once every shard has done so; and only then do the
//! inputs from outside go on.

use std::sync::Arc;

use stylus_client::batch::Batch;
use stylus_client::protocol::PartitionId;

use super::lane::{Barrier, Lane, Room};
use crate::Timestamp;
use crate::budget::Budget;
use crate::drain::{Drain, DrainNumber};
use crate::journal::{Place, Reading, Step};
use crate::node::{Input, Node, Origin};

/// The batches that a step reads from one partition.
pub(super) struct Range {
    pub(super) input: usize,
    pub(super) id: PartitionId,
    pub(super) batches: Vec<Batch>,
}

/// What is known of the drain that comes next.
pub(super) enum NextDrain {
    /// The drains have not been read yet. Nothing is cut meanwhile, or a step could pass the mark.
    Unknown,
    NotAsked,
    Asked(Drain),
}

pub(super) struct Cutter {
    node: Arc<Node>,
    budget: Budget,
    pub(super) lanes: Vec<Lane>,
    pub(super) next_drain: NextDrain,
    /// For each input, the watermark of the node's other shards when last seen.
    pub(super) borrowed: Vec<Option<Timestamp>>,
    /// For each input, as of the last step.
    readings: Vec<Reading>,
    /// The lane that is offered room first, so that none starves.
    turn: usize,
    /// A shard's first step is taken even if it reads nothing, to publish its watermarks.
    is_new: bool,
}

impl Cutter {
    /// Goes on after `last`, with lanes in the order of the node's inputs.
    pub(super) fn new(node: Arc<Node>, budget: Budget, lanes: Vec<Lane>, last: &Step) -> Self {
        // An input that a changed definition added has missed the drains so far.
        let drained = last.inputs.values().map(|reading| reading.drained).min().unwrap_or_default();
        let reading = |input: &Input| last.inputs.get(&input.stream.name).cloned();
        let readings: Vec<_> = node
            .inputs
            .iter()
            .map(|input| reading(input).unwrap_or(Reading { drained, ..Reading::default() }))
            .collect();
        let borrowed = readings.iter().map(|reading| reading.borrowed).collect();
        let is_new = last.inputs.is_empty();
        Self { node, budget, lanes, next_drain: NextDrain::Unknown, borrowed, readings, turn: 0, is_new }
    }

    /// The drain that the shard has not completed yet.
    pub(super) fn drain_number(&self) -> DrainNumber {
        self.readings.iter().map(|reading| reading.drained).min().unwrap_or_default().next()
    }

    /// Whether `input` is a source whose partitions here are all idle, so that its time must come from
    /// the node's other shards.
    pub(super) fn must_borrow(&self, input: usize) -> bool {
        let places = &self.readings[input].places;
        self.node.shards > 1 && !places.is_empty() && places.values().all(|place| place.idle)
    }

    /// The next step, unless it would change nothing.
    pub(super) fn cut(&mut self, clock: Timestamp) -> Option<(Step, Vec<Range>)> {
        let number = self.drain_number();
        let next_drain = std::mem::replace(&mut self.next_drain, NextDrain::Unknown);
        let drain = match &next_drain {
            NextDrain::Unknown => return None,
            NextDrain::NotAsked => None,
            NextDrain::Asked(drain) => Some(drain),
        };
        let barrier = Barrier { number, drain };
        let ranges = self.take(barrier);
        let readings: Vec<_> = (0..self.readings.len()).map(|input| self.reading(input, barrier)).collect();
        let changed = self.is_new || !ranges.is_empty() || readings.iter().zip(&self.readings).any(is_news);
        (self.readings, self.is_new) = (readings, false);
        if self.drain_number() == number {
            self.next_drain = next_drain;
        }
        let streams = self.node.inputs.iter().map(|input| input.stream.name.clone());
        changed.then(|| (Step { clock, flushed: false, inputs: streams.zip(self.readings.clone()).collect() }, ranges))
    }

    /// Takes a batch from each lane in turn, until the step is full.
    fn take(&mut self, barrier: Barrier<'_>) -> Vec<Range> {
        let mut room = Room { bytes: self.budget.step_bytes(), records: self.budget.step_records() };
        let mut taken = vec![Vec::new(); self.lanes.len()];
        self.lanes.iter_mut().for_each(|lane| lane.place.from = lane.place.to);
        let mut refusals = 0;
        while room.bytes > 0 && room.records > 0 && refusals < self.lanes.len() {
            self.turn = (self.turn + 1) % self.lanes.len();
            match self.lanes[self.turn].take(barrier, &mut room) {
                Some(batch) => {
                    taken[self.turn].push(batch);
                    refusals = 0;
                }
                None => refusals += 1,
            }
        }
        for lane in &mut self.lanes {
            lane.reach_marks(barrier);
            lane.place.idle = lane.is_idle();
        }
        let ranges = self.lanes.iter().zip(taken).filter(|(_, batches)| !batches.is_empty());
        ranges.map(|(lane, batches)| Range { input: lane.input, id: lane.id.clone(), batches }).collect()
    }

    fn reading(&self, input: usize, barrier: Barrier<'_>) -> Reading {
        let inputs = &self.node.inputs;
        let in_round = |lane: &&Lane| inputs[lane.input].round() == inputs[input].round();
        let round_is_over =
            barrier.drain.is_some() && self.lanes.iter().filter(in_round).all(|lane| lane.has_reached(barrier));
        let draining = round_is_over || self.readings[input].drained >= barrier.number;
        let lanes = self.lanes.iter().filter(|lane| lane.input == input);
        Reading {
            places: lanes.map(|lane| (lane.id.partition, lane.place.clone())).collect(),
            borrowed: self.borrowed[input].filter(|_| matches!(inputs[input].origin, Origin::Source(_))),
            drained: if draining { barrier.number } else { self.readings[input].drained },
            draining,
        }
    }
}

/// Whether a reading with no records is worth a step. Merely passing marks that say nothing new is
/// not, or two shards that read each other's journals would never come to rest.
fn is_news((now, before): (&Reading, &Reading)) -> bool {
    let differs = |(partition, place): (&u32, &Place)| {
        before.places.get(partition).is_none_or(|old| old.idle != place.idle || old.watermarks != place.watermarks)
    };
    now.drained != before.drained || now.borrowed != before.borrowed || now.places.iter().any(differs)
}
