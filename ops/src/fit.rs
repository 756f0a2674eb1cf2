//! Whether the file still fits the log: `shards` and `partitions` are fixed once they have been used.

use stylus::log;
use stylus_pipelines::PlannedNode;
use stylus_pipelines::file::Source;

use crate::connect::Link;
use crate::exit::usage;
use crate::project::Project;

/// Checks every stream and node.
pub(crate) async fn pipeline(project: &Project, log: &Link) -> anyhow::Result<()> {
    named(project, log, |_| true).await
}

/// Checks a node and what it reads.
pub(crate) async fn node(project: &Project, log: &Link, planned: &PlannedNode) -> anyhow::Result<()> {
    named(project, log, |name| name == planned.node.name || planned.reads.iter().any(|read| read == name)).await
}

/// Checks the streams and nodes whose names are wanted.
pub(crate) async fn named(project: &Project, log: &Link, is_wanted: impl Fn(&str) -> bool) -> anyhow::Result<()> {
    let Some(pipeline) = &project.pipeline else { return Ok(()) };
    let changed = |kind: &str, name: &str, key: &str, was: u32, now: u32, effect: &str| {
        usage(format!(
            "{}: {kind} `{name}`: `{key}` has changed from {was} to {now}, but it is fixed once the {kind} has been \
             used. Set `{key} = {was}` again; or give the {kind} a new name, {effect}",
            project.file.display()
        ))
    };
    // A source with brokers of its own is checked by them, when it is made.
    let sources = pipeline.file.sources.iter().filter(|it| it.spread.is_none() && is_wanted(&it.name));
    for Source { name, stream, is_table, .. } in sources {
        if let Some(found) = log::find(log.as_ref(), &stream.name).await?
            && found.config.partitions != stream.partitions
        {
            let (kind, was) = (if *is_table { "table" } else { "stream" }, found.config.partitions);
            return Err(changed(kind, name, "partitions", was, stream.partitions, "under which it starts empty"));
        }
    }
    for node in pipeline.nodes.iter().map(|planned| &planned.node).filter(|node| is_wanted(&node.name)) {
        // A reader may have made the output before the node made its journal.
        for stream in [node.journal(), node.output()] {
            if let Some(found) = log::find(log.as_ref(), &stream.name).await?
                && found.config.owned
                && found.config.partitions != node.shards
            {
                let effect = "to compute it again from the start of its input";
                return Err(changed("node", &node.name, "shards", found.config.partitions, node.shards, effect));
            }
        }
    }
    Ok(())
}
