//! Fetches ahead of processing, within a byte budget, and hands on a step whenever there is room.
//! Every partition has a long poll of its own, so one that is slow or empty delays no other.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use stylus_client::protocol::{Fetch, Fetched, PartitionId};
use tokio::sync::mpsc;

use super::cutter::{Cutter, NextDrain};
use super::engine::Cut;
use super::lane::Lane;
use super::{Owner, Shard};
use crate::drain::Drain;
use crate::journal::{Entry, Place};
use crate::node::Origin;
use crate::{Offset, Result, Timestamp, log, time};

const LONG_POLL: Duration = Duration::from_secs(20);
/// How often a shard whose partitions are all idle looks at the other shards' watermarks.
const BORROW_EVERY: Duration = Duration::from_secs(1);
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
}

enum Arrival {
    /// From the offset given.
    Fetched(Offset, Result<Fetched, stylus_client::Error>),
    Borrowed(Result<Option<Timestamp>>),
}

struct Intake<'a> {
    shard: &'a Shard,
    cutter: Cutter,
    /// How long the next poll of each lane may wait: no longer than it takes to become idle.
    waits: Vec<Duration>,
    under_way: BTreeSet<Want>,
    arrivals: FuturesUnordered<BoxFuture<'a, (Want, Arrival)>>,
}

pub(super) async fn run(
    owner: &Owner,
    last: &Entry,
    cuts: mpsc::Sender<Cut>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let shard = &owner.shard;
    let lanes = lanes(shard, last).await?;
    let waits = vec![Duration::ZERO; lanes.len()];
    let cutter = Cutter::new(shard.node.clone(), shard.budget, lanes, &last.step);
    let mut intake = Intake { shard, cutter, waits, under_way: BTreeSet::new(), arrivals: FuturesUnordered::new() };
    let mut stop = std::pin::pin!(stop);
    let mut may_cut = false;
    loop {
        intake.ask();
        tokio::select! {
            biased;
            () = &mut stop => return Ok(()),
            Some((want, arrival)) = intake.arrivals.next() => {
                intake.receive(want, arrival)?;
                may_cut = true;
            }
            room = cuts.reserve(), if may_cut => match (room, intake.cutter.cut(shard.clock.now())) {
                (Ok(room), Some((step, ranges))) => room.send(Cut::start(shard, step, ranges)),
                (Ok(_), None) => may_cut = false,
                (Err(_), _) => return Ok(()),
            }
        }
    }
}

/// The shard's partitions, each where the journal left it or else at its oldest record.
async fn lanes(shard: &Shard, last: &Entry) -> Result<Vec<Lane>> {
    let mut lanes = Vec::new();
    for (index, input) in shard.node.inputs.iter().enumerate() {
        let extents = shard.log.stream(&input.stream.name).await?.partitions;
        for (id, writer) in shard.node.assigned(input, shard.number) {
            let start = extents.get(id.partition as usize).map(|extent| extent.start).unwrap_or_default();
            let place = last.step.place(&id).cloned().unwrap_or(Place { from: start, to: start, ..Place::default() });
            lanes.push(Lane::new(index, id, writer, place));
        }
    }
    Ok(lanes)
}

