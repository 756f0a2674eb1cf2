//! A **spool** is a file that holds one partition as one task wrote it. Spools stand in for the log.
//!
//! ```text
//! version u8, kind u8, length u32 big-endian, a record batch    again and again
//! ```
//!
//! The batch holds records, or as its only record the writer's watermarks at that point.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use stylus::journal::{Mark, Watermarks};
use stylus::shard::task::{Feed, Frame, Position};
use stylus::versioned::Format;
use stylus::{Error, Offset, Result, Timestamp};
use stylus_client::batch::{Batch, Builder};
use stylus_client::limits::BATCH_BYTES;
use stylus_client::protocol::{Append, PartitionId};

const FORMAT: Format = Format { name: "backfill's spool", version: 1 };
const HEAD_BYTES: usize = 6;
const RECORDS: u8 = 0;
const WATERMARKS: u8 = 1;

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Spool {
    pub(super) of: PartitionId,
    /// That of the task which writes it.
    pub(super) round: u8,
}

/// The spools of one task. No file is kept open, as there may be thousands.
pub(super) struct Writer(BTreeMap<PartitionId, (PathBuf, Watermarks)>);

pub(super) fn failed<'a>(action: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> Error + 'a {
    move |cause| Error::Failed(format!("cannot {action} {}: {cause}", path.display()))
}

/// Where the spools are, in a job's `folder`.
pub(super) fn folder(folder: &Path) -> PathBuf {
    folder.join("spools")
}

impl Spool {
    pub(super) fn name(&self) -> String {
        format!("{}@{}.{}", self.of.stream, self.of.partition, self.round)
    }

    pub(super) fn path(&self, job_folder: &Path) -> PathBuf {
        folder(job_folder).join(self.name())
    }

    pub(super) fn bytes(&self, job_folder: &Path) -> Result<u64> {
        let path = self.path(job_folder);
        Ok(path.metadata().map_err(failed("read", &path))?.len())
    }

    /// Its frames after `position`, with `appended` as the time of their append.
    pub(super) fn feed(&self, job_folder: &Path, mut position: Position, appended: Timestamp) -> Result<Feed> {
        let (path, bytes, partition) = (self.path(job_folder), self.bytes(job_folder)?, self.of.partition);
        Ok(Box::new(move || {
            if position.bytes >= bytes {
                return Ok(None);
            }
            let offset = position.offsets.first().copied().unwrap_or_default();
            let (kind, batch) = read(&path, position.bytes, offset, appended)?;
            position.bytes += (HEAD_BYTES + batch.bytes()) as u64;
            let mut frame = Frame::default();
            if kind == WATERMARKS {
                frame.watermarks = batch.records().next().map(|record| FORMAT.decode(record?.value)).transpose()?;
            } else {
                position.offsets = vec![batch.end()];
                frame.batches.push((partition, batch));
            }
            Ok(Some(Frame { after: position.clone(), ..frame }))
        }))
    }
}

fn read(path: &Path, at: u64, offset: Offset, appended: Timestamp) -> Result<(u8, Batch)> {
    let damaged = |cause: &dyn std::fmt::Display| {
        Error::Damaged(format!("{} is damaged at byte {at}: {cause}; delete the backfill's folder", path.display()))
    };
    let (file, mut head) = (File::open(path).map_err(failed("read", path))?, [0; HEAD_BYTES]);
    file.read_exact_at(&mut head, at).map_err(|cause| damaged(&cause))?;
    FORMAT.content(&head)?;
    let [_, kind, length @ ..] = head;
    let length = u32::from_be_bytes(length) as usize;
    if kind > WATERMARKS || length > BATCH_BYTES {
        return Err(damaged(&"no batch begins there"));
    }
    let mut batch = vec![0; length];
    file.read_exact_at(&mut batch, at + HEAD_BYTES as u64).map_err(|cause| damaged(&cause))?;
    Ok((kind, Batch::new(offset, appended, batch.into()).map_err(|cause| damaged(&cause))?))
}

impl Writer {
    /// Cuts each spool back to its length among `lengths`, or else to nothing.
    pub(super) fn open(job_folder: &Path, spools: &[Spool], lengths: &[u64]) -> Result<Self> {
        fs::create_dir_all(folder(job_folder)).map_err(failed("write to", job_folder))?;
        let open = |(index, spool): (usize, &Spool)| {
            let (path, length) = (spool.path(job_folder), lengths.get(index).copied().unwrap_or(0));
            let file = File::options().create(true).append(true).open(&path).map_err(failed("write to", &path))?;
            if spool.bytes(job_folder)? < length {
                return Err(Error::Damaged(format!("{} is cut short; delete the backfill's folder", path.display())));
            }
            file.set_len(length).map_err(failed("write to", &path))?;
            Ok((spool.of.clone(), (path, Watermarks::new())))
        };
        spools.iter().enumerate().map(open).collect::<Result<_>>().map(Self)
    }

    pub(super) fn append(&self, appends: &[Append]) -> Result<()> {
        appends.iter().try_for_each(|Append { to, batch }| match self.0.get(to) {
            Some((path, _)) => write(path, RECORDS, batch),
            None => Err(Error::Failed(format!("a task wrote to {to} out of turn; please report this"))),
        })
    }

    /// Notes the watermarks that have moved.
    pub(super) fn mark(&mut self, marks: &BTreeMap<String, Mark>) -> Result<()> {
        for (id, (path, known)) in &mut self.0 {
            if let Some(Mark { watermarks, .. }) = marks.get(&id.stream).filter(|mark| mark.watermarks != *known) {
                let mut batch = Builder::new();
                batch.push(&FORMAT.encode(watermarks)?);
                write(path, WATERMARKS, &batch.finish())?;
                known.clone_from(watermarks);
            }
        }
        Ok(())
    }
}

fn write(path: &Path, kind: u8, batch: &[u8]) -> Result<()> {
    let write = || {
        let mut file = File::options().append(true).open(path)?;
        file.write_all(&[&[FORMAT.version, kind][..], &(batch.len() as u32).to_be_bytes()].concat())?;
        file.write_all(batch)
    };
    write().map_err(failed("write to", path))
}
