//! A stranger cannot keep a connection. The brokers' own tests cover clients that are in, on a clock of their own.

use std::io::Write;

use stylus_client::network::Network;
use stylus_client::tls::{self, Tls};
use stylus_tests::wait;
use tokio::io::AsyncReadExt;

use super::{READ, Server, TLS, last_words, project, send};
use crate::support::pipeline::source;

/// The start of a handshake record of 16,000 bytes.
const HELLO: &[u8] = b"\x16\x03\x01\x3e\x80";

#[tokio::test(flavor = "multi_thread")]
async fn silence_and_trickles_are_dropped_before_and_after_the_handshake() {
    let project = project(&source(1), "127.0.0.1");
    let server = Server::start(&project, "127.0.0.1", &format!("broker --tokens tokens {TLS}"));
    let ports = [&server.native, &server.kafka, &server.http];
    let (silent, mut trickling) = (ports.map(|port| send(port, b"")), Vec::from(ports.map(|port| send(port, HELLO))));
    let tls = Tls::new(Some(tls::certificates(&project.path("ca.pem")).unwrap()), None).unwrap();
    let mut shaken = Vec::new();
    for port in ports {
        shaken.push(tls.connect(port).await.unwrap());
    }
    assert_eq!(server.ask_with(READ, "/streams/events", &[]).0, 200);

    let are_dropped = || {
        trickling.retain_mut(|socket| socket.write_all(&[1]).is_ok());
        trickling.is_empty()
    };
    wait::until("handshakes that trickle to be dropped", are_dropped).unwrap();
    assert_eq!(silent.map(last_words), [""; 3]);
    for mut socket in shaken {
        // It may end with or without TLS's goodbye.
        let _ = tokio::time::timeout(wait::PATIENCE, socket.read_to_end(&mut Vec::new())).await.unwrap();
    }
}
