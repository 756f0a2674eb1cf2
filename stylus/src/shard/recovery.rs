//! Bringing a shard's state back to the journal's last step.
//!
//! | Found | Done |
//! | --- | --- |
//! | a whole checkpoint on this disk | start from it, without asking the store |
//! | none, but a whole upload | download it, and start from it |
//! | neither, but the journal from its start | start from nothing |
//! | none of these | refuse, and say what is missing |
//! | an empty journal, and checkpoints of another log | refuse: the broker has lost its data |
//!
//! From there the journal's later steps are repeated, with their output muted.

use std::time::Duration;

use stylus_client::protocol::{Extent, PartitionId};

use super::cutter::Range;
use super::engine::{Cut, Engine};
use super::{Owner, Shard};
use crate::checkpoint::local::Saved;
use crate::checkpoint::manifest::Name;
use crate::journal::{Entry, StepNumber};
use crate::processor::Processor;
use crate::state::State;
use crate::{Error, Offset, Result, Timestamp, log};

/// Journal entries are read this many at a time.
const ENTRIES_PER_READ: u64 = 1024;
/// How long a start waits for the store to say what it has.
const STORE_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Recovered {
    pub(super) engine: Engine,
    /// The checkpoint that it started from.
    pub(super) from: Option<Saved>,
}

/// Refuses if the journal belongs to another pipeline, or to a definition that cannot be left yet.
pub(super) async fn check_may_start(shard: &Shard) -> Result<()> {
    let Some(last) = Entry::last(shard.log.as_ref(), &shard.node.journal_of(shard.number)).await? else {
        return Ok(());
    };
    check_journal(shard, &last)?;
    check_definition(shard, &last).await
}

/// Refuses what not even a reset can mend.
pub(super) fn check_journal(shard: &Shard, last: &Entry) -> Result<()> {
    check_pipeline(shard, last)?;
    // A shard with no partitions tells its readers that it will never hold them back, and they remember.
    let has_promised =
        last.marks.values().flat_map(|mark| mark.watermarks.values()).any(|time| *time == Timestamp::MAX);
    if has_promised && shard.node.inputs.iter().all(|input| !shard.node.assigned(input, shard.number).is_empty()) {
        return Err(Error::Refused(format!(
            "shard {} of node `{}` had no partition to read and now has one, but the nodes after it no longer wait for \
             it. Give the node a new name",
            shard.number, shard.node.name
        )));
    }
    Ok(())
}

fn check_pipeline(shard: &Shard, last: &Entry) -> Result<()> {
    if last.pipeline == shard.node.pipeline {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "on this broker, the stream `{}` is written by the pipeline `{}`. Give this pipeline that name, \
         a `prefix`, or a data folder of its own",
        shard.node.stream, last.pipeline
    )))
}

/// A definition changes only at an uploaded checkpoint with no steps after it, as only the old one
/// could repeat them.
async fn check_definition(shard: &Shard, last: &Entry) -> Result<()> {
    if last.definition == shard.node.definition_hash() {
        return Ok(());
    }
    let (node, remote, log) = (&shard.node.name, shard.remote(), shard.log.id().await?);
    let Some(name) = remote.list().await?.into_iter().rfind(|name| name.log == log && name.step == last.number) else {
        return Err(Error::Refused(format!(
            "node `{node}` has changed, but it was not stopped at an uploaded checkpoint. Start it as it was, stop \
             it with Ctrl-C or SIGTERM and then change it; or run `stylus reset {node}`, which drops its state \
             and keeps its position"
        )));
    };
    check_layout(shard, &remote.manifest(name).await?.layout)
}

pub(super) fn check_layout(shard: &Shard, stored: &str) -> Result<()> {
    if stored == shard.node.layout {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "node `{node}` has changed, and its state no longer fits: it holds [{stored}] and would need [{}]. Change it \
         back; or run `stylus reset {node}`, which drops its state and keeps its position; or give it a new name, \
         to compute it again from the start of its input",
        shard.node.layout,
        node = shard.node.name,
    )))
}

