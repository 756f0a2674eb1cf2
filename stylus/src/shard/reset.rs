//! The way out when a node refuses to start: a step that reads nothing, and a checkpoint at it.

use super::keeper::{self, Save};
use super::writes::Write;
use super::{Owner, Shard, recovery, salvaged};
use crate::checkpoint::local::Saved;
use crate::checkpoint::manifest::Name;
use crate::checkpoint::stamp::COMMAND_PATIENCE;
use crate::journal::{Entry, Place, Reading, Step};
use crate::node::{Node, Origin};
use crate::processor::Processor;
use crate::state::State;
use crate::{Error, Result, Timestamp, log};

/// Lets all the `shards` of a node go on, from their positions or else from the oldest records that the
/// log has. Running copies are fenced. With `keep_state` each keeps its state, even that of another log.
pub async fn reset(shards: Vec<(Shard, Box<dyn Processor>)>, keep_state: bool) -> Result<()> {
    // What would refuse or fail for all must do so before any copy is fenced or any state is dropped.
    for (shard, _) in &shards {
        shard.prepare().await?;
        shard.remote().list().await?;
        shard.look(COMMAND_PATIENCE).await?;
        if keep_state {
            recovery::check_may_start(shard).await?;
        } else if let Some(last) = Entry::last(shard.log.as_ref(), &shard.node.journal_of(shard.number)).await? {
            recovery::check_journal(shard, &last)?;
        }
    }
    // All are fenced first, so that none is still sending rows to one that has been reset.
    let mut owners = Vec::new();
    for (shard, processor) in shards {
        owners.push((Owner { is_resetting: true, ..shard.claim().await? }, processor));
    }
    let mut done = Vec::new();
    for (owner, processor) in owners {
        let saved = async { reset_shard(&owner.made_local(keep_state).await?, processor, keep_state).await }.await;
        if saved.is_err() && !done.is_empty() {
            tracing::error!("only the shards before {} were reset; repeat the reset before they run", done.len());
        }
        done.push((saved.map_err(|error| with_advice(error, &owner.shard.node.name))?, owner));
    }
    for (saved, owner) in done {
        let warn = |_: &Error| tracing::error!("every shard was reset, but not all are uploaded; repeat the reset");
        keeper::upload_one(&owner, &saved).await.inspect_err(warn)?;
        owner.clear_server().await?;
    }
    Ok(())
}

fn with_advice(error: Error, node: &str) -> Error {
    match error {
        Error::Log(cause @ (stylus_client::Error::Expired { .. } | stylus_client::Error::Lost { .. })) => {
            Error::Refused(format!(
                "the state of node `{node}` cannot be rebuilt: {cause}. `stylus reset {node}` goes on without it"
            ))
        }
        other => other,
    }
}

async fn reset_shard(owner: &Owner, processor: Box<dyn Processor>, keep_state: bool) -> Result<Saved> {
    let (shard, (last, has_lost_end)) = (&owner.shard, salvaged::last_entry(owner).await?);
    let (snapshot, writes) = match last {
        last if has_lost_end => {
            let (snapshot, before) = salvaged::go_on(owner, processor, last, keep_state).await?;
            let before = if keep_state { before } else { without_state(&shard.node, before) };
            (snapshot, new_base(owner, &before, keep_state).await?)
        }
        last if !keep_state => {
            let before = without_state(&shard.node, last.unwrap_or_default());
            (State::open(owner.local.live(), shard.budget)?.snapshot()?, new_base(owner, &before, false).await?)
        }
        // An ordinary step, so that the state can still be recovered if this is killed before its checkpoint.
        Some(last) if !is_half_carried(owner, &last).await? => {
            let mut engine = recovery::recover(owner, processor).await?.engine;
            let (taken, _) = engine.take(step(shard, &last.step, true).await?, Vec::new())?;
            (engine.snapshot()?, taken.writes)
        }
        last => {
            let saved = from_another_log(owner).await?;
            // Event time carries over; offsets and drains are those of the old log.
            let before =
                last.unwrap_or_else(|| Entry { times: saved.manifest.entry.times.clone(), ..Entry::default() });
            let (mut engine, _) = owner.engine(processor, Some(saved), before.clone()).await?;
            (engine.snapshot()?, new_base(owner, &before, true).await?)
        }
    };
    let mut last = Entry::default();
    for Write { entry, appends } in writes {
        shard.log.commit(entry.commit(&owner.journal, appends)?).await?;
        last = entry;
    }
    let saved = Save::start(owner, snapshot, last, None).publish(owner, Vec::new()).await?;
    owner.local.clear_but(saved.manifest.name())?;
    Ok(saved)
}

