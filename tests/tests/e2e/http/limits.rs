//! Past each limit comes a clear refusal, and other clients are unharmed.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use stylus_tests::{Signal, wait};

use super::{Answer, Server, run};
use crate::formats::gzip;
use crate::support::pipeline::source;
use crate::support::project::Project;

const MIB: usize = 1 << 20;
const POST: &str = "POST /streams/events HTTP/1.1\r\nHost: here\r\nConnection: close\r\n";

/// A body of blank space, which is sent but for its last byte.
fn unfinished(server: &Server, bytes: usize) -> TcpStream {
    server.send(&[format!("{POST}Content-Length: {}\r\n\r\n", bytes + 1).into_bytes(), vec![b' '; bytes]].concat())
}

/// Takes one of the sockets that has an answer.
fn first_answered(sockets: &mut Vec<TcpStream>) -> Answer {
    let has_answer = |socket: &TcpStream| {
        socket.set_nonblocking(true).unwrap();
        let has_answer = socket.peek(&mut [0]).is_ok();
        socket.set_nonblocking(false).unwrap();
        has_answer
    };
    let index = wait::until_some("an answer", || sockets.iter().position(has_answer)).unwrap();
    Answer::read(sockets.swap_remove(index))
}

#[test]
fn what_is_too_large_or_too_deep_is_refused_whole() {
    let project = Project::new(&source(1));
    let (_process, server) = run(&project);
    let claimed = server.send(format!("{POST}Content-Length: {}\r\n\r\n", 1_u64 << 40).as_bytes());
    Answer::read(claimed).assert_refused(413, &["32 MiB"]);
    let mut chunked = server.send(format!("{POST}Transfer-Encoding: chunked\r\n\r\n").as_bytes());
    (0..33).for_each(|_| drop(chunked.write_all(format!("{MIB:x}\r\n{}\r\n", " ".repeat(MIB)).as_bytes())));
    Answer::read(chunked).assert_refused(413, &["32 MiB"]);

    let bomb = [gzip("{}\n"), gzip(&"x".repeat(MIB)).repeat(1_000)].concat();
    server.post("events", &[], bomb).assert_refused(413, &["64 MiB", "decompressed"]);
    let long = format!("{{}}\n{{\"name\":\"{}\"}}\n", "x".repeat(8 * MIB));
    server.post("events", &[], long).assert_refused(413, &["line 2", "longer than"]);
    let nested = |depth: usize| format!("{{}}\n{{\"a\":{}{}}}\n", "[".repeat(depth - 1), "]".repeat(depth - 1));
    server.post("events", &[], nested(100_000)).assert_refused(413, &["record 2", "200 deep"]);
    assert_eq!(server.post("events", &[&format!("X: {}", "x".repeat(MIB))], "{}").status, 431);
    assert!(server.get("events").rows().is_empty());
    assert_eq!(server.post("events", &[], nested(200)).rows()[0]["records"], 2);
}

#[test]
fn overload_is_told_to_try_again_and_loses_no_write_that_was_taken() {
    let project = Project::new(&source(1));
    let (process, server) = run(&project);
    server.post("events", &[], "{}").rows();
    let broker = process.child("broker").unwrap();
    broker.signal(Signal::STOP).unwrap();
    let mut waiting: Vec<_> = (0..257).map(|_| server.start("POST /streams/events", &[], b"{}")).collect();
    let refused = first_answered(&mut waiting);
    broker.signal(Signal::CONT).unwrap();
    refused.assert_refused(429, &["too many writes"]);
    assert_eq!(refused.header("retry-after"), "1");
    let taken = waiting.into_iter().map(Answer::read).filter(|answer| answer.status == 200).count();
    assert!(taken > 200);
    assert_eq!(server.get("events").rows().len(), taken + 1);

    let mut large: Vec<_> = (0..9).map(|_| unfinished(&server, 31 * MIB)).collect();
    first_answered(&mut large).assert_refused(429, &["large writes"]);
    server.post("events", &[], "{}").rows();

    let mut followers: Vec<_> = (0..64).map(|_| server.start("GET /streams/events?follow", &[], b"")).collect();
    followers.iter_mut().for_each(|follower| follower.read_exact(&mut [0; 15]).unwrap());
    server.get("events").assert_refused(429, &["reads"]);
    drop(followers);
    wait::until("the followers' seats to be free", || server.get("events").status == 200).unwrap();
}

#[test]
fn clients_that_stall_are_dropped_and_connections_are_bounded() {
    let project = Project::new(&source(1));
    project.write("large.jsonl", format!("{{\"name\":\"{}\"}}\n", "x".repeat(MIB)).repeat(24));
    project.run("produce events large.jsonl");
    let (_process, server) = run(&project);
    let mut deaf = server.start("GET /streams/events?follow", &[], b"");
    deaf.read_exact(&mut [0; 1_000]).unwrap();
    let (slow_body, slow_head) = (unfinished(&server, 10), server.send(POST.as_bytes()));
    let mut idle: Vec<_> = (0..510).map(|_| server.send(b"")).collect();
    first_answered(&mut idle).assert_refused(429, &["connections"]);

    Answer::read(slow_body).assert_refused(408, &["too slowly"]);
    let is_closed = |mut socket: TcpStream| match std::io::copy(&mut socket, &mut std::io::sink()) {
        Ok(_) => true,
        Err(error) => error.kind() == ErrorKind::ConnectionReset,
    };
    assert!(idle.into_iter().chain([slow_head]).all(is_closed));
    // Writing finds that the server has gone, without reading what it is stuck on.
    wait::until("a client that does not read to be dropped", || deaf.write_all(b"\r\n").is_err()).unwrap();
    server.post("events", &[], "{}").rows();
}
