//! The journal: one entry for each step of a shard, committed together with the step's output.
//!
//! An entry has three readers. Recovery repeats its [`Step`]. Nodes downstream take watermarks and
//! drains from its [`Mark`]s, so that data streams hold only data. `status` shows the newest one.
//! Every total in an entry is cumulative, so the newest is enough to go on from.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use stylus_client::batch::Builder;
use stylus_client::protocol::{Append, Commit, Extent, Guard, PartitionId, Position, StreamInfo};

use crate::confidence::Estimate;
use crate::drain::DrainNumber;
use crate::log::{self, Log};
use crate::node::Node;
use crate::reject::{Counts, Retries};
use crate::versioned::Format;
use crate::{Epoch, Offset, Result, Timestamp, time};

const FORMAT: Format = Format { name: "journal entry", version: 1 };

/// Steps count from 1; 0 stands for the state before any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StepNumber(pub u64);

/// A watermark for each time column, by name. A column that is absent stands at [`Timestamp::MIN`].
pub type Watermarks = BTreeMap<String, Timestamp>;

/// One step, and where it left the shard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The step's number.
    pub number: StepNumber,
    /// The epoch that took the step.
    pub epoch: Epoch,
    /// The pipeline that the node belongs to, whose drains it counts.
    pub pipeline: String,
    /// The hash of the node's definition.
    pub definition: u64,
    /// The oldest checkpoint from which this step can be reached by repeating steps. It moves when
    /// the definition changes or the node is reset.
    pub base: StepNumber,
    /// All that was decided from outside.
    pub step: Step,
    /// Event time in each input after the step, by stream.
    pub times: BTreeMap<String, InputTimes>,
    /// Each output after the step, by stream.
    pub marks: BTreeMap<String, Mark>,
    /// The shard's rejects so far.
    pub rejects: Counts,
    /// The processor has more to emit, in steps that read nothing.
    pub pending: bool,
    /// The hash of the step's output, by which a repeat is checked.
    pub output_hash: u64,
    /// How often a repeat has given other output than was committed.
    pub differing: u64,
    /// Under weaker semantics, it holds only a step's output or position, and recovery does not repeat it.
    pub is_aside: bool,
    /// Under at-least-once state, where reading starts again if no later entry saves the position.
    pub resume: Option<Step>,
    /// It is a reset that keeps state which no step of this journal made.
    pub is_carried: bool,
    /// It moves the shard on purpose, or says that it is about to be.
    #[serde(default)]
    pub jump: Option<Jump>,
    /// How far the shard's rejects have been fed back.
    #[serde(default)]
    pub retries: Retries,
    /// What a sink remembers beside its position.
    #[serde(default)]
    pub note: Option<bytes::Bytes>,
    /// Where the shard stands among the node's rescales.
    #[serde(default)]
    pub scale: Scale,
}

/// A move that no reading made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Jump {
    /// To where a new node's `start` says.
    Start,
    /// A rewind of all the node's shards follows.
    Announced,
    /// To the state and the position of an earlier step.
    Back(StepNumber),
    /// Into the next generation, with state and positions from the shards of the last.
    Rescale,
}

/// What readers need to know of a node's rescales. Each rescale writes an entry to every one of its journals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scale {
    /// The number of rescales so far.
    pub generation: u32,
    /// The number of the node's journals, as of the last rescale.
    pub width: u32,
    /// The node has no such shard in this generation.
    pub is_retired: bool,
}

/// Whatever a step depends on that is not a function of the records and the state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// The time of day, as the processor sees it.
    pub clock: Timestamp,
    /// For whatever the processor draws at random.
    pub seed: u64,
    /// The processor was flushed before this step. That can change the order of its output and the
    /// rounding of floats, so a repeat flushes at the same places.
    pub flushed: bool,
    /// What was read from each input, by stream.
    pub inputs: BTreeMap<String, Reading>,
}

/// A step's part of one input.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// The shard's partitions, by number.
    pub places: BTreeMap<u32, Place>,
    /// The watermark of the node's other shards, taken while all these partitions are idle.
    pub borrowed: Option<Timestamp>,
    /// The last drain that every partition has reached.
    pub drained: DrainNumber,
    /// That drain had not been completed by the whole shard before this step.
    pub draining: bool,
    /// The [number](stylus_client::protocol::StreamInfo::number) of the stream that these offsets belong to.
    #[serde(default)]
    pub stream_number: Option<u32>,
    /// Of another node's output, the partitions that other shards read. Only their marks are followed, so that no
    /// watermark has to fall when that node's keys or input move between its shards.
    #[serde(default)]
    pub others: BTreeMap<u32, Place>,
    /// The shard has read all that the writer wrote before this generation.
    #[serde(default)]
    pub arrived: u32,
}

