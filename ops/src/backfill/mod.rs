//! `stylus backfill`: a pipeline's own nodes as a batch job, with no broker.
//!
//! A [`request`] fixes a [`job`], which gives a [`plan`] of stages. The [`local`] engine or [`spark`] runs each [`task`]
//! on the shard's engine, with [`spool`]s in place of the log, and the last spools become the [`results`].
//!
//! ```text
//! backfills/KEY/job         the job, and how far it has got
//! backfills/KEY/spools/     what the tasks have written
//! backfills/KEY/tasks/NAME/ a task's resume point and state
//! backfills/KEY/*.jsonl     results on their way into streams
//! ```

mod archive;
mod files;
mod job;
mod local;
mod plan;
mod points;
mod request;
mod results;
mod spark;
mod spool;
mod task;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};
use stylus::Timestamp;
use stylus::budget::Budget;
use stylus::codec::timestamp::Spelling;
use stylus::node::MAX_SHARDS;
use stylus_typed::Registry;

use self::job::Job;
use self::plan::Plan;
use self::points::Points;
use self::request::Request;
use crate::cli::{self, Binding};
use crate::data::Data;
use crate::monitor::table::count;
use crate::project::Project;
use crate::transfer::print::unless_closed;

const LOCK: &str = "lock";
const JOB: &str = "job";

#[derive(Args)]
pub(crate) struct Options {
    /// Run this node and those that it needs [default: all but the sinks]
    node: Option<String>,
    /// The first event time to take, in ISO 8601
    #[arg(long, value_name = "TIME", value_parser = time)]
    from: Option<Timestamp>,
    /// The first event time to leave out
    #[arg(long, value_name = "TIME", value_parser = time)]
    to: Option<Timestamp>,
    /// Read a source from a file, a folder or a glob, and not from its archive
    #[arg(long, value_name = "STREAM=FILE", value_parser = cli::binding)]
    input: Vec<Binding>,
    /// Write a node's results, NODE.OUTPUT or NODE.rejects to a file [default: NODE=-]
    #[arg(long, value_name = "STREAM=FILE", value_parser = cli::binding)]
    output: Vec<Binding>,
    /// Append them to one of the [streams], each once
    #[arg(long, value_name = "STREAM=SOURCE", value_parser = pair)]
    into: Vec<(String, String)>,
    /// The shards of every node, and so the tasks of every stage
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_SHARDS)))]
    shards: Option<u32>,
    /// The memory for all tasks together, or on Spark for each [default: each task has its node's]
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    memory: Option<usize>,
    /// The time between resume points
    #[arg(long, value_name = "SPAN", default_value = "30s", value_parser = humantime::parse_duration)]
    save_every: Duration,
    /// What runs the tasks
    #[arg(long, value_enum, default_value_t = Engine::Local)]
    engine: Engine,
    /// Run one task of the job on standard input, for Spark
    #[arg(long, hide = true)]
    task: Option<String>,
    /// Options for spark-submit
    #[arg(last = true, value_name = "SPARK_OPTION")]
    spark: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Engine {
    Local,
    Spark,
}

/// How far a job has got as a whole.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Phase {
    Computing,
    /// Its files have been written, and what is for streams has been staged.
    Appending,
    /// It is kept only so that the same command adds nothing twice.
    Appended,
}

