//! A pipeline under `stylus run`, in a temporary folder, with its results followed.

use std::io::Write;
use std::process::ChildStdin;

use serde_json::Value;
use stylus_tests::{Finished, Pid, Process, Sandbox, Signal, http, wait};

use crate::Result;
use crate::status::Status;

/// The fields drop in this order, so that no client outlives the broker and no process the folder.
pub struct Live {
    producer: Process,
    consumer: Process,
    run: Process,
    sandbox: Sandbox,
    results: String,
    /// How many bytes of the consumer's output have been handed on.
    shown: usize,
}

/// The way into the source stream.
pub struct Source(ChildStdin);

impl Live {
    /// `tables` has the name and the JSON Lines of each table.
    pub fn start(pipeline: &str, tables: &[(&str, String)], source: &str, results: &str) -> Result<(Self, Source)> {
        let binary = std::env::current_exe()?.with_file_name("stylus");
        if !binary.exists() {
            return Err(format!("{} is missing; `make demo` builds it", binary.display()).into());
        }
        let sandbox = Sandbox::new(binary, pipeline)?;
        for (name, rows) in tables {
            std::fs::write(sandbox.path("table.jsonl"), rows)?;
            succeeded("produce", sandbox.run(&format!("produce {name} table.jsonl"))?)?;
        }
        let mut run = sandbox.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0")?;
        // A client that came before the broker would open its folder for itself.
        wait::until("the broker to start", || sandbox.path(".stylus/broker.address").exists() || !run.is_running())?;
        ensure_running("run", &mut run)?;
        let mut producer = sandbox.spawn(&format!("produce {source}"))?;
        let consumer = sandbox.spawn(&format!("consume {results} --follow"))?;
        let source = Source(producer.take_stdin().ok_or("the producer has no input")?);
        Ok((Self { producer, consumer, run, sandbox, results: results.to_owned(), shown: 0 }, source))
    }

    pub fn status(&mut self) -> Result<Status> {
        ensure_running("run", &mut self.run)?;
        Status::parse(&succeeded("status", self.sandbox.run("status --json")?)?)
    }

    /// The results that have come since the last call.
    pub fn new_results(&mut self) -> Result<Vec<Value>> {
        ensure_running("consume", &mut self.consumer)?;
        let output = self.consumer.stdout();
        let from = std::mem::replace(&mut self.shown, output.rfind('\n').map_or(0, |at| at + 1));
        parse(&output[from..self.shown])
    }

    /// The answer of `run` to a GET.
    pub fn get(&self, path: &str) -> Result<String> {
        match http::get(&self.run.http_address()?, path)? {
            (200, body) => Ok(body),
            (status, body) => Err(format!("GET {path} gave {status}: {body}").into()),
        }
    }

    /// The process of a shard, unless it is down.
    pub fn shard(&self, node: &str, shard: u32) -> Option<Pid> {
        self.run.child(&format!("node {node} --shard {shard}"))
    }

    /// Once the source has been dropped: closes the open windows, and returns every result from the first.
    pub fn drain(self) -> Result<Vec<Value>> {
        succeeded("produce", self.producer.finish()?)?;
        drop(self.consumer);
        succeeded("run", self.run.stop(Signal::TERM)?)?;
        succeeded("run --drain", self.sandbox.run("run --drain")?)?;
        parse(&succeeded("consume", self.sandbox.run(&format!("consume {}", self.results))?)?)
    }
}

impl Source {
    pub fn send(&mut self, lines: &str) -> Result<()> {
        Ok(self.0.write_all(lines.as_bytes()).map_err(|error| format!("`stylus produce` stopped reading: {error}"))?)
    }
}

fn ensure_running(command: &str, process: &mut Process) -> Result<()> {
    if process.is_running() { Ok(()) } else { Err(format!("`stylus {command}` ended:\n{}", process.log()).into()) }
}

fn succeeded(command: &str, finished: Finished) -> Result<String> {
    match finished.code {
        Some(0) => Ok(finished.stdout),
        _ => Err(format!("`stylus {command}` failed:\n{}", finished.log).into()),
    }
}

fn parse(lines: &str) -> Result<Vec<Value>> {
    lines.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}
