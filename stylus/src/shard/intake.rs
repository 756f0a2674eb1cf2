//! Fetches ahead of processing, within a byte budget, and hands on a step whenever it would not just wait in a queue.
//! Every partition has a long poll of its own, so one that is slow or empty delays no other.

use std::collections::{BTreeMap, btree_map};
use std::time::Duration;

use futures::future::{BoxFuture, try_join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use stylus_client::limits::BATCH_TARGET_BYTES;
use stylus_client::protocol::{Extent, Fetch, Fetched, PartitionId};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::cutter::{Cutter, NextDrain, Times};
use super::engine::Cut;
use super::lane::Lane;
use super::{Owner, Shard};
use crate::drain::Drain;
use crate::journal::{Entry, Place, Reading, Scale, StepNumber};
use crate::node::{Node, Origin};
use crate::{Offset, Result, Timestamp, log, time};

const LONG_POLL: Duration = Duration::from_secs(20);
/// How often a shard whose partitions are all idle looks at the other shards' watermarks.
const BORROW_EVERY: Duration = Duration::from_secs(1);
/// How often a shard that has arrived at a writer's rescale looks whether the other shards have.
const GATHER_EVERY: Duration = Duration::from_millis(50);
/// A lane whose fetch has taken this long no longer pauses the lanes that are ahead of it.
const STALL: Duration = Duration::from_secs(1);
/// No partition is idle this soon after a start, as its producers may be starting too.
const GRACE: Duration = Duration::from_secs(5);
const MARK_FETCH_BYTES: u32 = 128 << 10;

/// Something to wait for. There is at most one of each under way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Want {
    /// Of a lane.
    Batches(usize),
    /// Of a lane.
    Marks(usize),
    Drain,
    /// For an input.
    Borrowed(usize),
    /// For an input.
    Gathered(usize),
    Registered,
}

enum Arrival {
    /// From the offset given.
    Fetched(Offset, Result<Fetched, stylus_client::Error>),
    Borrowed(Result<Option<Timestamp>>),
    /// At this generation.
    Gathered(Result<u32>),
    Registered(Result<(), stylus_client::Error>),
}

struct Intake<'a> {
    shard: &'a Shard,
    /// With the partitions that its inputs are now known to have.
    node: Node,
    /// The broker has not been told of some of them.
    has_grown: bool,
    cutter: Cutter,
    /// How long the next poll of each lane may wait: no longer than it takes to become idle.
    waits: Vec<Duration>,
    started: Instant,
    /// The lanes that have been fetched up to offsets which a salvage gave up.
    holes: BTreeMap<usize, stylus_client::Error>,
    /// The drain marks before this are lost. The next one stands in for them, so windows close later, never sooner.
    drains_from: Offset,
    /// Each with the time when it was asked for.
    under_way: BTreeMap<Want, Instant>,
    arrivals: FuturesUnordered<BoxFuture<'a, (Want, Arrival)>>,
}