pub(super) async fn recover(owner: &Owner, processor: Box<dyn Processor>) -> Result<Recovered> {
    let (shard, extent) = (&owner.shard, owner.claim.extent);
    let last = owner.last_entry().await?;
    if let Some(last) = &last {
        check_definition(shard, last).await?;
    }
    let base = match &last {
        Some(last) if last.definition != shard.node.definition_hash() => last.number,
        Some(last) => last.base,
        None => StepNumber(0),
    };
    let from = owner.starting_point(base, extent).await?;
    let start = from.as_ref().map(|saved| saved.manifest.entry.clone()).unwrap_or_default();
    let restored = start.number;
    shard.metrics.restored(restored, last.as_ref());
    let (mut engine, from) = owner.engine(processor, from, start).await?;
    while engine.last().number.0 < extent.end.0 {
        let next = Offset(engine.last().number.0);
        for value in
            log::values(shard.log.as_ref(), &owner.journal, next, next.plus(ENTRIES_PER_READ).min(extent.end)).await?
        {
            engine = repeat(shard, engine, Entry::decode(&value)?).await?;
        }
    }
    // Any checkpoint at this step holds a flushed processor, and later steps must follow from it.
    let engine = shard.workers.run(move || engine.flush().map(|()| engine)).await?;
    if last.is_some() {
        let repeated = extent.end.0 - restored.0;
        let start = if from.is_some() { format!("the checkpoint of step {restored}") } else { "no checkpoint".into() };
        tracing::info!("recovered from {start}, and repeated {repeated} steps");
    }
    Ok(Recovered { engine, from })
}

async fn repeat(shard: &Shard, mut engine: Engine, entry: Entry) -> Result<Engine> {
    let mut ranges = Vec::new();
    for (index, input) in shard.node.inputs.iter().enumerate() {
        let places = entry.step.inputs.get(&input.stream.name).into_iter().flat_map(|reading| &reading.places);
        for (&partition, place) in places.filter(|(_, place)| place.from < place.to) {
            let id = PartitionId::new(&input.stream.name, partition);
            let batches = log::read(shard.log.as_ref(), &id, place.from, place.to).await?;
            ranges.push(Range { input: index, id, batches });
        }
    }
    let (_, pieces) = Cut::start(shard, entry.step.clone(), ranges).decoded().await?;
    let number = entry.number;
    let (same, engine) = shard.workers.run(move || Ok((engine.repeat(entry, pieces)?, engine))).await?;
    if !same {
        shard.metrics.differing_steps.inc();
        tracing::error!("step {number} gave other output when repeated: the processor is not deterministic");
    }
    Ok(engine)
}

impl Owner {
    /// The journal's last entry when it was claimed.
    pub(super) async fn last_entry(&self) -> Result<Option<Entry>> {
        let value = log::last_value(self.shard.log.as_ref(), &self.journal, self.claim.extent).await?;
        value.map(|value| Entry::decode(&value)).transpose()
    }

    /// An engine with the state of `from`, standing at `start`.
    pub(super) async fn engine(
        &self,
        processor: Box<dyn Processor>,
        from: Option<Saved>,
        start: Entry,
    ) -> Result<(Engine, Option<Saved>)> {
        let (shard, local, epoch) = (self.shard.clone(), self.local.clone(), self.claim.epoch);
        let open = move || {
            from.iter().try_for_each(|saved| local.restore(saved))?;
            let state = State::open(local.live(), shard.budget)?;
            Ok((Engine::new(&shard, epoch, processor, state, start)?, from))
        };
        self.shard.workers.run(open).await
    }

