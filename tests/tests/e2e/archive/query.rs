//! `stylus query`.

use std::io::Read;

use serde_json::json;

use super::{BRIEF, ODD, archived, ask, files, leave_only_in_archive, lose_log, query};
use crate::support::events::{self, DAY, Event};
use crate::support::pipeline::{node, source, windowed};
use crate::support::project::Project;
use crate::support::rows::{self, assert_mentions, assert_same};
use crate::support::services::Services;
use crate::support::terminal::terminal;

#[test]
fn a_stream_is_its_whole_history_with_each_record_once() {
    let (project, events) = (Project::new(&archived(2, BRIEF)), events::disordered(21, 900));
    project.write("first.jsonl", [events::lines(&events[..300]).as_bytes(), ODD].concat());
    project.run("produce events first.jsonl");
    leave_only_in_archive(&project);
    // The next are in both places, and the last only in the log. No broker is running.
    project.edit(BRIEF, "");
    project.drain(&events[300..600]);
    project.produce(&events[600..]);
    assert_eq!(project.consume("events").len(), 600);
    assert_same(&query(&project, "SELECT * FROM events WHERE id >= 0"), &events::rows(&events));
    let counts = "SELECT count(*) AS records, count(_error) AS malformed FROM events";
    assert_eq!(query(&project, counts), [json!({ "records": 904, "malformed": 3 })]);
    assert_eq!(query(&project, "SELECT count(*) AS n FROM events"), [json!({ "n": 904 })]);
    let some = "SELECT count(*) AS n FROM events WHERE _partition = 1 AND _offset BETWEEN 100 AND 399";
    assert_eq!(query(&project, some), [json!({ "n": 300 })]);

    let _broker = Services::new(&project).broker();
    assert_same(&query(&project, "SELECT * FROM events WHERE id >= 0"), &events::rows(&events));

    // A field that was not declared when it was archived.
    let undeclared = "SELECT _record ->> 'colour' AS colour FROM events WHERE id = -3";
    assert_eq!(query(&project, undeclared), [json!({ "colour": "red" })]);
    project.edit("n = \"int\" }", "n = \"text\", colour = \"text\" }");
    let changed = "SELECT max(colour) AS colour, max(n) AS n FROM events";
    assert_eq!(query(&project, changed), [json!({ "colour": "red", "n": "seven" })]);
}

#[test]
fn archived_results_are_read_once_through_rescales() {
    let copy = node("copy", 1, "SELECT * FROM events") + "archive = \"history\"\n";
    let (project, events) = (Project::new(&(source(2) + &copy)), events::disordered(24, 600));
    let all = "SELECT * FROM copy";
    project.drain(&events[..200]);
    assert_same(&query(&project, all), &events::rows(&events[..200]));
    project.edit("shards = 1", "shards = 2");
    project.drain(&events[200..400]);
    project.edit("shards = 2", "shards = 1");
    project.drain(&events[400..]);
    assert_same(&query(&project, all), &events::rows(&events));
    lose_log(&project);
    assert_same(&query(&project, all), &events::rows(&events));
}

#[test]
fn a_condition_on_time_leaves_other_files_unread() {
    let project = Project::new(&(source(1) + "archive = \"history\"\n"));
    project.drain(&[Event::new(0, 0, "old", 1)]);
    let old = files(&project).remove(0);
    project.drain(&[Event::new(1, 2 * DAY, "new", 1)]);
    std::fs::write(&old, vec![0; old.metadata().unwrap().len() as usize]).unwrap();
    for condition in
        ["ts >= '2024-03-02'", "CAST(ts AS DATE) = '2024-03-03'", "ts > TIMESTAMP '2024-03-03' - INTERVAL '1' DAY"]
    {
        assert_eq!(query(&project, &format!("SELECT id FROM events WHERE {condition}")), [json!({ "id": 1 })]);
    }
    for condition in ["ts > now() - INTERVAL '1' HOUR", "_append_time < '2025-01-01'"] {
        assert_eq!(ask(&project, 0, "", &format!("SELECT id FROM events WHERE {condition}")).stdout, "");
    }
    let log = ask(&project, 1, "", "SELECT id FROM events WHERE ts >= '2024-03-02' OR n = 1").log;
    assert_mentions(&log, &[&old.file_name().unwrap().to_string_lossy(), "is damaged"]);
}

