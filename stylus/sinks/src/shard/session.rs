//! The steps that a shard takes while one connection to its destination lasts.

use std::time::Duration;

use stylus::{Error, Offset, Result};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::feed::{Feed, Range};
use super::goal::Goal;
use super::layout::{Layout, has_reached};
use super::standing::{Prepared, Standing};
use crate::{Context, Destination, Positions, Records, Rejects, Resume, Sink, Step};

/// How long a shard goes without a step before it asks whether the destination still has all.
const CONFIRM_EVERY: Duration = Duration::from_secs(3);

/// How often it looks for a rescale of a node that it reads, and whether the other shards have reached one.
const LAYOUT_EVERY: Duration = Duration::from_secs(1);

/// Why a session ended without an error.
pub(super) enum End {
    /// The shard was told to stop, or was only to complete its last step.
    Stopped,
    /// A node that it reads is being rescaled. The step under way is given up, as it may be out of order.
    Stale,
}

struct Session<'a> {
    context: &'a Context,
    standing: &'a mut Standing,
    destination: Box<dyn Destination>,
    /// How far the step under way has read.
    to: Positions,
    /// When that step ends; none if there is none.
    due: Option<Instant>,
    records: u64,
    /// How many of them have been journalled as rejects.
    rejected: u64,
    rejects: Rejects,
}

/// With `is_closing` it only makes the journal agree with the destination.
pub(super) async fn run(context: &Context, sink: &dyn Sink, standing: &mut Standing, is_closing: bool) -> Result<End> {
    // In this order, so that the partitions of each rescale that is known are known too.
    let layout = Layout::of(&context.shard).await?;
    standing.widen().await?;
    let prepared = standing.note.prepared.clone();
    let (destination, resume) = tokio::select! {
        biased;
        () = context.stop.clone() => return Ok(End::Stopped),
        opened = sink.open(context, prepared.as_ref().map(|it| &it.note[..])) => opened?,
    };
    let mut repeated = None;
    match (resume, prepared) {
        (Resume::At { positions, rejects }, _) => standing.adopt(&positions, rejects).await?,
        (Resume::After, Some(it)) => standing.advance(it.to, it.records, Rejects::default()).await?,
        (_, prepared) => repeated = prepared,
    }
    context.shard.metrics.connected(context.epoch, destination.age());
    let (to, rejects) = (standing.at.clone(), Rejects::default());
    let mut session = Session { context, standing, destination, to, due: None, records: 0, rejected: 0, rejects };
    if let Some(prepared) = repeated {
        session.repeat(prepared).await?;
    }
    if is_closing { Ok(End::Stopped) } else { session.follow(layout).await }
}

