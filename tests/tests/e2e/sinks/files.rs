//! Files in a folder and in S3.

use std::fs::{self, File};
use std::path::PathBuf;

use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::{Value, json};
use stylus_tests::{Signal, wait};

use super::{await_log, harass, sink};
use crate::support::events::{self, Event, disordered};
use crate::support::model::Model;
use crate::support::pipeline::{source, windowed};
use crate::support::project::{Project, assert_exit, stop};
use crate::support::rows::{self, assert_mentions, assert_same};
use crate::support::s3::S3;
use crate::support::services::{Services, metric};

/// The files that a reader sees, in order.
fn published(project: &Project, folder: &str) -> Vec<PathBuf> {
    let mut files = project.list(folder);
    files.retain(|file| file.is_file());
    files.sort();
    files
}

pub fn lines(project: &Project, folder: &str) -> Vec<Value> {
    published(project, folder).iter().flat_map(|file| rows::parse(&fs::read_to_string(file).unwrap())).collect()
}

fn parquet_rows(project: &Project, folder: &str) -> Vec<Value> {
    let mut json = arrow::json::LineDelimitedWriter::new(Vec::new());
    for file in published(project, folder) {
        let batches = ParquetRecordBatchReaderBuilder::try_new(File::open(file).unwrap()).unwrap().build().unwrap();
        batches.for_each(|batch| json.write(&batch.unwrap()).unwrap());
    }
    rows::parse(&String::from_utf8(json.into_inner()).unwrap())
}

#[test]
fn a_drain_delivers_sources_results_and_rejects_once() {
    let pipeline = windowed(3, 2)
        + &sink("late", "totals.rejects", 1, "files = \"late\"")
        + &sink("out", "totals", 3, "files = \"out\", format = \"parquet\"")
        + &sink("raw", "events", 2, "files = \"raw\"")
        + &sink("bad", "raw.rejects", 1, "files = \"bad\"");
    let (project, events) = (Project::new(&pipeline), disordered(1, 3_000));
    let (first, second) = events.split_at(1_500);
    project.drain(first);
    let summary = project.drain_lines(events::lines(second) + "not JSON\n").log;
    assert_same(&parquet_rows(&project, "out"), &Model::of(3, first).drain().feed(second).totals());
    assert_same(&lines(&project, "raw"), &events::rows(&events));
    assert_same(&lines(&project, "late"), &project.consume("totals.rejects"));
    assert!(matches!(&lines(&project, "bad")[..], [it] if it["reason"] == "malformed" && it["record"] == "not JSON"));
    let counted = summary.lines().find_map(|line| line.strip_prefix("raw ")?.split_whitespace().next());
    assert_eq!(counted, Some("3000"), "{summary}");
    assert!(project.status("out").iter().all(|shard| shard["lag_records"] == 0));

    let before = published(&project, "out");
    project.run("run --drain");
    assert_eq!(published(&project, "out"), before);
}

