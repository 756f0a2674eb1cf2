//! Giving a node's output again, byte for byte.

use std::ops::Range;

use stylus_client::batch::Batch;

use super::past::{Past, Rigour, is_restart, reachable, shown};
use super::rerun::Rerun;
use super::{Point, Replay, Stretch, batches, explained, pasts};
use crate::journal::StepNumber;
use crate::{Error, Offset, Result, Timestamp};

impl Replay<'_> {
    /// Shows `see` each record of `stretch`, one partition after another. It fails at the end if any step gave other
    /// output than the journal says.
    pub async fn output(&self, stretch: &Stretch, see: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut pasts = pasts(&self.shards, &[stretch.from, stretch.to]).await?;
        let mut plans = Vec::new();
        for past in &pasts {
            match plan(past, stretch).await {
                Ok(runs) => plans.push(runs),
                Err(error) => return Err(explained(&past.shard, "replay", error, earliest_of(&pasts, stretch).await?)),
            }
        }
        if plans.iter().all(Vec::is_empty) {
            tracing::warn!("the node took no step in that range; a time is that of a step, and not event time");
        }
        let mut differing = None;
        for (past, runs) in pasts.iter_mut().zip(plans) {
            for run in runs {
                let step = self.run(past, run, stretch, see).await?;
                differing = differing.or(step.map(|step| (past.shard.number, step)));
            }
        }
        let Some((shard, step)) = differing else { return Ok(()) };
        Err(Error::Failed(format!(
            "step {step} of shard {shard} gave other output than the node did: its processor has changed, or is not \
             deterministic. `--diff` shows the rows"
        )))
    }

    /// Returns the first step that differed.
    async fn run(
        &self,
        past: &mut Past,
        steps: Range<StepNumber>,
        stretch: &Stretch,
        see: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<Option<StepNumber>> {
        let (of, bench) = (past.partition(&stretch.stream), self.bench(&past.shard)?);
        let offset = |point, otherwise| if let Point::Offset(offset) = point { offset } else { Offset(otherwise) };
        let wanted = offset(stretch.from, 0)..offset(stretch.to, u64::MAX);
        let mut rerun = Rerun::at(past, steps.start, Rigour::Exact, bench).await?;
        let mut entries = past.journal.after(steps.start);
        for _ in steps.start.0..steps.end.0 {
            let noted = entries.written().await?;
            let end = noted.end(&of);
            let batches = batches(&rerun.repeat(noted.entry).await?, &of)?;
            let first = end.0.saturating_sub(batches.iter().map(|batch| batch.count() as u64).sum());
            for (offset, record) in (first..).zip(batches.iter().flat_map(Batch::records)) {
                if wanted.contains(&Offset(offset)) {
                    see(record?.value)?;
                }
            }
        }
        Ok(rerun.differing)
    }
}

/// The runs of steps to repeat, each after the step at its start. A reset or a change parts one from the next.
async fn plan(past: &Past, stretch: &Stretch) -> Result<Vec<Range<StepNumber>>> {
    let mut to = past.until(stretch.to, &stretch.stream).await?;
    let mut from = past.before(stretch.from, &stretch.stream).await?;
    if stretch.from == Point::Start {
        from = earliest(past, to).await?.unwrap_or_default();
        if from.0 > 0 {
            let (shard, time) = (past.shard.number, shown(past.time_after(from).await?));
            tracing::info!("shard {shard} is replayed from {time}, the earliest that is possible");
        }
    }
    if to.0 == 0 && matches!(stretch.to, Point::Time(_)) {
        past.check_kept(to).await?;
    }
    let mut runs = Vec::new();
    while from < to {
        let entry = past.journal.get(to).await?.entry;
        let first = entry.base.max(from);
        if first < to {
            past.check_definition(&entry, Rigour::Exact)?;
            past.check_kept(first).await?;
            past.route(first, Rigour::Exact).await?;
            runs.push(first..to);
        }
        // A restart has no output.
        to = if is_restart(&entry) { StepNumber(to.0 - 1) } else { first };
    }
    runs.reverse();
    Ok(runs)
}

/// The first step after which all up to `to` can be repeated.
async fn earliest(past: &Past, mut to: StepNumber) -> Result<Option<StepNumber>> {
    let mut earliest = None;
    while let Some(noted) = past.journal.find(to).await?.filter(|_| to.0 > 0)
        && reachable(past.check_definition(&noted.entry, Rigour::Exact))?.is_some()
        && let Some(&first) = past.starts(noted.entry.base..to, Rigour::Exact).await?.first()
    {
        earliest = Some(first);
        if !past.journal.find(first).await?.is_some_and(|opening| is_restart(&opening.entry)) {
            break;
        }
        to = StepNumber(first.0 - 1);
    }
    Ok(earliest)
}

/// The first time from which every shard can be replayed.
async fn earliest_of(pasts: &[Past], stretch: &Stretch) -> Result<Option<Timestamp>> {
    let mut latest = None;
    for past in pasts.iter().filter(|past| past.journal.last().0 > 0) {
        let until = earliest(past, past.until(stretch.to, &stretch.stream).await?).await?;
        let Some(step) = until.or(earliest(past, past.journal.last()).await?) else { return Ok(None) };
        latest = latest.max(Some(past.time_after(step).await?));
    }
    Ok(latest)
}
