//! Stylus with default settings, timed from the start of `stylus run --drain` to its exit.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use super::{Engine, Kind, output};
use crate::Result;
use crate::usage::{self, Usage};
use crate::workload::{Workload, input_file};

/// The data folder with the events in its log. Only copies of it are run.
const LOADED: &str = "loaded";
pub const DATA: &str = "data";

/// What one run does, for a shell in the workload's folder.
pub const BY_HAND: &str = "rm -rf data && cp -r loaded data && sync && ../../stylus run --drain --data data";

#[derive(Clone)]
pub struct Stylus {
    pub binary: PathBuf,
}

impl Stylus {
    pub fn command(&self, folder: &Path, data: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(arguments).args(["--data", data]).current_dir(folder);
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"STYLUS_")) {
            command.env_remove(name);
        }
        command
    }

    /// Writes the pipeline file, and appends the events to `sources` in the log that every run starts from.
    pub fn load(&self, pipeline: &str, sources: &[&str], folder: &Path) -> Result<()> {
        fs::write(folder.join("pipeline.toml"), pipeline)?;
        // Without this folder, `produce` would try the default port, which may be anyone's broker.
        fs::create_dir_all(folder.join(LOADED).join("broker"))?;
        let produce = |source| output(&mut self.command(folder, LOADED, &["produce", source, &input_file(source)]));
        sources.iter().try_for_each(|source| produce(source).map(drop))
    }

    /// One timed run of the pipeline file, on a copy of the loaded log.
    pub fn drain(&self, folder: &Path) -> Result<Usage> {
        crate::remove(&folder.join(DATA))?;
        copy(&folder.join(LOADED), &folder.join(DATA))?;
        self.drain_in_place(folder)
    }

    /// The same, on the log that is there.
    pub fn drain_in_place(&self, folder: &Path) -> Result<Usage> {
        Ok(usage::measure(&mut self.command(folder, DATA, &["run", "--drain"]), folder)?.0)
    }

    /// A JSON Lines file with `stream` as the last run left it.
    pub fn consume(&self, stream: &str, folder: &Path) -> Result<PathBuf> {
        let path = folder.join("stylus.jsonl");
        output(self.command(folder, DATA, &["consume", stream]).stdout(File::create(&path)?))?;
        Ok(path)
    }
}

impl Engine for Stylus {
    fn name(&self) -> String {
        "Stylus".to_owned()
    }

    fn kind(&self) -> Kind {
        Kind::Stylus
    }

    fn prepare(&self, workload: &Workload, folder: &Path) -> Result<()> {
        self.load(&fs::read_to_string(workload.file("pipeline.toml"))?, workload.sources, folder)
    }

    fn run(&self, _: &Workload, folder: &Path) -> Result<Usage> {
        self.drain(folder)
    }

    fn results(&self, workload: &Workload, folder: &Path) -> Result<PathBuf> {
        self.consume(workload.results, folder)
    }
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        copy(&entry.path(), &to.join(entry.file_name()))?;
    }
    Ok(())
}
