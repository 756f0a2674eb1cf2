//! `POST /streams/NAME`.

use serde_json::json;
use stylus_tests::Signal;

use super::{Answer, Server, run};
use crate::formats::{HEADER, csv_rows, gzip};
use crate::support::events::{self, disordered};
use crate::support::model::Model;
use crate::support::pipeline::{source, windowed};
use crate::support::project::{Project, stop};
use crate::support::rows::{assert_mentions, assert_same};
use crate::support::services::{Services, ready};

const FORM: &str = "Content-Type: application/x-www-form-urlencoded";

#[test]
fn every_format_is_taken_with_its_own_type_or_with_curls() {
    let (project, events) = (Project::new(&windowed(3, 1)), disordered(120, 1_000));
    let (process, server) = run(&project);
    let mut parts = events.chunks(100);
    for is_typed in [true, false] {
        let mut next = || parts.next().unwrap();
        let bodies = [
            ("application/x-ndjson", events::lines(next()).into_bytes()),
            ("application/json", serde_json::to_vec_pretty(&events::rows(next())).unwrap()),
            ("text/csv; charset=utf-8", (HEADER.to_owned() + &csv_rows(next())).into_bytes()),
            ("text/csv\r\nContent-Encoding: gzip", gzip(&(HEADER.to_owned() + &csv_rows(next())))),
            ("application/json", events::lines(next()).replace('\n', "").into_bytes()),
        ];
        for (kind, body) in bodies {
            let header = if is_typed { format!("Content-Type: {kind}") } else { FORM.into() };
            assert_eq!(server.post("events", &[&header], body).rows()[0]["records"], 100, "{header}");
        }
    }
    // What was answered is durable.
    process.stop(Signal::KILL).unwrap();
    project.run("run --drain");
    project.assert_totals(&Model::of(3, &events));
}

#[test]
fn a_write_that_is_refused_appends_nothing() {
    let (project, events) = (Project::new(&windowed(1, 1)), disordered(121, 20_000));
    let (process, server) = run(&project);
    let (good, table) = (events::lines(&events), HEADER.to_owned() + &csv_rows(&events[..2]));
    let packed = gzip(&good);
    server.post("events", &[], &packed[..packed.len() - 9]).assert_refused(400, &["cut short"]);
    server.post("events", &[], format!("[{},", events[0].row())).assert_refused(400, &["no closing"]);
    server.post("events", &[], "id,ts,name,n\n1,01/02/2024,a,1\n").assert_refused(400, &["line 2", "%d/%m/%Y"]);
    server.post("events", &[FORM], table.replace(['\r', '\n'], "")).assert_refused(400, &["--data-binary"]);
    server.post("events", &[FORM], "a=1&b=2").assert_refused(400, &["no record"]);
    server.post("events", &[], "").assert_refused(400, &["empty"]);
    server.post("events", &[], b"PAR1\x15\x04").assert_refused(400, &["stylus produce"]);
    server.post("events", &["Content-Type: multipart/form-data"], &table).assert_refused(415, &["--data-binary"]);
    server.post("events", &["Content-Encoding: br"], &table).assert_refused(415, &["gzip"]);
    server.post("events", &["Origin: https://example.org"], &table).assert_refused(403, &["Origin"]);
    server.post("event", &[], &table).assert_refused(404, &["did you mean `events`"]);
    server.post("totals", &[], &table).assert_refused(403, &["only its node"]);
    let monitor = ready(project.spawn("monitor --http 127.0.0.1:0 --http-read-only"));
    Server::of(&monitor).post("events", &[], &table).assert_refused(403, &["--http-read-only"]);
    assert!(Server::of(&monitor).get("events").rows().is_empty());

    // A bad line among good ones is a reject, as it is in a file.
    let answer = server.post("events", &[], events::lines(&events[..2]) + "{\"id\":\n").rows().remove(0);
    assert_eq!((&answer["records"], &answer["malformed"]), (&json!(3), &json!(1)));
    assert_mentions(answer["warnings"][0].as_str().unwrap(), &["line 3"]);
    assert_eq!(server.get("totals.rejects?wait=60s").rows()[0]["record"], "{\"id\":");
    stop(process);
}

#[test]
fn a_key_makes_retries_safe_at_once_through_two_servers_and_after_a_crash() {
    let (project, events) = (Project::new(&source(2)), disordered(122, 240));
    let services = Services::new(&project);
    let broker = services.broker();
    let monitor = ready(project.spawn("monitor --http 127.0.0.1:0"));
    let writes = events.chunks(10).enumerate();
    let writes: Vec<_> = writes.map(|(key, part)| (format!("Idempotency-Key: k{key}"), events::lines(part))).collect();
    let start =
        |server: &Server, (key, body): &(String, String)| server.start("POST /streams/events", &[key], body.as_bytes());

    let servers = [&broker, &broker, &monitor].map(Server::of);
    for write in &writes[..12] {
        let answers = servers.each_ref().map(|server| start(server, write)).map(|it| Answer::read(it).rows().remove(0));
        assert!(answers.iter().all(|answer| answer["records"] == 10), "{answers:?}");
        assert_eq!(answers.iter().filter(|answer| answer["repeat"] == true).count(), 2, "{answers:?}");
    }
    // Some of these are made before the kill, and some are not.
    let unanswered: Vec<_> = writes[12..].iter().map(|write| start(&servers[0], write)).collect();
    broker.stop(Signal::KILL).unwrap();
    drop(unanswered);
    let broker = services.broker();
    let server = Server::of(&broker);
    for (index, write) in writes.iter().enumerate() {
        let answer = Answer::read(start(&server, write)).rows().remove(0);
        assert!(index >= 12 || answer["repeat"] == true, "{answer}");
    }
    server.post("events", &[&writes[0].0], &writes[1].1).assert_refused(422, &["another body"]);
    assert_same(&project.consume("events"), &events::rows(&events));
}

#[test]
fn a_broker_without_a_pipeline_file_serves_the_streams_that_it_has() {
    let (project, events) = (Project::new(&source(1)), disordered(123, 4));
    project.produce(&events[..2]);
    std::fs::remove_file(project.path("pipeline.toml")).unwrap();
    let broker = Services::new(&project).broker();
    let server = Server::of(&broker);
    assert_eq!(server.post("events", &[], events::lines(&events[2..])).rows(), [json!({ "records": 2 })]);
    assert_eq!(server.get("events").rows(), events::rows(&events));
    server.post("other", &[], "{}").assert_refused(404, &["no stream"]);
}
