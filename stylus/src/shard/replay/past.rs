//! What is left of one shard's past, and how the state at a given step can be made again.
//!
//! | Found, going back from the step | The state is |
//! | --- | --- |
//! | a checkpoint that fits the node | that, and the steps since |
//! | a node without state | empty |
//! | the journal's start, or a reset that dropped the state | empty, and the steps since |
//! | a rewind | that of the step which it went back to, and the steps since |
//! | another definition, where it must be exact; carried state; a rescale; steps or input that are gone | out of reach |
//!
//! What is out of reach is an [`Error::Refused`] that says why.

use std::ops::Range;

use stylus_client::protocol::PartitionId;

use super::Point;
use super::steps::{Journal, Noted};
use crate::checkpoint::shelf::Shelf;
use crate::checkpoint::standing::{is_contradicted, is_input_kept};
use crate::codec::timestamp::rfc3339;
use crate::journal::{Entry, Jump, StepNumber};
use crate::node::Input;
use crate::shard::{Shard, recovery};
use crate::{Error, Offset, Result, Timestamp, log};

pub(in crate::shard) struct Past {
    pub(in crate::shard) shard: Shard,
    pub(in crate::shard) journal: Journal,
    /// Only those that fit the node's layout and the journal.
    pub(super) shelf: Shelf,
    /// The step with which a rescale began the generation; 0 if there was none, or that is no longer known.
    pub(in crate::shard) rescaled: StepNumber,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::shard) enum Rigour {
    /// Steps are repeated only under the definition that took them.
    Exact,
    /// The node as it is now defined reads what those steps read.
    Loose,
}

pub(in crate::shard) struct Route {
    /// Its place on the shelf; none to start with empty state.
    pub(super) checkpoint: Option<usize>,
    /// Each stands at its first step, and repeats those after it up to its last.
    pub(super) legs: Vec<Range<StepNumber>>,
}

/// Whether no step leads to the state at this one.
pub(super) fn is_restart(entry: &Entry) -> bool {
    entry.number.0 > 0 && entry.base == entry.number
}

pub(super) fn shown(time: Timestamp) -> String {
    rfc3339(time).unwrap_or_default()
}

