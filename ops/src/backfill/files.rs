//! A source's files, as the batches that `produce` would append to an empty stream.

use std::sync::mpsc;

use anyhow::{Context, bail};
use stylus::shard::task::{Feed, Frame, Position};
use stylus::{Offset, Timestamp};
use stylus_client::batch::Batch;
use stylus_client::limits::BATCH_TARGET_BYTES;
use stylus_client::protocol::{Append, Extent, StreamInfo};
use stylus_formats::{Arrival, End, Target};
use stylus_pipelines::file::Source;

use super::job::{Job, Stamp, Supply};
use super::plan::partitions_of;
use crate::transfer::origin::Origin;
use crate::transfer::partition::Partitioner;
use crate::transfer::read;

/// Records are handed on once there is this much for each partition, or for this many partitions.
const SHARE_BYTES: usize = BATCH_TARGET_BYTES / 2;
const MOST_SHARES: usize = 16;

/// The files for one of a source's brokers.
pub(super) struct Files {
    source: Source,
    copy: usize,
    files: Vec<Stamp>,
    appended: Timestamp,
}

/// Is given batches, as they are stored and as a frame, and says whether to go on.
type Take<'a> = &'a mut dyn FnMut(Vec<Append>, Frame) -> anyhow::Result<bool>;

impl Files {
    pub(super) fn new(job: &Job, source: &Source, copy: usize) -> Self {
        let files = match job.supplies.get(&source.name) {
            Some(Supply::Files(copies)) => copies.get(copy).cloned(),
            _ => None,
        };
        Self { source: source.clone(), copy, files: files.unwrap_or_default(), appended: job.clock }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    /// Reads on from `position`, where `within` counts records: a compressed file cannot be entered in the middle.
    pub(super) fn read(&self, mut position: Position, take: Take<'_>) -> anyhow::Result<()> {
        let (config, target) = (self.source.stored().clone(), Target::from(&self.source));
        position.offsets.resize(config.partitions as usize, Offset(0));
        let partitions = position.offsets.iter().map(|&end| Extent { end, ..Extent::default() }).collect();
        let mut partitioner =
            Partitioner::new(&StreamInfo { config, partitions, number: None }, self.source.key.clone());
        let enough_bytes = SHARE_BYTES * position.offsets.len().min(MOST_SHARES);
        let (mut before, mut waiting) = (0, 0);
        for (index, file) in self.files.iter().enumerate() {
            let start = before;
            before += file.bytes;
            if index < position.file {
                continue;
            }
            let (origin, mut read) = (Origin::File(file.path.clone()), 0);
            let skipped = if index == position.file { position.within } else { 0 };
            let mut reader = read::open(&origin, &target, Arrival::Whole)?;
            loop {
                let piece = reader.read();
                let old = skipped.saturating_sub(read).min(piece.records().len() as u64);
                piece.records().skip(old as usize).for_each(|record| partitioner.push(record));
                (read, waiting) = (read + piece.records().len() as u64, waiting + piece.bytes());
                for note in &piece.notes {
                    if note.is_left_out {
                        bail!("{}: {}, so the results would not be whole", origin.at(note.line), note.message);
                    }
                    tracing::warn!("{}: {}", origin.at(note.line), note.message);
                }
                let is_done = match piece.end {
                    Some(End::Stopped(error)) => return Err(origin.error(error)),
                    end => end.is_some(),
                };
                if is_done && Stamp::of(file.path.clone())?.bytes != file.bytes {
                    bail!("{origin} has changed since the backfill began; run it again on files that stand still");
                }
                if (is_done || waiting >= enough_bytes) && read >= skipped {
                    (position.file, position.within, position.bytes) = (index, read, start + reader.taken());
                    let mut appends = partitioner.take();
                    let frame = self.frame(&mut appends, &mut position);
                    if !take(appends, frame)? {
                        return Ok(());
                    }
                    waiting = 0;
                }
                if is_done {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Numbers the partitions as nodes do, and moves `position` past the batches.
    fn frame(&self, appends: &mut [Append], position: &mut Position) -> Frame {
        let mut batches = Vec::new();
        for Append { to, batch } in appends {
            let next = &mut position.offsets[to.partition as usize];
            let batch = Batch::built(*next, self.appended, batch.clone());
            (*next, to.partition) = (batch.end(), to.partition + partitions_of(&self.source, self.copy).start);
            batches.push((to.partition, batch));
        }
        Frame { batches, watermarks: None, after: position.clone() }
    }

    /// The same frames, read about `ahead_bytes` before they are asked for.
    pub(super) fn feed(self, position: Position, ahead_bytes: usize) -> anyhow::Result<Feed> {
        let frame_bytes = BATCH_TARGET_BYTES * (self.source.stored().partitions as usize).min(MOST_SHARES);
        ahead(ahead_bytes / frame_bytes, move |send| self.read(position, &mut |_, frame| Ok(send(frame))))
    }
}

/// A feed of what `read` sends from a thread of its own, up to `frames` early. Sending fails once the feed is dropped.
pub(super) fn ahead(
    frames: usize,
    read: impl FnOnce(&dyn Fn(Frame) -> bool) -> anyhow::Result<()> + Send + 'static,
) -> anyhow::Result<Feed> {
    let (sender, received) = mpsc::sync_channel(frames);
    let thread = move || {
        let outcome = read(&|frame| sender.send(Ok(Some(frame))).is_ok());
        sender.send(outcome.map(|()| None)).is_ok()
    };
    std::thread::Builder::new().spawn(thread).context("cannot start a thread")?;
    Ok(Box::new(move || {
        let next = received.recv().unwrap_or_else(|_| Err(anyhow::anyhow!("reading stopped; please report this")));
        next.map_err(|error| stylus::Error::Failed(format!("{error:#}")))
    }))
}
