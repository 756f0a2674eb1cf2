//! Rights on the native port and on HTTP, and who gets which token.

use stylus_tests::{Process, http};

use super::{ADMIN, READ, Server, WRITE, project};
use crate::support::events::{self, disordered};
use crate::support::model::Model;
use crate::support::pipeline::{node, source, windowed};
use crate::support::project::{Project, assert_exit};
use crate::support::rows::{self, assert_mentions, assert_same};
use crate::support::services::ready;

#[test]
fn each_command_needs_its_right() {
    let project = project(&windowed(1, 1), "127.0.0.1");
    let server = Server::start(&project, "0.0.0.0", "broker --tokens tokens");
    let run = |code, token, arguments: &str| {
        assert_exit(
            code,
            project.run_with(&[("STYLUS_TOKEN", token)], &format!("{arguments} --broker {}", server.native)),
        )
    };
    assert_mentions(&run(2, "", "consume events").log, &["a token is needed", "STYLUS_TOKEN"]);
    // Even a service, which outwaits any outage.
    assert_mentions(&run(2, "another", "node totals").log, &["not one of this broker's"]);
    assert_mentions(&run(2, "another", "status --watch").log, &["not one of this broker's"]);
    run(0, WRITE, "produce events one.jsonl");
    assert_mentions(&run(2, READ, "produce events one.jsonl").log, &["the write right"]);
    assert_mentions(&run(2, READ, "node totals").log, &["the write right"]);
    assert_eq!(run(0, READ, "consume events").stdout, "{\"id\":1}\n");
    run(0, READ, "status");
    run(0, WRITE, "run --drain");

    project.write("pipeline.toml", source(1));
    assert_mentions(&run(2, WRITE, "forget totals").log, &["the admin right"]);
    run(0, ADMIN, "forget totals");
    assert_mentions(&server.process.log(), &["refused the client at 127.0.0.1:"]);
}

#[test]
fn a_rescale_needs_no_more_than_the_node_does() {
    let (project, events) = (project(&windowed(2, 3), "127.0.0.1"), disordered(104, 300));
    let server = Server::start(&project, "0.0.0.0", "broker --tokens tokens");
    let run = |code, token, arguments: &str| {
        let arguments = format!("{arguments} --broker {}", server.native);
        assert_exit(code, project.run_with(&[("STYLUS_TOKEN", token)], &arguments))
    };
    let shards = || rows::parse(&run(0, READ, "status --json").stdout)[0]["nodes"].as_array().unwrap().len();
    project.write("events.jsonl", events::lines(&events));
    run(0, WRITE, "produce events events.jsonl");
    run(0, WRITE, "run --drain");

    project.write("pipeline.toml", windowed(2, 2));
    assert_mentions(&run(2, READ, "rescale").log, &["the write right"]);
    run(0, WRITE, "rescale");
    assert_eq!(shards(), 2);

    project.write("pipeline.toml", source(2));
    assert_mentions(&run(2, WRITE, "forget totals").log, &["the admin right"]);
    assert_eq!(shards(), 2);
}

#[test]
fn http_needs_a_token_for_all_but_the_probes() {
    let project = project(&windowed(1, 1), "127.0.0.1");
    let server = Server::start(&project, "0.0.0.0", "broker --tokens tokens");
    for path in ["/", "/metrics", "/keys", "/streams/events", "/nothing"] {
        for (status, answer) in [server.ask(path, &[]), server.ask_with("another", path, &[])] {
            assert_eq!(status, 401, "{path}");
            assert_mentions(&answer, &["www-authenticate: Basic "]);
        }
    }
    assert_eq!(["/healthz", "/readyz"].map(|path| server.ask(path, &[]).0), [200; 2]);
    let post = |token| server.ask_with(token, "/streams/events", &["--json", "{\"id\":1}"]).0;
    assert_eq!(["another", READ, WRITE, ADMIN].map(post), [401, 403, 200, 200]);
    let (status, answer) = server.ask("/streams/events", &["--user", &format!("ann:{READ}")]);
    assert_eq!((status, answer.matches("{\"id\":1}").count()), (200, 2));

    let node = Process::spawn(project.command("node totals --http 0.0.0.0:0").env("STYLUS_TOKEN", WRITE)).unwrap();
    let address = node.http_address().unwrap().replace("0.0.0.0", "127.0.0.1");
    assert_eq!(["/healthz", "/metrics"].map(|path| http::get(&address, path).unwrap().0), [200, 401]);
}

#[test]
fn run_draws_a_token_for_its_children_if_it_has_only_a_readers() {
    let (project, events) = (project(&windowed(1, 1), "127.0.0.1"), disordered(1, 300));
    project.write("tokens", format!("read {READ}\n"));
    project.write("events.jsonl", events::lines(&events));
    project.run("run --tokens tokens --listen 0.0.0.0:0 --input events=events.jsonl --drain");
    project.assert_totals(&Model::of(1, &events));
}

#[test]
fn a_stream_on_another_broker_has_a_token_of_its_own() {
    let (far, events) = (Project::new(&source(1)).with(&[("STYLUS_TOKEN", WRITE)]), disordered(2, 50));
    let broker = ready(far.spawn("broker --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    far.produce(&events);
    let keys = format!("broker = \"{}\"\ntoken = \"${{FAR}}\"\n", broker.broker_address().unwrap());
    let near = Project::new(&(source(1) + &keys + &node("copy", 1, "SELECT id, ts, name, n FROM events")));
    let run =
        |code, own, far, arguments| assert_exit(code, near.run_with(&[("STYLUS_TOKEN", own), ("FAR", far)], arguments));

    assert_mentions(&run(2, WRITE, "", "consume events").log, &["a token is needed"]);
    assert_same(&rows::parse(&run(0, ADMIN, WRITE, "run --drain --output copy=-").stdout), &events::rows(&events));
    near.edit("token = \"${FAR}\"", "");
    run(0, WRITE, "", "consume events");
    assert_mentions(&Project::new(&(source(1) + "token = \"t\"")).exits(2, "check").log, &["`token`", "`broker`"]);
}
