//! `stylus rescale`.

use std::time::Duration;

use clap::Args;
use stylus::rescale::{self, Notice, Phase};
use stylus_client::Error::Fenced;
use stylus_pipelines::PlannedNode;

use crate::connect::{self, Link};
use crate::fit;
use crate::project::Project;

const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(Args)]
pub(crate) struct Rescale {
    /// The node's name in the pipeline file [default: every node]
    node: Option<String>,
}

pub(crate) async fn run(project: &Project, options: Rescale) -> anyhow::Result<()> {
    let only = options.node.map(|name| project.node(&name)).transpose()?;
    let nodes: Vec<_> = only.map_or(project.pipeline()?.nodes.iter().collect(), |planned| vec![planned]);
    connect::with(project, async |log| {
        for planned in &nodes {
            if is_needed(&log, planned).await? {
                crate::rescale::foresee(project, &log, planned, None).await?;
            }
        }
        match only {
            Some(planned) => fit::node(project, &log, planned).await?,
            None => fit::pipeline(project, &log).await?,
        }
        let mut has_changed = false;
        for planned in nodes {
            has_changed |= apply(project, &log, planned).await?;
        }
        if !has_changed {
            tracing::info!("no node needs to be rescaled");
        }
        Ok(())
    })
    .await
}

async fn is_needed(link: &Link, planned: &PlannedNode) -> anyhow::Result<bool> {
    let (log, node) = (link.as_ref(), &planned.node);
    Ok(rescale::due(log, node).await?.is_some() || rescale::has_unread(log, node).await?)
}

/// False if there was nothing to do.
async fn apply(project: &Project, link: &Link, planned: &PlannedNode) -> anyhow::Result<bool> {
    let (log, node) = (link.as_ref(), &planned.node);
    // One that is moving cannot be asked for another number, so `run` would never hear of this one.
    let is_in_the_way = |notice: Notice| notice.phase == Phase::Moving && notice.to != node.shards;
    let mut has_said = false;
    while project.data.is_running() && rescale::standing(log, node).await?.is_some_and(is_in_the_way) {
        if !std::mem::replace(&mut has_said, true) {
            tracing::info!("waiting for `stylus run` to finish the last rescale of node `{}`", node.name);
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
    if !is_needed(link, planned).await? {
        return Ok(false);
    }
    crate::rescale::check(project, link, planned).await?;
    rescale::ask(log, node).await?;
    if project.data.is_running() {
        tracing::info!("waiting for `stylus run` to rescale node `{}`; its log tells how that goes", node.name);
    } else {
        match crate::rescale::carry_out(project, link, planned).await {
            Err(error) if matches!(error.downcast_ref(), Some(stylus::Error::Log(Fenced { .. }))) => {
                tracing::info!("waiting for shard 0 of node `{}`, which has taken the rescale over", node.name);
            }
            outcome => return outcome.map(|()| true),
        }
    }
    rescale::wait(log, node).await?;
    tracing::info!("node `{}` has been rescaled", node.name);
    Ok(true)
}
