//! The time, CPU and memory that a command and its children take, from Linux's `/proc`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use stylus_tests::Pid;

use crate::Result;
use crate::memory::{self, Memory};

/// The unit of times in `/proc`, whatever the kernel's own tick.
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Usage {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub memory: Memory,
}

/// Runs `command` to its end, with its log in `folder`. Returns what it took and its standard output.
pub fn measure(command: &mut Command, folder: &Path) -> Result<(Usage, String)> {
    let log = folder.join("last-run.log");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(&log)?);
    flush_disk(folder)?;

    let cpu_before = children_cpu_seconds()?;
    let start = Instant::now();
    let child = command.spawn()?;
    let root = Pid(child.id());
    let family = || root.children().into_iter().chain([root]).collect();
    let ((output, seconds), memory) =
        memory::during(family, || (child.wait_with_output(), start.elapsed().as_secs_f64()))?;
    let output = output?;
    if !output.status.success() {
        return Err(format!("{command:?} failed, {}:\n{}", output.status, fs::read_to_string(log)?).into());
    }
    let usage = Usage { seconds, cpu_seconds: children_cpu_seconds()? - cpu_before, memory };
    Ok((usage, String::from_utf8(output.stdout)?))
}

/// What `command`, its children and a `server` take between its printing `start` and `stop`.
pub fn measure_marked(command: &mut Command, server: Pid, folder: &Path) -> Result<Usage> {
    let log = folder.join("last-run.log");
    flush_disk(folder)?;
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(&log)?).spawn()?;
    let mut lines = BufReader::new(child.stdout.take().ok_or("the peer has no output")?).lines();
    let mut says = |word: &str| lines.by_ref().map_while(|line| line.ok()).any(|line| line == word);
    let mut timed = None;
    if says("start") {
        let (began, root) = (Instant::now(), Pid(child.id()));
        let processes: Vec<_> = root.children().into_iter().chain([root, server]).collect();
        let cpu = || processes.iter().copied().map(cpu_seconds).sum::<Result<f64>>();
        let cpu_before = cpu()?;
        let until_stop = || says("stop").then(|| (began.elapsed().as_secs_f64(), cpu()));
        if let (Some((seconds, cpu)), memory) = memory::during(|| processes.clone(), until_stop)? {
            timed = Some(Usage { seconds, cpu_seconds: cpu? - cpu_before, memory });
        }
    }
    let status = child.wait()?;
    match timed.filter(|_| status.success()) {
        Some(usage) => Ok(usage),
        None => Err(format!("{command:?} failed, {status}:\n{}", fs::read_to_string(log)?).into()),
    }
}

/// Keeps a run from waiting for the disk to take what was written before it.
pub fn flush_disk(folder: &Path) -> io::Result<()> {
    Ok(rustix::fs::syncfs(File::open(folder)?)?)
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
