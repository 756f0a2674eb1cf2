//! Why a window has not closed: the partition that holds a node's watermark, followed upstream to its cause. Pure.

use std::time::Duration;

use serde::Serialize;
use stylus::Timestamp;
use stylus::codec::timestamp::rfc3339;
use stylus::journal::{Entry, Watermarks};
use stylus::node::{Input, Origin};
use stylus_client::protocol::{Lag, PartitionId};

use super::plan::{Plan, Vertex};

/// The partitions that are listed.
const LISTED: usize = 8;

/// Finds the newest entry and the lags of a node's shard.
pub(super) type Standings<'a> = &'a dyn Fn(&str, u32) -> Option<(&'a Entry, &'a [Lag])>;

#[derive(Serialize)]
pub(super) struct Hold {
    cause: Cause,
    /// From the node that was asked about, to the one that reads the partition at fault.
    path: Vec<Lane>,
    /// The partitions of that last node, the one at fault first.
    lanes: Vec<Lane>,
    /// How many it has, listed or not.
    lane_count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Cause {
    /// The shard has not read what is there.
    Unread,
    /// The source partition has no watermark yet, and is not idle.
    Empty,
    /// The source partition has been read, and its time is the least.
    Slowest,
    /// Every partition is idle, so time stands still.
    Idle,
    /// The node that writes the partition follows no partition's time itself.
    Writer,
}

/// One partition, as one shard reads it.
#[derive(Clone, Serialize)]
struct Lane {
    node: String,
    shard: u32,
    /// None for one through which the node's shards send each other rows.
    stream: Option<String>,
    partition: u32,
    watermark: Option<String>,
    is_idle: bool,
    lag_records: u64,
    #[serde(skip)]
    time: Timestamp,
    #[serde(skip)]
    is_unread: bool,
    #[serde(skip)]
    writer: Option<String>,
}

/// None if the node follows no event time.
pub(super) fn explain(plan: &Plan, vertex: &Vertex, standings: Standings<'_>, now: Timestamp) -> Option<Hold> {
    // An archive's writer reads the time column only to name its files.
    if vertex.node.outputs.is_empty() {
        return None;
    }
    let (mut path, mut lanes) = (Vec::new(), lanes_of(plan, vertex, None, standings, now));
    let cause = loop {
        let lane = lanes.first()?.clone();
        path.push(lane.clone());
        let writer = plan.nodes.iter().find(|it| Some(&it.node.name) == lane.writer.as_ref());
        let upstream = match writer {
            _ if lane.is_unread => break Cause::Unread,
            Some(writer) => lanes_of(plan, writer, Some(lane.partition), standings, now),
            None if lane.is_idle => break Cause::Idle,
            None if lane.time == Timestamp::MIN => break Cause::Empty,
            None => break Cause::Slowest,
        };
        if upstream.is_empty() {
            break Cause::Writer;
        }
        lanes = upstream;
    };
    let lane_count = lanes.len();
    lanes.truncate(LISTED);
    Some(Hold { cause, path, lanes, lane_count })
}

/// The partitions that decide the time of a node, or of the results of its shard `only`, the decisive one first.
fn lanes_of(plan: &Plan, vertex: &Vertex, only: Option<u32>, standings: Standings<'_>, now: Timestamp) -> Vec<Lane> {
    let node = &vertex.node;
    // Shards that send each other rows wait for each other.
    let only = only.filter(|_| !node.inputs.iter().any(|input| matches!(input.origin, Origin::Repartition { .. })));
    let mut lanes = Vec::new();
    for shard in vertex.shards().filter(|shard| only.is_none_or(|only| only == *shard)) {
        for of in node.reader(shard).reads {
            let input = node.inputs.iter().find(|input| input.stream.name == of.stream && !input.times.is_empty());
            lanes.extend(input.and_then(|input| lane(plan, (vertex, shard), (input, &of), standings, now)));
        }
    }
    // What shards send each other follows their inputs. It is a cause only where a shard is behind in nothing else.
    let behind: Vec<_> = lanes.iter().filter(|it| it.stream.is_some() && it.is_unread).map(|it| it.shard).collect();
    lanes.retain(|lane| lane.stream.is_some() || (lane.is_unread && !behind.contains(&lane.shard)));
    // As in the runtime: the slowest that is not idle, or else the furthest. One that has woken is idle no longer.
    lanes.sort_by_key(|lane| {
        let is_idle = lane.is_idle && !lane.is_unread;
        (is_idle, if is_idle { !lane.time.0 } else { lane.time.0 }, !lane.is_unread)
    });
    lanes
}

/// None for a partition that has no say in the watermark.
fn lane(
    plan: &Plan,
    (vertex, shard): (&Vertex, u32),
    (input, of): (&Input, &PartitionId),
    standings: Standings<'_>,
    now: Timestamp,
) -> Option<Lane> {
    let (stream, unknown) = (plan.stored(&of.stream), Entry::default());
    let (entry, lags) = standings(&vertex.node.name, shard).unwrap_or((&unknown, &[]));
    let place = entry.step.inputs.get(&of.stream).and_then(|reading| reading.places.get(&of.partition));
    // Each broker of a source numbers its own partitions from 0.
    let stored = PartitionId::new(&of.stream, of.partition % stream.map_or(u32::MAX, |it| it.config.partitions));
    let lags = lags.iter().filter(|lag| lag.of == stored);
    let (lag_records, age) = lags.fold((0, Duration::ZERO), |(sum, age), it| (sum + it.records, age.max(it.age)));
    let least = |watermarks: &Watermarks| {
        input.times.iter().map(|column| watermarks.get(column).copied().unwrap_or(Timestamp::MIN)).min()
    };
    let mut is_unread = age > vertex.allowance;
    let time = match &input.origin {
        Origin::Source(rules) => entry.times.get(&of.stream).map(|it| stylus::of_partition(rules, it, of.partition)),
        Origin::Node { .. } | Origin::Repartition { .. } => {
            let time = place.and_then(|place| least(&place.watermarks));
            // A watermark can move with no record, and then a shard that is down has no lag to show for it.
            let writer = match stream {
                Some(stream) => stream.writer.as_ref().and_then(|writer| standings(writer, of.partition)),
                None => standings(&vertex.node.name, stylus::node::ends_of(of.partition).0),
            };
            let offered = writer.and_then(|(writer, _)| least(&writer.marks.get(&of.stream)?.watermarks));
            let is_offered = offered.is_some_and(|offered| offered > time.unwrap_or(Timestamp::MIN));
            is_unread |= is_offered && now.since(entry.step.clock) > vertex.allowance;
            time
        }
        Origin::Table => return None,
    };
    let time = Some(time.unwrap_or(Timestamp::MIN)).filter(|time| *time < Timestamp::MAX)?;
    Some(Lane {
        node: vertex.node.name.clone(),
        shard,
        stream: stream.map(|it| it.name.clone()),
        partition: of.partition,
        watermark: rfc3339(time),
        is_idle: place.is_some_and(|place| place.idle),
        lag_records,
        time,
        is_unread,
        writer: stream.and_then(|it| it.writer.clone()),
    })
}
