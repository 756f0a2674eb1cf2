//! What all the parts of one run share: its dice, its time, its trace and its first finding.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stylus::Timestamp;
use stylus_client::clock::Clock;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::check::{Finding, Kind};
use crate::fault::{Fault, Sabotage};
use crate::run::Setup;

/// How long faults and traffic last. Many short runs meet more shapes and more starts than a few long ones.
const STORM_MILLIS: &[u64] = &[700, 700, 700, 1000, 1000, 1000, 1500, 3000];
/// The time of day at which a run begins.
const DAWN: Timestamp = Timestamp(1_735_689_600_000_000);
/// Many times what any run needs. A run that spins while time stands still ends here.
const MOST_EVENTS: u64 = 500_000;

pub struct World {
    setup: Setup,
    began: Instant,
    storm: Duration,
    /// How much likelier than usual each fault is. Some are off, as one fault can hide another.
    weights: BTreeMap<Fault, u32>,
    state: Mutex<State>,
    has_finding: Notify,
}

struct State {
    random: fastrand::Rng,
    trace: u64,
    events: u64,
    line: String,
    fired: BTreeMap<Fault, u64>,
    finding: Option<Finding>,
}

impl World {
    pub fn new(setup: Setup) -> Arc<Self> {
        let mut random = fastrand::Rng::with_seed(setup.seed);
        let weights = Fault::ALL.iter().map(|&fault| (fault, [0, 1, 1, 3][random.usize(..4)])).collect();
        let storm = Duration::from_millis(STORM_MILLIS[random.usize(..STORM_MILLIS.len())]);
        let state = State { random, trace: 0, events: 0, line: String::new(), fired: BTreeMap::new(), finding: None };
        Arc::new(Self {
            setup,
            began: Instant::now(),
            storm,
            weights,
            state: Mutex::new(state),
            has_finding: Notify::new(),
        })
    }

    pub fn draw(&self, range: RangeInclusive<u64>) -> u64 {
        self.state.lock().random.u64(range)
    }

    pub fn one_in(&self, times: u64) -> bool {
        self.draw(1..=times) == 1
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.draw(0..=choices.len() as u64 - 1) as usize]
    }

    pub fn millis(&self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.draw(range))
    }

    pub async fn pause(&self, millis: RangeInclusive<u64>) {
        let span = self.millis(millis);
        if !span.is_zero() {
            sleep(span).await;
        }
    }

    pub fn is_stormy(&self) -> bool {
        self.began.elapsed() < self.storm
    }

    /// At most one of `faults`, each at its usual chance in a thousand times its weight. None after the storm.
    pub fn roll(&self, faults: &[(Fault, u32)]) -> Option<Fault> {
        let (mut bound, rolled) = (0, self.draw(0..=999));
        let is_hit = |(fault, chance): &&(Fault, u32)| {
            bound += u64::from(chance * self.weights[fault]);
            rolled < bound
        };
        faults.iter().find(is_hit).map(|(fault, _)| *fault).filter(|_| self.is_stormy())
    }

    /// Rolls for `faults` about every 50 ms, until one comes up.
    pub async fn next_fault(&self, faults: &[(Fault, u32)]) -> Fault {
        while self.is_stormy() {
            self.pause(1..=100).await;
            if let Some(fault) = self.roll(faults) {
                return fault;
            }
        }
        std::future::pending().await
    }

    pub fn fire(&self, fault: Fault, place: &str) {
        *self.state.lock().fired.entry(fault).or_default() += 1;
        self.note(format_args!("{place}: {fault:?}"));
    }

    pub fn is_sabotaged(&self, sabotage: Sabotage) -> bool {
        self.setup.sabotage == Some(sabotage)
    }

    /// Adds an event to the trace. It must hold no path of this machine, and nothing made from RocksDB's bytes.
    pub fn note(&self, event: fmt::Arguments<'_>) {
        let mut line = std::mem::take(&mut self.state.lock().line);
        line.clear();
        line.write_fmt(event).unwrap();
        self.note_bytes(line.as_bytes(), || line.clone());
        self.state.lock().line = line;
    }

    /// The same for raw bytes, which are described only if the trace is printed.
    pub fn note_bytes(&self, bytes: &[u8], describe: impl FnOnce() -> String) {
        let now = self.began.elapsed();
        if self.setup.prints {
            println!("{:8.3} {}", now.as_secs_f64(), describe());
        }
        let mut state = self.state.lock();
        state.trace = xxh3_64_with_seed(bytes, state.trace.wrapping_add(now.as_millis() as u64));
        state.events += 1;
        if state.events == MOST_EVENTS {
            drop(state);
            self.report(Kind::Stuck.because("the run never comes to rest"));
        }
    }

    /// Ends the run. Only the first finding is kept, as the rest follow from it.
    pub fn report(&self, finding: Finding) {
        self.state.lock().finding.get_or_insert(finding);
        self.has_finding.notify_one();
    }

    /// Runs a task whose error is a finding.
    pub fn spawn(self: &Arc<Self>, task: impl Future<Output = Result<(), Finding>> + Send + 'static) {
        let world = self.clone();
        tokio::spawn(async move { task.await.map_err(|finding| world.report(finding)) });
    }

    pub async fn has_finding(&self) {
        self.has_finding.notified().await;
    }

    pub fn finding(&self) -> Option<Finding> {
        self.state.lock().finding.clone()
    }

    /// The hash of every event so far, with its time.
    pub fn trace(&self) -> u64 {
        self.state.lock().trace
    }

    pub fn fired(&self) -> BTreeMap<Fault, u64> {
        self.state.lock().fired.clone()
    }

    pub fn now(&self) -> Timestamp {
        DAWN.plus(self.began.elapsed())
    }

    /// A clock for a new process, up to 100 ms off.
    pub fn clock(&self) -> Arc<dyn Clock> {
        let dawn = DAWN.minus(Duration::from_millis(100)).plus(self.millis(0..=200));
        Arc::new(Skewed { began: self.began, dawn })
    }
}

struct Skewed {
    began: Instant,
    dawn: Timestamp,
}

impl Clock for Skewed {
    fn now(&self) -> Timestamp {
        self.dawn.plus(self.began.elapsed())
    }
}
