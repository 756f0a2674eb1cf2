//! Sending a node back to an earlier step, on purpose.
//!
//! It is one journal entry for each shard, which has the positions of that step and names it. The state follows from
//! that: a shard that finds no checkpoint since makes it again, as a replay does. The output stays, so its ends and
//! watermarks are those of the present.
//!
//! Several shards go back to steps that agree: none has read what another has not yet sent, and none is at a drain.
//! What was sent and not yet read is sent again with the entry, and all else between them is skipped. Every shard gets
//! an announcement first, and none starts while one of those is last, so a kill cannot leave some in each time.

use std::collections::btree_map;
use std::time::Duration;

use stylus_client::batch::Builder;
use stylus_client::limits::{BATCH_TARGET_BYTES, COMMIT_BYTES};
use stylus_client::protocol::{Append, PartitionId};
use tokio::time::Instant;

use super::engine::Engine;
use super::keeper::{self, Save};
use super::replay::past::{Past, Rigour};
use super::replay::rerun::{Bench, Rerun};
use super::replay::steps::{Journal, Noted};
use super::replay::{Make, Point, explained, incoming, outgoing, pasts};
use super::{Owner, Shard, recovery};
use crate::checkpoint::local::Saved;
use crate::checkpoint::manifest::Name;
use crate::journal::{Entry, Jump, Reading, Step, StepNumber};
use crate::processor::Processor;
use crate::{Error, Offset, Result, Timestamp, log, rescale};

/// How long a shard waits for an announced rewind, which takes a few commits.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(50);
/// A shard that is restarted just as it is being fenced fences its fencer.
pub(super) const TRIES: usize = 5;
const RESENT_BYTES: usize = COMMIT_BYTES / 2;
const RESENT_PER_READ: u64 = 16;

/// A batch for another shard, and its number of records.
type Resent = (Append, u64);

/// A rewind that is possible, and has changed nothing yet.
pub struct Rewind {
    /// Each shard, the step that it goes back to, and what it must send the others again.
    targets: Vec<(Shard, Noted, Vec<Resent>)>,
    /// The time of the first step that is undone; none if there is no such step.
    pub since: Option<Timestamp>,
    /// The results that those steps wrote.
    pub results: u64,
}

impl Rewind {
    /// Plans to take all the `shards` of a node back to just before `to`.
    pub async fn plan(shards: Vec<Shard>, to: Point) -> Result<Self> {
        if let Some(shard) = shards.iter().find(|shard| shard.store.server().is_some()) {
            let name = &shard.node.name;
            return Err(Error::Refused(format!("node `{name}` has a remote `state`, which cannot be rewound")));
        }
        let Some(Shard { log, node, .. }) = shards.first() else {
            return Err(Error::Refused("there is no shard".into()));
        };
        let generation = rescale::shards_by_generation(log.as_ref(), node).await?.len() - 1;
        let pasts = pasts(&shards, generation as u32, &[to]).await?;
        let mut steps = Vec::new();
        for past in &pasts {
            recovery::check_journal(&past.shard, &past.journal.get(past.journal.last()).await?.entry)?;
            let mut step = past.before(to, &past.shard.node.stream).await?;
            let first = past.journal.find(StepNumber(1)).await?;
            if to != Point::Start && first.is_some_and(|first| first.entry.jump == Some(Jump::Start)) {
                step = step.max(StepNumber(1));
            }
            if to != Point::Start && step < past.rescaled {
                let why =
                    Error::Refused("the node has been rescaled since, which only `--to start` goes back past".into());
                return Err(explained(&past.shard, "rewind", why, earliest(&pasts).await?));
            }
            steps.push(past.entry(step).await?);
        }
        while let Some(shard) = unfit(&pasts, &steps).await? {
            steps[shard] = pasts[shard].entry(StepNumber(steps[shard].entry.number.0 - 1)).await?;
        }
        let mut rewind = Self { targets: Vec::new(), since: None, results: 0 };
        for (past, then) in pasts.iter().zip(&steps) {
            let (step, results) = (then.entry.number, past.partition(&past.shard.node.stream));
            let planned = async {
                if to != Point::Start {
                    past.check_kept(step).await?;
                }
                past.route(step, Rigour::Loose).await?;
                unread(&past.shard, then, &steps).await
            };
            let resent = match planned.await {
                Ok(resent) => resent,
                Err(error) => return Err(explained(&past.shard, "rewind", error, earliest(&pasts).await?)),
            };
            if step < past.journal.last() {
                let time = past.time_after(step.max(past.journal.trimmed())).await?;
                rewind.since = Some(rewind.since.map_or(time, |since| since.min(time)));
            }
            rewind.results +=
                past.journal.get(past.journal.last()).await?.count(&results).saturating_sub(then.count(&results));
            rewind.targets.push((past.shard.clone(), then.clone(), resent));
        }
        if to == Point::Start {
            rewind.results += rescale::of_retired(log.as_ref(), node, |last, shard| {
                last.end(&PartitionId::new(&node.stream, shard), None).0
            })
            .await?;
        }
        Ok(rewind)
    }

