//! Webhooks, against a server of the test's own.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use stylus_tests::wait;

use super::receiver::{Receiver, Request};
use super::{harass, sink};
use crate::support::events::{self, disordered};
use crate::support::pipeline::source;
use crate::support::project::Project;
use crate::support::rows::{assert_mentions, assert_same};
use crate::support::services::Services;

const OK: &str = "200 OK";

fn project(receiver: &Receiver, shards: usize, more: &str) -> Project {
    let settings = format!(
        "webhook = \"http://{}/in/hunter2?key=hunter3\", headers = {{ Authorization = \"Bearer hunter4\" }}{more}",
        receiver.address
    );
    Project::new(&(source(4) + &sink("out", "events", shards, &settings)))
}

/// What a receiver keeps that remembers keys. Each key must always come with the same records.
fn kept(requests: &[Request]) -> Vec<Value> {
    let mut by_key = BTreeMap::new();
    for request in requests {
        assert_eq!(*by_key.entry(request.key()).or_insert(&request.records), &request.records);
    }
    by_key.into_values().flatten().cloned().collect()
}

#[test]
fn a_receiver_that_remembers_keys_has_each_record_once_through_kills_and_frozen_copies() {
    let receiver =
        Receiver::start(None, |_, number| (number > 0).then(|| if number % 9 == 0 { "503 Busy" } else { OK }.into()));
    let project = project(&receiver, 2, ", batch = { records = 200 }");
    let (services, events) = (Services::new(&project), disordered(1, 6_000));
    let _broker = services.broker();
    project.produce(&events[..1_000]);
    let first = services.node("out");
    wait::until("a request", || !receiver.requests().is_empty()).unwrap();
    drop(first);
    // The step under way keeps the requests that it had.
    project.edit("records = 200", "records = 150");
    harass(&project, &services, &events[1_000..]);
    project.run("run --drain");
    let requests = receiver.requests();
    assert_same(&kept(&requests), &events::rows(&events));
    assert!(requests[1..].iter().any(|request| request.key() == requests[0].key()));
    assert!(requests.iter().all(|request| request.records.len() <= 200));
}

#[test]
fn retries_honour_retry_after_and_a_refused_record_is_rejected_alone() {
    let receiver = Receiver::start(None, |request, number| match number {
        0 => Some("429 Slow Down\r\nRetry-After: 2".into()),
        1 => None,
        _ => Some(if request.records.iter().any(|record| record["id"] == 7) { "422 No" } else { OK }.into()),
    });
    let (project, events) = (project(&receiver, 1, ", timeout = \"1s\", batch = { age = \"1h\" }"), disordered(2, 20));
    let log = project.drain(&events).log;
    let mut requests = receiver.requests();
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(2));
    assert_eq!([requests[1].key(), requests[2].key()], [requests[0].key(); 2]);
    assert_eq!(requests[0].line, "POST /in/hunter2?key=hunter3 HTTP/1.1");
    assert_eq!(requests[0].headers["authorization"], "Bearer hunter4");
    assert_eq!(project.rejected_ids("out", "error"), [7]);
    requests.retain(|request| request.records.iter().all(|record| record["id"] != 7));
    assert_same(&kept(&requests), &events::rows(&[&events[..7], &events[8..]].concat()));
    let shown = log + &project.run("consume out.rejects").stdout;
    assert_mentions(&shown, &["answered 429", "timed out", "answered 422"]);
    assert!(!shown.contains("hunter"), "{shown}");
}

#[test]
fn a_redirect_or_a_refused_token_stops_the_sink_and_loses_nothing() {
    let answers = ["307 Moved\r\nLocation: /elsewhere", "401 Who"];
    let receiver = Receiver::start(None, move |_, number| Some((*answers.get(number).unwrap_or(&OK)).into()));
    let (project, events) = (project(&receiver, 1, ""), disordered(3, 20));
    project.produce(&events);
    assert_mentions(&project.exits(2, "run --drain").log, &["answered 307", "No redirect is followed"]);
    assert_mentions(&project.exits(2, "run --drain").log, &["answered 401", "`headers`"]);
    project.run("run --drain");
    assert_same(&kept(&receiver.requests()[2..]), &events::rows(&events));
    assert!(receiver.requests().iter().all(|request| !request.line.contains("elsewhere")));
}

#[test]
fn the_password_of_a_url_is_not_shown_as_the_header_that_it_becomes() {
    let receiver = Receiver::start(None, |_, _| Some("401 Who".into()));
    let settings = format!("webhook = \"http://me:hunter4@{}/\"", receiver.address);
    let project = Project::new(&(source(1) + &sink("out", "events", 1, &settings)));
    project.produce(&disordered(5, 1));
    let log = project.exits(2, "run --drain").log;
    assert_eq!(receiver.requests()[0].headers["authorization"], "Basic bWU6aHVudGVyNA==");
    assert!(log.contains("Basic [secret]") && !log.contains("bWU6aHVudGVyNA"), "{log}");
}

#[test]
fn https_needs_a_certificate_that_is_trusted() {
    let folder = tempfile::tempdir().unwrap();
    let receiver = Receiver::start(Some(folder.path()), |_, _| Some(OK.into()));
    let (project, events) = (project(&receiver, 1, ""), disordered(4, 20));
    project.edit("http://", "https://");
    project.produce(&events);
    project.exits(2, "run --drain");
    assert!(receiver.requests().is_empty());
    project.edit(", headers", &format!(", ca = {:?}, headers", folder.path().join("server.crt")));
    project.run("run --drain");
    assert_same(&kept(&receiver.requests()), &events::rows(&events));
}
