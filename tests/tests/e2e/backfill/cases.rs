//! Pipelines with input that has late records, and how a live run and a backfill of one are compared.

use std::fmt::Display;

use serde_json::Value;
use stylus_tests::examples::{MINUTE, lines, log_merge, trending};
use stylus_tests::sandbox::private_address;

use crate::support::events::{self, DAY, Event};
use crate::support::pipeline::{chain, node, source};
use crate::support::project::Project;
use crate::support::rows::{self, assert_same};
use crate::support::services::ready;

/// Totals by minute. It notes each call in `calls`, and kills the process that runs it at the record `id` if there is a
/// file `kill-at-id`, which it removes.
pub const SCRIPT: &str = r#"
import glob, os
from datetime import timedelta

MINUTE = timedelta(minutes=1)
KILLS = glob.glob("kill-at-*")
CALLS = open("calls", "ab", buffering=0)

def process(record, context):
    if (name := f"kill-at-{record['id']}") in KILLS:
        os.remove(name)
        os.kill(os.getppid(), 9)
        os._exit(1)
    CALLS.write(b".")
    hits, total = context.state.get("sums", (0, 0))
    context.state["sums"] = hits + 1, total + record["n"]
    context.set_timer(context.time.replace(second=0, microsecond=0) + MINUTE)

def on_timer(context):
    hits, total = context.state.pop("sums")
    return {"window_start": context.time - MINUTE, "name": context.key, "hits": hits, "total": total}
"#;

pub const SCRIPTED: &str = "\n[nodes.scripted]\npython = \"count.py\"\nkey_by = \"name\"\ninputs = [\"events\"]\n";

pub struct Case {
    pub project: Project,
    /// The `--input` flags.
    pub inputs: String,
    /// The streams that are compared, none of which may be empty.
    streams: Vec<String>,
    /// What the live run gave in each.
    expected: Vec<Vec<Value>>,
}

impl Case {
    /// Runs the pipeline live on the files that `inputs` name.
    pub fn new(project: Project, inputs: &str, streams: &str) -> Self {
        Self::after(&format!("run --drain {inputs}"), project, inputs, streams)
    }

    fn after(live: &str, project: Project, inputs: &str, streams: &str) -> Self {
        let file = project.read("pipeline.toml");
        for source in file.lines().filter_map(|line| line.strip_prefix("[streams.")?.strip_suffix(']')) {
            let header = format!("[streams.{source}]\n");
            project.edit(&header, &format!("{header}archive = \"history/{source}\"\n"));
        }
        let streams = streams.split_whitespace().map(String::from).collect();
        let mut case = Self { project, inputs: inputs.into(), streams, expected: Vec::new() };
        case.project.run(&format!("{live} {}", case.outputs("live")));
        case.expected = case.streams.iter().map(|stream| case.rows("live", stream)).collect();
        case
    }

    /// Asserts that `replay` gives what the live run did.
    fn replayed(self) -> Self {
        for (stream, expected) in self.streams.iter().zip(&self.expected) {
            let what = stream.strip_suffix(".rejects").map_or(stream.clone(), |node| format!("{node} --rejects"));
            let rows = self.project.run(&format!("replay {what} --from start")).stdout;
            self.project.write(&format!("replay-{stream}.jsonl"), rows);
            assert_same(&self.rows("replay", stream), expected);
        }
        self
    }

    fn outputs(&self, run: &str) -> String {
        self.streams.iter().map(|stream| format!(" --output {stream}={run}-{stream}.jsonl")).collect()
    }

    /// Where a record lies in a node's output depends on timing, so only a source's offsets are kept.
    fn rows(&self, run: &str, stream: &str) -> Vec<Value> {
        let mut rows = rows::parse(&self.project.read(&format!("{run}-{stream}.jsonl")));
        for row in &mut rows {
            if row["stream"].as_str().is_some_and(|from| !["events", "queries", "clicks", "names"].contains(&from)) {
                (row["partition"], row["offset"]) = Default::default();
            }
        }
        rows
    }

