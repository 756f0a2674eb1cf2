//! What `check` says of sinks, right and wrong.

use super::files::lines;
use super::sink;
use crate::support::pipeline::windowed;
use crate::support::project::Project;
use crate::support::rows::assert_mentions;

#[test]
fn a_wrong_sink_is_refused_with_its_line_and_without_its_secrets() {
    let cases = [
        ("total", "files = \"out\"", "unknown stream `total`"),
        ("out", "files = \"out\"", "`out` is a sink"),
        ("out.rejects", "files = \"out\"", "in a cycle"),
        ("totals", "file = \"out\"", "`files`"),
        ("totals", "files = \"out\", format = \"xlsx\"", "`xlsx` is not supported"),
        ("totals", "files = \"out\", size = \"5GiB\"", "at most"),
        ("totals", "files = \"s3://me:hunter2@bucket\"", "credentials"),
        ("totals\", \"events", "files = \"out\", format = \"csv\"", "different columns"),
        ("totals", "postgres = \"postgres://me:hunter2@localhost/a\", key = \"nam\"", "no column `nam`"),
        ("totals", "postgres = \"postgres://me:a@hunter2@localhost/a\"", "%40"),
        ("totals", "postgres = \"postgres://localhost/a?user=me@corp&password=hunter2\"", "%40"),
        ("totals", "postgres = \"postgres://localhost/a?password=a@hunter2\"", "%40"),
        ("totals", "postgres = \"host=localhost password=hunter2\"", "give a URL"),
        ("totals", "webhook = \"ftp://localhost/hunter2\"", "give a URL"),
        ("totals", "webhook = \"http://localhost\", headers = { A = \"hunter2\\nB: c\" }", "line break"),
        ("totals", "webhook = \"http://localhost\", headers = { Idempotency-Key = \"a\" }", "itself"),
    ];
    for (input, settings, words) in cases {
        let log = Project::new(&(windowed(1, 1) + &sink("out", input, 1, settings))).exits(2, "check").log;
        assert_mentions(&log, &["pipeline.toml:2", "node `out`", words]);
        assert!(!log.contains("hunter2"), "{log}");
    }
}

#[test]
fn the_examples_in_the_docs_are_valid_and_the_first_runs() {
    let blocks = include_str!("../../../../docs/sinks.md").split("```toml\n").skip(1);
    let blocks: Vec<_> = blocks.map(|block| block.split_once("```").unwrap().0).collect();
    let variables = [("DATABASE_URL", "postgres://me:hunter2@localhost/shop"), ("HOOK_TOKEN", "hunter2")];
    let project = Project::new(&blocks.concat()).with(&variables);
    let graph = project.run("check").stdout;
    assert_mentions(&graph, &["sink saved <- sales", "postgres://localhost:5432/shop", "the webhook at https://"]);
    assert!(!graph.contains("hunter2"), "{graph}");

    project.write("pipeline.toml", blocks[0]);
    project.write("orders.jsonl", "{\"item\":\"tea\",\"cents\":250}\n");
    project.run("run --input orders=orders.jsonl --drain");
    assert_eq!(lines(&project, "out/sales"), [serde_json::json!({ "item": "tea", "cents": 250 })]);
    assert_mentions(&project.exits(2, "consume saved").log, &["is a sink"]);
}
