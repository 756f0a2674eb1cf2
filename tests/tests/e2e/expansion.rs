//! Small records can make large results, and none is lost for it.

use crate::support::events::Event;
use crate::support::pipeline::{node, source};
use crate::support::project::Project;

#[test]
fn a_backlog_that_a_look_up_makes_larger_than_a_commit_is_all_emitted() {
    const RECORDS: usize = 60_000;
    let table = "\n[tables.notes]\nkey = \"name\"\ncolumns = { name = \"text\", note = \"text\" }\n";
    let wide = "SELECT id, ts, note FROM events JOIN notes ON events.name = notes.name";
    let first = format!(
        "SELECT id, length(note) AS n FROM ({wide} QUALIFY row_number() OVER (PARTITION BY id ORDER BY ts) = 1)"
    );
    let nodes = node("wide", 1, wide) + &node("first", 2, &first);
    let project = Project::new(&(source(1) + table + &nodes));
    project.write("notes.jsonl", format!(r#"{{"name": "a", "note": "{}"}}"#, "x".repeat(3_000)));
    project.run("produce notes notes.jsonl");
    project.produce(&(0..RECORDS).map(|id| Event::new(id, id as i64 / 100, "a", 1)).collect::<Vec<_>>());

    let summary = project.run("run --drain").log;
    for name in ["wide", "first"] {
        let line = summary.lines().find(|line| line.starts_with(name)).unwrap();
        assert_eq!(line.split_whitespace().collect::<Vec<_>>(), [name, "60000", "0"]);
    }
}
