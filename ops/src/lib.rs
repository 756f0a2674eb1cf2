//! The `stylus` command: it joins the broker, the runtime and a pipeline file into processes.

mod cli;
mod commands;
mod connect;
mod data;
mod exit;
mod fit;
mod kafka;
mod keys;
mod monitor;
mod process;
mod project;
mod run;
mod transfer;

use clap::Parser;
use cli::{Cli, Command};

/// Runs the command line of this process.
pub fn main() -> ! {
    let cli = Cli::parse();
    let label = match &cli.command {
        Command::Broker(_) => "broker".into(),
        Command::Node(options) => format!("{}/{}", options.name, options.shard),
        _ => "stylus".into(),
    };
    exit::end(&label, process::run(label.clone(), move || dispatch(cli)))
}

async fn dispatch(Cli { common, command }: Cli) -> anyhow::Result<()> {
    if let Command::Init(options) = &command {
        return commands::init::run(common.file, options);
    }
    let project = project::Project::open(common)?;
    match command {
        Command::Init(_) => unreachable!("it has no project to open"),
        Command::Check => commands::check::run(&project),
        Command::Run(options) => run::run(&project, options).await,
        Command::Broker(options) => commands::broker::run(&project, options).await,
        Command::Node(options) => commands::node::run(&project, options).await,
        Command::Monitor(options) => commands::monitor::run(&project, options).await,
        Command::Produce(options) => commands::produce::run(&project, options).await,
        Command::Consume(options) => commands::consume::run(&project, options).await,
        Command::Status(options) => commands::status::run(&project, options).await,
        Command::Checkpoints(options) => commands::checkpoints::run(&project, options).await,
        Command::Reset(options) => commands::reset::run(&project, options).await,
        Command::Forget(options) => commands::forget::run(&project, options).await,
        Command::Verify(options) => commands::verify::run(&project, &options),
    }
}
