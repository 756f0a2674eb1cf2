//! How far `--input` has read each file. It is committed with the records, in a journal beside the
//! stream, so a crash neither loses nor repeats a line.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stylus::log;
use stylus::versioned::Format;
use stylus_client::protocol::{Append, Commit, StreamInfo};
use stylus_formats::Prefix;

use super::journal::Journal;
use crate::connect::Link;
use crate::exit::usage;

const FORMAT: Format = Format { name: "list of loaded files", version: 1 };

pub(super) struct Progress {
    journal: Journal,
    stream_number: Option<u32>,
    /// By the file's name. Each entry holds them all.
    files: BTreeMap<String, Loaded>,
    has_advanced: bool,
}

/// How much of a file has been loaded.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    /// The hash of its first record.
    pub(super) head: u64,
    pub(super) prefix: Prefix,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Loaded {
    head: u64,
    prefix: Prefix,
    /// All that have been appended under the file's name.
    records: u64,
    /// Of the stream that they went to.
    stream_number: Option<u32>,
}

impl Progress {
    /// Takes over the loading of `stream`, fencing any earlier loader.
    pub(super) async fn claim(log: &Link, info: &StreamInfo) -> anyhow::Result<Self> {
        let journal = Journal::claim(log, format!("{}.inputs", info.config.name), info.config.retention).await?;
        let last = log::last_value(log.as_ref(), &journal.id, journal.found).await.map_err(|error| match error {
            stylus_client::Error::Lost { .. } => usage(format!(
                "--input no longer knows which lines it has loaded: {error}. Add new lines with `stylus produce`"
            )),
            other => other.into(),
        })?;
        let mut files: BTreeMap<_, Loaded> = last.map_or(Ok(BTreeMap::new()), |value| FORMAT.decode(&value))?;
        files.retain(|_, loaded| !info.replaces(loaded.stream_number));
        Ok(Self { journal, stream_number: info.number, files, has_advanced: false })
    }

    /// By the file's name.
    pub(super) fn positions(&self) -> BTreeMap<String, Position> {
        self.files
            .iter()
            .map(|(name, &Loaded { head, prefix, .. })| (name.clone(), Position { head, prefix }))
            .collect()
    }

    /// The records that have been loaded, of all files.
    pub(super) fn records(&self) -> u64 {
        self.files.values().map(|loaded| loaded.records).sum()
    }

    /// The next commit has `records` that bring the file `name` up to this position.
    pub(super) fn advance(&mut self, name: String, Position { head, prefix }: Position, records: u64) {
        let loaded = self.files.entry(name).or_default();
        *loaded = Loaded { head, prefix, records: loaded.records + records, stream_number: self.stream_number };
        self.has_advanced = true;
    }

    /// Whether there is a position to commit.
    pub(super) fn has_advanced(&self) -> bool {
        self.has_advanced
    }

    /// The commit of `appends`, with every file's position.
    pub(super) fn commit(&mut self, appends: Vec<Append>) -> anyhow::Result<Commit> {
        self.has_advanced = false;
        Ok(self.journal.commit(&FORMAT.encode(&self.files)?, appends))
    }
}
