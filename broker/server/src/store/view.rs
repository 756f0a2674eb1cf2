//! The log as readers see it: only what is durable. No lock is held while a segment is read.

mod vitals;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use stylus_client::batch::header::RecordTime;
use stylus_client::clock::Clock;
use stylus_client::limits::FETCH_BYTES;
use stylus_client::protocol::{Extent, Fetch, PartitionId, StreamConfig, StreamInfo};
use stylus_client::{Error, LogId, Offset, Timestamp};

use super::bookmarks::Bookmarks;
use super::buffers::Buffers;
use super::catalog::{Catalog, Change, Partition, Segment, Stream};
use super::files::Files;
use super::index::{Boundary, Index};
use super::recent::Recent;
use super::segment::Cursor;
use super::{Refusal, Write, decide};
use crate::limits;

/// The reading side of a [`Store`](super::Store).
pub struct View {
    catalog: RwLock<Catalog>,
    files: Arc<Files>,
    clock: Arc<dyn Clock>,
    opened: Timestamp,
    indexes: Mutex<Recent<Index>>,
    buffers: Buffers,
    pulses: Mutex<vitals::Pulses>,
}

/// What a fetch found.
#[derive(Clone, Debug)]
pub struct Read {
    /// Stored batches, end to end and verified; empty at the partition's end.
    pub batches: Bytes,
    /// The partition's end.
    pub end: Offset,
    /// The time since its last append.
    pub quiet: Duration,
}

/// A stream, without its partitions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    /// Its settings.
    pub config: StreamConfig,
    /// No other stream of this log has had it or will.
    pub number: u32,
    /// Whether its first partition has been claimed as a journal.
    pub is_journal: bool,
}

impl Summary {
    fn of(Stream { config, number, partitions, .. }: &Stream) -> Self {
        let is_journal = partitions.first().is_some_and(|first| first.owner.is_some());
        Self { config: config.clone(), number: *number, is_journal }
    }
}

/// A segment as it was when the catalog was consulted.
struct Source {
    file: String,
    segment: Segment,
}

impl Source {
    fn first_not(
        (stream, partition): (&Stream, &Partition),
        of: &PartitionId,
        before: impl FnMut(&Segment) -> bool,
    ) -> Option<Self> {
        partition.first_segment_not(before).map(|segment| Self::new(stream, of, segment))
    }

    fn new(stream: &Stream, of: &PartitionId, segment: Segment) -> Self {
        Self { file: stream.file(of.partition, segment.start), segment }
    }
}

impl View {
    pub(super) fn new(catalog: Catalog, files: Arc<Files>, clock: Arc<dyn Clock>) -> Self {
        let indexes = Mutex::new(Recent::new(limits::INDEXES));
        let (buffers, pulses) = Default::default();
        Self { opened: clock.now(), catalog: RwLock::new(catalog), files, clock, indexes, buffers, pulses }
    }

    /// Shows readers a durable group, all at once.
    pub(super) fn publish(&self, changes: &[Change], doomed: &[String]) {
        let mut catalog = self.catalog.write();
        changes.iter().for_each(|change| catalog.apply(change));
        drop(catalog);
        doomed.iter().for_each(|file| drop(self.indexes.lock().remove(file)));
    }

    /// The catalog as of the last durable group.
    pub(super) fn catalog(&self) -> Catalog {
        self.catalog.read().clone()
    }

    /// The id of this log.
    pub fn log_id(&self) -> LogId {
        self.catalog.read().log
    }

    /// Describes one stream.
    pub fn stream(&self, name: &str) -> Result<StreamInfo, Error> {
        self.catalog.read().stream(name).map(Stream::info)
    }

    /// Describes every stream, in order of name.
    pub fn streams(&self) -> Vec<StreamInfo> {
        self.catalog.read().streams.values().map(Stream::info).collect()
    }

    /// Sums up one stream, if it exists.
    pub fn summary(&self, name: &str) -> Option<Summary> {
        self.catalog.read().streams.get(name).map(Summary::of)
    }

    /// Sums up every stream, in order of name.
    pub fn summaries(&self) -> Vec<Summary> {
        self.catalog.read().streams.values().map(Summary::of).collect()
    }

    /// The records of a partition, if it exists.
    pub fn extent(&self, of: &PartitionId) -> Option<Extent> {
        self.catalog.read().streams.get(&of.stream)?.partitions.get(of.partition as usize).map(Partition::extent)
    }

    /// The name and the kind of every consumer group that has bookmarks, in order of name.
    pub fn consumer_groups(&self) -> Vec<(String, String)> {
        self.catalog.read().bookmarks.iter().map(|(name, it)| (name.clone(), it.kind.clone())).collect()
    }

    /// The bookmarks of a consumer group, if it has any.
    pub fn bookmarks(&self, group: &str) -> Option<Bookmarks> {
        self.catalog.read().bookmarks.get(group).cloned()
    }

    /// Judges a write as the log stands, and does not make it.
    pub fn rehearse(&self, write: Write) -> Result<(), Refusal> {
        decide::decide(&self.catalog.read(), write, self.clock.now()).map(drop)
    }

    /// Whether a fetch would find neither records nor an error. It does not touch the disk.
    pub fn is_at_end(&self, fetch: &Fetch) -> bool {
        self.catalog.read().partition(&fetch.from).is_ok_and(|(_, partition)| partition.end == fetch.offset)
    }

