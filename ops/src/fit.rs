//! Whether the file still fits the log: a stream's `partitions` can only grow, and `shards` changes by a rescale.

use std::convert::Infallible;
use std::time::Duration;

use stylus::node::Node;
use stylus::{log, rescale};
use stylus_pipelines::PlannedNode;
use stylus_pipelines::file::Source;

use crate::connect::{self, Link};
use crate::exit::usage;
use crate::project::Project;

const WATCH_EVERY: Duration = Duration::from_secs(20);

/// Fits every stream to the file.
pub(crate) async fn pipeline(project: &Project, log: &Link) -> anyhow::Result<()> {
    grow(project, log, |_| true).await
}

/// Refuses what [`pipeline`] would, and changes nothing.
pub(crate) async fn foresee(project: &Project, log: &Link) -> anyhow::Result<()> {
    narrower(project, log, |_| true).await.map(drop)
}

/// Fits the streams that a node reads to the file.
pub(crate) async fn node(project: &Project, log: &Link, planned: &PlannedNode) -> anyhow::Result<()> {
    grow(project, log, |name| planned.reads.iter().any(|read| read == name)).await
}

/// Checks the streams that a node reads, and changes none.
pub(crate) async fn reads(project: &Project, log: &Link, planned: &PlannedNode) -> anyhow::Result<()> {
    named(project, log, |name| planned.reads.iter().any(|read| read == name)).await
}

/// Checks the streams that are about to be written. They can grow at once if this process holds the log, as no node is
/// running then.
pub(crate) async fn written(project: &Project, log: &Link, is_wanted: impl Fn(&str) -> bool) -> anyhow::Result<()> {
    match connect::known_address(project).await.is_none() && project.data.broker().exists() {
        true => grow(project, log, is_wanted).await,
        false => named(project, log, is_wanted).await,
    }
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
                     {found}` and run `stylus rescale`"
                );
            }
        }
    }
}

/// Checks the streams whose names are wanted, and adds no partitions: the nodes that run would not read them.
pub(crate) async fn named(project: &Project, log: &Link, is_wanted: impl Fn(&str) -> bool) -> anyhow::Result<()> {
    let Some((Source { name, stream, .. }, found)) = narrower(project, log, is_wanted).await?.pop() else {
        return Ok(());
    };
    Err(usage(format!(
        "{}: `{name}` has {found} partitions on the broker, and {} here. `stylus rescale` adds the rest, and has the \
         nodes read them",
        project.file.display(),
        stream.partitions
    )))
}

/// Checks the streams whose names are wanted, and adds the partitions that the file has gained.
async fn grow(project: &Project, log: &Link, is_wanted: impl Fn(&str) -> bool) -> anyhow::Result<()> {
    for (Source { name, stream, .. }, found) in narrower(project, log, is_wanted).await? {
        log.grow(stream.clone()).await?;
        tracing::info!("`{name}` has grown from {found} to {} partitions", stream.partitions);
    }
    Ok(())
}

/// The wanted streams that have fewer partitions than the file says, with how many. One that has more is refused, and so
/// is a table with fewer: the newest row of a key is the last in its partition, so no key may move.
async fn narrower<'a>(
    project: &'a Project,
    log: &Link,
    is_wanted: impl Fn(&str) -> bool,
) -> anyhow::Result<Vec<(&'a Source, u32)>> {
    let mut narrower = Vec::new();
    // A source with brokers of its own is checked by them, when it is made.
    let sources = project.pipeline.iter().flat_map(|pipeline| &pipeline.file.sources);
    for source @ Source { name, stream, is_table, .. } in
        sources.filter(|it| it.spread.is_none() && is_wanted(&it.name))
    {
        let found = log::find(log.as_ref(), &stream.name).await?.map_or(stream.partitions, |it| it.config.partitions);
        if found > stream.partitions || (*is_table && found < stream.partitions) {
            let kind = if *is_table { "table" } else { "stream" };
            return Err(usage(format!(
                "{}: {kind} `{name}` has {found} partitions on the broker, and {} here. Set `partitions = {found}`; or \
                 give the {kind} a new name, under which it starts empty",
                project.file.display(),
                stream.partitions
            )));
        }
        narrower.extend((found < stream.partitions).then_some((source, found)));
    }
    Ok(narrower)
}

/// Refuses unless the node's state is held by as many shards as the file gives it.
pub(crate) async fn shards(project: &Project, log: &Link, planned: &PlannedNode) -> anyhow::Result<()> {
    let (file, Node { name, shards, .. }) = (project.file.display(), &planned.node);
    match rescale::standing(log.as_ref(), &planned.node).await?.map(|notice| notice.shards()) {
        Some(None) => {
            Err(usage(format!("node `{name}` is in the midst of a rescale; `stylus rescale {name}` finishes it")))
        }
        Some(Some(found)) if found != *shards => Err(usage(format!(
            "{file}: node `{name}`: `shards` has changed from {found} to {shards}. Run `stylus rescale {name}` first, or \
             set `shards = {found}` again"
        ))),
        _ => Ok(()),
    }
}
