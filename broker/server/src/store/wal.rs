//! The write-ahead log: one file that holds a snapshot of the catalog and every group since.
//!
//! ```text
//!    0 version, 1; then "STYLWAL"
//!  512 mark: the length known to be durable u64, its CRC-32C u32
//! 1024 the other mark
//! 1536 entries: CRC-32C u32, size of the header u32, size of the body u32, header in MessagePack, body
//! ```
//!
//! The first entry is the catalog, and each later one is a group, so a group survives whole or not at all. An entry's
//! checksum also covers the checksum before it, which keeps out blocks left over from an older file.
//!
//! The marks tell a torn tail from damage. One is written after each fsync and before the answers go out, so it
//! survives the process at once, and a power cut from the next fsync on. They take turns, so a torn one leaves the other.

use std::io;

use bytes::{Buf, Bytes};
use crc_fast::{CrcAlgorithm, Digest};
use serde::Serialize;
use stylus_client::batch::checksum;

use super::catalog::Catalog;
use super::files::{Files, Handle};
use crate::Error;

pub const NAME: &str = "wal";
const VERSION: u8 = 1;
const MAGIC: &[u8; 7] = b"STYLWAL";
const MARKS_AT: [usize; 2] = [512, 1024];
const ENTRIES_AT: usize = 1536;
const PREFIX_BYTES: usize = 12;
/// How the header of every group begins: a map of two fields, and the name of the first.
const GROUP_START: &[u8] = b"\x82\xa7changes";

pub struct Wal {
    file: Handle,
    end: u64,
    snapshot_end: u64,
    groups: usize,
    last_crc: u32,
    /// The mark to write next: never the only one that is sure to be durable.
    turn: usize,
    has_unsynced_mark: bool,
}

/// An intact entry.
pub struct Entry {
    pub position: u64,
    pub header: Bytes,
    pub body: Bytes,
}

/// A write-ahead log that has been read and not yet touched.
pub struct Found {
    pub snapshot: Entry,
    pub groups: Vec<Entry>,
    wal: Wal,
    /// The file up to the end of its last intact entry.
    intact: Bytes,
    mark: u64,
    is_torn: bool,
}

impl Wal {
    /// Replaces the write-ahead log, in one step, by one that holds only `catalog`.
    pub fn create(files: &Files, catalog: &Catalog) -> Result<Self, Error> {
        let failed =
            |cause: io::Error| Error::Failed { action: "encode", file: files.path(NAME), cause: cause.to_string() };
        let (entry, last_crc) = encode(0, catalog, &[]).map_err(failed)?;
        let end = (ENTRIES_AT + entry.len()) as u64;
        let mut head = vec![0; ENTRIES_AT];
        head[0] = VERSION;
        head[1..=MAGIC.len()].copy_from_slice(MAGIC);
        for at in MARKS_AT {
            let mark = encode_mark(end);
            head[at..][..mark.len()].copy_from_slice(&mark);
        }
        let file = files.replace(NAME, &[&head, &entry])?;
        Ok(Self { file, end, snapshot_end: end, groups: 0, last_crc, turn: 0, has_unsynced_mark: false })
    }

    /// Makes a group durable, with one fsync. After [`Error::Full`] the file is as it was.
    pub fn append(&mut self, header: &impl Serialize, body: &[&[u8]]) -> Result<(), Error> {
        let (head, crc) = encode(self.last_crc, header, body).map_err(|cause| self.file.failed("encode", &cause))?;
        let parts = [&[head.as_slice()], body].concat();
        let written = self.file.write(self.end, &parts);
        if let Err(Error::Full { .. }) = written {
            self.file.truncate(self.end)?;
        }
        written?;
        self.end += parts.iter().map(|part| part.len() as u64).sum::<u64>();
        self.groups += 1;
        self.last_crc = crc;
        self.sync_and_mark()
    }

    /// Makes the mark durable, which otherwise waits for the next group.
    pub fn settle(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.has_unsynced_mark) { self.file.sync() } else { Ok(()) }
    }

    /// The number of groups after the snapshot.
    pub fn groups(&self) -> usize {
        self.groups
    }

    /// The size of the groups after the snapshot.
    pub fn group_bytes(&self) -> u64 {
        self.end - self.snapshot_end
    }

    fn sync_and_mark(&mut self) -> Result<(), Error> {
        self.file.sync()?;
        self.file.write(MARKS_AT[self.turn] as u64, &[&encode_mark(self.end)]).map_err(Error::past_undoing)?;
        self.has_unsynced_mark = true;
        self.turn = 1 - self.turn;
        Ok(())
    }
}