    /// Fences the shards and sends them back. Then it makes their checkpoints, unless they are restarted and do so.
    pub async fn commit(self, processor: &Make<'_>) -> Result<()> {
        // While a person was asked, the running shards may have replaced the checkpoints that it needs.
        for (shard, then, _) in &self.targets {
            let route = Past::open(shard).await?.route(then.entry.number, Rigour::Loose).await;
            route.map_err(|error| explained(shard, "rewind", error, None))?;
        }
        let mut tries = 1;
        let owners = loop {
            match self.write_entries().await {
                Err(Error::Log(stylus_client::Error::Fenced { .. })) if tries < TRIES => tries += 1,
                owners => break owners?,
            }
        };
        for owner in owners {
            let save = async {
                let saved = recovery::recover(&owner, processor()?).await?.from;
                keeper::upload_one(&owner, &saved.ok_or_else(|| Error::Failed("it has no checkpoint".into()))?).await
            };
            if let Err(error) = save.await
                && owner.confirm_epoch().await.is_ok()
            {
                tracing::warn!(
                    "shard {} is rewound, and will make its state when it starts: {error}",
                    owner.shard.number
                );
            }
        }
        Ok(())
    }

    async fn write_entries(&self) -> Result<Vec<Owner>> {
        let mut owners = Vec::new();
        for (shard, ..) in &self.targets {
            shard.prepare().await?;
            let mut owner = shard.clone().claim().await?;
            if self.targets.len() > 1 {
                let last = owner.last_entry().await?.unwrap_or_default();
                let entry = announcement(&owner, last);
                owner.write(&entry, Vec::new()).await?;
            }
            owners.push(owner);
        }
        // Only now are the ends of the streams between them final, and the first entry will move those.
        let mut entries = Vec::new();
        for (owner, (_, then, resent)) in owners.iter().zip(&self.targets) {
            entries.push(entry(owner, then, resent).await?);
        }
        for ((owner, entry), (.., resent)) in owners.iter_mut().zip(entries).zip(&self.targets) {
            owner.write(&entry, resent.iter().map(|(append, _)| append.clone()).collect()).await?;
        }
        Ok(owners)
    }
}

/// A shard that must go further back than `steps` says.
async fn unfit(pasts: &[Past], steps: &[Noted]) -> Result<Option<usize>> {
    let drained = steps.iter().map(|it| it.entry.step.drained()).min().unwrap_or_default();
    for (shard, (past, Noted { entry, .. })) in pasts.iter().zip(steps).enumerate() {
        let is_half_done = match entry.jump {
            Some(jump) => jump == Jump::Announced,
            // Under at-most-once state, the position is saved ahead of the step.
            None if entry.is_aside && !entry.pending => {
                past.entry(StepNumber(entry.number.0 - 1)).await?.entry.step.positions() != entry.step.positions()
            }
            None => entry.pending,
        };
        if is_half_done {
            return Ok(Some(shard));
        }
        for (of, writer) in incoming(&past.shard) {
            let next = pasts[writer].journal.find(steps[writer].entry.number.next()).await?;
            if next.zip(entry.step.place(&of)).is_some_and(|(next, place)| next.is_seen(&steps[writer], &of, place))
                || entry.step.inputs.values().any(|reading| reading.drained > drained)
            {
                return Ok(Some(shard));
            }
        }
    }
    Ok(None)
}

