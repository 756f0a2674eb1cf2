//! Plans a sink: finds the streams that it reads, and lets it check their columns.

use stylus::node::{Input, Node, Origin};
use stylus::reject;

use crate::file::{File, Logic, NodeEntry, SinkEntry};
use crate::graph::Unplanned;
use crate::{PlannedNode, suggest};

/// A sink repeats no step, so any of its settings may change at any time. Stored journals hold the hash of this.
const DEFINITION: &str = "sink";

/// Fills in what `node` reads.
pub(crate) fn plan(
    (entry, sink): (&NodeEntry, &SinkEntry),
    node: &mut Node,
    file: &File,
    planned: &[PlannedNode],
) -> Result<(), Unplanned> {
    let streams = streams(file, planned);
    for (name, place) in &sink.inputs {
        if let Some((_, input)) = streams.iter().find(|(known, _)| known == name) {
            node.inputs.push(input.clone());
            continue;
        }
        let written = |it: &NodeEntry| it.writes().into_iter().chain([format!("{}.rejects", it.name)]);
        let known: Vec<_> = file.nodes.iter().flat_map(written).collect();
        if known.contains(name) {
            return Err(Unplanned::Waits(name.clone()));
        }
        let why = if file.nodes.iter().any(|it| it.name == *name && matches!(it.logic, Logic::Sink(_))) {
            format!("`{name}` is a sink, and has no results")
        } else {
            let known = known.iter().chain(file.sources.iter().map(|source| &source.name));
            format!("unknown stream `{name}`{}", suggest::advice(name, known.map(String::as_str)))
        };
        return Err(Unplanned::Invalid(place.error(format!("node `{}`: `inputs`: {why}", entry.name))));
    }
    node.definition = DEFINITION.into();
    let refuse = |why| Unplanned::Invalid(entry.place.error(format!("node `{}`: `sink`: {why}", entry.name)));
    sink.sink.check(&node.inputs).map_err(refuse)
}

/// What can be read so far, by the names that the file uses. A table is read as the stream of its changes.
fn streams(file: &File, planned: &[PlannedNode]) -> Vec<(String, Input)> {
    let input = |stream, columns, origin| Input { stream, columns, origin, times: Vec::new(), sieve: None };
    let mut streams = Vec::new();
    for source in &file.sources {
        let origin = Origin::Source(source.rules);
        streams.push((source.name.clone(), input(source.stream.clone(), source.columns.clone(), origin)));
    }
    for writer @ PlannedNode { node, columns, .. } in planned {
        let mut add = |name, stream, columns| {
            streams.push((name, input(stream, columns, Origin::Node { journal: node.journal() })));
        };
        add(format!("{}.rejects", node.name), node.rejects(), reject::columns());
        if writer.sink().is_none() {
            add(node.name.clone(), node.output(), columns.clone());
        }
        writer.other_outputs().for_each(|(name, output)| add(name, output.stream.clone(), output.columns.clone()));
    }
    streams
}
