//! From what is on the disk to a log that can go on.
//!
//! | Found | Done |
//! | --- | --- |
//! | no write-ahead log, no segments | begin a new log |
//! | no write-ahead log, but segments | refuse |
//! | a newer format | refuse |
//! | a bad entry below the mark, or no intact mark | refuse |
//! | a bad entry at or above the mark | cut the write-ahead log there |
//! | a segment missing or short, where the write-ahead log has the bytes | write them again |
//! | a segment missing or short, where it has not | refuse |
//! | a segment longer than the catalog says | cut it |
//! | a segment with a tombstone | delete it |
//! | a file that the catalog does not know | leave it |
//!
//! All refusals come before the first write. Only the segments that were being written are looked at, and none is read.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use stylus_client::protocol::PartitionId;
use stylus_client::{LogId, frame};

use super::catalog::{Catalog, Change, SEGMENT_SUFFIX};
use super::files::{Files, Handle};
use super::group::Header;
use super::wal::{self, Entry, Found, Wal};
use crate::Error;

pub struct Recovered {
    pub catalog: Catalog,
    pub wal: Wal,
    /// Segments with bytes that only the write-ahead log keeps safe.
    pub unsynced: BTreeSet<String>,
}

/// Adjacent parts of a segment that the write-ahead log holds.
struct Patch {
    position: u64,
    end: u64,
    parts: Vec<Bytes>,
}

/// The outcome of applying every group to the snapshot.
struct Replay {
    catalog: Catalog,
    patches: BTreeMap<String, Vec<Patch>>,
    doomed: Vec<String>,
    /// How many segments each partition has begun since the snapshot.
    begun: BTreeMap<PartitionId, usize>,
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
    let mut replay = Replay::new(&file, &found)?;
    let repairs = replay.repairs(files)?;

    // The last broker may have died between renaming the write-ahead log and syncing its name.
    files.sync_names()?;
    let wal = found.resume()?;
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
    fn new(file: &Handle, found: &Found) -> Result<Self, Error> {
        let catalog =
            frame::decode(&found.snapshot.header).map_err(|why| file.damaged(found.snapshot.position, why))?;
        let mut replay = Self { catalog, patches: BTreeMap::new(), doomed: Vec::new(), begun: BTreeMap::new() };
        for entry in &found.groups {
            replay.apply(entry).map_err(|why| file.damaged(entry.position, why))?;
        }
        Ok(replay)
    }

    fn apply(&mut self, entry: &Entry) -> Result<(), String> {
        let Header { changes, copies } = frame::decode(&entry.header).map_err(|error| error.to_string())?;
        for change in changes {
            self.doomed.extend(self.catalog.doomed_by(&change));
            self.catalog.apply(&change);
            if let Change::Append { to, new_segment: true, .. } = change {
                *self.begun.entry(to).or_default() += 1;
            }
        }
        let mut body = entry.body.clone();
        for place in copies {
            if place.bytes > body.len() as u64 {
                return Err("an entry is shorter than the batches that it lists".to_owned());
            }
            let (part, end) = (body.split_to(place.bytes as usize), place.position.saturating_add(place.bytes));
            let patches = self.patches.entry(place.file).or_default();
            match patches.last_mut() {
                Some(last) if last.end == place.position => {
                    last.end = end;
                    last.parts.push(part);
                }
                _ => patches.push(Patch { position: place.position, end, parts: vec![part] }),
            }
        }
        Ok(())
    }

    /// Looks at each partition's last segment as of the snapshot, and at every later one.
    fn repairs(&mut self, files: &Files) -> Result<Vec<Repair>, Error> {
        let mut repairs = Vec::new();
        for (name, stream) in &self.catalog.streams {
            for (number, partition) in (0..).zip(&stream.partitions) {
                let begun = self.begun.get(&PartitionId::new(name, number)).copied().unwrap_or(0);
                for segment in partition.segments.iter().rev().take(begun + 1) {
                    let file = stream.file(number, segment.start);
                    let patches = self.patches.remove(&file).unwrap_or_default();
                    repairs.push(Repair::plan(files, file, segment.bytes, patches)?);
                }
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
        for patch in &self.patches {
            handle.write(patch.position, &patch.parts.iter().map(Bytes::as_ref).collect::<Vec<_>>())?;
        }
        Ok(())
    }
}
