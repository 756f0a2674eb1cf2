//! Each record reaches the archive once, and DuckDB reads it as it is.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use stylus_tests::{Process, wait};

use super::{BRIEF, ODD, archived, ask, leave_only_in_archive, lose_log, query};
use crate::retention::{CANARY, await_fewer};
use crate::support::events::{self, Event};
use crate::support::model::Model;
use crate::support::pipeline::{node, source, totals};
use crate::support::project::{Project, assert_exit, stop};
use crate::support::rows::{self, assert_mentions, assert_same};
use crate::support::s3::S3;
use crate::support::services::{Services, metric};

const RUN_SQL: &str = "
import duckdb, sys
duckdb.sql('SET enable_progress_bar = false; SET autoinstall_known_extensions = false')
for (row,) in duckdb.sql(f'SELECT to_json(t)::varchar FROM ({sys.argv[1]}) t').fetchall():
    print(row)";

fn duckdb(project: &Project, sql: &str) -> Vec<Value> {
    let finish = |command: &mut Command| assert_exit(0, Process::spawn(command).unwrap().finish().unwrap()).stdout;
    let python = finish(&mut Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../ops/setup/duckdb.sh")));
    rows::parse(&finish(Command::new(python.trim()).args(["-I", "-c", RUN_SQL, sql]).current_dir(project.path(""))))
}

/// The rows of `events` in the archive at `folder`, as DuckDB reads them.
fn events_in(project: &Project, folder: &str) -> Vec<Value> {
    let ts = "strftime(ts AT TIME ZONE 'UTC', '%Y-%m-%dT%H:%M:%SZ') AS ts";
    duckdb(project, &format!("SELECT id, {ts}, name, n FROM '{folder}/**/*.parquet' WHERE id >= 0"))
}

#[test]
fn a_drain_completes_the_archives_of_a_stream_and_of_a_node() {
    let pipeline = source(2) + "archive = \"history\"\n" + &totals("events", 2) + "archive = \"results\"\n";
    let (project, events) = (Project::new(&pipeline), events::disordered(1, 3_000));
    assert_mentions(&project.run("check").stdout, &["sink events.archive <- events", "an archive in results"]);
    project.drain(&events);
    assert_same(&events_in(&project, "history"), &events::rows(&events));
    let start = "strftime(window_start AT TIME ZONE 'UTC', '%Y-%m-%dT%H:%M:%SZ') AS window_start";
    let results = duckdb(&project, &format!("SELECT {start}, name, hits, total FROM 'results/*/*/*.parquet'"));
    assert_same(&results, &project.consume("totals"));
    assert_eq!(project.status("events.archive")[0]["lag_records"], 0);

    // A later run has a new column, whose name a folder has too.
    project.edit("n = \"int\" }", "n = \"int\", colour = \"text\", hour = \"int\" }");
    project.drain_lines(ODD);
    let all = "read_parquet('history/**/*.parquet', union_by_name = true)";
    let summary = format!(
        "SELECT count(*) AS records, count(DISTINCT (_partition, _offset)) AS places, count(_error) AS malformed, \
         max(colour) AS colour, count(hour_) AS hours, count(*) FILTER (_record = 'not json \\xFF'::blob) AS kept, \
         bool_and(date + to_hours(hour::int) = date_trunc('hour', _append_time AT TIME ZONE 'UTC')) AS placed FROM {all}"
    );
    let expected = json!({
        "records": 3_004, "places": 3_004, "malformed": 3, "colour": "red", "hours": 0, "kept": 1, "placed": true
    });
    assert_eq!(duckdb(&project, &summary), [expected]);
}

/// Produces `events` in parts, and kills the archive's writer after each: at once, or a little later.
fn produce_and_kill(project: &Project, events: &[Event]) {
    let (services, mut random) = (Services::new(project), fastrand::Rng::with_seed(7));
    let _broker = services.broker();
    for part in events.chunks(events.len() / 12) {
        project.produce(part);
        let writer = services.node("events.archive");
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..90)));
        drop(writer);
    }
    project.run("run --drain");
}

#[test]
fn each_record_is_archived_once_through_kills() {
    let (project, events) = (Project::new(&archived(3, "")), events::disordered(2, 6_000));
    produce_and_kill(&project, &events);
    assert_same(&events_in(&project, "history"), &events::rows(&events));
    assert_eq!(project.list("history/.staging"), Vec::<std::path::PathBuf>::new());
}

#[test]
fn an_archive_on_s3_is_written_once_and_read_back() {
    let (s3, events) = (S3::start(), events::disordered(3, 3_000));
    let project = s3.project(&archived(2, "").replace("\"history\"", "\"s3://checkpoints/history\""));
    produce_and_kill(&project, &events);
    // DuckDB would have to download an extension to speak S3.
    for (name, bytes) in s3.download("history") {
        std::fs::create_dir_all(project.path(&name).parent().unwrap()).unwrap();
        project.write(&name, bytes);
    }
    assert_same(&events_in(&project, "history"), &events::rows(&events));
    lose_log(&project);
    assert_same(&query(&project, "SELECT * FROM events"), &events::rows(&events));
}

#[test]
fn retention_waits_for_an_archive_that_cannot_be_written() {
    let (project, events) = (Project::new(&(archived(1, BRIEF) + CANARY)), events::disordered(4, 500));
    project.write("history", "a file where the folder should be");
    let services = Services::new(&project);
    let broker = services.broker();
    let writer = services.shard("events.archive", 0);
    project.produce(&events);
    wait::until("a complaint", || writer.log().contains("trying again")).unwrap();
    project.run("produce canary produced.jsonl");
    await_fewer(&project, "canary", 1);
    assert_same(&project.consume("events"), &events::rows(&events));
    assert_eq!(project.status("events.archive")[0]["lag_records"], 500);
    assert_eq!(metric(&broker, "stylus_lag_records", &[("node", "events.archive")]), 500.0);

    stop(writer);
    stop(broker);
    std::fs::remove_file(project.path("history")).unwrap();
    leave_only_in_archive(&project);
    assert_same(&query(&project, "SELECT * FROM events"), &events::rows(&events));
}

#[test]
fn an_archive_outlives_its_log_and_goes_on_with_the_next() {
    let (project, events) = (Project::new(&(archived(1, "") + &totals("events", 1))), events::disordered(5, 600));
    project.produce(&events[..400]);
    project.run("run --drain");
    lose_log(&project);
    project.produce(&events[400..]);
    assert_same(&query(&project, "SELECT * FROM events"), &events::rows(&events));
    project.run("run --drain");
    assert_same(&query(&project, "SELECT * FROM events"), &events::rows(&events));
    project.assert_totals(&Model::of(1, &events[400..]).drain());
}

#[test]
fn mistakes_in_the_key_are_refused_with_their_place() {
    let with_node = |key: &str| archived(1, "") + &node("all", 1, "SELECT * FROM events") + key;
    for (pipeline, words) in [
        (with_node("archive = \"./history/all\""), "the archive of `events` is there too"),
        (with_node("archive = { every = \"1m\" }"), "`to`"),
        (with_node("archive = { to = \"all\", evry = \"1m\" }"), "did you mean `every`"),
        (with_node("archive = \"\""), "give a folder"),
        (with_node("archive = \"ftp://host/all\""), "s3://"),
    ] {
        assert_mentions(&Project::new(&pipeline).exits(2, "check").log, &["pipeline.toml:", words]);
    }
    let project = Project::new(&archived(1, ""));
    assert_mentions(&ask(&project, 2, "", "SELECT * FROM events.archive").log, &["unknown stream"]);
}
