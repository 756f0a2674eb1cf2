//! A private copy of one shard. It commits nothing: each step's output goes to whoever asked for the step.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use stylus_client::protocol::Append;

use super::past::{Past, Rigour};
use crate::checkpoint::local::Local;
use crate::journal::{Entry, Step, StepNumber};
use crate::processor::Processor;
use crate::shard::cutter::Range;
use crate::shard::engine::{Cut, Engine};
use crate::shard::writes::Write;
use crate::shard::{Shard, recovery};
use crate::state::State;
use crate::{Epoch, Error, Result};

pub(in crate::shard) struct Rerun {
    pub(super) shard: Shard,
    /// Shared only with the worker that is taking a step.
    engine: Arc<Mutex<Engine>>,
    rigour: Rigour,
    /// The first step that gave other output than the journal says.
    pub(super) differing: Option<StepNumber>,
    /// Whether its state follows from any earlier step.
    pub(super) is_warm: bool,
}

/// Where a copy works, and what it runs.
pub(in crate::shard) struct Bench {
    pub(in crate::shard) local: Local,
    pub(in crate::shard) epoch: Epoch,
    pub(in crate::shard) processor: Box<dyn Processor>,
}

impl Rerun {
    /// A copy with the state after `step`. A checkpoint that is damaged or gone is passed over.
    pub(in crate::shard) async fn at(past: &mut Past, step: StepNumber, rigour: Rigour, bench: Bench) -> Result<Self> {
        let route = loop {
            let route = past.route(step, rigour).await?;
            let Some(index) = route.checkpoint else { break route };
            let Err(error) = past.shelf.copy(index, &bench.local).await else { break route };
            let lost = past.shelf.items.remove(index).manifest.entry.number;
            tracing::warn!("passing over a checkpoint of step {lost}: {error}");
        };
        let mut rerun = Self::new(&past.shard, rigour, bench).await?;
        rerun.is_warm = route.checkpoint.is_some() || route.legs.iter().any(|leg| !leg.is_empty());
        for leg in route.legs {
            let first = past.entry(leg.start).await?.entry;
            rerun.flush().await?;
            rerun.engine().stand_at(first);
            let mut entries = past.journal.after(leg.start);
            for _ in leg.start.0..leg.end.0 {
                rerun.repeat(entries.written().await?.entry).await?;
            }
        }
        Ok(rerun)
    }

    /// A copy with whatever state the bench has.
    pub(super) async fn new(shard: &Shard, rigour: Rigour, Bench { local, epoch, processor }: Bench) -> Result<Self> {
        let own = shard.clone();
        let open =
            move || Engine::new(&own, epoch, processor, State::open(local.live(), own.budget)?, Entry::default());
        let engine = Arc::new(Mutex::new(shard.workers.run(open).await?));
        Ok(Self { shard: shard.clone(), engine, rigour, differing: None, is_warm: false })
    }

    pub(in crate::shard) fn engine(&self) -> MutexGuard<'_, Engine> {
        self.engine.lock()
    }

    pub(in crate::shard) fn into_engine(self) -> Result<Engine> {
        let engine = Arc::into_inner(self.engine).ok_or_else(|| Error::Failed("a step is still under way".into()))?;
        Ok(engine.into_inner())
    }

    pub(in crate::shard) async fn flush(&self) -> Result<()> {
        let engine = self.engine.clone();
        self.shard.workers.run(move || engine.lock().flush()).await
    }

    pub(super) async fn take(&self, step: Step, ranges: Vec<Range>) -> Result<Write> {
        let (mut step, pieces) = Cut::start(&self.shard, step, ranges).decoded().await?;
        // Another definition may hold far more than the one that chose when to flush.
        step.flushed |= self.rigour == Rigour::Loose && self.engine().is_full();
        let engine = self.engine.clone();
        self.shard.workers.run(move || engine.lock().take_whole(step, pieces)).await
    }

    /// Takes a step that reads nothing, if the processor has more to emit.
    pub(super) async fn go_on(&self) -> Result<Option<Write>> {
        let last = self.engine().last().clone();
        if !last.pending {
            return Ok(None);
        }
        let step = Step { flushed: false, seed: last.step.seed.wrapping_add(1), ..last.step.continued() };
        self.take(step, Vec::new()).await.map(Some)
    }

    /// Repeats the journal's next step, and returns its output.
    pub(super) async fn repeat(&mut self, entry: Entry) -> Result<Vec<Append>> {
        let mut appends = Vec::new();
        if !entry.is_aside {
            let ranges = recovery::ranges(&self.shard, &entry).await?;
            let write = self.take(entry.step.clone(), ranges).await?;
            self.differing = self.differing.or((write.entry.output_hash != entry.output_hash).then_some(entry.number));
            appends = write.appends;
        }
        match self.rigour {
            Rigour::Exact => self.engine().stand_at(entry),
            Rigour::Loose => while !entry.pending && self.go_on().await?.is_some() {},
        }
        Ok(appends)
    }
}
