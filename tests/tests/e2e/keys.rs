//! Keyed results and tables, read live over HTTP.

use serde_json::{Value, json};
use stylus_tests::{Process, http};

use crate::support::events::{self, Event, START, time};
use crate::support::model::Model;
use crate::support::pipeline::{node, source, windowed};
use crate::support::project::{Project, stop};
use crate::support::rows::{assert_mentions, assert_same};
use crate::support::services::{Services, ready};

const RUN: &str = "run --listen 127.0.0.1:0 --http 127.0.0.1:0";

fn table(name: &str, kind: &str) -> String {
    format!("\n[tables.{name}]\npartitions = 2\nkey = \"k\"\ncolumns = {{ k = \"{kind}\", v = \"int\" }}\n")
}

fn produce(project: &Project, table: &str, lines: &str) {
    project.write("rows.jsonl", lines);
    project.run(&format!("produce {table} rows.jsonl"));
}

#[track_caller]
fn get(server: &Process, status: u16, path: &str) -> Value {
    let (found, body) = http::get(&server.http_address().unwrap(), path).unwrap();
    assert_eq!(found, status, "{path}: {body}");
    serde_json::from_str(&body).unwrap()
}

#[track_caller]
fn rows(server: &Process, path: &str) -> Vec<Value> {
    get(server, 200, path).as_array().unwrap().clone()
}

#[track_caller]
fn assert_error(server: &Process, status: u16, path: &str, words: &str) {
    assert_mentions(get(server, status, path)["error"].as_str().unwrap(), &[words]);
}

#[test]
fn a_table_gives_the_last_record_written_and_compares_by_type() {
    let tables = ["text", "int", "float", "bool", "timestamp", "json"].map(|kind| table(&format!("by_{kind}"), kind));
    let project = Project::new(&(source(1) + &tables.concat()));
    let broker = Services::new(&project).broker();
    assert_error(&broker, 404, "/keys/by_int/7", "no row for this key");
    // The spellings fall in different partitions, and the bad lines change nothing.
    for (v, k) in ["7", "7.0", "\"07\"", "7e0", "7"].into_iter().enumerate() {
        produce(&project, "by_int", &format!("{{\"k\":{k},\"v\":{v}}}\n{{\"k\":7,\"v\":\n[7]\n{{\"k\":\"x\"}}"));
        assert_eq!(rows(&broker, "/keys/by_int/007")[0]["v"], v);
    }
    let cases = [
        ("by_text", json!("/a b+é?"), "//a%20b+%C3%A9%3F"),
        ("by_text", json!("a b&"), "?k=a+b%26"),
        ("by_text", json!(""), "/"),
        ("by_text", json!(null), "?k"),
        ("by_float", json!(-0.0), "/0"),
        ("by_bool", json!(true), "/true"),
        ("by_timestamp", json!(START), "/2024-03-01T01:00:00+01:00"),
        ("by_json", json!({ "a": 1, "b": 2 }), "/%7B%22b%22:2,%20%22a%22:1%7D"),
    ];
    for (name, k, rest) in cases {
        let row = json!({ "k": k, "v": 1 });
        produce(&project, name, &row.to_string());
        assert_eq!(rows(&broker, &format!("/keys/{name}{rest}")), [row]);
    }
    assert_error(&broker, 404, "/keys/by_text/null", "no row for this key");
}

#[test]
fn a_table_larger_than_the_cache_is_served_again_after_a_crash() {
    let project = Project::new(&(source(1) + &table("prices", "int")));
    let services = Services::new(&project);
    for v in 0..2 {
        let broker = services.broker();
        produce(&project, "prices", &(0..60_000).map(|k| format!("{{\"k\":{k},\"v\":{v}}}\n")).collect::<String>());
        for k in [0, 31_415, 59_999] {
            assert_eq!(rows(&broker, &format!("/keys/prices/{k}")), [json!({ "k": k, "v": v })]);
        }
        assert!(!project.list(".stylus/views/broker/prices/db").is_empty());
    }
}

