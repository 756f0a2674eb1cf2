//! A user's own binary. `tests/src/bin/stylus-under-test.rs` has the processors.

use serde_json::json;
use stylus_tests::wait;

use super::{column, details, events};
use crate::support::events::{self as seeded, time};
use crate::support::model::Model;
use crate::support::pipeline::{node, source, totals};
use crate::support::project::{Project, assert_exit};
use crate::support::rows::{assert_mentions, assert_same};

fn sift(params: &str) -> String {
    format!(
        r#"
[nodes.sift]
processor = "sift"
inputs = ["events"]
params = {{ {params} }}
columns = {{ id = "int", ts = "timestamp", name = "text", n = "int" }}
time = "ts"
outputs.negative = {{ columns = {{ id = "int", ts = "timestamp" }}, time = "ts" }}
"#
    )
}

#[test]
fn a_stateless_processor_passes_lateness_on_and_writes_two_outputs() {
    let negatives =
        "SELECT window_start, count(*) AS n FROM TUMBLE(\"sift.negative\", ts, INTERVAL '1' DAY) GROUP BY 1";
    let readers = totals("sift", 1) + &node("ids", 1, "SELECT id FROM sift.negative") + &node("daily", 1, negatives);
    let (project, events) = (Project::new(&(source(2) + &readers + &sift(""))), seeded::disordered(71, 3_000));
    assert_mentions(
        &project.run("check").stdout,
        &["node sift <- events (1 shard, stateless)", "output sift.negative"],
    );
    project.drain(&events);

    project.assert_totals(&Model::new(2).feed_where(&events, |event| event.n >= 0));
    let negative: Vec<_> = events.into_iter().filter(|event| event.n < 0).collect();
    assert_same(&project.consume("sift.negative"), &seeded::rows(&negative));
    assert_same(&column(&project.consume("ids"), "id"), &column(&seeded::rows(&negative), "id"));
    let counted: usize = project.consume("daily").iter().map(|row| row["n"].as_u64().unwrap() as usize).sum();
    assert_eq!(counted + project.consume("daily.rejects").len(), negative.len());
}

#[test]
fn an_outage_is_waited_out_and_a_panic_costs_one_record() {
    let project = Project::new(&(source(1) + &sift(r#"needs = "database", poison = 1"#)));
    project.write("events.jsonl", seeded::lines(&events([5, 6, 7])));
    let run = project.spawn("run --input events=events.jsonl --drain");
    wait::until("two tries", || run.log().matches("outage: No such file").count() >= 2).unwrap();
    project.write("database", "");
    let mut finished = run.finish().unwrap();
    finished.log = finished.log.replacen("panicked", "", 1);
    assert_exit(0, finished);

    assert_eq!(column(&project.consume("sift"), "n"), [5, 7]);
    assert_eq!(column(&project.consume("sift.rejects"), "offset"), [1]);
    assert_eq!(details(&project, "sift"), ["the processor panicked: poisoned"]);
}

#[test]
fn an_outage_loses_no_total_that_came_from_another_shard() {
    let node = "\n[nodes.it]\nprocessor = 'shy count'\ninputs = ['events']\nwindow = '1d'\nshards = 2\n";
    let project = Project::new(&(source(2) + node));
    // One in each partition, so the first merge is of what the two shards sent.
    assert_mentions(&project.drain(&events([1, 1])).log, &["outage: not yet"]);
    assert_eq!(project.consume("it"), [json!({ "hits": 2 })]);
}

#[test]
fn sql_calls_registered_functions() {
    let sql = "SELECT label(name, nullif(n, 0)) AS label, label(NULL, n) AS nothing, minute(ts) AS minute FROM events";
    let project = Project::new(&(source(1) + &node("labels", 1, sql)));
    project.drain(&events([5, 13, 0]));

    let row = |label: Option<&str>| json!({ "label": label, "nothing": null, "minute": time(seeded::START) });
    assert_eq!(project.consume("labels"), [row(Some("a/5")), row(None)]);
    assert_eq!(project.rejected_ids("labels", "error"), [1]);
    assert_eq!(details(&project, "labels"), ["label: unlucky"]);
}
