//! A temporary folder with a pipeline file in it, and the commands that run there.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use tempfile::TempDir;

use crate::{Finished, Process};

/// How the names of the variables that Stylus reads begin.
const SETTINGS: [&str; 4] = ["STYLUS_", "AWS_", "GOOGLE_", "AZURE_"];

/// Holds `pipeline.toml` and the data folder `.stylus/`, and removes them when dropped.
pub struct Sandbox {
    binary: PathBuf,
    folder: TempDir,
    variables: Vec<(String, String)>,
}

impl Sandbox {
    /// A new folder in which `binary` finds `pipeline` as its pipeline file.
    pub fn new(binary: impl AsRef<Path>, pipeline: &str) -> io::Result<Self> {
        let (binary, folder) = (std::path::absolute(binary)?, TempDir::with_prefix("stylus-")?);
        let sandbox = Self { binary, folder, variables: Vec::new() };
        fs::write(sandbox.path("pipeline.toml"), pipeline)?;
        // Without this folder, a client that finds no broker would try the default port, which may be anyone's.
        fs::create_dir_all(sandbox.path(".stylus/broker"))?;
        Ok(sandbox)
    }

    /// Gives every later command a variable.
    pub fn set(&mut self, name: &str, value: &str) {
        self.variables.push((name.into(), value.into()));
    }

    /// A path in the folder.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// The command with `arguments`, split at spaces, and none of the caller's settings for Stylus or a cloud.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(arguments.split_whitespace()).current_dir(self.folder.path());
        for (name, _) in env::vars_os() {
            if SETTINGS.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
                command.env_remove(name);
            }
        }
        command.env("NO_PROXY", "*").envs(self.variables.iter().cloned());
        command
    }

    /// Starts a command.
    pub fn spawn(&self, arguments: &str) -> io::Result<Process> {
        Process::spawn(&mut self.command(arguments))
    }

    /// Runs a command to its end.
    pub fn run(&self, arguments: &str) -> io::Result<Finished> {
        self.spawn(arguments)?.finish()
    }
}

/// An address that stays free while its broker is down. On 127.0.0.1 the port could go to another test
/// meanwhile, so this is a loopback address of its own.
pub fn private_address() -> io::Result<String> {
    let host = Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255));
    Ok(TcpListener::bind((host, 0))?.local_addr()?.to_string())
}
