//! Carrying out a node's rescale in this process.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use anyhow::Context;
use stylus::node::Node;
use stylus::processor::Processor;
use stylus::rescale::{self, Phase};
use stylus::shard::{Mover, Shard};
use stylus_pipelines::PlannedNode;
use stylus_sinks::Rescale;

use crate::connect::{self, Link};
use crate::project::Project;

/// How long a broker that only holds a source is waited for.
const SOURCE_PATIENCE: Duration = Duration::from_secs(2);

/// Gives the node the shards that the file does, unless it has them.
pub(crate) async fn carry_out(project: &Project, log: &Link, planned: &PlannedNode) -> anyhow::Result<()> {
    if rescale::due(log.as_ref(), &planned.node).await?.is_none() {
        return Ok(());
    }
    let (node, plans) = (&planned.node, Plans::new(project, log, planned));
    match planned.sink() {
        Some(sink) => {
            let mover = Rescale { log: log.as_ref(), node, sink, make: &|shards, number| plans.shard(shards, number) };
            stylus::shard::rescale_with(log.as_ref(), node, &mover).await?;
        }
        None => {
            stylus::shard::rescale(log.as_ref(), node, &|shards, number| plans.with_processor(shards, number)).await?
        }
    }
    if let Err(error) = forget_elsewhere(project, planned).await {
        tracing::warn!("a source's broker may still keep records for shards that no longer read them: {error:#}");
    }
    Ok(())
}

/// Refuses a rescale that could not be carried out, before any shard is stopped for it.
pub(crate) async fn check(project: &Project, log: &Link, planned: &PlannedNode) -> anyhow::Result<()> {
    let (log, node, plans) = (log.as_ref(), &planned.node, Plans::new(project, log, planned));
    Ok(match planned.sink() {
        Some(sink) => Rescale { log, node, sink, make: &|shards, number| plans.shard(shards, number) }.check().await,
        None => stylus::shard::check_rescale(log, node, &|shards, number| plans.with_processor(shards, number)).await,
    }?)
}

/// Refuses if the node could not start, with any rescale that is due: now, or after a clean stop of `running`. It
/// changes nothing, so it can come before its sources get the file's partitions, which cannot be undone.
pub(crate) async fn foresee(
    project: &Project,
    log: &Link,
    planned: &PlannedNode,
    running: Option<&Node>,
) -> anyhow::Result<()> {
    let (node, plans) = (&planned.node, Plans::new(project, log, planned));
    let Some(notice) = rescale::due(log.as_ref(), node).await? else {
        for number in 0..node.shards {
            project.shard(planned, number, log.clone(), &Default::default())?.foresee(running).await?;
        }
        return Ok(());
    };
    if planned.sink().is_none() {
        stylus::shard::check_may_move(node, &notice, &|shards, number| plans.with_processor(shards, number)).await?;
    }
    for number in (0..notice.from).filter(|_| notice.phase != Phase::Moving) {
        plans.shard(notice.from, number)?.foresee(running).await?;
    }
    Ok(())
}

/// One node, planned for each number of shards that is asked for.
struct Plans<'a> {
    project: &'a Project,
    log: &'a Link,
    name: &'a str,
    known: RefCell<BTreeMap<u32, PlannedNode>>,
}

impl<'a> Plans<'a> {
    fn new(project: &'a Project, log: &'a Link, planned: &'a PlannedNode) -> Self {
        Self { project, log, name: &planned.node.name, known: RefCell::default() }
    }

    fn with<T>(&self, shards: u32, make: impl FnOnce(&PlannedNode) -> anyhow::Result<T>) -> stylus::Result<T> {
        let made = || match self.known.borrow_mut().entry(shards) {
            Entry::Occupied(known) => make(known.get()),
            Entry::Vacant(place) => {
                let planned = self.project.pipeline()?.with_shards(self.name, shards, &self.project.registry)?;
                make(place.insert(planned.context("the node is not in the file")?))
            }
        };
        made().map_err(|error| stylus::Error::Refused(format!("{error:#}")))
    }

    fn shard(&self, shards: u32, number: u32) -> stylus::Result<Shard> {
        self.with(shards, |planned| self.project.shard(planned, number, self.log.clone(), &Default::default()))
    }

    fn with_processor(&self, shards: u32, number: u32) -> stylus::Result<(Shard, Box<dyn Processor>)> {
        Ok((self.shard(shards, number)?, self.with(shards, |planned| Ok(planned.processor()?))?))
    }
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
