//! The Spark engine. `spark-submit` runs a small driver, which pipes each task's spools through this program on an
//! executor and shuffles what comes out. It knows nothing of nodes or records.

mod chunks;

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use serde_json::json;
use stylus_typed::Registry;

use super::Options;
use super::job::{self, Job};
use super::plan::{Plan, Stage, Task};
use super::points::Points;
use super::spool::Spool;
use super::task::Worker;
use crate::exit::usage;
use crate::project::Project;

const DRIVER: &str = include_str!("../../../../stylus/python/spark_driver.py");

/// Leaves the spools of the `delivered` streams, and of all rejects, in `folder`. It blocks.
pub(super) fn run(
    project: &Project,
    plan: &Plan<'_>,
    folder: &Path,
    delivered: &[&str],
    options: &Options,
) -> anyhow::Result<()> {
    let rejects: Vec<_> = plan.nodes.iter().map(|planned| planned.node.rejects().name).collect();
    let mut streams: Vec<_> = rejects.iter().map(String::as_str).chain(delivered.iter().copied()).collect();
    streams.sort_unstable();
    streams.dedup();
    let wanted: Vec<_> = streams.into_iter().flat_map(|stream| plan.spools_of(stream)).collect();

    // Named by this process, in case the driver of one that was killed has yet to notice.
    let own = std::path::absolute(folder.join(format!("spark-{}", std::process::id())))?;
    let text = |path: &Path| {
        path.to_str().map(String::from).ok_or_else(|| usage(format!("Spark needs {} to be UTF-8", path.display())))
    };
    let mut command =
        vec![text(&plan.job.program.path)?, "backfill".into(), format!("--file={}", text(&project.file)?)];
    command.extend(options.memory.map(|bytes| format!("--memory={bytes}b")));
    let task = |task: &Task<'_>| {
        let (reads, writes) = (task.reads().map(Spool::name), task.writes.iter().map(Spool::name));
        json!({ "name": task.name, "reads": reads.collect::<Vec<_>>(), "writes": writes.collect::<Vec<_>>() })
    };
    let stage = |it: &Stage<'_>| json!({ "label": it.label, "tasks": it.tasks.iter().map(task).collect::<Vec<_>>() });
    let orders = json!({
        "name": format!("stylus backfill {}", plan.pipeline.file.name),
        "launcher": std::process::id(),
        "command": command,
        "directory": text(&std::env::current_dir()?)?,
        "stages": plan.stages.iter().map(stage).collect::<Vec<_>>(),
        "results": wanted.iter().map(|spool| spool.name()).collect::<Vec<_>>(),
    });
    let files = [
        ("driver.py", DRIVER.into()),
        ("orders.json", orders.to_string().into()),
        ("job", job::FORMAT.encode(plan.job)?),
    ];
    let write = || {
        fs::create_dir_all(&own).and_then(|()| files.iter().try_for_each(|(name, it)| fs::write(own.join(name), it)))
    };
    write().with_context(|| format!("cannot write to {}", own.display()))?;

    let mut submit = Command::new(spark_submit());
    // Standard output is for results.
    submit.args(&options.spark).arg(own.join("driver.py")).arg(&own).stdin(Stdio::null()).stdout(io::stderr());
    let status = submit.status().map_err(|cause| {
        usage(format!("cannot run {}: {cause}; put it on the PATH, or set SPARK_HOME", spark_submit().display()))
    })?;
    if !status.success() {
        bail!("spark-submit ended with {status}; its log is above");
    }
    let results = File::open(own.join("results")).context("the driver left no results; it must run in client mode")?;
    chunks::receive(&mut BufReader::new(results), folder, wanted).context("cannot take the results from Spark")?;
    fs::remove_dir_all(&own).with_context(|| format!("cannot remove {}", own.display()))
}

fn spark_submit() -> PathBuf {
    std::env::var_os("SPARK_HOME").map_or("spark-submit".into(), |home| Path::new(&home).join("bin/spark-submit"))
}

/// On an executor: takes the job and the task's spools from standard input, and only then writes those that it has made
/// to standard output. The data folder is the task's own.
pub(super) fn run_task(
    project: &Project,
    name: &str,
    memory_bytes: Option<usize>,
    registry: &Registry,
) -> anyhow::Result<()> {
    let (mut input, folder) = (io::stdin().lock(), project.data.root());
    let (_, job) = chunks::read(&mut input)?.ok_or_else(|| usage("--task is for Spark's executors"))?;
    let job: Job = job::FORMAT.decode(&job)?;
    let pipeline = project.pipeline()?.resharded(&job.nodes, registry)?;
    let plan = Plan::new(&job, &pipeline);
    if job::definition(&pipeline, &plan.nodes) != job.definition {
        let file = project.file.display();
        return Err(usage(format!(
            "{file} is not the same here as where the backfill began, or its variables are not"
        )));
    }
    let task = plan.stages.iter().flat_map(|stage| &stage.tasks).find(|task| task.name == name);
    let task = task.ok_or_else(|| anyhow!("the job has no task {name}"))?;
    chunks::receive(&mut input, folder, task.reads())?;

    // Spark runs a failed task again from its start.
    let points = Points::new(folder, Duration::MAX);
    let worker = Worker::new(&plan, &points, memory_bytes);
    super::local::run_stage(&worker, std::slice::from_ref(task), 1)?;
    let mut output = BufWriter::new(io::stdout().lock());
    task.writes.iter().try_for_each(|spool| chunks::send(spool, folder, &mut output))?;
    Ok(output.flush()?)
}
