//! `stylus reset`.

use crate::project::Project;
use crate::{cli, connect, fit};

pub(crate) async fn run(project: &Project, options: cli::Reset) -> anyhow::Result<()> {
    if let Some(to) = options.rewind.to {
        return super::rewind::run(project, &options.node, to, options.rewind.yes).await;
    }
    let planned = project.node(&options.node)?;
    if planned.sink().is_some() {
        return super::node::reset_sink(project, planned).await;
    }
    connect::with(project, async |log| {
        fit::reads(project, &log, planned).await?;
        fit::shards(project, &log, planned).await?;
        let registry = prometheus::Registry::new();
        let shard = |number| Ok((project.shard(planned, number, log.clone(), &registry)?, planned.processor()?));
        let shards = (0..planned.node.shards).map(shard).collect::<anyhow::Result<_>>()?;
        Ok(stylus::shard::reset(shards, options.keep_state).await?)
    })
    .await?;
    let state = if options.keep_state { "with its state" } else { "with empty state" };
    tracing::info!("node `{}` will go on {state} when it is next started", options.node);
    Ok(())
}
