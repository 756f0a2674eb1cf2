//! One keyed count in SQL, Rust and Python, each on local and on remote state. All six must give the same rows.

use serde_json::Value;

use super::answer::PARTITIONS;
use crate::processors::count::SCRIPT;
use crate::support::events::{Event, START};
use crate::support::model::{LATENESS, Model};
use crate::support::pipeline::node;
use crate::support::project::Project;
use crate::support::rows::assert_same;

/// Each node, and its number of shards.
pub const LOCAL: [(&str, usize); 4] = [("punctual", 1), ("sql_local", 1), ("rust_local", 1), ("python_local", 1)];
pub const REMOTE: [(&str, usize); 3] = [("sql_remote", 2), ("rust_remote", 2), ("python_remote", 2)];
const WAYS: [&str; 3] = [
    "sql = \"\"\"SELECT window_start, name, count(*) AS hits, sum(n) AS total\n\
     FROM TUMBLE(punctual, ts, INTERVAL '1' MINUTE) GROUP BY window_start, name\"\"\"",
    "processor = \"merged totals\"\nwindow = \"1m\"\ninputs = [\"punctual\"]",
    "python = \"count.py\"\nkey_by = \"name\"\ninputs = [\"punctual\"]",
];

/// `pipeline`, which has the stream `events`, and the counts, with remote state at `url`.
pub fn project(pipeline: &str, url: &str) -> Project {
    // A window takes some stragglers and a node in time order takes none, so they are left out for all.
    let punctual = format!("SELECT id, ts, name, n FROM events WHERE to_unixtime(ts) + {LATENESS} > {START} + id / 5");
    let mut pipeline = pipeline.to_owned() + &node("punctual", 1, &punctual);
    for (nodes, state) in [(&LOCAL[1..], String::new()), (&REMOTE[..], format!("state = \"{url}\"\n"))] {
        for ((name, shards), way) in nodes.iter().zip(WAYS) {
            pipeline += &format!("\n[nodes.{name}]\n{way}\nshards = {shards}\n{state}");
        }
    }
    let project = Project::new(&pipeline);
    project.write("count.py", SCRIPT);
    project
}

/// The rows of each count, once the windows of `events` have closed.
pub fn expected(events: &[Event]) -> Vec<Value> {
    let is_punctual = |event: &Event| event.seconds + LATENESS > START + event.id as i64 / 5;
    Model::new(PARTITIONS).feed_where(events, is_punctual).totals()
}

fn names() -> impl Iterator<Item = &'static str> {
    LOCAL[1..].iter().chain(&REMOTE).map(|(name, _)| *name)
}

pub fn await_all(project: &Project, expected: &[Value]) {
    names().for_each(|name| project.await_rows(name, expected));
}

pub fn assert_exact(project: &Project, expected: &[Value]) {
    for name in names() {
        assert_same(&project.consume(name), expected);
        assert_eq!(project.consume(&format!("{name}.rejects")), [] as [Value; 0]);
        println!("{:<40}{:>9} rows, exact", format!("{name} (a keyed count)"), expected.len());
    }
}
