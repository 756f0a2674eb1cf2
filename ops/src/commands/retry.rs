//! `stylus retry`.

use clap::Args;
use stylus::shard::{Retried, retry};

use super::past;
use crate::monitor::table::count;
use crate::project::Project;
use crate::{connect, exit};

#[derive(Args)]
pub(crate) struct Options {
    /// The node's name in the pipeline file
    node: String,
    /// Only count them
    #[arg(long)]
    dry_run: bool,
}

pub(crate) async fn run(project: &Project, Options { node, dry_run }: Options) -> anyhow::Result<()> {
    let planned = past::node(project, &node)?;
    let ask = async |log| Ok(retry(&past::shards(project, planned, &log).await?, dry_run).await?);
    let Retried { records, late, others, retired } = connect::with(project, ask).await?;
    let mut text = match count(records, "rejected record") {
        _ if records == 0 => format!("node `{node}` has no rejected record to take again\n"),
        records if dry_run => format!("node `{node}` would take {records} again\n"),
        records => format!("node `{node}` takes {records} again: now if it is running, and else when it starts\n"),
    };
    if late > 0 {
        text += &format!("left out: {}, which would be late again\n", count(late, "late record"));
    }
    if others > 0 {
        text += &format!("left out: {} that do not quote a whole record of a stream\n", count(others, "reject"));
    }
    if retired > 0 {
        text += &format!(
            "left out: {} of shards that a rescale has removed; raise `shards` to retry them\n",
            count(retired, "reject")
        );
    }
    exit::print(&text)
}