/// What `shard` had sent by `then` and the others had not read by their `steps`.
async fn unread(shard: &Shard, then: &Noted, steps: &[Noted]) -> Result<Vec<Resent>> {
    let (mut resent, mut bytes) = (Vec::new(), 0);
    for (of, reader) in outgoing(shard) {
        let (mut from, end) = (steps[reader].entry.step.place(&of).map_or(Offset(0), |place| place.to), then.end(&of));
        let mut batch = Builder::new();
        while from < end {
            let to = from.plus(RESENT_PER_READ).min(end);
            let values = log::values(shard.log.as_ref(), &of, from, to).await?;
            values.iter().for_each(|value| batch.push(value));
            (from, bytes) = (to, bytes + values.iter().map(Vec::len).sum::<usize>());
            if bytes > RESENT_BYTES {
                return Err(Error::Refused("another shard was then too far behind it; choose another time".into()));
            }
            if batch.bytes() >= BATCH_TARGET_BYTES || (from == end && !batch.is_empty()) {
                let records = batch.records().into();
                resent.push((Append { to: of.clone(), batch: batch.finish() }, records));
            }
        }
    }
    Ok(resent)
}

/// The first time since their last reset that every shard can go back to.
async fn earliest(pasts: &[Past]) -> Result<Option<Timestamp>> {
    let mut latest = None;
    for past in pasts {
        let last = past.journal.get(past.journal.last()).await?.entry;
        let steps = past.restart_before(&last).await?..last.number;
        let Some(&first) = past.starts(steps, Rigour::Loose).await?.first() else { return Ok(None) };
        latest = latest.max(Some(past.time_after(first).await?));
    }
    Ok(latest)
}

/// It leaves the shard just as `last` does, under the same definition.
fn announcement(owner: &Owner, mut last: Entry) -> Entry {
    last.retries.records.clear();
    Entry {
        number: last.number.next(),
        epoch: owner.claim.epoch,
        pipeline: owner.shard.node.pipeline.clone(),
        step: Step { clock: owner.shard.clock.now(), ..last.step.continued() },
        is_aside: true,
        is_carried: false,
        jump: Some(Jump::Announced),
        ..last
    }
}

async fn entry(owner: &Owner, then: &Noted, resent: &[Resent]) -> Result<Entry> {
    let (shard, node, old) = (&owner.shard, &owner.shard.node, &then.entry);
    let journal = Journal::open(shard.log.clone(), owner.journal.clone()).await?;
    let now = journal.get(StepNumber(owner.claim.extent.end.0)).await?;
    let mut step = Step { clock: shard.clock.now(), flushed: true, ..Step::default() };
    let (drained, mut readings) = (old.step.drained(), old.step.continued().inputs);
    for input in &node.inputs {
        let mut reading = readings.remove(&input.stream.name).unwrap_or(Reading { drained, ..Reading::default() });
        for (id, writer, extent) in shard.partitions(input).await? {
            let place = match reading.places.entry(id.partition) {
                btree_map::Entry::Occupied(known) => known.into_mut(),
                btree_map::Entry::Vacant(new) => new.insert(shard.oldest_place(&id, extent).await?),
            };
            if let Some(writer) = writer.filter(|_| input.repartitions()) {
                let end = extent.unwrap_or_default().end;
                (place.from, place.to, place.next_mark) =
                    (end, end, log::extent(shard.log.as_ref(), &writer).await?.end);
            }
        }
        step.inputs.insert(input.stream.name.clone(), Reading { draining: false, ..reading });
    }
    let mut entry = now.entry.next(node, owner.claim.epoch, step);
    for output in &node.outputs {
        let earlier = old.marks.get(&output.stream.name).cloned().unwrap_or_default();
        let mark = entry.marks.entry(output.stream.name.clone()).or_default();
        mark.drained = earlier.drained;
        if output.round.is_some() {
            mark.watermarks = earlier.watermarks;
        }
        for (append, records) in resent.iter().filter(|(append, _)| append.to.stream == output.stream.name) {
            let end = mark.ends.entry(append.to.partition).or_default();
            *end = end.plus(*records);
        }
    }
    // The records behind the later rejects will be read again anyway.
    let (mut retries, rejects) = (old.retries.carried(), PartitionId::new(node.rejects().name, shard.number));
    retries.settle(then.end(&rejects)..now.end(&rejects));
    // The pending step publishes the watermarks of a shard that has no partition to read.
    let (times, jump) = (old.times.clone(), Some(Jump::Back(old.number)));
    Ok(Entry { base: entry.number, times, pending: true, jump, retries, ..entry })
}

