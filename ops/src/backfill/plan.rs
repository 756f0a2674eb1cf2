//! A job as stages of tasks. Pure, so every machine comes to the same plan.

use std::collections::BTreeMap;

use stylus::node::{Input, Node, Origin};
use stylus_client::protocol::PartitionId;
use stylus_pipelines::file::Source;
use stylus_pipelines::{Pipeline, PlannedNode};
use stylus_typed::plan::Kind;

use super::job::{self, Job, Supply};
use super::spool::Spool;

pub(super) struct Plan<'a> {
    pub(super) job: &'a Job,
    pub(super) pipeline: &'a Pipeline,
    pub(super) nodes: Vec<&'a PlannedNode>,
    /// Each reads only what earlier ones wrote.
    pub(super) stages: Vec<Stage<'a>>,
    /// What the stages write, by partition.
    spools: BTreeMap<PartitionId, Vec<Spool>>,
}

/// Tasks that can run side by side.
pub(super) struct Stage<'a> {
    pub(super) label: String,
    pub(super) tasks: Vec<Task<'a>>,
}

pub(super) struct Task<'a> {
    /// As in `3.0`: its stage, and its place there.
    pub(super) name: String,
    pub(super) work: Work<'a>,
    pub(super) writes: Vec<Spool>,
}

pub(super) enum Work<'a> {
    /// Deals the files of one of a source's brokers out to its partitions.
    Split(&'a Source, usize),
    Steps {
        planned: &'a PlannedNode,
        shard: u32,
        round: u8,
        lanes: Vec<Lane<'a>>,
    },
}

pub(super) struct Lane<'a> {
    pub(super) input: usize,
    pub(super) partitions: Vec<u32>,
    pub(super) holds: bool,
    pub(super) from: Content<'a>,
}

