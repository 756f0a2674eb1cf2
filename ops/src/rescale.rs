//! Carrying out a node's rescale in this process.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use anyhow::Context;
use stylus::rescale;
use stylus::shard::MakeShard;
use stylus_pipelines::PlannedNode;

use crate::connect::{self, Link};
use crate::project::Project;

/// How long a broker that only holds a source is waited for.
const SOURCE_PATIENCE: Duration = Duration::from_secs(2);

/// Gives the node the shards that the file does, unless it has them.
pub(crate) async fn carry_out(project: &Project, log: &Link, planned: &PlannedNode) -> anyhow::Result<()> {
    if rescale::due(log.as_ref(), &planned.node).await?.is_none() {
        return Ok(());
    }
    stylus::shard::rescale(log.as_ref(), &planned.node, &maker(project, log, planned)).await?;
    if let Err(error) = forget_elsewhere(project, planned).await {
        tracing::warn!("a source's broker may still keep records for shards that no longer read them: {error:#}");
    }
    Ok(())
}

/// Refuses a rescale that could not be carried out, before any shard is stopped for it.
pub(crate) async fn check(project: &Project, log: &Link, planned: &PlannedNode) -> anyhow::Result<()> {
    Ok(stylus::shard::check_rescale(log.as_ref(), &planned.node, &maker(project, log, planned)).await?)
}

fn maker<'a>(project: &'a Project, log: &'a Link, planned: &'a PlannedNode) -> Box<MakeShard<'a>> {
    let (name, plans) = (&planned.node.name, RefCell::new(BTreeMap::new()));
    let shard = move |shards: u32, number: u32| {
        let mut plans = plans.borrow_mut();
        let planned = match plans.entry(shards) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let planned = project.pipeline()?.with_shards(name, shards, &project.registry)?;
                place.insert(planned.context("the node is not in the file")?)
            }
        };
        anyhow::Ok((project.shard(planned, number, log.clone(), &Default::default())?, planned.processor()?))
    };
    Box::new(move |shards, number| shard(shards, number).map_err(|error| stylus::Error::Refused(format!("{error:#}"))))
}

/// Has the brokers that the node's sources name forget the shards that read nothing there any more.
async fn forget_elsewhere(project: &Project, planned: &PlannedNode) -> anyhow::Result<()> {
    let (node, mut brokers) = (&planned.node, BTreeMap::new());
    for source in project.pipeline()?.file.sources.iter().filter(|source| planned.reads.contains(&source.name)) {
        let each = source.stored().partitions;
        for (index, address) in (0..).zip(source.spread.iter().flat_map(|spread| &spread.brokers)) {
            let (_, shards) = brokers.entry(address).or_insert((source, Vec::new()));
            let partitions = if source.is_table { 0..node.shards } else { index * each..(index + 1) * each };
            shards.extend(partitions.map(|partition| partition % node.shards));
        }
    }
    for (address, (source, shards)) in brokers {
        let log = connect::of_source(project, source, address, Some(SOURCE_PATIENCE))?;
        for reader in log.readers(Some(&node.pipeline)).await?.into_iter().map(|info| info.reader) {
            let is_relay = reader.node == node.name && reader.journal.stream.ends_with(".remote");
            if is_relay && !shards.contains(&reader.journal.partition) {
                log.forget(reader.journal).await?;
            }
        }
    }
    Ok(())
}
