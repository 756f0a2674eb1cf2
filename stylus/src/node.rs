//! What a node reads and writes, and which partitions fall to each shard.

use std::time::Duration;

use stylus_client::protocol::{PartitionId, Reader, Retention, StreamConfig};
use xxhash_rust::xxh3::xxh3_64;

use crate::confidence::Confidence;
use crate::processor::Sieve;
use crate::schema::Column;
use crate::semantics::Semantics;

/// The most shards of one node: its repartition stream has a partition for each pair of them.
pub const MAX_SHARDS: u32 = 64;

/// The size of the pieces in which a range is decoded, unless its source names another. Small pieces keep
/// their columns in the processor's cache.
pub const SPLIT_BYTES: usize = 1 << 20;

/// What follows the name of a node's stream in that of its [rescales](Node::rescales).
pub const RESCALES: &str = ".rescales";

/// All that the runtime knows of a node, apart from its processor.
#[derive(Clone, Debug)]
pub struct Node {
    /// The pipeline's name.
    pub pipeline: String,
    /// The node's name in the pipeline file.
    pub name: String,
    /// The name of its output on the broker, after which its other streams are named.
    pub stream: String,
    /// The stream that holds the pipeline's drain marks.
    pub drains: StreamConfig,
    /// How many processes share its work.
    pub shards: u32,
    /// What a crash may do to its state and output.
    pub semantics: Semantics,
    /// The retention of the streams that it owns.
    pub retention: Retention,
    /// What it reads; processors know an input by its place here.
    pub inputs: Vec<Input>,
    /// What it writes; processors know an output by its place here.
    pub outputs: Vec<Output>,
    /// Everything that decides its output. A step is repeated only under the same definition.
    pub definition: String,
    /// Everything that decides what its state means. State is kept only under the same layout.
    pub layout: String,
}

/// A stream that a node reads.
#[derive(Clone, Debug)]
pub struct Input {
    /// The stream.
    pub stream: StreamConfig,
    /// The columns to decode; the record's other fields are skipped.
    pub columns: Vec<Column>,
    /// The time columns whose watermarks the node follows. A source has at most one.
    pub times: Vec<String>,
    /// Who writes it.
    pub origin: Origin,
    /// A test of its rows that needs no state, and so can run on the cores that decode them.
    pub sieve: Option<Sieve>,
}

/// Who writes an input, which decides where its watermarks come from.
#[derive(Clone, Debug)]
pub enum Origin {
    /// Producers outside. The watermark follows from the records.
    Source(SourceTime),
    /// Another node, whose journal holds the watermarks.
    Node {
        /// That journal.
        journal: StreamConfig,
    },
    /// Producers outside, as a table: every shard reads all of it, and ahead of the other inputs. Tables
    /// come first among a node's inputs.
    Table,
    /// This node's own shards, through [`Node::repartition`].
    Repartition {
        /// From 1. Its rows follow only from inputs of earlier rounds; those from outside are round 0.
        round: u8,
    },
}

/// How a source is read, and how its watermark is worked out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceTime {
    /// The time column is not in the records: it is the time of their append.
    pub from_append: bool,
    /// How far the watermark trails the greatest event time.
    pub lateness: Duration,
    /// If set, the watermark is estimated so that this share of records is on time, and `lateness` is unused.
    pub confidence: Option<Confidence>,
    /// How far an event time may lead its append and still be believed.
    pub max_ahead: Duration,
    /// How long a partition may be quiet before it stops holding the watermark.
    pub idle: Duration,
    /// A step's range of one partition is decoded in pieces of about this size, each on any core.
    pub split_bytes: usize,
}

/// A stream that a node writes.
#[derive(Clone, Debug)]
pub struct Output {
    /// The stream. It has a partition for each shard, or for each pair if it repartitions, and keeps them all
    /// through a rescale to fewer.
    pub stream: StreamConfig,
    /// Its columns.
    pub columns: Vec<Column>,
    /// The time columns that have watermarks.
    pub times: Vec<String>,
    /// Its round, if it is one of the node's [`Node::repartition`] streams.
    pub round: Option<u8>,
}

impl Node {
    /// The node's output.
    pub fn output(&self) -> StreamConfig {
        self.owned("", self.shards)
    }

    /// The node's journals: one partition for each shard.
    pub fn journal(&self) -> StreamConfig {
        self.owned(".journal", self.shards)
    }

    /// Where its rescales are recorded. The stream is made by the first, and is never trimmed.
    pub fn rescales(&self) -> StreamConfig {
        StreamConfig { retention: Retention::default(), ..self.owned(RESCALES, 1) }
    }

    /// On another broker that the node reads from, the journals through which it reports its positions.
    /// They bear the pipeline's name, as a spare copy of it has the same nodes.
    pub(crate) fn remote_journal(&self) -> StreamConfig {
        self.owned(&format!(".{}.remote", self.pipeline), self.shards)
    }

