//! Streams over HTTP.

mod limits;
mod reads;
mod writes;

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;
use stylus_tests::{Process, wait};

use crate::support::project::Project;
use crate::support::rows::{self, assert_mentions};
use crate::support::services::ready;

pub struct Answer {
    pub status: u16,
    head: String,
    pub body: String,
}

impl Answer {
    /// Reads until the server closes the connection.
    fn read(mut socket: TcpStream) -> Self {
        let mut text = String::new();
        socket.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("this is not HTTP: {text:?}"));
        Self { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head: head.into(), body: body.into() }
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).expect(name)
    }

    /// The lines of an answer that must be a success.
    #[track_caller]
    pub fn rows(&self) -> Vec<Value> {
        assert_eq!(self.status, 200, "{}", self.body);
        rows::parse(&self.body)
    }

    #[track_caller]
    fn assert_refused(&self, status: u16, words: &[&str]) {
        assert_eq!(self.status, status, "{}", self.body);
        assert_mentions(rows::parse(&self.body)[0]["error"].as_str().unwrap(), words);
    }
}

/// A server's address.
pub struct Server(pub String);

impl Server {
    pub fn of(process: &Process) -> Self {
        Self(process.http_address().unwrap())
    }

    fn send(&self, bytes: &[u8]) -> TcpStream {
        let mut socket = TcpStream::connect(&self.0).unwrap();
        socket.set_read_timeout(Some(wait::PATIENCE)).unwrap();
        // A server that refuses a body need not take all of it.
        let _ = socket.write_all(bytes);
        socket
    }

    /// An answer to version 1.0 is never chunked, and ends with the connection.
    fn start(&self, request: &str, headers: &[&str], body: &[u8]) -> TcpStream {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let head = format!("{request} HTTP/1.0\r\nHost: {}\r\nContent-Length: {}\r\n{headers}\r\n", self.0, body.len());
        self.send(&[head.as_bytes(), body].concat())
    }

    pub fn post(&self, stream: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Answer {
        Answer::read(self.start(&format!("POST /streams/{stream}"), headers, body.as_ref()))
    }

    pub fn get(&self, stream: &str) -> Answer {
        Answer::read(self.start(&format!("GET /streams/{stream}"), &[], b""))
    }

    /// Every page from `query` on, each of at most `limit` records; and the cursor after them.
    pub fn pages(&self, stream: &str, query: &str, limit: usize) -> (Vec<Value>, String) {
        let (mut all, mut query) = (Vec::new(), query.to_owned());
        loop {
            let page = self.get(&format!("{stream}?limit={limit}&{query}"));
            assert!(page.rows().len() <= limit);
            all.extend(page.rows());
            query = format!("cursor={}", page.header("stylus-cursor"));
            if page.header("stylus-more") == "false" {
                return (all, query);
            }
        }
    }
}

pub fn run(project: &Project) -> (Process, Server) {
    let run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    let server = Server::of(&run);
    (run, server)
}
