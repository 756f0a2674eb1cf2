//! Loopback by default, and elsewhere only with credentials.

use super::{ADMIN, Server, TLS, project};
use crate::support::pipeline::windowed;
use crate::support::project::assert_exit;
use crate::support::rows::assert_mentions;

#[test]
fn no_port_listens_beyond_loopback_without_credentials() {
    let logs = "[streams.logs]\nformat = \"lines\"\nfollow = \"*.log\"\n";
    let project = project(&(windowed(1, 1) + logs), "127.0.0.1");
    let own = stylus_tests::sandbox::private_address().unwrap();
    for arguments in [
        "broker --listen 0.0.0.0:0".into(),
        "broker --listen [::]:0".into(),
        "broker --broker 0.0.0.0:0".into(),
        "broker --listen 127.0.0.1:0 --kafka 0.0.0.0:0".into(),
        "broker --listen 127.0.0.1:0 --http 0.0.0.0:0".into(),
        format!("broker --listen 0.0.0.0:0 {TLS}"),
        "run --listen 0.0.0.0:0".into(),
        "run --drain --kafka 0.0.0.0:0".into(),
        "run --drain --http 0.0.0.0:0".into(),
        format!("node totals --broker {own} --http 0.0.0.0:0"),
        format!("monitor --broker {own} --http 0.0.0.0:0 --http-read-only"),
        format!("follow --broker {own} --http 0.0.0.0:0"),
    ] {
        let unset = [("STYLUS_TOKEN", ""), ("STYLUS_TOKENS", ""), ("STYLUS_INSECURE", "0")];
        let log = assert_exit(2, project.run_with(&unset, &arguments)).log;
        assert_mentions(&log, &["not a loopback address", "STYLUS_TOKEN", "--insecure"]);
    }
    assert_mentions(&project.run("run --drain").log, &["listening on 127.0.0.1:"]);
}

#[test]
fn insecure_lets_everybody_in_and_says_so() {
    let project = project(&windowed(1, 1), "127.0.0.1");
    let server = Server::start(&project, "0.0.0.0", "run --insecure");
    project.run(&format!("produce events one.jsonl --broker {}", server.native));
    assert_mentions(&server.ask("/streams/events", &["-H", "Host: broker.example"]).1, &["200 OK", "{\"id\":1}"]);
    assert_mentions(&server.process.log(), &["warning: --insecure"]);
}

#[test]
fn a_token_holds_in_spite_of_insecure_and_draws_a_warning_without_tls() {
    let project = project(&windowed(1, 1), "127.0.0.1");
    project.write("token", format!("{ADMIN}\n"));
    let server = Server::start(&project, "0.0.0.0", "broker --token-file token --insecure");
    assert_eq!((server.ask("/metrics", &[]).0, server.ask_with(ADMIN, "/metrics", &[]).0), (401, 200));
    project.exits(2, "status");
    project.run("status --token-file token");
    assert_mentions(&server.process.log(), &["has no TLS"]);
}

#[test]
fn credentials_that_cannot_be_used_stop_a_server_and_never_leave_it_open() {
    let project = project(&windowed(1, 1), "127.0.0.1");
    project.write("empty", "\n");
    project.write("other.key", rcgen::KeyPair::generate().unwrap().serialize_pem());
    for (flags, why) in [
        ("--token-file empty", "--token-file: a token is"),
        ("--token-file missing", "--token-file: cannot read"),
        ("--tokens empty", "--tokens: it holds no token"),
        ("--tokens ca.pem", "--tokens: line 1"),
        ("--tls-cert server.pem", "both --tls-cert and --tls-key"),
        ("--tls-cert tokens --tls-key server.key", "no certificate"),
        ("--tls-cert server.pem --tls-key ca.pem", "no unencrypted key"),
        ("--tls-cert server.pem --tls-key other.key", "does not fit"),
    ] {
        assert_mentions(&project.exits(2, &format!("broker --listen 127.0.0.1:0 {flags}")).log, &[why]);
    }
    assert_mentions(&project.exits(2, "broker --broker tls://127.0.0.1:0").log, &["--tls-cert"]);
}
