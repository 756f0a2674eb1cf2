//! Reading records, with a long poll over any number of partitions. No fetch sessions are kept.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use stylus_broker::store::View;
use stylus_client::batch::stored::OVERHEAD_BYTES;
use stylus_client::limits::FETCH_BYTES;
use stylus_client::protocol::{Extent, Fetch, PartitionId};
use stylus_client::{Error, Offset};
use tokio::time::{Instant, timeout_at};

use super::{Answer, Call, millis, partition, signed};
use crate::budget::{self, Memory};
use crate::fault::Fault;
use crate::limits::{FETCH_SHARES, FETCH_WAIT, OWN_BYTES, USUAL_FRAME_BYTES};
use crate::records::outflow;
use crate::wire::{Parts, fetched};

/// What a partition adds to an answer, beyond its records and its topic's name.
const PARTITION_BYTES: usize = 64;

/// What one look at the partitions found.
#[derive(Default)]
struct Reading {
    /// In the order of the request.
    partitions: Vec<PartitionData>,
    /// The records of each.
    records: Vec<Parts>,
    /// Each partition as it was before it was read.
    extents: Vec<Option<Extent>>,
    bytes: usize,
    /// Whether waiting is of no use: there is an error, or there are more records than the answer can take.
    is_final: bool,
    /// Whether a batch has been read and found too large, after which no more are tried.
    is_full: bool,
}

pub async fn answer(call: &Call, request: FetchRequest) -> io::Result<Answer> {
    if request.session_id != 0 {
        return call.reply(&FetchResponse::default().with_error_code(ResponseError::FetchSessionIdNotFound.code()));
    }
    let deadline = Instant::now() + millis(request.max_wait_ms).min(FETCH_WAIT);
    let wanted = request.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)));
    let wanted = wanted.map(|(topic, it)| Fetch {
        from: partition(&topic.topic, it.partition),
        // A negative offset lies past every end.
        offset: Offset(it.fetch_offset.cast_unsigned()),
        max_bytes: it.partition_max_bytes.try_into().unwrap_or(0),
        wait: Duration::ZERO,
    });
    let fetches: Arc<[Fetch]> = wanted.collect();
    let max_bytes = usize::try_from(request.max_bytes).unwrap_or(0).min(FETCH_BYTES);
    let min_bytes = usize::try_from(request.min_bytes).unwrap_or(0).min(max_bytes.max(1));
    let names: usize = request.topics.iter().map(|topic| PARTITION_BYTES + topic.topic.len()).sum();
    let overhead = names + fetches.len() * PARTITION_BYTES;

    let (mut reading, mut memory) = read(call, &fetches, max_bytes, overhead).await?;
    if !reading.is_final && reading.bytes < min_bytes && Instant::now() < deadline {
        // What was read is let go, so that a client cannot hold memory by waiting.
        let (extents, lacking) = (std::mem::take(&mut reading.extents), min_bytes - reading.bytes);
        drop((reading, memory));
        let partitions: Vec<_> = fetches.iter().map(|fetch| fetch.from.clone()).collect();
        let has_enough = || growth(call.view(), &partitions, &extents) >= lacking as u64;
        let _ = timeout_at(deadline, call.session.broker.watch(&partitions, has_enough)).await;
        (reading, memory) = read(call, &fetches, max_bytes, overhead).await?;
    }

    let mut partitions = reading.partitions.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = partitions.by_ref().take(topic.partitions.len()).collect();
        FetchableTopicResponse::default().with_topic(topic.topic).with_partitions(partitions)
    });
    let response = FetchResponse::default().with_responses(topics.collect());
    let frame = fetched::frame(call.envelope, &response, reading.records)?;
    budget::shrink(&mut memory, frame.len() + reading.bytes);
    Ok(Answer { frame, closes: None, _memory: Some(memory) })
}

/// About how many bytes of records the partitions have gained. One that is gone ends the wait.
fn growth(view: &View, partitions: &[PartitionId], before: &[Option<Extent>]) -> u64 {
    let gain = |(of, before): (_, &Option<Extent>)| match (view.extent(of), before) {
        (Some(now), Some(before)) if now.end == before.end => 0,
        (Some(now), Some(before)) if now.end > before.end && now.start == before.start => {
            now.bytes.saturating_sub(before.bytes + OVERHEAD_BYTES as u64)
        }
        _ => u64::MAX,
    };
    partitions.iter().zip(before).map(gain).fold(0, u64::saturating_add)
}

