//! What differs between two pipelines, as far as their processes would notice.

use std::fmt;

use serde_json::{Value, json};
use stylus::node::{Node, Origin};
use stylus_pipelines::{Pipeline, PlannedNode};

use crate::exit::usage;

/// They say which log this is, and which streams in it.
const FIXED: [&str; 4] = ["name", "prefix", "broker", "kafka"];
/// The keys of an input that a node's plan does not show, and that its process uses.
const REACHING: [&str; 4] = ["broker", "kafka", "token", "archive"];

/// Nodes by name, each after those that it reads.
pub(super) struct Changes {
    pub(super) added: Vec<String>,
    pub(super) changed: Vec<String>,
    pub(super) removed: Vec<String>,
    /// Whether a source that is or was followed has changed.
    pub(super) has_follows: bool,
}

impl Changes {
    /// `of_node` gives the pipeline that a node runs by, which is newer than `old` after a rescale.
    pub(super) fn between<'a>(
        old: &Pipeline,
        of_node: impl Fn(&str) -> Option<&'a Pipeline>,
        new: &Pipeline,
    ) -> anyhow::Result<Self> {
        let (before, after) = (&old.file.written.settings, &new.file.written.settings);
        if let Some(key) = FIXED.iter().find(|&key| before[key] != after[key]) {
            return Err(usage(format!("`{key}` has changed, and for that `stylus run` must be started again")));
        }
        let names = |of: &Pipeline, is_wanted: &dyn Fn(&PlannedNode) -> bool| {
            of.nodes.iter().filter(|planned| is_wanted(planned)).map(|planned| planned.node.name.clone()).collect()
        };
        let followed = |of: &Pipeline| {
            let sources = of.file.sources.iter().filter(|source| !source.reading.follow.is_empty());
            sources.map(|it| (it.name.clone(), source(of, &it.name).clone())).collect::<Vec<_>>()
        };
        let has_changed = |planned: &PlannedNode| {
            let was = of_node(&planned.node.name).and_then(|old| Some(essence(old, old.node(&planned.node.name)?)));
            was.is_some_and(|was| was != essence(new, planned))
        };
        Ok(Self {
            added: names(new, &|it| old.node(&it.node.name).is_none()),
            changed: names(new, &has_changed),
            removed: names(old, &|it| new.node(&it.node.name).is_none()),
            has_follows: followed(old) != followed(new),
        })
    }

    /// Whether every node stays as it is.
    pub(super) fn is_empty(&self) -> bool {
        self.added.is_empty() && self.changed.is_empty() && self.removed.is_empty()
    }
}

/// All that a node's processes go by.
fn essence(pipeline: &Pipeline, planned: &PlannedNode) -> Value {
    let settings = &pipeline.file.written.settings;
    let mut own = settings["nodes"][&planned.node.name].as_object().cloned().unwrap_or_default();
    // The plan has these, and the query without its spacing and comments. `start` is only for a new node, and
    // `archive` for its writer and the node's readers.
    own.retain(|key, _| !["sql", "sql_file", "shards", "memory", "start", "archive"].contains(&key.as_str()));
    let sources: Vec<_> = planned.reads.iter().map(|name| REACHING.map(|key| &source(pipeline, name)[key])).collect();
    // It learns from the log how many shards the nodes that it reads have.
    let mut node = Node::clone(&planned.node);
    for input in &mut node.inputs {
        if let Origin::Node { journal } = &mut input.origin {
            (journal.partitions, input.stream.partitions) = (0, 0);
        }
    }
    let plan = format!("{node:?} {:?} {:?}", planned.budget, planned.sink());
    json!([plan, own, sources, settings["checkpoints"]])
}

fn source<'a>(pipeline: &'a Pipeline, name: &str) -> &'a Value {
    let settings = &pipeline.file.written.settings;
    settings["streams"].get(name).or(settings["tables"].get(name)).unwrap_or(&settings["nodes"][name])
}

impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups = [("started", &self.added), ("restarted", &self.changed), ("stopped", &self.removed)];
        let groups = groups.iter().filter(|(_, names)| !names.is_empty());
        let parts: Vec<_> = groups.map(|(verb, names)| format!("{verb} {}", names.join(", "))).collect();
        if parts.is_empty() { f.write_str("no node has changed") } else { f.write_str(&parts.join("; ")) }
    }
}
