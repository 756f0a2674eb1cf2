//! Group commit. Writes queue while the disk is busy, and all that have queued share its next fsync.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use stylus_client::protocol::PartitionId;
use tokio::sync::{Notify, OwnedSemaphorePermit, oneshot, watch};

use crate::store::{Outcome, Store, Write};
use crate::{Blocking, Error, limits};

/// Runs a [`Store`] on a blocking thread, for as long as it has work.
pub struct Writer {
    /// `None` once closed.
    store: Mutex<Option<Store>>,
    queue: Mutex<Queue>,
    /// Rung after each append. There is one for each partition that has been polled.
    bells: Mutex<BTreeMap<PartitionId, Arc<Notify>>>,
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
        Self { store: Mutex::new(Some(store)), queue: Mutex::default(), bells: Mutex::default(), failure, blocking }
    }

    /// Queues a write behind all earlier ones. No answer comes if the broker closes first.
    pub fn submit(self: &Arc<Self>, write: Write, memory: Arc<OwnedSemaphorePermit>) -> oneshot::Receiver<Outcome> {
        let (reply, outcome) = oneshot::channel();
        let mut queue = self.queue.lock();
        queue.jobs.push_back((write, Caller { reply, memory }));
        if !std::mem::replace(&mut queue.is_draining, true) {
            let writer = self.clone();
            self.blocking.spawn(move || writer.drain());
        }
        outcome
    }

    /// The bell of a partition that exists.
    pub fn bell(&self, of: &PartitionId) -> Arc<Notify> {
        self.bells.lock().entry(of.clone()).or_default().clone()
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

    fn drain(&self) {
        while let Some((writes, callers)) = self.next_group() {
            let targets = targets(&writes);
            let Some(result) = self.store.lock().as_mut().map(|store| store.write(writes)) else { continue };
            let outcomes = result.unwrap_or_else(|error| {
                self.fail(&error);
                vec![Err(error.into()); callers.len()]
            });
            for (caller, outcome) in callers.into_iter().zip(outcomes) {
                let _ = caller.reply.send(outcome);
            }
            // Looked up only now, since a poll may have begun during the write.
            let bells = self.bells.lock();
            targets.iter().filter_map(|of| bells.get(of)).for_each(|bell| bell.notify_waiters());
        }
    }

    fn next_group(&self) -> Option<(Vec<Write>, Vec<Caller>)> {
        let mut queue = self.queue.lock();
        let mut bytes = 0;
        let has_room = |(_, caller): &&(Write, Caller)| {
            let had_room = bytes < limits::GROUP_BYTES;
            bytes += caller.memory.num_permits();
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

/// The partitions that these writes may lengthen.
fn targets(writes: &[Write]) -> BTreeSet<PartitionId> {
    let appends = writes.iter().flat_map(|write| match write {
        Write::Commit(commit) => commit.appends.as_slice(),
        _ => &[],
    });
    appends.map(|append| append.to.clone()).collect()
}
