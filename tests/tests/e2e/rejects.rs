//! No record stops a node, and none is dropped without a trace.

use serde_json::{Value, json};

use crate::support::events::{self, DAY, Event, START, time};
use crate::support::model::Model;
use crate::support::pipeline::{chain, node, source, windowed};
use crate::support::project::Project;
use crate::support::rows::{assert_mentions, assert_same};

#[test]
fn a_record_is_late_from_the_moment_that_the_watermark_reaches_the_end_of_its_window() {
    let project = Project::new(&windowed(1, 1));
    // Lateness is 30 s, so second 89 leaves the first minute open and second 90 closes it.
    let seconds = [0, 89, 59, 90, 59, 60];
    let events: Vec<_> = seconds.iter().enumerate().map(|(id, &second)| Event::new(id, second, "a", 1)).collect();
    let summary = project.drain(&events);

    let row = |start, hits| json!({ "window_start": time(START + start), "name": "a", "hits": hits, "total": hits });
    assert_eq!(project.consume("totals"), [row(0, 2), row(60, 3)]);
    assert_eq!(project.rejected_ids("totals", "late"), [4]);
    assert_mentions(&(summary.stdout + &summary.log), &["totals", "late"]);
}

#[test]
fn poison_records_are_quoted_with_their_place_in_the_log() {
    let nested = format!("{{\"n\":{}", "[".repeat(100_000));
    let poison: [&[u8]; 9] = [
        b"not json",
        b"[1, 2]",
        br#"{"ts": "2024-03-01T00:00:00Z", "name": "cut"#,
        br#"{"ts": "2024-03-01T00:00:00Z"} trailing"#,
        br#"{"ts": "2024-03-01T00:00:00Z", "n": "many"}"#,
        br#"{"ts": "yesterday"}"#,
        br#"{"name": "timeless"}"#,
        b"{\"ts\": \"2024-03-01T00:00:00Z\", \"name\": \"\xff\"}",
        nested.as_bytes(),
    ];
    // Each follows a sound record, and with three partitions they land in all of them.
    let sound: Vec<_> = (0..poison.len()).map(|id| Event::new(id, id as i64, "a", 1)).collect();
    let pair = |(event, line): (&Event, &[u8])| [event.row().to_string().as_bytes(), b"\n", line, b"\n"].concat();
    let project = Project::new(&windowed(3, 2));
    project.drain_lines(sound.iter().zip(poison).flat_map(pair).collect::<Vec<_>>());

    assert_same(&project.consume("totals"), &Model::of(3, &sound).totals());
    let mut rejects = project.consume("totals.rejects");
    let details: Vec<_> = rejects.iter_mut().map(|it| it.as_object_mut().unwrap().remove("detail").unwrap()).collect();
    assert!(details.iter().all(|detail| !detail.as_str().unwrap().is_empty()));
    assert_mentions(&Value::from(details).to_string(), &["`n`", "many", "`ts`", "UTF-8"]);
    let expected = poison.iter().zip((1..).step_by(2)).map(|(line, place)| {
        let (partition, offset, record) = (place % 3, place / 3, String::from_utf8_lossy(line));
        json!({ "reason": "malformed", "stream": "events", "partition": partition, "offset": offset, "record": record })
    });
    assert_same(&rejects, &expected.collect::<Vec<_>>());
}

#[test]
fn a_column_of_the_wrong_type_troubles_only_the_nodes_that_read_it() {
    let nodes = node("names", 1, "SELECT name FROM events") + &node("numbers", 1, "SELECT n FROM events");
    let project = Project::new(&(source(1) + &nodes));
    project.drain_lines(format!("{}\n", json!({ "id": 7, "ts": START, "name": "a", "n": "many" })));

    assert_eq!(project.consume("names"), [json!({ "name": "a" })]);
    assert_eq!(project.rejected_ids("numbers", "malformed"), [7]);
}

#[test]
fn a_clock_that_is_ahead_makes_no_honest_record_late() {
    let honest: Vec<_> = (0..600).map(|id| Event::new(id, id as i64, "a", 1)).collect();
    let ahead = Event::new(1_000, 200 * 365 * DAY, "a", 1);
    let events = [&honest[..100], std::slice::from_ref(&ahead), &honest[100..]].concat();
    for pipeline in [windowed(1, 1), chain(2, [2, 2, 1])] {
        let project = Project::new(&pipeline);
        project.drain(&events);
        assert_same(&project.consume("totals"), &Model::of(1, &honest).totals());
        assert_eq!(project.rejected_ids("totals", "ahead"), [ahead.id]);
    }
}

#[test]
fn an_error_in_one_row_rejects_that_row_alone() {
    let sql = "SELECT id, 100 / n AS share, n + 1 AS next, CAST(name AS BIGINT) AS number,\n\
               exp(id) * 0 AS zero FROM events";
    let project = Project::new(&(source(1) + &node("shares", 1, sql)));
    let events = [
        Event::new(0, 0, "10", 4),
        Event::new(1, 0, "11", 0),
        Event::new(2, 0, "12", i64::MAX),
        Event::new(3, 0, "thirteen", 1),
        Event::new(1_000, 0, "14", 1),
        Event::new(5, 0, "15", -50),
    ];
    project.drain(&events);

    let expected = [
        json!({ "id": 0, "share": 25, "next": 5, "number": 10, "zero": 0.0 }),
        json!({ "id": 5, "share": -2, "next": -49, "number": 15, "zero": 0.0 }),
    ];
    assert_eq!(project.consume("shares"), expected);
    assert_eq!(project.rejected_ids("shares", "error"), [1, 2, 3, 1_000]);
}

#[test]
fn errors_scattered_through_a_large_step_spare_their_neighbours() {
    let project = Project::new(&(source(2) + &node("shares", 1, "SELECT id FROM events WHERE 100 / n > 1")));
    let events = events::disordered(5, 5_000);
    project.drain(&events);

    let kept = events.iter().filter(|event| event.n != 0 && 100 / event.n > 1).map(|event| json!({ "id": event.id }));
    assert_same(&project.consume("shares"), &kept.collect::<Vec<_>>());
    let failed = events.iter().filter(|event| event.n == 0).map(|event| json!(event.id));
    assert_same(&project.rejected_ids("shares", "error"), &failed.collect::<Vec<_>>());
}

#[test]
fn an_error_after_aggregation_rejects_that_group_alone() {
    let sql = "SELECT name, 100 / sum(n) AS share FROM TUMBLE(events, ts, INTERVAL '1' MINUTE)\n\
               GROUP BY window_start, name";
    let values = [("fine", 2), ("fine", 3), ("zero", 1), ("zero", -1), ("huge", i64::MAX), ("huge", i64::MAX)];
    let events = values.map(|(name, n)| Event::new(0, 0, name, n));
    for shards in [1, 2] {
        let project = Project::new(&(source(2) + &node("shares", shards, sql)));
        project.drain(&events);

        assert_eq!(project.consume("shares"), [json!({ "name": "fine", "share": 20 })]);
        let rejects = project.consume("shares.rejects");
        assert_eq!(rejects.iter().map(|reject| &reject["reason"]).collect::<Vec<_>>(), ["error"; 2]);
        assert_mentions(&Value::from(rejects).to_string(), &["zero", "huge"]);
    }
}