/// Reads within memory that is reserved beforehand.
async fn read(call: &Call, fetches: &Arc<[Fetch]>, max_bytes: usize, overhead: usize) -> io::Result<(Reading, Memory)> {
    let budget = &call.session.budgets.fetches;
    let extents: Vec<_> = fetches.iter().map(|fetch| call.view().extent(&fetch.from)).collect();
    if fetches.iter().zip(&extents).all(|(fetch, extent)| extent.is_none_or(|extent| extent.end == fetch.offset)) {
        return Ok((Reading::of(call.view(), fetches, extents, 0), budget.reserve(overhead).await?));
    }
    let max_bytes = max_bytes.min((budget.free_bytes() / FETCH_SHARES).max(OWN_BYTES / 4));
    let mut bytes = max_bytes;
    loop {
        let is_large = bytes > max_bytes.max(USUAL_FRAME_BYTES);
        let budget = if is_large { &call.session.budgets.large_fetches } else { budget };
        // Records may be copied, or lie in a buffer of twice their size.
        let memory = budget.reserve(overhead + 2 * bytes).await?;
        let (fetches, extents) = (fetches.clone(), extents.clone());
        let work = move |view: &View| (Reading::of(view, &fetches, extents, max_bytes), memory);
        let (reading, memory) = call.read(&call.session.budgets.reads, work).await?;
        if reading.bytes <= 2 * bytes {
            return Ok((reading, memory));
        }
        // The first batch alone is larger than was reserved.
        bytes = reading.bytes;
    }
}

impl Reading {
    /// Touches the disk only for partitions whose extent does not end at the offset wanted.
    fn of(view: &View, fetches: &[Fetch], extents: Vec<Option<Extent>>, max_bytes: usize) -> Self {
        let mut reading = Self::default();
        for (fetch, extent) in fetches.iter().zip(&extents) {
            let mut data = PartitionData::default().with_partition_index(fetch.from.partition.cast_signed());
            let found = extent.ok_or_else(Fault::no_topic).and_then(|it| reading.take(view, fetch, it, max_bytes));
            let mut records = Parts::default();
            match found {
                Ok((found, Extent { start, end, .. })) => {
                    (data.high_watermark, data.last_stable_offset) = (signed(end), signed(end));
                    (data.log_start_offset, records) = (signed(start), found);
                }
                Err(fault) => (data.error_code, data.high_watermark, reading.is_final) = (fault.code(), -1, true),
            }
            reading.records.push(records);
            reading.partitions.push(data);
        }
        Self { extents, ..reading }
    }

    /// A batch above the partition's limit is served if the answer has room, or else a busy neighbour could starve it.
    fn take(&mut self, view: &View, fetch: &Fetch, extent: Extent, max_bytes: usize) -> Result<(Parts, Extent), Fault> {
        let room = max_bytes.saturating_sub(self.bytes);
        let is_full = self.bytes > 0 && (room == 0 || self.is_full);
        if fetch.offset == extent.end || (is_full && (extent.start..extent.end).contains(&fetch.offset)) {
            self.is_final |= fetch.offset != extent.end;
            return Ok((Parts::default(), extent));
        }
        let mut fetch = Fetch { max_bytes: fetch.max_bytes.min(room as u32), ..fetch.clone() };
        let read = loop {
            match view.fetch(&fetch) {
                // Consumers bear gaps between batches, and have no other way past what a salvage gave up.
                Err(Error::Lost { end, .. }) => fetch.offset = end,
                read => break read?,
            }
        };
        let extent = Extent { end: read.end, ..extent };
        let served = outflow::serve(read.batches);
        if self.bytes > 0 && served.batches.len() > room {
            (self.is_full, self.is_final) = (true, true);
            return Ok((Parts::default(), extent));
        }
        self.bytes += served.batches.len();
        self.is_final |= served.end.is_some_and(|end| end < read.end);
        Ok((served.batches, extent))
    }
}
