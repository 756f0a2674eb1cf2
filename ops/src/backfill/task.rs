//! Runs one task to its end, from its last resume point. Both engines come here.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use anyhow::Context;
use stylus::budget::Budget;
use stylus::node::Node;
use stylus::semantics::Semantics;
use stylus::shard::task::{self, Point, Position, Written};
use stylus::workers::Workers;

use super::archive;
use super::files::Files;
use super::plan::{Content, Lane, Plan, Task, Work};
use super::points::{Points, Progress};
use super::spool::{Writer, failed};

const LIVE: &str = "live";

/// What the tasks of one stage share on one machine.
pub(super) struct Worker<'a> {
    pub(super) plan: &'a Plan<'a>,
    pub(super) points: &'a Points,
    pub(super) workers: Workers,
    /// For each task; without it, a task has its node's.
    pub(super) memory_bytes: Option<usize>,
    /// Another task has failed.
    pub(super) is_stopped: AtomicBool,
    /// The records that have been read from outside the node.
    pub(super) records: AtomicU64,
}

impl<'a> Worker<'a> {
    pub(super) fn new(plan: &'a Plan<'a>, points: &'a Points, memory_bytes: Option<usize>) -> Self {
        let (is_stopped, records) = Default::default();
        Self { plan, points, workers: Workers::threads(), memory_bytes, is_stopped, records }
    }

    /// The size of all that `task` reads.
    pub(super) fn bytes(&self, task: &Task<'_>) -> stylus::Result<u64> {
        let of_lane = |lane: &Lane<'_>| match &lane.from {
            Content::Files(source, copy) => Ok(Files::new(self.plan.job, source, *copy).bytes()),
            Content::Archive(source, partition) => {
                Ok(self.plan.job.archived(source, *partition).iter().map(|file| file.bytes).sum())
            }
            Content::Spool(spool) => spool.bytes(&self.points.folder),
        };
        match &task.work {
            Work::Split(source, copy) => Ok(Files::new(self.plan.job, source, *copy).bytes()),
            Work::Steps { lanes, .. } => lanes.iter().map(of_lane).sum(),
        }
    }

    /// Keeps `taken` at how many of its [bytes](Self::bytes) it has read. It blocks, in a thread that has entered the
    /// runtime.
    pub(super) fn run(&self, task: &Task<'_>, taken: &AtomicU64) -> anyhow::Result<()> {
        let (lengths, progress) = self.points.load(task)?.map(|saved| (saved.lengths, saved.progress)).unzip();
        let mut writer = Writer::open(&self.points.folder, &task.writes, &lengths.unwrap_or_default())?;
        let finishes = match (&task.work, progress) {
            (_, Some(Progress::Finished)) => false,
            (Work::Split(source, copy), progress) => {
                let position =
                    if let Some(Progress::Split(position)) = progress { position } else { Position::default() };
                self.split(task, &Files::new(self.plan.job, source, *copy), position, &writer, taken)?
            }
            (Work::Steps { planned, shard, .. }, progress) => {
                let from =
                    if let Some(Progress::Steps(point, state)) = progress { Some((*point, state)) } else { None };
                self.steps(task, from, &mut writer, taken).with_context(|| format!("{}/{shard}", planned.node.name))?
            }
        };
        taken.store(self.bytes(task)?, Relaxed);
        if finishes {
            self.points.finish(task)?;
        }
        Ok(())
    }

    /// False if it was stopped.
    fn split(
        &self,
        task: &Task<'_>,
        files: &Files,
        position: Position,
        writer: &Writer,
        taken: &AtomicU64,
    ) -> anyhow::Result<bool> {
        let mut saved = Instant::now();
        files.read(position, &mut |appends, frame| {
            writer.append(&appends)?;
            taken.store(frame.after.bytes, Relaxed);
            self.records.fetch_add(frame.batches.iter().map(|(_, batch)| batch.count() as u64).sum(), Relaxed);
            if saved.elapsed() >= self.points.every {
                self.points.save(task, Progress::Split(frame.after), LIVE)?;
                saved = Instant::now();
            }
            Ok(!self.is_stopped.load(Relaxed))
        })?;
        Ok(!self.is_stopped.load(Relaxed))
    }

    /// False if it was stopped.
    fn steps(
        &self,
        task: &Task<'_>,
        from: Option<(Point, String)>,
        writer: &mut Writer,
        taken: &AtomicU64,
    ) -> anyhow::Result<bool> {
        let Work::Steps { planned, shard, round, lanes } = &task.work else { return Ok(false) };
        let (job, folder) = (self.plan.job, self.points.of(&task.name));
        let budget = self.memory_bytes.map_or(planned.budget, Budget::new);
        let lane = |(index, Lane { input, partitions, holds, from: content }): (usize, &Lane<'_>)| {
            let position = from.as_ref().map(|(point, _)| point.position(index)).unwrap_or_default();
            let feed = match content {
                Content::Files(source, copy) => Files::new(job, source, *copy).feed(position, budget.fetch_bytes())?,
                Content::Archive(source, partition) => {
                    let files = job.archived(source, *partition).to_vec();
                    archive::feed(
                        self.plan.pipeline,
                        source,
                        *partition,
                        files,
                        position,
                        budget.fetch_bytes() / lanes.len(),
                    )?
                }
                Content::Spool(spool) => spool.feed(&self.points.folder, position, job.clock)?,
            };
            Ok(task::Lane { input: *input, partitions: partitions.clone(), holds: *holds, feed })
        };
        let lanes = lanes.iter().enumerate().map(lane).collect::<anyhow::Result<_>>()?;
        let steps = task::Task {
            // The weaker semantics only reorder commits, and here there are none.
            node: Arc::new(Node { semantics: Semantics::default(), ..planned.node.clone() }),
            shard: *shard,
            round: *round,
            budget,
            workers: self.workers.clone(),
            clock: job.clock,
            period: job.period(self.plan.pipeline),
            folder: folder.join(LIVE),
        };
        let (point, mut state) = from.map_or((None, String::new()), |(point, state)| (Some(point), state));
        let mut running = steps.start(planned.processor()?, lanes, point.zip(Some(folder.join(&state).as_path())))?;
        let mut write = |written: Written<'_>| {
            self.records.fetch_add(written.records_in, Relaxed);
            writer.append(&written.appends).and_then(|()| writer.mark(written.marks))
        };
        let mut saved = Instant::now();
        while running.advance(&mut write)? {
            taken.store(running.bytes(), Relaxed);
            if self.is_stopped.load(Relaxed) {
                return Ok(false);
            }
            if saved.elapsed() >= self.points.every {
                state = if state == "even" { "odd" } else { "even" }.into();
                let point = running.save(&folder.join(&state))?;
                self.points.save(task, Progress::Steps(Box::new(point), state.clone()), LIVE)?;
                saved = Instant::now();
            }
        }
        drop(running);
        let live = folder.join(LIVE);
        if live.exists() {
            std::fs::remove_dir_all(&live).map_err(failed("remove", &live))?;
        }
        Ok(true)
    }
}
