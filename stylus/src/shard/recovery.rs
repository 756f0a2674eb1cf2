//! Bringing a shard's state back to the journal's last step.
//!
//! From the checkpoint that [`super::search`] finds, the journal's later steps are repeated, with their
//! output muted.

use stylus_client::protocol::PartitionId;

use super::cutter::Range;
use super::engine::{Cut, Engine};
use super::hosting::Opened;
use super::search::Start;
use super::{Owner, Shard, retry, rewind};
use crate::checkpoint::local::Saved;
use crate::checkpoint::stamp::Stamp;
use crate::journal::{Entry, StepNumber};
use crate::node::{Input, Node};
use crate::processor::Processor;
use crate::state::State;
use crate::{Error, Offset, Result, Timestamp, log};

/// Journal entries are read this many at a time.
const ENTRIES_PER_READ: u64 = 1024;

pub(super) struct Recovered {
    pub(super) engine: Engine,
    /// The checkpoint that it started from.
    pub(super) from: Option<Saved>,
    /// The same, if the state is on a server.
    pub(super) stamp: Option<Stamp>,
}

/// Refuses if the journal belongs to another pipeline, or to a definition that cannot be left yet.
pub(super) async fn check_may_start(shard: &Shard) -> Result<()> {
    check_may_follow(shard, None).await
}

/// The same, supposing that the node `stopping` uploads its last step first.
pub(super) async fn check_may_follow(shard: &Shard, stopping: Option<&Node>) -> Result<()> {
    let Some(last) = Entry::last(shard.log.as_ref(), &shard.node.journal_of(shard.number)).await? else {
        return Ok(());
    };
    let last = rewind::finished(shard, last).await?;
    check_journal(shard, &last)?;
    check_sources(shard, &last).await?;
    match stopping.filter(|node| node.definition_hash() == last.definition) {
        Some(node) => check_layout(shard, &node.layout),
        None => check_definition(shard, &last).await,
    }
}

async fn check_sources(shard: &Shard, last: &Entry) -> Result<()> {
    for input in shard.node.inputs.iter().filter(|input| !input.stream.owned) {
        let Some(stream) = log::find(shard.log.as_ref(), &input.stream.name).await? else { continue };
        let (node, name) = (&shard.node.name, &stream.config.name);
        if last.position().inputs.get(name).is_some_and(|reading| reading.is_void(&stream)) {
            return Err(Error::Refused(format!(
                "`{name}` has been deleted and made again since node `{node}` read it. `stylus reset {node}` drops the \
                 node's state, and has it read the new stream from the start"
            )));
        }
    }
    Ok(())
}

/// Refuses what not even a reset can mend.
pub(super) fn check_journal(shard: &Shard, last: &Entry) -> Result<()> {
    check_pipeline(shard, last)?;
    // A shard with no partitions tells its readers that it will never hold them back, and they remember.
    let has_promised =
        last.marks.values().flat_map(|mark| mark.watermarks.values()).any(|time| *time == Timestamp::MAX);
    // Only a rescale takes that back. One is due if an input has merely gained partitions.
    let is_new = |input: &Input| !last.step.inputs.contains_key(&input.stream.name);
    let is_read = |input: &Input| input.is_node() || !shard.node.assigned(input, shard.number).is_empty();
    let reads_all = shard.node.inputs.iter().all(is_read);
    if has_promised && reads_all && shard.node.inputs.iter().any(is_new) {
        return Err(Error::Refused(format!(
            "shard {} of node `{}` had no partition to read and now has one, but the nodes after it no longer wait for \
             it. Give the node a new name",
            shard.number, shard.node.name
        )));
    }
    Ok(())
}

