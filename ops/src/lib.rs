//! The `stylus` command: it joins the broker, the runtime and a pipeline file into processes.

mod access;
mod backfill;
mod cli;
mod commands;
mod connect;
mod console;
mod data;
#[doc(hidden)]
pub mod demo;
mod deploy;
mod exit;
mod fit;
mod follow;
mod gateway;
mod kafka;
mod keys;
mod logging;
mod monitor;
mod process;
mod project;
mod query;
mod rescale;
mod run;
mod transfer;

use clap::Parser;
use cli::{Cli, Command};
use logging::Source;
use stylus_typed::Registry;

/// Runs the command line of this process.
pub fn main() -> ! {
    main_with(Registry::new())
}

/// Runs the command line of this process, with a user's own processors and functions. Call it first in `main`.
pub fn main_with(registry: Registry) -> ! {
    let cli = Cli::try_parse().unwrap_or_else(|error| logging::refuse(&error));
    let source = match &cli.command {
        Command::Broker(_) => Source::Broker,
        Command::Node(options) => Source::Shard { node: options.name.clone(), shard: options.shard },
        _ => Source::Command,
    };
    exit::end(logging::start(cli.logging, source).and_then(|()| process::run(move || dispatch(cli, registry))))
}

async fn dispatch(Cli { common, command, .. }: Cli, registry: Registry) -> anyhow::Result<()> {
    if let Some(name) = stylus_typed::plan::registered_twice(&registry) {
        return Err(exit::usage(format!("this binary registers `{name}` twice; give one of them another name")));
    }
    match &command {
        Command::Init(options) => return commands::init::run(common.file, options),
        Command::Deploy(options) => return deploy::run(common, &registry, options),
        Command::Demo => return demo::run().await,
        Command::Completions(options) => return commands::manual::completions(options),
        Command::Man(options) => return commands::manual::man(options),
        _ => {}
    }
    let loading = run::pin::loading()?;
    let open = || project::Project::open(common.clone(), &registry, &loading);
    let mut project = open()?;
    project.pipeline.iter().for_each(|pipeline| logging::name_pipeline(&pipeline.file.name));
    if let Command::Run(_) = command {
        project.access.ensure_own_token()?;
    }
    match command {
        Command::Init(_) | Command::Deploy(_) | Command::Demo | Command::Completions(_) | Command::Man(_) => {
            unreachable!("it has been run")
        }
        Command::Check => commands::check::run(&project),
        Command::Run(options) => run::run(project, options, open).await,
        Command::Broker(options) => commands::broker::run(&project, options).await,
        Command::Node(options) => commands::node::run(&project, options).await,
        Command::Monitor(options) => commands::monitor::run(&project, options).await,
        Command::Follow(flags) => commands::follow::run(&project, flags).await,
        Command::Produce(options) => commands::produce::run(&project, options).await,
        Command::Consume(options) => commands::consume::run(&project, options).await,
        Command::Query(options) => query::run(&project, &registry, options).await,
        Command::Backfill(options) => backfill::run(&project, options, &registry).await,
        Command::Status(options) => commands::status::run(&project, options).await,
        Command::Checkpoints(options) => commands::checkpoints::run(&project, options).await,
        Command::Replay(options) => commands::replay::run(&project.reading(), options).await,
        Command::State(options) => commands::state::run(&project.reading(), options).await,
        Command::Retry(options) => commands::retry::run(&project, options).await,
        Command::Reset(options) => commands::reset::run(&project, options).await,
        Command::Rescale(options) => commands::rescale::run(&project, options).await,
        Command::Forget(options) => commands::forget::run(&project, options).await,
        Command::Verify(options) => commands::verify::run(&project, &options),
    }
}