/// A step's part of one partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// The first offset read.
    pub from: Offset,
    /// The next offset to read.
    pub to: Offset,
    /// A source partition that has been quiet for so long that it holds no watermark back.
    pub idle: bool,
    /// The next entry to read in the journal of the partition's writer.
    pub next_mark: Offset,
    /// From the last mark reached.
    pub watermarks: Watermarks,
    /// From the last mark reached.
    pub drained: DrainNumber,
    /// Its broker has not answered yet, so the offsets stand for wherever its oldest record is.
    #[serde(default)]
    pub unplaced: bool,
    /// From the last mark reached.
    #[serde(default)]
    pub generation: u32,
    /// From the last mark reached: nothing is written here, and nothing waits for it.
    #[serde(default)]
    pub is_retired: bool,
}

/// Event time in one input.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InputTimes {
    /// The greatest event time in each source partition.
    pub greatest: BTreeMap<u32, Timestamp>,
    /// Over all the shard's partitions. They never fall.
    pub watermarks: Watermarks,
    /// In place of `greatest`, for a source with a `confidence`.
    #[serde(default)]
    pub estimates: BTreeMap<u32, Estimate>,
}

/// What a reader learns on reaching the end of a step's output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// The end of each partition that the shard has written, were there no gaps. See [`log::ends`].
    pub ends: BTreeMap<u32, Offset>,
    /// No later record has a lower time, unless it says so in a header.
    pub watermarks: Watermarks,
    /// The last drain whose results all come before `ends`.
    pub drained: DrainNumber,
}

impl StepNumber {
    /// The step after this one.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// Where this step's entry lies in the journal.
    pub fn offset(self) -> Offset {
        Offset(self.0.saturating_sub(1))
    }
}

impl fmt::Display for StepNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Reading {
    /// Whether it has read records of a stream that `stream` has since replaced.
    pub(crate) fn is_void(&self, stream: &StreamInfo) -> bool {
        stream.replaces(self.stream_number) && self.places.values().any(|place| place.to > Offset(0))
    }

    /// The least watermark of `column` among the marks that have been reached.
    pub(crate) fn marked(&self, column: &str) -> Timestamp {
        let live = self.places.values().chain(self.others.values()).filter(|place| !place.is_retired);
        live.map(|place| time::watermark(&place.watermarks, column)).min().unwrap_or(Timestamp::MIN)
    }

    /// Whether the shard has partitions of the input, and all of them are idle.
    pub(crate) fn is_idle(&self) -> bool {
        !self.places.is_empty() && self.places.values().all(|place| place.idle)
    }
}

impl Place {
    /// Before the oldest record of a partition, whose extent may not be known.
    pub(crate) fn at_start(extent: Option<Extent>) -> Self {
        let start = extent.unwrap_or_default().start;
        Self { from: start, to: start, unplaced: extent.is_none(), ..Self::default() }
    }
}

impl Step {
    /// A step that stays where this one ended and reads nothing.
    #[must_use]
    pub(crate) fn continued(&self) -> Self {
        let mut step = self.clone();
        for place in step.inputs.values_mut().flat_map(|reading| reading.places.values_mut()) {
            place.from = place.to;
        }
        step
    }

    /// Ends this step early, where `reached` says that its partitions have been read to, and returns the
    /// rest. Marks and drains lie after all of its records, so they go with the rest, and this one keeps
    /// those of the step `before`.
    pub(crate) fn split_off(&mut self, reached: &BTreeMap<PartitionId, Offset>, before: &Self) -> Self {
        let mut rest = self.clone();
        for ((stream, reading), later) in self.inputs.iter_mut().zip(rest.inputs.values_mut()) {
            let earlier = before.inputs.get(stream).cloned().unwrap_or_else(|| Reading {
                drained: before.inputs.values().map(|reading| reading.drained).min().unwrap_or_default(),
                ..Reading::default()
            });
            for ((&partition, place), later) in reading.places.iter_mut().zip(later.places.values_mut()) {
                later.from = reached.get(&PartitionId::new(stream, partition)).copied().unwrap_or(place.from);
                let (from, idle, unplaced) = (place.from, place.idle && place.from == place.to, place.unplaced);
                *place = Place {
                    from,
                    to: later.from,
                    idle,
                    unplaced,
                    ..earlier.places.get(&partition).cloned().unwrap_or_default()
                };
            }
            for (partition, place) in &mut reading.others {
                *place = earlier.others.get(partition).cloned().unwrap_or_default();
            }
            reading.arrived = earlier.arrived;
            (reading.borrowed, reading.drained, reading.draining) = (earlier.borrowed, earlier.drained, false);
        }
        rest
    }

