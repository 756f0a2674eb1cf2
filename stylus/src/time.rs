//! The rules of event time, as pure functions of the log and the journalled step.

use crate::Timestamp;
use crate::confidence::Estimate;
use crate::journal::{Entry, InputTimes, Reading, Watermarks};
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

/// The least watermark of an input's time columns; none if it has none.
pub(crate) fn least(input: &Input, watermarks: &Watermarks) -> Option<Timestamp> {
    input.times.iter().map(|column| watermark(watermarks, column)).min()
}

/// A source partition's own watermark, after the records that `times` has seen.
pub fn of_partition(rules: &SourceTime, times: &InputTimes, partition: u32) -> Timestamp {
    let own = match rules.confidence {
        Some(_) => times.estimates.get(&partition).map(Estimate::watermark),
        None => times.greatest.get(&partition).map(|time| time.minus(rules.lateness)),
    };
    own.unwrap_or(Timestamp::MIN)
}

/// Walks a source partition's records in order, and notes them in `times`. `floor`, the input's watermark,
/// is above the partition's own only after the partition was idle.
pub(crate) fn judge(
    rules: &SourceTime,
    stamps: &[Stamp],
    partition: u32,
    times: &mut InputTimes,
    floor: Timestamp,
) -> Timing {
    let start = of_partition(rules, times, partition).max(floor);
    if let Some(confidence) = rules.confidence {
        let estimate = times.estimates.entry(partition).or_default();
        return walk(rules, stamps, start, |time| {
            estimate.observe(time, confidence);
            estimate.watermark()
        });
    }
    let greatest = times.greatest.entry(partition).or_insert(Timestamp::MIN);
    let lateness = Timestamp(0).plus(rules.lateness).0;
    walk(rules, stamps, start, |time| {
        *greatest = time.max(*greatest);
        Timestamp(greatest.0.saturating_sub(lateness))
    })
}

/// `observe` takes each time that is believed, and gives the partition's watermark after it.
fn walk(
    rules: &SourceTime,
    stamps: &[Stamp],
    mut watermark: Timestamp,
    mut observe: impl FnMut(Timestamp) -> Timestamp,
) -> Timing {
    let mut watermarks = Vec::with_capacity(stamps.len());
    let mut ahead = Vec::with_capacity(stamps.len());
    let max_ahead = Timestamp(0).plus(rules.max_ahead).0;
    for stamp in stamps {
        let is_ahead = stamp.event.0 > stamp.appended.0.saturating_add(max_ahead);
        if stamp.is_row {
            watermarks.push(watermark);
            ahead.push(is_ahead);
        }
        if !is_ahead {
            watermark = observe(stamp.event).max(watermark);
        }
    }
    Timing { watermarks: vec![watermarks], ahead }
}

/// Raises the watermarks of all `inputs` to where the entry's step leaves them.
pub(crate) fn advance(inputs: &[Input], entry: &mut Entry) {
    let (mut idle, mut slowest_busy, mut furthest_idle) = (Vec::new(), None::<Timestamp>, None);
    for input in inputs {
        let times = entry.times.entry(input.stream.name.clone()).or_default();
        let Some(reading) = entry.step.inputs.get(&input.stream.name) else { continue };
        raise(input, reading, times);
        // The greatest time says only that nothing will come here, and is no time to follow.
        match least(input, &times.watermarks).filter(|time| *time < Timestamp::MAX && !input.repartitions()) {
            Some(time) if reading.is_idle() => {
                idle.push(input);
                furthest_idle = furthest_idle.max(Some(time));
            }
            Some(time) => slowest_busy = Some(slowest_busy.map_or(time, |slowest| slowest.min(time))),
            None => {}
        }
    }
    // Among inputs, idleness works as it does among the partitions of one.
    let Some(followed) = slowest_busy.or(furthest_idle) else { return };
    for input in idle {
        let times = entry.times.entry(input.stream.name.clone()).or_default();
        input.times.iter().for_each(|column| lift(&mut times.watermarks, column, followed));
    }
}

fn lift(watermarks: &mut Watermarks, column: &str, to: Timestamp) {
    if to > watermark(watermarks, column) {
        watermarks.insert(column.into(), to);
    }
}

/// Raises an input's watermarks to where `reading` leaves them. A shard with none of a source's
/// partitions will see no record of it before a rescale, so it holds nothing back.
fn raise(input: &Input, reading: &Reading, times: &mut InputTimes) {
    for column in &input.times {
        let reached = match &input.origin {
            Origin::Node { .. } | Origin::Repartition { .. } => reading.marked(column),
            _ if reading.places.is_empty() => Timestamp::MAX,
            Origin::Source(rules) => source_watermark(rules, reading, times),
            Origin::Table => Timestamp::MAX,
        };
        lift(&mut times.watermarks, column, reached);
    }
}

/// The slowest partition that is not idle sets the watermark. When all are idle the furthest does, so
/// that the result does not depend on which fell quiet first; then time stands still.
fn source_watermark(rules: &SourceTime, reading: &Reading, times: &InputTimes) -> Timestamp {
    let of = |partition: &u32| of_partition(rules, times, *partition);
    let busy = reading.places.iter().filter(|(_, place)| !place.idle).map(|(partition, _)| of(partition)).min();
    busy.or_else(|| reading.places.keys().map(of).chain(reading.borrowed).max()).unwrap_or(Timestamp::MIN)
}
