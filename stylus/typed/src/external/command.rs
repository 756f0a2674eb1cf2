//! Pipes records through any program, as JSON Lines.
//!
//! Only its exit shows that a program has written all that it will for its input, as most buffer their output. So
//! each batch gets a run of its own. A batch that fails is halved until the records at fault stand alone.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use stylus::Timestamp;
use stylus::budget::StepLimit;
use stylus::reject::Reason;
use stylus::state::State;

use super::child::Child;
use super::{ANSWER_BYTES, Batch, DEATHS};
use crate::engine::results::{Cause, Results};
use crate::engine::{Arrival, Host, Operator, Parcel, attempt};
use crate::error::Kind;
use crate::plan::Spec;
use crate::{Error, Result};

/// `EX_TEMPFAIL` in `sysexits.h`.
const OUTAGE_STATUS: i32 = 75;

/// A node's `command`.
#[derive(Clone, Debug)]
pub struct Command {
    /// A path, or a name on the `PATH`.
    pub program: PathBuf,
    /// Passed as they are, with no shell.
    pub arguments: Vec<String>,
    /// Where it runs.
    pub folder: PathBuf,
    /// The longest that one run may take.
    pub timeout: Duration,
    /// The input of one run.
    pub batch: Batch,
}

struct Pipe {
    command: Command,
    results: Results,
}

pub(crate) fn operator(command: Command, spec: &Spec) -> Box<dyn Operator> {
    Box::new(Pipe { command, results: Results::new(spec) })
}

impl Command {
    /// What the program writes for `batch`.
    fn run(&self, batch: &[Arrival<'_>]) -> Result<Vec<u8>> {
        let (name, deadline) = (self.program.display(), Instant::now() + self.timeout);
        let input = batch.iter().flat_map(|arrival| [arrival.record, b"\n"]).collect::<Vec<_>>().concat();
        let (mut child, output) =
            self.start(input).map_err(|cause| Error::fatal(format!("cannot run `{name}`: {cause}")))?;
        let timeout = humantime::format_duration(self.timeout);
        let overdue = || Error::reject(format!("`{name}` did not end within the `timeout` of {timeout}"));
        let output = output.recv_timeout(self.timeout).map_err(|_| overdue())?;
        let output = output.map_err(|cause| Error::fatal(format!("cannot read from `{name}`: {cause}")))?;
        if output.len() as u64 > ANSWER_BYTES {
            return Err(Error::reject(format!("`{name}` wrote more than {} MiB", ANSWER_BYTES >> 20)));
        }
        match child.wait_until(deadline).ok_or_else(overdue)? {
            status if status.success() => Ok(output),
            status if status.code() == Some(OUTAGE_STATUS) => {
                Err(Error::outage(format!("`{name}` {}", child.ending(status))))
            }
            status => Err(Error::reject(format!("`{name}` {}", child.ending(status)))),
        }
    }

    fn start(&self, input: Vec<u8>) -> io::Result<(Child, mpsc::Receiver<io::Result<Vec<u8>>>)> {
        let mut command = std::process::Command::new(&self.program);
        command.args(&self.arguments).current_dir(&self.folder);
        let mut child = Child::spawn(command, |command, _| _ = command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        let pipes = child.process.stdin.take().zip(child.process.stdout.take());
        let (mut stdin, stdout) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        // A program need not read all of its input.
        thread::Builder::new().spawn(move || stdin.write_all(&input))?;
        let (tell, output) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            let mut bytes = Vec::new();
            let read = stdout.take(ANSWER_BYTES + 1).read_to_end(&mut bytes);
            tell.send(read.map(|_| bytes))
        })?;
        Ok((child, output))
    }

    /// A program that fails with no input would have every record rejected.
    fn check(&self) -> Result<(), String> {
        match self.run(&[]) {
            Err(error) if error.kind == Kind::Reject => Err(format!("given no records, {error}")),
            Err(error) if error.kind == Kind::Fatal => Err(error.to_string()),
            _ => Ok(()),
        }
    }
}

impl Pipe {
    fn pipe(&mut self, batch: &[Arrival<'_>], host: &mut dyn Host) -> stylus::Result<()> {
        let mut outcome = attempt(host, || self.command.run(batch))?;
        for _ in 1..DEATHS {
            if outcome.is_err() && batch.len() == 1 {
                outcome = attempt(host, || self.command.run(batch))?;
            }
        }
        match (outcome, batch) {
            (Ok(output), _) => self.emit(&output, batch, host),
            (Err(detail), [alone]) => {
                self.command.check().map_err(stylus::Error::Failed)?;
                host.reject(alone.row, Reason::Error, detail);
                Ok(())
            }
            (Err(_), _) => batch.chunks(batch.len().div_ceil(2)).try_for_each(|half| self.pipe(half, host)),
        }
    }

    /// Junk can be far more lines than the batch has records. Past that number, they make one reject together.
    fn emit(&mut self, output: &[u8], batch: &[Arrival<'_>], host: &mut dyn Host) -> stylus::Result<()> {
        let earliest = batch.iter().map(|arrival| arrival.time).min().unwrap_or(Timestamp::MIN);
        let (mut junk, mut rest, mut last_detail) = (0, Vec::<u8>::new(), String::new());
        for line in output.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty()) {
            let (_, failure) = self.results.call(Cause::at(earliest), host, |it| it.add_text("", line))?;
            let Some(mut detail) = failure else { continue };
            if line.trim_ascii() == b"{" {
                detail += "; print each on one line, as `jq -c` does";
            }
            junk += 1;
            if junk <= batch.len() {
                host.reject_held(&String::from_utf8_lossy(line), &detail);
            } else {
                rest.extend(line.iter().chain(b"\n"));
                last_detail = detail;
            }
        }
        if !rest.is_empty() {
            let detail = format!("{} more lines; of the last: {last_detail}", junk - batch.len());
            host.reject_held(&String::from_utf8_lossy(&rest), &detail);
        }
        Ok(())
    }
}

impl Operator for Pipe {
    fn take(&mut self, all: &[Arrival<'_>], _: &mut Vec<Parcel>, host: &mut dyn Host) -> stylus::Result<()> {
        self.command.batch.cut(all).into_iter().try_for_each(|batch| self.pipe(batch, host))
    }

    fn restore(&mut self, _: &State) -> stylus::Result<()> {
        self.command.check().map_err(stylus::Error::Refused)
    }

    fn commits_every(&self) -> Option<StepLimit> {
        Some(StepLimit { records: self.command.batch.records, bytes: self.command.batch.bytes })
    }
}
