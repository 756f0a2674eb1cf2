//! The local engine: a stage at a time, with a task on each core. Tasks decode on whichever cores are free.

use std::num::NonZero;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, anyhow};
use stylus::budget::Budget;
use tokio::runtime::Handle;

use super::plan::{Plan, Task};
use super::points::Points;
use super::task::Worker;
use crate::monitor::table::count;
use crate::process::STACK_BYTES;
use crate::transfer::bar::Bar;

const LOOK_EVERY: Duration = Duration::from_millis(100);

pub(super) fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

/// `memory_bytes` is shared by the tasks that run at once. It blocks.
pub(super) fn run(plan: &Plan<'_>, points: &Points, memory_bytes: Option<usize>) -> anyhow::Result<()> {
    for (index, stage) in plan.stages.iter().enumerate() {
        let (tasks, stages) = (&stage.tasks, plan.stages.len());
        tracing::info!("stage {} of {stages}: {}, in {}", index + 1, stage.label, count(tasks.len() as u64, "task"));
        let fitting = memory_bytes.map_or(usize::MAX, |bytes| bytes / Budget::LEAST_BYTES);
        let threads = tasks.len().min(cores()).min(fitting).max(1);
        let outcome = run_stage(&Worker::new(plan, points, memory_bytes.map(|bytes| bytes / threads)), tasks, threads);
        if outcome.is_err() {
            // What has finished need not be done again. The first error is the one to tell of.
            let _ = points.settle();
            return outcome;
        }
    }
    Ok(())
}

pub(super) fn run_stage(worker: &Worker<'_>, tasks: &[Task<'_>], threads: usize) -> anyhow::Result<()> {
    let bytes = tasks.iter().map(|task| worker.bytes(task)).sum::<stylus::Result<u64>>()?;
    let taken: Vec<_> = tasks.iter().map(|_| AtomicU64::new(0)).collect();
    let (next, runtime) = (AtomicUsize::new(0), Handle::current());
    let work = |_is_running: mpsc::Sender<()>| {
        let _entered = runtime.enter();
        loop {
            let index = next.fetch_add(1, Relaxed);
            let Some(task) = tasks.get(index).filter(|_| !worker.is_stopped.load(Relaxed)) else { return Ok(()) };
            if let Err(error) = worker.run(task, &taken[index]) {
                worker.is_stopped.store(true, Relaxed);
                return Err(error);
            }
        }
    };
    thread::scope(|scope| {
        let (is_running, ended) = mpsc::channel();
        let start = |is_running| {
            let builder = thread::Builder::new().stack_size(STACK_BYTES);
            builder.spawn_scoped(scope, move || work(is_running)).context("cannot start a thread")
        };
        let threads = vec![is_running; threads].into_iter().map(start).collect::<anyhow::Result<Vec<_>>>()?;
        let mut bar = Bar::new(vec![Some(bytes)]);
        while ended.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
            bar.advance(0, taken.iter().map(|it| it.load(Relaxed)).sum(), worker.records.swap(0, Relaxed));
            bar.draw();
        }
        let bug = |_| Err(anyhow!("stopped by a bug; please report the lines above"));
        let outcomes: Vec<_> = threads.into_iter().map(|thread| thread.join().unwrap_or_else(bug)).collect();
        outcomes.into_iter().collect()
    })
}