pub(super) enum Content<'a> {
    /// Those of one of the source's brokers.
    Files(&'a Source, usize),
    /// One partition of the source's archive.
    Archive(&'a Source, u32),
    Spool(Spool),
}

impl<'a> Plan<'a> {
    /// `pipeline` must have the job's shards.
    pub(super) fn new(job: &'a Job, pipeline: &'a Pipeline) -> Self {
        let is_run = |planned: &PlannedNode| job.nodes.iter().any(|(name, _)| *name == planned.node.name);
        let nodes = job::with_upstream(pipeline, is_run);
        let mut plan = Self { job, pipeline, nodes: nodes.clone(), stages: Vec::new(), spools: BTreeMap::new() };
        let splits = job::sources(pipeline, &nodes).into_iter().flat_map(|source| plan.splits(source)).collect();
        plan.add("split the files".into(), splits);
        // Which timers a drain fires depends on the last watermark, so up to such a node that must be the live one.
        let timed = job::with_upstream(pipeline, |planned| is_run(planned) && planned.kind() == Some(Kind::Stateful));
        for planned in nodes {
            let (node, holds) = (&planned.node, timed.iter().any(|it| it.node.name == planned.node.name));
            for round in 0..=rounds(node) {
                let task = |shard| {
                    let lanes = (0..node.inputs.len()).flat_map(|input| plan.lanes(node, input, (shard, round), holds));
                    (Work::Steps { planned, shard, round, lanes: lanes.collect() }, writes(node, shard, round))
                };
                let (tasks, name) = ((0..node.shards).map(task).collect(), &node.name);
                let label = match (round, rounds(node)) {
                    (0, 0) => name.clone(),
                    (0, _) => format!("{name}, map"),
                    (_, 1) => format!("{name}, reduce"),
                    _ => format!("{name}, reduce {round}"),
                };
                plan.add(label, tasks);
            }
        }
        plan
    }

    /// All that is written to a stream, by partition.
    pub(super) fn spools_of(&self, stream: &str) -> impl Iterator<Item = &Spool> {
        self.spools.range(PartitionId::new(stream, 0)..=PartitionId::new(stream, u32::MAX)).flat_map(|(_, all)| all)
    }

    fn add(&mut self, label: String, tasks: Vec<(Work<'a>, Vec<Spool>)>) {
        for spool in tasks.iter().flat_map(|(_, writes)| writes) {
            self.spools.entry(spool.of.clone()).or_default().push(spool.clone());
        }
        let stage = self.stages.len() + 1;
        let task = |(index, (work, writes))| Task { name: format!("{stage}.{index}"), work, writes };
        if !tasks.is_empty() {
            self.stages.push(Stage { label, tasks: tasks.into_iter().enumerate().map(task).collect() });
        }
    }

    /// None if just one task reads the files, which it then does itself. But partitions by key can be far apart in
    /// time, or empty, and only as spools can they be read each at its own pace.
    fn splits(&self, source: &'a Source) -> Vec<(Work<'a>, Vec<Spool>)> {
        let partitions = source.stored().partitions;
        let readers = self.nodes.iter().filter(|planned| planned.reads.contains(&source.name)).map(|it| &it.node);
        let tasks = |node: &Node| match source.is_table {
            true => node.shards * (u32::from(rounds(node)) + 1),
            false => node.shards.min(partitions),
        };
        let is_direct = readers.map(tasks).sum::<u32>() == 1 && (partitions == 1 || source.key.is_none());
        let split = |copy| {
            let spool = |partition| Spool { of: PartitionId::new(&source.stream.name, partition), round: 0 };
            (Work::Split(source, copy), partitions_of(source, copy).map(spool).collect())
        };
        match self.job.supplies.get(&source.name) {
            Some(Supply::Files(copies)) if !is_direct => (0..copies.len()).map(split).collect(),
            _ => Vec::new(),
        }
    }

    fn lanes(&self, node: &Node, input: usize, (shard, round): (u32, u8), holds: bool) -> Vec<Lane<'a>> {
        let Input { stream, origin, .. } = &node.inputs[input];
        let is_read = match origin {
            Origin::Table => true,
            Origin::Source(_) | Origin::Node { .. } => round == 0,
            Origin::Repartition { round: its } => *its == round,
        };
        let source = self.pipeline.file.sources.iter().find(|source| source.stream.name == stream.name);
        let mut lanes = Vec::new();
        for id in node.reader(shard).reads.into_iter().filter(|id| is_read && id.stream == stream.name) {
            match (self.spools.get(&id), source) {
                (Some(spools), _) => lanes.extend(spools.iter().map(|spool| Lane {
                    input,
                    partitions: vec![id.partition],
                    // An earlier round knows nothing of the time that the later ones reach.
                    holds: holds && Some(spool) == spools.last(),
                    from: Content::Spool(spool.clone()),
                })),
                (None, Some(source)) => {
                    lanes.extend(self.supplied(source, id.partition).map(|(partitions, from)| Lane {
                        input,
                        partitions,
                        holds,
                        from,
                    }))
                }
                (None, None) => {}
            }
        }
        lanes
    }

    /// What begins with `partition` of a source that is not split, and all its partitions.
    fn supplied(&self, source: &'a Source, partition: u32) -> Option<(Vec<u32>, Content<'a>)> {
        let each = source.stored().partitions;
        match self.job.supplies.get(&source.name)? {
            Supply::Archive(..) => Some((vec![partition], Content::Archive(source, partition))),
            Supply::Files(_) => {
                let copy = (partition / each) as usize;
                partition
                    .is_multiple_of(each)
                    .then(|| (partitions_of(source, copy).collect(), Content::Files(source, copy)))
            }
        }
    }
}

impl Task<'_> {
    pub(super) fn reads(&self) -> impl Iterator<Item = &Spool> {
        let lanes = if let Work::Steps { lanes, .. } = &self.work { lanes.as_slice() } else { &[] };
        lanes.iter().filter_map(|lane| if let Content::Spool(spool) = &lane.from { Some(spool) } else { None })
    }
}

/// The partitions that lie on the source's broker at index `copy`.
pub(super) fn partitions_of(source: &Source, copy: usize) -> std::ops::Range<u32> {
    let each = source.stored().partitions;
    copy as u32 * each..(copy as u32 + 1) * each
}

/// How often a node's shards send each other rows.
fn rounds(node: &Node) -> u8 {
    node.outputs.iter().filter_map(|output| output.round).max().unwrap_or(0)
}

fn writes(node: &Node, shard: u32, round: u8) -> Vec<Spool> {
    stylus::shard::task::writes(node, shard, round).into_iter().map(|of| Spool { of, round }).collect()
}
