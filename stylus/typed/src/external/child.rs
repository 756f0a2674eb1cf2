//! A child process whose messages go to the log, and that is not left behind.

use std::io::{self, BufRead, BufReader, PipeWriter, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

/// A longer line is logged in parts.
const LINE_BYTES: u64 = 8 << 10;
const LAST_WORDS_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Child {
    pub(super) process: std::process::Child,
    last_line: mpsc::Receiver<String>,
    /// Its status has been collected, after which its id may be another's.
    is_collected: bool,
}

impl Child {
    /// `connect` gives the command its standard input and output. It is handed the log, which standard error is.
    pub(super) fn spawn(mut command: Command, connect: impl FnOnce(&mut Command, PipeWriter)) -> io::Result<Self> {
        let (log, to_log) = io::pipe()?;
        let (tell, last_line) = mpsc::channel();
        connect(command.stderr(to_log.try_clone()?), to_log);
        for (name, value) in std::env::vars_os() {
            if stylus::secrets::is_withheld(&name.to_string_lossy(), &value.to_string_lossy()) {
                command.env_remove(name);
            }
        }
        // In a group of its own, it hears no Ctrl-C before the shard's last step, and its own children die with it.
        let child = Self { process: command.process_group(0).spawn()?, last_line, is_collected: false };
        thread::Builder::new().spawn(move || tell.send(copy_to_log(log)))?;
        Ok(child)
    }

    /// None if it is still running at `deadline`. If it has failed, what it started is killed.
    pub(super) fn wait_until(&mut self, deadline: Instant) -> Option<ExitStatus> {
        let (id, mut pause) = (Pid::from_child(&self.process), Duration::from_micros(100));
        let ending = loop {
            match waitid(WaitId::Pid(id), WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT) {
                Ok(None) if Instant::now() < deadline => thread::sleep(pause),
                outcome => break outcome.ok().flatten()?,
            }
            pause = (pause * 2).min(Duration::from_millis(20));
        };
        if ending.exit_status() != Some(0) {
            let _ = kill_process_group(id, Signal::KILL);
        }
        self.is_collected = true;
        self.process.wait().ok()
    }

    /// How it ended, with the last line that it logged.
    pub(super) fn ending(&self, status: ExitStatus) -> String {
        match self.last_line.recv_timeout(LAST_WORDS_WAIT) {
            Ok(line) if !line.is_empty() => format!("ended ({status}): {line}"),
            _ => format!("ended ({status})"),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.is_collected {
            let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
            // It may have left the group.
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }
}

fn copy_to_log(from: impl Read) -> String {
    let (mut from, mut line, mut last) = (BufReader::new(from), Vec::new(), String::new());
    while from.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|bytes| bytes > 0) {
        if !line.trim_ascii().is_empty() {
            last = String::from_utf8_lossy(line.trim_ascii_end()).into_owned();
            tracing::info!("{last}");
        }
        line.clear();
    }
    last
}
