//! Runs a property's cases: appends in random batches, crashes shards meanwhile, and compares at each drain.
//! With an even seed, nodes are also rescaled in mid-stream.
//!
//! A seed fixes the pipeline, the records and the crashes. Where steps end also depends on the broker's threads.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use super::case::Case;
use super::rig::{self, Loss, Rig, Tuning};
use super::traffic::Traffic;
use super::{compare, pick};
use crate::model::{Record, SECOND};

const SEEDS: u64 = 4;
/// In one trial.
const RESCALES: usize = 3;
/// Seeds that run at once, as each spends much of its time waiting for the disk.
const THREADS: usize = 4;

pub fn check(draw: impl Fn(&mut Rng) -> Case + Sync) {
    check_seeds(seeds(1), draw);
}

/// With so many keys open at once that their results take several steps to emit. It is slow, so it gets few seeds.
pub fn check_crowded(draw: impl Fn(&mut Rng) -> Case + Sync) {
    check_seeds(seeds(SEEDS), |rng| {
        let mut case = draw(rng);
        case.traffic = Traffic { records: 40_000, keys: 30_000, hot_share: 0.0, ticks: 100, rounds: 1, ..case.traffic };
        case.traffic.sources.iter_mut().for_each(|source| source.lateness = 40 * SECOND);
        case
    });
}

fn check_seeds(seeds: Range<u64>, draw: impl Fn(&mut Rng) -> Case + Sync) {
    let due = AtomicUsize::new(0);
    // Mixed into the seed, or every property would draw the same first choices.
    let name = thread::current().name().unwrap_or_default().to_owned();
    let try_seed = |seed| {
        let mut rng =
            Rng::with_seed(name.bytes().fold(seed, |seed, byte| Rng::with_seed(seed ^ u64::from(byte)).u64(..)));
        let case = draw(&mut rng);
        let (file, log, tuning) = (case.file(), case.traffic.generate(&mut rng), tuning(&mut rng));
        let _note = OnFailure(format!("{file}{tuning:?}\n{:?}\nRepeat it with STYLUS_SEED={seed}", case.traffic));
        let rescales = if seed % 2 == 0 { RESCALES } else { 0 };
        let trial = async |rig: &mut Rig| Trial { rig, rng, case: &case, rescales }.run(&log).await;
        due.fetch_add(rig::run(&file, tuning, trial), Relaxed);
    };
    thread::scope(|scope| {
        for first in 0..THREADS {
            let share = seeds.clone().skip(first).step_by(THREADS);
            scope.spawn(|| share.for_each(&try_seed));
        }
    });
    assert!(
        due.into_inner() > 0 || seeds.count() < SEEDS as usize,
        "no case had a result that was due before its drain"
    );
}

/// One in `every` of the number asked for.
fn seeds(every: u64) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    number("STYLUS_SEED")
        .map_or_else(|| 0..number("STYLUS_SEEDS").unwrap_or(SEEDS).div_ceil(every), |seed| seed..seed + 1)
}

fn tuning(rng: &mut Rng) -> Tuning {
    Tuning {
        // The smallest has steps of one batch, and flushes and spills at nearly every one.
        budget_bytes: pick(rng, &[8 << 10, 8 << 10, 64 << 10, 1 << 20, 256 << 20]),
        checkpoint_every: Duration::from_millis(pick(rng, &[2, 10, 10, 86_400_000])),
        upload_every: Duration::from_millis(pick(rng, &[5, 86_400_000])),
    }
}

struct OnFailure(String);

impl Drop for OnFailure {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.0);
        }
    }
}

struct Trial<'a> {
    rig: &'a mut Rig,
    rng: Rng,
    case: &'a Case,
    /// Still to come.
    rescales: usize,
}

