//! Giving a node's output again, byte for byte.

use std::ops::Range;

use stylus_client::batch::Batch;

use super::past::{Past, Rigour, is_restart, reachable, shown};
use super::rerun::{Bench, Rerun};
use super::{Point, Replay, Stretch, batches, explained};
use crate::journal::StepNumber;
use crate::{Error, Offset, Result, Timestamp};

/// What to repeat of one shard in one generation.
struct Part {
    generation: usize,
    past: Past,
    runs: Vec<Range<StepNumber>>,
}

impl Replay<'_> {
    /// Shows `see` each record of `stretch`: one generation after another, and in each, one partition after another.
    /// It fails at the end if any step gave other output than the journal says.
    pub async fn output(&self, stretch: &Stretch, see: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let parts = self.parts(stretch).await?;
        if parts.iter().all(|part| part.runs.is_empty()) {
            tracing::warn!("the node took no step in that range; a time is that of a step, and not event time");
        }
        let mut differing = None;
        for Part { generation, mut past, runs } in parts {
            for run in runs {
                let bench = self.bench(generation, &past.shard)?;
                let step = repeat(&mut past, bench, run, stretch, see).await?;
                differing = differing.or(step.map(|step| (past.shard.number, step)));
            }
        }
        let Some((shard, step)) = differing else { return Ok(()) };
        Err(Error::Failed(format!(
            "step {step} of shard {shard} gave other output than the node did: its processor has changed, or is not \
             deterministic. `--diff` shows the rows"
        )))
    }

    /// In order. The start is as far back as leaves no gap.
    async fn parts(&self, stretch: &Stretch) -> Result<Vec<Part>> {
        let mut parts: Vec<Part> = Vec::new();
        for generation in (0..self.generations.len()).rev() {
            let (pasts, mut plans, mut goes_back) = (self.pasts(generation, stretch).await?, Vec::new(), true);
            let may_end = stretch.from == Point::Start && parts.iter().any(|part| !part.runs.is_empty());
            for past in &pasts {
                match plan(past, stretch).await {
                    Ok((from, runs)) => {
                        goes_back &= from <= past.rescaled || stretch.from != Point::Start;
                        plans.push(runs);
                    }
                    Err(Error::Refused(why)) if may_end => {
                        tracing::info!("what came before rescale {} is left out: {why}", generation + 1);
                        return Ok(parts);
                    }
                    Err(error) => {
                        return Err(explained(&past.shard, "replay", error, earliest_of(&pasts, stretch).await?));
                    }
                }
            }
            // Otherwise retention has taken all that came earlier.
            goes_back &= pasts.iter().all(|past| past.rescaled.0 > 0);
            if let (Point::Time(_) | Point::End, Some(past)) = (stretch.from, pasts.first()) {
                goes_back &= past.before(stretch.from, &stretch.stream).await? < past.rescaled;
            }
            parts.splice(..0, pasts.into_iter().zip(plans).map(|(past, runs)| Part { generation, past, runs }));
            if !goes_back {
                break;
            }
        }
        Ok(parts)
    }
}

/// Returns the first step that differed.
async fn repeat(
    past: &mut Past,
    bench: Bench,
    steps: Range<StepNumber>,
    stretch: &Stretch,
    see: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<Option<StepNumber>> {
    let of = past.partition(&stretch.stream);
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

/// The step to begin after, and the runs of steps to repeat, each after the step at its start. A reset or a change parts
/// one from the next.
async fn plan(past: &Past, stretch: &Stretch) -> Result<(StepNumber, Vec<Range<StepNumber>>)> {
    let mut to = past.until(stretch.to, &stretch.stream).await?;
    let mut from = past.before(stretch.from, &stretch.stream).await?.max(past.rescaled);
    if stretch.from == Point::Start {
        from = earliest(past, to).await?.unwrap_or(from);
        if from > past.rescaled {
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
    Ok((from, runs))
}

/// The first step after which all up to `to` can be repeated.
async fn earliest(past: &Past, mut to: StepNumber) -> Result<Option<StepNumber>> {
    let mut earliest = None;
    while let Some(noted) = past.journal.find(to).await?.filter(|_| to.0 > 0 && to >= past.rescaled)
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
