//! The nodes of a pipeline, planned in the order in which they feed each other.

use std::path::Path;
use std::sync::Arc;

use stylus::budget::Budget;
use stylus::drain;
use stylus::node::{Node, Output};
use stylus::processor::Processor;
use stylus::schema::Column;
use stylus_sinks::Sink;
use stylus_typed::Registry;

use crate::Error;
use crate::code::Job;
use crate::file::{File, Loading, Logic, NodeEntry};
use crate::sql::{Catalog, Fault, Query};

/// A pipeline that has passed every check.
#[derive(Debug)]
pub struct Pipeline {
    /// Its settings and sources.
    pub file: File,
    /// Each comes after those that it reads.
    pub nodes: Vec<PlannedNode>,
}

/// A node, ready to run.
#[derive(Debug)]
pub struct PlannedNode {
    /// What the runtime needs to know.
    pub node: Node,
    /// The memory for each of its shards.
    pub budget: Budget,
    /// The server that keeps its state, unless that is local.
    pub state: Option<stylus_redis::Redis>,
    /// The streams that it reads, as the file names them.
    pub reads: Vec<String>,
    /// The columns of its output.
    pub columns: Vec<Column>,
    /// Those that keep event time.
    pub times: Vec<String>,
    /// The columns that identify a result, apart from its window; none if results are not keyed.
    pub key: Vec<String>,
    /// The column that tells one window's results from another's, if they have one.
    pub window: Option<String>,
    plan: Plan,
}

#[derive(Debug)]
enum Plan {
    Sql(Box<Query>),
    Code(Job),
    Sink(Arc<dyn Sink>),
}

/// Why a node has no plan yet.
pub(crate) enum Unplanned {
    /// It reads this stream, whose node must be planned first.
    Waits(String),
    Invalid(Error),
}

impl Pipeline {
    /// Reads and checks the pipeline file at `path`, with the process's environment.
    pub fn load(path: &Path, registry: &Registry) -> Result<Self, Error> {
        Self::load_with(path, registry, &Loading::default())
    }

    /// The same, read in another way.
    pub fn load_with(path: &Path, registry: &Registry, loading: &Loading) -> Result<Self, Error> {
        Self::plan_with(File::read(path, &|name| std::env::var(name).ok(), loading)?, registry)
    }

    /// Plans every node of `file`.
    pub fn plan(file: File) -> Result<Self, Error> {
        Self::plan_with(file, &Registry::new())
    }

    /// The same, with a user's processors and functions.
    pub fn plan_with(file: File, registry: &Registry) -> Result<Self, Error> {
        let mut catalog = Catalog::new(&file, registry);
        let mut nodes: Vec<PlannedNode> = Vec::new();
        for first in &file.nodes {
            // Each node on the path waits for the next one to be planned.
            let mut path = vec![first];
            while let Some(&entry) = path.last() {
                if nodes.iter().any(|planned| planned.node.name == entry.name) {
                    path.pop();
                    continue;
                }
                match plan_node(&file, entry, &nodes, &mut catalog, registry) {
                    Ok(planned) => nodes.push(planned),
                    Err(Unplanned::Waits(stream)) => {
                        let name = stream.split_once('.').map_or(stream.as_str(), |(node, _)| node);
                        refuse_cycle(&path, name)?;
                        path.extend(file.nodes.iter().find(|entry| entry.name == name));
                    }
                    Err(Unplanned::Invalid(error)) => return Err(error),
                }
            }
        }
        Ok(Self { file, nodes })
    }

    /// The same pipeline, with as many shards for each node as `shards` says.
    pub fn resharded(&self, shards: &[(String, u32)], registry: &Registry) -> Result<Self, Error> {
        let mut file = self.file.clone();
        for entry in &mut file.nodes {
            entry.shards = shards.iter().find(|(name, _)| *name == entry.name).map_or(entry.shards, |it| it.1);
        }
        Self::plan_with(file, registry)
    }

    /// The node called `name`.
    pub fn node(&self, name: &str) -> Option<&PlannedNode> {
        self.nodes.iter().find(|planned| planned.node.name == name)
    }

    /// The node called `name`, planned as if the file gave it this many `shards`.
    pub fn with_shards(&self, name: &str, shards: u32, registry: &Registry) -> Result<Option<PlannedNode>, Error> {
        let mut file = self.file.clone();
        file.nodes.iter_mut().filter(|entry| entry.name == name).for_each(|entry| entry.shards = shards);
        Ok(Self::plan_with(file, registry)?.nodes.into_iter().find(|planned| planned.node.name == name))
    }

    /// The stream of this pipeline's drain marks.
    pub fn drains(&self) -> stylus_client::protocol::StreamConfig {
        drain::stream(&self.file.stream_name(&self.file.name))
    }
}

