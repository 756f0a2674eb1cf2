//! Passwords, TLS and a server that is full.

use std::fs;
use std::path::Path;
use std::process::Command;

use stylus_tests::redis::Redis;

use super::{await_saved, state, totals_in};
use crate::support::events;
use crate::support::model::Model;
use crate::support::pipeline::windowed;
use crate::support::project::{Project, assert_exit};
use crate::support::rows::assert_mentions;
use crate::support::services::Services;

const PASSWORD: &str = "horse-battery";

fn is_anywhere_in(path: &Path, secret: &str) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| is_anywhere_in(&entry.path(), secret)),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).contains(secret),
    }
}

#[test]
fn tls_and_a_password_work_and_the_password_is_neither_shown_nor_stored() {
    let project = Project::new(&(windowed(1, 1) + &state("${URL}")));
    let address = stylus_tests::sandbox::private_address().unwrap();
    let (host, port) = address.split_once(':').unwrap();
    let make = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -keyout key.pem -out cert.pem \
         -subj /CN=tests -addext subjectAltName=IP:{host} -addext basicConstraints=critical,CA:FALSE"
    );
    let made = Command::new("openssl").args(make.split(' ')).current_dir(project.path("")).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let [key, certificate] = ["key.pem", "cert.pem"].map(|name| project.path(name).display().to_string());
    let redis = Redis::with(&format!(
        "--bind {host} --port 0 --tls-port {port} --tls-cert-file {certificate} --tls-key-file {key} \
         --tls-auth-clients no --requirepass {PASSWORD}"
    ))
    .unwrap();
    let run = |code, password: &str, arguments| {
        let url = format!("rediss://:{password}@{address}/3");
        let finished = project.run_with(&[("URL", &url), ("SSL_CERT_FILE", &certificate)], arguments);
        let shown = assert_exit(code, finished);
        assert!(!shown.log.contains(PASSWORD) && !shown.stdout.contains(PASSWORD), "{shown:?}");
        shown
    };

    let events = events::disordered(306, 500);
    project.write("events.jsonl", events::lines(&events));
    let refusal = run(2, &format!("{PASSWORD}-staple"), "run --drain").log;
    assert_mentions(&refusal, &[&format!("cannot use rediss://{address}/3")]);
    assert_mentions(&run(2, &format!("{PASSWORD}/"), "check").log, &["pipeline.toml:", "must percent-encode"]);
    let untrusted = project.run_with(&[("URL", &format!("rediss://:{PASSWORD}@{address}/3"))], "run --drain");
    assert_mentions(&assert_exit(2, untrusted).log, &["certificate", "SSL_CERT_FILE"]);
    run(0, PASSWORD, "check");
    run(0, PASSWORD, "run --input events=events.jsonl --drain");
    assert_mentions(&run(0, PASSWORD, "checkpoints totals").stdout, &["server", "usable"]);
    run(0, PASSWORD, "reset totals --keep-state");
    assert!(!is_anywhere_in(&project.path(".stylus"), PASSWORD) && !is_anywhere_in(&redis.writes(), PASSWORD));
    project.with(&[("URL", "redis://unused")]).assert_totals(&Model::of(1, &events));
}

#[test]
fn a_full_server_is_waited_for_and_settings_that_lose_state_are_warned_of() {
    let (redis, events) = (Redis::with("--appendonly no").unwrap(), events::disordered(307, 1_000));
    let project = totals_in(&redis);
    let services = Services::new(&project);
    let (_broker, mut node) = (services.broker(), services.node("totals"));
    assert_mentions(&node.log(), &["has `appendonly no`"]);
    redis.ask::<()>("CONFIG SET maxmemory 1").unwrap();
    project.produce(&events);
    node.logged_after("OOM ").unwrap();
    redis.ask::<()>("CONFIG SET maxmemory 0").unwrap();
    await_saved(&project);
    project.close_and_assert_totals(1, &Model::of(1, &events));
    assert!(node.is_running());
}
