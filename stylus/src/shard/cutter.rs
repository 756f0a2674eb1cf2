//! Decides what the next step reads. Pure: intake tells it what has arrived.
//!
//! A drain goes in rounds. Every partition stops at the drain's mark until all have reached it. The
//! inputs from outside the node then drain together, which lets the processor send its last rows to
//! the other shards; each repartition input drains once every shard has done so; and only then do the
//! inputs from outside go on.
//!
//! The rescale of a node that is read is a border too. Each partition stops at it until all have reached it, in
//! every shard. So a key's results are read in order although they change partition, and watermarks from before
//! and after are never mixed.

use std::collections::BTreeMap;
use std::sync::Arc;

use stylus_client::batch::Batch;
use stylus_client::protocol::PartitionId;

use super::gate::Gate;
use super::lane::{Barrier, Lane, Room};
use super::pacer::{Pacer, Standing};
use crate::budget::Budget;
use crate::drain::{Drain, DrainNumber};
use crate::journal::{InputTimes, Place, Reading, Step};
use crate::node::{Input, Node, Origin};
use crate::{Timestamp, time};

/// A shard with nothing to read notes its place in a writer's journal this often, to have less to read at a restart.
const MARKS_PER_NOTE: u64 = 4096;

/// Event time in each input, by stream, after the last step that has been processed.
pub(super) type Times = BTreeMap<String, InputTimes>;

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
    /// For each input, the generation of its writer at which all the node's shards are known to have arrived.
    pub(super) gathered: Vec<u32>,
    /// Before a rescale: once this drain is complete, nothing more is taken from outside the node.
    pub(super) last_drain: Option<DrainNumber>,
    /// For each input, as of the last step.
    readings: Vec<Reading>,
    gate: Gate,
    pacer: Pacer,
    /// The lane that is offered room first, so that none starves.
    turn: usize,
    /// A new shard with no partition of some input takes a step that reads nothing, to publish its watermarks.
    is_new: bool,
}

impl Cutter {
    /// Goes on after `last`, with lanes in the order of the node's inputs.
    pub(super) fn new(node: Arc<Node>, budget: Budget, lanes: Vec<Lane>, last: &Step) -> Self {
        // An input that a changed definition added has missed the drains so far.
        let drained = last.inputs.values().map(|reading| reading.drained).min().unwrap_or_default();
        let reading = |input: &Input| last.inputs.get(&input.stream.name).cloned();
        let unread = |input: usize| {
            let places = lanes.iter().filter(|lane| lane.input == input && lane.is_own && last.inputs.is_empty());
            let places = places.map(|lane| (lane.id.partition, lane.place.clone())).collect();
            Reading { drained, places, ..Reading::default() }
        };
        let readings: Vec<_> =
            node.inputs.iter().enumerate().map(|(at, input)| reading(input).unwrap_or_else(|| unread(at))).collect();
        let borrowed = readings.iter().map(|reading| reading.borrowed).collect();
        let is_new = last.inputs.is_empty() && readings.iter().any(|reading| reading.places.is_empty());
        Self {
            gate: Gate::new(&lanes),
            pacer: pacer(&lanes, budget),
            gathered: vec![0; readings.len()],
            last_drain: None,
            next_drain: NextDrain::Unknown,
            turn: 0,
            node,
            budget,
            lanes,
            borrowed,
            readings,
            is_new,
        }
    }

    pub(super) fn add_lane(&mut self, lane: Lane) {
        self.lanes.push(lane);
        (self.gate, self.pacer) = (Gate::new(&self.lanes), pacer(&self.lanes, self.budget));
    }

    /// Whether `input` is no longer read, as the node is about to be rescaled.
    pub(super) fn is_closed(&self, input: usize) -> bool {
        self.last_drain.is_some_and(|last| self.drain_number() > last) && !self.node.inputs[input].repartitions()
    }

    /// The next generation of the writer of `input`, if every lane is waiting to enter one.
    fn awaited(&self, input: usize) -> Option<u32> {
        self.lanes.iter().filter(|lane| lane.input == input).map(Lane::awaited).min().flatten()
    }

    /// The same, while the node's other shards may not have arrived there.
    pub(super) fn must_gather(&self, input: usize) -> Option<u32> {
        self.awaited(input).filter(|generation| self.node.shards > 1 && *generation > self.gathered[input])
    }

