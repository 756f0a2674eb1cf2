//! `stylus reset --to`.

use std::io::{self, IsTerminal, Write};

use anyhow::bail;
use clap::Args;
use stylus::codec::timestamp::rfc3339;
use stylus::shard::{Point, Rewind};
use stylus_pipelines::PlannedNode;

use super::past::{self, point};
use crate::connect;
use crate::exit::usage;
use crate::monitor::table::count;
use crate::project::Project;

#[derive(Args)]
pub(crate) struct Options {
    /// Rewind it to just before this: the time of a step in ISO 8601, an offset in each partition of its output, or
    /// `start` for empty state and the oldest input
    #[arg(long, value_name = "TIME|OFFSET", value_parser = point, conflicts_with = "keep_state")]
    pub(super) to: Option<Point>,
    /// Rewind without asking
    #[arg(long, short)]
    pub(super) yes: bool,
}

pub(super) async fn run(project: &Project, name: &str, to: Point, is_agreed: bool) -> anyhow::Result<()> {
    let planned = past::node(project, name)?;
    // A processor that cannot be made must stop this before any shard is fenced.
    planned.processor()?;
    connect::with(project, async |log| {
        let rewind = Rewind::plan(past::shards(project, planned, &log).await?, to).await?;
        let Some(since) = rewind.since.and_then(rfc3339) else {
            return Err(usage(format!("node `{name}` has taken no step since then, so there is nothing to rewind")));
        };
        let place = match to {
            Point::Start => "empty state and the oldest input that the log or an archive has".into(),
            _ => format!("its state and position before {since}"),
        };
        let results = count(rewind.results, "result");
        let warning = format!(
            "Node `{name}` will go back to {place}, and read on from there.\n\
             Its stream keeps the {results} that it has written since, and gets those of the same input again.\n{}",
            readers(project, planned)?
        );
        crate::logging::tell(&warning);
        if !is_agreed {
            confirm()?;
        }
        rewind.commit(&|| planned.processor()).await?;
        tracing::info!("node `{name}` is rewound; its running shards exit, and go on from there when they are started");
        Ok(())
    })
    .await
}

/// What each reader of the node will make of that.
fn readers(project: &Project, planned: &PlannedNode) -> anyhow::Result<String> {
    let is_ours = |read: &String| read.split('.').next() == Some(&planned.node.name);
    let mut text = "Downstream will see those results twice:\n".to_owned();
    for reader in project.pipeline()?.nodes.iter().filter(|reader| reader.reads.iter().any(is_ours)) {
        let effect = match reader.node.layout.is_empty() {
            _ if reader.sink().is_some() => "delivers them again, as new records",
            true => "passes them on again",
            false => "takes them again, but for those that it rejects as late because their time has passed there",
        };
        text += &format!("  `{}` {effect}\n", reader.node.name);
    }
    Ok(text + "  `consume`, `--output` and Kafka clients get both\n")
}

fn confirm() -> anyhow::Result<()> {
    if !io::stdin().is_terminal() || crate::logging::is_json() {
        return Err(usage("nothing has changed; add --yes to go ahead"));
    }
    io::stderr().write_all(b"Rewind it? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        bail!("nothing has changed");
    }
    Ok(())
}