impl Session<'_> {
    async fn repeat(&mut self, prepared: Prepared) -> Result<()> {
        let begun: Vec<_> = prepared.to.keys().cloned().collect();
        let mut feed = Feed::start(self.context, &begun, &self.standing.at, &prepared.to);
        while let Some(range) = feed.next().await {
            self.write(range?).await?;
        }
        // They were committed when the step was first prepared.
        (self.rejects, self.rejected) = (Rejects::default(), prepared.records.1);
        self.end_step().await
    }

    async fn follow(&mut self, mut layout: Layout) -> Result<End> {
        let shard = &self.standing.journal.shard().clone();
        layout.pass_borders(shard).await?;
        let mut limits = layout.limits(&self.standing.reads);
        let mut feed = Feed::start(self.context, &self.standing.reads, &self.to, &limits);
        let mut next_look = Instant::now() + LAYOUT_EVERY;
        let (mut goals, mut goal) = (JoinSet::new(), None::<Goal>);
        // The position has been reported for retention as of this step, and may next be at this time.
        let (mut released, mut next_release) = (None, Instant::now());
        let mut next_confirm = Instant::now() + CONFIRM_EVERY;
        let mut is_due = false;
        loop {
            let reached = goal.take_if(|goal| goal.is_reached(&self.to));
            let (is_stopping, is_look) = (self.context.is_stopping(), Instant::now() >= next_look);
            is_due |= is_stopping || reached.is_some();
            if (is_due || is_look) && layout.is_stale(shard).await? {
                return Ok(End::Stale);
            }
            if std::mem::take(&mut is_due) {
                self.end_step().await?;
                next_confirm = Instant::now() + CONFIRM_EVERY;
            }
            if is_stopping {
                return Ok(End::Stopped);
            }
            if is_look {
                next_look = Instant::now() + LAYOUT_EVERY;
                if layout.pass_borders(shard).await? {
                    limits = layout.limits(&self.standing.reads);
                    feed = Feed::start(self.context, &self.standing.reads, &self.to, &limits);
                }
            }
            if let Some(Goal { number, .. }) = reached {
                self.destination.confirm().await?;
                self.standing.drained = number;
                self.standing.advance(self.to.clone(), (0, 0), Rejects::default()).await?;
            }
            if goal.is_none() && goals.is_empty() {
                goals.spawn(Goal::after(shard.clone(), self.standing.drained));
            }
            let unreleased = Some(self.standing.journal.last().number).filter(|step| Some(*step) != released);
            tokio::select! {
                biased;
                () = self.context.stop.clone() => {}
                () = sleep_until(next_look) => {}
                () = sleep_until(next_release), if unreleased.is_some() => {
                    self.standing.journal.release().await?;
                    (released, next_release) = (unreleased, Instant::now() + shard.upload_every);
                }
                () = sleep_until(self.due.unwrap_or(next_confirm)) => match self.due {
                    Some(_) => is_due = true,
                    None => {
                        self.destination.confirm().await.map(|()| self.context.succeeded())?;
                        next_confirm = Instant::now() + CONFIRM_EVERY;
                    }
                },
                Some(found) = goals.join_next() => {
                    goal = Some(found.map_err(|cause| Error::Failed(format!("a task stopped: {cause}")))??);
                }
                Some(range) = feed.next() => {
                    // All that lies before a hole is delivered, so that a reset skips nothing that can be read.
                    let range = match range {
                        Ok(range) => range,
                        Err(_) if layout.is_stale(shard).await? => return Ok(End::Stale),
                        Err(error) => return self.end_step().await.and(Err(error)),
                    };
                    let is_limited = limits.contains_key(&range.of);
                    self.write(range).await?;
                    is_due = self.destination.is_full() || self.rejects.bytes >= self.context.buffer_bytes;
                    if is_limited && has_reached(&self.to, &limits) {
                        (is_due, next_look) = (true, Instant::now());
                    }
                }
            }
        }
    }

    async fn write(&mut self, Range { of, from, to, batches }: Range) -> Result<()> {
        let shard = &self.context.shard;
        if !self.to.contains_key(&of) && from > Offset(0) {
            self.standing.note.floor.insert(of.clone(), from);
        }
        let age = self.destination.age().max(shard.log.least_step());
        self.due.get_or_insert_with(|| Instant::now() + age);
        let count = |it: &stylus_client::batch::Batch| (it.count() as u64).saturating_sub(from.since(it.offset()));
        let count: u64 = batches.iter().map(count).sum();
        if let Some(input) = shard.node.inputs.iter().find(|input| input.stream.name == of.stream && count > 0) {
            self.destination.write(&Records { input, of: &of, from, batches: &batches }, &mut self.rejects).await?;
        }
        self.records += count;
        self.to.insert(of, to);
        Ok(())
    }

    async fn end_step(&mut self) -> Result<()> {
        if self.due.take().is_none() {
            return Ok(());
        }
        let step = Step { number: self.standing.journal.last().number.next(), to: &self.to };
        let mut records = (std::mem::take(&mut self.records), std::mem::take(&mut self.rejected));
        if let Some(note) = self.destination.prepare(&step).await? {
            records.1 += self.rejects.list.len() as u64;
            let prepared = Prepared { to: self.to.clone(), records, note: note.into() };
            self.standing.prepare(prepared, std::mem::take(&mut self.rejects)).await?;
        }
        self.destination.commit(&step, &mut self.rejects).await?;
        self.context.succeeded();
        self.context.shard.metrics.delivered(true);
        self.standing.advance(self.to.clone(), records, std::mem::take(&mut self.rejects)).await
    }
}