impl Found {
    /// Reads entries up to the first that is not intact, and refuses the file if that is below the mark.
    pub fn read(file: Handle) -> Result<Self, Error> {
        let bytes = Bytes::from(file.read_all()?);
        match bytes.split_first() {
            Some((&VERSION, rest)) if rest.starts_with(MAGIC) => {}
            Some((&version, rest)) if rest.starts_with(MAGIC) && version > VERSION => return Err(file.newer(version)),
            _ => return Err(file.damaged(0, "it does not begin like a write-ahead log")),
        }
        let marks = MARKS_AT.map(|at| bytes.get(at..).and_then(decode_mark));
        let mark = marks[0].max(marks[1]).ok_or_else(|| file.damaged(MARKS_AT[0] as u64, "neither mark is intact"))?;

        let (mut entries, mut end, mut last_crc) = (Vec::new(), ENTRIES_AT, 0);
        while let Some((entry, crc)) = decode(&bytes, end, last_crc) {
            end += entry.bytes();
            last_crc = crc;
            entries.push(entry);
        }
        if (end as u64) < mark || entries.is_empty() {
            let fault = format!("an entry is cut short or fails its checksum, though {mark} bytes were durable");
            return Err(file.damaged(end as u64, fault));
        }
        let snapshot = entries.remove(0);
        let snapshot_end = entries.first().map_or(end as u64, |group| group.position);
        let turn = usize::from(marks[0] > marks[1]);
        let wal = Wal {
            file,
            end: end as u64,
            snapshot_end,
            groups: entries.len(),
            last_crc,
            turn,
            has_unsynced_mark: false,
        };
        Ok(Self { snapshot, groups: entries, wal, intact: bytes.slice(..end), mark, is_torn: end < bytes.len() })
    }

    /// Cuts a torn tail, and makes all that was read durable, since readers are about to see it.
    pub fn resume(self, files: &Files) -> Result<Wal, Error> {
        let Self { mut wal, intact, mark, is_torn, .. } = self;
        if is_torn {
            tracing::info!("cutting an unacknowledged write off the write-ahead log at byte {}", wal.end);
            wal.file.truncate(wal.end)?;
        }
        // After a failed fsync the entries above the mark may be in the cache alone, marked clean. Only writing them
        // again helps. But they may as well be acknowledged, so a torn write must not touch them, if there is room.
        if mark < wal.end {
            match files.replace(NAME, &[&intact]) {
                Err(Error::Full { .. }) => wal.file.write(mark, &[&intact[mark as usize..]])?,
                copy => wal.file = copy?,
            }
        }
        wal.sync_and_mark()?;
        Ok(wal)
    }
}

impl Entry {
    fn bytes(&self) -> usize {
        PREFIX_BYTES + self.header.len() + self.body.len()
    }
}

/// Every entry of a damaged file that can still be vouched for. Past damage it looks for the start of a group, and
/// checks that against the checksum stored in the entry before, so one intact entry may be missed.
pub fn intact_entries(bytes: &Bytes) -> Vec<Entry> {
    let (mut entries, mut position, mut last_crc) = (Vec::new(), ENTRIES_AT, 0);
    while let Some(stored) = bytes.get(position..).and_then(<[u8]>::first_chunk) {
        let entry = decode(bytes, position, last_crc).map(|(entry, _)| entry);
        let begins_group = |at: &usize| bytes.get(at + PREFIX_BYTES..).is_none_or(|it| it.starts_with(GROUP_START));
        let next = entry.as_ref().map(|entry| position + entry.bytes()).or_else(|| (position + 1..).find(begins_group));
        (position, last_crc) = (next.unwrap_or(bytes.len()), u32::from_be_bytes(*stored));
        entries.extend(entry);
    }
    entries
}

/// An entry up to its body, and its checksum.
fn encode(last_crc: u32, header: &impl Serialize, body: &[&[u8]]) -> io::Result<(Vec<u8>, u32)> {
    let mut head = vec![0; PREFIX_BYTES];
    rmp_serde::encode::write_named(&mut head, header).map_err(io::Error::other)?;
    let sizes = [head.len() - PREFIX_BYTES, body.iter().map(|part| part.len()).sum()];
    for (field, size) in head[4..].chunks_mut(4).zip(sizes) {
        field.copy_from_slice(&u32::try_from(size).map_err(io::Error::other)?.to_be_bytes());
    }
    let crc = chain(last_crc, &head[4..], body);
    head[..4].copy_from_slice(&crc.to_be_bytes());
    Ok((head, crc))
}

fn decode(bytes: &Bytes, position: usize, last_crc: u32) -> Option<(Entry, u32)> {
    let mut prefix = bytes.get(position..)?.get(..PREFIX_BYTES)?;
    let crc = prefix.get_u32();
    let header_at = position + PREFIX_BYTES;
    let body_at = header_at.checked_add(prefix.get_u32() as usize)?;
    let end = body_at.checked_add(prefix.get_u32() as usize)?;
    if body_at == header_at || chain(last_crc, bytes.get(position + 4..end)?, &[]) != crc {
        return None;
    }
    let (header, body) = (bytes.slice(header_at..body_at), bytes.slice(body_at..end));
    Some((Entry { position: position as u64, header, body }, crc))
}

fn chain(last_crc: u32, first: &[u8], rest: &[&[u8]]) -> u32 {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    digest.update(&last_crc.to_be_bytes());
    digest.update(first);
    rest.iter().for_each(|part| digest.update(part));
    digest.finalize() as u32
}

fn encode_mark(length: u64) -> Vec<u8> {
    let length = length.to_be_bytes();
    [length.as_slice(), &checksum(&length).to_be_bytes()].concat()
}

fn decode_mark(bytes: &[u8]) -> Option<u64> {
    let length = u64::from_be_bytes(*bytes.first_chunk()?);
    bytes.starts_with(&encode_mark(length)).then_some(length)
}
