//! `stylus checkpoints`.

use anyhow::bail;
use serde::Serialize;
use stylus::checkpoint::{self, Found, Standing};
use stylus::node::Node;
use stylus::workers::Workers;
use stylus_client::clock::{Clock, SystemClock};

use crate::monitor::table;
use crate::project::Project;
use crate::{cli, connect, exit};

#[derive(Serialize)]
struct Listing<'a> {
    node: &'a str,
    checkpoints: Vec<Row<'a>>,
}

/// One checkpoint, as it is printed.
#[derive(Serialize)]
struct Row<'a> {
    shard: u32,
    place: &'static str,
    log: String,
    step: u64,
    epoch: u64,
    age_seconds: Option<f64>,
    files: Option<usize>,
    bytes: Option<u64>,
    state: &'static str,
    damage: &'a [String],
}

struct Listed {
    shard: u32,
    place: &'static str,
    found: Found,
    standing: Option<Standing>,
}

pub(crate) async fn run(project: &Project, options: cli::Checkpoints) -> anyhow::Result<()> {
    let planned = project.node(&options.node)?;
    let (node, store, workers) = (&planned.node, project.store_of(planned)?, Workers::threads());
    let (mut listed, mut store_fault) = (Vec::new(), None);
    for shard in 0..node.shards {
        let mut add = |place, found: Vec<Found>| {
            listed.extend(found.into_iter().map(|found| Listed { shard, place, found, standing: None }));
        };
        add("server", checkpoint::on_server(&store, node, shard, &workers).await?);
        add("local", checkpoint::on_disk(&project.data.shard(&node.stream, shard), &workers).await?);
        if store_fault.is_none() {
            match checkpoint::uploaded(&store, node, shard, &workers).await {
                Ok(found) => add("store", found),
                Err(error) => store_fault = Some(error),
            }
        }
    }
    // Last, so that the journal has every step that was listed.
    if !listed.is_empty()
        && let Err(error) = ask_log(project, node, &mut listed).await
    {
        tracing::warn!("cannot tell which checkpoints are usable: {error:#}");
    }
    if store_fault.is_none() && planned.state.is_none() && listed.iter().all(|it| it.place != "store") {
        tracing::warn!("the store at {store} has no checkpoint of node `{}`", node.name);
    }
    let listing = Listing { node: &node.name, checkpoints: listed.iter().map(Listed::row).collect() };
    exit::print(&if options.json { serde_json::to_string(&listing)? + "\n" } else { listing.table() })?;
    let damaged: Vec<_> = listing.checkpoints.iter().filter(|row| !row.damage.is_empty()).collect();
    for Row { shard, place, step, damage, .. } in &damaged {
        damage.iter().for_each(|why| tracing::error!("shard {shard}, {place}, step {step}: {why}"));
    }
    match store_fault {
        Some(error) => Err(error.into()),
        None if damaged.is_empty() => Ok(()),
        None => bail!(
            "node `{}` has {}. A shard passes over those, and replaces them as it runs",
            node.name,
            table::count(damaged.len() as u64, "damaged checkpoint")
        ),
    }
}

async fn ask_log(project: &Project, node: &Node, listed: &mut [Listed]) -> anyhow::Result<()> {
    // Opening a log would make one.
    if connect::known_address(project).await.is_none() && !project.data.broker().exists() {
        bail!("no broker is named, and {} has no log", project.data.root().display());
    }
    let (sources, mut node) = (&project.pipeline()?.file.sources, node.clone());
    // Sources on other brokers are not looked at.
    let elsewhere: Vec<_> = sources.iter().filter_map(|source| Some(&source.spread.as_ref()?.stream.name)).collect();
    node.inputs.retain(|input| !elsewhere.contains(&&input.stream.name));
    connect::with(project, async |log| {
        for it in listed {
            it.standing = it.found.standing(log.as_ref(), &node, it.shard).await?;
        }
        Ok(())
    })
    .await
}

impl Listed {
    fn row(&self) -> Row<'_> {
        let (found, (files, bytes)) = (&self.found, self.found.size().filter(|_| self.place != "server").unzip());
        let state = match self.standing {
            _ if !found.damage.is_empty() => "damaged",
            None => "whole",
            Some(Standing::Usable) => "usable",
            Some(Standing::OtherLog) => "other-log",
            Some(Standing::OtherHistory) => "other-history",
            Some(Standing::OtherLayout) => "other-layout",
            Some(Standing::TooOld) => "too-old",
        };
        Row {
            shard: self.shard,
            place: self.place,
            log: found.log.to_string(),
            step: found.step.0,
            epoch: found.epoch.0,
            age_seconds: found.written.map(|time| SystemClock.now().since(time).as_secs_f64()),
            files,
            bytes,
            state,
            damage: &found.damage,
        }
    }
}

impl Listing<'_> {
    fn table(&self) -> String {
        let cells = |row: &Row<'_>| {
            [
                row.shard.to_string(),
                row.place.into(),
                row.step.to_string(),
                row.epoch.to_string(),
                row.age_seconds.map_or("-".into(), table::span),
                row.files.map_or("-".into(), |files| files.to_string()),
                row.bytes.map_or("-".into(), table::size),
                row.state.into(),
            ]
        };
        let header = ["SHARD", "PLACE", "STEP", "EPOCH", "AGE", "FILES", "SIZE", "STATE"];
        table::render(header, self.checkpoints.iter().map(cells))
    }
}
