//! The two stages in the middle of the loop: processing steps in order, and committing them.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio::time::Instant;

use super::Owner;
use super::cadence::Cadence;
use super::cutter::Times;
use super::engine::{Cut, Engine, Piece, Taken};
use super::keeper::Save;
use super::writes::Write;
use crate::journal::{Step, StepNumber};
use crate::{Error, Result};

/// Takes each cut as a step, and a snapshot between steps whenever a checkpoint is due.
pub(super) async fn process(
    owner: &Owner,
    mut engine: Engine,
    mut saved: StepNumber,
    mut cuts: mpsc::Receiver<Cut>,
    times: watch::Sender<Times>,
    commits: mpsc::Sender<Taken>,
    saves: mpsc::Sender<Save>,
) -> Result<()> {
    let shard = &owner.shard;
    // One checkpoint at a time. While one is being saved the next is put off, and steps go on.
    let turns = Arc::new(Semaphore::new(1));
    let mut cadence = Cadence::new(shard.checkpoint_every, shard.budget, Instant::now(), engine.last().number > saved);
    // What is left of a cut that was too much for one step.
    let mut rest = None;
    loop {
        let checkpoint = async {
            // A timer takes a tick to fire, and a shard that always has a step to take would not wait for it.
            if cadence.due() > Instant::now() {
                tokio::time::sleep_until(cadence.due()).await;
            }
            turns.clone().acquire_owned().await
        };
        let last = engine.last();
        let next = async {
            if last.pending {
                let step = Step { clock: shard.clock.now(), ..last.step.continued() };
                return Some(Cut::start(shard, step, Vec::new()));
            }
            if rest.is_some() { rest.take() } else { cuts.recv().await }
        };
        let is_unsaved = last.number > saved;
        let cut = tokio::select! {
            biased;
            Ok(turn) = checkpoint, if is_unsaved => Err(turn),
            cut = next => Ok(cut),
        };
        match cut {
            Ok(Some(cut)) => {
                let (step, pieces) = cut.decoded().await?;
                cadence.reading(pieces.iter().flat_map(Piece::batches));
                let (timer, began) = (shard.metrics.step_seconds.start_timer(), Instant::now());
                let (taken, left);
                ((taken, left), engine) = shard.workers.run(move || Ok((engine.take(step, pieces)?, engine))).await?;
                cadence.worked(began, Instant::now());
                rest = left.or(rest);
                timer.observe_duration();
                times.send_replace(engine.last().times.clone());
                commits.send(taken).await.map_err(|_| stopped())?;
            }
            Ok(None) if is_unsaved => {
                let turn = turns.acquire_owned().await.map_err(|_| stopped())?;
                return save(owner, engine, turn, &saves).await.map(drop);
            }
            Ok(None) => return Ok(()),
            Err(turn) => {
                engine = save(owner, engine, turn, &saves).await?;
                saved = engine.last().number;
                cadence.saved(Instant::now());
            }
        }
    }
}

async fn save(
    owner: &Owner,
    mut engine: Engine,
    turn: OwnedSemaphorePermit,
    saves: &mpsc::Sender<Save>,
) -> Result<Engine> {
    let (snapshot, engine) = owner.shard.workers.run(move || Ok((engine.snapshot()?, engine))).await?;
    let save = Save::start(owner, snapshot, engine.last().clone(), turn);
    saves.send(save).await.map_err(|_| stopped())?;
    Ok(engine)
}

/// Commits steps in order. The log resends a commit whose outcome is unknown.
pub(super) async fn commit(
    owner: &Owner,
    mut commits: mpsc::Receiver<Taken>,
    acknowledge: watch::Sender<StepNumber>,
) -> Result<()> {
    while let Some(Taken { writes, records_in, records_out }) = commits.recv().await {
        for Write { entry, appends } in writes {
            owner.shard.log.commit(entry.commit(&owner.journal, appends)?).await?;
            acknowledge.send_replace(entry.number);
            owner.shard.metrics.committed(&entry);
        }
        owner.shard.metrics.count(records_in, records_out);
    }
    Ok(())
}

/// A later stage is gone. It has failed, and its own error is the one that is reported.
pub(super) fn stopped() -> Error {
    Error::Failed("the shard is stopping".into())
}
