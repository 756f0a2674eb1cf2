//! `stylus run`: a whole pipeline from one command. This process only supervises, loads and writes
//! files; the broker and each shard are processes of their own.

mod changes;
mod drain;
pub(crate) mod files;
pub(crate) mod pin;
mod reload;
mod rescales;
mod running;
mod supervisor;

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, bail};
use files::{Files, Followed};
use futures::{FutureExt, TryFutureExt};
use pin::Pin;
use reload::Hangups;
use rescales::Notices;
use running::{Running, arguments, begin_new_nodes};
use supervisor::{Child, Supervisor};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::commands::broker::{listen, listen_for_kafka};
use crate::connect::Link;
use crate::data::Lock;
use crate::exit::usage;
use crate::monitor::http;
use crate::project::Project;
use crate::transfer::mirror;
use crate::{cli, connect, fit, process};

/// How long the outputs have to complete after a signal, in case the broker is away.
const OUTPUT_GRACE: Duration = Duration::from_secs(20);

/// `open` reads the pipeline file again.
pub(crate) async fn run(
    first: Project,
    options: cli::Run,
    open: impl Fn() -> anyhow::Result<Project>,
) -> anyhow::Result<()> {
    let mut signal = std::pin::pin!(process::stop_signal()?);
    let (hangups, first) = (Hangups::new()?, Rc::new(first));
    // The credentials stay those of the start, as one of them may have been drawn.
    let open = || Ok(Project { access: first.access.clone(), ..open()? });
    let (project, pipeline) = (first.as_ref(), first.pipeline()?);
    let files = Files::check(project, &options)?;
    project.store()?;
    let _lock = project.data.lock_run().await?;
    let _ = std::fs::remove_dir_all(project.data.views("run"));

    let registry = prometheus::Registry::new();
    let mut supervisor = Supervisor::new(&pipeline.file.name, Pin::new(pipeline)?, options.drain, &registry)?;
    supervisor.environment = project.access.environment();
    let (address, announced) = find_or_start_broker(project, &options, &mut supervisor).await?;
    // A drain must end, so it does not wait for ever for a broker that nobody here restarts.
    let log = connect::home(project, &address, (options.drain && announced.is_none()).then_some(connect::PATIENCE))?;
    let mut running = Running {
        project: first.clone(),
        followed: watch::Sender::new(first.clone()),
        reloads: 0,
        rescaled: Default::default(),
        options: &options,
        supervisor,
        registry,
        has_started: Default::default(),
        address,
        log: log.clone(),
    };
    let http = http::serve(&project.access, &options.http, running.endpoints(project, 0)?).await?;
    let mut notices = Notices::new(log.clone());
    let early_end = tokio::select! {
        error = running.supervisor.gave_up() => Some(Err(error)),
        checked = check_against_log(project, &options, &log).and_then(|()| notices.pass_over(pipeline)) => checked.err().map(Err),
        () = &mut signal => Some(interrupted(options.drain)),
    };
    if let Some(outcome) = early_end {
        running.supervisor.stop_broker().await;
        return outcome;
    }
    running.start_nodes(&pipeline.nodes.iter().map(|planned| planned.node.name.clone()).collect::<Vec<_>>())?;

    let (complete_outputs, completing) = tokio::sync::oneshot::channel::<()>();
    let mut outputs = files.write(project, &log, completing.map(drop).shared())?;
    let followed = running.followed.subscribe();
    let ending = tokio::select! {
        ended = running.keep(hangups, notices, &http, open) => ended.map(|()| None),
        Some(ended) = outputs.join_next() => ended.context("an output stopped").flatten().map(|()| None),
        ended = work(project, &files, &log, &followed, options.drain) => ended.map(Some),
        () = signal => Ok(None),
    };
    running.supervisor.stop_shards().await;
    drop(complete_outputs);
    let outcome = match ending {
        Ok(Some(loaded)) => join(outputs).await.and(drain::summarise(project, &log).await).and(loaded),
        Ok(None) => {
            let joined = tokio::time::timeout(OUTPUT_GRACE, join(outputs)).await;
            joined.context("the outputs were not completed").flatten().and_then(|()| interrupted(options.drain))
        }
        Err(error) => Err(error),
    };
    running.supervisor.stop_broker().await;
    outcome
}

/// The refusals that only the log can tell of. They come before any shard starts or any line is loaded.
async fn check_against_log(project: &Project, options: &cli::Run, log: &Link) -> anyhow::Result<()> {
    fit::pipeline(project, log).await?;
    for output in &options.output {
        let log = connect::of_stream(project, &output.stream, log, options.drain)?;
        mirror::check(&log, &project.stream(&output.stream)?.name, &output.path, &project.data).await?;
    }
    begin_new_nodes(project, log).await
}

/// Loads the inputs and follows files, and then drains or else waits for ever. The inner error is of lines that were
/// left out, which stops nothing.
async fn work(
    project: &Project,
    files: &Files<'_>,
    log: &Link,
    followed: &Followed,
    drain: bool,
) -> anyhow::Result<anyhow::Result<()>> {
    let loaded = files.load(project, log, followed).await?;
    if !drain {
        return std::future::pending().await;
    }
    drain::run(project, log).await?;
    Ok(loaded)
}

async fn join(mut outputs: JoinSet<anyhow::Result<()>>) -> anyhow::Result<()> {
    while let Some(outcome) = outputs.join_next().await {
        outcome??;
    }
    Ok(())
}

fn interrupted(drain: bool) -> anyhow::Result<()> {
    if drain {
        bail!("stopped before the drain was done; the same command carries on from here");
    }
    Ok(())
}

/// The broker's address. If the broker is ours, clients can find it for as long as the lock is held.
async fn find_or_start_broker(
    project: &Project,
    options: &cli::Run,
    supervisor: &mut Supervisor,
) -> anyhow::Result<(String, Option<Lock>)> {
    if let Some(address) = connect::known_address(project).await {
        if options.kafka.kafka.is_some() {
            return Err(usage(format!(
                "--kafka is for a broker that `run` starts, and this run uses the one at {address}"
            )));
        }
        tracing::info!("using the broker at {address}");
        return Ok((address, None));
    }
    let port = match &options.listen {
        Some(address) => listen(project, address).await?,
        None if !options.drain
            && let Ok(port) = listen(project, connect::DEFAULT_ADDRESS).await =>
        {
            port
        }
        None => listen(project, "127.0.0.1:0").await?,
    };
    let address = port.address()?;
    let announced = project.data.announce(&port).await?;
    let mut arguments = arguments(project, &["broker", "--inherit-socket"]);
    // Tried here, so that a port that is taken is told at once, and port 0 stays the same across restarts.
    if let Some(kafka) = listen_for_kafka(project, &options.kafka).await? {
        let kafka = kafka.listener.local_addr()?;
        tracing::info!("serving Kafka clients on {kafka}");
        arguments.extend(["--kafka".into(), kafka.to_string().into()]);
        let advertised = options.kafka.kafka_advertise.iter();
        arguments.extend(advertised.flat_map(|address| ["--kafka-advertise".into(), address.to_string().into()]));
    }
    supervisor.start(Child::Broker(port.listener.into_std()?), arguments)?;
    Ok((address, Some(announced)))
}
