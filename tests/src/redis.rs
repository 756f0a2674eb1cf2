//! A real Redis server on loopback, which can be killed and be made to lose what it had.

use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use redis::FromRedisValue;
use tempfile::TempDir;

use crate::sandbox::private_address;
use crate::{Process, installed, wait};

/// Where Redis 7 and later log their writes, until they first rewrite that file.
const WRITES: &str = "appendonlydir/appendonly.aof.1.incr.aof";
/// A write reaches the kernel before its answer, and stays in one file. So a kill loses only what a test takes away.
const FOR_TESTS: &str = "--appendfsync no --auto-aof-rewrite-percentage 0";

/// The server ends when this is dropped.
pub struct Redis {
    server: Option<Process>,
    /// Its host and port, which stay the same.
    pub address: String,
    settings: String,
    folder: TempDir,
}

impl Redis {
    /// A server for a test.
    pub fn start() -> io::Result<Self> {
        Self::with(FOR_TESTS)
    }

    /// A server with an append-only file, and `settings` as on its command line.
    pub fn with(settings: &str) -> io::Result<Self> {
        let folder = TempDir::with_prefix("stylus-redis-")?;
        let mut redis = Self { server: None, address: private_address()?, settings: settings.into(), folder };
        redis.restart().map(|()| redis)
    }

    /// What a node's `state` calls it.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// SIGKILL. False if it was down already.
    pub fn kill(&mut self) -> bool {
        self.server.take().is_some()
    }

    /// Kills it if it runs, starts it on the files that it left, and waits until it has loaded them.
    pub fn restart(&mut self) -> io::Result<()> {
        self.kill();
        let (host, port) = self.address.split_once(':').unwrap_or_default();
        let mut command = Command::new(installed("redis", "redis-server"));
        command.current_dir(self.folder.path()).args(["--bind", host, "--port", port, "--save", ""]);
        command.args("--appendonly yes --protected-mode no".split(' ')).args(self.settings.split_whitespace());
        let missing =
            |cause| io::Error::other(format!("cannot start Redis, which ops/setup/redis.sh installs: {cause}"));
        let mut server = Process::spawn(&mut command).map_err(missing)?;
        wait::until("Redis", || !server.is_running() || server.stdout().contains("Ready to accept connections"))?;
        if !server.is_running() {
            return Err(io::Error::other(format!("Redis ended:\n{}{}", server.stdout(), server.log())));
        }
        self.server = Some(server);
        Ok(())
    }

    /// The answer to a command, whose words are split at spaces.
    pub fn ask<T: FromRedisValue>(&self, command: &str) -> io::Result<T> {
        let mut request = redis::Cmd::new();
        request.arg(command.split(' ').collect::<Vec<_>>());
        let connection = redis::Client::open(self.url()).and_then(|client| client.get_connection());
        connection.and_then(|mut connection| request.query(&mut connection)).map_err(io::Error::other)
    }

    /// The append-only file.
    pub fn writes(&self) -> PathBuf {
        self.folder.path().join(WRITES)
    }

    /// The length of that file.
    pub fn written_bytes(&self) -> io::Result<u64> {
        Ok(fs::metadata(self.writes())?.len())
    }

    /// Kills it, and cuts that file to `bytes` as a power cut could.
    pub fn lose_after(&mut self, bytes: u64) -> io::Result<()> {
        self.kill();
        fs::File::options().write(true).open(self.writes())?.set_len(bytes)
    }
}
