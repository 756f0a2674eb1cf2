//! The local engine.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::cases::{self, Case};
use crate::processors::follow;
use crate::support::events::{self, Event, START, time};
use crate::support::model::Model;
use crate::support::pipeline::{node, source, windowed};
use crate::support::project::Project;
use crate::support::rows::{self, assert_mentions, assert_same};

/// With the least memory a step is small, so that there are many.
fn check(case: &Case) {
    ["", "--shards 3 --memory 64MiB", "--shards 1 --memory 32MiB"].into_iter().for_each(|flags| case.check(flags));
    case.project.run(&case.backfill_from_archives("--memory 64MiB"));
    case.assert_as_live();
}

#[test]
fn the_guide_gives_what_it_shows() {
    follow(include_str!("../../../../docs/backfill.md"));
}

#[test]
fn sql_rust_python_and_a_program_give_what_they_gave_live() {
    check(&cases::languages());
}

#[test]
fn every_operator_gives_what_it_gave_live() {
    check(&cases::queries());
}

#[test]
fn trending_gives_what_it_gave_live() {
    [false, true].into_iter().for_each(|in_rust| check(&cases::trending(in_rust)));
}

#[test]
fn log_merge_gives_what_it_gave_live() {
    check(&cases::log_merge());
    check(&cases::log_merge_in_rust());
}

/// The filter's watermark passes its last record, and the partitions end an hour apart.
#[test]
fn a_timer_that_sets_itself_again_stops_where_it_did_live() {
    let script = "from datetime import timedelta\n\
                  def process(record, context): context.set_timer(context.time + timedelta(minutes=1))\n\
                  def on_timer(context):\n    process(None, context)\n    return {\"at\": context.time}\n";
    let beats = "\n[nodes.beats]\npython = \"beats.py\"\nkey_by = \"name\"\ninputs = [\"kept\"]\n";
    let pipeline = source(2) + "key = \"name\"\n" + &node("kept", 1, "SELECT * FROM events WHERE n > 0") + beats;
    let project = Project::new(&pipeline);
    project.write("beats.py", script);
    let mut all = vec![Event::new(0, 0, "a", 1)];
    all.extend((1..=8).map(|id| Event::new(id, id as i64 * 3_600, &format!("name-{id}"), 0)));
    project.write("events.jsonl", events::lines(&all));
    check(&Case::new(project, "--input events=events.jsonl", "beats"));

    let project = Project::new(&pipeline.replace("partitions = 2", "partitions = 1"));
    project.write("beats.py", script);
    project.write("events.jsonl", events::lines(&all));
    let beats = project.run(&format!("backfill beats --input events=events.jsonl --to {}", time(START + 600))).stdout;
    assert_eq!(rows::parse(&beats).last(), Some(&json!({ "at": time(START + 660) })));
}

#[test]
fn a_period_has_the_windows_and_the_late_records_that_it_had_live() {
    let project = Project::new(&(windowed(2, 1) + &node("ids", 1, "SELECT id FROM events WHERE n > 50")));
    let (all, period) = (events::disordered(3, 20_000), START + 600..START + 1_800);
    project.write("events.jsonl", events::lines(&all));
    let flags = format!("--input events=events.jsonl --from {} --to {}", time(period.start), time(period.end));
    let is_inside = |event: &Event| period.contains(&event.seconds);

    let (model, finished) =
        (Model::new(2).feed_where(&all, is_inside), project.run(&format!("backfill totals {flags}")));
    assert_same(&rows::parse(&finished.stdout), &model.totals());
    assert_mentions(&finished.log, &[&format!("totals had {} rejects", model.late().len())]);
    let ids: Vec<Value> = all.iter().filter(|it| is_inside(it) && it.n > 50).map(|it| json!({ "id": it.id })).collect();
    assert_same(&rows::parse(&project.run(&format!("backfill ids {flags}")).stdout), &ids);
    assert!(project.list(".stylus/broker").is_empty(), "it opened the log");
}

