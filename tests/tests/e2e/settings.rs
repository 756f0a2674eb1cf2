//! Where a pipeline takes its settings from, and where it keeps things.

use std::fs;

use serde_json::json;

use crate::support::events::{self, Event};
use crate::support::model::Model;
use crate::support::pipeline::{node, source, windowed};
use crate::support::project::{Project, assert_exit};
use crate::support::rows::{self, assert_mentions, assert_same};
use crate::support::services::Services;

#[test]
fn a_prefix_keeps_two_pipelines_apart_on_one_log() {
    let (project, events) = (Project::new(&windowed(2, 1)), events::disordered(80, 1_000));
    let (plain, apart) = events.split_at(400);
    project.write("dev.toml", format!("prefix = \"dev\"\n{}", windowed(3, 2)));
    project.write("dev.jsonl", events::lines(apart));
    project.drain(plain);
    project.run("run -f dev.toml --input events=dev.jsonl --drain");

    project.assert_totals(&Model::of(2, plain));
    let totals = Model::of(3, apart).totals();
    assert_same(&project.consume("totals -f dev.toml"), &totals);
    // With no file, streams go by the names that the broker knows.
    fs::remove_file(project.path("pipeline.toml")).unwrap();
    let broker = Services::new(&project).broker();
    assert_same(&project.consume(&format!("dev.totals --broker {}", broker.broker_address().unwrap())), &totals);
}

#[test]
fn variables_fill_in_numbers_and_queries() {
    let project = Project::new(&(source(1) + &node("picked", 1, "SELECT id FROM events WHERE name = '${WANTED}'")));
    project.edit("shards = 1", "shards = ${PICKERS:-2}");
    assert_mentions(&project.exits(2, "check").log, &["pipeline.toml:", "WANTED is not set"]);
    assert_mentions(&assert_exit(0, project.run_with(&[("WANTED", "b")], "check")).stdout, &["2 shards"]);

    let variables = [("WANTED", "b"), ("PICKERS", "3")];
    assert_mentions(&assert_exit(0, project.run_with(&variables, "check")).stdout, &["3 shards"]);
    project.write("events.jsonl", events::lines(&[Event::new(0, 0, "a", 1), Event::new(1, 0, "b", 1)]));
    let run = project.run_with(&variables, "run --input events=events.jsonl --output picked=- --drain");
    assert_eq!(rows::parse(&assert_exit(0, run).stdout), [json!({ "id": 1 })]);
}

#[test]
fn a_query_file_and_the_data_folder_are_beside_the_pipeline_file() {
    let project = Project::new("not the file that is named");
    fs::create_dir(project.path("shop")).unwrap();
    project.write("shop/main.toml", source(1) + "[nodes.picked]\nsql_file = \"picked.sql\"\n");
    assert_mentions(&project.exits(2, "check -f shop/main.toml").log, &["picked.sql"]);
    project.write("shop/picked.sql", "SELECT id\nFROM events\nWHERE nmae = 'b'");
    assert_mentions(&project.exits(2, "check -f shop/main.toml").log, &["picked.sql:3", "`name`"]);

    project.write("shop/picked.sql", "SELECT id FROM events WHERE n > ${LEAST_N:-1}");
    project.write("events.jsonl", events::lines(&[Event::new(0, 0, "a", 1), Event::new(1, 0, "b", 2)]));
    project.run("run -f shop/main.toml --input events=events.jsonl --drain");
    assert!(!project.list("shop/.stylus/broker").is_empty() && project.list(".stylus/broker").is_empty());
    assert_eq!(project.consume("picked -f shop/main.toml"), [json!({ "id": 1 })]);
}

#[test]
fn flags_and_variables_move_the_data_folder_and_the_store() {
    let (project, events) = (Project::new(&windowed(1, 1)), events::disordered(81, 500));
    project.edit("[checkpoints]", "[checkpoints]\nstore = \"overridden\"");
    project.write("events.jsonl", events::lines(&events));
    let store = format!("file://{}", project.path("uploads").display());
    project.run(&format!("run --data elsewhere --store {store} --input events=events.jsonl --drain"));

    assert!(!project.list("uploads/shop/totals/0/manifests").is_empty());
    assert!(!project.list("elsewhere/nodes").is_empty());
    for unused in [".stylus/broker", ".stylus/nodes", "elsewhere/store", "overridden"] {
        assert!(project.list(unused).is_empty(), "{unused} was used");
    }
    let consumed = assert_exit(0, project.run_with(&[("STYLUS_DATA", "elsewhere")], "consume totals"));
    assert_same(&rows::parse(&consumed.stdout), &Model::of(1, &events).totals());
}
