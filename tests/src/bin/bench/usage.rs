//! The time, CPU and memory that a command and its children take, from Linux's `/proc`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use stylus_tests::Pid;

use crate::Result;

/// A process's peak is gone when it exits, so growth in its last moments is missed by up to this.
const SAMPLE_EVERY: Duration = Duration::from_millis(10);
/// Finding children reads all of `/proc`. Done at every sample, it would take CPU from the run.
const SAMPLES_PER_SEARCH: u32 = 10;
/// The unit of times in `/proc`, whatever the kernel's own tick.
const TICKS_PER_SECOND: f64 = 100.0;
const MIB: f64 = (1 << 20) as f64;

pub struct Usage {
    pub seconds: f64,
    pub cpu_seconds: f64,
    /// The command first, then its children.
    pub processes: Vec<Peak>,
}

/// The most memory that one process had resident.
pub struct Peak {
    /// Its first argument, such as `broker`.
    pub role: String,
    pub mib: f64,
}

impl Peak {
    /// None once the process has ended.
    pub fn of(role: &str, pid: Pid) -> Option<Self> {
        Some(Self { role: role.into(), mib: pid.peak_memory_bytes()? as f64 / MIB })
    }
}

impl Usage {
    /// An upper bound: the peaks need not coincide, and shared code counts once for each process.
    pub fn memory_mib(&self) -> f64 {
        self.processes.iter().map(|peak| peak.mib).sum()
    }
}

/// Runs `command` to its end, with its log in `folder`. Returns what it took and its standard output.
pub fn measure(command: &mut Command, folder: &Path) -> Result<(Usage, String)> {
    let log = folder.join("last-run.log");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(&log)?);
    // Otherwise the run would wait for the disk to take what was written before it.
    rustix::fs::syncfs(File::open(folder)?)?;

    let cpu_before = children_cpu_seconds()?;
    let start = Instant::now();
    let child = command.spawn()?;
    let (root, ended) = (Pid(child.id()), AtomicBool::new(false));
    let (output, seconds, processes) = thread::scope(|scope| {
        let sampler = scope.spawn(|| sample(root, &ended));
        let output = child.wait_with_output();
        let seconds = start.elapsed().as_secs_f64();
        ended.store(true, Ordering::Relaxed);
        (output, seconds, sampler.join())
    });
    let (output, processes) = (output?, processes.map_err(|_| "the memory sampler panicked")?);
    if !output.status.success() {
        return Err(format!("{command:?} failed, {}:\n{}", output.status, fs::read_to_string(log)?).into());
    }
    let usage = Usage { seconds, cpu_seconds: children_cpu_seconds()? - cpu_before, processes };
    Ok((usage, String::from_utf8(output.stdout)?))
}

fn sample(root: Pid, ended: &AtomicBool) -> Vec<Peak> {
    let mut peaks = BTreeMap::new();
    let mut family = vec![root];
    for round in (0..).take_while(|_| !ended.load(Ordering::Relaxed)) {
        if round % SAMPLES_PER_SEARCH == 1 {
            family = root.children();
            family.push(root);
        }
        for &pid in &family {
            // The last sample wins, as one from before `exec` would describe the parent.
            if let Some(peak) = pid.arguments().split_whitespace().next().and_then(|role| Peak::of(role, pid)) {
                peaks.insert((pid != root, pid), peak);
            }
        }
        thread::sleep(SAMPLE_EVERY);
    }
    peaks.into_values().collect()
}

/// User and system time of our finished children, and of those that they in turn waited for.
fn children_cpu_seconds() -> Result<f64> {
    seconds_in_stat("self", 16)
}

/// User and system time of a running process.
pub fn cpu_seconds(pid: Pid) -> Result<f64> {
    seconds_in_stat(&pid.0.to_string(), 14)
}

/// The sum of the field `first`, counted from 1, and the next.
fn seconds_in_stat(process: &str, first: usize) -> Result<f64> {
    let path = format!("/proc/{process}/stat");
    let stat = fs::read_to_string(&path).map_err(|error| format!("cannot read {path}: {error}"))?;
    // Field 2 is a name in brackets, which may hold spaces.
    let (_, fields) = stat.rsplit_once(')').ok_or_else(|| format!("cannot parse {path}"))?;
    let ticks = fields.split_whitespace().skip(first - 3).take(2).map(|field| Ok(field.parse::<f64>()?));
    Ok(ticks.sum::<Result<f64>>()? / TICKS_PER_SECOND)
}