    /// The last drain that every input has reached.
    pub(crate) fn drained(&self) -> DrainNumber {
        self.inputs.values().map(|reading| reading.drained).min().unwrap_or_default()
    }

    /// Whether some inputs have reached a drain that others have not.
    pub(crate) fn is_mid_drain(&self) -> bool {
        self.inputs.values().any(|reading| reading.drained > self.drained())
    }

    /// The step's part of a partition, if the shard read it then.
    pub(crate) fn place(&self, of: &PartitionId) -> Option<&Place> {
        self.inputs.get(&of.stream)?.places.get(&of.partition)
    }

    /// The next offset to read in each partition.
    pub(crate) fn positions(&self) -> Vec<Position> {
        let of_stream = |(stream, reading): (&String, &Reading)| {
            let position = |(&partition, place): (&u32, &Place)| Position {
                of: PartitionId::new(stream, partition),
                offset: place.to,
            };
            reading.places.iter().map(position).collect::<Vec<_>>()
        };
        self.inputs.iter().flat_map(of_stream).collect()
    }
}

impl Entry {
    /// The entry in a journal record.
    pub fn decode(value: &[u8]) -> Result<Self> {
        FORMAT.decode(value)
    }

    /// The newest entry of a journal that can be read.
    pub async fn last(log: &dyn Log, journal: &PartitionId) -> Result<Option<Self>> {
        let extent = log::extent(log, journal).await?;
        log::last_readable(log, journal, extent).await?.map(|value| Self::decode(&value)).transpose()
    }

    /// The last drain whose results have all been written to `stream`.
    pub fn drained(&self, stream: &str) -> DrainNumber {
        self.marks.get(stream).map(|mark| mark.drained).unwrap_or_default()
    }

    /// Where its commit left a partition that it writes. `ends` are those that a log with gaps gave the entry.
    pub(crate) fn end(&self, of: &PartitionId, ends: Option<&[Position]>) -> Offset {
        let end = match ends {
            Some(ends) => ends.iter().find(|end| end.of == *of).map(|end| &end.offset),
            None => self.marks.get(&of.stream).and_then(|mark| mark.ends.get(&of.partition)),
        };
        end.copied().unwrap_or_default()
    }

    /// The first offsets that recovery from a checkpoint of this step reads, in the shard that has `journal`.
    pub(crate) fn holds(&self, node: &Node, journal: &PartitionId) -> Vec<Position> {
        let (mut holds, mut own) = (self.position().positions(), self.number.offset());
        for input in &node.inputs {
            let places = self.position().inputs.get(&input.stream.name).into_iter().flat_map(|it| &it.places);
            for (&partition, place) in places {
                match node.writer(input, partition) {
                    Some(writer) if writer == *journal => own = own.min(place.next_mark),
                    Some(writer) => holds.push(Position { of: writer, offset: place.next_mark }),
                    None => {}
                }
            }
        }
        holds.push(Position { of: journal.clone(), offset: own });
        holds
    }

    /// Where a shard that starts after this entry goes on reading.
    pub(crate) fn position(&self) -> &Step {
        self.resume.as_ref().unwrap_or(&self.step)
    }

    /// The entry of the next step, before that has changed any total.
    pub(crate) fn next(&self, node: &Node, epoch: Epoch, step: Step) -> Self {
        let definition = node.definition_hash();
        let mut next = Self {
            number: self.number.next(),
            epoch,
            pipeline: node.pipeline.clone(),
            definition,
            base: if definition == self.definition { self.base } else { self.number },
            step,
            times: self.times.clone(),
            marks: self.marks.clone(),
            rejects: self.rejects,
            pending: false,
            output_hash: 0,
            differing: self.differing,
            is_aside: false,
            resume: None,
            is_carried: false,
            jump: None,
            retries: self.retries.carried(),
            note: None,
            scale: self.scale,
        };
        // A changed definition may have left streams behind.
        next.times.retain(|stream, _| next.step.inputs.contains_key(stream));
        next
    }

    /// The commit of this entry together with its step's output.
    pub(crate) fn commit(&self, journal: &PartitionId, mut appends: Vec<Append>) -> Result<Commit> {
        appends.push(append(journal, &FORMAT.encode(self)?));
        let (epoch, at, positions) = (self.epoch, self.number.offset(), self.position().positions());
        Ok(Commit { guard: Guard::Journal { journal: journal.clone(), epoch, at, positions }, appends })
    }
}

/// One record for a journal.
pub fn append(journal: &PartitionId, value: &[u8]) -> Append {
    let mut batch = Builder::new();
    batch.push(value);
    Append { to: journal.clone(), batch: batch.finish() }
}