#[test]
fn a_period_of_an_archive_reads_only_the_files_that_can_matter() {
    let project = Project::new(&windowed(2, 1));
    project.edit("[streams.events]\n", "[streams.events]\narchive = \"history\"\n");
    let (all, period) = (events::disordered(3, 20_000), START + 600..START + 1_200);
    // Each run closes its files.
    for (index, part) in all.chunks(4_000).enumerate() {
        project.write(&format!("{index}.jsonl"), events::lines(part));
        project.run(&format!("run --drain --input events={index}.jsonl"));
    }
    let backfill = format!("backfill totals --from {} --to {}", time(period.start), time(period.end));
    let expected = Model::new(2).feed_where(&all, |event| period.contains(&event.seconds)).totals();
    assert_same(&rows::parse(&project.run(&backfill).stdout), &expected);

    let is_last = |file: &&PathBuf| file.to_string_lossy().contains("_000000008000_000000010000_");
    let files = crate::archive::files(&project);
    assert_eq!(files.iter().filter(is_last).map(|file| std::fs::write(file, "damaged").unwrap()).count(), 2);
    assert_same(&rows::parse(&project.run(&backfill).stdout), &expected);
    assert_mentions(&project.exits(1, "backfill totals").log, &["_000000008000_000000010000_"]);
}

#[test]
fn shards_send_each_other_rows_by_the_routes_that_live_ones_use() {
    let (project, all) = (Project::new(&windowed(3, 1)), events::disordered(5, 600));
    project.write("events.jsonl", events::lines(&all));
    for shards in [2, 3, 4] {
        let finished = project.run(&format!("backfill totals --input events=events.jsonl --shards {shards}"));
        assert_same(&rows::parse(&finished.stdout), &Model::of(3, &all).totals());
    }
}

#[test]
fn several_files_are_one_stream_and_an_empty_one_gives_nothing() {
    let (project, all) = (Project::new(&windowed(3, 1)), events::disordered(4, 3_001));
    std::fs::create_dir(project.path("logs")).unwrap();
    let rows = all[1_000..].iter().map(|it| format!("{},{},{},{}\n", it.id, time(it.seconds), it.name, it.n));
    project.write("logs/2.jsonl", events::lines(&all[..1_000]));
    project.write("logs/10.csv", "id,ts,name,n\n".to_owned() + &rows.collect::<String>());
    project.write("logs/5.jsonl", "");
    assert_same(&rows::parse(&project.run("backfill totals --input events=logs").stdout), &Model::of(3, &all).totals());
    assert_eq!(project.run("backfill totals --input events=logs/5.jsonl").stdout, "");
}

#[test]
fn mistakes_are_refused_before_anything_runs() {
    let timeless =
        "\n[streams.plain]\ncolumns = { n = \"int\" }\n".to_owned() + &node("copy", 1, "SELECT n FROM plain");
    let project = Project::new(&(windowed(1, 1) + &timeless));
    project.write("e.jsonl", events::lines(&events::disordered(1, 5)));
    for (arguments, words) in [
        ("totals", "give its records with --input events=FILE"),
        ("total --input events=e.jsonl", "no node `total`"),
        ("totals --input events=-", "save it to a file first"),
        ("totals --input events@1=e.jsonl", "count from 0 to 0"),
        ("totals --input events=e.jsonl --output totals=e.jsonl", "would overwrite e.jsonl"),
        ("totals --input events=e.jsonl --output copy=out", "does not write `copy`"),
        ("totals --input events=e.jsonl --into totals=copy", "only it writes its stream"),
        ("totals --input events=e.jsonl --from 2024-03-02 --to 2024-03-01", "later than --from"),
        ("totals --input events=e.jsonl --memory 1MiB", "at least 32MiB"),
        ("totals --input events=e.jsonl -- --master local", "needs --engine spark"),
        ("copy --input plain=e.jsonl --from 2024-03-01", "need event time"),
        ("--input events=e.jsonl --input plain=e.jsonl", "say where the results go"),
    ] {
        assert_mentions(&project.exits(2, &format!("backfill {arguments}")).log, &[words]);
    }
    assert!(project.list(".stylus/backfills").is_empty());
    let finished =
        project.run_with(&[("SPARK_HOME", "nowhere")], "backfill totals --input events=e.jsonl --engine spark");
    assert_mentions(&finished.log, &["cannot run nowhere/bin/spark-submit", "SPARK_HOME"]);
}
