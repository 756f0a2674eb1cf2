//! What the console knows from the pipeline file. It keeps no setting that could hold a secret, so it can show none.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use serde_json::{Value, json};
use stylus::node::{Node, Origin};
use stylus::schema::Column;
use stylus_client::protocol::StreamConfig;
use stylus_pipelines::file::Source;
use stylus_pipelines::{Pipeline, PlannedNode};

use super::bottleneck;
use crate::connect::{self, Link};
use crate::monitor::shards::{self, ShardStatus};
use crate::project::Project;

#[derive(Clone)]
pub(super) struct Plan {
    pub(super) name: String,
    /// Each comes after those that it reads.
    pub(super) nodes: Vec<Vertex>,
    pub(super) streams: Vec<Stream>,
    /// The brokers that sources name, each once.
    pub(super) brokers: Vec<Link>,
}

#[derive(Clone)]
pub(super) struct Vertex {
    pub(super) node: Node,
    /// The lag that means nothing in it.
    pub(super) allowance: Duration,
    /// For the page.
    pub(super) facts: Value,
}

#[derive(Clone)]
pub(super) struct Stream {
    /// As the file names it.
    pub(super) name: String,
    pub(super) config: StreamConfig,
    /// The node that writes it; none for a source.
    pub(super) writer: Option<String>,
    /// Its places in [`Plan::brokers`]; none if it is on the pipeline's own.
    pub(super) brokers: Vec<usize>,
    /// For the page.
    pub(super) facts: Value,
}

impl Plan {
    pub(super) fn new(project: &Project, pipeline: &Pipeline) -> anyhow::Result<Self> {
        let (mut streams, mut brokers, mut places) = (Vec::new(), Vec::new(), BTreeMap::new());
        for source in &pipeline.file.sources {
            let mut stream = Stream::of_source(source);
            for address in source.spread.iter().flat_map(|spread| &spread.brokers) {
                let place = *places.entry(address).or_insert(brokers.len());
                if place == brokers.len() {
                    brokers.push(connect::of_source(project, source, address, None)?);
                }
                stream.brokers.push(place);
            }
            streams.push(stream);
        }
        streams.extend(pipeline.nodes.iter().flat_map(Stream::of_node));
        let nodes = pipeline.nodes.iter().map(|planned| Vertex::new(pipeline, planned)).collect();
        Ok(Self { name: pipeline.file.name.clone(), nodes, streams, brokers })
    }

    /// With the shards and partitions that the log has now. A rescale restarts no process that serves the console.
    pub(super) fn rescaled(&self, known: &[ShardStatus]) -> Self {
        let mut plan = self.clone();
        for vertex in &mut plan.nodes {
            vertex.node.shards = shards::count(&vertex.node, known);
        }
        // A source that names its own brokers cannot grow.
        for stream in plan.streams.iter_mut().filter(|stream| stream.brokers.is_empty()) {
            let writer = plan.nodes.iter().find(|it| stream.writer.as_ref() == Some(&it.node.name));
            let read = known.iter().flat_map(|shard| &shard.lags).filter(|lag| lag.of.stream == stream.config.name);
            let read = read.map(|lag| lag.of.partition + 1).fold(stream.config.partitions, u32::max);
            let partitions = writer.map_or(read, |it| it.node.shards);
            stream.config.partitions = partitions;
            stream.facts["partitions"] = partitions.into();
        }
        for Vertex { node, .. } in &mut plan.nodes {
            for input in &mut node.inputs {
                let stream =
                    plan.streams.iter().find(|it| it.brokers.is_empty() && it.config.name == input.stream.name);
                if let Some(stream) = stream {
                    input.stream.partitions = stream.config.partitions;
                } else if matches!(input.origin, Origin::Repartition { .. }) {
                    input.stream.partitions = node.shards * node.shards;
                }
            }
        }
        plan
    }

    /// By its name in the file.
    pub(super) fn stream(&self, name: &str) -> Option<&Stream> {
        self.streams.iter().find(|stream| stream.name == name)
    }

    /// By its name on the broker. None for the streams through which a node's shards send each other rows.
    pub(super) fn stored(&self, name: &str) -> Option<&Stream> {
        self.streams.iter().find(|stream| stream.config.name == name)
    }

    /// The logs that hold `stream`, in the order that numbers its partitions.
    pub(super) fn logs_of(&self, stream: &Stream, home: &Link) -> Vec<Link> {
        match stream.brokers.as_slice() {
            [] => vec![home.clone()],
            places => places.iter().map(|&place| self.brokers[place].clone()).collect(),
        }
    }
}

impl Vertex {
    fn new(pipeline: &Pipeline, planned: &PlannedNode) -> Self {
        let (node, file) = (planned.node.clone(), &pipeline.file);
        let archive = file.archives.iter().find(|archive| archive.writer() == node.name);
        let (outline, allowance) = (file.outline(&node.name), bottleneck::allowance(planned));
        // Its location may have come from a variable.
        let text = archive.map_or(outline.text, |archive| format!("the archive of {}, as Parquet files", archive.of));
        let kept = if planned.state.is_some() { "remote" } else { "local" };
        let facts = json!({
            "name": node.name,
            "kind": outline.kind,
            "text": text,
            "state": if node.layout.is_empty() { "none" } else { kept },
            "semantics": { "state": node.semantics.state().name(), "output": node.semantics.output().name() },
            "checkpoint_seconds": file.checkpoint_every.as_secs_f64(),
            "upload_seconds": file.upload_every.as_secs_f64(),
            "allowance_seconds": allowance.as_secs_f64(),
        });
        Self { node, allowance, facts }
    }

    pub(super) fn shards(&self) -> Range<u32> {
        0..self.node.shards
    }
}

impl Stream {
    fn of_source(source: &Source) -> Self {
        let kind = if source.is_table { "table" } else { "source" };
        let columns = columns(&source.columns, source.time.as_slice());
        let mut stream = Self::new(source.name.clone(), kind, source.stored().clone(), None, columns);
        stream.facts["partitions"] = source.stream.partitions.into();
        stream.facts["lateness_seconds"] =
            source.rules.confidence.is_none().then_some(source.rules.lateness.as_secs_f64()).into();
        stream.facts["idle_seconds"] = source.rules.idle.as_secs_f64().into();
        stream
    }

    fn of_node(planned: &PlannedNode) -> Vec<Self> {
        let node = &planned.node;
        let own = |name, kind, config, columns| Self::new(name, kind, config, Some(node.name.clone()), columns);
        let mut streams = Vec::new();
        if planned.sink().is_none() {
            streams.push(own(node.name.clone(), "results", node.output(), columns(&planned.columns, &planned.times)));
        }
        for (name, output) in planned.other_outputs() {
            streams.push(own(name, "results", output.stream.clone(), columns(&output.columns, &output.times)));
        }
        streams.push(own(format!("{}.rejects", node.name), "rejects", node.rejects(), Vec::new()));
        streams
    }

    fn new(name: String, kind: &str, config: StreamConfig, writer: Option<String>, columns: Vec<Value>) -> Self {
        let facts = json!({
            "name": name,
            "kind": kind,
            "writer": writer,
            "partitions": config.partitions,
            "columns": columns,
        });
        Self { name, config, writer, brokers: Vec::new(), facts }
    }
}

fn columns(columns: &[Column], times: &[String]) -> Vec<Value> {
    let column =
        |it: &Column| json!({ "name": it.name, "type": it.kind.to_string(), "is_time": times.contains(&it.name) });
    columns.iter().map(column).collect()
}
