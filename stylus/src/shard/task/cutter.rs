//! Decides what a task's next step reads: all of the tables first, then the other lanes at the pace of event time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stylus_client::batch::Batch;
use stylus_client::protocol::PartitionId;

use super::{Lane, Position, Task};
use crate::journal::{Place, Reading, Step, Watermarks};
use crate::node::{Input, Origin};
use crate::shard::cutter::{Range, Times};
use crate::shard::pacer::{Pacer, Standing};
use crate::{Result, Timestamp, time};

/// A later watermark is no time: it says that the writer will never read anything.
const NEVER: Timestamp = Timestamp(i64::MAX / 2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Tables,
    Streams,
    /// The last step, which reads nothing.
    Drain,
}

/// How far a lane has been cut.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Reached {
    pub(super) position: Position,
    watermarks: Watermarks,
    has_ended: bool,
}

pub(super) struct Cutter {
    task: Task,
    lanes: Vec<Lane>,
    pub(super) reached: Vec<Reached>,
    pacer: Pacer,
    /// The lane that is offered room first, so that none starves.
    turn: usize,
}

impl Cutter {
    pub(super) fn new(task: &Task, lanes: Vec<Lane>, mut reached: Vec<Reached>) -> Self {
        reached.resize_with(lanes.len(), Reached::default);
        let pacer = Pacer::new(lanes.len(), task.budget.lead_bytes());
        Self { task: task.clone(), lanes, reached, pacer, turn: 0 }
    }

    /// A step tells only of the marks and ends that earlier steps reached. So however the engine splits it, no watermark
    /// overtakes a record.
    pub(super) fn cut(&mut self, times: &Times) -> Result<(Step, Vec<Range>, Phase)> {
        let node = self.task.node.clone();
        let open = || self.lanes.iter().zip(&self.reached).filter(|(_, reached)| !reached.has_ended);
        let phase = match open().map(|(lane, _)| node.inputs[lane.input].is_table()).max() {
            Some(true) => Phase::Tables,
            Some(false) => Phase::Streams,
            None => Phase::Drain,
        };
        let reading = |(index, input): (usize, &Input)| {
            let reading = Reading { places: self.places(index), draining: phase == Phase::Drain, ..Reading::default() };
            (input.stream.name.clone(), reading)
        };
        let inputs = node.inputs.iter().enumerate().map(reading).collect();
        let mut ranges = Vec::new();
        for ((input, _, partition), batches) in self.take(phase, times)? {
            let id = PartitionId::new(&node.inputs[input].stream.name, partition);
            // An archive's offsets start again where its log was lost.
            let parts = batches.chunk_by(|one, next| one.end() <= next.offset());
            ranges.extend(parts.map(|batches| Range { input, id: id.clone(), batches: batches.to_vec() }));
        }
        Ok((Step { clock: self.task.clock, inputs, ..Step::default() }, ranges, phase))
    }

    /// Takes a frame from each lane in turn, until the step is full. The batches are by input, lane and partition.
    fn take(&mut self, phase: Phase, times: &Times) -> Result<BTreeMap<(usize, usize, u32), Vec<Batch>>> {
        let (mut bytes, mut records, mut taken) = (0, 0, BTreeMap::<_, Vec<_>>::new());
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            let standings: Vec<_> = (0..self.lanes.len()).map(|lane| self.standing(lane, times)).collect();
            self.pacer.review(&standings);
            for _ in 0..self.lanes.len() {
                if bytes >= self.task.budget.step_bytes() || records >= self.task.budget.step_records() {
                    return Ok(taken);
                }
                self.turn = (self.turn + 1) % self.lanes.len();
                let (lane, reached) = (&mut self.lanes[self.turn], &mut self.reached[self.turn]);
                let waits = phase == Phase::Tables && !self.task.node.inputs[lane.input].is_table();
                if reached.has_ended || waits || self.pacer.is_paused(self.turn) {
                    continue;
                }
                has_moved = true;
                let Some(frame) = (lane.feed)()? else {
                    reached.has_ended = true;
                    continue;
                };
                for (partition, batch) in frame.batches {
                    (bytes, records) = (bytes + batch.bytes(), records + batch.count());
                    self.pacer.took(self.turn, batch.bytes());
                    taken.entry((lane.input, self.turn, partition)).or_default().push(batch);
                }
                reached.position = frame.after;
                frame.watermarks.into_iter().for_each(|watermarks| reached.watermarks = watermarks);
            }
        }
        Ok(taken)
    }

    fn standing(&self, index: usize, times: &Times) -> Standing {
        let (lane, reached) = (&self.lanes[index], &self.reached[index]);
        let input = &self.task.node.inputs[lane.input];
        let time = match (&input.origin, times.get(&input.stream.name)) {
            (Origin::Source(rules), Some(times)) if !input.times.is_empty() => {
                lane.partitions.iter().map(|&partition| time::of_partition(rules, times, partition)).min()
            }
            _ => time::least(input, &reached.watermarks),
        };
        Standing { round: input.round(), time, has_work: !reached.has_ended }
    }

    /// With none, an input from outside holds nothing back. The repartition inputs of other rounds stand before all time
    /// instead, as their watermarks would make the first halves of their operators reject what they are given.
    fn places(&self, index: usize) -> BTreeMap<u32, Place> {
        let input = &self.task.node.inputs[index];
        let lanes: Vec<_> = self.lanes.iter().zip(&self.reached).filter(|(lane, _)| lane.input == index).collect();
        let is_idle = |(lane, reached): &(&Lane, &Reached)| reached.has_ended && !lane.holds;
        if matches!(input.origin, Origin::Source(_) | Origin::Table) {
            let idle =
                lanes.iter().flat_map(|it| it.0.partitions.iter().map(move |&partition| (partition, is_idle(it))));
            return idle.map(|(partition, idle)| (partition, Place { idle, ..Place::default() })).collect();
        }
        if lanes.is_empty() && !input.repartitions() {
            let watermarks = input.times.iter().map(|column| (column.clone(), Timestamp::MAX)).collect();
            return BTreeMap::from([(0, Place { watermarks, ..Place::default() })]);
        }
        // The tasks of several rounds write each partition, so the lanes stand as one place.
        let watermark = |column: &String| {
            let of = |(_, reached): &(&Lane, &Reached)| time::watermark(&reached.watermarks, column);
            let slowest = lanes.iter().filter(|it| !is_idle(it)).map(of).min();
            let furthest = || lanes.iter().map(of).filter(|time| *time < NEVER).max();
            let time = slowest.filter(|time| *time < NEVER).or_else(furthest).or(slowest);
            (column.clone(), time.unwrap_or(Timestamp::MIN))
        };
        let (watermarks, idle) = (input.times.iter().map(watermark).collect(), lanes.iter().all(is_idle));
        BTreeMap::from([(0, Place { watermarks, idle, ..Place::default() })])
    }
}