/// Ends at `stop`, or on having cut all that lies before a hole in an input, which it returns. So the shard stops with
/// a checkpoint just there, and a reset skips nothing that can be read.
pub(super) async fn run(
    owner: &Owner,
    last: &Entry,
    times: watch::Receiver<Times>,
    mut acknowledged: watch::Receiver<StepNumber>,
    cuts: mpsc::Sender<Cut>,
    stop: impl Future<Output = ()>,
) -> Result<Option<stylus_client::Error>> {
    let shard = &owner.shard;
    let lanes = lanes(shard, last).await?;
    let waits = vec![Duration::ZERO; lanes.len()];
    let mut cutter = Cutter::new(shard.node.clone(), shard.budget, lanes, last.position());
    cutter.last_drain = owner.last_drain;
    for (input, stream) in shard.sources().await? {
        cutter.learn_stream_number(input, stream.number);
    }
    let (under_way, arrivals) = (BTreeMap::new(), FuturesUnordered::new());
    let (holes, drains_from) = Default::default();
    let (node, has_grown) = (Node::clone(&shard.node), false);
    let mut intake = Intake {
        shard,
        node,
        has_grown,
        cutter,
        waits,
        started: Instant::now(),
        holes,
        drains_from,
        under_way,
        arrivals,
    };
    let mut stop = std::pin::pin!(stop);
    let mut may_cut = false;
    // Set while the log's least time between steps has not passed.
    let mut resting: Option<Instant> = None;
    // Set from a cut until the next commit. A small step that was cut meanwhile would only wait behind that one, and
    // what came after it would wait for both.
    let mut is_committing = false;
    loop {
        let lanes = &intake.cutter.lanes;
        if let Some((_, hole)) = intake.holes.iter().find(|(it, _)| lanes[**it].fetched() == lanes[**it].place.to) {
            return Ok(Some(hole.clone()));
        }
        intake.ask();
        resting = resting.filter(|_| !intake.is_full());
        is_committing &= !intake.has_bulk();
        tokio::select! {
            biased;
            () = &mut stop => return Ok(None),
            Some((want, arrival)) = intake.arrivals.next() => {
                intake.receive(want, arrival)?;
                may_cut = true;
            }
            () = tokio::time::sleep(STALL), if !may_cut && intake.cutter.is_pausing() => may_cut = true,
            () = async { tokio::time::sleep_until(resting.unwrap_or_else(Instant::now)).await }, if resting.is_some() => {
                resting = None;
            }
            _ = acknowledged.changed(), if is_committing => is_committing = false,
            room = cuts.reserve(), if may_cut && resting.is_none() && !is_committing => {
                let Ok(room) = room else { return Ok(None) };
                let held = tokio::select! {
                    biased;
                    () = &mut stop => return Ok(None),
                    held = intake.probe() => held?,
                };
                let cut = intake.cut(&times.borrow());
                may_cut = cut.is_some() || !held.is_empty();
                if let Some(cut) = cut {
                    acknowledged.mark_unchanged();
                    is_committing = true;
                    room.send(cut);
                    resting = Some(shard.log.least_step()).filter(|it| !it.is_zero()).map(|it| Instant::now() + it);
                }
                held.into_iter().try_for_each(|(want, arrival)| intake.receive(want, arrival))?;
            }
        }
    }
}

/// The shard's partitions, each where the journal left it or else at its oldest record; and the others of each node
/// that it reads.
async fn lanes(shard: &Shard, last: &Entry) -> Result<Vec<Lane>> {
    let inputs = try_join_all(shard.node.inputs.iter().map(|input| shard.partitions(input))).await?;
    let mut lanes = Vec::new();
    for (index, partitions) in inputs.into_iter().enumerate() {
        let input = &shard.node.inputs[index];
        let (reading, is_node) = (last.position().inputs.get(&input.stream.name), input.is_node());
        for (id, _, extent) in partitions {
            let place = match last.position().place(&id) {
                Some(place) => place.clone(),
                // The writer has added it since, so all of it is owed.
                None if is_node && reading.is_some() => Place::at_start(extent.map(|_| Extent::default())),
                None => shard.oldest_place(&id, extent).await?,
            };
            let mut lane = lane(shard, index, id.partition, place);
            lane.learn_end(extent.unwrap_or_default().end);
            lanes.push(lane);
        }
        for partition in (0..input.stream.partitions).filter(|it| is_node && it % shard.node.shards != shard.number) {
            let place = reading.and_then(|reading| reading.others.get(&partition));
            lanes.push(lane(shard, index, partition, place.cloned().unwrap_or_default()));
        }
    }
    Ok(lanes)
}

fn lane(shard: &Shard, index: usize, partition: u32, place: Place) -> Lane {
    let (node, input) = (&shard.node, &shard.node.inputs[index]);
    let id = PartitionId::new(&input.stream.name, partition);
    let mut lane = Lane::new(index, id, node.writer(input, partition), input.is_table(), place);
    lane.is_own = !input.is_node() || partition % node.shards == shard.number;
    lane
}

