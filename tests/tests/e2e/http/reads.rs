//! `GET /streams/NAME`.

use std::io::{BufRead, BufReader};

use super::{Answer, run};
use crate::support::events::{self, disordered};
use crate::support::pipeline::source;
use crate::support::project::Project;
use crate::support::rows::{self, assert_same};

#[test]
fn pages_give_each_record_of_every_partition_once() {
    let (project, events) = (Project::new(&source(3)), disordered(130, 1_300));
    let (_process, server) = run(&project);
    let (none, start) = server.pages("events", "", 10);
    assert!(none.is_empty());
    server.post("events", &[], events::lines(&events[..1_200])).rows();
    assert_eq!(server.get("events").rows().len(), 1_000);
    let (all, cursor) = server.pages("events", &start, 97);
    assert_same(&all, &events::rows(&events[..1_200]));
    assert_same(&server.pages("events", "from=398", 1).0, &events::rows(&events[1_194..1_200]));
    assert!(server.get("events?from=2100-01-01T00:00:00+02:00").rows().is_empty());
    assert!(server.get("events?from=end&wait=10ms").rows().is_empty());

    let waiting = server.start(&format!("GET /streams/events?{cursor}&wait=60"), &[], b"");
    server.post("events", &[], events::lines(&events[1_200..])).rows();
    assert_same(&Answer::read(waiting).rows(), &events::rows(&events[1_200..]));

    server.get("events?limt=1").assert_refused(400, &["did you mean `limit`"]);
    server.get("events?limit=0").assert_refused(400, &["`limit`"]);
    server.get("events?wait=1h").assert_refused(400, &["60s"]);
    server.get("events?cursor=7").assert_refused(400, &["Stylus-Cursor"]);
    server.get("events?cursor=0-0-0-0").assert_refused(410, &["another log"]);
}

#[test]
fn a_follower_gets_records_as_they_come_until_its_limit() {
    let (project, events) = (Project::new(&source(2)), disordered(131, 30));
    let (_process, server) = run(&project);
    server.post("events", &[], events::lines(&events[..10])).rows();
    let follower = BufReader::new(server.start("GET /streams/events?follow&from=end&limit=15", &[], b""));
    let mut lines = follower.lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains("200"));
    lines.find(String::is_empty).unwrap();
    server.post("events", &[], events::lines(&events[10..20])).rows();
    let first: Vec<_> = lines.by_ref().take(10).collect();
    assert_same(&rows::parse(&first.join("\n")), &events::rows(&events[10..20]));
    server.post("events", &[], events::lines(&events[20..])).rows();
    assert_eq!(lines.count(), 5);
}