impl Trial<'_> {
    /// Returns the number of results that had to come out with no drain.
    async fn run(mut self, log: &[Record]) -> usize {
        for (partition, record) in &self.case.table {
            self.rig.append("t", *partition, [record]).await;
        }
        let (mut end, mut due) = (0, 0);
        for round in log.chunk_by(|a, b| a.round == b.round) {
            end += round.len();
            let answers: BTreeMap<_, _> = (self.case.model)(&log[..end]).into_iter().collect();
            self.append(round).await;
            // Otherwise the drain's mark meets shards that are still behind.
            if self.rng.u8(..4) > 0 {
                self.rig.settle().await;
                for (node, answer) in &answers {
                    due += compare::so_far(self.rig, node, answer, self.case.traffic.watermark(&log[..end])).await;
                }
            }
            let drain = self.rig.mark_drain().await;
            self.disturb().await;
            self.perhaps_rescale(3).await;
            self.rig.finish_drain(drain).await;
            if self.rng.bool() {
                self.restart_all().await;
            }
            for (node, answer) in &answers {
                compare::all_results(self.rig, node, answer).await;
            }
            for (node, _) in self.rig.shards().iter().filter(|(_, number)| *number == 0) {
                compare::all_rejects(self.rig, node, answers.get(node.as_str()).map_or(&[], |it| &it.late)).await;
            }
        }
        due
    }

    /// Keeps the order within each partition, and lets one partition run far ahead of another.
    async fn append(&mut self, records: &[Record]) {
        let mut waiting = BTreeMap::<_, Vec<_>>::new();
        for record in records {
            waiting.entry((record.stream, record.partition)).or_default().push(record.json());
        }
        let mut waiting: Vec<_> = waiting.into_iter().collect();
        let largest = (records.len() / pick(&mut self.rng, &[3, 8, 20])).max(1);
        let batches = 2 * records.len() / (largest + 1);
        let (is_backlog, is_fair) = (self.rng.u8(..4) == 0, self.rng.u8(..4) > 0);
        while !waiting.is_empty() {
            let index = if is_fair { self.rng.usize(..waiting.len()) } else { 0 };
            let ((stream, partition), rest) = &mut waiting[index];
            let size = self.rng.usize(1..=largest).min(rest.len());
            self.rig.append(stream, *partition, rest.drain(..size)).await;
            waiting.retain(|(_, rest)| !rest.is_empty());
            if !is_backlog {
                self.rig.start();
                if self.rng.usize(..batches) < 4 {
                    self.disturb().await;
                }
            }
            self.perhaps_rescale(batches.div_ceil(2)).await;
        }
        self.disturb().await;
        self.perhaps_rescale(if self.rescales == RESCALES { 1 } else { 3 }).await;
    }

    /// One time in `odds`, gives a node other shards while its old ones are at work.
    async fn perhaps_rescale(&mut self, odds: usize) {
        if self.rescales == 0 || self.rng.usize(..odds.max(1)) > 0 {
            return;
        }
        self.rescales -= 1;
        self.disturb().await;
        let (node, _) = pick(&mut self.rng, &self.rig.shards());
        let old = self.rig.shards().iter().filter(|(name, _)| *name == node).count() as u32;
        let mut shards = (old + self.rng.u32(..3)) % 4 + 1;
        // Each is cut short somewhere, and may be followed by one to yet another number.
        for _ in 0..self.rng.usize(..3) {
            self.rig.rescale(&node, shards, Some(self.rng.usize(1..150))).await;
            self.rig.crash(&(node.clone(), self.rng.u32(..4)), pick(&mut self.rng, &[Loss::Process, Loss::Disk])).await;
            shards = if self.rng.u8(..4) == 0 { self.rng.u32(1..=4) } else { shards };
        }
        self.rig.rescale(&node, shards, None).await;
    }

    /// Lets a shard get a little further, perhaps to a checkpoint in the midst of its work, and perhaps crashes it.
    async fn disturb(&mut self) {
        self.rig.start();
        let shard = pick(&mut self.rng, &self.rig.shards());
        self.rig.run_steps(&shard, self.rng.u64(0..6)).await;
        if self.rng.bool() {
            tokio::time::advance(Duration::from_millis(10)).await;
            self.rig.run_steps(&shard, self.rng.u64(0..6)).await;
        }
        if self.rng.bool() {
            self.rig.crash(&shard, pick(&mut self.rng, &[Loss::Process, Loss::Process, Loss::Disk])).await;
        }
    }

    async fn restart_all(&mut self) {
        for shard in self.rig.shards() {
            self.rig.crash(&shard, pick(&mut self.rng, &[Loss::Process, Loss::Disk, Loss::DiskAndStore])).await;
        }
        self.rig.settle().await;
    }
}