    /// The backfill of the whole pipeline.
    pub fn backfill(&self, flags: &str) -> String {
        format!("backfill {} {} {flags}", self.inputs, self.outputs("backfill"))
    }

    /// The same over the archives that the live run wrote. Tables have none.
    pub fn backfill_from_archives(&self, flags: &str) -> String {
        let file = self.project.read("pipeline.toml");
        let is_table =
            |input: &&str| input.split_once('=').is_some_and(|(it, _)| file.contains(&format!("[tables.{it}]")));
        let tables: String = self.inputs.split(' ').filter(is_table).map(|it| format!(" --input {it}")).collect();
        format!("backfill{tables} {} {flags}", self.outputs("backfill"))
    }

    /// Asserts that the last backfill gave what the live run did, and removes that.
    #[track_caller]
    pub fn assert_as_live(&self) {
        for (stream, expected) in self.streams.iter().zip(&self.expected) {
            println!("comparing {stream}");
            assert_same(&self.rows("backfill", stream), expected);
            std::fs::remove_file(self.project.path(&format!("backfill-{stream}.jsonl"))).unwrap();
        }
        assert!(self.project.list(".stylus/backfills").is_empty(), "a backfill that has ended left its folder");
    }

    #[track_caller]
    pub fn check(&self, flags: &str) {
        self.project.run(&self.backfill(flags));
        self.assert_as_live();
    }
}

/// One record in 97 arrives after `distance` later ones.
fn delayed(records: impl IntoIterator<Item = impl Display>, distance: usize) -> String {
    let mut records: Vec<_> = records.into_iter().enumerate().collect();
    records.sort_by_key(|(index, _)| index + if index % 97 == 0 { distance } else { 0 });
    lines(records.into_iter().map(|(_, record)| record))
}

/// Disordered, with a line that is no JSON, a column of the wrong type and a time far ahead among them.
pub fn faulty_events(count: usize) -> String {
    let all = events::disordered(9, count);
    let (first, rest) = all.split_at(count / 2);
    let mut wrong = rest[0].row();
    wrong["n"] = "many".into();
    let ahead = Event::new(count, 36_500 * DAY, "ahead", 1).row();
    format!("{}not json\n{wrong}\n{ahead}\n{}", events::lines(first), events::lines(rest))
}

/// A chain in SQL; totals as a Rust monoid, with Rust timers and in Python; and a stateless processor and a program.
pub fn languages() -> Case {
    let nodes = r#"shards = 2

[nodes.merged]
processor = "merged totals"
window = "1m"
inputs = ["sift"]
shards = 2

[nodes.timed]
processor = "timed totals"
inputs = ["events"]

[nodes.sift]
processor = "sift"
inputs = ["events"]
columns = { id = "int", ts = "timestamp", name = "text", n = "int" }
time = "ts"
outputs.negative = { columns = { id = "int", n = "int" } }

[nodes.copied]
command = ["cat"]
inputs = ["sift.negative"]
"#;
    let project = Project::new(&(chain(3, [1, 2, 1]) + SCRIPTED + nodes));
    project.write("count.py", SCRIPT);
    project.write("events.jsonl", faulty_events(4_000));
    let streams = "kept.rejects totals totals.rejects rollup scripted scripted.rejects merged merged.rejects \
                   timed timed.rejects sift.negative copied";
    Case::new(project, "--input events=events.jsonl", streams).replayed()
}

