//! A user's folder, and the commands that end by themselves.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use stylus_tests::{Finished, Process, Sandbox, Signal, wait};

use super::events::{self, Event};
use super::model::Model;
use super::rows::{self, assert_same};

pub struct Project(Sandbox);

impl Project {
    pub fn new(pipeline: &str) -> Self {
        Self(Sandbox::new(env!("CARGO_BIN_EXE_stylus-under-test"), pipeline).unwrap())
    }

    /// Gives all of its commands these variables.
    pub fn with(mut self, variables: &[(&str, &str)]) -> Self {
        variables.iter().for_each(|(name, value)| self.0.set(name, value));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Removes a folder, if it is there.
    pub fn lose(&self, name: &str) {
        if self.path(name).exists() {
            fs::remove_dir_all(self.path(name)).unwrap();
        }
    }

    /// What a folder holds, if it is there.
    pub fn list(&self, name: &str) -> Vec<PathBuf> {
        fs::read_dir(self.path(name)).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
    }

    /// The files of a stream, in order of partition and offset.
    pub fn segments(&self, stream: &str) -> Vec<PathBuf> {
        let is_it = |name: &str| name.starts_with(&format!("{stream}@")) && name.ends_with(".segment");
        let mut files = self.list(".stylus/broker");
        files.retain(|file| is_it(&file.file_name().unwrap().to_string_lossy()));
        files.sort();
        files
    }

    /// Changes the pipeline file.
    pub fn edit(&self, from: &str, to: &str) {
        let pipeline = self.read("pipeline.toml");
        assert!(pipeline.contains(from), "{from:?} is not in the pipeline file");
        self.write("pipeline.toml", pipeline.replace(from, to));
    }

    /// For a test that needs pipes of its own.
    pub fn command(&self, arguments: &str) -> std::process::Command {
        self.0.command(arguments)
    }

    pub fn spawn(&self, arguments: &str) -> Process {
        self.0.spawn(arguments).unwrap()
    }

    /// Runs a command to its end, with more variables in its environment.
    pub fn run_with(&self, variables: &[(&str, &str)], arguments: &str) -> Finished {
        Process::spawn(self.0.command(arguments).envs(variables.iter().copied())).unwrap().finish().unwrap()
    }

    #[track_caller]
    pub fn exits(&self, code: i32, arguments: &str) -> Finished {
        assert_exit(code, self.0.run(arguments).unwrap())
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Finished {
        self.exits(0, arguments)
    }

    /// Adds `lines` to the file `events.jsonl`, and runs the pipeline on it to the end.
    #[track_caller]
    pub fn drain_lines(&self, lines: impl AsRef<[u8]>) -> Finished {
        let before = fs::read(self.path("events.jsonl")).unwrap_or_default();
        self.write("events.jsonl", [&before, lines.as_ref()].concat());
        self.run("run --input events=events.jsonl --drain")
    }

    #[track_caller]
    pub fn drain(&self, events: &[Event]) -> Finished {
        self.drain_lines(events::lines(events))
    }

    #[track_caller]
    pub fn produce(&self, events: &[Event]) {
        self.write("produced.jsonl", events::lines(events));
        self.run("produce events produced.jsonl");
    }

    #[track_caller]
    pub fn consume(&self, stream: &str) -> Vec<Value> {
        rows::parse(&self.run(&format!("consume {stream}")).stdout)
    }

    /// The ids of a node's rejects, which must all be for `reason`.
    #[track_caller]
    pub fn rejected_ids(&self, node: &str, reason: &str) -> Vec<Value> {
        let id = |reject: Value| {
            assert_eq!(reject["reason"], reason, "{reject}");
            rows::parse(reject["record"].as_str().unwrap())[0]["id"].clone()
        };
        self.consume(&format!("{node}.rejects")).into_iter().map(id).collect()
    }

    /// The status of each shard of `node`.
    pub fn status(&self, node: &str) -> Vec<Value> {
        let status: Value = serde_json::from_str(&self.run("status --json").stdout).unwrap();
        status["nodes"].as_array().unwrap().iter().filter(|shard| shard["node"] == node).cloned().collect()
    }

    /// The checkpoints of `node` in one `place`, none of which may be damaged.
    #[track_caller]
    pub fn checkpoints(&self, node: &str, place: &str) -> Vec<Value> {
        let listing = rows::parse(&self.run(&format!("checkpoints {node} --json")).stdout);
        listing[0]["checkpoints"].as_array().unwrap().iter().filter(|it| it["place"] == place).cloned().collect()
    }

    /// Waits until a node that reads a source has read all of it.
    pub fn await_caught_up(&self, node: &str) {
        let caught_up = || {
            let shards = self.status(node);
            !shards.is_empty() && shards.iter().all(|it| it["lag_records"] == 0 && it["step"].as_u64() > Some(0))
        };
        wait::until(&format!("{node} to catch up"), caught_up).unwrap();
    }

    /// Waits until `stream` has as many rows as `expected`, and asserts that they are those.
    #[track_caller]
    pub fn await_rows(&self, stream: &str, expected: &[Value]) {
        let enough = || rows::parse(&self.0.run(&format!("consume {stream}")).unwrap().stdout).len() >= expected.len();
        // After a time-out, the missing rows say more than the error.
        let _ = wait::until(stream, enough);
        assert_same(&self.consume(stream), expected);
    }

    /// Asserts that `totals` has the model's rows and its late rejects.
    #[track_caller]
    pub fn assert_totals(&self, model: &Model) {
        assert_same(&self.consume("totals"), &model.totals());
        match (self.rejected_ids("totals", "late"), model.late()) {
            (rejected, []) => assert!(rejected.is_empty(), "{rejected:?} are not late"),
            (rejected, late) => assert_same(&rejected, late),
        }
    }

    /// Closes the windows of running services, and asserts their totals.
    #[track_caller]
    pub fn close_and_assert_totals(&self, partitions: usize, model: &Model) {
        self.produce(&events::closing(partitions));
        self.await_rows("totals", &model.totals());
        self.assert_totals(model);
    }
}

#[track_caller]
pub fn assert_exit(code: i32, finished: Finished) -> Finished {
    assert!(!finished.log.contains("panicked"), "it panicked:\n{}", finished.log);
    assert_eq!(finished.code, Some(code), "its log:\n{}", finished.log);
    finished
}

/// Asks a process to stop, and asserts that it does so cleanly.
#[track_caller]
pub fn stop(process: Process) -> Finished {
    assert_exit(0, process.stop(Signal::TERM).unwrap())
}
