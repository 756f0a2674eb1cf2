//! `stylus node`: one shard, as a service.

use std::time::Duration;

use anyhow::bail;
use futures::FutureExt;
use stylus_pipelines::PlannedNode;

use crate::exit::usage;
use crate::monitor::http::{self, Endpoints};
use crate::project::Project;
use crate::{cli, connect, fit, process, rescale};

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
    let _pulses = crate::monitor::pulse::start(&shard, &log);
    let metrics = shard.metrics.clone();
    http::serve(&project.access, &options.http, Endpoints::new(move || metrics.is_running()).with_registry(registry))
        .await?;
    let fit = async {
        fit::node(project, &log, planned).await?;
        // The other shards wait for it.
        if options.shard == 0 { rescale::carry_out(project, &log, planned).await } else { Ok(()) }
    };
    tokio::select! {
        fits = fit => fits?,
        () = stop.clone() => return Ok(()),
    }
    tokio::select! {
        begun = shard.begin(project.pipeline()?.file.start_of(&options.name)) => begun?,
        () = stop.clone() => return Ok(()),
    }
    let watched = shard.clone();
    let running = async {
        Ok::<_, anyhow::Error>(match planned.sink() {
            // On this thread, which it may hold up while it encodes and writes.
            Some(sink) => stylus_sinks::run(shard, sink, stop.clone()).await,
            // On a runtime thread, where the log's answers arrive, so that each does not have to wake another.
            None => tokio::spawn(shard.run(planned.processor()?, stop.clone())).await?,
        })
    };
    tokio::select! {
        outcome = running => Ok(outcome??),
        fenced = watched.superseded() => Err(fenced.into()),
        never = fit::watch_partitions(project, &log, planned, options.shard) => match never {},
        () = stop.clone().then(|()| tokio::time::sleep(GRACE)) => {
            bail!("stopped without a last checkpoint, as the broker, the store or its own code did not answer; nothing is lost")
        }
    }
}

/// `stylus reset`, for a node that has a position and no state.
pub(super) async fn reset_sink(project: &Project, planned: &PlannedNode) -> anyhow::Result<()> {
    connect::with(project, async |log| {
        fit::reads(project, &log, planned).await?;
        fit::shards(project, &log, planned).await?;
        let registry = prometheus::Registry::new();
        for number in 0..planned.node.shards {
            stylus_sinks::reset(project.shard(planned, number, log.clone(), &registry)?).await?;
        }
        tracing::info!("sink `{}` will go on with what the log still has when it is next started", planned.node.name);
        Ok(())
    })
    .await
}
