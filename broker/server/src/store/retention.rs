//! When segments begin and when they go. Pure.

use std::collections::BTreeMap;

use stylus_client::protocol::Retention;
use stylus_client::{Offset, Timestamp};

use super::catalog::{Catalog, Change, Partition};
use crate::limits::{LEAST_SEGMENT_BYTES, MOST_SEGMENT_BYTES};

/// Whole segments go, so each may span only a part of what is kept.
const SEGMENTS_PER_RETENTION: u32 = 4;

/// Whether an append at `time` begins a segment.
pub fn needs_segment(partition: &Partition, retention: Retention, segment_bytes: u64, time: Timestamp) -> bool {
    let Some(last) = partition.segments.back().filter(|last| !last.is_hole()) else { return true };
    let share = |bytes: u64| (bytes / u64::from(SEGMENTS_PER_RETENTION)).max(LEAST_SEGMENT_BYTES);
    let full = [retention.bytes, retention.cap_bytes]
        .into_iter()
        .flatten()
        .map(share)
        .fold(segment_bytes.min(MOST_SEGMENT_BYTES), u64::min);
    last.bytes >= full || retention.age.is_some_and(|age| time.since(last.oldest) > age / SEGMENTS_PER_RETENTION)
}

/// A tombstone for each partition that has segments to lose.
pub fn trims(catalog: &Catalog, now: Timestamp) -> Vec<Change> {
    let mut holds = BTreeMap::new();
    for (of, &offset) in catalog.readers.values().flat_map(|progress| &progress.holds) {
        let least = holds.entry(of).or_insert(offset);
        *least = offset.min(*least);
    }
    let mut trims = Vec::new();
    for (of, stream, partition) in catalog.partitions() {
        let start = new_start(partition, stream.config.retention, holds.get(&of).copied(), now);
        if start > partition.start() {
            trims.push(Change::Trim { of, start });
        }
    }
    trims
}

fn new_start(partition: &Partition, retention: Retention, hold: Option<Offset>, now: Timestamp) -> Offset {
    let mut bytes = partition.extent().bytes;
    for segment in &partition.segments {
        let exceeds = |limit: Option<u64>| limit.is_some_and(|limit| bytes > limit);
        let is_old = retention.age.is_some_and(|age| now.since(segment.newest) > age);
        let is_due = if segment.end == partition.end {
            // Size never takes the newest records, and nothing takes a journal's last entry.
            is_old && partition.owner.is_none()
        } else {
            is_old || exceeds(retention.bytes)
        };
        let is_held = hold.is_some_and(|hold| hold < segment.end) && !exceeds(retention.cap_bytes);
        if !is_due || is_held {
            return segment.start;
        }
        bytes -= segment.bytes;
    }
    partition.end
}
