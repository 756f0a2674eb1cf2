//! `init` writes a file that runs as it is.

use serde_json::json;

use crate::support::project::Project;
use crate::support::rows::{self, assert_mentions, assert_same};

/// Runs `init`, and returns the command that the file says to run.
fn init(sample: &str, contents: &str) -> (Project, String) {
    let project = Project::new("");
    assert_mentions(&project.exits(2, "init").log, &["pipeline.toml", "exists"]);
    std::fs::remove_file(project.path("pipeline.toml")).unwrap();
    project.write(if sample.is_empty() { "events.jsonl" } else { sample }, contents);
    project.run(&format!("init {sample}"));
    let file = project.read("pipeline.toml");
    let command = file.lines().find_map(|line| line.strip_prefix("#   stylus ")).unwrap().to_owned();
    (project, command)
}

#[test]
fn from_an_access_log_to_hourly_counts_by_status_editing_only_the_query() {
    let requests = [("10:59:50", 200), ("11:00:40", 404), ("10:59:55", 200), ("11:10:00", 200)];
    let line = |(time, status)| {
        format!("192.0.2.1 - - [01/Mar/2024:{time} +0000] \"GET / HTTP/1.1\" {status} 5 \"-\" \"curl\"\n")
    };
    let (project, command) = init("access.log", &requests.map(line).concat());
    project.edit("SELECT window_start,", "SELECT window_start, status,");
    project.edit("GROUP BY window_start", "GROUP BY window_start, status");

    let row = |hour, status, records| json!({ "window_start": format!("2024-03-01T{hour}:00:00Z"), "status": status, "records": records });
    assert_same(&rows::parse(&project.run(&command).stdout), &[row(10, 200, 2), row(11, 404, 1), row(11, 200, 1)]);
}

#[test]
fn every_kind_of_sample_gives_a_file_that_runs() {
    let counted = json!({ "window_start": "2024-03-13T10:00:00Z", "records": 1 });
    for (sample, contents, result) in [
        ("", r#"{"ts":"2024-03-13T10:05:00Z","name":"a","value":1}"#, counted.clone()),
        ("a.json", r#"[{"Seen \"At\"":"2024-03-13T10:05:00Z"}]"#, counted.clone()),
        ("a.jsonl", r#"{"current_time":"2024-03-13T10:05:00Z"}"#, counted.clone()),
        ("b.jsonl", r#"{"id":18446744073709551615}"#, json!({ "id": u64::MAX })),
        ("a.csv", "Order Date;Price\n13/03/2024 10:05;1,5\n", counted),
        ("b.csv", "Day;Größe\n01/02/2024;1,5\n", json!({ "day": "01/02/2024", "größe": 1.5 })),
        ("a.txt", "some words\n", json!({ "line": "some words" })),
    ] {
        let (project, command) = init(sample, contents);
        assert_eq!(rows::parse(&project.run(&command).stdout), [result], "{}", project.read("pipeline.toml"));
    }
}

#[test]
fn what_is_doubtful_in_a_sample_is_said_at_once() {
    for (sample, contents, code, words) in [
        ("a.csv", "1,tea\n2,milk\n", 0, "If that row is data"),
        ("a.csv", "id;price\n1;1.234\n", 0, "a.csv:2: column `price`"),
        ("a.json", r#"{"data":[{"a":1}],"count":1}"#, 0, "its list `data`"),
        ("a.csv", "a,b\n1,\"x\n2,y\n", 2, "a.csv:2: no row can be read"),
    ] {
        let project = Project::new("");
        project.write(sample, contents);
        assert_mentions(&project.exits(code, &format!("init {sample} -f new.toml")).log, &[words]);
    }
}
