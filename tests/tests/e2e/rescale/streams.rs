//! Streams that gain partitions, and those who write and read them meanwhile.

use serde_json::{Value, json};
use stylus_tests::wait;

use super::replace;
use crate::replay::{COUNTS, assert_replays};
use crate::sinks::{files, sink};
use crate::support::events::{self, Event};
use crate::support::model::Model;
use crate::support::pipeline::{node, source, windowed};
use crate::support::project::{Project, stop};
use crate::support::rows::{self, assert_mentions, assert_same};
use crate::support::services::ready;
use crate::{follow, http};

#[test]
fn partitions_are_added_under_a_running_pipeline() {
    let project = Project::new(&windowed(1, 2));
    let run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    let events: Vec<_> = (0..600).map(|id| Event::new(id, id as i64, &format!("name-{}", id % 7), 1)).collect();
    project.produce(&events[..290]);
    wait::until("the first partition to be read", || project.status("totals")[0]["lag_records"] == 0).unwrap();

    project.edit("partitions = 1", "partitions = 3");
    assert_mentions(&project.exits(2, "produce events produced.jsonl").log, &["stylus rescale"]);
    project.run("rescale");
    project.produce(&events[290..]);
    project.close_and_assert_totals(3, &Model::of(1, &events));
    stop(run);

    project.edit("partitions = 3", "partitions = 2");
    assert_mentions(&project.exits(2, "run --drain").log, &["`partitions = 3`"]);
}

#[test]
fn a_node_that_has_had_no_record_reads_the_new_partitions() {
    let project = Project::new(&(source(1) + &node("ids", 1, "SELECT id FROM events")));
    let run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    let is_running = || project.status("ids").first().is_some_and(|shard| shard["state"] == "running");
    wait::until("the node to start", is_running).unwrap();

    project.edit("partitions = 1", "partitions = 3");
    assert_mentions(&project.run("rescale").log, &["node `ids` has been rescaled"]);
    project.produce(&(0..30).map(|id| Event::new(id, 0, "a", 1)).collect::<Vec<_>>());
    project.await_rows("ids", &(0..30).map(|id| json!({ "id": id })).collect::<Vec<_>>());
    assert_mentions(&project.run("rescale").log, &["no node needs"]);
    stop(run);
}

#[test]
fn a_stopped_pipeline_needs_only_its_file_edited() {
    let events: Vec<_> =
        (0..900).map(|id| Event::new(id, id as i64 / 300 * 600, &format!("name-{}", id % 7), 1)).collect();
    let (project, out) = (Project::new(""), sink("out", "events", 2, "files = \"out\""));
    for (partitions, part) in [1, 2, 5].into_iter().zip(events.chunks(300)) {
        project.write("pipeline.toml", windowed(partitions, 2) + &out);
        if partitions == 2 {
            project.drain(part);
        } else {
            project.produce(part);
            project.run("run --drain");
        }
    }
    assert_eq!(project.segments("events").len(), 5);
    project.assert_totals(&Model::of(1, &events));
    assert_same(&files::lines(&project, "out"), &events::rows(&events));
    assert_replays(&project, "totals");
}

#[test]
fn a_table_keeps_its_partitions() {
    let project =
        Project::new("name = \"shop\"\n[tables.items]\nkey = \"id\"\npartitions = 1\ncolumns = { id = \"int\" }\n");
    project.write("items.jsonl", "{\"id\":1}\n");
    project.run("produce items items.jsonl");
    project.edit("partitions = 1", "partitions = 2");
    assert_mentions(&project.exits(2, "rescale").log, &["table `items`", "`partitions = 1`"]);
}

#[test]
fn posts_followed_files_and_sinks_take_on_new_partitions() {
    let file = |partitions: usize| {
        let posted =
            format!("partitions = {partitions}\n[streams.posted]\nformat = \"lines\"\npartitions = {partitions}\n");
        let out =
            |input: &str| sink(&format!("{input}_out"), input, 1, &format!("files = \"{input}\", age = \"50ms\""));
        follow::pipeline("\"app.log\"") + &posted + &out("app") + &out("posted")
    };
    let project = Project::new(&file(1));
    let (run, server) = http::run(&project);
    let mut sent = 0;
    let mut send = || {
        follow::append(&project, "app.log", &follow::lines(sent..sent + 30));
        server.post("posted", &["Content-Type: text/plain"], follow::lines(sent..sent + 30)).rows();
        sent += 30;
    };
    send();
    project.await_rows("app", &follow::records(0..30));
    replace(&project, &file(3));
    project.run("rescale");
    let is_spread = |stream: &str| {
        let cursor = server.pages(stream, "from=end", 1).1;
        cursor.split('-').skip(1).filter(|end| *end != "0").count() == 3
    };
    wait::until("records in every partition", || {
        send();
        is_spread("app") && is_spread("posted")
    })
    .unwrap();
    for stream in ["app", "posted"] {
        wait::until("the sink", || files::lines(&project, stream).len() >= sent).unwrap();
        assert_same(&files::lines(&project, stream), &follow::records(0..sent));
    }
    stop(run);
}

#[test]
fn readers_get_the_results_of_a_key_in_order() {
    let (file, events) = (|shards| source(2) + &node("counts", shards, COUNTS), events::disordered(85, 900));
    let project = Project::new(&file(1));
    let (run, server) = http::run(&project);
    let (mut paged, mut cursor) = (Vec::new(), String::new());
    for (shards, part) in [1, 3, 2].into_iter().zip(events.chunks(300)) {
        replace(&project, &file(shards));
        project.run("rescale");
        project.produce(part);
        project.await_caught_up("counts");
        let (rows, next) = server.pages("counts", &cursor, 7);
        paged.extend(rows);
        cursor = next;
    }
    project.await_caught_up("counts");
    let whole = server.pages("counts", "from=start", 7).0;
    stop(run);
    project.run("run --drain --output counts=counts.jsonl");
    let (run, server) = http::run(&project);
    paged.extend(server.pages("counts", &cursor, 7).0);
    stop(run);
    let consumed = project.consume("counts");
    assert_same(&paged, &consumed);
    for rows in [whole, paged, rows::parse(&project.read("counts.jsonl")), consumed] {
        let mut newest = std::collections::BTreeMap::<String, Value>::new();
        for row in rows {
            let before = newest.insert(row["name"].to_string(), row.clone());
            assert!(
                before.as_ref().is_none_or(|it| it["hits"].as_u64() < row["hits"].as_u64()),
                "{row} after {before:?}"
            );
        }
        assert_eq!(newest.len(), 20);
    }
}
