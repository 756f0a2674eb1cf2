//! Every format gives the same results, and `--input` adds nothing twice in any.

use std::io::{Read, Write};
use std::process::Stdio;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use parquet::arrow::ArrowWriter;
use serde_json::json;
use stylus_tests::{Signal, wait};

use crate::support::events::{self, Event, time};
use crate::support::model::Model;
use crate::support::pipeline::{node, source, windowed};
use crate::support::project::{Project, assert_exit};
use crate::support::rows::{self, assert_mentions, assert_same};
use crate::support::terminal::terminal;

pub const HEADER: &str = "\u{feff}Events, March\r\n\r\nName;N ;TS;id\r\n";

pub fn csv_rows(events: &[Event]) -> String {
    events.iter().map(|it| format!("\"{}\";{};{};{}\r\n", it.name, it.n, time(it.seconds), it.id)).collect()
}

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn message_pack(events: &[Event]) -> Vec<u8> {
    events.iter().flat_map(|event| rmp_serde::to_vec(&event.row()).unwrap()).collect()
}

fn parquet(events: &[Event]) -> Vec<u8> {
    let numbers = |of: fn(&Event) -> i64| Arc::new(events.iter().map(of).collect::<Int64Array>());
    let times = TimestampMillisecondArray::from_iter_values(events.iter().map(|it| it.seconds * 1_000));
    let columns: [(_, ArrayRef); 4] = [
        ("ID", numbers(|it| it.id as i64)),
        ("TS", Arc::new(times.with_timezone("UTC"))),
        ("NAME", Arc::new(StringArray::from_iter_values(events.iter().map(|it| &it.name)))),
        ("N", numbers(|it| it.n)),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn a_folder_of_growing_files_in_every_format_is_loaded_once() {
    let (project, events) = (Project::new(&source(1)), events::disordered(110, 500));
    std::fs::create_dir_all(project.path("in/deeper")).unwrap();
    ["in/README.md", "in/_SUCCESS", "in/.hidden"].iter().for_each(|name| project.write(name, "no record\n"));
    let parts: Vec<_> = events.chunks(100).collect();
    for count in [50, 50, 100] {
        let utf16 = format!("\u{feff}{}", events::lines(&parts[3][..count]));
        project.write("in/1.csv", HEADER.to_owned() + csv_rows(&parts[0][..count]).trim_end());
        project.write("in/2.json", serde_json::to_string_pretty(&events::rows(&parts[1][..count])).unwrap());
        project.write("in/3.msgpack", message_pack(&parts[2][..count]));
        project.write("in/10.jsonl", utf16.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
        project.write(
            "in/deeper/a.gz",
            parts[4][..count].chunks(50).flat_map(|it| gzip(&events::lines(it))).collect::<Vec<_>>(),
        );
        project.run("run --input events=in --input events=in/*.csv --drain");

        let loaded: Vec<_> = parts.iter().flat_map(|part| events::rows(&part[..count])).collect();
        assert_same(&project.consume("events"), &loaded);
        assert_eq!(project.consume("events")[150..200], events::rows(&parts[3][..50]));
    }
}

#[test]
fn a_run_that_is_killed_while_loading_compressed_csv_carries_on_exactly() {
    let (project, events) = (Project::new(&windowed(1, 1)), events::disordered(111, 240_000));
    let (mut file, mut loaded) = (gzip(HEADER), 0);
    for part in events.chunks(120_000) {
        file.extend(gzip(&csv_rows(part)));
        project.write("events.csv.gz", &file);
        let run = project.spawn("run --input events=events.csv.gz --listen 127.0.0.1:0");
        let address = run.broker_address().unwrap();
        let follower = project.spawn(&format!("consume events --follow --from {loaded} --broker {address}"));
        wait::until("the load to go on", || !follower.stdout().is_empty()).unwrap();
        let children = run.pid().children();
        run.stop(Signal::KILL).unwrap();
        wait::until("the children to end", || children.iter().all(|child| !child.is_alive())).unwrap();
        loaded = project.run("consume events").stdout.lines().count();
    }
    project.run("run --input events=events.csv.gz --drain");
    project.assert_totals(&Model::of(1, &events));
}

#[test]
fn a_table_that_is_exported_again_is_new_only_if_its_first_row_is() {
    let (project, events) = (Project::new(&source(1)), events::disordered(112, 30));
    let load = |code, events: &[Event]| {
        project.write("events.csv", HEADER.to_owned() + &csv_rows(events));
        project.exits(code, "run --input events=events.csv --drain").log
    };
    load(0, &events[..10]);
    assert_mentions(&load(0, &events[10..20]), &["events.csv", "not the file"]);
    assert_mentions(&load(2, &[&events[10..15], &events[20..]].concat()), &["events.csv", "has changed"]);
    assert_eq!(project.consume("events"), events::rows(&events[..20]));
}

#[test]
fn standard_input_is_told_by_its_content() {
    let (project, events) = (Project::new(&source(1)), events::disordered(113, 20));
    for bytes in [gzip(&(HEADER.to_owned() + &csv_rows(&events[..10]))), message_pack(&events[10..])] {
        let mut producer = project.spawn("produce events");
        producer.write(&bytes).unwrap();
        assert_exit(0, producer.finish().unwrap());
    }
    assert_eq!(project.consume("events"), events::rows(&events));
}

#[test]
fn an_unclear_file_is_refused_before_any_is_appended_and_its_setting_mends_it() {
    let project = Project::new(&(source(1) + &node("times", 1, "SELECT ts FROM events")));
    project.write("a.csv", "id,ts,name,n\n");
    project.write("b.csv", "id,ts,name,n\n1,01/02/2024,a,1\n");
    project.write("first.jsonl", "{}\n");
    for command in ["produce events first.jsonl *.csv", "run --input events=*.csv --drain"] {
        assert_mentions(&project.exits(2, command).log, &["b.csv:2", "01/02/2024", "format = \"%d/%m/%Y\""]);
    }
    assert_mentions(&project.exits(2, "produce events *.tsv").log, &["no file", "*.tsv"]);
    assert!(project.consume("events").is_empty());

    project.edit("ts = \"timestamp\"", "ts = { type = \"timestamp\", format = \"%d/%m/%Y\" }");
    project.run("run --input events=*.csv --drain");
    assert_eq!(project.consume("times"), [json!({ "ts": "2024-02-01T00:00:00Z" })]);
}

#[test]
fn a_text_log_is_cut_by_a_pattern_and_its_other_lines_are_rejects() {
    let stream = r#"name = "app"
[streams.log]
pattern = '^(?<ts>\S+ \S+) (?<level>[A-Z]+) (?<message>.*)'
columns = { ts = "timestamp" }
"#;
    let project =
        Project::new(&(stream.to_owned() + &node("errors", 1, "SELECT ts, message FROM log WHERE level = 'ERROR'")));
    project.write("app.log", "2024-03-01 10:00:00,250 ERROR no disk\nTraceback\n2024-03-01 10:00:01,000 INFO up\n");
    let run = project.run("run --input log=app.log --output errors=- --drain");
    assert_mentions(&run.log, &["app.log:2", "does not match"]);
    assert_eq!(rows::parse(&run.stdout), [json!({ "ts": "2024-03-01T10:00:00.250Z", "message": "no disk" })]);
    assert_eq!(project.consume("errors.rejects")[0]["record"], "Traceback");
}

#[test]
fn parquet_is_a_sample_an_input_that_may_grow_and_a_pipe() {
    let (project, events) = (Project::new(""), events::disordered(114, 6_000));
    std::fs::remove_file(project.path("pipeline.toml")).unwrap();
    project.write("events.parquet", parquet(&events[..2_000]));
    project.run("init events.parquet");
    for count in [2_000, 2_000, 4_000] {
        project.write("events.parquet", parquet(&events[..count]));
        project.run("run --input events=events.parquet --drain");
    }
    let mut producer = project.spawn("produce events");
    producer.write(&parquet(&events[4_000..])).unwrap();
    assert_exit(0, producer.finish().unwrap());
    project.write("cut.parquet", &parquet(&events)[..1_000]);
    assert_mentions(&project.exits(1, "produce events cut.parquet").log, &["cut.parquet", "cut short"]);
    assert_eq!(project.consume("events"), events::rows(&events));
}

#[test]
fn a_long_load_shows_its_progress_on_a_terminal_alone() {
    let project = Project::new(&source(1));
    std::fs::create_dir_all(project.path("other/broker")).unwrap();
    let (mut screen, terminal) = terminal();
    let mut command = project.command("produce events");
    let mut shown = command.stdin(Stdio::piped()).stderr(terminal).spawn().unwrap();
    drop(command);
    let (mut piped, mut text) = (project.spawn("produce events --data other"), Vec::new());
    let mut look = |text: &mut Vec<u8>| drop(screen.read_to_end(text));
    let has_bar = || {
        shown.stdin.as_mut().unwrap().write_all(b"{\"id\":1}\n").unwrap();
        piped.write(b"{\"id\":1}\n").unwrap();
        look(&mut text);
        String::from_utf8_lossy(&text).matches(" records in ").count() > 2
    };
    wait::until("a progress bar", has_bar).unwrap();
    drop(shown.stdin.take());
    assert!(shown.wait().unwrap().success());
    look(&mut text);
    let text = String::from_utf8_lossy(&text);
    let last = text.rsplit(" records in ").next().unwrap();
    assert!(last.contains("\r\x1b[K") && last.contains("appended"), "the bar was not erased: {text:?}");
    assert!(!assert_exit(0, piped.finish().unwrap()).log.contains(['\r', '\x1b']));
}