/// Takes a refusal as an answer.
pub(super) fn reachable<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Refused(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Past {
    pub(in crate::shard) async fn open(shard: &Shard) -> Result<Self> {
        let (log, node) = (shard.log.as_ref(), &shard.node);
        // The checkpoints first, so that the journal has the step of each.
        let mut shelf = Shelf::list(&shard.folder, shard.remote(), log.id().await?).await?;
        let journal = Journal::open(shard.log.clone(), node.journal_of(shard.number)).await?;
        for item in std::mem::take(&mut shelf.items) {
            let entry = &item.manifest.entry;
            if item.manifest.layout == node.layout
                && entry.number <= journal.last()
                && !is_contradicted(entry, log, &journal.id, journal.extent).await?
            {
                shelf.items.push(item);
            }
        }
        if let Some(last) = journal.find(journal.last()).await?.filter(|last| last.entry.number.0 > 0) {
            recovery::check_pipeline(shard, &last.entry)?;
            log::settle(log, &journal.id, last.entry.number.offset()).await?;
        }
        Ok(Self { shard: shard.clone(), journal, shelf, rescaled: StepNumber(0) })
    }

    /// Only as far as the end of one `generation`, which must have had the shards that this is one of.
    pub(super) async fn within(mut self, generation: u32) -> Result<Self> {
        let journal = &mut self.journal;
        if journal.find(journal.last()).await?.is_some_and(|last| last.entry.scale.generation > generation) {
            journal.extent.end = Offset(journal.last_with(|it| it.entry.scale.generation <= generation).await?.0);
        }
        if generation > 0 {
            let before = journal.last_with(|it| it.entry.scale.generation < generation).await?;
            if before.0 == 0 || before > journal.trimmed() {
                self.rescaled = before.next().min(journal.last());
            }
        }
        Ok(self)
    }

    /// The shard's partition of one of the node's streams.
    pub(in crate::shard) fn partition(&self, stream: &str) -> PartitionId {
        PartitionId::new(stream, self.shard.number)
    }

    /// The last step that lies wholly before `point`, whose offsets are those of `stream`. 0 if that is not known.
    pub(in crate::shard) async fn before(&self, point: Point, stream: &str) -> Result<StepNumber> {
        let (journal, of) = (&self.journal, self.partition(stream));
        let step = match point {
            Point::Start | Point::Offset(Offset(0)) => return Ok(StepNumber(0)),
            Point::End => return Ok(journal.last()),
            Point::Offset(offset) => journal.last_with(|it| it.end(&of) <= offset).await?,
            Point::Time(time) => journal.last_with(|it| it.entry.step.clock < time).await?,
        };
        let is_known = step > journal.trimmed()
            || journal.find(step.next()).await?.is_some_and(|next| point == Point::Time(next.entry.step.clock));
        Ok(if is_known { step } else { StepNumber(0) })
    }

    /// The last step that has anything before `point`, or else the generation's first.
    pub(super) async fn until(&self, point: Point, stream: &str) -> Result<StepNumber> {
        let (Point::Offset(offset @ Offset(1..)), of) = (point, self.partition(stream)) else {
            return Ok(self.before(point, stream).await?.max(self.rescaled));
        };
        Ok(self.journal.last_with(|it| it.end(&of) < offset).await?.next().min(self.journal.last()).max(self.rescaled))
    }

    /// The entry of a step, which a checkpoint may still have when the journal does not.
    pub(in crate::shard) async fn entry(&self, step: StepNumber) -> Result<Noted> {
        let saved = self.shelf.items.iter().map(|it| &it.manifest.entry).find(|entry| entry.number == step);
        match saved {
            Some(entry) if step <= self.journal.trimmed() => Ok(Noted::of(entry.clone())),
            _ => self.journal.get(step).await,
        }
    }

    /// The time that names the point just after `step`.
    pub(in crate::shard) async fn time_after(&self, step: StepNumber) -> Result<Timestamp> {
        Ok(match self.journal.find(step.next()).await? {
            Some(next) => next.entry.step.clock,
            None => Timestamp(self.entry(step).await?.entry.step.clock.0.saturating_add(1)),
        })
    }

    /// Refuses unless the log has the steps after `step`, and their input.
    pub(in crate::shard) async fn check_kept(&self, step: StepNumber) -> Result<()> {
        let Self { shard, journal, .. } = self;
        if step < journal.trimmed() {
            let trimmed = journal.trimmed();
            return Err(Error::Refused(format!("retention has deleted the steps up to {trimmed} of {}", journal.id)));
        }
        if !is_input_kept(step, shard.log.as_ref(), &shard.node, &journal.id, journal.extent).await? {
            return Err(Error::Refused(format!("retention has deleted the input of step {}", step.next())));
        }
        Ok(())
    }

    /// The first step in `steps`, its end included, after which the log has all. The end if there is none.
    pub(super) async fn first_kept(&self, steps: Range<StepNumber>) -> Result<StepNumber> {
        let (mut low, mut high) = (steps.start.0, steps.end.0);
        // Most often it has everything.
        let mut middle = low;
        while low < high {
            match reachable(self.check_kept(StepNumber(middle)).await)? {
                Some(()) => high = middle,
                None => low = middle + 1,
            }
            middle = low + (high - low) / 2;
        }
        Ok(StepNumber(low))
    }

    /// The last restart up to `entry`, or as far back as the journal can tell.
    pub(in crate::shard) async fn restart_before(&self, entry: &Entry) -> Result<StepNumber> {
        let mut base = entry.base;
        while let Some(Noted { entry, .. }) = self.journal.find(base).await?
            && entry.base < base
        {
            base = entry.base;
        }
        Ok(base)
    }

    /// The steps in `steps`, its end included, at which a copy can start at little cost and then go on. In order.
    pub(in crate::shard) async fn starts(&self, steps: Range<StepNumber>, rigour: Rigour) -> Result<Vec<StepNumber>> {
        let mut candidates: Vec<_> = self.shelf.items.iter().map(|it| it.manifest.entry.number).collect();
        candidates.push(steps.start);
        if self.shard.node.layout.is_empty() {
            let kept = self.first_kept(steps.clone()).await?;
            // It needs that step's own entry.
            candidates.extend([kept, kept.next(), steps.end]);
        }
        candidates.retain(|step| (steps.start..=steps.end).contains(step));
        candidates.sort();
        candidates.dedup();
        let mut starts = Vec::new();
        for step in candidates {
            if reachable(self.check_kept(step).await)?.is_some() && reachable(self.route(step, rigour).await)?.is_some()
            {
                starts.push(step);
            }
        }
        Ok(starts)
    }

    pub(in crate::shard) async fn route(&self, mut step: StepNumber, rigour: Rigour) -> Result<Route> {
        let mut legs = Vec::new();
        let checkpoint = loop {
            let nearest = self.shelf.items.iter().rposition(|it| it.manifest.entry.number <= step);
            let saved = nearest.map(|index| self.shelf.items[index].manifest.entry.number);
            if step.0 == 0 || saved == Some(step) {
                legs.push(step..step);
                break nearest.filter(|_| step.0 > 0);
            }
            let entry = self.journal.get(step).await?.entry;
            if self.shard.node.layout.is_empty() {
                legs.push(step..step);
                break None;
            }
            self.check_definition(&entry, rigour)?;
            let floor = if rigour == Rigour::Exact { entry.base } else { self.restart_before(&entry).await? };
            let first = saved.filter(|saved| *saved >= floor).unwrap_or(floor);
            self.check_kept(first).await.map_err(|error| self.lacking(step, error))?;
            legs.push(first..step);
            if saved == Some(first) {
                break nearest;
            }
            let opening = self.journal.get(first).await.map_err(|error| self.lacking(step, error))?.entry;
            match opening.jump {
                Some(Jump::Back(to)) => step = to,
                Some(Jump::Rescale) => {
                    return Err(self.lacking(step, Error::Refused(format!("the node was rescaled at step {first}"))));
                }
                _ if first.0 == 0 || (is_restart(&opening) && !opening.is_carried) => break None,
                _ => {
                    let why = format!("the node was changed at step {first}, and kept its state");
                    return Err(self.lacking(step, Error::Refused(why)));
                }
            }
        };
        legs.reverse();
        Ok(Route { checkpoint, legs })
    }

    pub(super) fn check_definition(&self, entry: &Entry, rigour: Rigour) -> Result<()> {
        let node = &self.shard.node;
        // What the shards sent each other is in the form of their state.
        let has_same_layout = self.shelf.items.iter().any(|it| it.manifest.entry.definition == entry.definition);
        let why = match rigour {
            _ if entry.definition == node.definition_hash() => return Ok(()),
            Rigour::Loose if has_same_layout || !node.inputs.iter().any(Input::repartitions) => return Ok(()),
            Rigour::Loose => "whose shards kept other state",
            Rigour::Exact => {
                "and only that can repeat it. Name its pipeline file with -f, or compare with `replay --diff`"
            }
        };
        Err(Error::Refused(format!("step {} was taken by another definition of the node, {why}", entry.number)))
    }

    fn lacking(&self, step: StepNumber, error: Error) -> Error {
        let Error::Refused(why) = error else { return error };
        let store = match &self.shelf.store_fault {
            Some(fault) => fault.to_string(),
            None if self.shard.store.server().is_some() => "a remote `state` keeps no old ones".into(),
            None => "`history` under [checkpoints] keeps older ones".into(),
        };
        Error::Refused(format!("no checkpoint leads to step {step} ({store}), and {why}"))
    }
}
