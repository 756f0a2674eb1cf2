//! All that the broker knows apart from the records themselves, and the changes that move it on.
//!
//! The writer, the readers' copy and recovery all go through [`Catalog::apply`], so they cannot disagree.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use stylus_client::batch::header::RecordTime;
use stylus_client::protocol::{Extent, PartitionId, Position, Reader, Report, StreamConfig, StreamInfo};
use stylus_client::{Epoch, Error, LogId, Offset, Timestamp};

use super::bookmarks::{self, Bookmarks, Moves};
use super::senders::{self, Senders};
use crate::limits;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Catalog {
    pub log: LogId,
    pub streams: BTreeMap<String, Stream>,
    pub readers: BTreeMap<PartitionId, Progress>,
    pub producers: BTreeMap<u64, Producer>,
    #[serde(default)]
    pub senders: Senders,
    /// By consumer group.
    #[serde(default)]
    pub bookmarks: BTreeMap<String, Bookmarks>,
    streams_made: u32,
    /// Orders producers by their last commit, whatever the clock does.
    producer_commits: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stream {
    pub config: StreamConfig,
    pub partitions: Vec<Partition>,
    /// Never used twice. It keeps apart the files of a deleted stream and its namesake, and those of names that differ
    /// only in case, which some file systems confuse.
    pub number: u32,
    /// The counts of partitions that it has outgrown. A partition's files bear the count that it was made under.
    #[serde(default)]
    pub outgrown: BTreeSet<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Partition {
    /// Oldest first, without gaps, each with at least one offset. The last ends at `end`.
    pub segments: VecDeque<Segment>,
    pub end: Offset,
    /// The time of the last append, or else of the stream's making. Never decreases.
    pub appended: Timestamp,
    /// Set once the partition is claimed as a journal.
    pub owner: Option<Owner>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Segment {
    pub start: Offset,
    pub end: Offset,
    /// Whatever the file holds beyond this was never acknowledged. 0 for a hole, which has no file.
    pub bytes: u64,
    pub oldest: Timestamp,
    pub newest: Timestamp,
    /// The greatest time of any of its records.
    #[serde(default)]
    pub latest: RecordTime,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Owner {
    pub epoch: Epoch,
    /// Recognises a repeat of the claim.
    pub token: u64,
    /// The journal's end at the claim. This epoch wrote every entry from here on.
    pub from: Offset,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Producer {
    /// That of its last commit.
    pub sequence: u64,
    rank: u64,
}

/// A reader and how far it has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub reader: Reader,
    /// Has exactly the partitions of `reader.reads`; 0 stands for the start.
    pub positions: BTreeMap<PartitionId, Offset>,
    /// Has exactly the partitions of `reader.needs`; 0 spares the whole.
    pub holds: BTreeMap<PartitionId, Offset>,
    pub checkpointed: Option<Timestamp>,
    pub uploaded: Option<Timestamp>,
}

/// One durable fact, already decided.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Stream {
        config: StreamConfig,
        time: Timestamp,
        number: u32,
    },
    Grow {
        name: String,
        partitions: u32,
        time: Timestamp,
    },
    /// The tombstone of a stream and all its segments.
    Delete {
        name: String,
        number: u32,
    },
    Claim {
        journal: PartitionId,
        owner: Owner,
    },
    Append {
        to: PartitionId,
        new_segment: bool,
        records: u32,
        bytes: u64,
        time: Timestamp,
        latest: RecordTime,
    },
    Sent {
        key: senders::Key,
        epoch: i16,
        sent: senders::Sent,
    },
    Bookmarks {
        moves: Moves,
        time: Timestamp,
        /// The consumer groups that make room.
        evicted: Vec<String>,
    },
    Ungroup(String),
    Sequence {
        producer: u64,
        sequence: u64,
    },
    Positions {
        journal: PartitionId,
        positions: Vec<Position>,
    },
    Register(Reader),
    Report(Report),
    Forget(PartitionId),
    /// The tombstone of every segment before `start`.
    Trim {
        of: PartitionId,
        start: Offset,
    },
}

impl Catalog {
    pub fn new(log: LogId) -> Self {
        let (streams, readers, producers, senders, bookmarks) = Default::default();
        Self { log, streams, readers, producers, senders, bookmarks, streams_made: 0, producer_commits: 0 }
    }

    /// The number of the stream of this name, or the one that it would get.
    pub fn number_for(&self, name: &str) -> u32 {
        self.streams.get(name).map_or(self.streams_made.saturating_add(1), |stream| stream.number)
    }

    pub fn stream(&self, name: &str) -> Result<&Stream, Error> {
        self.streams.get(name).ok_or_else(|| Error::NoStream(name.to_owned()))
    }

    pub fn partition(&self, id: &PartitionId) -> Result<(&Stream, &Partition), Error> {
        let stream = self.stream(&id.stream)?;
        let last = stream.partitions.len().saturating_sub(1);
        let missing = || Error::Refused(format!("there is no {id}; that stream has partitions 0 to {last}"));
        Ok((stream, stream.partitions.get(id.partition as usize).ok_or_else(missing)?))
    }

    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Stream, &Partition)> {
        self.streams.iter().flat_map(|(name, stream)| {
            (0..).zip(&stream.partitions).map(move |(number, it)| (PartitionId::new(name, number), stream, it))
        })
    }

    /// A checksum shows only that a catalog is as it was written. This shows that it can be relied on.
    pub fn check(&self) -> Result<(), String> {
        let is_sound = |name: &String, Stream { config, partitions, outgrown, .. }: &Stream| {
            *name == config.name
                && partitions.len() == config.partitions as usize
                && outgrown.last().is_none_or(|count| *count < config.partitions)
                && partitions.iter().all(Partition::is_sound)
        };
        let unsound = self.streams.iter().find(|(name, stream)| !is_sound(name, stream));
        unsound.map_or(Ok(()), |(name, _)| Err(format!("the catalog contradicts itself about the stream {name:.200}")))
    }

    /// Takes on a stream that a segment's name describes. Of two namesakes, the newer stays.
    pub fn adopt(&mut self, found: Stream) {
        self.streams_made = self.streams_made.max(found.number);
        match self.streams.get_mut(&found.config.name) {
            Some(known) if known.number == found.number => {
                known.have_had(found.config.partitions, Timestamp::default())
            }
            Some(known) if known.number > found.number => {}
            _ => self.replace_stream(found),
        }
    }

    /// The files that a change, not yet applied, makes garbage of.
    pub fn doomed_by(&self, change: &Change) -> Vec<String> {
        match change {
            Change::Trim { of, start } => self.files_before(of, *start),
            Change::Delete { name, .. } => {
                let count = self.streams.get(name).map_or(0, |stream| stream.config.partitions);
                (0..count).flat_map(|at| self.files_before(&PartitionId::new(name, at), Offset(u64::MAX))).collect()
            }
            _ => Vec::new(),
        }
    }

    fn files_before(&self, of: &PartitionId, start: Offset) -> Vec<String> {
        let Ok((stream, partition)) = self.partition(of) else { return Vec::new() };
        let doomed = partition.segments.iter().take_while(|segment| segment.end <= start);
        doomed.map(|segment| stream.file(of.partition, segment.start)).collect()
    }

    /// A change to something that does not exist changes nothing.
    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Stream { config, time, number } => self.put_stream(config, *time, *number),
            Change::Grow { name, partitions, time } => {
                if let Some(stream) = self.streams.get_mut(name) {
                    stream.have_had(*partitions, *time);
                }
            }
            Change::Delete { name, number } => {
                self.streams_made = self.streams_made.max(*number);
                self.remove_stream(name);
            }
            Change::Claim { journal, owner } => self.edit(journal, |partition| partition.owner = Some(*owner)),
            Change::Append { to, new_segment, records, bytes, time, latest } => {
                self.edit(to, |partition| partition.append(*new_segment, *records, *bytes, *time, *latest));
            }
            Change::Sent { key, epoch, sent } => self.senders.note(*key, *epoch, *sent),
            Change::Bookmarks { moves, time, evicted } => {
                evicted.iter().for_each(|group| drop(self.bookmarks.remove(group)));
                bookmarks::apply(&mut self.bookmarks, moves, *time);
            }
            Change::Ungroup(group) => drop(self.bookmarks.remove(group)),
            Change::Sequence { producer, sequence } => self.put_producer(*producer, *sequence),
            Change::Positions { journal, positions } => {
                if let Some(progress) = self.readers.get_mut(journal) {
                    update(&mut progress.positions, positions);
                }
            }
            Change::Register(reader) => self.put_reader(reader),
            Change::Report(report) => {
                if let Some(progress) = self.readers.get_mut(&report.journal) {
                    progress.report(report);
                }
            }
            Change::Forget(journal) => drop(self.readers.remove(journal)),
            Change::Trim { of, start } => {
                self.edit(of, |partition| partition.segments.retain(|segment| segment.end > *start));
            }
        }
    }

    pub fn edit(&mut self, id: &PartitionId, edit: impl FnOnce(&mut Partition)) {
        let stream = self.streams.get_mut(&id.stream);
        if let Some(partition) = stream.and_then(|stream| stream.partitions.get_mut(id.partition as usize)) {
            edit(partition);
        }
    }

    fn put_stream(&mut self, config: &StreamConfig, time: Timestamp, number: u32) {
        if let Some(stream) = self.streams.get_mut(&config.name).filter(|stream| stream.number == number) {
            stream.config.retention = config.retention;
            return;
        }
        self.streams_made = self.streams_made.max(number);
        self.replace_stream(Stream::new(config.clone(), number, time));
    }

    /// There is one to replace only in a salvage that has missed its tombstone.
    fn replace_stream(&mut self, stream: Stream) {
        self.remove_stream(&stream.config.name);
        self.streams.insert(stream.config.name.clone(), stream);
    }

    fn remove_stream(&mut self, name: &str) {
        if let Some(stream) = self.streams.remove(name) {
            self.senders.forget_stream(stream.number);
            bookmarks::forget_stream(&mut self.bookmarks, name);
        }
    }

    fn put_producer(&mut self, id: u64, sequence: u64) {
        self.producer_commits = self.producer_commits.saturating_add(1);
        self.producers.insert(id, Producer { sequence, rank: self.producer_commits });
        if self.producers.len() > limits::PRODUCERS
            && let Some((&quietest, _)) = self.producers.iter().min_by_key(|(_, producer)| producer.rank)
        {
            self.producers.remove(&quietest);
        }
    }

    fn put_reader(&mut self, reader: &Reader) {
        let old = self.readers.get(&reader.journal);
        let carry = |named: &[PartitionId], old: Option<&BTreeMap<PartitionId, Offset>>| {
            let known = |id| old.and_then(|old| old.get(id)).copied().unwrap_or_default();
            named.iter().map(|id| (id.clone(), known(id))).collect()
        };
        let progress = Progress {
            reader: reader.clone(),
            positions: carry(&reader.reads, old.map(|old| &old.positions)),
            holds: carry(&reader.needs, old.map(|old| &old.holds)),
            checkpointed: old.and_then(|old| old.checkpointed),
            uploaded: old.and_then(|old| old.uploaded),
        };
        self.readers.insert(reader.journal.clone(), progress);
    }
}