impl<'a> Intake<'a> {
    fn lane_bytes(&self) -> usize {
        let own = self.cutter.lanes.iter().filter(|lane| lane.is_own).count();
        (self.shard.budget.fetch_bytes() / own.max(1)).max(1)
    }

    /// Whether waiting would hold up fetching, or could not make the next step larger.
    fn is_full(&self) -> bool {
        let queued = || self.cutter.lanes.iter().map(Lane::queued_bytes);
        queued().any(|bytes| bytes >= self.lane_bytes()) || queued().sum::<usize>() >= self.shard.budget.step_bytes()
    }

    /// Whether so much waits that it pays to work on it while the last step is being committed.
    fn has_bulk(&self) -> bool {
        self.is_full() || self.cutter.lanes.iter().map(Lane::queued_bytes).sum::<usize>() >= BATCH_TARGET_BYTES
    }

    /// Starts every fetch that there is room for.
    fn ask(&mut self) {
        let lane_bytes = self.lane_bytes();
        let max_bytes = (lane_bytes / 2).clamp(1, 2 << 20) as u32;
        for index in 0..self.cutter.lanes.len() {
            let lane = &self.cutter.lanes[index];
            if !self.under_way.contains_key(&Want::Batches(index))
                && !self.holes.contains_key(&index)
                && let Some(offset) = lane.wants_batches(lane_bytes)
            {
                let fetch = Fetch { from: lane.id.clone(), offset, max_bytes, wait: self.waits[index] };
                self.fetch(Want::Batches(index), fetch);
            }
            let lane = &self.cutter.lanes[index];
            if !self.under_way.contains_key(&Want::Marks(index))
                && let (Some(writer), Some(offset)) = (&lane.writer, lane.wants_marks())
            {
                let fetch = Fetch { from: writer.clone(), offset, max_bytes: MARK_FETCH_BYTES, wait: LONG_POLL };
                self.fetch(Want::Marks(index), fetch);
            }
        }
        if !self.under_way.contains_key(&Want::Drain) && !matches!(self.cutter.next_drain, NextDrain::Asked(_)) {
            let wait = if matches!(self.cutter.next_drain, NextDrain::Unknown) { Duration::ZERO } else { LONG_POLL };
            let (from, offset) = (PartitionId::new(&self.shard.node.drains.name, 0), self.cutter.drain_number().0 - 1);
            self.fetch(Want::Drain, Fetch { from, offset: Offset(offset).max(self.drains_from), max_bytes: 1, wait });
        }
        let shard = self.shard;
        for input in 0..shard.node.inputs.len() {
            if self.cutter.must_borrow(input) {
                self.wait_for(Want::Borrowed(input), borrow(shard, input).map(Arrival::Borrowed));
            }
            if let Some(generation) = self.cutter.must_gather(input) {
                self.wait_for(Want::Gathered(input), gather(shard, input, generation).map(Arrival::Gathered));
            }
        }
        if !self.under_way.contains_key(&Want::Registered) && std::mem::take(&mut self.has_grown) {
            self.wait_for(
                Want::Registered,
                shard.log.register(self.node.reader(shard.number)).map(Arrival::Registered),
            );
        }
    }

    /// Unless that is under way already.
    fn wait_for(&mut self, want: Want, arrival: impl Future<Output = Arrival> + Send + 'a) {
        if let btree_map::Entry::Vacant(place) = self.under_way.entry(want) {
            place.insert(Instant::now());
            self.arrivals.push(Box::pin(arrival.map(move |arrival| (want, arrival))));
        }
    }

    /// Adds a lane for each partition that the writer of `input` has gained.
    fn widen(&mut self, input: usize, width: u32) {
        for partition in self.node.inputs[input].stream.partitions..width {
            self.cutter.add_lane(lane(self.shard, input, partition, Place::default()));
            self.waits.push(Duration::ZERO);
            (self.node.inputs[input].stream.partitions, self.has_grown) = (width, true);
        }
    }

