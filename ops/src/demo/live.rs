//! A pipeline under `stylus run`, in a temporary folder, with its results followed.

use std::fs::{self, File};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, Command};

use super::pid::Pid;
use super::status::Status;
use crate::process::SUPERVISOR_VARIABLE;
use crate::project::DEFAULT_FILE;

/// Long enough that only a hang reaches it, even on a loaded machine.
const PATIENCE: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(20);
/// What the commands write on standard error, and `consume` on standard output.
const LOG: &str = "log";
const RESULTS: &str = "results.jsonl";

/// The fields drop in this order, so that no process outlives the folder.
pub(super) struct Live {
    /// `run`, `produce` and `consume`, as far as they have been started.
    processes: Vec<Child>,
    folder: TempDir,
    http: String,
    /// How many bytes of the results have been handed on.
    shown: usize,
}

impl Live {
    pub(super) fn new(pipeline: &str) -> anyhow::Result<Self> {
        let folder = TempDir::with_prefix("stylus-demo-").context("cannot make a temporary folder")?;
        fs::write(folder.path().join(DEFAULT_FILE), pipeline)?;
        // Without this folder, a client that finds no broker would try the default port, which may be anyone's.
        fs::create_dir_all(folder.path().join(".stylus/broker"))?;
        Ok(Self { processes: Vec::new(), folder, http: String::new(), shown: 0 })
    }

    pub(super) async fn load(&self, table: &str, rows: &str) -> anyhow::Result<()> {
        fs::write(self.folder.path().join("table.jsonl"), rows)?;
        self.output(&format!("produce {table} table.jsonl")).await.map(drop)
    }

    /// Returns the way into `source`.
    pub(super) async fn start(&mut self, source: &str, results: &str) -> anyhow::Result<ChildStdin> {
        self.processes.push(self.command("run --listen 127.0.0.1:0 --http 127.0.0.1:0")?.spawn()?);
        // The broker's address is known by then. A client that came before it would open the folder for itself.
        let address = async |live: &mut Self| {
            let log = live.log();
            Ok(log.split_once("serving HTTP on ").and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned())))
        };
        self.http = self.until("the broker to start", address).await?;
        let mut producer = self.command(&format!("produce {source}"))?.stdin(Stdio::piped()).spawn()?;
        let (input, output) = (producer.stdin.take(), File::create(self.folder.path().join(RESULTS))?);
        let consumer = self.command(&format!("consume {results} --follow"))?.stdout(output).spawn()?;
        self.processes.extend([producer, consumer]);
        input.context("the producer has no input")
    }

    /// Calls `look` until it finds something.
    pub(super) async fn until<T>(
        &mut self,
        what: &str,
        look: impl AsyncFn(&mut Self) -> anyhow::Result<Option<T>>,
    ) -> anyhow::Result<T> {
        let start = tokio::time::Instant::now();
        while start.elapsed() < PATIENCE {
            self.ensure_running()?;
            if let Some(found) = look(self).await? {
                return Ok(found);
            }
            tokio::time::sleep(PAUSE).await;
        }
        bail!("gave up waiting for {what}:\n{}", self.log())
    }

    pub(super) async fn status(&self) -> anyhow::Result<Status> {
        Status::parse(&self.output("status --json").await?)
    }

    /// The results that have come since the last call.
    pub(super) fn new_results(&mut self) -> anyhow::Result<Vec<Value>> {
        self.ensure_running()?;
        let output = fs::read_to_string(self.folder.path().join(RESULTS))?;
        let from = std::mem::replace(&mut self.shown, output.rfind('\n').map_or(0, |at| at + 1));
        parse(&output[from..self.shown])
    }

    /// The answer of `run` to a GET.
    pub(super) async fn get(&self, path: &str) -> anyhow::Result<String> {
        let (mut socket, mut answer) = (tokio::net::TcpStream::connect(&self.http).await?, String::new());
        socket.write_all(format!("GET {path} HTTP/1.0\r\nHost: {}\r\n\r\n", self.http).as_bytes()).await?;
        socket.read_to_string(&mut answer).await?;
        let parts = answer.split_once("\r\n\r\n").filter(|(head, _)| head.split(' ').nth(1) == Some("200"));
        Ok(parts.with_context(|| format!("GET {path} gave {answer}"))?.1.into())
    }

    /// The process of a shard, unless it is down.
    pub(super) fn shard(&self, node: &str, shard: u32) -> Option<Pid> {
        Pid(self.processes.first()?.id()?).child(&format!("node {node} --shard {shard}"))
    }

    /// Once the source has been dropped: closes the open windows, and returns every result from the first.
    pub(super) async fn drain(&mut self, results: &str) -> anyhow::Result<Vec<Value>> {
        let produced = self.processes.get_mut(1).context("nothing was started")?.wait().await?;
        ensure!(produced.success(), "`stylus produce` failed:\n{}", self.log());
        self.stop().await;
        self.output("run --drain").await?;
        parse(&self.output(&format!("consume {results}")).await?)
    }

    /// Clients first.
    pub(super) async fn stop(&mut self) {
        while let Some(mut process) = self.processes.pop() {
            let _ = process.id().map(|id| Pid(id).signal(Signal::TERM));
            let _ = tokio::time::timeout(PATIENCE, process.wait()).await;
        }
    }

    fn ensure_running(&mut self) -> anyhow::Result<()> {
        let are_running = self.processes.iter_mut().all(|process| matches!(process.try_wait(), Ok(None)));
        ensure!(are_running, "a command has ended:\n{}", self.log());
        Ok(())
    }

    async fn output(&self, arguments: &str) -> anyhow::Result<String> {
        let output = self.command(arguments)?.stdout(Stdio::piped()).spawn()?.wait_with_output().await?;
        ensure!(output.status.success(), "`stylus {arguments}` failed:\n{}", self.log());
        Ok(String::from_utf8(output.stdout)?)
    }

    /// With none of the user's settings, which could name a real broker or data folder.
    fn command(&self, arguments: &str) -> anyhow::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"STYLUS_")) {
            command.env_remove(name);
        }
        let log = File::options().create(true).append(true).open(self.folder.path().join(LOG))?;
        command.args(arguments.split(' ')).current_dir(self.folder.path()).stdin(Stdio::null()).stderr(log);
        command.env(SUPERVISOR_VARIABLE, std::process::id().to_string()).process_group(0).kill_on_drop(true);
        Ok(command)
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join(LOG)).unwrap_or_default()
    }
}

fn parse(lines: &str) -> anyhow::Result<Vec<Value>> {
    lines.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}
