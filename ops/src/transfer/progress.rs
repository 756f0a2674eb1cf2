//! How far `--input` has read each file. It is committed with the records, in a journal beside the
//! stream, so a crash neither loses nor repeats a line.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use stylus::versioned::Format;
use stylus::{Epoch, Offset, journal, log};
use stylus_client::protocol::{Append, Commit, Guard, PartitionId, StreamConfig, StreamInfo};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::lines::{KEPT_BYTES, Lines, Prefix, is_torn};
use crate::connect::Link;
use crate::exit::usage;

const FORMAT: Format = Format { name: "list of loaded files", version: 1 };
/// A file is told from another of the same name by its first line, or this much of it.
const HEAD_BYTES: u64 = 4096;

pub(super) struct Progress {
    journal: PartitionId,
    epoch: Epoch,
    next: Offset,
    stream_number: Option<u32>,
    /// By the file's name. Each entry holds them all.
    files: BTreeMap<String, Loaded>,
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
        Ok(Self { journal, epoch: claim.epoch, next: claim.extent.end, stream_number: info.number, files })
    }

    /// Moves `file` past what has been loaded of it, once that is seen to be unchanged.
    pub(super) fn resume(&mut self, name: &str, path: &Path, file: &mut File) -> anyhow::Result<Lines> {
        let unreadable = || format!("cannot read {}", path.display());
        let mut first_line = Vec::new();
        BufReader::new(Read::take(&*file, HEAD_BYTES)).read_until(b'\n', &mut first_line).with_context(unreadable)?;
        let head = xxh3_64(first_line.trim_ascii_end());
        let loaded = self.files.entry(name.into()).or_default();
        let torn = continued_line(file, loaded.prefix.bytes).with_context(unreadable)?;
        let start = loaded.prefix.bytes - torn.len() as u64;
        let mut hasher = Hashing(Box::default());
        file.rewind().with_context(unreadable)?;
        let mut known = BufReader::with_capacity(256 << 10, Read::take(&*file, start));
        let bytes = io::copy(&mut known, &mut hasher).with_context(unreadable)?;
        let mut whole = hasher.0.clone();
        whole.update(&torn);
        if bytes == start && (loaded.prefix.bytes == 0 || whole.digest() == loaded.prefix.hash) {
            loaded.head = head;
            let lines = loaded.prefix.lines.saturating_sub(u64::from(!torn.is_empty()));
            return Ok(Lines::after(Prefix { bytes, lines, hash: hasher.0.digest() }, hasher.0));
        }
        if loaded.head == head {
            return Err(usage(format!(
                "{} has changed within the {} lines that an earlier run loaded, so its new lines cannot be told \
                 from the old. To add all of it again use `stylus produce`; to start over, use a new data folder",
                path.display(),
                loaded.prefix.lines
            )));
        }
        tracing::warn!("{} is not the file that an earlier run loaded; adding all of it", path.display());
        *loaded = Loaded { head, prefix: Prefix::default(), ..*loaded };
        file.rewind().with_context(unreadable)?;
        Ok(Lines::default())
    }

    /// The records that have been loaded, of all files.
    pub(super) fn records(&self) -> u64 {
        self.files.values().map(|loaded| loaded.records).sum()
    }

    /// The commit of `appends`, whose `records` bring the file `name` up to `prefix`.
    pub(super) fn commit(
        &mut self,
        name: &str,
        prefix: Prefix,
        records: u64,
        mut appends: Vec<Append>,
    ) -> anyhow::Result<Commit> {
        let loaded = self.files.entry(name.into()).or_default();
        *loaded = Loaded { prefix, records: loaded.records + records, stream_number: self.stream_number, ..*loaded };
        appends.push(journal::append(&self.journal, &FORMAT.encode(&self.files)?));
        let at = self.next;
        self.next = at.plus(1);
        Ok(Commit {
            guard: Guard::Journal { journal: self.journal.clone(), epoch: self.epoch, at, positions: Vec::new() },
            appends,
        })
    }
}

/// The half-written line that stops at `end`, if the file now has more of it; otherwise nothing. A drain
/// appended that half, and only reading the line again from its start can make a record of it.
fn continued_line(file: &File, end: u64) -> io::Result<Vec<u8>> {
    let mut around = [0; 2];
    if end == 0 || file.metadata()?.len() <= end {
        return Ok(Vec::new());
    }
    file.read_exact_at(&mut around, end - 1)?;
    if matches!(around, [b'\n', _] | [_, b'\r' | b'\n']) {
        return Ok(Vec::new());
    }
    let from = end.saturating_sub(KEPT_BYTES as u64);
    let mut line = vec![0; (end - from) as usize];
    file.read_exact_at(&mut line, from)?;
    line.drain(..memchr::memrchr(b'\n', &line).map_or(0, |at| at + 1));
    Ok(if is_torn(&line) { line } else { Vec::new() })
}

struct Hashing(Box<Xxh3>);

impl io::Write for Hashing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
