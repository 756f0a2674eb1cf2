//! Nodes that are not SQL.

mod batches;
mod changes;
mod command;
pub mod count;
mod mistakes;
mod python;
mod rust;

use serde_json::Value;
use stylus_tests::{Pid, Signal, wait};

use crate::support::events::Event;
use crate::support::project::Project;
use crate::support::rows::{self, assert_same};

/// Events a second apart, whose `n` are these and whose ids count from 0.
fn events(numbers: impl IntoIterator<Item = i64>) -> Vec<Event> {
    numbers.into_iter().enumerate().map(|(id, n)| Event::new(id, id as i64, "a", n)).collect()
}

fn column(rows: &[Value], name: &str) -> Vec<Value> {
    rows.iter().map(|row| row[name].clone()).collect()
}

fn details(project: &Project, node: &str) -> Vec<String> {
    let rejects = project.consume(&format!("{node}.rejects"));
    rejects.iter().map(|reject| reject["detail"].as_str().unwrap().to_owned()).collect()
}

/// Asserts that each process ends whose id the log has after `words`.
fn assert_ended(log: &str, words: &str) {
    let id = |line: &str| Some(Pid(line.split_once(words)?.1.trim().parse().unwrap()));
    let processes: Vec<_> = log.lines().filter_map(id).collect();
    assert!(!processes.is_empty(), "{words:?} is not in:\n{log}");
    let ended = wait::until("the processes to end", || processes.iter().all(|it| !it.is_alive()));
    processes.iter().filter(|it| it.is_alive()).for_each(|it| it.signal(Signal::KILL).unwrap());
    ended.unwrap();
}

/// Saves each block of `guide` whose fence names a file, and runs the command in `run.sh`.
pub fn follow(guide: &str) {
    follow_in(&Project::new(""), guide);
}

pub fn follow_in(project: &Project, guide: &str) {
    for block in guide.split("```").skip(1).step_by(2) {
        let (fence, content) = block.split_once('\n').unwrap();
        fence.split(' ').nth(1).into_iter().for_each(|name| project.write(name, content));
    }
    let finished = project.run(project.read("run.sh").strip_prefix("stylus ").unwrap());
    assert_same(&rows::parse(&finished.stdout), &rows::parse(&project.read("output.jsonl")));
}