    /// Lets every input that can enter its writer's next generation do so. True if one did.
    fn cross(&mut self) -> bool {
        let mut has_crossed = false;
        for input in 0..self.readings.len() {
            let is_free = !self.is_closed(input) && self.must_gather(input).is_none();
            let Some(generation) = self.awaited(input).filter(|_| is_free) else { continue };
            let lanes = self.lanes.iter_mut().filter(|lane| lane.input == input);
            lanes.filter(|lane| lane.awaited() == Some(generation)).for_each(Lane::pass_mark);
            self.readings[input].arrived = self.readings[input].arrived.max(generation);
            has_crossed = true;
        }
        has_crossed
    }

    pub(super) fn learn_stream_number(&mut self, input: usize, number: Option<u32>) {
        self.readings[input].stream_number = number;
    }

    /// The drain that the shard has not completed yet.
    pub(super) fn drain_number(&self) -> DrainNumber {
        self.readings.iter().map(|reading| reading.drained).min().unwrap_or_default().next()
    }

    /// Whether `input` is a source whose partitions here are all idle, so that its time must come from
    /// the node's other shards.
    pub(super) fn must_borrow(&self, input: usize) -> bool {
        self.node.shards > 1 && self.readings[input].is_idle() && self.last_drain.is_none()
    }

    /// Whether records are being held back for a lane that is behind.
    pub(super) fn is_pausing(&self) -> bool {
        (0..self.lanes.len()).any(|lane| self.pacer.is_paused(lane))
    }

    /// The lanes whose ends the next cut depends on. Partitions are fetched separately, so one that looks
    /// quiet or complete may have records that are older than those which have arrived from another.
    pub(super) fn in_doubt(&self) -> Vec<usize> {
        let needs_tables = self.gate.needs_goal(&self.lanes);
        let lanes = self.lanes.iter().enumerate();
        lanes.filter(|(_, lane)| lane.quiet || (lane.is_table && needs_tables)).map(|(index, _)| index).collect()
    }

    /// The next step, unless it would change nothing. The lanes [in doubt](Self::in_doubt) must have been
    /// probed since the last arrival.
    pub(super) fn cut(&mut self, clock: Timestamp, times: &Times) -> Option<(Step, Vec<Range>)> {
        let number = self.drain_number();
        let next_drain = std::mem::replace(&mut self.next_drain, NextDrain::Unknown);
        let drain = match &next_drain {
            NextDrain::Unknown => return None,
            NextDrain::NotAsked => None,
            NextDrain::Asked(drain) => Some(drain).filter(|_| self.last_drain.is_none_or(|last| number <= last)),
        };
        let barrier = Barrier { number, drain };
        self.lanes.iter_mut().for_each(|lane| lane.place.from = lane.place.to);
        let is_open: Vec<_> = (0..self.readings.len()).map(|input| !self.is_closed(input)).collect();
        self.lanes.iter_mut().filter(|lane| is_open[lane.input]).for_each(|lane| lane.reach_marks(barrier));
        // That is a step of its own, which cannot be split or taken back in part.
        let has_crossed = self.cross();
        let ranges = if has_crossed { Vec::new() } else { self.take(barrier, times, &is_open) };
        let readings: Vec<_> = (0..self.readings.len()).map(|input| self.reading(input, barrier)).collect();
        let mut news = self.node.inputs.iter().zip(readings.iter().zip(&self.readings));
        let changed = self.is_new || has_crossed || !ranges.is_empty() || news.any(is_news);
        (self.readings, self.is_new) = (readings, false);
        if self.drain_number() == number {
            self.next_drain = next_drain;
        }
        let streams = self.node.inputs.iter().map(|input| input.stream.name.clone());
        changed
            .then(|| (Step { clock, inputs: streams.zip(self.readings.clone()).collect(), ..Step::default() }, ranges))
    }

