//! A source's archive, as the batches that its log held.

use std::ops::{Range, RangeInclusive};

use stylus::shard::task::{Feed, Frame, Position};
use stylus::{Offset, Timestamp};
use stylus_archive::{Archive, File};
use stylus_client::limits::BATCH_TARGET_BYTES;
use stylus_pipelines::Pipeline;
use stylus_pipelines::file::Source;
use tokio::runtime::Handle;

use super::files::ahead;
use super::job::{self, Supply};
use crate::exit::usage;

const SECOND_MICROS: i64 = 1_000_000;

fn open(pipeline: &Pipeline, source: &Source) -> anyhow::Result<Archive> {
    let name = &source.name;
    let found = pipeline.file.archives.iter().find(|archive| archive.of == *name);
    let found = found.ok_or_else(|| usage(format!("`{name}` has no archive; {}", advice(name))))?;
    Ok(Archive::open(&found.location)?)
}

fn advice(name: &str) -> String {
    format!("give its records with --input {name}=FILE")
}

/// The files that a backfill of `period` reads, for each of the source's partitions.
pub(super) async fn supply(pipeline: &Pipeline, source: &Source, period: &Range<Timestamp>) -> anyhow::Result<Supply> {
    let (name, archive) = (&source.name, open(pipeline, source)?);
    let mut partitions = vec![Vec::new(); source.stream.partitions as usize];
    for history in archive.list().await? {
        for (partition, files) in history.partitions() {
            let Some(all) = partitions.get_mut(partition as usize) else {
                let least = partition + 1;
                return Err(usage(format!("{archive} has more partitions than `{name}`; give it at least {least}")));
            };
            for pair in files.windows(2).filter(|pair| pair[0].offsets.end < pair[1].offsets.start) {
                let (from, to) = (pair[0].offsets.end, pair[1].offsets.start);
                tracing::warn!("{archive} lacks the offsets from {from} up to {to} of partition {partition}");
            }
            all.extend_from_slice(files);
        }
    }
    if partitions.iter().all(Vec::is_empty) {
        return Err(usage(format!("`{name}` has nothing in its archive; {}", advice(name))));
    }
    // A watermark that is estimated depends on all that came before.
    let is_all = *period == (Timestamp::MIN..Timestamp::MAX);
    if !is_all && !source.is_table && source.rules.confidence.is_none() {
        partitions.iter_mut().for_each(|files| confine(files, source, period));
    }
    Ok(Supply::Archive(archive.to_string(), partitions))
}

/// Drops the files of a partition that can change no result. Records before the period make none in it late. Those
/// after it do, but only until one has moved the watermark to its end.
fn confine(files: &mut Vec<File>, source: &Source, period: &Range<Timestamp>) {
    let mut has_passed = false;
    files.retain(|file| {
        let times = job::time_column(source).map_or(Some(file.appended.clone()), |column| file.times(column));
        let Some((earliest, latest)) = times.map(RangeInclusive::into_inner) else { return true };
        let is_needed = latest >= period.start && (earliest < period.end || !has_passed);
        // Times in a name are widened to whole seconds.
        has_passed |= latest.0.saturating_sub(SECOND_MICROS) >= period.end.plus(source.rules.lateness).0
            && latest <= file.appended.start().plus(source.rules.max_ahead);
        is_needed
    });
}

/// The frames of one partition after `position`, where `within` is an offset, read about `ahead_bytes` early.
pub(super) fn feed(
    pipeline: &Pipeline,
    source: &Source,
    partition: u32,
    files: Vec<File>,
    position: Position,
    ahead_bytes: usize,
) -> anyhow::Result<Feed> {
    let (archive, runtime) = (open(pipeline, source)?, Handle::current());
    ahead(ahead_bytes / BATCH_TARGET_BYTES, move |send| {
        let mut before: u64 = files.iter().take(position.file).map(|file| file.bytes).sum();
        let mut next = Offset(position.within);
        for (index, file) in files.iter().enumerate().skip(position.file) {
            // Files of one generation may overlap, and the next generation starts again.
            if index > position.file && files[index - 1].generation != file.generation {
                next = Offset(0);
            }
            let mut reader = archive.read(vec![file.clone()], next);
            while let Some(batches) = runtime.block_on(reader.next())? {
                let (mut batches, mut frame, mut bytes) = (batches.into_iter().peekable(), Frame::default(), 0);
                while let Some(batch) = batches.next() {
                    // A writer that has started again may have cut its batches elsewhere.
                    let batch = batch.rest_from(next)?;
                    (next, bytes) = (batch.end(), bytes + batch.bytes());
                    frame.batches.push((partition, batch));
                    if bytes >= BATCH_TARGET_BYTES / 2 || batches.peek().is_none() {
                        let share =
                            next.since(file.offsets.start) as f64 / file.offsets.end.since(file.offsets.start) as f64;
                        let taken = before + (file.bytes as f64 * share) as u64;
                        frame.after = Position { file: index, within: next.0, offsets: Vec::new(), bytes: taken };
                        if !send(std::mem::take(&mut frame)) {
                            return Ok(());
                        }
                        bytes = 0;
                    }
                }
            }
            before += file.bytes;
        }
        Ok(())
    })
}
