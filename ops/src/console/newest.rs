//! `/console/newest`: the last records of a stream. Unlike `GET /streams`, it passes over what a person could not read
//! in time, so a tail costs the same at any rate.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use stylus::{Offset, log};
use stylus_client::Error;
use stylus_client::protocol::{Fetch, PartitionId, StreamConfig};

use crate::connect::Link;

/// The records of one answer.
const RECORDS: u64 = 50;
/// The partitions read for it: those with the most that is new.
const PARTITIONS: usize = 16;
/// What is shown of a record.
const RECORD_BYTES: usize = 8 << 10;
const FETCH_BYTES: u32 = 64 << 10;

#[derive(Serialize)]
struct Record {
    partition: usize,
    offset: Offset,
    /// In milliseconds since 1970.
    appended: i64,
    text: String,
    /// Of the whole record.
    bytes: usize,
    is_cut: bool,
}

/// Those since the answer whose `cursor` was `after`, newest first. The partitions of all `logs` count end to end.
pub(super) async fn read(config: &StreamConfig, logs: &[Link], after: &str) -> anyhow::Result<Value> {
    let mut partitions = Vec::new();
    for log in logs {
        let extents = log::find(log.as_ref(), &config.name).await?.map(|it| it.partitions);
        let extents = extents.unwrap_or_else(|| vec![Default::default(); config.partitions as usize]);
        partitions.extend((0..).zip(extents).map(|(number, it)| (log, number, it.start..it.end)));
    }
    let extents: Vec<_> = partitions.iter().map(|(.., extent)| extent.clone()).collect();
    let (ranges, fresh) = choose(&extents, after);
    let mut records = Vec::new();
    for (partition, range) in ranges {
        let (log, number, _) = &partitions[partition];
        fetch(log, PartitionId::new(&config.name, *number), partition, range, &mut records).await?;
    }
    records.sort_by_key(|record| Reverse((record.appended, record.offset)));
    records.truncate(RECORDS as usize);
    let cursor = extents.iter().map(|extent| extent.end.to_string()).collect::<Vec<_>>().join("-");
    Ok(json!({ "cursor": cursor, "is_sample": fresh > RECORDS, "records": records }))
}

/// What to read of which partitions, and how many offsets are new in all. A cursor that does not fit is no cursor.
fn choose(extents: &[Range<Offset>], after: &str) -> (Vec<(usize, Range<Offset>)>, u64) {
    let mut seen = after.split('-').map(|offset| offset.parse().ok().map(Offset));
    let unseen = |extent: &Range<Offset>| {
        seen.next().flatten().filter(|seen| (extent.start..=extent.end).contains(seen)).unwrap_or(extent.start)
            ..extent.end
    };
    let mut ranges: Vec<_> = extents.iter().map(unseen).enumerate().filter(|(_, range)| !range.is_empty()).collect();
    let fresh = ranges.iter().map(|(_, range)| range.end.since(range.start)).sum();
    ranges.sort_by_key(|(_, range)| Reverse(range.end.since(range.start)));
    // Few records are all shown, wherever they are.
    ranges.truncate(if fresh > RECORDS { PARTITIONS } else { RECORDS as usize });
    for (_, range) in &mut ranges {
        range.start = range.start.max(Offset(range.end.0.saturating_sub(RECORDS)));
    }
    (ranges, fresh)
}

async fn fetch(
    log: &Link,
    from: PartitionId,
    partition: usize,
    mut range: Range<Offset>,
    records: &mut Vec<Record>,
) -> anyhow::Result<()> {
    while !range.is_empty() {
        let fetch = Fetch { from: from.clone(), offset: range.start, max_bytes: FETCH_BYTES, wait: Duration::ZERO };
        let batches = match log.fetch(fetch).await {
            Err(Error::Lost { .. } | Error::Expired { .. }) => break,
            fetched => fetched?.batches,
        };
        for batch in &batches {
            for record in batch.records() {
                let record = record?;
                if range.contains(&record.offset) {
                    let (bytes, appended) = (record.value.len(), batch.appended().0 / 1000);
                    let text = String::from_utf8_lossy(&record.value[..bytes.min(RECORD_BYTES)]).into_owned();
                    let is_cut = bytes > RECORD_BYTES;
                    records.push(Record { partition, offset: record.offset, appended, text, bytes, is_cut });
                }
            }
        }
        range.start = batches.last().map(|batch| batch.end()).filter(|end| *end > range.start).unwrap_or(range.end);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(extents: &[Range<u64>], after: &str) -> (Vec<(usize, Range<u64>)>, u64) {
        let extents: Vec<_> = extents.iter().map(|it| Offset(it.start)..Offset(it.end)).collect();
        let (ranges, fresh) = choose(&extents, after);
        (ranges.into_iter().map(|(partition, it)| (partition, it.start.0..it.end.0)).collect(), fresh)
    }

    #[test]
    fn only_the_end_of_what_is_new_is_read() {
        let extents = [0..3, 10..1000, 5..5];
        assert_eq!(chosen(&extents, ""), (vec![(1, 950..1000), (0, 0..3)], 993));
        assert_eq!(chosen(&extents, "3-998-5"), (vec![(1, 998..1000)], 2));
        assert_eq!(chosen(&extents, "3-1000-5"), (vec![], 0));
        assert_eq!(chosen(&extents, "9-x"), chosen(&extents, ""));
    }

    #[test]
    fn many_partitions_cost_no_more() {
        assert_eq!(chosen(&vec![0..9; 1000], "").0.len(), PARTITIONS);
        assert_eq!(chosen(&vec![0..1; 40], "").0.len(), 40);
    }
}
