//! The entries with which a node's journals enter a new generation. Pure.
//!
//! Positions and event time go with their partitions. A watermark over several partitions becomes the least that any
//! old shard had, which is also the most that any reader has taken on.

use stylus_client::protocol::{Extent, PartitionId};

use crate::drain::DrainNumber;
use crate::journal::{Entry, InputTimes, Jump, Place, Reading, Scale, Step, Watermarks};
use crate::node::{Input, Origin};
use crate::shard::{Owner, Shard};
use crate::{Offset, time};

/// A new shard's partitions of one input, each with its writer's journal and its extent.
type Partitions = Vec<(PartitionId, Option<PartitionId>, Option<Extent>)>;

pub(super) struct Handover {
    pub(super) generation: u32,
    /// The number of journals.
    pub(super) width: u32,
    /// The last entry of each old shard.
    pub(super) olds: Vec<Entry>,
    /// For each journal, where its entry of the new generation lies.
    pub(super) starts: Vec<Offset>,
}

/// The first entry of a journal that a rescale adds. It tells a reader of earlier generations not to wait for it.
pub(super) fn unborn(owner: &Owner, width: u32) -> Entry {
    let step = Step { clock: owner.shard.clock.now(), ..Step::default() };
    let entry = Entry::default().next(&owner.shard.node, owner.claim.epoch, step);
    Entry { scale: Scale { generation: 0, width, is_retired: true }, base: entry.number, ..entry }
}

impl Handover {
    /// The entry that follows `before` in the journal of `owner`. `partitions` are by input.
    pub(super) fn entry(&self, owner: &Owner, before: &Entry, partitions: &[Partitions]) -> Entry {
        let (shard, node) = (&owner.shard, &owner.shard.node);
        let is_retired = shard.number >= node.shards;
        let step = Step { clock: shard.clock.now(), flushed: true, ..Step::default() };
        let mut entry = before.next(node, owner.claim.epoch, step);
        for (input, partitions) in node.inputs.iter().zip(partitions).filter(|_| !is_retired) {
            let reading = self.reading(shard, input, partitions);
            entry.times.insert(input.stream.name.clone(), self.times(input, &reading));
            entry.step.inputs.insert(input.stream.name.clone(), reading);
        }
        node.outputs.iter().for_each(|output| _ = entry.marks.entry(output.stream.name.clone()).or_default());
        // The shard's first step, which is pending, publishes its watermarks.
        for mark in entry.marks.values_mut() {
            (mark.watermarks, mark.drained) = (Watermarks::new(), self.drained());
        }
        let scale = Scale { generation: self.generation, width: self.width, is_retired };
        Entry { base: entry.number, pending: !is_retired, jump: Some(Jump::Rescale), scale, ..entry }
    }

    /// At rest, all the old shards have completed the same drains.
    fn drained(&self) -> DrainNumber {
        let readings = self.olds.iter().flat_map(|old| old.step.inputs.values());
        readings.map(|reading| reading.drained).max().unwrap_or_default()
    }

    /// The old shard that read a partition. Each had a whole table, and the state of the first is the one inherited.
    fn reader(&self, input: &Input, partition: u32) -> &Entry {
        &self.olds[if input.is_table() { 0 } else { partition as usize % self.olds.len() }]
    }

    fn readings<'a>(&'a self, input: &'a Input) -> impl Iterator<Item = &'a Reading> {
        self.olds.iter().filter_map(|old| old.position().inputs.get(&input.stream.name))
    }

    fn reading(&self, shard: &Shard, input: &Input, partitions: &Partitions) -> Reading {
        let drained = self.drained();
        let stream_number = self.readings(input).find_map(|reading| reading.stream_number);
        let mut reading = Reading { drained, stream_number, ..Reading::default() };
        // Some of the old shards may have entered the writer's next generation, and others not yet.
        let entered = |it: &Reading| it.places.values().chain(it.others.values()).map(|it| it.generation).max();
        reading.arrived = self.readings(input).filter_map(entered).min().unwrap_or(0);
        for (id, writer, extent) in partitions {
            let place = match (&input.origin, writer) {
                (Origin::Repartition { .. }, Some(writer)) => {
                    let (end, next_mark) = (extent.unwrap_or_default().end, self.starts[writer.partition as usize]);
                    Place { from: end, to: end, next_mark, drained, ..Place::default() }
                }
                _ => self.place(input, id.partition, *extent, reading.arrived),
            };
            reading.places.insert(id.partition, place);
        }
        let is_other = |partition: &u32| input.is_node() && partition % shard.node.shards != shard.number;
        for partition in (0..input.stream.partitions).filter(is_other) {
            let place = self.place(input, partition, Some(Extent::default()), reading.arrived);
            reading.others.insert(partition, Place { from: Offset(0), to: Offset(0), ..place });
        }
        reading
    }

    /// Where its old reader left a partition, but no further than the `generation` of its writer.
    fn place(&self, input: &Input, partition: u32, extent: Option<Extent>, generation: u32) -> Place {
        let Some(reading) = self.reader(input, partition).position().inputs.get(&input.stream.name) else {
            return Place::at_start(extent);
        };
        // If it has been added since, all of it is owed.
        let old = reading
            .places
            .get(&partition)
            .cloned()
            .unwrap_or_else(|| Place::at_start(extent.map(|_| Extent::default())));
        let place = Place { from: old.to, idle: false, ..old };
        if place.generation <= generation {
            return place;
        }
        // Its last mark is read again, and is then the border at which it waits for the others.
        let next_mark = Offset(place.next_mark.0.saturating_sub(1));
        Place { next_mark, generation, watermarks: Watermarks::new(), is_retired: false, ..place }
    }

    fn times<'a>(&'a self, input: &Input, reading: &Reading) -> InputTimes {
        let mut times = InputTimes::default();
        let of = |old: &'a Entry| old.times.get(&input.stream.name).filter(|_| !input.repartitions());
        for &partition in reading.places.keys() {
            let Some(old) = of(self.reader(input, partition)) else { continue };
            times.greatest.extend(old.greatest.get(&partition).map(|greatest| (partition, *greatest)));
            times.estimates.extend(old.estimates.get(&partition).map(|estimate| (partition, estimate.clone())));
        }
        for column in &input.times {
            let reached = self.olds.iter().map(|old| of(old).map(|it| time::watermark(&it.watermarks, column)));
            times.watermarks.extend(reached.min().flatten().map(|least| (column.clone(), least)));
        }
        times
    }
}
