//! `stylus run`: a whole pipeline from one command. This process only supervises, loads and writes
//! files; the broker and each shard are processes of their own.

mod drain;
pub(crate) mod files;
mod shards;
mod supervisor;

use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, bail};
use files::Files;
use futures::{FutureExt, TryFutureExt};
use shards::Shards;
use supervisor::{Child, Supervisor};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::commands::broker::{listen, listen_for_kafka};
use crate::connect::Link;
use crate::console::Console;
use crate::data::Lock;
use crate::exit::usage;
use crate::gateway::Gateway;
use crate::keys::Keys;
use crate::monitor::http::{self, Endpoints};
use crate::project::Project;
use crate::transfer::mirror;
use crate::{cli, connect, fit, process};

/// How long the outputs have to complete after a signal, in case the broker is away.
const OUTPUT_GRACE: Duration = Duration::from_secs(20);

pub(crate) async fn run(project: &Project, options: cli::Run) -> anyhow::Result<()> {
    let mut signal = std::pin::pin!(process::stop_signal()?);
    let pipeline = project.pipeline()?;
    let files = Files::check(project, &options)?;
    project.store()?;
    let _lock = project.data.lock_run().await?;

    let registry = prometheus::Registry::new();
    let mut supervisor = Supervisor::new(&pipeline.file.name, options.drain, &registry)?;
    let (address, announced) = find_or_start_broker(project, &options, &mut supervisor).await?;
    // A drain must end, so it does not wait for ever for a broker that nobody here restarts.
    let log = connect::home(project, &address, (options.drain && announced.is_none()).then_some(connect::PATIENCE))?;
    let scraped = log.clone();
    let (has_started, all_running) = (Arc::new(AtomicBool::new(false)), supervisor.all_running());
    let started = has_started.clone();
    let endpoints = Endpoints::new(move || started.load(Ordering::Relaxed) && all_running()).with_registry(registry);
    let endpoints = endpoints.with_keys(Some(Keys::new(pipeline, &project.data.views("run"))));
    let endpoints = endpoints.with_gateway(Gateway::new(project, options.http.http_read_only)?);
    let endpoints = endpoints.with_console(Console::new(project)?);
    let endpoints = endpoints.with_sources(connect::kafka_sources(project, None)?);
    http::serve(&options.http, endpoints.with_shards(move || Some(scraped.clone()), Some(pipeline.file.name.clone())))
        .await?;
    let mut shards = Shards::new(project, &log, &address)?;
    let early_end = tokio::select! {
        error = supervisor.gave_up() => Some(Err(error)),
        checked = check_against_log(project, &options, &log).and_then(|()| shards.catch_up()) => checked.err().map(Err),
        () = &mut signal => Some(interrupted(options.drain)),
    };
    if let Some(outcome) = early_end {
        supervisor.stop_broker().await;
        return outcome;
    }
    shards.start(&mut supervisor)?;
    has_started.store(true, Ordering::Relaxed);

    let (complete_outputs, completing) = tokio::sync::oneshot::channel::<()>();
    let mut outputs = files.write(project, &log, completing.map(drop).shared())?;
    let ending = tokio::select! {
        error = shards.keep(&mut supervisor) => Err(error),
        Some(ended) = outputs.join_next() => ended.context("an output stopped").flatten().map(|()| None),
        ended = work(project, &files, &log, options.drain) => ended.map(Some),
        () = signal => Ok(None),
    };
    supervisor.stop_shards().await;
    drop(complete_outputs);
    let outcome = match ending {
        Ok(Some(loaded)) => join(outputs).await.and(drain::summarise(project, &log).await).and(loaded),
        Ok(None) => {
            let joined = tokio::time::timeout(OUTPUT_GRACE, join(outputs)).await;
            joined.context("the outputs were not completed").flatten().and_then(|()| interrupted(options.drain))
        }
        Err(error) => Err(error),
    };
    supervisor.stop_broker().await;
    outcome
}

/// The refusals that only the log can tell of. They come before any shard starts or any line is loaded.
async fn check_against_log(project: &Project, options: &cli::Run, log: &Link) -> anyhow::Result<()> {
    fit::pipeline(project, log).await?;
    for output in &options.output {
        let log = connect::of_stream(project, &output.stream, log, options.drain)?;
        mirror::check(&log, &project.stream(&output.stream)?.name, &output.path, &project.data).await?;
    }
    // A new node's `start` must not depend on how much of the inputs has been loaded when its process is up.
    let (pipeline, registry) = (project.pipeline()?, prometheus::Registry::new());
    for planned in pipeline.nodes.iter().filter(|it| pipeline.file.start_of(&it.node.name) != Default::default()) {
        for number in 0..planned.node.shards {
            let shard = project.shard(planned, number, log.clone(), &registry)?;
            shard.begin(pipeline.file.start_of(&planned.node.name)).await?;
        }
    }
    Ok(())
}

/// Loads the inputs and follows files, and then drains or else waits for ever. The inner error is of lines that were
/// left out, which stops nothing.
async fn work(project: &Project, files: &Files<'_>, log: &Link, drain: bool) -> anyhow::Result<anyhow::Result<()>> {
    let loaded = files.load(project, log).await?;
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
    let listener = match &options.listen {
        Some(address) => listen(address).await?,
        None if !options.drain
            && let Ok(listener) = TcpListener::bind(connect::DEFAULT_ADDRESS).await =>
        {
            listener
        }
        None => listen("127.0.0.1:0").await?,
    };
    let address = listener.local_addr()?;
    let announced = project.data.announce(address).await?;
    let mut arguments = arguments(project, &["broker", "--inherit-socket"]);
    // Tried here, so that a port that is taken is told at once, and port 0 stays the same across restarts.
    if let Some(kafka) = listen_for_kafka(&options.kafka).await?.map(|socket| socket.local_addr()).transpose()? {
        tracing::info!("serving Kafka clients on {kafka}");
        arguments.extend(["--kafka".into(), kafka.to_string().into()]);
        let advertised = options.kafka.kafka_advertise.iter();
        arguments.extend(advertised.flat_map(|address| ["--kafka-advertise".into(), address.to_string().into()]));
    }
    supervisor.start(Child::Broker(listener.into_std()?), arguments)?;
    Ok((address.to_string(), Some(announced)))
}

fn arguments(project: &Project, command: &[&str]) -> Vec<OsString> {
    let mut arguments: Vec<OsString> = command.iter().map(Into::into).collect();
    arguments.extend(["--file".into(), project.file.clone().into(), "--data".into(), project.data.root().into()]);
    arguments.extend(crate::logging::flags().into_iter().map(Into::into));
    arguments
}
