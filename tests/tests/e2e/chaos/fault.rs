//! The kinds of fault, and the count of those that hit.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use fastrand::Rng;

use super::fleet::{BROKER, Fleet};

/// How long a process may stay down or frozen: several checkpoints and uploads, and a few more faults.
const LONGEST_MS: u64 = 600;
/// A stopped copy wakes once its successor is ready, or else after this: its own claim may have been the later.
const LONGEST_TAKEOVER: Duration = Duration::from_secs(5);
/// A few checkpoints of each shard.
const MOST_LOST_BYTES: u64 = 200_000;
const MOST_COPIES: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillShard,
    KillBroker,
    FreezeShard,
    FreezeBroker,
    SecondCopy,
    Zombie,
    LoseFolder,
    LoseFolderInUse,
    LoseFolderAndUploads,
    StoreOutage,
    KillRedis,
    LoseRedisWrites,
    LoseRedis,
    Evict,
}

/// Each kind, how often it comes in a round, and its name.
const KINDS: [(Fault, usize, &str); 14] = [
    (Fault::KillShard, 6, "SIGKILL of a shard"),
    (Fault::KillBroker, 2, "SIGKILL of the broker"),
    (Fault::FreezeShard, 3, "SIGSTOP of a shard"),
    (Fault::FreezeBroker, 1, "SIGSTOP of the broker"),
    (Fault::SecondCopy, 3, "a second copy beside a running shard"),
    (Fault::Zombie, 3, "a second copy while the first is stopped"),
    (Fault::LoseFolder, 3, "SIGKILL, and the folder deleted"),
    (Fault::LoseFolderInUse, 1, "the folder deleted under a running shard"),
    (Fault::LoseFolderAndUploads, 1, "SIGKILL, and folder and uploads deleted"),
    (Fault::StoreOutage, 2, "an outage of the store that a shard met"),
    (Fault::KillRedis, 2, "SIGKILL of Redis"),
    (Fault::LoseRedisWrites, 2, "SIGKILL of Redis, and its last writes lost"),
    (Fault::LoseRedis, 1, "SIGKILL of Redis, and all its data lost"),
    (Fault::Evict, 1, "a key group deleted from Redis"),
];

/// For each kind: the hits, and how many of them found their target recovered and at work.
#[derive(Default)]
pub struct Tally(BTreeMap<Fault, (u64, u64)>);

impl Fault {
    /// Every kind, in a random order.
    pub fn round(random: &mut Rng) -> Vec<Self> {
        let mut faults: Vec<_> = KINDS.iter().flat_map(|&(fault, times, _)| vec![fault; times]).collect();
        random.shuffle(&mut faults);
        faults
    }

    /// Counts only if its target was alive. It does not wait for the fault to heal, so faults overlap.
    pub fn strike(self, fleet: &mut Fleet<'_>, random: &mut Rng, tally: &mut Tally) {
        let target = random.usize(match self {
            Self::KillBroker | Self::FreezeBroker => BROKER..BROKER + 1,
            Self::LoseFolderAndUploads => BROKER + 1..fleet.first_remote(),
            // Of the shards that a fault of Redis hits, this is the one that the tally looks at.
            Self::KillRedis | Self::LoseRedisWrites | Self::LoseRedis | Self::Evict => {
                fleet.first_remote()..fleet.services.len()
            }
            _ => BROKER + 1..fleet.services.len(),
        });
        let length = Duration::from_millis(random.u64(..LONGEST_MS));
        // Half get to recover, so that a slow machine does not hit only processes that are starting.
        if random.bool() {
            fleet.await_ready(target);
        }
        let was_ready = self == Self::StoreOutage || fleet.services[target].is_ready();
        if self.hit(fleet, target, length, random) {
            let (hits, at_work) = tally.0.entry(self).or_default();
            (*hits, *at_work) = (*hits + 1, *at_work + u64::from(was_ready));
        }
    }

    fn hit(self, fleet: &mut Fleet<'_>, target: usize, length: Duration, random: &mut Rng) -> bool {
        let service = &mut fleet.services[target];
        let has_room = (1..MOST_COPIES).contains(&service.copies());
        match self {
            Self::KillShard | Self::KillBroker => service.kill(length / 2),
            Self::FreezeShard | Self::FreezeBroker => service.freeze(length),
            Self::SecondCopy if has_room => {
                fleet.launch(target);
                true
            }
            Self::Zombie if has_room => {
                let has_hit = service.freeze(LONGEST_TAKEOVER);
                fleet.launch(target);
                fleet.await_ready(target);
                fleet.services[target].thaw_in(length);
                has_hit
            }
            Self::LoseFolder => service.kill(length / 2) && fleet.lose_folder(target),
            Self::LoseFolderInUse if service.copies() > 0 => {
                service.expect_failure();
                fleet.lose_folder(target)
            }
            Self::LoseFolderAndUploads => {
                service.kill(length / 2) && fleet.lose_folder(target) && fleet.lose_uploads(target)
            }
            Self::StoreOutage => {
                fleet.take_store_away(length * 2);
                true
            }
            Self::KillRedis => fleet.kill_redis(length, 0),
            Self::LoseRedisWrites => fleet.kill_redis(length, random.u64(1..MOST_LOST_BYTES)),
            Self::LoseRedis => fleet.kill_redis(length, u64::MAX),
            Self::Evict => fleet.evict(target, random.u8(..128)),
            Self::SecondCopy | Self::Zombie | Self::LoseFolderInUse => false,
        }
    }
}

impl Tally {
    pub fn total(&self) -> u64 {
        self.0.values().map(|(hits, _)| hits).sum()
    }

    pub fn is_enough(&self, faults: u64) -> bool {
        self.total() >= faults && self.0.len() == KINDS.len()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{:<44}{:>6}{:>10}{:>24}", "fault", "hits", "at work", "starting or frozen")?;
        for (fault, _, name) in KINDS {
            let (hits, at_work) = self.0.get(&fault).copied().unwrap_or_default();
            writeln!(out, "{name:<44}{hits:>6}{at_work:>10}{:>24}", hits - at_work)?;
        }
        writeln!(out, "{:<44}{:>6}", "in all", self.total())
    }
}
