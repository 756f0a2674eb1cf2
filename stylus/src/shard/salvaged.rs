//! What a reset does about records that a salvage of the broker's folder gave up.
//!
//! A journal that has lost its end no longer says where the shard stood. The shard goes on from the last step that is
//! known, from the journal or a checkpoint, and each way in which the log differs from that step is reported.

use std::cmp::Ordering;
use std::time::Duration;

use stylus_client::Error::Lost;
use stylus_client::protocol::{Claim, Extent, Fetch, PartitionId};

use super::keeper::Save;
use super::{Owner, Shard, recovery};
use crate::checkpoint::manifest::Name;
use crate::journal::{Entry, StepNumber};
use crate::processor::Processor;
use crate::state::{Snapshot, State};
use crate::{Error, Offset, Result, log};

/// The last entry that can be read, and whether any after it are lost.
pub(super) async fn last_entry(owner: &Owner) -> Result<(Option<Entry>, bool)> {
    match owner.last_entry().await {
        Err(Error::Log(Lost { .. })) => Ok((Entry::last(owner.shard.log.as_ref(), &owner.journal).await?, true)),
        last => Ok((last?, false)),
    }
}

/// The first offset from `offset` on that is not in a hole.
pub(super) async fn past_holes(shard: &Shard, of: &PartitionId, mut offset: Offset, end: Offset) -> Result<Offset> {
    while offset < end
        && let Err(error) =
            shard.log.fetch(Fetch { from: of.clone(), offset, max_bytes: 1, wait: Duration::ZERO }).await
    {
        let Lost { end: next, .. } = error else { return Err(error.into()) };
        tracing::warn!("skipping the lost offsets from {offset} up to {next} of {of}");
        offset = next;
    }
    Ok(offset)
}

/// The state to go on with, and an entry to stand for the journal's last. `last` is the last that can be read.
pub(super) async fn go_on(
    owner: &Owner,
    processor: Box<dyn Processor>,
    last: Option<Entry>,
    keep_state: bool,
) -> Result<(Snapshot, Entry)> {
    let (shard, last) = (&owner.shard, last.unwrap_or_default());
    let search = owner.search(|names| {
        // Those of this log; or if the salvage gave it a new id, of the log that was in use last.
        let log = names.iter().find(|name| name.log == owner.log_id).or(names.last()).map(|name| name.log);
        let mut names: Vec<Name> = names.iter().copied().filter(|name| Some(name.log) == log).collect();
        names.sort();
        names
    });
    let saved = search.await?.complete()?;
    let log_id = saved.as_ref().map_or(owner.log_id, |saved| saved.manifest.log);
    let saved = saved.filter(|saved| saved.manifest.entry.number >= last.number);
    let known = saved.as_ref().map_or(last, |saved| saved.manifest.entry.clone());
    let mut before = Entry { number: StepNumber(owner.claim.extent.end.0), ..known.clone() };
    // Rows between shards are part of the state, so any that were sent twice or never would spoil it.
    if (fit_outputs(shard, &mut before).await? | fit_inputs(shard, &mut before).await?) && keep_state {
        return Err(Error::Refused(format!(
            "the shards of node `{0}` no longer agree on the rows that they sent each other, so its state cannot be \
             kept. `stylus reset {0}` goes on without it",
            shard.node.name
        )));
    }
    tracing::info!("shard {} goes on from step {}, the last that is known", shard.number, known.number);
    let saved = match saved {
        _ if !keep_state => return Ok((State::open(owner.local.live(), shard.budget)?.snapshot()?, before)),
        Some(saved) => saved,
        None => {
            // An ordinary recovery, of the log as it was at that step. Its checkpoint serves a reset that is killed.
            let extent = Extent { end: Offset(known.number.0), ..owner.claim.extent };
            let earlier = Owner { log_id, claim: Claim { extent, ..owner.claim }, ..owner.clone() };
            let mut engine = recovery::recover(&earlier, processor).await?.engine;
            Save::start(&earlier, engine.snapshot()?, known, None).publish(&earlier, Vec::new()).await?;
            return Ok((engine.snapshot()?, before));
        }
    };
    recovery::check_layout(shard, &saved.manifest.layout)?;
    Ok((owner.engine(processor, Some(saved), known).await?.0.snapshot()?, before))
}

/// Moves the entry's marks to where its outputs really end. True if that moved one between shards.
async fn fit_outputs(shard: &Shard, entry: &mut Entry) -> Result<bool> {
    let mut has_moved_rows = false;
    for output in &shard.node.outputs {
        let (stream, node) = (&output.stream.name, &shard.node);
        let extents = shard.log.stream(stream).await?.partitions;
        let routes = (0..node.shards).map(|to| node.route(shard.number, to));
        for partition in if output.round.is_some() { routes.collect() } else { vec![shard.number] } {
            let (of, end) = (PartitionId::new(stream, partition), extents.get(partition as usize).map(|it| it.end));
            let mark = entry.marks.entry(stream.clone()).or_default();
            let end = end.unwrap_or_default();
            let marked = mark.ends.insert(partition, end).unwrap_or_default();
            match marked.cmp(&end) {
                Ordering::Equal => continue,
                Ordering::Less => tracing::warn!(
                    "the offsets from {marked} up to {end} of {of} came from lost steps, and may be written again"
                ),
                Ordering::Greater => tracing::warn!("the offsets from {end} up to {marked} of {of} are lost"),
            }
            has_moved_rows |= output.round.is_some();
        }
    }
    Ok(has_moved_rows)
}

/// Brings the entry's positions within what its inputs now hold. True if that moved one between shards.
async fn fit_inputs(shard: &Shard, entry: &mut Entry) -> Result<bool> {
    let mut has_moved_rows = false;
    for input in &shard.node.inputs {
        for (of, writer, extent) in shard.partitions(input).await? {
            let reading = entry.step.inputs.get_mut(&of.stream);
            let Some(place) = reading.and_then(|reading| reading.places.get_mut(&of.partition)) else { continue };
            if let Some(Extent { end, .. }) = extent.filter(|extent| extent.end < place.to) {
                tracing::warn!("the offsets from {end} up to {} of {of} were read, and are now lost", place.to);
                place.to = end;
                has_moved_rows |= input.repartitions();
            }
            // The writer's older marks may wait for records that are gone. Its newest says all that they did.
            if let Some(writer) = writer {
                place.next_mark = Offset(log::extent(shard.log.as_ref(), &writer).await?.end.0.saturating_sub(1));
            }
        }
    }
    Ok(has_moved_rows)
}
