//! The URLs and variables of cloud stores. Every command here has static credentials and an endpoint on
//! loopback: without them a client would ask the machine's metadata service.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use crate::support::events;
use crate::support::model::Model;
use crate::support::pipeline::windowed;
use crate::support::project::{Project, assert_exit};
use crate::support::rows::assert_mentions;

/// Every secret has this in it.
const SECRET: &str = "hush";

/// A project whose three clouds are all at `server`.
fn project(server: &TcpListener) -> Project {
    let endpoint = format!("http://{}", server.local_addr().unwrap());
    Project::new(&windowed(1, 1)).with(&[
        ("AWS_ENDPOINT_URL", &endpoint),
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_ACCESS_KEY_ID", "hush-id"),
        ("AWS_SECRET_ACCESS_KEY", "hush-key"),
        ("AWS_SESSION_TOKEN", "hush/token+="),
        ("GOOGLE_BASE_URL", &endpoint),
        ("GOOGLE_ALLOW_HTTP", "true"),
        ("GOOGLE_BEARER_TOKEN", "hush-bearer"),
        ("AZURE_STORAGE_ENDPOINT", &endpoint),
        ("AZURE_ALLOW_HTTP", "true"),
        ("AZURE_STORAGE_ACCOUNT_NAME", "account"),
        ("AZURE_STORAGE_SAS_TOKEN", "?sp=r&sig=hush%2Fsig%3D&sv=1"),
    ])
}

/// It takes connections and never answers.
fn silent() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

#[track_caller]
fn assert_discreet(log: &str, words: &[&str]) {
    assert_mentions(log, words);
    assert!(!log.contains(SECRET), "{log}");
}

#[test]
fn check_takes_each_cloud_and_sends_nothing() {
    let server = silent();
    let project = project(&server);
    for store in ["s3://bucket", "s3://my.bucket/a/b/", "gs://my_bucket/a", "az://container/a"] {
        project.run(&format!("check --store {store}"));
    }
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());
}

#[test]
fn a_wrong_url_is_refused_with_its_line_and_is_not_repeated() {
    let server = silent();
    let project = project(&server);
    for (store, why) in [
        ("s3://", "names no bucket"),
        ("gs:///path", "names no bucket"),
        ("s3:/bucket", "two slashes"),
        ("s3://id:hush@bucket/path", "AWS_* variables"),
        ("az://container/path?sig=hush", "AZURE_* variables"),
        ("s3://bucket:9000/path", "the name of its bucket"),
        ("s3://bucket/a/../b", "in its path"),
        ("https://id:hush@127.0.0.1/bucket", "AWS_ENDPOINT_URL"),
    ] {
        assert_discreet(&project.exits(2, &format!("check --store {store}")).log, &[why]);
        project
            .write("wrong.toml", windowed(1, 1).replace("[checkpoints]", &format!("[checkpoints]\nstore = {store:?}")));
        assert_discreet(&project.exits(2, "check -f wrong.toml").log, &["wrong.toml:4", why]);
    }
}

#[test]
fn a_wrong_variable_is_refused_by_name_but_only_by_commands_that_use_the_store() {
    let server = silent();
    let (project, address) = (project(&server), server.local_addr().unwrap());
    for (store, name, value, why) in [
        ("s3", "AWS_ENDPOINT_URL", address.to_string(), "AWS_ENDPOINT_URL must be like"),
        ("s3", "AWS_ENDPOINT_URL", format!("http://id:hush@{address}"), "no credentials"),
        ("s3", "AWS_SESSION_TOKEN", "hush\n".into(), "AWS_SESSION_TOKEN holds"),
        ("s3", "AWS_REGION", "<region>".into(), "AWS_REGION holds"),
        ("s3", "AWS_TIMEOUT", "soon".into(), "AWS_* variables"),
        ("gs", "GOOGLE_SERVICE_ACCOUNT", r#"{"private_key": "hush"}"#.into(), "GOOGLE_* variables"),
        ("az", "AZURE_STORAGE_ACCOUNT_KEY", "hush, not base 64".into(), "AZURE_* variables"),
    ] {
        project.write("pipeline.toml", windowed(1, 1));
        project.edit("[checkpoints]", &format!("[checkpoints]\nstore = \"{store}://bucket\""));
        assert_discreet(&assert_exit(2, project.run_with(&[(name, &value)], "check")).log, &[why]);
        assert_exit(0, project.run_with(&[(name, &value)], "status"));
    }
}

#[test]
fn each_cloud_is_asked_with_its_credentials_and_an_answer_that_quotes_them_is_not_shown() {
    for store in ["s3://bucket/path", "gs://bucket/path", "az://bucket/path"] {
        let server = silent();
        let (project, (heard, request)) = (project(&server), mpsc::channel());
        std::thread::spawn(move || {
            let (mut socket, _) = server.accept().unwrap();
            let lines = BufReader::new(&socket).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let lines: Vec<_> = lines.collect();
            let quoted: String = lines.iter().filter(|line| line.contains(SECRET)).rev().cloned().collect();
            write!(socket, "HTTP/1.1 403 Forbidden\r\nContent-Length: {}\r\n\r\n{quoted}", quoted.len()).unwrap();
            heard.send(lines.join("\n")).unwrap();
        });
        let log = project.exits(1, &format!("checkpoints totals --store {store}")).log;
        assert_discreet(&log, &[store, "403", "[secret]"]);
        assert_mentions(&request.recv().unwrap(), &["GET /bucket", "path%2Fshop%2Ftotals%2F0%2Fmanifests", SECRET]);
    }
}

#[test]
fn a_drain_starts_and_ends_with_a_store_that_never_answers() {
    let server = silent();
    let (project, events) = (project(&server).with(&[("STYLUS_STORE", "s3://bucket")]), events::disordered(72, 500));
    assert_discreet(&project.drain(&events).log, &["starting without the store", "may not have been uploaded"]);
    project.assert_totals(&Model::of(1, &events));
}
