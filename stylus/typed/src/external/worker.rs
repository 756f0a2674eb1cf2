//! The interpreter that runs a script, and the lines of JSON that pass to and from it over a socket. The other
//! side is `stylus/python/stylus/_worker.py`, which describes them.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use stylus::Timestamp;

use super::child::Child;
use super::{ANSWER_BYTES, Python};
use crate::engine::CALL_FUEL;
use crate::engine::entry::ENTRY_BYTES;
use crate::engine::results::CALL_BYTES;
use crate::plan::Spec;
use crate::{Error, Result};

/// The package comes with the binary, so the two always agree and nothing has to be installed.
const PACKAGE: &str = include_str!("../../../python/stylus/__init__.py");
const WORKER: &str = include_str!("../../../python/stylus/_worker.py");
/// The folder leaves the path until the script is loaded, or a `select.py` there would replace Python's own.
const BOOTSTRAP: &str = "import sys; sys.path[:] = filter(None, sys.path); \
    import json; hello = json.loads(sys.stdin.buffer.readline()); exec(hello['worker'])";
/// A script may load a large model.
const START_TIMEOUT: Duration = Duration::from_secs(300);
/// From closing its socket to exiting.
const EXIT_WAIT: Duration = Duration::from_secs(2);
const READ_BYTES: usize = 256 << 10;

pub(super) struct Worker {
    script: Python,
    hello: String,
    running: Option<Running>,
}

struct Running {
    socket: BufReader<UnixStream>,
    child: Child,
}

/// One key in a reply: its state as JSON, its timers, and the time of its latest call.
pub(super) type KeyState = (Option<String>, Vec<Timestamp>, Timestamp);

/// A call that emitted or failed: its event, the timer if it was for one, its error, and each result after the name
/// of its output.
pub(super) type Call = (usize, Option<Timestamp>, Option<String>, Vec<String>);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Reply {
    /// Nothing else counts. For a single call it tells of an outage.
    pub(super) abandoned: Option<String>,
    pub(super) done: usize,
    pub(super) fuel: i64,
    pub(super) calls: Vec<Call>,
    pub(super) keys: Vec<KeyState>,
}

impl Worker {
    pub(super) fn new(script: Python, spec: &Spec) -> Self {
        let hello = json!({
            "worker": WORKER, "package": PACKAGE, "path": script.path.to_string_lossy(), "source": script.source,
            "params": script.params, "keyed": !script.key_by.is_empty(),
            "inputs": spec.inputs.iter().map(|input| &input.name).collect::<Vec<_>>(),
            // Half, so that what the worker lets through is never too large here.
            "state_bytes": ENTRY_BYTES / 2, "call_bytes": CALL_BYTES, "call_fuel": CALL_FUEL,
        });
        Self { script, hello: format!("{hello}\n"), running: None }
    }

    pub(super) fn start(&mut self) -> Result<(), String> {
        let (path, interpreter) = (self.script.path.display(), self.script.interpreter.display());
        let mut running = self.spawn().map_err(|cause| {
            format!("cannot run `{interpreter}` for {path}: {cause}; `interpreter` chooses another Python")
        })?;
        match running.ask::<Option<String>>(self.hello.as_bytes(), START_TIMEOUT.max(self.script.timeout)) {
            Ok(None) => self.running = Some(running),
            Ok(Some(error)) => return Err(format!("cannot load {path}: {error}")),
            Err(what) => return Err(format!("cannot load {path}: `{interpreter}` {what}")),
        }
        Ok(())
    }

    fn spawn(&self) -> io::Result<Running> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(&self.script.interpreter);
        // With a fixed seed, a set has the same order when a step is repeated.
        command.args(["-u", "-c", BOOTSTRAP]).env("PYTHONHASHSEED", "0").current_dir(&self.script.folder);
        let child = Child::spawn(command, |command, log| _ = command.stdin(OwnedFd::from(theirs)).stdout(log))?;
        Ok(Running { socket: BufReader::with_capacity(READ_BYTES, ours), child })
    }

    /// The inner error says how the worker was lost. The next request starts another.
    pub(super) fn ask(&mut self, request: &[u8]) -> Result<Result<Reply, String>> {
        if self.running.is_none() {
            self.start().map_err(Error::fatal)?;
        }
        let mut running = self.running.take().ok_or_else(|| Error::fatal("Python is not running"))?;
        let reply = running.ask(request, self.script.timeout).map_err(|what| format!("Python {what}"));
        match &reply {
            Ok(_) => self.running = Some(running),
            Err(what) => tracing::warn!("{what}; restarting it"),
        }
        Ok(reply)
    }
}

impl Running {
    /// The error completes a sentence about the worker.
    fn ask<T: DeserializeOwned>(&mut self, request: &[u8], timeout: Duration) -> Result<T, String> {
        match self.exchange(request, timeout) {
            Ok(line) if line.ends_with(b"\n") => {
                serde_json::from_slice(&line).map_err(|cause| format!("gave an answer that cannot be read: {cause}"))
            }
            Ok(line) if line.len() as u64 >= ANSWER_BYTES => Err(format!("answered with over {ANSWER_BYTES} bytes")),
            Err(cause) if matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut) => {
                Err(format!("did not answer within the `timeout` of {}", humantime::format_duration(timeout)))
            }
            _ => Err(match self.child.wait_until(Instant::now() + EXIT_WAIT) {
                Some(status) => self.child.ending(status),
                None => "closed its connection".into(),
            }),
        }
    }

    fn exchange(&mut self, request: &[u8], timeout: Duration) -> io::Result<Vec<u8>> {
        let socket = self.socket.get_mut();
        socket.set_write_timeout(Some(timeout))?;
        socket.set_read_timeout(Some(timeout))?;
        socket.write_all(request)?;
        // It sends a space now and then between calls, so the time-out is for one call and not for the batch.
        let mut line = Vec::new();
        self.socket.by_ref().take(ANSWER_BYTES).read_until(b'\n', &mut line)?;
        Ok(line)
    }
}
