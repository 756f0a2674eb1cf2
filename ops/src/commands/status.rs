//! `stylus status`.

use stylus::log::Expiry;

use crate::monitor::shards::{self, ShardStatus, Status, Survey};
use crate::monitor::{table, watch};
use crate::project::Project;
use crate::{cli, connect, exit};

pub(crate) async fn run(project: &Project, options: cli::Status) -> anyhow::Result<()> {
    if options.watch {
        return watch::run(project, options.every, options.json).await;
    }
    let pipeline = project.pipeline()?;
    let sources = connect::kafka_sources(project, Some(connect::PATIENCE))?;
    let Survey { shards, expiries } =
        connect::with(project, async |log| shards::of_pipeline(&log, &sources, pipeline).await).await?;
    Expiry::warnings(&expiries).iter().for_each(|warning| tracing::warn!("{warning}"));
    if options.json {
        return exit::print(&Status { pipeline: &pipeline.file.name, nodes: &shards }.line()?);
    }
    let age = |seconds: Option<f64>| seconds.map_or("-".into(), |seconds| table::span(seconds) + " ago");
    let row = |shard: &ShardStatus| {
        [
            shard.node.clone(),
            shard.shard.to_string(),
            shard.step.to_string(),
            shard.lag_records.to_string(),
            table::span(shard.lag_seconds),
            shard.watermark.and_then(stylus::codec::timestamp::rfc3339).unwrap_or("-".into()),
            table::rejects(&shard.rejects),
            age(shard.checkpoint_age_seconds),
            age(shard.upload_age_seconds),
        ]
    };
    let header = ["NODE", "SHARD", "STEP", "LAG", "BEHIND", "WATERMARK", "REJECTS", "CHECKPOINT", "UPLOAD"];
    let differing = shards.iter().filter(|shard| shard.differing_steps > 0).map(|shard| {
        let (node, number, steps) = (&shard.node, shard.shard, table::count(shard.differing_steps, "repeated step"));
        format!("{node}/{number} is not deterministic: {steps} gave other output than was committed.\n")
    });
    exit::print(&(table::render(header, shards.iter().map(row)) + &differing.collect::<String>()))
}