/// A step that no earlier checkpoint leads to.
async fn new_base(owner: &Owner, before: &Entry, keep_state: bool) -> Result<Vec<Write>> {
    let entry = before.next(&owner.shard.node, owner.claim.epoch, step(&owner.shard, &before.step, keep_state).await?);
    let entry = Entry { base: entry.number, pending: before.pending, is_carried: keep_state, ..entry };
    Ok(vec![Write { entry, appends: Vec::new() }])
}

/// Whether the last step is a reset that carried state and was killed before this log had any checkpoint.
async fn is_half_carried(owner: &Owner, last: &Entry) -> Result<bool> {
    let ours = |names: &[Name]| names.iter().copied().filter(|name| name.log == owner.log_id).collect();
    Ok(last.is_carried && owner.search(ours).await?.complete()?.is_none())
}

/// Forgets the clocks of the operators, which a changed query may read differently. What they knew of a
/// drain goes to the inputs instead, or the windows that it closed would be emitted a second time.
fn without_state(node: &Node, mut last: Entry) -> Entry {
    let emitted = last.marks.get(&node.stream).and_then(|mark| mark.watermarks.values().copied().min());
    let emitted = emitted.filter(|time| *time < Timestamp::MAX).unwrap_or(Timestamp::MIN);
    for input in &node.inputs {
        let stream = &input.stream.name;
        if input.repartitions() {
            last.times.remove(stream);
            last.marks.get_mut(stream).into_iter().for_each(|mark| mark.watermarks.clear());
        } else {
            let watermarks = last.times.get_mut(stream).into_iter().flat_map(|times| times.watermarks.values_mut());
            watermarks.for_each(|watermark| *watermark = emitted.max(*watermark));
        }
    }
    last
}

async fn from_another_log(owner: &Owner) -> Result<Saved> {
    let search = owner.search(|names| {
        // The log that was in use last, and its newest step.
        let log = names.iter().rfind(|name| name.log != owner.log_id).map(|name| name.log);
        let mut names: Vec<_> = names.iter().copied().filter(|name| Some(name.log) == log).collect();
        names.sort();
        names
    });
    let nothing = || Error::Refused(format!("node `{}` has no state to keep", owner.shard.node.name));
    let saved = search.await?.complete()?.ok_or_else(nothing)?;
    recovery::check_layout(&owner.shard, &saved.manifest.layout)?;
    let Name { log, step, .. } = saved.manifest.name();
    tracing::info!("shard {} keeps the state of step {step} of log {log}", owner.shard.number);
    Ok(saved)
}

/// A step that reads nothing and ends on records that exist.
async fn step(shard: &Shard, before: &Step, keep_state: bool) -> Result<Step> {
    let mut step = Step { clock: shard.clock.now(), flushed: true, ..Step::default() };
    let drained = before.inputs.values().map(|reading| reading.drained).min().unwrap_or_default();
    let sources = shard.sources().await?;
    for (index, input) in shard.node.inputs.iter().enumerate() {
        let mut reading =
            before.inputs.get(&input.stream.name).cloned().unwrap_or(Reading { drained, ..Reading::default() });
        if let Some((_, stream)) = sources.iter().find(|(source, _)| *source == index) {
            if reading.is_void(stream) {
                reading.places.clear();
            }
            reading.stream_number = stream.number;
        }
        for (id, writer, extent) in shard.partitions(input).await? {
            let place =
                reading.places.entry(id.partition).or_insert(Place { unplaced: extent.is_none(), ..Place::default() });
            let extent = log::reach(shard.log.as_ref(), &id, extent.unwrap_or_default(), place.to).await?;
            if place.to < extent.start {
                tracing::warn!("skipping the offsets from {} up to {} of {id}", place.to, extent.start);
            }
            place.to = place.to.max(extent.start);
            match (keep_state, &input.origin, writer) {
                // Rows and clocks on their way between shards are state too.
                (false, Origin::Repartition { .. }, Some(writer)) => {
                    let next_mark = log::extent(shard.log.as_ref(), &writer).await?.end;
                    *place = Place { to: extent.end, next_mark, drained: place.drained, ..Place::default() };
                }
                (false, Origin::Table, _) => place.to = extent.start,
                _ => {}
            }
            place.to = salvaged::past_holes(shard, &id, place.to, extent.end).await?;
            place.from = place.to;
        }
        step.inputs.insert(input.stream.name.clone(), reading);
    }
    Ok(step)
}
