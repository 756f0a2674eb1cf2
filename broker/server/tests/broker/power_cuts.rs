//! Seeded runs in which the disk stops at any operation, recovery's own included, judged by a naive model.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use stylus_broker::Options;
use stylus_broker::store::{Store, Write};
use stylus_client::protocol::{Commit, PartitionId, Retention, StreamConfig};

use crate::rig::{Rig, append, config, id, produce, step};

/// Every record ever appended, by partition.
type Model = BTreeMap<PartitionId, Vec<String>>;

struct Run {
    random: Rng,
    rig: Rig,
    acknowledged: Model,
    sequence: u64,
    steps: u64,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut rig = Rig::new(Options {
            segment_bytes: random.u64(200..4000),
            wal_bytes: random.u64(500..20_000),
            direct_bytes: random.u64(100..1500),
            ..Options::default()
        });
        let retention = Retention { bytes: Some(3000), ..Retention::default() };
        rig.write(Write::Create(StreamConfig { retention, ..config("in") })).unwrap();
        rig.claim(1);
        let partitions = ["in", "out", "journal"].into_iter().flat_map(|name| (0..4).map(move |at| id(name, at)));
        Self { random, rig, acknowledged: partitions.map(|of| (of, Vec::new())).collect(), sequence: 0, steps: 0 }
    }

    /// A random commit, which is entered in `model`.
    fn commit(&mut self, model: &mut Model) -> Commit {
        let stream = if self.random.bool() { "in" } else { "out" };
        let mut appends = Vec::new();
        for _ in 0..self.random.usize(1..4) {
            let partition = self.random.u32(..4);
            let values = [0; 2].map(|_| format!("{:x}", self.random.u64(..)).repeat(self.random.usize(..25)));
            appends.push(append(stream, partition, &[&values[0], &values[1]]));
            model.get_mut(&id(stream, partition)).unwrap().extend(values);
        }
        if stream == "in" {
            self.sequence += 1;
            return produce(1, self.sequence - 1, appends);
        }
        model.get_mut(&id("journal", 0)).unwrap().push(format!("step {}", self.steps));
        self.steps += 1;
        step(1, self.steps - 1, Vec::new(), appends)
    }

    fn holds(&self, model: &Model) -> bool {
        model.iter().all(|(of, values)| {
            let start = self.rig.extent(of).start.0 as usize;
            assert!(start == 0 || of.stream == "in", "{of} has no retention");
            values.get(start..) == Some(&self.rig.read(of).unwrap())
        })
    }

    /// Ends the process, with or without the power, until a recovery gets through.
    fn restart(&mut self) {
        loop {
            if self.random.bool() {
                self.rig.disk = self.rig.disk.crash(self.random.u64(..));
            }
            self.rig.disk.fail_after(if self.random.bool() { self.random.u64(..12) } else { u64::MAX });
            match Store::open(Arc::new(self.rig.disk.clone()), self.rig.clock.clone(), self.rig.options.clone()) {
                Ok(store) => return self.rig.store = store,
                Err(stylus_broker::Error::Failed { .. }) => {}
                Err(error) => panic!("{error}"),
            }
        }
    }

    /// Writes until the disk fails, recovers, and returns whether the group in doubt had been made.
    fn live_once(&mut self) -> bool {
        self.rig.disk.fail_after(self.random.u64(..80));
        let (group, whole) = loop {
            let mut whole = self.acknowledged.clone();
            let group: Vec<_> = (0..self.random.usize(1..4)).map(|_| Write::Commit(self.commit(&mut whole))).collect();
            let trimmed = if self.random.u8(..4) == 0 { self.rig.store.trim() } else { Ok(()) };
            match trimmed.and_then(|()| self.rig.store.write(group.clone())) {
                Ok(outcomes) => assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}"),
                Err(_) => break (group, whole),
            }
            self.acknowledged = whole;
        };

        self.restart();
        let was_made = self.holds(&whole);
        assert!(was_made || self.holds(&self.acknowledged), "acknowledged records were lost, or a group was split");
        if self.random.bool() {
            self.restart();
            assert_eq!(self.holds(&whole), was_made, "what one recovery showed, the next took back");
        }
        self.rig.disk.repair();
        assert!(self.rig.store.write(group).unwrap().iter().all(Result::is_ok));
        assert!(self.holds(&whole), "sending the group again did not leave it there exactly once");
        self.acknowledged = whole;
        was_made
    }
}

#[test]
fn nothing_acknowledged_is_lost_and_no_commit_is_split() {
    let (mut made, mut lives, mut trimmed) = (0, 0, 0);
    for seed in 0..300 {
        println!("seed {seed}");
        let mut run = Run::new(seed);
        for _ in 0..10 {
            made += usize::from(run.live_once());
            lives += 1;
        }
        trimmed += usize::from(run.rig.extent(&id("in", 0)).start.0 > 0);
        let on_disk: usize = run.rig.segments().iter().map(|name| run.rig.disk.files()[name].len()).sum();
        let known: u64 = run.acknowledged.keys().map(|of| run.rig.extent(of).bytes).sum();
        assert_eq!(on_disk as u64, known, "space has leaked");
    }
    assert!(made > lives / 20 && made < lives * 19 / 20 && trimmed > 100, "too tame: {made} of {lives}, {trimmed}");
}

#[test]
fn a_first_start_can_be_cut_anywhere() {
    for (changes, seed) in (0..8).flat_map(|changes| (0..20).map(move |seed| (changes, seed))) {
        let disk = stylus_broker::disk::Memory::new();
        disk.fail_after(changes);
        let shown = Rig::open(disk.clone(), Options::default()).map(|rig| rig.store.view().log_id());
        let log = Rig::open(disk.crash(seed), Options::default()).unwrap().store.view().log_id();
        assert!(shown.is_err() || shown == Ok(log));
    }
}

/// The mark of the last group is not durable, so recovery cannot tell that it was acknowledged.
#[test]
fn a_power_cut_during_recovery_from_one_spares_the_last_group() {
    for (changes, seed) in (0..12).flat_map(|changes| (0..30).map(move |seed| (changes, seed))) {
        let mut rig = Rig::new(Options::default());
        rig.produce(&["acknowledged"]);
        let disk = rig.disk.crash(seed);
        disk.fail_after(changes);
        drop(Rig::open(disk.clone(), Options::default()));
        let rig = Rig::open(disk.crash(seed + 100), Options::default()).unwrap();
        assert_eq!(rig.read(&id("in", 0)).unwrap(), ["acknowledged"], "after {changes} changes, seed {seed}");
    }
}