#[test]
fn a_query_gives_what_a_node_with_the_same_sql_gave() {
    let windows = [
        "TUMBLE(events, ts, INTERVAL '1' DAY, 'Asia/Tokyo')",
        "HOP(events, ts, INTERVAL '1' MINUTE, INTERVAL '3' MINUTE)",
        "HOP(events, ts, INTERVAL '40' SECOND, INTERVAL '90' SECOND)",
    ];
    let sql = |window| {
        format!("SELECT window_start, window_end, name, sum(n) AS total FROM {window} GROUP BY window_start, name")
    };
    let top =
        sql(windows[1]) + " QUALIFY row_number() OVER (PARTITION BY window_start ORDER BY sum(n) DESC, name) <= 2";
    let queries: Vec<_> = windows.into_iter().map(sql).chain([top]).collect();
    let nodes: String = queries.iter().enumerate().map(|(at, sql)| node(&format!("n{at}"), 1, sql)).collect();
    let project = Project::new(&(source(2).replace("\"30s\"", "\"1h\"") + &nodes));
    project.drain_lines(events::lines(&events::disordered(22, 2_000)) + "{\"name\":\"no time\",\"n\":1}\n");
    for (at, sql) in queries.iter().enumerate() {
        assert_same(&query(&project, sql), &project.consume(&format!("n{at}")));
        assert_same(&query(&project, &format!("SELECT * FROM n{at}")), &project.consume(&format!("n{at}")));
    }
    assert_same(&query(&project, "SELECT * FROM n0.rejects"), &project.consume("n0.rejects"));
}

#[test]
fn a_table_has_its_newest_rows_and_json_stays_json() {
    let table = "[tables.people]\nkey = \"name\"\ncolumns = { name = \"text\", about = \"json\" }\n";
    let project = Project::new(&(source(1) + table));
    assert_eq!(query(&project, "SELECT count(*) AS n FROM people"), [json!({ "n": 0 })]);
    project.write(
        "people.jsonl",
        "{\"name\":\"a\",\"about\":1}\n{\"name\":\"a\",\"about\":{\"pets\":[2]}}\n{\"about\":3}\n",
    );
    project.run("produce people people.jsonl");
    project.produce(&[Event::new(0, 0, "a", 1), Event::new(1, 0, "b", 1)]);
    assert_eq!(query(&project, "SELECT * FROM people"), [json!({ "name": "a", "about": { "pets": [2] } })]);
    let sql = "SELECT e.name, p.name, about -> 'pets' AS pets, about ->> 'pets' AS text \
               FROM events e LEFT JOIN people p ON e.name = p.name ORDER BY id";
    let expected = [
        json!({ "e.name": "a", "p.name": "a", "pets": [2], "text": "[2]" }),
        json!({ "e.name": "b", "p.name": null, "pets": null, "text": null }),
    ];
    assert_eq!(query(&project, sql), expected);
    let sql = "SELECT name, count(*) OVER () AS n FROM events WHERE append_time IS NULL OR true ORDER BY id";
    assert_mentions(&ask(&project, 2, "", sql).log, &["unknown column `append_time`"]);
    let table = ask(&project, 0, "--table", &sql.replace("append_time", "_append_time")).stdout;
    assert_eq!(table, "name  n\n----  -\na     2\nb     2\n");
}

#[test]
fn a_terminal_gets_a_table_unless_it_asks_for_json() {
    let project = Project::new(&source(1));
    project.produce(&[Event::new(0, 0, "tea", 3)]);
    for (command, expected) in
        [("query", "name  n\n----  -\ntea   3\n"), ("query --json", "{\"name\":\"tea\",\"n\":3}\n")]
    {
        let ((mut screen, terminal), mut text) = (terminal(), String::new());
        assert!(
            project.command(command).arg("SELECT name, n FROM events").stdout(terminal).status().unwrap().success()
        );
        // A terminal whose other side has closed ends with an error.
        let _ = screen.read_to_string(&mut text);
        assert_eq!(text.replace("\r\n", "\n"), expected);
    }
}