    /// Takes a batch from each lane in turn, until the step is full. The ranges are in the order of the
    /// inputs, so those of tables come first.
    fn take(&mut self, barrier: Barrier<'_>, times: &Times, is_open: &[bool]) -> Vec<Range> {
        let limit = self.budget.step_limit();
        let mut room = Room { bytes: limit.bytes, records: limit.records };
        let mut taken = vec![Vec::new(); self.lanes.len()];
        self.gate.set_goal(&self.lanes);
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            self.lanes.iter_mut().filter(|lane| is_open[lane.input]).for_each(|lane| lane.reach_marks(barrier));
            let standings: Vec<_> = self.lanes.iter().map(|lane| self.standing(lane, barrier, times)).collect();
            self.pacer.review(&standings);
            self.gate.review(&self.lanes);
            for _ in 0..self.lanes.len() {
                if room.bytes == 0 || room.records == 0 {
                    break;
                }
                self.turn = (self.turn + 1) % self.lanes.len();
                let lane = &mut self.lanes[self.turn];
                if is_open[lane.input]
                    && self.gate.admits(self.turn, lane)
                    && !self.pacer.is_paused(self.turn)
                    && let Some(batch) = lane.take(barrier, &mut room)
                {
                    self.pacer.took(self.turn, batch.bytes());
                    taken[self.turn].push(batch);
                    has_moved = true;
                }
            }
        }
        self.lanes.iter_mut().filter(|lane| is_open[lane.input]).for_each(|lane| lane.place.idle = lane.is_idle());
        let ranges = self.lanes.iter().zip(taken).filter(|(_, batches)| !batches.is_empty());
        let mut ranges: Vec<_> =
            ranges.map(|(lane, batches)| Range { input: lane.input, id: lane.id.clone(), batches }).collect();
        // As a repeat has them. Lanes that were added while running come last.
        ranges.sort_by_key(|range| (range.input, range.id.partition));
        ranges
    }

    fn standing(&self, lane: &Lane, barrier: Barrier<'_>, times: &Times) -> Standing {
        let input = &self.node.inputs[lane.input];
        let time = match (&input.origin, times.get(&input.stream.name)) {
            (Origin::Source(rules), Some(times)) if !input.times.is_empty() => {
                Some(time::of_partition(rules, times, lane.id.partition))
            }
            _ => time::least(input, &lane.place.watermarks),
        };
        Standing { round: input.round(), time: time.filter(|_| lane.is_own), has_work: lane.has_work(barrier) }
    }

    fn reading(&self, input: usize, barrier: Barrier<'_>) -> Reading {
        let inputs = &self.node.inputs;
        let in_round = |lane: &&Lane| inputs[lane.input].round() == inputs[input].round();
        let round_is_over =
            barrier.drain.is_some() && self.lanes.iter().filter(in_round).all(|lane| lane.has_reached(barrier));
        let draining = round_is_over || self.readings[input].drained >= barrier.number;
        let places = |is_own: bool| {
            let lanes = self.lanes.iter().filter(|lane| lane.input == input && lane.is_own == is_own);
            lanes.map(|lane| (lane.id.partition, lane.place.clone())).collect()
        };
        let arrived = self.awaited(input).filter(|_| !self.is_closed(input)).unwrap_or(0);
        Reading {
            places: places(true),
            others: places(false),
            arrived: arrived.max(self.readings[input].arrived),
            borrowed: self.borrowed[input].filter(|_| matches!(inputs[input].origin, Origin::Source(_))),
            drained: if draining { barrier.number } else { self.readings[input].drained },
            draining,
            stream_number: self.readings[input].stream_number,
        }
    }
}

/// The lanes that have records share the lead.
fn pacer(lanes: &[Lane], budget: Budget) -> Pacer {
    let own = lanes.iter().filter(|lane| lane.is_own).count().max(1);
    Pacer::new(lanes.len(), budget.lead_bytes() * lanes.len() / own)
}

/// Whether a reading with no records is worth a step. Merely passing marks that say nothing new is
/// not, or two shards that read each other's journals would never come to rest.
fn is_news((input, (now, before)): (&Input, (&Reading, &Reading))) -> bool {
    let differs = |(partition, place): (&u32, &Place)| {
        before.places.get(partition).is_none_or(|old| old.idle != place.idle || old.watermarks != place.watermarks)
    };
    let notes = |it: &Reading| it.others.values().map(|place| place.next_mark.0 / MARKS_PER_NOTE).sum::<u64>();
    (now.drained, now.borrowed, now.arrived) != (before.drained, before.borrowed, before.arrived)
        || now.places.iter().any(differs)
        || input.times.iter().any(|column| now.marked(column) != before.marked(column))
        || notes(now) != notes(before)
}
