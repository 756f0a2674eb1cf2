//! The systems that are compared, one to a file.

mod duckdb;
pub mod jvm;
pub mod kafka;
pub mod stylus;

use std::path::{Path, PathBuf};
use std::process::Command;

pub use self::duckdb::DuckDb;
pub use self::stylus::Stylus;
use crate::Result;
use crate::usage::Usage;
use crate::workload::Workload;

/// What an engine is compared as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Stylus,
    /// No log and no recovery.
    Batch,
    RocksDbPeer,
    HeapPeer,
}

/// Each method works in the workload's `folder`, which holds its events.
pub trait Engine {
    /// Its name, and for a peer its version after a space.
    fn name(&self) -> String;

    fn kind(&self) -> Kind;

    /// Untimed work that all runs share, such as loading the log.
    fn prepare(&self, _workload: &Workload, _folder: &Path) -> Result<()> {
        Ok(())
    }

    /// Does the work once, from the same start each time.
    fn run(&self, workload: &Workload, folder: &Path) -> Result<Usage>;

    /// A JSON Lines file with the answer of the last run.
    fn results(&self, workload: &Workload, folder: &Path) -> Result<PathBuf>;
}

/// Runs an untimed command, and returns its standard output unless that is redirected.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|error| format!("cannot start {command:?}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
