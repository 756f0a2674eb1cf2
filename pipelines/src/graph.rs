//! The nodes of a pipeline, planned in the order in which they feed each other.

use std::path::Path;

use stylus::budget::Budget;
use stylus::drain;
use stylus::node::Node;
use stylus::processor::Processor;
use stylus::schema::Column;

use crate::Error;
use crate::file::{File, NodeEntry};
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
    query: Query,
}

impl Pipeline {
    /// Reads and checks the pipeline file at `path`, with the process's environment.
    pub fn load(path: &Path) -> Result<Self, Error> {
        Self::plan(File::read(path, &|name| std::env::var(name).ok())?)
    }

    /// Plans every node of `file`.
    pub fn plan(file: File) -> Result<Self, Error> {
        let mut catalog = Catalog::new(&file);
        let mut nodes: Vec<PlannedNode> = Vec::new();
        for first in &file.nodes {
            // Each node on the path waits for the next one to be planned.
            let mut path = vec![first];
            while let Some(&entry) = path.last() {
                if nodes.iter().any(|planned| planned.node.name == entry.name) {
                    path.pop();
                    continue;
                }
                match plan_node(&file, entry, &mut catalog) {
                    Ok(planned) => nodes.push(planned),
                    Err(Fault::Waits(name)) => {
                        refuse_cycle(&path, &name)?;
                        path.extend(file.nodes.iter().find(|entry| entry.name == name));
                    }
                    Err(Fault::Invalid(invalid)) => return Err(invalid.placed(entry)),
                }
            }
        }
        Ok(Self { file, nodes })
    }

    /// The node called `name`.
    pub fn node(&self, name: &str) -> Option<&PlannedNode> {
        self.nodes.iter().find(|planned| planned.node.name == name)
    }

    /// The stream of this pipeline's drain marks.
    pub fn drains(&self) -> stylus_client::protocol::StreamConfig {
        drain::stream(&self.file.stream_name(&self.file.name))
    }
}

impl PlannedNode {
    /// A new processor for one of the node's shards.
    pub fn processor(&self) -> stylus::Result<Box<dyn Processor>> {
        self.query.processor(&self.node)
    }
}

fn plan_node(file: &File, entry: &NodeEntry, catalog: &mut Catalog) -> Result<PlannedNode, Fault> {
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
    let query = Query::plan(&entry.sql, entry.ttl, catalog)?;
    let result = query.describe(&mut node)?;
    let (columns, times, key) = (result.columns.clone(), result.times(), result.key());
    let (window, budget) = (result.window(), Budget::new(entry.memory_bytes));
    catalog.add(result);
    Ok(PlannedNode { node, budget, reads: query.reads(), columns, times, key, window, query })
}

fn refuse_cycle(path: &[&NodeEntry], next: &str) -> Result<(), Error> {
    let Some(start) = path.iter().position(|entry| entry.name == next) else { return Ok(()) };
    let names: Vec<_> = path[start..].iter().map(|entry| entry.name.as_str()).chain([next]).collect();
    Err(path[start].sql_place.error(format!(
        "node `{next}`: it is in a cycle: `{}`. A node may read only streams that do not depend on it",
        names.join("` reads `")
    )))
}
