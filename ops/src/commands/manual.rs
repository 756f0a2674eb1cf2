//! `stylus completions` and `stylus man`, both made from the definition of the command line.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, CommandFactory};

use crate::cli::Cli;
use crate::exit;

#[derive(Args)]
pub(crate) struct Completions {
    /// The shell that will read them
    shell: clap_complete::Shell,
}

#[derive(Args)]
pub(crate) struct Man {
    /// Write stylus.1 and a page for each command into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub(crate) fn completions(options: &Completions) -> anyhow::Result<()> {
    let mut text = Vec::new();
    clap_complete::generate(options.shell, &mut Cli::command(), "stylus", &mut text);
    exit::print(&String::from_utf8(text)?)
}

pub(crate) fn man(options: &Man) -> anyhow::Result<()> {
    let command = Cli::command().disable_help_subcommand(true);
    if let Some(folder) = &options.out {
        let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(command, folder));
        return written.with_context(|| format!("cannot write to {}", folder.display()));
    }
    let mut text = Vec::new();
    clap_mangen::Man::new(command).render(&mut text)?;
    exit::print(&String::from_utf8(text)?)
}
