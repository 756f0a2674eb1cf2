//! TLS on the native port and on HTTP.

use std::process::Command;

use stylus_tests::Signal;

use super::{ADMIN, READ, Server, TLS, last_words, project, send};
use crate::support::events::disordered;
use crate::support::model::Model;
use crate::support::pipeline::{source, windowed};
use crate::support::project::{Project, assert_exit};
use crate::support::rows::assert_mentions;
use crate::support::services::Services;

#[test]
fn a_client_gets_in_only_over_tls_and_only_to_a_broker_that_it_trusts() {
    let project = project(&source(1), "127.0.0.1");
    let server = Server::start(&project, "0.0.0.0", &format!("broker --tokens tokens {TLS}"));
    assert!(!server.process.log().contains("warning"), "{}", server.process.log());
    // In a folder of its own, and with an authority of its own.
    let client = super::project(&source(1), "127.0.0.1").with(&[("STYLUS_TOKEN", ADMIN)]);
    client.write("true.pem", project.read("ca.pem"));
    let (address, misnamed) = (&server.native, server.native.replace("127.0.0.1", "localhost"));
    for (flags, why) in [
        (format!("--broker {address}"), "speaks only TLS"),
        (format!("--broker tls://{address}"), "not trusted"),
        (format!("--broker tls://{address} --tls-ca ca.pem"), "not trusted"),
        (format!("--broker tls://{misnamed} --tls-ca true.pem"), "not valid for name"),
        (format!("--broker tls://{address} --tls-ca tokens"), "no certificate"),
    ] {
        assert_mentions(&client.exits(2, &format!("produce events one.jsonl {flags}")).log, &[why]);
    }
    // Far more than fits the buffers of TLS.
    let large = format!("{{\"name\":\"{}\"}}\n", "x".repeat(1 << 20)).repeat(3);
    client.write("large.jsonl", &large);
    client.run(&format!("produce events large.jsonl --broker {address} --tls-ca true.pem"));
    let system = client.run_with(&[("SSL_CERT_FILE", "true.pem")], &format!("consume events --broker tls://{address}"));
    assert!(assert_exit(0, system).stdout == large);

    assert!(server.ask_with(READ, "/streams/events?limit=1", &[]).1.ends_with(&large[..large.len() / 3]));
    assert_eq!(server.ask("/streams/events", &[]).0, 401);
    let plain = format!("GET /streams/events HTTP/1.0\r\nAuthorization: Bearer {READ}\r\n\r\n");
    assert_mentions(&last_words(send(&server.http, plain.as_bytes())), &["400 Bad Request", "https://"]);
}

#[test]
fn a_client_that_asks_for_tls_never_does_without() {
    let project = project(&source(1), "127.0.0.1");
    let services = Services::new(&project);
    let _broker = services.broker();
    let client = super::project(&source(1), "127.0.0.1");
    for flags in ["--broker tls://", "--tls-ca ca.pem --broker "] {
        let log = client.exits(2, &format!("produce events one.jsonl {flags}{}", services.address)).log;
        assert_mentions(&log, &["does not speak TLS"]);
    }
    // A folder's own broker is reached as it says, whatever the others need.
    assert_eq!(project.run("consume events --tls-ca ca.pem").stdout, "");
}

#[test]
fn the_processes_of_a_run_know_their_broker_under_any_name_and_through_a_renewal() {
    let (project, events) =
        (project(&windowed(1, 1), "broker.example").with(&[("STYLUS_TOKEN", ADMIN)]), disordered(3, 400));
    let run = project.spawn(&format!("run --listen 0.0.0.0:0 {TLS}"));
    run.broker_address().unwrap();
    project.produce(&events[..200]);
    project.await_caught_up("totals");
    let renewed = super::project("", "broker.example");
    ["server.pem", "server.key"].iter().for_each(|name| project.write(name, renewed.read(name)));
    run.child("broker").unwrap().signal(Signal::KILL).unwrap();
    project.produce(&events[200..]);
    project.close_and_assert_totals(1, &Model::of(1, &events));
    assert_eq!(run.log().matches("restarting").count(), 1, "{}", run.log());
}

#[test]
fn the_guide_makes_credentials_that_work() {
    let guide = include_str!("../../../../docs/security.md");
    let mut blocks = guide.split("```sh\n").skip(1).map(|block| block.split_once("```").unwrap().0);
    let (project, client) = (Project::new(&source(1)), Project::new(&source(1)));
    let made = Command::new("sh").args(["-ec", blocks.next().unwrap()]).current_dir(project.path("")).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    ["token", "broker.crt"].iter().for_each(|name| client.write(name, project.read(name)));
    let mut commands = blocks.next().unwrap().lines().filter_map(|line| line.strip_prefix("stylus "));
    let broker = project.spawn(&commands.next().unwrap().replace(":7400", ":0"));
    let address = broker.broker_address().unwrap().replace("0.0.0.0", "127.0.0.1");
    client.run(&commands.next().unwrap().replace("broker.example:7400", &address));
}