#[test]
fn a_wrong_request_is_told_what_to_ask_for() {
    let project = Project::new(&(source(1) + &table("prices", "int") + &node("copy", 1, "SELECT ts, id FROM events")));
    let services = Services::new(&project);
    let broker = services.broker();
    for (status, path, words) in [
        (404, "/keys/prises/1", "did you mean `prices`?"),
        (400, "/keys", "name a node or a table"),
        (400, "/keys/events/1", "stylus consume events"),
        (400, "/keys/copy", "stylus consume copy"),
        (400, "/keys/prices", "the key of `prices` is `k`"),
        (400, "/keys/prices?v=1", "/keys/prices?k=VALUE"),
        (400, "/keys/prices?k=1&k=2", "/keys/prices?k=VALUE"),
        (400, "/keys/prices/1?k=1", "/keys/prices?k=VALUE"),
        (400, "/keys/prices/1.5", "not of type int"),
        (400, "/keys/prices/%ff", "percent-encoded"),
        (400, "/keys/prices/%2", "percent-encoded"),
    ] {
        assert_error(&broker, status, path, words);
    }
    assert_error(&services.node("copy"), 404, "/keys/prices/1", "stylus run");

    let (head, body) = http::exchange(&broker.http_address().unwrap(), "/keys/%3Cb%3E").unwrap();
    assert_mentions(&head, &["content-type: application/json", "x-content-type-options: nosniff"]);
    assert_mentions(&body, &["<b>"]);
}

#[test]
fn a_windowed_result_gives_each_keys_latest_window() {
    let (project, events) = (Project::new(&windowed(2, 2)), events::disordered(70, 3_000));
    let run = ready(project.spawn(RUN));
    let mut model = Model::new(2);
    for load in events.chunks(1_500) {
        project.produce(load);
        model = model.feed(load);
        let closed = model.closed_totals();
        project.await_rows("totals", &closed);
        for name in (0..20).map(|number| format!("name-{number}")) {
            let latest = closed.iter().rfind(|row| row["name"] == name).cloned();
            assert_eq!(rows(&run, &format!("/keys/totals/{name}")), latest.as_slice());
        }
    }
    stop(run);
}

#[test]
fn each_kind_of_result_has_its_key() {
    let minutes = "FROM TUMBLE(events, ts, INTERVAL '1' MINUTE) GROUP BY window_start";
    let top = "SELECT window_start, name, n FROM pairs \
               QUALIFY row_number() OVER (PARTITION BY window_start, name ORDER BY n DESC) <= 2";
    let sessions = "FROM SESSION(events, ts, INTERVAL '5' SECOND) GROUP BY window_start, window_end, name";
    let firsts = "SELECT name, n FROM events QUALIFY row_number() OVER (PARTITION BY name ORDER BY ts) = 1";
    let project = Project::new(
        &(source(1)
            + &node("overall", 1, &format!("SELECT window_start, count(*) AS hits {minutes}"))
            + &node("renamed", 1, &format!("SELECT window_start AS began, count(*) AS hits {minutes}"))
            + &node("pairs", 2, &format!("SELECT window_start, name, n, count(*) AS hits {minutes}, name, n"))
            + &node("top", 2, top)
            + &node("visits", 2, &format!("SELECT window_end, name, count(*) AS hits {sessions}"))
            + &node("site", 1, &format!("SELECT window_end, count(*) AS hits {}", sessions.replace(", name", "")))
            + &node("firsts", 2, firsts)
            + &node("running", 2, "SELECT name, sum(n) AS total FROM events GROUP BY name")),
    );
    let event = |(seconds, name, n)| Event::new(0, seconds, name, n);
    project.drain(&[(0, "a", 9), (1, "b", 8)].map(event));
    project.drain(&[(60, "a", 1), (61, "a", 2), (62, "a", 3)].map(event));
    // No node is running.
    let broker = Services::new(&project).broker();

    let (first, second) = (time(START), time(START + 60));
    assert_eq!(rows(&broker, "/keys/overall"), [json!({ "window_start": second, "hits": 3 })]);
    assert_eq!(rows(&broker, "/keys/renamed"), [json!({ "began": second, "hits": 3 })]);
    assert_error(&broker, 400, "/keys/overall/a", "no key but its window");
    let pair = json!({ "window_start": first, "name": "a", "n": 9, "hits": 1 });
    assert_eq!(rows(&broker, "/keys/pairs?n=9&name=a"), [pair]);
    assert_error(&broker, 400, "/keys/pairs/a", "/keys/pairs?name=VALUE&n=VALUE");
    assert_same(&rows(&broker, "/keys/top/a"), &[3, 2].map(|n| json!({ "window_start": second, "name": "a", "n": n })));
    assert_eq!(rows(&broker, "/keys/top/b"), [json!({ "window_start": first, "name": "b", "n": 8 })]);
    assert_eq!(rows(&broker, "/keys/visits/a"), [json!({ "window_end": time(START + 67), "name": "a", "hits": 3 })]);
    assert_eq!(rows(&broker, "/keys/site"), [json!({ "window_end": time(START + 67), "hits": 3 })]);
    assert_eq!(rows(&broker, "/keys/firsts/a"), [json!({ "name": "a", "n": 9 })]);
    assert_eq!(rows(&broker, "/keys/running/a"), [json!({ "name": "a", "total": 15 })]);
}