#[test]
fn a_sort_that_outgrows_its_memory_spills_and_leaves_no_file() {
    let (project, events) = (Project::new(&source(1)), events::disordered(23, 200_000));
    let spill = project.path("spill");
    let project = project.with(&[("TMPDIR", &spill.to_string_lossy())]);
    project.produce(&events);
    // 55 MB of rows.
    let sql = "SELECT id FROM (SELECT id, row_number() OVER (ORDER BY text, id) AS place \
               FROM (SELECT id, repeat(name, 40) AS text FROM events)) WHERE place % 50000 = 0";
    assert_mentions(&ask(&project, 1, "--memory 32MiB", sql).log, &["spill"]);
    std::fs::create_dir(&spill).unwrap();
    let mut sorted: Vec<_> = events.iter().map(|event| (event.name.repeat(40), event.id)).collect();
    sorted.sort();
    let expected: Vec<_> = sorted.iter().skip(49_999).step_by(50_000).map(|(_, id)| json!({ "id": id })).collect();
    assert_same(&rows::parse(&ask(&project, 0, "--memory 32MiB", sql).stdout), &expected);
    assert!(project.list("spill").is_empty());
}

#[test]
fn the_sorts_of_a_join_leave_each_other_room_to_spill() {
    let project = Project::new(&source(1));
    project.produce(&events::disordered(24, 200_000));
    // 55 MB on each side.
    let side = "(SELECT repeat(name, 40) || id AS text FROM events)";
    let sql = format!("SELECT count(*) AS pairs FROM {side} a JOIN {side} b ON a.text = b.text");
    assert_same(&rows::parse(&ask(&project, 0, "--memory 64MiB", &sql).stdout), &[json!({ "pairs": 200_000 })]);
}

#[test]
fn mistakes_are_explained_and_nothing_can_be_changed() {
    let project = Project::new(&windowed(1, 1));
    project.write("secret.csv", "a\n1\n");
    for (sql, words) in [
        ("SELECT nme FROM events", "did you mean `name`"),
        ("SELECT * FROM evnts", "did you mean `events`"),
        ("SELECT lowr(name) FROM events", "did you mean `lower`"),
        ("SELECT name, count(*) FROM events", "name"),
        ("SELECT * FROM events WHERE ts + ts > 1", "Timestamp"),
        ("SELEC 1", "does not parse"),
        ("SELECT name FROM SESSION(events, ts, INTERVAL '1' MINUTE) GROUP BY name", "only a node can use SESSION"),
        ("SELECT * FROM 'secret.csv'", "unknown stream"),
        ("SELECT 1; SELECT 2", "one SELECT"),
        ("SELECT * INTO copied FROM events", "one SELECT"),
        ("DROP TABLE events", "one SELECT"),
        ("INSERT INTO events (id) VALUES (1)", "one SELECT"),
        ("COPY events TO 'copied.csv'", "one SELECT"),
    ] {
        assert_mentions(&ask(&project, 2, "", sql).log, &[words]);
    }
    assert!(!project.path("copied.csv").exists());
    project.produce(&[Event::new(0, 0, "a", 0)]);
    assert_mentions(&ask(&project, 1, "", "SELECT 1 / n FROM events").log, &["Divide by zero"]);
    assert_mentions(&ask(&project, 2, "--memory 1KB", "SELECT 1").log, &["32MiB or more"]);
}

#[test]
fn the_example_in_the_manual_runs() {
    let page = include_str!("../../../../docs/archive.md");
    let block = |language: &str| page.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap();
    let project = Project::new(block("toml"));
    let shell = block("sh");
    project.write("orders.jsonl", shell.lines().filter(|line| line.starts_with('{')).collect::<Vec<_>>().join("\n"));
    project.run("run --input orders=orders.jsonl --drain");
    lose_log(&project);
    let sql = shell.split_once("stylus query \"").unwrap().1.split('"').next().unwrap();
    assert_eq!(query(&project, sql), rows::parse(block("json")));
}
