//! From what is on the disk to a log that can go on.
//!
//! | Found | Done |
//! | --- | --- |
//! | no write-ahead log, no segments | begin a new log |
//! | no write-ahead log, but segments | refuse |
//! | a newer format | refuse |
//! | a bad entry below the mark, or no intact mark | refuse |
//! | a bad entry at or above the mark | cut the write-ahead log there |
//! | an intact entry above the mark | replace the write-ahead log by a copy |
//! | a segment missing or short, where the write-ahead log has the bytes | write them again |
//! | a segment missing or short, where it has not | refuse |
//! | a segment longer than the catalog says | cut it |
//! | a segment with a tombstone | delete it |
//! | a file that the catalog does not know | leave it |
//!
//! All refusals come before the first write. Only the segments that were being written are looked at, and none is read.

use std::collections::BTreeSet;

use stylus_client::LogId;

use super::catalog::Catalog;
use super::files::Files;
use super::names::SEGMENT_SUFFIX;
use super::replay::{Patch, Replay};
use super::wal::{self, Found, Wal};
use crate::Error;

pub struct Recovered {
    pub catalog: Catalog,
    pub wal: Wal,
    /// Segments with bytes that only the write-ahead log keeps safe.
    pub unsynced: BTreeSet<String>,
}

/// What to do to a segment that may have been in the middle of a write.
struct Repair {
    file: String,
    bytes: u64,
    /// The size found, if the file exists.
    found: Option<u64>,
    patches: Vec<Patch>,
}

pub fn recover(files: &Files, new_log: LogId) -> Result<Recovered, Error> {
    let Some(file) = files.open(wal::NAME)? else {
        if files.list()?.iter().any(|name| name.ends_with(SEGMENT_SUFFIX)) {
            return Err(files.missing(wal::NAME));
        }
        let catalog = Catalog::new(new_log);
        return Ok(Recovered { wal: Wal::create(files, &catalog)?, catalog, unsynced: BTreeSet::new() });
    };
    let found = Found::read(file.clone())?;
    let mut replay = Replay::whole(&file, &found)?;
    let repairs = replay.repairs(files)?;

    // The last broker may have died between renaming the write-ahead log and syncing its name.
    files.sync_names()?;
    let wal = found.resume(files)?;
    let mut unsynced = BTreeSet::new();
    for repair in repairs {
        repair.make(files)?;
        if !repair.patches.is_empty() {
            unsynced.insert(repair.file);
        }
    }
    replay.doomed.iter().try_for_each(|name| files.remove(name))?;
    Ok(Recovered { catalog: replay.catalog, wal, unsynced })
}

impl Replay {
    /// Looks at each partition's last segment as of the snapshot, and at every later one.
    fn repairs(&mut self, files: &Files) -> Result<Vec<Repair>, Error> {
        let mut repairs = Vec::new();
        for (of, stream, partition) in self.catalog.partitions() {
            let begun = self.begun.get(&of).copied().unwrap_or(0);
            for segment in partition.segments.iter().rev().take(begun + 1).filter(|segment| !segment.is_hole()) {
                let file = stream.file(of.partition, segment.start);
                let patches = self.patches.remove(&file).unwrap_or_default();
                repairs.push(Repair::plan(files, file, segment.bytes, patches)?);
            }
        }
        Ok(repairs)
    }
}

impl Repair {
    fn plan(files: &Files, file: String, bytes: u64, patches: Vec<Patch>) -> Result<Self, Error> {
        let synced = patches.last().filter(|last| last.end == bytes).map_or(bytes, |last| last.position);
        let found = match files.open(&file)? {
            None if synced > 0 => return Err(files.missing(&file)),
            None => None,
            Some(handle) => match handle.size()? {
                size if size < synced => {
                    return Err(handle.damaged(size, format!("it ends there, though {synced} bytes were durable")));
                }
                size => Some(size),
            },
        };
        Ok(Self { file, bytes, found, patches })
    }

    fn make(&self, files: &Files) -> Result<(), Error> {
        if self.found == Some(self.bytes) && self.patches.is_empty() {
            return Ok(());
        }
        let handle =
            if self.found.is_some() { files.segment(&self.file)? } else { files.create_segment(&self.file)? };
        if self.found > Some(self.bytes) {
            handle.truncate(self.bytes)?;
        }
        self.patches.iter().try_for_each(|patch| patch.write(&handle))
    }
}
