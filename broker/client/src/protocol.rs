//! What clients and the broker say to each other. Messages are MessagePack maps with named fields,
//! so that a later release can add some; batches travel beside them as raw bytes.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::vitals::{Heard, Hold};
use crate::{Epoch, Offset, Timestamp};

/// One partition of one stream.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    /// The stream's name.
    pub stream: String,
    /// Counted from 0.
    pub partition: u32,
}

impl PartitionId {
    /// Partition `partition` of `stream`.
    pub fn new(stream: impl Into<String>, partition: u32) -> Self {
        Self { stream: stream.into(), partition }
    }
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} partition {}", self.stream, self.partition)
    }
}

/// How long a stream keeps its records. Whole segments are deleted, oldest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    /// Records appended longer ago than this may go. `None` keeps them for ever.
    pub age: Option<Duration>,
    /// The oldest records may go while a partition is larger than this.
    pub bytes: Option<u64>,
    /// The hard cap: while a partition is larger than this, readers' holds no longer spare it.
    pub cap_bytes: Option<u64>,
}

/// What a stream is made with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamConfig {
    /// ASCII letters, digits, `_`, `-` and `.`, not starting with `.`.
    pub name: String,
    /// At least 1.
    pub partitions: u32,
    /// When records are deleted.
    pub retention: Retention,
    /// Only commits under [`Guard::Journal`] may append to an owned stream.
    pub owned: bool,
}

/// A stream as it stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamInfo {
    /// Its settings.
    pub config: StreamConfig,
    /// One for each partition, in order.
    pub partitions: Vec<Extent>,
    /// Tells it from a deleted stream of the same name, if the log can.
    pub number: Option<u32>,
}

impl StreamInfo {
    /// Whether it has been deleted and made again since it had the number `known`.
    pub fn replaces(&self, known: Option<u32>) -> bool {
        known.zip(self.number).is_some_and(|(known, number)| known != number)
    }
}

/// The durable records of a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    /// The oldest offset that retention has left.
    pub start: Offset,
    /// The offset that the next record will get.
    pub end: Offset,
    /// The size on disk.
    pub bytes: u64,
}

/// The ownership of a journal: a partition of an owned stream, whose records are journal entries.
/// Retention always leaves the last entry of a partition that has been claimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// Greater than that of every earlier claim, all of which are now fenced.
    pub epoch: Epoch,
    /// The journal after the last commit of every earlier epoch.
    pub extent: Extent,
}

/// Batches for any number of partitions, appended all or not at all. Safe to send twice.
#[derive(Clone, Debug)]
pub struct Commit {
    /// What makes it safe to repeat.
    pub guard: Guard,
    /// Appended in this order. A partition may be named more than once.
    pub appends: Vec<Append>,
}

/// One batch on its way to a partition.
#[derive(Clone, Debug)]
pub struct Append {
    /// Where it goes.
    pub to: PartitionId,
    /// One whole record batch, from `batch::Builder`.
    pub batch: Bytes,
}

/// The condition under which a commit is applied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Guard {
    /// A writer from outside, with one commit in flight at a time.
    Producer {
        /// Drawn at random by the producer.
        id: u64,
        /// 0 for its first commit, then one more each time. A repeat is acknowledged and not applied.
        sequence: u64,
    },
    /// The owner of a journal. The commit's appends hold exactly one record for that journal.
    Journal {
        /// The journal.
        journal: PartitionId,
        /// Refused unless it is the newest claim's.
        epoch: Epoch,
        /// Where the entry must land. Before the journal's end it is a repeat, acknowledged and not
        /// applied; past the end it is refused.
        at: Offset,
        /// The next offsets that the owner will read, which replace those of its [`Reader`].
        positions: Vec<Position>,
    },
}

/// An offset in a partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The partition.
    pub of: PartitionId,
    /// The offset.
    pub offset: Offset,
}

/// A long-polling read of one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fetch {
    /// The partition.
    pub from: PartitionId,
    /// The answer begins with the batch that holds this offset.
    pub offset: Offset,
    /// Exceeded only so as to return at least one batch.
    pub max_bytes: u32,
    /// How long to wait if `offset` is the end.
    pub wait: Duration,
}

/// The answer to a [`Fetch`].
#[derive(Clone, Debug)]
pub struct Fetched {
    /// Consecutive durable batches; none if the wait ran out.
    pub batches: Vec<crate::batch::Batch>,
    /// The partition's end when they were read.
    pub end: Offset,
    /// By the broker's clock, the time since the last append, or since the stream was made or the broker started.
    pub quiet: Duration,
}

/// A shard, as the broker knows it: whose lag it reports, and for whom retention waits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reader {
    /// Identifies the reader. The partition is the shard's number.
    pub journal: PartitionId,
    /// A label for metrics.
    pub pipeline: String,
    /// A label for metrics.
    pub node: String,
    /// The partitions whose lag is reported. One with no position yet counts from its start.
    pub reads: Vec<PartitionId>,
    /// The partitions that retention spares: whole, until a [`Report`] gives an offset.
    pub needs: Vec<PartitionId>,
}

/// What a shard tells the broker about its checkpoints. Fenced like a commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// The reader.
    pub journal: PartitionId,
    /// Refused unless it is the newest claim's.
    pub epoch: Epoch,
    /// When its newest local checkpoint was taken; `None` leaves what is known.
    pub checkpointed: Option<Timestamp>,
    /// Its newest upload; `None` leaves what is known.
    pub upload: Option<Upload>,
}

/// An uploaded checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upload {
    /// When it was complete.
    pub time: Timestamp,
    /// The first offsets that recovery from the store needs. They replace the earlier holds.
    pub holds: Vec<Position>,
}

/// A reader as it stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReaderInfo {
    /// As registered.
    pub reader: Reader,
    /// One for each of `reader.reads`.
    pub lags: Vec<Lag>,
    /// From the newest [`Report`] that gave it.
    pub checkpointed: Option<Timestamp>,
    /// From the newest [`Report`] that gave it.
    pub uploaded: Option<Timestamp>,
    /// That of the newest claim of its journal; 0 if there has been none.
    #[serde(default)]
    pub epoch: Epoch,
    /// Its newest pulse.
    #[serde(default)]
    pub heard: Option<Heard>,
    /// One for each of `reader.reads`, from a log whose retention waits for its readers.
    #[serde(default)]
    pub holds: Vec<Hold>,
}

/// How far a Kafka consumer group is behind in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupLag {
    /// The group's name.
    pub group: String,
    /// Counted from the offset that it committed.
    pub lag: Lag,
}

/// How far a reader is behind in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lag {
    /// The partition.
    pub of: PartitionId,
    /// The records after its committed position.
    pub records: u64,
    /// The time since the first of them was appended; zero if there is none.
    pub age: Duration,
}
