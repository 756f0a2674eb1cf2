//! How far `--input` has read each file. It is committed with the records, in a journal beside the
//! stream, so a crash neither loses nor repeats a line.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stylus::versioned::Format;
use stylus::{Epoch, Offset, journal, log};
use stylus_client::protocol::{Append, Commit, Guard, PartitionId, StreamConfig, StreamInfo};
use stylus_formats::Prefix;

use crate::connect::Link;
use crate::exit::usage;

const FORMAT: Format = Format { name: "list of loaded files", version: 1 };

pub(super) struct Progress {
    journal: PartitionId,
    epoch: Epoch,
    next: Offset,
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
        let stream = &info.config;
        let journal = PartitionId::new(format!("{}.inputs", stream.name), 0);
        log.create_journal(StreamConfig { name: journal.stream.clone(), partitions: 1, owned: true, ..stream.clone() })
            .await?;
        let claim = log.claim(journal.clone()).await?;
        let last = log::last_value(log.as_ref(), &journal, claim.extent).await.map_err(|error| match error {
            stylus_client::Error::Lost { .. } => usage(format!(
                "--input no longer knows which lines it has loaded: {error}. Add new lines with `stylus produce`"
            )),
            other => other.into(),
        })?;
        let mut files: BTreeMap<_, Loaded> = last.map_or(Ok(BTreeMap::new()), |value| FORMAT.decode(&value))?;
        files.retain(|_, loaded| !info.replaces(loaded.stream_number));
        Ok(Self {
            journal,
            epoch: claim.epoch,
            next: claim.extent.end,
            stream_number: info.number,
            files,
            has_advanced: false,
        })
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
    pub(super) fn commit(&mut self, mut appends: Vec<Append>) -> anyhow::Result<Commit> {
        self.has_advanced = false;
        appends.push(journal::append(&self.journal, &FORMAT.encode(&self.files)?));
        let at = self.next;
        self.next = at.plus(1);
        Ok(Commit {
            guard: Guard::Journal { journal: self.journal.clone(), epoch: self.epoch, at, positions: Vec::new() },
            appends,
        })
    }
}