/// The shard's last entry, once no rewind of its node is half done. `last` is the last so far.
pub(super) async fn finished(shard: &Shard, last: Entry) -> Result<Entry> {
    let (log, node, deadline) = (shard.log.as_ref(), &shard.node, Instant::now() + PATIENCE);
    if !matches!(last.jump, Some(Jump::Announced | Jump::Back(_))) {
        return Ok(last);
    }
    for other in 0..node.shards {
        while Entry::last(log, &node.journal_of(other)).await?.is_some_and(|it| it.jump == Some(Jump::Announced)) {
            if Instant::now() > deadline {
                let name = &node.name;
                return Err(Error::Refused(format!(
                    "`stylus reset {name} --to` was stopped before it had rewound every shard. Run it again"
                )));
            }
            tokio::time::sleep(POLL).await;
        }
    }
    Ok(Entry::last(log, &node.journal_of(shard.number)).await?.unwrap_or(last))
}

impl Owner {
    /// Commits the journal's next entry. Recovery will count it as claimed.
    pub(super) async fn write(&mut self, entry: &Entry, appends: Vec<Append>) -> Result<()> {
        self.shard.log.commit(entry.commit(&self.journal, appends)?).await?;
        self.claim.extent.end = Offset(entry.number.0);
        Ok(())
    }

    /// The entry at `base`, if it is a rewind that no checkpoint has followed.
    pub(super) async fn unsaved_rewind(&self, base: StepNumber) -> Result<Option<Entry>> {
        let is_later = |name: &Name| name.log == self.log_id && name.step >= base;
        let local = self.local.clone();
        if base.0 == 0 || self.shard.workers.run(move || local.list()).await?.iter().any(is_later) {
            return Ok(None);
        }
        let journal = Journal::open(self.shard.log.clone(), self.journal.clone()).await?;
        let entry = journal.find(base).await?.map(|noted| noted.entry);
        let Some(entry) = entry.filter(|entry| matches!(entry.jump, Some(Jump::Back(_)))) else { return Ok(None) };
        Ok((!self.remote.list().await?.iter().any(is_later)).then_some(entry))
    }

    /// Makes the state of the rewind `entry` again, and a checkpoint of it.
    pub(super) async fn rewound(&self, entry: Entry, processor: Box<dyn Processor>) -> Result<(Engine, Saved)> {
        let bench = Bench { local: self.local.clone(), epoch: self.claim.epoch, processor };
        let mut past = Past::open(&self.shard).await?;
        let rerun = Rerun::at(&mut past, entry.number, Rigour::Loose, bench).await;
        let mut engine = rerun.map_err(|error| explained(&self.shard, "rewind", error, None))?.into_engine()?;
        let (snapshot, engine) = self.shard.workers.run(move || Ok((engine.snapshot()?, engine))).await?;
        Ok((engine, Save::start(self, snapshot, entry, None).publish(self, Vec::new()).await?))
    }
}
