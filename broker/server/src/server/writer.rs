//! Group commit. Writes queue while the disk is busy, and all that have queued share its next fsync.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};

use super::bells::{Bells, Targets};
use crate::store::{Outcome, Refusal, Store, Write};
use crate::{Blocking, Error, limits};

/// Runs a [`Store`] on a blocking thread, for as long as it has work.
pub struct Writer {
    /// `None` once closed.
    store: Mutex<Option<Store>>,
    queue: Mutex<Queue>,
    pub bells: Bells,
    pub failure: watch::Sender<Option<Error>>,
    pub blocking: Blocking,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<(Write, Caller)>,
    /// True while a thread is bound to look at `jobs` again.
    is_draining: bool,
}

struct Caller {
    reply: oneshot::Sender<Outcome>,
    /// Bounds the queue, even if the connection that filled it has gone.
    memory: Arc<OwnedSemaphorePermit>,
}

impl Writer {
    pub fn new(store: Store, blocking: Blocking) -> Self {
        let failure = watch::Sender::new(None);
        Self { store: Mutex::new(Some(store)), queue: Mutex::default(), bells: Bells::default(), failure, blocking }
    }

    /// Queues a write behind all earlier ones. No answer comes if the broker closes first.
    pub fn submit(self: &Arc<Self>, write: Write, memory: Arc<OwnedSemaphorePermit>) -> oneshot::Receiver<Outcome> {
        let (reply, outcome) = oneshot::channel();
        self.enqueue([(write, Caller { reply, memory })]);
        outcome
    }

    /// Queues writes side by side, so that they share an fsync if they fit in a group.
    pub fn submit_all(
        self: &Arc<Self>,
        writes: Vec<Write>,
        memory: &Arc<OwnedSemaphorePermit>,
    ) -> Vec<oneshot::Receiver<Outcome>> {
        let (replies, outcomes): (Vec<_>, _) = writes.iter().map(|_| oneshot::channel()).unzip();
        if !writes.is_empty() {
            self.enqueue(
                writes.into_iter().zip(replies.into_iter().map(|reply| Caller { reply, memory: memory.clone() })),
            );
        }
        outcomes
    }

    /// Applies retention. Blocks.
    pub fn trim(&self) {
        if let Some(Err(error)) = self.store.lock().as_mut().map(Store::trim) {
            self.fail(&error);
        }
    }

    /// Waits for the group being written, and closes the store. Blocks.
    pub fn close(&self) {
        let mut store = self.store.lock();
        if let Some(Err(error)) = store.take().map(Store::close) {
            self.fail(&error);
        }
    }

    fn enqueue(self: &Arc<Self>, jobs: impl IntoIterator<Item = (Write, Caller)>) {
        let mut queue = self.queue.lock();
        queue.jobs.extend(jobs);
        if !std::mem::replace(&mut queue.is_draining, true) {
            let writer = self.clone();
            self.blocking.spawn(move || writer.drain());
        }
    }

    fn drain(&self) {
        while let Some((writes, callers)) = self.next_group() {
            let targets = Targets::of(&writes);
            let Some(result) = self.store.lock().as_mut().map(|store| store.write(writes)) else { continue };
            let outcomes = result.unwrap_or_else(|error| {
                self.fail(&error);
                vec![Err(Refusal::Other(error.into())); callers.len()]
            });
            for (caller, outcome) in callers.into_iter().zip(outcomes) {
                let _ = caller.reply.send(outcome);
            }
            self.bells.ring(&targets);
            if let Some(litter) = self.store.lock().as_mut().and_then(Store::take_litter) {
                self.blocking.spawn(move || drop(litter));
            }
        }
    }

    fn next_group(&self) -> Option<(Vec<Write>, Vec<Caller>)> {
        let mut queue = self.queue.lock();
        let mut bytes = 0;
        let has_room = |(write, caller): &&(Write, Caller)| {
            let had_room = bytes < limits::GROUP_BYTES;
            bytes += match write {
                // These share their memory with the rest of their request.
                Write::Append(append) => append.batch.len(),
                Write::Admin(..) | Write::Ungroup(_) => 0,
                _ => caller.memory.num_permits(),
            };
            had_room
        };
        let count = queue.jobs.iter().take(limits::GROUP_WRITES).take_while(has_room).count();
        queue.is_draining = count > 0;
        (count > 0).then(|| queue.jobs.drain(..count).unzip())
    }

    fn fail(&self, error: &Error) {
        self.failure.send_if_modified(|failure| {
            let is_first = failure.is_none();
            if is_first {
                tracing::error!("the broker takes no more writes: {error}");
                *failure = Some(error.clone());
            }
            is_first
        });
    }
}