    /// Whether a fetch would find nothing, or only a little that has just been written, and so not wait for the disk.
    pub fn is_at_hand(&self, fetch: &Fetch) -> bool {
        let Ok((Some(Source { file, segment }), read)) = self.locate(fetch) else { return self.is_at_end(fetch) };
        let start = self.indexes.lock().get(&file).and_then(|index| index.nearest(|it| it.offset == fetch.offset));
        start.is_some_and(|start| {
            segment.end == read.end
                && segment.bytes.saturating_sub(start.position) <= limits::FRESH_BYTES
                && self.clock.now().since(start.newest) <= limits::FRESH
        })
    }

    /// Reads from one segment, without waiting.
    pub fn fetch(&self, fetch: &Fetch) -> Result<Read, Error> {
        let (source, read) = self.locate(fetch)?;
        let Some(source) = source else { return Ok(read) };
        if source.segment.is_hole() {
            return Err(Error::Lost { of: fetch.from.clone(), start: source.segment.start, end: source.segment.end });
        }
        let batches = self.visit(
            &source,
            |boundary| boundary.offset <= fetch.offset,
            |cursor, stops| {
                if cursor.at.offset != fetch.offset {
                    cursor.seek(|head| head.end() > fetch.offset)?;
                }
                stops.push(cursor.at);
                cursor.read(FETCH_BYTES.min(fetch.max_bytes as usize), &self.buffers)
            },
        );
        match batches {
            Ok(batches) => Ok(Read { batches, ..read }),
            Err(_) if self.is_gone(&fetch.from, &source) => self.fetch(fetch),
            Err(error) => Err(error.into()),
        }
    }

    /// The offset of the first batch appended at or after `time`, or else the end.
    pub fn offset_at(&self, of: &PartitionId, time: Timestamp) -> Result<Offset, Error> {
        loop {
            let catalog = self.catalog.read();
            let found = catalog.partition(of)?;
            let source = match Source::first_not(found, of, |segment| segment.newest < time) {
                None => return Ok(found.1.end),
                Some(source) if source.segment.oldest >= time => return Ok(source.segment.start),
                Some(source) => source,
            };
            drop(catalog);
            let seek = |cursor: &mut Cursor, _: &mut _| cursor.seek(|head| head.appended >= time);
            match self.visit(&source, |boundary| boundary.newest < time, seek) {
                Ok(head) => return Ok(head.offset),
                Err(_) if self.is_gone(of, &source) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// The offset of the first batch that has a record of this time or a later one. It looks into one segment.
    pub fn batch_reaching(&self, of: &PartitionId, time: RecordTime) -> Result<Option<Offset>, Error> {
        loop {
            let catalog = self.catalog.read();
            let (stream, partition) = catalog.partition(of)?;
            let found = partition.segments.iter().find(|segment| !segment.is_hole() && segment.latest >= time);
            let Some(source) = found.map(|segment| Source::new(stream, of, *segment)) else { return Ok(None) };
            drop(catalog);
            let seek = |cursor: &mut Cursor, _: &mut _| cursor.seek(|head| head.latest >= time);
            match self.visit(&source, |boundary| boundary.latest < time, seek) {
                Ok(head) => return Ok(Some(head.offset)),
                Err(_) if self.is_gone(of, &source) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// The greatest time of any record in a partition.
    pub fn latest(&self, of: &PartitionId) -> Result<Option<RecordTime>, Error> {
        let catalog = self.catalog.read();
        Ok(catalog.partition(of)?.1.segments.iter().filter(|it| !it.is_hole()).map(|it| it.latest).max())
    }

    /// A file that retention or a deletion took during a read is not damage.
    fn is_gone(&self, of: &PartitionId, Source { file, segment }: &Source) -> bool {
        self.catalog.read().partition(of).map_or(true, |(stream, partition)| {
            partition.start() > segment.start || stream.file(of.partition, segment.start) != *file
        })
    }

    /// The segment that holds the offset, if it is not the end, and the answer but for its batches.
    fn locate(&self, Fetch { from, offset, .. }: &Fetch) -> Result<(Option<Source>, Read), Error> {
        let catalog = self.catalog.read();
        let found @ (_, partition) = catalog.partition(from)?;
        let (wanted, start, end) = (*offset, partition.start(), partition.end);
        if wanted < start {
            return Err(Error::Expired { of: from.clone(), wanted, start });
        }
        if wanted > end {
            return Err(Error::PastEnd { of: from.clone(), wanted, end });
        }
        // Nobody could append while the broker was down, so that time is not silence.
        let quiet = self.clock.now().since(partition.appended.max(self.opened));
        let read = Read { batches: Bytes::new(), end, quiet };
        Ok((Source::first_not(found, from, |segment| segment.end <= wanted), read))
    }

    /// Runs `work` on a cursor at the furthest known boundary that `is_usable`. The index learns the landmarks that
    /// the cursor passes, the boundary where it ends, and any others that `work` lists.
    fn visit<T>(
        &self,
        source: &Source,
        is_usable: impl Fn(&Boundary) -> bool,
        work: impl FnOnce(&mut Cursor, &mut Vec<Boundary>) -> Result<T, crate::Error>,
    ) -> Result<T, crate::Error> {
        let nearest = self.indexes.lock().get(&source.file).and_then(|index| index.nearest(is_usable));
        let at = nearest.unwrap_or(Boundary::first(source.segment.start));
        let mut cursor = Cursor::new(self.files.segment(&source.file)?, at, &source.segment);
        let mut stops = Vec::new();
        let result = work(&mut cursor, &mut stops);
        stops.push(cursor.at);

        let mut indexes = self.indexes.lock();
        if indexes.get(&source.file).is_none() {
            indexes.insert(&source.file, Index::default());
        }
        if let Some(index) = indexes.get(&source.file) {
            index.learn(&cursor.landmarks, &stops);
        }
        result
    }
}
