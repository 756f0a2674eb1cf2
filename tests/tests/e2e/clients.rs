//! `produce` and `consume`, and how they find their broker.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use chrono::{DateTime, SecondsFormat};
use stylus_tests::wait;

use crate::support::events;
use crate::support::pipeline::windowed;
use crate::support::project::{Project, assert_exit};
use crate::support::rows::{self, assert_mentions, assert_same};
use crate::support::services::Services;

#[test]
fn lines_are_appended_as_they_are_but_for_their_framing() {
    let project = Project::new(&windowed(1, 1));
    project.write("first.jsonl", "\u{feff}{\"id\": 1}\r\n\r\n\nnot json\n{ \"id\" : 2 }");
    project.write("second.jsonl", "{\"id\": 3}\n");
    project.run("produce events first.jsonl second.jsonl");
    assert_eq!(project.run("consume events").stdout, "{\"id\": 1}\nnot json\n{ \"id\" : 2 }\n{\"id\": 3}\n");
}

#[test]
fn a_line_that_is_too_long_is_named_and_the_others_are_appended() {
    let project = Project::new(&windowed(1, 1));
    project.write("long.jsonl", format!("{{}}\n\n{}\n{{\"id\":1}}\n", "x".repeat((8 << 20) + 1)));
    let log = project.exits(1, "produce events long.jsonl").log;
    assert!(log.contains("long.jsonl:3") || log.contains("long.jsonl") && log.contains("line 3"), "{log}");
    assert_eq!(project.run("consume events").stdout, "{}\n{\"id\":1}\n");
}

#[test]
fn consume_prints_a_table_when_asked() {
    let project = Project::new(&windowed(1, 1));
    project.write("events.jsonl", "{\"name\":\"tea\",\"n\":300}\n{\"name\":\"cakes\",\"n\":5}\n");
    project.run("produce events events.jsonl");
    assert_eq!(project.run("consume events --table").stdout, "name     n\n-----  ---\ntea    300\ncakes    5\n");
}

#[test]
fn consume_ends_quietly_when_its_reader_does_even_on_a_quiet_stream() {
    let (project, events) = (Project::new(&windowed(1, 1)), events::disordered(93, 5_000));
    let services = Services::new(&project);
    let _broker = services.broker();
    project.produce(&events);
    // The first has more to print than a pipe holds, and the second nothing more.
    for flags in ["", "--follow --from 4999"] {
        let mut command = project.command(&format!("consume events {flags} --broker {}", services.address));
        let mut consumer = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let first = BufReader::new(consumer.stdout.take().unwrap()).lines().next();
        let ended = wait::until("it to end", || consumer.try_wait().unwrap().is_some());
        consumer.kill().unwrap();
        let output = consumer.wait_with_output().unwrap();
        assert!(first.unwrap().unwrap().starts_with('{') && ended.is_ok(), "{flags}");
        assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""));
    }
}

#[test]
fn a_run_ends_quietly_when_the_reader_of_an_output_does_but_completes_a_drain() {
    let (project, events) = (Project::new(&windowed(1, 1)), events::disordered(94, 5_000));
    project.produce(&events);
    for flags in ["--listen 127.0.0.1:0", "--drain --output totals=totals.jsonl"] {
        let mut command = project.command(&format!("run --output events=- {flags}"));
        let mut run = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let first = BufReader::new(run.stdout.take().unwrap()).lines().next();
        let ended = wait::until("it to end", || run.try_wait().unwrap().is_some());
        run.kill().unwrap();
        let output = run.wait_with_output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(first.unwrap().unwrap().starts_with('{') && ended.is_ok(), "{flags}");
        assert!(output.status.success() && !log.contains("error"), "{log}");
    }
    let totals = crate::support::rows::parse(&project.read("totals.jsonl"));
    crate::support::rows::assert_same(&totals, &crate::support::model::Model::of(1, &events).totals());
}

#[test]
fn a_key_keeps_its_records_in_order() {
    let (project, events) = (Project::new(&windowed(4, 1)), events::disordered(90, 2_000));
    project.edit("time = \"ts\"", "time = \"ts\"\nkey = \"name\"");
    events.chunks(999).for_each(|part| project.produce(part));

    let (mut found, mut expected) = (project.consume("events"), events::rows(&events));
    assert_ne!(found, expected, "one partition has them all");
    for rows in [&mut found, &mut expected] {
        rows.sort_by_key(|row| row["name"].to_string());
    }
    assert_eq!(found, expected);
}

#[test]
fn consume_starts_from_an_offset_or_a_time() {
    let (project, events) = (Project::new(&windowed(1, 1)), events::disordered(91, 300));
    let consume = |from: &str| rows::parse(&project.run(&format!("consume events --from {from}")).stdout);
    project.produce(&events[..200]);
    let between = now_millis() + 2;
    wait::until("the clock to move on", || now_millis() > between).unwrap();
    project.produce(&events[200..]);

    // The offset lies inside a batch.
    assert_eq!(consume("150"), events::rows(&events[150..]));
    assert!(consume("300").is_empty());
    let between = DateTime::from_timestamp_millis(between).unwrap().to_rfc3339_opts(SecondsFormat::Millis, true);
    assert_eq!(consume(&between), events::rows(&events[200..]));
    assert_eq!(consume("2001-01-01T00:00:00Z"), events::rows(&events));
}

#[test]
fn follow_prints_what_an_open_producer_sends_even_across_a_restart_of_the_broker() {
    let (project, events) = (Project::new(&windowed(3, 1)), events::disordered(92, 300));
    let services = Services::new(&project);
    let broker = services.broker();
    project.produce(&events[..100]);
    let follower = project.spawn(&format!("consume events --follow --broker {}", services.address));
    let mut producer = project.spawn(&format!("produce events --broker {}", services.address));
    let await_lines = |count| wait::until("the follower", || follower.stdout().matches('\n').count() >= count).unwrap();

    producer.write(events::lines(&events[100..200]).as_bytes()).unwrap();
    await_lines(200);
    drop(broker);
    let _broker = services.broker();
    producer.write(events::lines(&events[200..]).as_bytes()).unwrap();
    await_lines(300);

    assert_exit(0, producer.finish().unwrap());
    assert_same(&rows::parse(&follower.stdout()), &events::rows(&events));
}

#[test]
fn a_second_broker_on_the_same_folder_is_turned_away() {
    let project = Project::new(&windowed(1, 1));
    let services = Services::new(&project);
    let _broker = services.broker();
    assert_mentions(&project.exits(1, "broker --listen 127.0.0.1:0").log, &["another broker", "--data"]);
    assert_eq!(project.read(".stylus/broker.address").trim(), services.address);
}

#[expect(clippy::disallowed_methods, reason = "the broker's process stamps appends with the real clock")]
fn now_millis() -> i64 {
    std::time::SystemTime::now().duration_since(std::time::UNIX_EPOCH).unwrap().as_millis() as i64
}
