//! Sinks that read a node which is rescaled, and that are rescaled themselves.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stylus_tests::{Signal, wait};

use super::replace;
use crate::replay::COUNTS;
use crate::sinks::database::Database;
use crate::sinks::{files, sink};
use crate::support::events::{self, Event, disordered};
use crate::support::pipeline::{node, source};
use crate::support::project::{Project, assert_exit, stop};
use crate::support::rows::assert_same;
use crate::support::services::ready;

fn counts(events: &[Event]) -> Vec<Value> {
    let mut counts = BTreeMap::<_, u64>::new();
    events.iter().for_each(|event| *counts.entry(&event.name).or_default() += 1);
    counts.into_iter().map(|(name, hits)| json!({ "name": name, "hits": hits })).collect()
}

#[test]
fn running_sinks_follow_a_node_and_a_new_one_keeps_the_order_of_its_past() {
    let (database, events) = (Database::start(), disordered(86, 1_800));
    let table = |name: &str| sink(name, "counts", 2, &format!("postgres = \"{}\", key = \"name\"", database.url()));
    let out = sink("out", "counts", 1, "files = \"out\", age = \"50ms\"");
    let file = |shards| source(2) + &node("counts", shards, COUNTS) + &out + &table("live");
    let project = Project::new(&file(1));
    let run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    let sinks = ["node out", "node live --shard 1"].map(|words| run.child(words).unwrap());
    for (shards, sent) in [(1, 600), (3, 1_200), (2, 1_800)] {
        replace(&project, &file(shards));
        project.run("rescale");
        project.produce(&events[sent - 600..sent]);
        let expected = counts(&events[..sent]);
        let has_all = |rows: Vec<Value>| expected.iter().all(|row| rows.contains(row));
        wait::until("the files", || has_all(files::lines(&project, "out"))).unwrap();
        database.await_count("live", expected.len());
        wait::until("the table", || has_all(database.rows("live"))).unwrap();
    }
    assert!(sinks.iter().all(|sink| sink.is_alive()));
    stop(run);

    project.write("pipeline.toml", file(1) + &table("later"));
    project.drain(&events[..100]);
    let expected = counts(&[&events[..], &events[..100]].concat());
    ["live", "later"].into_iter().for_each(|table| assert_same(&database.rows(table), &expected));
    assert_same(&files::lines(&project, "out"), &project.consume("counts"));
}

#[test]
fn a_sinks_own_shards_change_under_kills() {
    let (database, events) = (Database::start(), disordered(87, 4_000));
    let file = |shards| {
        let table = format!("postgres = \"{}\", batch = {{ records = 50, age = \"5ms\" }}", database.url());
        source(4)
            + &sink("out", "events", shards, "files = \"out\", age = \"20ms\"")
            + &sink("kept", "events", shards, &table)
    };
    let project = Project::new(&file(1));
    let run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    project.produce(&events[..1_000]);
    database.await_count("kept", 1_000);
    for (shards, part) in [3, 2].into_iter().zip(events[1_000..].chunks(1_000)) {
        replace(&project, &file(shards));
        let command = project.spawn("rescale");
        project.produce(part);
        for sink in ["out", "kept"] {
            let begun = |line: &str| {
                line.contains(&format!("rescaling node `{sink}`")) && line.contains(&format!("to {shards} "))
            };
            wait::until("the rescale", || run.log().lines().any(begun)).unwrap();
            run.child(&format!("node {sink} --shard 0")).into_iter().for_each(|shard| drop(shard.signal(Signal::KILL)));
        }
        assert_exit(0, command.finish().unwrap());
        assert_eq!(project.status("kept").len(), shards);
    }
    stop(run);

    project.write("pipeline.toml", file(5));
    let summary = project.drain(&events[3_000..]).log;
    assert_same(&database.rows("kept"), &events::rows(&events));
    assert_same(&files::lines(&project, "out"), &events::rows(&events));
    assert!(summary.lines().any(|line| line.split_whitespace().take(2).eq(["out", "4000"])), "{summary}");
}
