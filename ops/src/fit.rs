//! Whether the file still fits the log: `shards` is fixed once it has been used, and `partitions` is the log's.

use std::convert::Infallible;
use std::time::Duration;

use stylus::log;
use stylus_pipelines::PlannedNode;
use stylus_pipelines::file::Source;

use crate::connect::{self, Link};
use crate::exit::usage;
use crate::project::Project;

const WATCH_EVERY: Duration = Duration::from_secs(20);

/// Checks every stream and node.
pub(crate) async fn pipeline(project: &Project, log: &Link) -> anyhow::Result<()> {
    named(project, log, |_| true).await
}

/// Checks a node and what it reads.
pub(crate) async fn node(project: &Project, log: &Link, planned: &PlannedNode) -> anyhow::Result<()> {
    // A node's rejects and other outputs have as many partitions as it has shards.
    let is_read = |name: &str| planned.reads.iter().any(|read| read.split('.').next() == Some(name));
    named(project, log, |name| name == planned.node.name || is_read(name)).await
}

/// Warns for as long as a source of `planned` has partitions that no shard reads, as after a Kafka client added some.
pub(crate) async fn watch_partitions(project: &Project, home: &Link, planned: &PlannedNode, shard: u32) -> Infallible {
    let sources = project.pipeline.iter().flat_map(|pipeline| &pipeline.file.sources);
    let sources = sources.filter(|source| shard == 0 && planned.reads.contains(&source.name));
    let mut copies = Vec::new();
    for source in sources {
        copies.extend(connect::copies(project, source, home).into_iter().flatten().map(|log| (source, log)));
    }
    loop {
        tokio::time::sleep(WATCH_EVERY).await;
        for (source, log) in &copies {
            let (name, known) = (&source.name, source.stored().partitions);
            let found = log.stream(&source.stored().name).await.map_or(known, |stream| stream.config.partitions);
            if found > known {
                tracing::warn!(
                    "`{name}` has grown to {found} partitions, and only {known} are being read. Set `partitions = \
                     {found}` and restart the nodes that read it"
                );
            }
        }
    }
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
            if was > stream.partitions {
                return Err(usage(format!(
                    "{}: {kind} `{name}` has {was} partitions on the broker, and {} here. Set `partitions = {was}`; or \
                     give the {kind} a new name, under which it starts empty",
                    project.file.display(),
                    stream.partitions
                )));
            }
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
