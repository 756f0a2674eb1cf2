//! `stylus replay`.

use anyhow::bail;
use clap::Args;
use stylus::shard::{Point, Stretch};

use super::past::{self, point};
use crate::monitor::table::count;
use crate::project::Project;

#[derive(Args)]
pub(crate) struct Options {
    /// A node, or NODE.OUTPUT for another of its outputs
    node: String,
    /// Where to begin: the time of a step in ISO 8601, an offset in each partition of the output, or `start`
    #[arg(long, value_name = "TIME|OFFSET", default_value = "start", value_parser = point)]
    from: Point,
    /// Stop just before this
    #[arg(long, value_name = "TIME|OFFSET", default_value = "end", value_parser = point)]
    to: Point,
    /// Print the rows that the node as it is now defined would drop (-) and add (+); exits 1 if there are any
    #[arg(long)]
    diff: bool,
    /// Replay its rejects and not its results
    #[arg(long)]
    rejects: bool,
}

pub(crate) async fn run(project: &Project, options: Options) -> anyhow::Result<()> {
    let name = options.node.split('.').next().unwrap_or_default();
    let planned = past::node(project, name)?;
    let stream = if options.rejects { planned.node.rejects() } else { project.stream(&options.node)? };
    let stretch = Stretch { stream: stream.name, from: options.from, to: options.to };
    if !options.diff {
        let print = async |replay: stylus::shard::Replay<'_>, lines: &mut past::Lines| {
            replay.output(&stretch, &mut |record| lines.print("", record)).await
        };
        return past::privately(project, planned, print).await.map(drop);
    }
    let (mut dropped, mut added) = (0, 0);
    let compare = async |replay: stylus::shard::Replay<'_>, lines: &mut past::Lines| {
        let mut see = |record: &[u8], change: i64| {
            let (sign, total) = if change < 0 { ("- ", &mut dropped) } else { ("+ ", &mut added) };
            *total += change.unsigned_abs();
            (0..change.abs()).try_for_each(|_| lines.print(sign, record))
        };
        replay.diff(&stretch, &mut see).await
    };
    let Some(rows) = past::privately(project, planned, compare).await? else { bail!("some rows would differ") };
    if dropped + added > 0 {
        bail!("of {}, {dropped} would be dropped, and {added} would be added", count(rows, "row"));
    }
    tracing::info!("no difference in {}", count(rows, "row"));
    Ok(())
}
