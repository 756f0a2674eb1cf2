//! A range of seeds, on all cores.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::ops::Range;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use parking_lot::Mutex;

use crate::check::Finding;
use crate::fault::Fault;
use crate::run::{self, Setup};

const SHOWN_FINDINGS: usize = 20;

#[derive(Default)]
pub struct Summary {
    seeds: Range<u64>,
    took: Duration,
    /// The sum of the seeds' traces, which does not depend on the order in which they ran.
    trace: u64,
    fired: BTreeMap<Fault, u64>,
    pub findings: BTreeMap<u64, Finding>,
}

pub fn run(seeds: Range<u64>) -> Summary {
    let (began, left) = (Instant::now(), Mutex::new(seeds.clone()));
    let summary = Mutex::new(Summary { seeds, ..Summary::default() });
    let work = || {
        for seed in std::iter::from_fn(|| left.lock().next()) {
            let outcome = run::run(Setup::of(seed));
            let mut summary = summary.lock();
            summary.trace = summary.trace.wrapping_add(outcome.trace);
            summary.findings.extend(outcome.finding.map(|finding| (seed, finding)));
            outcome.fired.into_iter().for_each(|(fault, times)| *summary.fired.entry(fault).or_default() += times);
        }
    };
    // A seed spends more than half of its time waiting for RocksDB's own threads.
    let threads = 4 * thread::available_parallelism().map_or(1, NonZero::get);
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    Summary { took: began.elapsed(), ..summary.into_inner() }
}

impl Summary {
    pub fn never_fired(&self) -> Vec<Fault> {
        Fault::ALL.iter().copied().filter(|fault| !self.fired.contains_key(fault)).collect()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for fault in Fault::ALL {
            writeln!(f, "{:>9} {fault:?}", self.fired.get(fault).unwrap_or(&0))?;
        }
        for (seed, finding) in self.findings.iter().take(SHOWN_FINDINGS) {
            writeln!(f, "make simulate SEEDS={seed}  # {finding}")?;
        }
        let Self { seeds, took, trace, findings, .. } = self;
        write!(f, "seeds {seeds:?}: {} failed, in {took:.1?}; trace {trace:016x}", findings.len())
    }
}
