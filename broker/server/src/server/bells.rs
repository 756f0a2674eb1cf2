//! How long polls learn that a partition has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use stylus_client::protocol::PartitionId;
use tokio::sync::Notify;

use crate::store::{Admin, Write};

/// The polls that are waiting, by partition and then by number. Nothing is kept for any other partition.
#[derive(Default)]
pub struct Bells(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    polls: BTreeMap<PartitionId, BTreeMap<u64, Arc<Notify>>>,
    begun: u64,
}

/// What a group of writes may change.
#[derive(Default)]
pub struct Targets {
    lengthened: BTreeSet<PartitionId>,
    deleted: BTreeSet<String>,
}

/// Takes a poll off the lists, however it ends.
struct Poll<'a> {
    bells: &'a Bells,
    partitions: &'a [PartitionId],
    number: u64,
}

impl Bells {
    /// Waits until `is_done`, which is asked now and after each change to one of the partitions.
    pub async fn wait(&self, partitions: &[PartitionId], mut is_done: impl FnMut() -> bool) {
        // Listening begins before looking, and a bell remembers one ring, so no change is missed.
        let bell = Arc::new(Notify::new());
        let _poll = self.listen(partitions, &bell);
        while !is_done() {
            bell.notified().await;
        }
    }

    pub fn ring(&self, Targets { lengthened, deleted }: &Targets) {
        let waiting = self.0.lock();
        let whole = |name| waiting.polls.range(PartitionId::new(name, 0)..=PartitionId::new(name, u32::MAX));
        let gone = deleted.iter().flat_map(whole).map(|(_, polls)| polls);
        let polls = lengthened.iter().filter_map(|of| waiting.polls.get(of)).chain(gone);
        polls.flat_map(BTreeMap::values).for_each(|bell| bell.notify_one());
    }

    fn listen<'a>(&'a self, partitions: &'a [PartitionId], bell: &Arc<Notify>) -> Poll<'a> {
        let mut waiting = self.0.lock();
        waiting.begun += 1;
        let number = waiting.begun;
        for of in partitions {
            waiting.polls.entry(of.clone()).or_default().insert(number, bell.clone());
        }
        Poll { bells: self, partitions, number }
    }
}

impl Drop for Poll<'_> {
    fn drop(&mut self) {
        let mut waiting = self.bells.0.lock();
        for of in self.partitions {
            let Some(polls) = waiting.polls.get_mut(of) else { continue };
            polls.remove(&self.number);
            if polls.is_empty() {
                waiting.polls.remove(of);
            }
        }
    }
}

impl Targets {
    pub fn of(writes: &[Write]) -> Self {
        let mut targets = Self::default();
        for write in writes {
            targets.lengthened.extend(write.appends().iter().map(|append| append.to.clone()));
            if let Write::Admin(name, Admin::Delete) = write {
                targets.deleted.insert(name.clone());
            }
        }
        targets
    }
}
