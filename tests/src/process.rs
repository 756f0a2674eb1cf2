//! A process that cannot be left behind, and that shows its log when its owner panics.

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};

use rustix::process::Signal;
use tempfile::NamedTempFile;

use crate::{Pid, wait};

/// A running command. Dropping it is `kill -9`.
pub struct Process {
    child: Child,
    arguments: String,
    // Files, as a pipe that nobody reads would block the process.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// What a command left when it ended.
#[derive(Clone, Debug)]
pub struct Finished {
    /// The exit status; none if a signal ended it.
    pub code: Option<i32>,
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub log: String,
}

impl Process {
    /// Starts `command`. Its standard input stays open until [`finish`](Self::finish).
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let (stdout, stderr) = (NamedTempFile::new()?, NamedTempFile::new()?);
        let arguments = command.get_args().map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let child = command.stdin(Stdio::piped()).stdout(stdout.reopen()?).stderr(stderr.reopen()?).spawn()?;
        Ok(Self { child, arguments, stdout, stderr })
    }

    /// Its id.
    pub fn pid(&self) -> Pid {
        Pid(self.child.id())
    }

    /// Whether it has yet to exit.
    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        read(self.stdout.path())
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        read(self.stderr.path())
    }

    /// Writes to its standard input.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(bytes)
    }

    /// Takes its standard input, for another thread to write.
    pub fn take_stdin(&mut self) -> Option<ChildStdin> {
        self.child.stdin.take()
    }

    /// Waits for the address on which it serves as a broker.
    pub fn broker_address(&self) -> io::Result<String> {
        self.logged_after("listening on ")
    }

    /// Waits for the address on which it serves HTTP.
    pub fn http_address(&self) -> io::Result<String> {
        self.logged_after("serving HTTP on ")
    }

    /// Waits until the log has `words`, and returns the word after them.
    pub fn logged_after(&self, words: &str) -> io::Result<String> {
        let found = wait::until_some(&format!("`{}` to log {words:?}", self.arguments), || {
            let is_alive = self.pid().is_alive();
            let log = self.log();
            let word = log.split_once(words).and_then(|(_, rest)| rest.split_once(char::is_whitespace));
            let word = word.map(|(word, _)| word.to_owned());
            (word.is_some() || !is_alive).then_some(word)
        });
        found?.ok_or_else(|| io::Error::other(format!("`{}` ended without logging {words:?}", self.arguments)))
    }

    /// The child whose arguments start with `words`, such as `node hourly --shard 0`.
    pub fn child(&self, words: &str) -> Option<Pid> {
        self.pid().child(words)
    }

    /// Closes its standard input and waits for it to end.
    pub fn finish(mut self) -> io::Result<Finished> {
        drop(self.child.stdin.take());
        let ended = wait::until_some(&format!("`{}` to end", self.arguments), || self.child.try_wait().transpose());
        let status = ended.map_err(|error| io::Error::new(error.kind(), format!("{error}:\n{}", self.log())))??;
        Ok(Finished { code: status.code(), stdout: self.stdout(), log: self.log() })
    }

    /// Sends a signal and waits for it to end.
    pub fn stop(mut self, signal: Signal) -> io::Result<Finished> {
        // Once its status has been collected, the id may be another's.
        if self.is_running() {
            self.pid().signal(signal)?;
        }
        self.finish()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The children should die with it, but a failed test must not rely on that.
        let children = if self.is_running() { self.pid().children() } else { Vec::new() };
        let _ = self.child.kill();
        for child in children {
            let _ = child.signal(Signal::KILL);
        }
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- the log of `{}` ---\n{}", self.arguments, self.log());
        }
    }
}

/// A program that `ops/setup` has put in the cache's folder `package`, or else that is on the PATH.
pub fn installed(package: &str, program: &str) -> PathBuf {
    let home = || PathBuf::from(env::var_os("HOME").unwrap_or_default()).join(".cache");
    let cache = env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty()).map_or_else(home, PathBuf::from);
    let path = env::var_os("PATH").unwrap_or_default();
    let mut folders = [cache.join("stylus").join(package).join("bin")].into_iter().chain(env::split_paths(&path));
    folders.find(|folder| folder.join(program).exists()).unwrap_or_default().join(program)
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}
