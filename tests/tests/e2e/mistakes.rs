//! A mistake is refused before anything starts, with where it is and what was probably meant.

use crate::support::pipeline::{node, source, windowed};
use crate::support::project::Project;
use crate::support::rows::assert_mentions;

/// Asserts that with `from` mistyped as `to`, the refusal names that line and has all of `words`.
#[track_caller]
fn assert_refused(from: &str, to: &str, words: &[&str]) {
    let project = Project::new(&windowed(1, 1));
    let line = project.read("pipeline.toml").lines().position(|line| line.contains(from)).unwrap() + 1;
    project.edit(from, to);
    for command in ["check", "run --drain"] {
        let refused = project.exits(2, command);
        assert_mentions(&refused.log, &[&format!("pipeline.toml:{line}")]);
        assert_mentions(&refused.log, words);
        assert_eq!(refused.stdout, "");
    }
    assert!(project.list(".stylus/broker").is_empty(), "a broker was started");
}

#[test]
fn a_mistyped_key() {
    assert_refused("partitions", "partitons", &["partitons", "partitions"]);
    assert_refused("shards", "shrads", &["shrads", "shards", "totals"]);
    assert_refused("upload_every", "upload_evry", &["upload_evry", "upload_every"]);
}

#[test]
fn a_mistyped_value() {
    assert_refused("\"timestamp\"", "\"timestmp\"", &["timestmp", "timestamp"]);
    assert_refused("\"30s\"", "\"soon\"", &["soon"]);
    assert_refused("time = \"ts\"", "time = \"tss\"", &["tss", "`ts`"]);
    assert_refused("shards = 1", "shards = 0", &["shards"]);
    assert_refused("partitions = 1", "partitions = = 1", &[]);
}

#[test]
fn a_wrong_way_to_read_files() {
    assert_refused("idle = \"1h\"", "format = \"acces-log\"", &["acces-log", "`access-log`"]);
    assert_refused("idle = \"1h\"", "pattern = '(?<id>'", &["pattern", "unclosed group"]);
    assert_refused("idle = \"1h\"", "pattern = '(.*)'", &["named group"]);

    let project = Project::new(&source(1));
    project.edit("idle = \"1h\"", "pattern = '(?<ids>.*)'");
    assert_mentions(&project.exits(2, "check").log, &["`id`", "no such column", "`ids`"]);
}

#[test]
fn a_pipeline_file_as_windows_saves_it_or_as_it_is_pasted() {
    let project = Project::new(&windowed(1, 1));
    let (clean, graph) = (project.read("pipeline.toml"), project.run("check").stdout);
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [windows.into_bytes(), utf16, clean.replace('\n', "\r").into_bytes()] {
        project.write("pipeline.toml", saved);
        assert_eq!(project.run("check").stdout, graph);
    }
    assert_refused("\"30s\"", "“30s”", &["curly quotes"]);
    assert_refused("lateness =", "lateness\u{a0}=", &["no-break"]);
}

#[test]
fn a_mistyped_column() {
    assert_refused("GROUP BY window_start, name", "GROUP BY window_start, naem", &["totals", "naem", "`name`"]);
}

#[test]
fn a_mistyped_stream() {
    assert_refused("TUMBLE(events", "TUMBLE(evnts", &["totals", "evnts", "`events`"]);
}

#[test]
fn a_mistyped_function() {
    assert_refused("count(*)", "coutn(*)", &["totals", "coutn", "count"]);
}

#[test]
fn a_type_error() {
    assert_refused("sum(n)", "sum(ts)", &["totals", "sum"]);
}

#[test]
fn a_cycle() {
    let nodes = node("hen", 1, "SELECT id FROM egg") + &node("egg", 1, "SELECT id FROM hen");
    assert_mentions(&Project::new(&(source(1) + &nodes)).exits(2, "check").log, &["pipeline.toml:", "hen", "egg"]);
}

#[test]
fn a_query_that_cannot_run_on_a_stream() {
    for sql in [
        "",
        "SELEC id FROM events",
        "SELECT 1",
        "DROP TABLE events",
        "SELECT id FROM events; SELECT id FROM events",
        "SELECT id FROM events ORDER BY id",
        "SELECT count(*) FROM TUMBLE(events) GROUP BY window_start",
        "SELECT count(*) FROM TUMBLE(events, name, INTERVAL '1' MINUTE) GROUP BY window_start",
        "SELECT count(*) FROM TUMBLE(events, ts, INTERVAL '0' MINUTE) GROUP BY window_start",
    ] {
        eprintln!("{sql}");
        let project = Project::new(&(source(1) + &node("odd", 1, sql)));
        assert_mentions(&project.exits(2, "check").log, &["pipeline.toml:", "odd"]);
    }
}

#[test]
fn a_wrong_command_line() {
    let project = Project::new(&windowed(1, 2));
    project.write("events.jsonl", "{}\n");
    let address = stylus_tests::sandbox::private_address().unwrap();
    for (arguments, word) in [
        ("check -f absent.toml", "absent.toml"),
        ("run --drain --input events", "events"),
        ("run --drain --input evnts=events.jsonl", "`events`"),
        ("run --drain --input events=absent.jsonl", "absent.jsonl"),
        ("run --drain --input totals=events.jsonl", "totals"),
        ("run --drain --output totls=out.jsonl", "`totals`"),
        (&format!("node totls --broker {address}"), "`totals`"),
        (&format!("node totals --shard 2 --broker {address}"), "shard"),
        ("produce evnts events.jsonl", "`events`"),
        ("produce totals events.jsonl", "totals"),
        ("consume totls", "`totals`"),
        ("consume events --from sometime", "sometime"),
        ("reset totls", "`totals`"),
    ] {
        eprintln!("{arguments}");
        assert_mentions(&project.exits(2, arguments).log, &[word]);
    }
}

#[test]
fn semantics_that_no_order_of_writes_can_keep() {
    for (semantics, why) in [
        (r#"state = "at-least-once""#, "read some records again"),
        (r#"state = "at-least-once", output = "at-most-once""#, "read some records again"),
        (r#"state = "at-most-once", output = "exactly-once""#, "skip some records"),
        (r#"state = "at-most-once", output = "at-least-once""#, "skip some records"),
        (r#"output = "at-last-once""#, "`at-least-once`"),
    ] {
        assert_refused("shards = 1", &format!("semantics = {{ {semantics} }}"), &["totals", why]);
    }
}
