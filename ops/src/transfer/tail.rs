//! A stream as JSON Lines, from an offset in each partition.
//!
//! A rescale moves keys between partitions, so all that a node wrote before one comes before all that it wrote after.

use std::iter::repeat;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{BoxFuture, OptionFuture};
use futures::stream::FuturesUnordered;
use stylus::Offset;
use stylus_client::Error;
use stylus_client::protocol::{Fetch, Fetched, PartitionId, StreamInfo};
use tokio::sync::watch;

use super::layout::Layout;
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
    layout: Option<Layout>,
    /// While it follows the stream.
    layouts: Option<watch::Receiver<Option<Layout>>>,
    polls: FuturesUnordered<BoxFuture<'static, (usize, Result<Fetched, Error>)>>,
}

impl Tail {
    pub(crate) fn new(log: Link, stream: String, offsets: Vec<Offset>) -> Self {
        Self { log, stream, offsets, layout: None, layouts: None, polls: FuturesUnordered::new() }
    }

    /// The next offset in each partition.
    pub(crate) fn offsets(&self) -> &[Offset] {
        &self.offsets
    }

    /// More lines, one partition after another, until the ends in `stream` are reached.
    pub(crate) async fn read_before(&mut self, stream: &StreamInfo) -> anyhow::Result<Option<Vec<u8>>> {
        // A follower may not have looked since the last rescale.
        if self.layouts.take().is_some() || self.layout.is_none() {
            self.polls.clear();
            self.learn(Layout::of(&self.log, stream).await?);
        }
        self.read_to(stream.partitions.iter().map(|extent| extent.end).collect()).await
    }

    /// How far each partition of `stream` may be read in any order: to the next border, or else to its end.
    pub(crate) async fn reach(&mut self, stream: &StreamInfo) -> anyhow::Result<Vec<Offset>> {
        let layout = Layout::of(&self.log, stream).await?;
        let is_ahead = |border: &&Vec<Offset>| {
            border.iter().zip(self.offsets.iter().chain(repeat(&Offset(0)))).any(|(end, at)| at < end)
        };
        let border = layout.borders.iter().find(is_ahead);
        let limit =
            |partition: usize| border.map_or(Offset(u64::MAX), |it| it.get(partition).copied().unwrap_or_default());
        let ends = stream.partitions.iter().enumerate().map(|(partition, it)| it.end.min(limit(partition))).collect();
        self.learn(layout);
        Ok(ends)
    }

    /// More lines from before the next border, or else from before `ends`.
    async fn read_to(&mut self, ends: Vec<Offset>) -> anyhow::Result<Option<Vec<u8>>> {
        let behind = |ends: &Vec<Offset>| {
            let partition = self.offsets.iter().zip(ends).position(|(offset, end)| offset < end)?;
            Some((partition, ends[partition]))
        };
        let borders = self.layout.iter().flat_map(|layout| &layout.borders);
        let Some((partition, end)) = borders.chain([&ends]).find_map(behind) else { return Ok(None) };
        self.polls.clear();
        self.read_partition(partition, end, FETCH_BYTES).await.map(Some)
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

    /// Takes on the partitions that the stream has gained, and the rescales of its node.
    fn learn(&mut self, layout: Layout) {
        if self.offsets.len() < layout.partitions {
            self.offsets.resize(layout.partitions, Offset(0));
            self.polls.clear();
        }
        self.layout = Some(layout);
    }

    /// Lines from whichever partition has some first. There may be none.
    pub(crate) async fn wait(&mut self) -> anyhow::Result<Vec<u8>> {
        if self.layout.is_none() {
            self.learn(Layout::of(&self.log, &self.log.stream(&self.stream).await?).await?);
        }
        let layouts = self.layouts.get_or_insert_with(|| Layout::follow(self.log.clone(), self.stream.clone()));
        let newest = layouts.borrow_and_update().clone();
        newest.into_iter().for_each(|layout| self.learn(layout));
        if let Some(lines) = self.read_to(Vec::new()).await? {
            return Ok(lines);
        }
        if self.polls.is_empty() {
            (0..self.offsets.len()).for_each(|partition| self.poll(partition));
        }
        let next = tokio::select! {
            biased;
            Some(Ok(())) = OptionFuture::from(self.layouts.as_mut().map(watch::Receiver::changed)) => None,
            next = self.polls.next() => next,
        };
        let Some((partition, fetched)) = next else { return Ok(Vec::new()) };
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
                push_line(record.value, &mut lines);
                self.offsets[partition] = record.offset.plus(1);
            }
        }
        // A gap may follow the last record.
        let reached = fetched.batches.last().map(|batch| batch.end().min(end));
        self.offsets[partition] = self.offsets[partition].max(reached.unwrap_or_default());
        Ok(lines)
    }
}

/// In JSON, a raw newline can only be white space.
pub(crate) fn push_line(record: &[u8], lines: &mut Vec<u8>) {
    let start = lines.len();
    lines.extend_from_slice(record);
    memchr::memchr_iter(b'\n', record).for_each(|at| lines[start + at] = b' ');
    lines.push(b'\n');
}
