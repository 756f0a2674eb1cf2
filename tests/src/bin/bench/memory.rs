//! The most memory that a set of processes holds at one time, as the sum of their proportional set sizes (Pss), in
//! which a page that several of them share counts once.
//!
//! The kernel finds a Pss by walking every page, which is too slow to do often beside a timed run. But only the pages of
//! files are shared, and those are mostly code, which is loaded early. So they are counted seldom, and the rest often.

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use stylus_tests::Pid;

use crate::Result;

/// A peak that is shorter than this can be missed.
const SAMPLE_EVERY: Duration = Duration::from_millis(10);
/// Finding children reads all of `/proc`. Done at every sample, it would take CPU from the run.
const SAMPLES_PER_SEARCH: u32 = 10;
/// Pages are walked each time the run has doubled in length, and at least this often.
const LONGEST_BETWEEN_WALKS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Memory {
    /// Of all the processes together.
    pub peak_mib: f64,
    /// In the order in which they were started.
    pub processes: Vec<Peak>,
}

/// The most memory that one process had resident, with shared pages counted in full.
pub struct Peak {
    /// Its first argument, such as `broker`.
    pub role: String,
    pub mib: f64,
}

/// Does `work`, and meanwhile watches the processes that `find` lists.
pub fn during<T>(find: impl Fn() -> Vec<Pid> + Send, work: impl FnOnce() -> T) -> Result<(T, Memory)> {
    let ended = AtomicBool::new(false);
    thread::scope(|scope| {
        let sampler = scope.spawn(|| sample(find, &ended));
        let outcome = work();
        ended.store(true, Ordering::Relaxed);
        Ok((outcome, sampler.join().map_err(|_| "the memory sampler panicked")?))
    })
}

fn sample(find: impl Fn() -> Vec<Pid>, ended: &AtomicBool) -> Memory {
    let (start, mut next_walk) = (Instant::now(), Duration::ZERO);
    let (mut family, mut peaks, mut shared_mib, mut peak_mib) = (Vec::new(), BTreeMap::new(), 0.0, 0.0_f64);
    for round in (0..).take_while(|_| !ended.load(Ordering::Relaxed)) {
        if round < 2 || round % SAMPLES_PER_SEARCH == 0 {
            family = find();
        }
        let age = start.elapsed();
        if age >= next_walk {
            let rollups = family.iter().map(|&pid| read(pid, "smaps_rollup"));
            shared_mib = rollups.flat_map(|it| [mib(&it, "Pss_File:"), mib(&it, "Pss_Shmem:")]).flatten().sum();
            next_walk = age + age.min(LONGEST_BETWEEN_WALKS);
        }
        let mut own_mib = 0.0;
        for &pid in &family {
            let status = read(pid, "status");
            own_mib += mib(&status, "RssAnon:").unwrap_or(0.0);
            // The last sample wins, as one from before `exec` would describe the parent.
            if let Some((role, mib)) = pid.arguments().split_whitespace().next().zip(mib(&status, "VmHWM:")) {
                peaks.insert(pid, Peak { role: role.into(), mib });
            }
        }
        peak_mib = peak_mib.max(own_mib + shared_mib);
        thread::sleep(SAMPLE_EVERY);
    }
    Memory { peak_mib, processes: peaks.into_values().collect() }
}

/// Empty once the process has ended.
fn read(pid: Pid, file: &str) -> String {
    fs::read_to_string(format!("/proc/{}/{file}", pid.0)).unwrap_or_default()
}

fn mib(text: &str, field: &str) -> Option<f64> {
    let value = text.lines().find_map(|line| line.strip_prefix(field))?;
    Some(value.trim().strip_suffix(" kB")?.parse::<f64>().ok()? / 1024.0)
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    fn memory_that_is_freed_again_counts_towards_the_peak() {
        let hold = || {
            let held = black_box(vec![1_u8; 200 << 20]);
            thread::sleep(50 * SAMPLE_EVERY);
            drop(held);
            thread::sleep(5 * SAMPLE_EVERY);
        };
        let ((), memory) = during(|| vec![Pid(std::process::id())], hold).unwrap();
        assert!((200.0..300.0).contains(&memory.peak_mib), "{}", memory.peak_mib);
    }
}