pub(crate) async fn run(project: &Project, options: Options, registry: &Registry) -> anyhow::Result<()> {
    if let Some(task) = &options.task {
        return spark::run_task(project, task, options.memory, registry);
    }
    let mut request = Request::check(project, &options).await?;
    let folder = project.data.root().join("backfills").join(format!("{:016x}", request.key));
    let _lock = Data::new(folder.clone()).lock(LOCK, "another `stylus backfill`").await?;
    let (identity, mut is_appended) = (request.job.identity()?, false);
    let earlier: Option<(Job, Phase)> = points::read(job::FORMAT, &folder.join(JOB))?;
    let is_same = |job: &Job| job.identity().is_ok_and(|its| its == identity);
    let has_shards = |job: &Job| options.shards.is_none() || job.nodes == request.job.nodes;
    match earlier {
        Some((job, Phase::Appending)) => {
            if !is_same(&job) {
                tracing::warn!(
                    "the input or the pipeline has changed; this run only completes what an earlier one began"
                );
            }
            return append(project, &request, &job, &folder).await;
        }
        Some((job, Phase::Appended)) if is_same(&job) => {
            tracing::info!("an earlier run has appended these results; see {}", folder.display());
            if job.supplies != request.job.supplies {
                tracing::warn!("what has been archived since that run is not appended; name its period with --from");
            }
            if request.files.is_empty() {
                return Ok(());
            }
            is_appended = true;
            points::clear(&folder, &[LOCK, JOB])?;
        }
        Some((job, Phase::Computing)) if is_same(&job) && has_shards(&job) && job.program == request.job.program => {
            tracing::info!("resuming the backfill in {}", folder.display());
            if job.supplies != request.job.supplies {
                tracing::warn!("what has been archived since it began is left out; remove that folder to start over");
            }
            request.job = job;
        }
        earlier => {
            if matches!(earlier, Some((_, Phase::Computing))) {
                tracing::info!("starting over: the input, the pipeline or the program has changed since the last run");
            }
            points::clear(&folder, &[LOCK, JOB])?;
            points::sync(&folder)?;
            note(&folder, &request.job, Phase::Computing)?;
        }
    }
    let staged = compute(project, &options, &request, &folder, registry, !is_appended)?;
    if !staged.is_empty() {
        staged.iter().try_for_each(|path| points::sync(path))?;
        note(&folder, &request.job, Phase::Appending)?;
        return append(project, &request, &request.job, &folder).await;
    }
    if is_appended {
        return Ok(points::clear(&folder, &[LOCK, JOB])?);
    }
    // The job goes first, so that a kill leaves none with half its spools.
    let remove = std::fs::remove_file(folder.join(JOB)).and_then(|()| std::fs::remove_dir_all(&folder));
    Ok(remove.map_err(spool::failed("remove", &folder))?)
}

fn note(folder: &Path, job: &Job, phase: Phase) -> stylus::Result<()> {
    points::replace(&folder.join(JOB), &job::FORMAT.encode(&(job, phase))?)
}

/// Runs the job and writes its files. Returns those that it `stages` for streams.
fn compute(
    project: &Project,
    options: &Options,
    Request { job, files, streams, .. }: &Request<'_>,
    folder: &Path,
    registry: &Registry,
    stages: bool,
) -> anyhow::Result<Vec<PathBuf>> {
    let pipeline = project.pipeline()?.resharded(&job.nodes, registry)?;
    let plan = Plan::new(job, &pipeline);
    let delivered: Vec<_> = files.iter().map(|it| &it.stream).chain(streams.iter().map(|it| &it.stream)).collect();
    let delivered: Vec<_> = delivered.into_iter().map(String::as_str).collect();
    let points = Points::new(folder, options.save_every);
    match options.engine {
        Engine::Local => local::run(&plan, &points, options.memory)?,
        Engine::Spark => {
            // What Spark brings back would not fit the resume points of a local run.
            points::clear(folder, &[LOCK, JOB])?;
            spark::run(project, &plan, folder, &delivered, options)?;
        }
    }
    let write = || {
        results::tell_of_rejects(&plan, folder, &delivered)?;
        for file in files {
            match results::write(&plan, folder, &file.stream, &file.to) {
                Ok(records) => {
                    tracing::info!("wrote {} of {} to {}", count(records, "record"), file.name, file.to.display());
                }
                Err(error) => unless_closed(error)?,
            }
        }
        let stage = |(index, into): (usize, &results::Delivery<_>)| {
            let path = results::staged(folder, job.identity()?, index);
            results::write(&plan, folder, &into.stream, &path).map(|_| path)
        };
        streams.iter().filter(|_| stages).enumerate().map(stage).collect::<anyhow::Result<_>>()
    };
    write().inspect_err(|_| drop(points.settle()))
}

async fn append(project: &Project, request: &Request<'_>, job: &Job, folder: &Path) -> anyhow::Result<()> {
    for (index, into) in request.streams.iter().enumerate() {
        results::append(project, into, &results::staged(folder, job.identity()?, index)).await?;
    }
    note(folder, job, Phase::Appended)?;
    Ok(points::clear(folder, &[LOCK, JOB])?)
}

fn time(text: &str) -> Result<Timestamp, String> {
    let time = Spelling::default().parse(text).filter(|_| text.parse::<f64>().is_err());
    time.ok_or_else(|| "give a time such as 2024-03-01T10:00:00Z, or a date".into())
}

fn pair(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(from, to)| !from.is_empty() && !to.is_empty());
    pair.map(|(from, to)| (from.into(), to.into())).ok_or_else(|| "give two streams, as in totals=history".into())
}

fn memory(text: &str) -> Result<usize, String> {
    let bytes = stylus_pipelines::file::parse_size(text).and_then(|bytes| usize::try_from(bytes).ok());
    bytes
        .filter(|bytes| *bytes >= Budget::LEAST_BYTES)
        .ok_or_else(|| "give a size of at least 32MiB, such as 2GiB".into())
}