/// Each kind of operator, and each way in which one can follow another within a node.
pub fn queries() -> Case {
    const MINUTES: &str = "SELECT window_start, name, count(*) AS hits FROM TUMBLE(events, ts, INTERVAL '1' MINUTE) \
                           GROUP BY window_start, name";
    let queries = [
        (
            "sessions",
            "SELECT name, window_start, window_end, sum(n) AS n FROM SESSION(events, ts, INTERVAL '8' SECOND) \
                      GROUP BY name, window_start, window_end"
                .into(),
        ),
        ("firsts", "SELECT ts, n FROM events QUALIFY row_number() OVER (PARTITION BY n ORDER BY ts) = 1".into()),
        (
            "best",
            format!(
                "SELECT * FROM ({MINUTES}) \
                          QUALIFY row_number() OVER (PARTITION BY window_start ORDER BY hits DESC, name) <= 2"
            ),
        ),
        ("labelled", format!("SELECT m.*, names.label FROM ({MINUTES}) AS m JOIN names ON m.name = names.name")),
        (
            "mixed",
            format!(
                "SELECT window_start, sum(hits) AS hits FROM TUMBLE(\
                           (SELECT window_start AS ts, hits FROM ({MINUTES}) UNION ALL SELECT ts, n FROM events), \
                           ts, INTERVAL '5' MINUTE) GROUP BY window_start"
            ),
        ),
        ("both", format!("SELECT name, hits FROM ({MINUTES}) UNION ALL SELECT name, n FROM events WHERE n > 95")),
    ];
    let table = "\n[tables.names]\nkey = \"name\"\ncolumns = { name = \"text\", label = \"int\" }\n";
    let nodes: String = queries.iter().map(|(name, sql): &(_, String)| node(name, 2, sql)).collect();
    let project = Project::new(&(source(3) + table + &nodes));
    let names = (0..15).map(|label| format!(r#"{{"name":"name-{label}","label":{label}}}"#));
    project.write("names.jsonl", lines(names) + "no row\n");
    project.write("events.jsonl", faulty_events(20_000));
    let streams: String = queries.iter().map(|(name, _)| format!("{name} {name}.rejects ")).collect();
    Case::new(project, "--input events=events.jsonl --input names=names.jsonl", &streams).replayed()
}

pub fn trending(in_rust: bool) -> Case {
    let rust = include_str!("../../../../pipelines/examples/rust/trending.toml");
    let project = Project::new(if in_rust { rust } else { trending::PIPELINE });
    project.write("pages.jsonl", lines(trending::pages()));
    project.write("events.jsonl", delayed(trending::Events::new(7, 400).until(90 * MINUTE), 900));
    Case::new(project, "--input events=events.jsonl --input pages=pages.jsonl", "scorer scorer.rejects ranker")
        .replayed()
}

const MERGED: &str = "merged merged.rejects rates";

fn searches() -> log_merge::Searches {
    log_merge::Searches::new(7, 500, 40 * MINUTE)
}

/// Live, each data centre has a broker.
pub fn log_merge() -> Case {
    let (project, searches) = (Project::new(log_merge::PIPELINE), searches());
    let addresses = [(); log_merge::CENTRES].map(|()| private_address().unwrap());
    project.edit("${DC1:-127.0.0.1:7401}", &addresses[0]);
    project.edit("${DC2:-127.0.0.1:7402}", &addresses[1]);
    let (mut brokers, mut inputs) = (Vec::new(), String::new());
    for (centre, address) in addresses.iter().enumerate() {
        brokers.push(ready(project.spawn(&format!("broker --data dc{centre} --listen {address} --http 127.0.0.1:0"))));
        for (stream, records) in [("queries", searches.queries(centre)), ("clicks", searches.clicks(centre))] {
            project.write(&format!("{stream}-{centre}.jsonl"), delayed(records, 100));
            project.run(&format!("produce {stream} {stream}-{centre}.jsonl --broker {address}"));
            inputs += &format!(" --input {stream}@{centre}={stream}-{centre}.jsonl");
        }
    }
    Case::after("run --drain", project, &inputs, MERGED).replayed()
}

pub fn log_merge_in_rust() -> Case {
    let project = Project::new(include_str!("../../../../pipelines/examples/rust/log-merge.toml"));
    let searches = searches().in_first_centre();
    project.write("queries.jsonl", delayed(searches.queries(0), 200));
    project.write("clicks.jsonl", delayed(searches.clicks(0), 200));
    Case::new(project, "--input queries=queries.jsonl --input clicks=clicks.jsonl", MERGED).replayed()
}
