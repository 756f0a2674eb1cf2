//! What Linux tells of a process by its id. This reaches the children of `stylus run` too.

use std::{fs, io};

use rustix::process::Signal;

/// A process id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pid(pub u32);

impl Pid {
    /// Sends a signal.
    pub fn signal(self, signal: Signal) -> io::Result<()> {
        let pid = rustix::process::Pid::from_raw(self.0.cast_signed()).ok_or(io::ErrorKind::InvalidInput)?;
        Ok(rustix::process::kill_process(pid, signal)?)
    }

    /// False once it has exited, whether or not anyone has collected its status.
    pub fn is_alive(self) -> bool {
        self.status("State").is_some_and(|state| !state.starts_with(['Z', 'X']))
    }

    /// Its living children.
    pub fn children(self) -> Vec<Pid> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid);
        all.filter(|pid| pid.status("PPid") == Some(self.0.to_string()) && pid.is_alive()).collect()
    }

    /// The child whose arguments start with `words`, such as `node hourly --shard 0`.
    pub fn child(self, words: &str) -> Option<Pid> {
        let words = format!("{words} ");
        self.children().into_iter().find(|child| format!("{} ", child.arguments()).starts_with(&words))
    }

    /// Its command line after the program's name, joined by spaces.
    pub fn arguments(self) -> String {
        let line = fs::read_to_string(format!("/proc/{}/cmdline", self.0)).unwrap_or_default();
        line.split_terminator('\0').skip(1).collect::<Vec<_>>().join(" ")
    }

    fn status(self, field: &str) -> Option<String> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0)).ok()?;
        status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
    }
}
