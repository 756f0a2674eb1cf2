//! Each guard, with what it refuses and what it lets through. A server that listens "elsewhere" is one of the test's
//! own on 0.0.0.0, reached through loopback.

mod browsers;
mod kafka;
mod listening;
mod names;
mod secrets;
mod slow;
mod tls;
mod tokens;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use stylus_tests::{Process, wait};

use crate::support::project::Project;

const READ: &str = "the-token-that-reads";
const WRITE: &str = "the-token-that-writes";
const ADMIN: &str = "the-token-of-an-admin";
const TLS: &str = "--tls-cert server.pem --tls-key server.key";

/// A project with the file `tokens`; and with `server.pem` and `server.key` for `host`, signed by `ca.pem`.
fn project(pipeline: &str, host: &str) -> Project {
    let project = Project::new(pipeline);
    project.write("tokens", format!("read {READ}\nwrite {WRITE}\nadmin {ADMIN}\n"));
    project.write("one.jsonl", "{\"id\":1}\n");
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new([host.to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    project.write("ca.pem", authority.pem());
    project.write("server.pem", certificate.pem());
    project.write("server.key", key.serialize_pem());
    project
}

/// A `broker` or a `run`, and the loopback addresses of its three ports.
struct Server {
    process: Process,
    native: String,
    kafka: String,
    http: String,
    /// curl's arguments for it, which end in the start of a URL.
    curl: Vec<String>,
}

impl Server {
    fn start(project: &Project, host: &str, arguments: &str) -> Self {
        let mut server = Self::starting(project, host, arguments);
        let is_ready = || {
            assert!(server.process.is_running(), "it ended before it was ready");
            server.ask("/readyz", &[]).0 == 200
        };
        wait::until("the server to be ready", is_ready).unwrap();
        server
    }

    fn starting(project: &Project, host: &str, arguments: &str) -> Self {
        let process = project.spawn(&format!("{arguments} --listen {host}:0 --kafka {host}:0 --http {host}:0"));
        let [native, kafka, http] = ["listening on ", "serving Kafka clients on ", "serving HTTP on "]
            .map(|words| process.logged_after(words).unwrap().replace("0.0.0.0", "127.0.0.1"));
        let curl = match arguments.contains("--tls-cert") {
            true => vec!["--cacert".into(), project.path("ca.pem").display().to_string(), format!("https://{http}")],
            false => vec![format!("http://{http}")],
        };
        Self { process, native, kafka, http, curl }
    }

    /// The status, and the whole answer.
    fn ask(&self, path: &str, arguments: &[&str]) -> (u16, String) {
        request(&self.curl, path, arguments)
    }

    fn ask_with(&self, token: &str, path: &str, arguments: &[&str]) -> (u16, String) {
        self.ask(path, &[&["--oauth2-bearer", token], arguments].concat())
    }
}

fn request(server: &[String], path: &str, arguments: &[&str]) -> (u16, String) {
    let (url, trust) = server.split_last().unwrap();
    let mut curl = Command::new("curl");
    curl.args(["-q", "-si", "--noproxy", "*", "--path-as-is", "--globoff", "--max-time", "100"]).args(trust);
    let answer = curl.args(arguments).arg(format!("{url}{path}")).output().unwrap().stdout;
    let answer = String::from_utf8_lossy(&answer).into_owned();
    (answer.split(' ').nth(1).map_or(0, |status| status.parse().unwrap()), answer)
}

fn send(address: &str, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(wait::PATIENCE)).unwrap();
    socket.write_all(bytes).unwrap();
    socket
}

/// All that comes until the server closes the connection, which it must.
#[track_caller]
fn last_words(mut socket: TcpStream) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = socket.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset, "the connection stayed open");
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// At any depth.
fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}