impl<'a> Intake<'a> {
    /// Starts every fetch that there is room for.
    fn ask(&mut self) {
        let lane_bytes = (self.shard.budget.fetch_bytes() / self.cutter.lanes.len().max(1)).max(1);
        let max_bytes = (lane_bytes / 2).clamp(1, 2 << 20) as u32;
        for index in 0..self.cutter.lanes.len() {
            let lane = &self.cutter.lanes[index];
            if !self.under_way.contains(&Want::Batches(index))
                && let Some(offset) = lane.wants_batches(lane_bytes)
            {
                let fetch = Fetch { from: lane.id.clone(), offset, max_bytes, wait: self.waits[index] };
                self.fetch(Want::Batches(index), fetch);
            }
            let lane = &self.cutter.lanes[index];
            if !self.under_way.contains(&Want::Marks(index))
                && let (Some(writer), Some(offset)) = (&lane.writer, lane.wants_marks())
            {
                let fetch = Fetch { from: writer.clone(), offset, max_bytes: MARK_FETCH_BYTES, wait: LONG_POLL };
                self.fetch(Want::Marks(index), fetch);
            }
        }
        if !self.under_way.contains(&Want::Drain) && !matches!(self.cutter.next_drain, NextDrain::Asked(_)) {
            let wait = if matches!(self.cutter.next_drain, NextDrain::Unknown) { Duration::ZERO } else { LONG_POLL };
            let (from, offset) = (PartitionId::new(&self.shard.node.drains.name, 0), self.cutter.drain_number().0 - 1);
            self.fetch(Want::Drain, Fetch { from, offset: Offset(offset), max_bytes: 1, wait });
        }
        for input in 0..self.shard.node.inputs.len() {
            if self.cutter.must_borrow(input) && self.under_way.insert(Want::Borrowed(input)) {
                let shard = self.shard;
                let borrow = async move { (Want::Borrowed(input), Arrival::Borrowed(borrow(shard, input).await)) };
                self.arrivals.push(Box::pin(borrow));
            }
        }
    }

    fn fetch(&mut self, want: Want, fetch: Fetch) {
        let log: &'a dyn log::Log = self.shard.log.as_ref();
        self.under_way.insert(want);
        self.arrivals.push(Box::pin(async move { (want, Arrival::Fetched(fetch.offset, log.fetch(fetch).await)) }));
    }

    fn receive(&mut self, want: Want, arrival: Arrival) -> Result<()> {
        self.under_way.remove(&want);
        match (want, arrival) {
            (Want::Batches(lane), Arrival::Fetched(offset, fetched)) => self.receive_batches(lane, offset, fetched?),
            (Want::Marks(lane), Arrival::Fetched(_, Err(stylus_client::Error::Expired { start, .. }))) => {
                self.cutter.lanes[lane].skip_marks(start);
            }
            (Want::Marks(lane), Arrival::Fetched(_, fetched)) => {
                for batch in fetched?.batches {
                    for record in batch.records() {
                        let record = record?;
                        self.cutter.lanes[lane].add_mark(record.offset, Entry::decode(record.value)?);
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
            (Want::Borrowed(_), Arrival::Fetched(..)) | (_, Arrival::Borrowed(_)) => {}
        }
        Ok(())
    }

    fn receive_batches(&mut self, index: usize, offset: Offset, fetched: Fetched) {
        let lane = &mut self.cutter.lanes[index];
        let input = &self.shard.node.inputs[lane.input];
        self.waits[index] = LONG_POLL;
        if let Origin::Source(rules) = &input.origin
            && !input.times.is_empty()
        {
            let at_end = fetched.batches.last().map_or(offset, |batch| batch.end()) >= fetched.end;
            lane.quiet = at_end && fetched.quiet >= rules.idle;
            if !lane.quiet {
                self.waits[index] = rules.idle.saturating_sub(fetched.quiet).min(LONG_POLL);
            }
        }
        lane.add_batches(fetched.batches);
    }
}

/// The furthest watermark that any shard of the node has in a source.
async fn borrow(shard: &Shard, input: usize) -> Result<Option<Timestamp>> {
    tokio::time::sleep(BORROW_EVERY).await;
    let input = &shard.node.inputs[input];
    let mut furthest = None;
    // Shards past the source's last partition have none of it, and their watermark means nothing.
    for other in (0..shard.node.shards.min(input.stream.partitions)).filter(|&other| other != shard.number) {
        let entry = Entry::last(shard.log.as_ref(), &shard.node.journal_of(other)).await?;
        let times = entry.as_ref().and_then(|entry| entry.times.get(&input.stream.name));
        furthest = furthest.max(times.zip(input.times.first()).map(|(it, time)| time::watermark(&it.watermarks, time)));
    }
    Ok(furthest)
}
