//! A stream as JSON Lines, from an offset in each partition.

use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use stylus::Offset;
use stylus_client::Error;
use stylus_client::protocol::{Fetch, Fetched, PartitionId, StreamInfo};

use crate::connect::Link;

const LONG_POLL: Duration = Duration::from_secs(20);
/// For all the partitions together.
const FETCH_BYTES: u32 = 2 << 20;
const RECORD_BYTES_GUESS: u64 = 4 << 10;

/// Dropping one of its calls loses nothing: offsets move only as lines are returned.
pub(crate) struct Tail {
    log: Link,
    stream: String,
    offsets: Vec<Offset>,
    polls: FuturesUnordered<BoxFuture<'static, (usize, Result<Fetched, Error>)>>,
}

impl Tail {
    pub(crate) fn new(log: Link, stream: String, offsets: Vec<Offset>) -> Self {
        Self { log, stream, offsets, polls: FuturesUnordered::new() }
    }

    /// The next offset in each partition.
    pub(crate) fn offsets(&self) -> &[Offset] {
        &self.offsets
    }

    /// More lines, one partition after another, until the ends in `stream` are reached.
    pub(crate) async fn read_before(&mut self, stream: &StreamInfo) -> anyhow::Result<Option<Vec<u8>>> {
        self.polls.clear();
        let behind = self.offsets.iter().zip(&stream.partitions).position(|(offset, extent)| *offset < extent.end);
        let Some(partition) = behind else { return Ok(None) };
        self.read_partition(partition, stream.partitions[partition].end, FETCH_BYTES).await.map(Some)
    }

    /// One fetch's lines before `end`, of a partition that has reached it.
    pub(crate) async fn read_partition(
        &mut self,
        partition: usize,
        end: Offset,
        bytes: u32,
    ) -> anyhow::Result<Vec<u8>> {
        // A guess, so that a few records do not cost a long read.
        let bytes = end.since(self.offsets[partition]).saturating_mul(RECORD_BYTES_GUESS).min(bytes.into()) as u32;
        let (log, fetch) = (self.log.clone(), self.fetch(partition, bytes));
        let fetched = log.fetch(fetch).await;
        self.lines(partition, fetched, end)
    }

    /// Lines from whichever partition has some first. There may be none.
    pub(crate) async fn wait(&mut self) -> anyhow::Result<Vec<u8>> {
        if self.polls.is_empty() {
            (0..self.offsets.len()).for_each(|partition| self.poll(partition));
        }
        let Some((partition, fetched)) = self.polls.next().await else { return Ok(Vec::new()) };
        let lines = self.lines(partition, fetched, Offset(u64::MAX))?;
        self.poll(partition);
        Ok(lines)
    }

    fn fetch(&self, partition: usize, max_bytes: u32) -> Fetch {
        let from = PartitionId::new(&self.stream, partition as u32);
        Fetch { from, offset: self.offsets[partition], max_bytes, wait: LONG_POLL }
    }

    fn poll(&mut self, partition: usize) {
        let (log, fetch) = (self.log.clone(), self.fetch(partition, FETCH_BYTES / self.offsets.len() as u32));
        self.polls.push(Box::pin(async move { (partition, log.fetch(fetch).await) }));
    }

    fn lines(&mut self, partition: usize, fetched: Result<Fetched, Error>, end: Offset) -> anyhow::Result<Vec<u8>> {
        if let Err(lost @ Error::Lost { end, .. }) = &fetched {
            tracing::warn!("{lost}; going on after them");
            self.offsets[partition] = *end;
            return Ok(Vec::new());
        }
        let fetched = fetched?;
        let mut lines = Vec::with_capacity(fetched.batches.iter().map(|batch| batch.bytes()).sum());
        for record in fetched.batches.iter().flat_map(|batch| batch.records()) {
            let record = record?;
            if (self.offsets[partition]..end).contains(&record.offset) {
                // In JSON, a raw newline can only be white space.
                let start = lines.len();
                lines.extend_from_slice(record.value);
                memchr::memchr_iter(b'\n', record.value).for_each(|at| lines[start + at] = b' ');
                lines.push(b'\n');
                self.offsets[partition] = record.offset.plus(1);
            }
        }
        // A gap may follow the last record.
        let reached = fetched.batches.last().map(|batch| batch.end().min(end));
        self.offsets[partition] = self.offsets[partition].max(reached.unwrap_or_default());
        Ok(lines)
    }
}