#[test]
fn kills_and_frozen_copies_leave_each_record_once_in_whole_files() {
    let project =
        Project::new(&(source(3) + &sink("out", "events", 2, "files = \"out\", age = \"5ms\", size = \"1KB\"")));
    let (services, events) = (Services::new(&project), disordered(2, 30_000));
    let _broker = services.broker();
    std::thread::scope(|scope| {
        let harassed = scope.spawn(|| harass(&project, &services, &events));
        let mut seen = std::collections::BTreeMap::new();
        while !harassed.is_finished() {
            for file in published(&project, "out") {
                seen.entry(file).or_insert_with_key(|file| fs::read(file).unwrap());
            }
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        assert!(!seen.is_empty() && seen.iter().all(|(file, first)| fs::read(file).unwrap() == *first));
    });
    project.run("run --drain");
    assert_same(&lines(&project, "out"), &events::rows(&events));
    assert_eq!(project.list("out/.staging"), Vec::<PathBuf>::new());
}

#[test]
fn a_step_that_was_journalled_is_published_by_the_next_copy_and_a_fenced_one_publishes_nothing() {
    let project = Project::new(&(source(1) + &sink("out", "events", 1, "files = \"out\", age = \"1h\"")));
    let (services, events) = (Services::new(&project), disordered(3, 200));
    let _broker = services.broker();
    let hidden = || project.list("out/.staging");
    let old = services.node("out");
    project.produce(&events);
    wait::until("a hidden file", || !hidden().is_empty()).unwrap();
    assert_eq!(project.status("out")[0]["lag_records"], 200);

    // A folder in the file's place makes the rename fail, after the journal has noted it.
    let shard = hidden()[0].file_name().unwrap().to_str().unwrap()[1..].rsplitn(3, '-').last().unwrap().to_owned();
    let obstacle = format!("out/{shard}-000000000001.jsonl");
    fs::create_dir_all(project.path(&obstacle).join("in-the-way")).unwrap();
    assert_mentions(&stop(old).log, &["cannot publish"]);
    project.lose(&obstacle);
    project.edit("files = \"out\"", "files = \"out\", format = \"csv\"");
    let old = services.node("out");
    assert_same(&lines(&project, "out"), &events::rows(&events));

    project.produce(&events[..1]);
    wait::until("a hidden file", || !hidden().is_empty()).unwrap();
    let new = services.node("out");
    old.stop(Signal::TERM).unwrap();
    assert_eq!(published(&project, "out").len(), 1);
    wait::until("a hidden file", || !hidden().is_empty()).unwrap();
    stop(new);
    let csv = fs::read_to_string(&published(&project, "out")[1]).unwrap();
    assert_eq!((published(&project, "out").len(), csv.lines().count()), (2, 2));
}

#[test]
fn files_roll_by_age_and_by_size_and_an_unwritable_folder_is_waited_out() {
    let project = Project::new(&(source(1) + &sink("out", "events", 1, "files = \"a/out\", age = \"200ms\"")));
    let (services, events) = (Services::new(&project), disordered(4, 20_001));
    let _broker = services.broker();
    project.write("a", "");
    project.produce(&events[..1]);
    let node = services.shard("out", 0);
    await_log(&node, "trying again");
    fs::remove_file(project.path("a")).unwrap();
    project.await_caught_up("out");
    assert_eq!(lines(&project, "a/out"), events::rows(&events[..1]));
    assert!(metric(&node, "stylus_upload_failures_total", &[]) > 0.0);
    stop(node);

    project.edit("age = \"200ms\"", "age = \"1h\", size = \"300KB\"");
    project.produce(&events[1..]);
    project.run("run --drain");
    let sizes: Vec<_> = published(&project, "a/out").iter().map(|file| file.metadata().unwrap().len()).collect();
    assert!(
        sizes.len() > 3 && sizes[1..sizes.len() - 1].iter().all(|size| (300_000..600_000).contains(size)),
        "{sizes:?}"
    );
    assert_eq!(lines(&project, "a/out"), events::rows(&events));
}

#[test]
fn text_in_csv_stays_text_and_numbers_stay_numbers() {
    let columns = r#"{ "=sum" = "text", n = "int", x = "float", ok = "bool", ts = "timestamp", any = "json" }"#;
    let project = Project::new(&format!(
        "name = \"shop\"\n[streams.events]\ncolumns = {columns}\n{}{}",
        sink("out", "events", 1, "files = \"out\", format = \"csv\""),
        sink("plain", "events", 1, "files = \"plain\", format = \"csv\", spreadsheet = false")
    ));
    let texts = ["=1+1", "+1", "-1", "@a", "\tb", " =c", "'d", "e\"f,\ng", ""];
    let mut records =
        vec![json!({ "n": -5, "x": -0.5, "ok": true, "ts": 0, "any": { "a": "=" } }), json!({ "n": "x" })];
    records.extend(texts.map(|text| json!({ "=sum": text })));
    project.drain_lines(records.iter().map(|record| format!("{record}\n")).collect::<String>());
    let csv = |folder| fs::read_to_string(&published(&project, folder)[0]).unwrap();
    let cells = ["'=1+1", "'+1", "'-1", "'@a", "'\tb", "' =c", "''d", "e\"\"f,\ng", ""];
    let expected =
        "\"'=sum\",\"n\",\"x\",\"ok\",\"ts\",\"any\"\n,-5,-0.5,true,1970-01-01T00:00:00Z,\"{\"\"a\"\":\"\"=\"\"}\"\n";
    assert_eq!(csv("out"), expected.to_owned() + &cells.map(|cell| format!("\"{cell}\",,,,,\n")).concat());
    assert_mentions(&csv("plain"), &["\"=sum\",", "\n\"=1+1\","]);
    assert!(matches!(&project.consume("out.rejects")[..], [it] if it["offset"] == 1));
}

#[test]
fn retention_waits_for_a_sink_up_to_its_cap_and_a_reset_accepts_the_loss() {
    let canary = "\n[streams.canary]\nretention = \"1ms\"\ncolumns = { n = \"int\" }\n";
    let project = Project::new(&(source(1) + canary + &sink("out", "events", 1, "files = \"out\"")));
    project.edit("idle = ", "retention = { age = \"1ms\", cap = \"2MB\" }\nidle = ");
    let (services, events) = (Services::new(&project), disordered(5, 100));
    let _broker = services.broker();
    let await_fewer = |stream: &str, than: usize| {
        let count = || Some(project.run_with(&[], &format!("consume {stream}"))).filter(|it| it.code == Some(0));
        wait::until("retention", || count().is_some_and(|it| it.stdout.lines().count() < than)).unwrap();
    };
    stop(services.node("out"));
    project.produce(&events);
    project.run("produce canary produced.jsonl");
    await_fewer("canary", 1);
    project.run("run --drain");
    assert_eq!(lines(&project, "out"), events::rows(&events));
    await_fewer("events", 1);

    let flood = vec![Event::new(0, 0, &"x".repeat(1_000), 0); 1_000];
    (0..4).for_each(|_| project.produce(&flood));
    await_fewer("events", 2_100);
    let refusal = assert_exit(2, services.shard("out", 0).finish().unwrap()).log;
    assert_mentions(&refusal, &["retention has deleted", "`stylus reset out`"]);
    project.run("reset out");
    project.produce(&events[..1]);
    project.run("run --drain");
    assert_eq!(lines(&project, "out").last(), Some(&events[0].row()));

    project.edit("[nodes.out]", "[nodes.other]");
    project.run("forget out");
    assert!(project.status("out").is_empty());
}

#[test]
fn s3_gets_each_record_once_through_kills_and_a_file_that_goes_in_parts() {
    let s3 = S3::start();
    let project =
        s3.project(&(source(2) + &sink("out", "events", 2, "files = \"s3://checkpoints/out\", age = \"5ms\"")));
    let (services, mut events) = (Services::new(&project), disordered(6, 2_000));
    let _broker = services.broker();
    // A new server holds up its first uploads for many seconds, and every kill would land there.
    project.drain(&events[..2]);
    harass(&project, &services, &events[2..]);
    project.edit("5ms", "1h");
    let large = vec![Event::new(0, 0, &"x".repeat(9_000), 0); 2_000];
    project.produce(&large);
    project.run("run --drain");
    events.extend(large);
    // The upload of a copy that was killed can arrive after its successor has cleaned up.
    project.run("run --drain");
    let objects = s3.objects("out");
    assert!(objects.iter().any(|(_, text)| text.len() > 8 << 20), "no file needs two parts");
    objects.iter().for_each(|(name, _)| assert!(name.starts_with("out/out-") && name.ends_with(".jsonl"), "{name}"));
    assert_same(&objects.iter().flat_map(|(_, text)| rows::parse(text)).collect::<Vec<_>>(), &events::rows(&events));
}