impl PlannedNode {
    /// A new processor for one of the node's shards.
    pub fn processor(&self) -> stylus::Result<Box<dyn Processor>> {
        match &self.plan {
            Plan::Sql(query) => query.processor(&self.node),
            Plan::Code(job) => Ok(job.processor(&self.node)),
            Plan::Sink(_) => {
                Err(stylus::Error::Refused(format!("`{}` is a sink, and has no processor", self.node.name)))
            }
        }
    }

    /// Where it delivers its records, if it is a sink. Such a node has no processor, state or results.
    pub fn sink(&self) -> Option<&dyn Sink> {
        if let Plan::Sink(sink) = &self.plan { Some(sink.as_ref()) } else { None }
    }

    /// What its code keeps; none if it is SQL.
    pub fn kind(&self) -> Option<stylus_typed::plan::Kind> {
        if let Plan::Code(job) = &self.plan { Some(job.kind()) } else { None }
    }

    /// What it declares under `outputs`, each with the name by which the file knows it.
    pub fn other_outputs(&self) -> impl Iterator<Item = (String, &Output)> {
        let Node { name, stream, outputs, .. } = &self.node;
        let others = outputs.iter().skip(1).filter(|output| output.round.is_none());
        others.filter_map(move |it| Some((format!("{name}{}", it.stream.name.strip_prefix(stream.as_str())?), it)))
    }
}

fn plan_node(
    file: &File,
    entry: &NodeEntry,
    planned: &[PlannedNode],
    catalog: &mut Catalog,
    registry: &Registry,
) -> Result<PlannedNode, Unplanned> {
    let mut node = Node {
        pipeline: file.name.clone(),
        name: entry.name.clone(),
        stream: file.stream_name(&entry.name),
        drains: drain::stream(&file.stream_name(&file.name)),
        shards: entry.shards,
        semantics: entry.semantics,
        retention: entry.retention,
        inputs: Vec::new(),
        outputs: Vec::new(),
        definition: String::new(),
        layout: String::new(),
    };
    let (plan, reads, written, key, window) = match &entry.logic {
        Logic::Sql((sql, secrets)) => {
            let placed = |fault| match fault {
                Fault::Waits(stream) => Unplanned::Waits(stream),
                Fault::Invalid(invalid) => Unplanned::Invalid(invalid.placed(entry, sql)),
            };
            let query = Query::plan(sql, entry.ttl, catalog).map_err(placed)?;
            let result = query.describe(&mut node).map_err(placed)?;
            node.layout = stylus::secrets::seal(&node.layout, secrets);
            let (reads, key, window) = (query.reads(), result.key(), result.window());
            (Plan::Sql(Box::new(query)), reads, vec![result], key, window)
        }
        Logic::Sink(sink) => {
            crate::sink::plan((entry, sink), &mut node, file, planned)?;
            if let Some(archive) = file.archives.iter().find(|archive| archive.writer() == entry.name) {
                node.inputs[0].times.extend(archive.time(file, planned));
            }
            let reads = sink.inputs.iter().map(|(name, _)| name.clone()).collect();
            let (budget, plan) = (Budget::new(entry.memory_bytes), Plan::Sink(sink.sink.clone()));
            let (columns, times, key, window) = Default::default();
            return Ok(PlannedNode { node, budget, state: None, reads, columns, times, key, window, plan });
        }
        Logic::Code(code) => {
            let reads: Vec<_> = code.inputs.iter().map(|(name, _)| name.clone()).collect();
            if let Some(stream) = reads.iter().find(|name| catalog.awaits(name)) {
                return Err(Unplanned::Waits(stream.clone()));
            }
            let (job, written) = Job::plan((entry, code), &mut node, catalog, registry).map_err(Unplanned::Invalid)?;
            let key = code.outputs[0].source.iter().filter_map(|source| source.key.clone()).collect();
            (Plan::Code(job), reads, written, key, None)
        }
    };
    let (columns, times, budget) = (written[0].columns.clone(), written[0].times(), Budget::new(entry.memory_bytes));
    written.into_iter().for_each(|stream| catalog.add(stream));
    Ok(PlannedNode { node, budget, state: entry.state.clone(), reads, columns, times, key, window, plan })
}

fn refuse_cycle(path: &[&NodeEntry], next: &str) -> Result<(), Error> {
    let Some(start) = path.iter().position(|entry| entry.name == next) else { return Ok(()) };
    let names: Vec<_> = path[start..].iter().map(|entry| entry.name.as_str()).chain([next]).collect();
    Err(path[start].place.error(format!(
        "node `{next}`: it is in a cycle: `{}`. A node may read only streams that do not depend on it",
        names.join("` reads `")
    )))
}