pub(super) fn check_pipeline(shard: &Shard, last: &Entry) -> Result<()> {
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
    let uploaded = async {
        let on_server = shard.look(None).await?.and_then(|look| Some(look.whole()?.manifest.clone()));
        if let Some(manifest) = on_server.filter(|it| it.log == log && it.entry.number == last.number) {
            return Ok(Some(manifest));
        }
        let name = remote.list().await?.into_iter().rfind(|name| name.log == log && name.step == last.number);
        let Some(name) = name else { return Ok(None) };
        remote.manifest(name).await.map(Some)
    };
    let why = match uploaded.await {
        Ok(Some(manifest)) => return check_layout(shard, &manifest.layout),
        Ok(None) => "it was not stopped at an uploaded checkpoint".into(),
        Err(Error::Damaged(cause)) => format!("its last upload is damaged ({cause})"),
        Err(Error::Failed(cause)) => {
            return Err(Error::Failed(format!("node `{node}` has changed, so it needs its last upload: {cause}")));
        }
        Err(other) => return Err(other),
    };
    Err(Error::Refused(format!(
        "node `{node}` has changed, but {why}. Start it as it was, stop it with Ctrl-C or SIGTERM and then change it; \
         or run `stylus reset {node}`, which drops its state and keeps its position"
    )))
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
        rewind::finished(shard, last.clone()).await?;
        check_definition(shard, last).await?;
    }
    let base = match &last {
        Some(last) if last.definition != shard.node.definition_hash() => last.number,
        Some(last) => last.base,
        None => StepNumber(0),
    };
    // Such a processor keeps nothing, so each committed step is as good as a checkpoint.
    let skip_to = last.clone().filter(|_| processor.commits_every().is_some());
    let (Opened { engine, stamp, store_fault }, from) = match shard.store.server() {
        Some(server) => (owner.open_on(server, processor, base, skip_to).await?, None),
        None if let Some(entry) = owner.unsaved_rewind(base).await? => {
            let (engine, saved) = owner.rewound(entry, processor).await?;
            (Opened { engine, stamp: None, store_fault: None }, Some(saved))
        }
        None => {
            let Start { saved, store_fault } = owner.starting_point(base, extent).await?;
            let start = saved.as_ref().map(|saved| saved.manifest.entry.clone()).unwrap_or_default();
            let (engine, from) = owner.engine(processor, saved, skip_to.unwrap_or(start)).await?;
            (Opened { engine, stamp: None, store_fault }, from)
        }
    };
    let restored = engine.last().number;
    shard.metrics.restored(restored, last.as_ref());
    let mut engine = match (repeat_all(owner, engine).await, store_fault) {
        // Retention has overtaken it. A refusal would advise dropping state that the store has.
        (Err(Error::Log(stylus_client::Error::Expired { .. })), Some(fault)) => return Err(fault),
        (engine, _) => engine?,
    };
    // Any checkpoint at this step holds a flushed processor, and later steps must follow from it.
    let engine = shard.workers.run(move || engine.flush().map(|()| engine)).await?;
    if last.is_some() {
        let repeated = extent.end.0 - restored.0;
        let start = if from.is_some() || stamp.is_some() {
            format!("the checkpoint of step {restored}")
        } else {
            "no checkpoint".into()
        };
        tracing::info!("recovered from {start}, and repeated {repeated} steps");
    }
    Ok(Recovered { engine, from, stamp })
}

/// Repeats the steps that the journal had when it was claimed.
async fn repeat_all(owner: &Owner, mut engine: Engine) -> Result<Engine> {
    let (shard, end) = (&owner.shard, owner.claim.extent.end);
    while engine.last().number.0 < end.0 {
        let next = Offset(engine.last().number.0);
        for value in log::values(shard.log.as_ref(), &owner.journal, next, next.plus(ENTRIES_PER_READ).min(end)).await?
        {
            engine = repeat(shard, engine, Entry::decode(&value)?).await?;
        }
    }
    Ok(engine)
}

/// What the step of `entry` read.
pub(super) async fn ranges(shard: &Shard, entry: &Entry) -> Result<Vec<Range>> {
    let mut ranges = retry::ranges(&shard.node, &entry.retries.records, entry.step.clock);
    for (index, input) in shard.node.inputs.iter().enumerate() {
        let places = entry.step.inputs.get(&input.stream.name).into_iter().flat_map(|reading| &reading.places);
        for (&partition, place) in places.filter(|(_, place)| place.from < place.to) {
            let id = PartitionId::new(&input.stream.name, partition);
            let batches = log::read(shard.log.as_ref(), &id, place.from, place.to).await?;
            ranges.push(Range { input: index, id, batches });
        }
    }
    Ok(ranges)
}

async fn repeat(shard: &Shard, mut engine: Engine, entry: Entry) -> Result<Engine> {
    let (_, pieces) = Cut::start(shard, entry.step.clone(), ranges(shard, &entry).await?).decoded().await?;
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
            let state = State::open(local.live(), shard.budget)?.settling(shard.workers.is_repeatable());
            Ok((Engine::new(&shard, epoch, processor, state, start)?, from))
        };
        self.shard.workers.run(open).await
    }
}

pub(super) fn new_log_advice(node: &str) -> String {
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
        Error::Log(cause @ stylus_client::Error::Lost { .. }) => Error::Refused(format!(
            "node `{node}` cannot go on exactly: {cause}. To accept the loss, run `stylus reset {node} --keep-state`, or \
             `stylus reset {node}` to drop its state too"
        )),
        Error::Log(cause @ stylus_client::Error::NewLog { .. }) => {
            Error::Refused(format!("{cause}. {}", new_log_advice(node)))
        }
        Error::Log(stylus_client::Error::Refused(why)) => Error::Refused(why),
        other => other,
    }
}