impl Stream {
    pub fn new(config: StreamConfig, number: u32, time: Timestamp) -> Self {
        let partitions = vec![Partition { appended: time, ..Partition::default() }; config.partitions as usize];
        Self { config, partitions, number, outgrown: BTreeSet::new() }
    }

    /// Notes that it has had this many partitions, and grows to that if it has fewer.
    fn have_had(&mut self, count: u32, time: Timestamp) {
        if count != self.config.partitions {
            self.outgrown.insert(count.min(self.config.partitions));
            self.config.partitions = count.max(self.config.partitions);
            self.partitions
                .resize(self.config.partitions as usize, Partition { appended: time, ..Partition::default() });
        }
    }

    pub fn info(&self) -> StreamInfo {
        let partitions = self.partitions.iter().map(Partition::extent).collect();
        StreamInfo { config: self.config.clone(), partitions, number: Some(self.number) }
    }
}

impl Partition {
    pub fn start(&self) -> Offset {
        self.segments.front().map_or(self.end, |segment| segment.start)
    }

    pub fn extent(&self) -> Extent {
        Extent { start: self.start(), end: self.end, bytes: self.segments.iter().map(|segment| segment.bytes).sum() }
    }

    /// The first segment for which `before` is false.
    pub fn first_segment_not(&self, before: impl FnMut(&Segment) -> bool) -> Option<Segment> {
        self.segments.get(self.segments.partition_point(before)).copied()
    }

