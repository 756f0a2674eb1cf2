//! A real PostgreSQL server on loopback, with a password and a certificate.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::{env, fs};

use serde_json::Value;
use stylus_tests::sandbox::private_address;
use stylus_tests::{Process, Signal, wait};
use tempfile::TempDir;

use crate::support::rows;

pub const PASSWORD: &str = "password-of-the-tests";
/// The server will not run as root.
const NOBODY: u32 = 65_534;

pub struct Database {
    server: Option<Process>,
    address: String,
    programs: PathBuf,
    folder: TempDir,
}

impl Database {
    pub fn start() -> Self {
        let found =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../ops/setup/postgres.sh")).arg("--find").output();
        let programs = String::from_utf8(found.unwrap().stdout).unwrap();
        assert!(!programs.is_empty(), "PostgreSQL is missing; ops/setup/postgres.sh installs it");
        let (address, folder) = (private_address().unwrap(), TempDir::with_prefix_in("stylus-pg-", "/tmp").unwrap());
        let mut database = Self { server: None, address, programs: programs.trim().into(), folder };
        super::certify(database.folder.path(), database.address.split_once(':').unwrap().0);
        fs::write(database.path("password"), PASSWORD).unwrap();
        for name in ["", "password", "server.key", "server.crt"].into_iter().filter(|_| is_root()) {
            chown(database.path(name), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let arguments = "-D data -U me --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync";
        succeeded(database.command("initdb").args(arguments.split(' ')).output().unwrap());
        database.revive();
        database
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn url(&self) -> String {
        format!("postgres://me:{PASSWORD}@{}/postgres", self.address)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.current_dir(self.folder.path()).env_clear().env("PATH", env::var_os("PATH").unwrap_or_default());
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// `kill -9`, of the server and of each session.
    pub fn kill(&mut self) {
        let sessions = self.server.iter().flat_map(|server| server.pid().children()).collect::<Vec<_>>();
        self.server = None;
        wait::until("the sessions to end", || sessions.iter().all(|session| !session.is_alive())).unwrap();
    }

    pub fn revive(&mut self) {
        let (host, port) = self.address.split_once(':').unwrap();
        // No test cuts the power, and a killed server must leave no shared memory behind.
        let arguments = format!(
            "-D data -h {host} -p {port} -F --unix_socket_directories= --dynamic_shared_memory_type=mmap \
             --shared_buffers=16MB --timezone=UTC --ssl=on --ssl_cert_file=../server.crt --ssl_key_file=../server.key"
        );
        let spawn = || Process::spawn(self.command("postgres").args(arguments.split(' '))).unwrap();
        let (mut server, mut attempts) = (spawn(), 0..20);
        let is_ready = || {
            // It refuses to start while a session of the killed one is still ending.
            if !server.is_running() {
                assert!(attempts.next().is_some(), "PostgreSQL does not start");
                server = spawn();
            }
            self.psql("SELECT 1").status.success()
        };
        wait::until("PostgreSQL", is_ready).unwrap();
        self.server = Some(server);
    }

    /// Replaces one folder of data with a copy of another, while the server is down.
    pub fn copy(&mut self, from: &str, to: &str) {
        self.kill();
        let _ = fs::remove_dir_all(self.path(to));
        succeeded(Command::new("cp").arg("-a").args([self.path(from), self.path(to)]).output().unwrap());
        self.revive();
    }

    fn psql(&self, sql: &str) -> Output {
        self.command("psql").args(["-XAtq", "-d", &self.url(), "-c", sql]).output().unwrap()
    }

    #[track_caller]
    pub fn run(&self, sql: &str) -> String {
        succeeded(self.psql(sql)).trim().into()
    }

    /// The rows of a table, with times as Stylus writes them.
    #[track_caller]
    pub fn rows(&self, table: &str) -> Vec<Value> {
        rows::parse(&self.run(&format!("SELECT to_jsonb(t) FROM {table} t")).replace("+00:00", "Z"))
    }

    pub fn await_count(&self, table: &str, count: usize) {
        let counted = || self.psql(&format!("SELECT count(*) >= {count} FROM {table}")).stdout == b"t\n";
        wait::until(&format!("{count} rows in {table}"), counted).unwrap();
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Some(server) = self.server.take() {
            let _ = server.stop(Signal::QUIT);
        }
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

#[track_caller]
fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