    /// The newest checkpoint from which the journal leads to its last step; none to start from nothing.
    async fn starting_point(&self, base: StepNumber, extent: Extent) -> Result<Option<Saved>> {
        let oldest = base.0.max(extent.start.0);
        let usable = |name: &Name| name.log == self.log_id && (oldest..=extent.end.0).contains(&name.step.0);
        let found = self.search(|names| {
            let mut usable: Vec<_> = names.iter().copied().filter(usable).collect();
            usable.sort();
            usable
        });
        let Search { saved, seen, store_fault } = found.await?;
        let node = &self.shard.node.name;
        let ahead = seen
            .iter()
            .find(|name| if name.log == self.log_id { name.step.0 > extent.end.0 } else { extent.end.0 == 0 });
        if let Some(name) = ahead {
            return Err(Error::Refused(format!(
                "node `{node}` has a checkpoint at step {} of log {}, but the broker has {} steps in log {}: \
                 it is another broker, or it has lost its data. {}",
                name.step,
                name.log,
                extent.end,
                self.log_id,
                new_log_advice(node)
            )));
        }
        match (saved, store_fault) {
            (Some(saved), _) => check_layout(&self.shard, &saved.manifest.layout).map(|()| Some(saved)),
            (None, fault) if oldest == 0 => {
                fault.into_iter().for_each(|fault| tracing::warn!("starting without the store: {fault}"));
                Ok(None)
            }
            (None, Some(fault)) => Err(fault),
            (None, None) => Err(Error::Refused(format!(
                "node `{node}` needs a checkpoint of step {oldest} or later, as the steps before cannot be repeated, \
                 and there is none in {} or in the store at {}. Bring one back, or run `stylus reset {node}` to go \
                 on with empty state",
                self.shard.folder.display(),
                self.remote.store()
            ))),
        }
    }

    /// Looks on this disk and then in the store for a whole checkpoint. `choose` says which will do,
    /// the best last.
    pub(super) async fn search(&self, choose: impl Fn(&[Name]) -> Vec<Name>) -> Result<Search> {
        let (workers, local) = (&self.shard.workers, self.local.clone());
        let mut search = Search { saved: None, seen: workers.run(move || local.list()).await?, store_fault: None };
        for name in choose(&search.seen).into_iter().rev() {
            let local = self.local.clone();
            match workers.run(move || local.verified(name)).await {
                Ok(saved) => return Ok(Search { saved: Some(saved), ..search }),
                Err(error @ Error::Refused(_)) => return Err(error),
                Err(error) => tracing::warn!("passing over the local checkpoint of step {}: {error}", name.step),
            }
        }
        let silent = |_| Err(Error::Failed(format!("the store at {} does not answer", self.remote.store())));
        let uploads = match tokio::time::timeout(STORE_PATIENCE, self.remote.list()).await.unwrap_or_else(silent) {
            Ok(uploads) => uploads,
            Err(error) => return Ok(Search { store_fault: Some(error), ..search }),
        };
        search.seen.extend(&uploads);
        for name in choose(&uploads).into_iter().rev() {
            match self.download(name).await {
                Ok(saved) => return Ok(Search { saved: Some(saved), ..search }),
                Err(error @ Error::Refused(_)) => return Err(error),
                Err(error) => {
                    tracing::warn!("passing over the upload of step {}: {error}", name.step);
                    search.store_fault = matches!(error, Error::Failed(_)).then_some(error).or(search.store_fault);
                }
            }
        }
        Ok(search)
    }

    async fn download(&self, name: Name) -> Result<Saved> {
        let manifest = self.remote.manifest(name).await?;
        let (workers, local) = (&self.shard.workers, self.local.clone());
        self.remote.download(&manifest, &workers.run(move || local.begin()).await?).await?;
        let local = self.local.clone();
        workers.run(move || local.publish(manifest)).await
    }
}

/// What a look for checkpoints found.
pub(super) struct Search {
    pub(super) saved: Option<Saved>,
    seen: Vec<Name>,
    /// The store could not be read, so it may have more.
    pub(super) store_fault: Option<Error>,
}

fn new_log_advice(node: &str) -> String {
    format!(
        "To carry the node's state onto this log, run `stylus reset {node} --keep-state`; to drop it, `stylus reset {node}`"
    )
}

/// Adds the way forward to the log's errors that starting again cannot mend.
pub(super) fn with_advice(error: Error, node: &str) -> Error {
    match error {
        Error::Log(stylus_client::Error::Expired { of, wanted, start }) => Error::Refused(format!(
            "node `{node}` needs the offsets from {wanted} up to {start} of {of}, which retention has deleted. To accept \
             the loss, run `stylus reset {node} --keep-state`, or `stylus reset {node}` to drop its state too"
        )),
        Error::Log(cause @ stylus_client::Error::NewLog { .. }) => {
            Error::Refused(format!("{cause}. {}", new_log_advice(node)))
        }
        Error::Log(stylus_client::Error::Refused(why)) => Error::Refused(why),
        other => other,
    }
}