    fn is_sound(&self) -> bool {
        let follow =
            |end, it: &Segment| (it.start == end && end < it.end && it.bytes <= limits::FILE_BYTES).then_some(it.end);
        self.segments.iter().try_fold(self.start(), follow) == Some(self.end)
    }

    fn append(&mut self, new_segment: bool, records: u32, bytes: u64, time: Timestamp, latest: RecordTime) {
        if new_segment {
            self.segments.push_back(Segment { oldest: time, ..Segment::hole(self.end..self.end) });
        }
        self.end = self.end.plus(records.into());
        self.appended = time;
        if let Some(segment) = self.segments.back_mut() {
            let (bytes, latest) = (segment.bytes.saturating_add(bytes), segment.latest.max(latest));
            *segment = Segment { end: self.end, bytes, newest: time, latest, ..*segment };
        }
    }
}

impl Segment {
    /// Offsets that a salvage gave up.
    pub fn hole(Range { start, end }: Range<Offset>) -> Self {
        Self {
            start,
            end,
            bytes: 0,
            oldest: Timestamp::default(),
            newest: Timestamp::default(),
            latest: RecordTime::MIN,
        }
    }

    pub fn is_hole(&self) -> bool {
        self.bytes == 0
    }
}

impl Progress {
    fn report(&mut self, report: &Report) {
        self.checkpointed = report.checkpointed.or(self.checkpointed);
        if let Some(upload) = &report.upload {
            self.uploaded = Some(upload.time);
            self.holds.values_mut().for_each(|hold| *hold = Offset(0));
            update(&mut self.holds, &upload.holds);
        }
    }
}

fn update(offsets: &mut BTreeMap<PartitionId, Offset>, positions: &[Position]) {
    for position in positions {
        if let Some(offset) = offsets.get_mut(&position.of) {
            *offset = position.offset;
        }
    }
}
