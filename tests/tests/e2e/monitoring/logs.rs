//! `--log-format` and `--log-level`.

use serde_json::{Value, json};

use crate::support::events::{self, Event};
use crate::support::pipeline::{source, windowed};
use crate::support::project::{Project, assert_exit};
use crate::support::rows::assert_mentions;

/// Each line must be an object with the fields that all have.
#[track_caller]
fn objects(log: &str) -> Vec<Value> {
    let object = |line: &str| {
        let object: Value = serde_json::from_str(line).unwrap_or_else(|_| panic!("this is not JSON: {line}"));
        chrono::DateTime::parse_from_rfc3339(object["time"].as_str().unwrap()).unwrap();
        assert!(["level", "process", "message"].iter().all(|field| object[field].is_string()), "{line}");
        object
    };
    log.lines().map(object).collect()
}

fn talkative() -> Project {
    let project = Project::new(&(source(1) + "\n[nodes.it]\npython = 'it.py'\ninputs = ['events']\n"));
    project.write("it.py", "def process(record, context):\n    print(record['name'])\n    1 // record['n']\n");
    project.write("events.jsonl", events::lines(&[Event::new(0, 0, "\"é\" \u{1b}[2J", 1), Event::new(1, 1, "b", 0)]));
    project
}

#[test]
fn every_line_of_a_run_is_json_and_says_whose_it_is() {
    // The flag overrides the variable, in the children too.
    let project = talkative().with(&[("STYLUS_LOG_FORMAT", "text")]);
    let lines = objects(&project.run("run --input events=events.jsonl --drain --log-format json").log);
    let saying = |words: &str| lines.iter().find(|it| it["message"].as_str().unwrap().contains(words)).expect(words);

    let printed = saying("é");
    let fields = ["process", "pipeline", "node", "shard", "level", "message"].map(|field| printed[field].clone());
    assert_eq!(json!(fields), json!(["node", "shop", "it", 0, "info", "\"é\" \u{1b}[2J"]));
    assert_eq!(saying("ZeroDivisionError")["node"], "it");
    assert_eq!(saying("REJECTS")["process"], "stylus");
}

#[test]
fn in_text_a_record_cannot_steer_the_terminal() {
    let log = talkative().run("run --input events=events.jsonl --drain").log;
    assert_mentions(&log, &["it/0: \"é\" \\u{1b}[2J\n"]);
}

#[test]
fn a_wrong_file_or_flag_is_told_in_json_too() {
    let project = Project::new("name = 7\n");
    let by_variable = |arguments| assert_exit(2, project.run_with(&[("STYLUS_LOG_FORMAT", "json")], arguments));
    let by_flag = project.exits(2, "run --log-format=json --drian");
    for (log, words) in [(by_variable("check"), "pipeline.toml"), (by_variable("chek"), "check"), (by_flag, "--drain")]
    {
        let [line] = &objects(&log.log)[..] else { panic!("{}", log.log) };
        assert_eq!(line["level"], "error");
        assert_mentions(line["message"].as_str().unwrap(), &[words]);
    }
    assert_mentions(&project.exits(2, "check --log-format xml").log, &["text, json"]);
}

#[test]
fn the_level_holds_for_the_children_of_run() {
    let project = Project::new(&windowed(1, 1)).with(&[("STYLUS_LOG_FORMAT", "json")]);
    let run = |seed, level: &str| {
        project.produce(&events::disordered(seed, 10));
        objects(&project.run(&format!("run --drain --log-level {level}")).log)
    };
    let is_checkpoint = |line: &Value| line["level"] == "debug" && line["node"] == "totals" && line["step"].is_u64();
    assert!(run(95, "debug").iter().any(is_checkpoint));
    assert!(run(96, "info").iter().all(|line| line["level"] != "debug"));
    // The summary is a result.
    let [summary] = &run(97, "error")[..] else { panic!("more than the summary was logged") };
    assert_mentions(summary["message"].as_str().unwrap(), &["RECORDS"]);
}
