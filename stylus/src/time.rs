//! The rules of event time, as pure functions of the log and the journalled step.

use crate::Timestamp;
use crate::journal::{InputTimes, Reading, Watermarks};
use crate::node::{Input, Origin, SourceTime};

/// The times of one source record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    pub(crate) event: Timestamp,
    pub(crate) appended: Timestamp,
    /// False if some other column is malformed. Such a record still moves the watermark, which must
    /// not depend on the columns that a node happens to read.
    pub(crate) is_row: bool,
}

/// Where each row stood in event time.
#[derive(Clone, Debug, Default)]
pub(crate) struct Timing {
    /// For each time column, the watermark at each row.
    pub(crate) watermarks: Vec<Vec<Timestamp>>,
    /// The rows whose time is not believed.
    pub(crate) ahead: Vec<bool>,
}

/// The watermark of one column.
pub(crate) fn watermark(watermarks: &Watermarks, column: &str) -> Timestamp {
    watermarks.get(column).copied().unwrap_or(Timestamp::MIN)
}

/// Walks a source partition's records in order. `greatest` is the greatest event time before them.
/// `floor`, the input's watermark, is above the partition's own only after the partition was idle.
pub(crate) fn judge(rules: &SourceTime, stamps: &[Stamp], greatest: &mut Timestamp, floor: Timestamp) -> Timing {
    let mut watermarks = Vec::with_capacity(stamps.len());
    let mut ahead = Vec::with_capacity(stamps.len());
    let (lateness, max_ahead) = (Timestamp(0).plus(rules.lateness).0, Timestamp(0).plus(rules.max_ahead).0);
    for stamp in stamps {
        let is_ahead = stamp.event.0 > stamp.appended.0.saturating_add(max_ahead);
        if stamp.is_row {
            watermarks.push(Timestamp(greatest.0.saturating_sub(lateness)).max(floor));
            ahead.push(is_ahead);
        }
        if !is_ahead {
            *greatest = stamp.event.max(*greatest);
        }
    }
    Timing { watermarks: vec![watermarks], ahead }
}

/// Raises an input's watermarks to where `reading` leaves them. A shard with none of the input's
/// partitions will never see a record of it, so it holds nothing back.
pub(crate) fn raise(input: &Input, reading: &Reading, times: &mut InputTimes) {
    for column in &input.times {
        let reached = match &input.origin {
            _ if reading.places.is_empty() => Timestamp::MAX,
            Origin::Source(rules) => source_watermark(rules, reading, times),
            Origin::Table => Timestamp::MAX,
            Origin::Node { .. } | Origin::Repartition { .. } => {
                let marked = reading.places.values().map(|place| watermark(&place.watermarks, column));
                marked.min().unwrap_or(Timestamp::MAX)
            }
        };
        if reached > watermark(&times.watermarks, column) {
            times.watermarks.insert(column.clone(), reached);
        }
    }
}

/// The slowest partition that is not idle sets the watermark. When all are idle the furthest does, so
/// that the result does not depend on which fell quiet first; then time stands still.
fn source_watermark(rules: &SourceTime, reading: &Reading, times: &InputTimes) -> Timestamp {
    let of = |partition| times.greatest.get(partition).map_or(Timestamp::MIN, |time| time.minus(rules.lateness));
    let busy = reading.places.iter().filter(|(_, place)| !place.idle).map(|(partition, _)| of(partition)).min();
    busy.or_else(|| reading.places.keys().map(of).chain(reading.borrowed).max()).unwrap_or(Timestamp::MIN)
}
