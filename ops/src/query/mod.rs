//! `stylus query`: one SELECT over all that the log and the archives hold.

mod bounds;
mod lines;
mod pool;
mod scan;
mod table;
mod tables;

use std::sync::Arc;

use anyhow::anyhow;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::TryStreamExt;
use lines::Lines;
use pool::Pool;
use stylus::budget::Budget;
use stylus_pipelines::adhoc::{self, Planned, Scope};
use stylus_typed::Registry;

use crate::connect::{self, Link};
use crate::exit::usage;
use crate::process;
use crate::project::Project;
use crate::transfer::print::{Printer, unless_closed};

/// A node takes these from its step, and a query from the clock.
const VOLATILE: [&str; 5] = ["now", "current_date", "current_time", "random", "uuid"];
/// A core is used only if it can have this much of the memory. With less, an operator has no room to spill from.
const CORE_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// One SELECT over streams, tables, nodes, NODE.OUTPUT and NODE.rejects
    sql: String,
    /// What sorting, grouping and joining may hold; the rest goes to files in $TMPDIR
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = memory)]
    memory: usize,
    /// Print JSON Lines, even on a terminal
    #[arg(long, conflicts_with = "table")]
    json: bool,
    /// Print a table, even into a pipe or a file
    #[arg(long)]
    table: bool,
}

pub(crate) async fn run(project: &Project, registry: &Registry, options: Options) -> anyhow::Result<()> {
    project.pipeline()?;
    // Ending by itself, it removes what it has spilled.
    let stop = process::stop_signal()?;
    tokio::select! {
        outcome = connect::with(project, async |log| answer(project, registry, &log, &options).await) => {
            outcome.or_else(unless_closed)
        }
        () = stop => Err(anyhow!("stopped before the query was done")),
    }
}

async fn answer(project: &Project, registry: &Registry, log: &Link, options: &Options) -> anyhow::Result<()> {
    let session = session(options.memory)?;
    let volatile = session.scalar_functions().clone().into_iter().filter(|(name, _)| VOLATILE.contains(&name.as_str()));
    let scope = Scope {
        tables: tables::all(project, log, &options.sql)?,
        volatile: volatile.collect(),
        over: session.window_functions().clone().into_iter().collect(),
        planners: session.expr_planners().to_vec(),
    };
    let Planned { plan, is_json } =
        adhoc::plan(&options.sql, &project.pipeline()?.file, registry, scope).map_err(usage)?;
    let lines = Lines::new(plan.schema(), is_json);
    let physical = session.create_physical_plan(&plan).await.map_err(|error| match error.find_root() {
        DataFusionError::External(_) => failure(error),
        _ => usage(adhoc::explain(error)),
    })?;
    let mut results = execute_stream(physical, session.task_ctx()).map_err(failure)?;
    let mut printer = Printer::new(options.json, options.table);
    while let Some(rows) = results.try_next().await.map_err(failure)? {
        printer.print(lines.of(&rows)?)?;
    }
    Ok(())
}

fn session(memory_bytes: usize) -> anyhow::Result<SessionState> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from).min(memory_bytes / CORE_BYTES);
    // DataFusion plans a join that can spill only where it has several partitions.
    let partitions = cores.max(2);
    let mut config = SessionConfig::new()
        .with_target_partitions(partitions)
        .with_round_robin_repartition(false)
        .with_batch_size(scan::BATCH_ROWS);
    config.options_mut().optimizer.prefer_hash_join = false;
    // A sort fills its share before it merges, and its keys can take more room then than its rows did.
    let merge_bytes = memory_bytes / partitions / 4;
    config.options_mut().execution.sort_spill_reservation_bytes = merge_bytes;
    let runtime =
        RuntimeEnvBuilder::new().with_memory_pool(Arc::new(Pool::new(memory_bytes, merge_bytes))).build_arc()?;
    Ok(SessionContext::new_with_config_rt(config, runtime).state())
}

fn failure(error: DataFusionError) -> anyhow::Error {
    match error.find_root() {
        DataFusionError::ResourcesExhausted(why) if !why.contains("disk") => {
            tracing::debug!("{why}");
            anyhow!("the query holds more than it can spill; give it more with --memory")
        }
        _ => anyhow!(adhoc::explain(error)),
    }
}

fn memory(text: &str) -> Result<usize, String> {
    let bytes = stylus_pipelines::file::parse_size(text).and_then(|bytes| usize::try_from(bytes).ok());
    let least = Budget::LEAST_BYTES;
    bytes
        .filter(|bytes| *bytes >= least)
        .ok_or_else(|| format!("give a size such as 2GiB, and {}MiB or more", least >> 20))
}