    fn fetch(&mut self, want: Want, fetch: Fetch) {
        let log: &'a dyn log::Log = self.shard.log.as_ref();
        self.wait_for(want, async move { Arrival::Fetched(fetch.offset, log.fetch(fetch).await) });
    }

    /// Learns where the lanes in doubt end. What arrives meanwhile may be newer than the answer, so it is
    /// returned, to be received after the cut.
    async fn probe(&mut self) -> Result<Vec<(Want, Arrival)>> {
        let (shard, doubted, lanes) = (self.shard, self.cutter.in_doubt(), &self.cutter.lanes);
        let of_input = |indices: &[usize]| {
            let stream = &shard.node.inputs[lanes[indices[0]].input].stream.name;
            let partitions: Vec<_> = indices.iter().map(|&index| lanes[index].id.partition).collect();
            async move { shard.log.probe(stream, &partitions).await }
        };
        let probes: Vec<_> = doubted.chunk_by(|&a, &b| lanes[a].input == lanes[b].input).map(of_input).collect();
        let mut probing = std::pin::pin!(try_join_all(probes));
        let mut held = Vec::new();
        let extents = loop {
            // The fetches must be driven, as one of them may be dialling the connection that the probe needs.
            tokio::select! {
                biased;
                extents = &mut probing => break extents?,
                Some(arrival) = self.arrivals.next() => held.push(arrival),
            }
        };
        for (index, extent) in doubted.into_iter().zip(extents.into_iter().flatten()) {
            let lane = &mut self.cutter.lanes[index];
            lane.quiet &= extent.is_some_and(|extent| extent.end <= lane.fetched());
            lane.learn_end(extent.unwrap_or_default().end);
        }
        Ok(held)
    }

    fn cut(&mut self, times: &Times) -> Option<Cut> {
        let now = Instant::now();
        for (index, lane) in self.cutter.lanes.iter_mut().enumerate() {
            lane.is_stalled = self.under_way.get(&Want::Batches(index)).is_some_and(|asked| now - *asked >= STALL);
        }
        let (step, ranges) = self.cutter.cut(self.shard.clock.now(), times)?;
        Some(Cut::start(self.shard, step, ranges))
    }

    fn receive(&mut self, want: Want, arrival: Arrival) -> Result<()> {
        self.under_way.remove(&want);
        match (want, arrival) {
            (Want::Batches(lane), Arrival::Fetched(_, Err(stylus_client::Error::Expired { start, .. })))
                if self.cutter.lanes[lane].place.unplaced =>
            {
                // It stays unplaced until a fetch succeeds, since retention may move the start again.
                let place = &mut self.cutter.lanes[lane].place;
                (place.from, place.to) = (start, start);
            }
            (want, Arrival::Fetched(_, Err(lost @ stylus_client::Error::Lost { end, .. }))) => match want {
                Want::Batches(lane) => drop(self.holes.insert(lane, lost)),
                Want::Marks(lane) => self.cutter.lanes[lane].skip_marks(end),
                _ => self.drains_from = end,
            },
            (Want::Batches(lane), Arrival::Fetched(offset, fetched)) => self.receive_batches(lane, offset, fetched?),
            (Want::Marks(lane), Arrival::Fetched(_, Err(stylus_client::Error::Expired { start, .. }))) => {
                self.cutter.lanes[lane].skip_marks(start);
            }
            (Want::Marks(lane), Arrival::Fetched(_, fetched)) => {
                let fetched = fetched?;
                self.cutter.lanes[lane].learn_marks_end(fetched.end);
                for batch in fetched.batches {
                    for record in batch.records() {
                        let record = record?;
                        let (mut entry, ends) = (Entry::decode(record.value)?, log::ends(&record)?);
                        match self.cutter.lanes[lane].input {
                            input if self.node.inputs[input].is_node() => self.widen(input, entry.scale.width),
                            // The node's own shards are all of one generation.
                            _ => entry.scale = Scale::default(),
                        }
                        self.cutter.lanes[lane].add_mark(record.offset, entry, ends);
                    }
                }
            }
            (Want::Drain, Arrival::Fetched(_, fetched)) => {
                self.cutter.next_drain = match fetched?.batches.first().and_then(|batch| batch.records().next()) {
                    Some(record) => NextDrain::Asked(Drain::decode(record?.value)?),
                    None => NextDrain::NotAsked,
                };
            }
            (Want::Borrowed(input), Arrival::Borrowed(watermark)) => self.cutter.borrowed[input] = watermark?,
            (Want::Gathered(input), Arrival::Gathered(generation)) => self.cutter.gathered[input] = generation?,
            (_, Arrival::Registered(outcome)) => outcome?,
            _ => {}
        }
        Ok(())
    }

