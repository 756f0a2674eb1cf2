//! `stylus node`: one shard, as a service.

use std::time::Duration;

use anyhow::bail;
use futures::FutureExt;

use crate::exit::usage;
use crate::monitor::http::{self, Endpoints};
use crate::project::Project;
use crate::{cli, connect, fit, process};

/// How long a shard that has been told to stop has for its last commit, checkpoint and upload.
pub(crate) const GRACE: Duration = Duration::from_secs(20);

pub(crate) async fn run(project: &Project, options: cli::Node) -> anyhow::Result<()> {
    let stop = process::stop_signal()?.shared();
    let planned = project.node(&options.name)?;
    if options.shard >= planned.node.shards {
        let (name, last) = (&options.name, planned.node.shards - 1);
        let shards = if last == 0 { "its only shard is 0".into() } else { format!("its shards are 0 to {last}") };
        return Err(usage(format!("node `{name}` has no shard {}; {shards}", options.shard)));
    }
    let registry = prometheus::Registry::new();
    let log = connect::service(project).await?;
    let shard = project.shard(planned, options.shard, log.clone(), &registry)?;
    let metrics = shard.metrics.clone();
    http::serve(&options.http, Endpoints::new(move || metrics.is_running()).with_registry(registry)).await?;
    tokio::select! {
        fits = fit::node(project, &log, planned) => fits?,
        () = stop.clone() => return Ok(()),
    }
    tokio::select! {
        begun = shard.begin(project.pipeline()?.file.start_of(&options.name)) => begun?,
        () = stop.clone() => return Ok(()),
    }
    let watched = shard.clone();
    // On a runtime thread, where the log's answers arrive, so that each does not have to wake another.
    let running = tokio::spawn(shard.run(planned.processor()?, stop.clone()));
    tokio::select! {
        outcome = running => Ok(outcome??),
        fenced = watched.superseded() => Err(fenced.into()),
        never = fit::watch_partitions(project, &log, planned, options.shard) => match never {},
        () = stop.then(|()| tokio::time::sleep(GRACE)) => {
            bail!("stopped without a last checkpoint, as the broker, the store or its own code did not answer; nothing is lost")
        }
    }
}
