//! What a backfill is to compute, fixed when it first starts, so that a later run and every machine see the same.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use stylus::Timestamp;
use stylus::schema::{Column, Kind};
use stylus::shard::task::Period;
use stylus::versioned::Format;
use stylus_archive::File;
use stylus_pipelines::file::Source;
use stylus_pipelines::{Pipeline, PlannedNode};
use xxhash_rust::xxh3::xxh3_64;

use crate::transfer::origin::unreadable;

pub(super) const FORMAT: Format = Format { name: "backfill's job", version: 1 };

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Job {
    /// The nodes that run, each after those that it reads, with its shards.
    pub(super) nodes: Vec<(String, u32)>,
    /// By the source's name.
    pub(super) supplies: BTreeMap<String, Supply>,
    pub(super) from: Option<Timestamp>,
    pub(super) to: Option<Timestamp>,
    /// The time of day of every step, and the time of append of every record from a file.
    pub(super) clock: Timestamp,
    /// The [`definition`] of the nodes.
    pub(super) definition: u64,
    /// The program that began it. A node's definition does not cover its Rust code.
    pub(super) program: Stamp,
}

/// Where a source's records come from.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Supply {
    /// The files for each of the source's brokers.
    Files(Vec<Vec<Stamp>>),
    /// Where its archive is, and the files for each partition.
    Archive(String, Vec<Vec<File>>),
}

/// A file, as it was when it was first seen.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub(super) path: PathBuf,
    pub(super) bytes: u64,
    modified: (i64, i64),
}

impl Stamp {
    pub(super) fn of(path: PathBuf) -> anyhow::Result<Self> {
        let found = path.metadata().map_err(|cause| unreadable(&path, cause))?;
        Ok(Self { bytes: found.len(), modified: (found.mtime(), found.mtime_nsec()), path })
    }
}

impl Job {
    /// The same for two jobs that give the same results, unless an archive has grown between them.
    pub(super) fn identity(&self) -> stylus::Result<u64> {
        let files: Vec<_> = (self.supplies.values())
            .map(|supply| match supply {
                Supply::Files(copies) => (Some(copies), None),
                Supply::Archive(place, _) => (None, Some(place)),
            })
            .collect();
        Ok(xxh3_64(&FORMAT.encode(&(files, self.from, self.to, self.definition))?))
    }

    /// The files of an archive that hold one partition of `source`.
    pub(super) fn archived(&self, source: &Source, partition: u32) -> &[File] {
        match self.supplies.get(&source.name) {
            Some(Supply::Archive(_, partitions)) => partitions.get(partition as usize).map_or(&[], Vec::as_slice),
            _ => &[],
        }
    }

    pub(super) fn period(&self, pipeline: &Pipeline) -> Option<Period> {
        let times = self.from.unwrap_or(Timestamp::MIN)..self.to.unwrap_or(Timestamp::MAX);
        let column = |source: &Source| {
            let appended = || Column::new("stylus.appended", Kind::Timestamp);
            (source.stream.name.clone(), time_column(source).cloned().unwrap_or_else(appended))
        };
        self.from.or(self.to).map(|_| Period { times, columns: pipeline.file.sources.iter().map(column).collect() })
    }
}

pub(super) fn time_column(source: &Source) -> Option<&Column> {
    source.columns.iter().find(|column| Some(&column.name) == source.time.as_ref())
}

/// The nodes that are `wanted` and those upstream of them, in the pipeline's order.
pub(super) fn with_upstream(pipeline: &Pipeline, wanted: impl Fn(&PlannedNode) -> bool) -> Vec<&PlannedNode> {
    let (mut read, mut nodes) = (BTreeSet::new(), Vec::new());
    for planned in pipeline.nodes.iter().rev() {
        if wanted(planned) || planned.node.outputs.iter().any(|output| read.contains(&output.stream.name)) {
            read.extend(planned.node.inputs.iter().map(|input| &input.stream.name));
            nodes.push(planned);
        }
    }
    nodes.reverse();
    nodes
}

/// The sources that `nodes` read.
pub(super) fn sources<'a>(pipeline: &'a Pipeline, nodes: &[&PlannedNode]) -> Vec<&'a Source> {
    let is_read = |source: &&Source| nodes.iter().any(|planned| planned.reads.contains(&source.name));
    pipeline.file.sources.iter().filter(is_read).collect()
}

/// Stands for all in the pipeline file that decides the results of `nodes`. Their shards do not.
pub(super) fn definition(pipeline: &Pipeline, nodes: &[&PlannedNode]) -> u64 {
    let mut text = String::new();
    for PlannedNode { node, .. } in nodes {
        let lines =
            node.definition.lines().filter(|it| !it.starts_with(&format!("reads {}.repartition-", node.stream)));
        text.extend(lines.chain([node.stream.as_str()]).flat_map(|line| [line, "\n"]));
    }
    for Source { stream, columns, reading, key, time, .. } in sources(pipeline, nodes) {
        text += &format!("{} {columns:?} {reading:?} {key:?} {time:?}\n", stream.partitions);
    }
    xxh3_64(text.as_bytes())
}