    fn receive_batches(&mut self, index: usize, offset: Offset, fetched: Fetched) {
        let lane = &mut self.cutter.lanes[index];
        let input = &self.shard.node.inputs[lane.input];
        self.waits[index] = LONG_POLL;
        lane.place.unplaced = false;
        lane.learn_end(fetched.end);
        if let Origin::Source(rules) = &input.origin
            && !input.times.is_empty()
        {
            let at_end = fetched.batches.last().map_or(offset, |batch| batch.end()) >= lane.end();
            let left = until_idle(rules.idle, fetched.quiet, self.started.elapsed());
            lane.quiet = at_end && left.is_zero();
            if !lane.quiet {
                self.waits[index] = left.min(LONG_POLL);
            }
        }
        lane.add_batches(fetched.batches);
    }
}

/// How much longer a partition must stay `quiet`, in a shard that has been `running` for so long.
fn until_idle(idle: Duration, quiet: Duration, running: Duration) -> Duration {
    idle.saturating_sub(quiet).max(idle.min(GRACE).saturating_sub(running))
}

/// The watermark in a source of the node's slowest other shard that is not idle; if all are, of the furthest.
async fn borrow(shard: &Shard, input: usize) -> Result<Option<Timestamp>> {
    tokio::time::sleep(BORROW_EVERY).await;
    let input = &shard.node.inputs[input];
    let (mut busy, mut idle) = (Vec::new(), Vec::new());
    // Shards past the source's last partition have none of it, and their watermark means nothing.
    for other in (0..shard.node.shards.min(input.stream.partitions)).filter(|&other| other != shard.number) {
        let entry = Entry::last(shard.log.as_ref(), &shard.node.journal_of(other)).await?.unwrap_or_default();
        let times = entry.times.get(&input.stream.name).zip(input.times.first());
        let is_idle = entry.step.inputs.get(&input.stream.name).is_some_and(Reading::is_idle);
        let watermark = times.map_or(Timestamp::MIN, |(it, time)| time::watermark(&it.watermarks, time));
        (if is_idle { &mut idle } else { &mut busy }).push(watermark);
    }
    Ok(busy.into_iter().min().or(idle.into_iter().max()))
}

/// Waits until the node's other shards have read all that the writer of `input` wrote before `generation`.
async fn gather(shard: &Shard, input: usize, generation: u32) -> Result<u32> {
    let stream = &shard.node.inputs[input].stream.name;
    let has_arrived = |last: Entry| last.step.inputs.get(stream).is_some_and(|it| it.arrived >= generation);
    for other in (0..shard.node.shards).filter(|&other| other != shard.number) {
        while !Entry::last(shard.log.as_ref(), &shard.node.journal_of(other)).await?.is_some_and(has_arrived) {
            tokio::time::sleep(GATHER_EVERY).await;
        }
    }
    Ok(generation)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_shard_gives_a_long_quiet_partition_a_grace() {
        let left = |seconds: [u64; 3]| {
            let [idle, quiet, running] = seconds.map(Duration::from_secs);
            until_idle(idle, quiet, running).as_secs()
        };
        assert_eq!([[60, 900, 1], [2, 900, 1], [60, 900, 5], [60, 10, 5]].map(left), [4, 1, 0, 50]);
    }
}