    /// Where the records that the node cannot use go.
    pub fn rejects(&self) -> StreamConfig {
        self.owned(".rejects", self.shards)
    }

    /// A stream through which shards send each other rows. Each pair of shards has a partition, so
    /// that every partition has one writer, whose journal gives its watermark.
    pub fn repartition(&self, round: u8) -> StreamConfig {
        self.owned(&format!(".repartition-{round}"), self.shards * self.shards)
    }

    fn owned(&self, suffix: &str, partitions: u32) -> StreamConfig {
        StreamConfig { name: format!("{}{suffix}", self.stream), partitions, retention: self.retention, owned: true }
    }

    /// The streams of records that must exist before a shard starts.
    pub fn streams(&self) -> Vec<StreamConfig> {
        let mut streams = vec![self.rejects()];
        streams.extend(self.outputs.iter().map(|output| output.stream.clone()));
        streams.extend(self.inputs.iter().filter(|input| !input.repartitions()).map(|input| input.stream.clone()));
        streams
    }

    /// The streams of journals that must exist before a shard starts.
    pub fn journals(&self) -> Vec<StreamConfig> {
        let mut journals = vec![self.journal(), self.drains.clone()];
        for input in &self.inputs {
            if let Origin::Node { journal } = &input.origin {
                journals.push(journal.clone());
            }
        }
        journals
    }

    /// Whether it delivers what it reads to somewhere else, and so has no processor, state or results.
    pub(crate) fn is_sink(&self) -> bool {
        self.outputs.is_empty()
    }

    /// The journal of one shard.
    pub fn journal_of(&self, shard: u32) -> PartitionId {
        PartitionId::new(self.journal().name, shard)
    }

    /// The partitions of `input` that `shard` reads, each with the journal of its writer if it has one.
    pub(crate) fn assigned(&self, input: &Input, shard: u32) -> Vec<(PartitionId, Option<PartitionId>)> {
        let is_own = |partition: &u32| match input.origin {
            Origin::Table => true,
            Origin::Repartition { .. } => ends_of(*partition).1 == shard,
            Origin::Source(_) | Origin::Node { .. } => partition % self.shards == shard,
        };
        let with_writer = |number| (PartitionId::new(&input.stream.name, number), self.writer(input, number));
        (0..input.stream.partitions).filter(is_own).map(with_writer).collect()
    }

    /// The journal of the shard that writes a partition of `input`, unless that comes from outside.
    pub(crate) fn writer(&self, input: &Input, partition: u32) -> Option<PartitionId> {
        match &input.origin {
            Origin::Source(_) | Origin::Table => None,
            Origin::Node { journal } => Some(PartitionId::new(&journal.name, partition)),
            Origin::Repartition { .. } => Some(self.journal_of(ends_of(partition).0)),
        }
    }

    /// The partition of the repartition stream that carries rows from one shard to another. The first `n` shards
    /// use the first `n * n` partitions, so that a rescale gives none of them another writer.
    pub(crate) fn route(&self, from: u32, to: u32) -> u32 {
        if from >= to { from * from + to } else { to * to + to + 1 + from }
    }

    /// How the broker should know `shard`.
    pub fn reader(&self, shard: u32) -> Reader {
        let assigned = || self.inputs.iter().flat_map(|input| self.assigned(input, shard));
        let reads: Vec<_> = assigned().map(|(partition, _)| partition).collect();
        let mut needs = reads.clone();
        needs.extend(assigned().filter_map(|(_, writer)| writer));
        needs.push(self.journal_of(shard));
        needs.sort();
        needs.dedup();
        Reader {
            journal: self.journal_of(shard),
            pipeline: self.pipeline.clone(),
            node: self.name.clone(),
            reads,
            needs,
        }
    }

    /// The definition as journal entries name it.
    pub(crate) fn definition_hash(&self) -> u64 {
        xxh3_64(self.definition.as_bytes())
    }
}

/// The shards that write and read a partition of a repartition stream.
pub fn ends_of(partition: u32) -> (u32, u32) {
    let higher = partition.isqrt();
    let rest = partition - higher * higher;
    if rest <= higher { (higher, rest) } else { (rest - higher - 1, higher) }
}

impl Input {
    pub(crate) fn is_table(&self) -> bool {
        matches!(self.origin, Origin::Table)
    }

    /// Whether another node writes it.
    pub(crate) fn is_node(&self) -> bool {
        matches!(self.origin, Origin::Node { .. })
    }

    /// The size of the pieces in which it is decoded.
    pub(crate) fn split_bytes(&self) -> usize {
        if let Origin::Source(rules) = self.origin { rules.split_bytes } else { SPLIT_BYTES }
    }

    /// Whether the node's own shards write it.
    pub(crate) fn repartitions(&self) -> bool {
        self.round() > 0
    }

    /// When it is drained, among the node's inputs.
    pub(crate) fn round(&self) -> u8 {
        if let Origin::Repartition { round } = self.origin { round } else { 0 }
    }
}
