//! The thread that reads a loader's files, one after another, a bounded way ahead of it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use stylus_formats::{Arrival, End, Piece, Reader, Target};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use xxhash_rust::xxh3::xxh3_64;

use super::origin::{Origin, unreadable};
use super::progress::Position;
use crate::exit::usage;

/// Both what is read ahead and about the most in one commit.
const AHEAD_BYTES: usize = 4 << 20;
/// What a piece counts for, however small.
const LEAST_BYTES: usize = 4 << 10;
/// A file is told from another of the same name by its first record, or this much of it.
const HEAD_BYTES: usize = 4096;

/// An origin that is fit to load, as far as its start shows.
#[derive(Clone)]
pub(crate) struct Input {
    pub(crate) origin: Origin,
    /// The hash of its first record.
    head: u64,
    /// Its size, if it is a file.
    pub(super) bytes: Option<u64>,
}

/// What `--input` knows of earlier runs.
pub(super) struct Resuming {
    pub(super) positions: BTreeMap<String, Position>,
    /// File names are relative to it, so that a project can be moved.
    pub(super) folder: PathBuf,
    /// A file's half-written last line is appended, and not left for a later run.
    pub(super) is_final: bool,
}

pub(super) struct Read {
    /// Which of the inputs it is from.
    pub(super) input: usize,
    pub(super) piece: Piece,
    /// The name under which progress is kept, if it is, and the position after the piece.
    pub(super) progress: Option<(String, Position)>,
    /// How many of the input's bytes have been read.
    pub(super) taken: u64,
    _room: OwnedSemaphorePermit,
}

impl Input {
    /// Everything that `path` stands for. A file that would be refused at its start is refused now.
    pub(crate) fn check(path: &Path, target: &Target) -> anyhow::Result<Vec<Self>> {
        let check = |origin: Origin| {
            let Some(path) = origin.file() else { return Ok(Self { origin, head: 0, bytes: None }) };
            let bytes = path.metadata().map_err(|cause| unreadable(path, cause))?.len();
            let mut reader = open(&origin, target, Arrival::Whole)?;
            let head = loop {
                let piece = reader.read();
                let first = head(&piece);
                match (piece.end, first) {
                    (Some(End::Stopped(error)), _) if error.is_refusal => return Err(origin.error(error)),
                    (None, None) => {}
                    (_, first) => break first.unwrap_or(0),
                }
            };
            Ok(Self { origin, head, bytes: Some(bytes) })
        };
        Origin::expand(path)?.into_iter().map(check).collect()
    }
}

/// The hash of a piece's first record, if it has one.
pub(crate) fn head(piece: &Piece) -> Option<u64> {
    piece.records().next().map(|record| xxh3_64(record[..record.len().min(HEAD_BYTES)].trim_ascii_end()))
}

/// Starts reading. Nothing follows an error, or a piece that ends in one.
pub(super) fn start(
    inputs: Vec<Input>,
    target: Target,
    mut resuming: Option<Resuming>,
) -> anyhow::Result<mpsc::UnboundedReceiver<anyhow::Result<Read>>> {
    let (sender, reads) = mpsc::unbounded_channel();
    let (room, runtime) = (Arc::new(Semaphore::new(AHEAD_BYTES)), Handle::current());
    let mut pump = move |sender: &mpsc::UnboundedSender<_>| {
        for (index, input) in inputs.iter().enumerate() {
            let (mut reader, name) = match (&resuming, input.origin.file()) {
                (Some(resuming), Some(path)) => {
                    resuming.open(input, path, &target).map(|(it, name)| (it, Some(name)))?
                }
                (None, Some(_)) => (open(&input.origin, &target, Arrival::Whole)?, None),
                (_, None) => (open(&input.origin, &target, Arrival::Live)?, None),
            };
            loop {
                let piece = reader.read();
                let progress = name.clone().map(|name| (name, Position { head: input.head, prefix: piece.prefix }));
                let is_done = piece.end.as_ref().map(|end| *end == End::Done);
                if let (Some(resuming), Some(_)) = (&mut resuming, is_done) {
                    // The file may be named twice.
                    resuming.positions.extend(progress.clone());
                }
                let bytes = piece.bytes().clamp(LEAST_BYTES, AHEAD_BYTES) as u32;
                let _room = runtime.block_on(room.clone().acquire_many_owned(bytes))?;
                let read = Read { input: index, piece, progress, taken: reader.taken(), _room };
                match (sender.send(Ok(read)), is_done) {
                    (Ok(()), None) => {}
                    (Ok(()), Some(true)) => break,
                    _ => return Ok(()),
                }
            }
        }
        anyhow::Ok(())
    };
    let thread = move || pump(&sender).map_err(|error| sender.send(Err(error)).is_ok());
    std::thread::Builder::new().spawn(thread).context("cannot start a thread")?;
    Ok(reads)
}

impl Resuming {
    /// A reader that is past what has been loaded, once that is seen to be unchanged; and the file's name.
    fn open(&self, input: &Input, path: &Path, target: &Target) -> anyhow::Result<(Reader, String)> {
        let full = path.canonicalize().map_err(|cause| unreadable(path, cause))?;
        let name = full.strip_prefix(&self.folder).unwrap_or(&full).to_string_lossy().into_owned();
        let loaded = self.positions.get(&name).copied().unwrap_or_default();
        let (origin, arrival) = (&input.origin, if self.is_final { Arrival::Whole } else { Arrival::Growing });
        let mut reader = open(origin, target, arrival)?;
        if reader.skip(loaded.prefix).map_err(|error| origin.error(error))? {
            return Ok((reader, name));
        }
        if loaded.head == input.head {
            return Err(usage(format!(
                "{origin} has changed within the {} lines that an earlier run loaded, so its new lines cannot be told \
                 from the old. To add all of it again use `stylus produce`; to start over, use a new data folder",
                loaded.prefix.lines
            )));
        }
        tracing::warn!("{origin} is not the file that an earlier run loaded; adding all of it");
        Ok((open(origin, target, arrival)?, name))
    }
}

/// Opening a pipe waits for its writer.
pub(crate) fn open(origin: &Origin, target: &Target, arrival: Arrival) -> anyhow::Result<Reader> {
    let opened = match origin {
        Origin::StandardInput => Reader::open(io::stdin(), "", target, arrival),
        Origin::File(path) | Origin::Pipe(path) => {
            let file = File::open(path).map_err(|cause| unreadable(path, cause))?;
            Reader::open(file, &path.to_string_lossy(), target, arrival)
        }
    };
    opened.map_err(|error| origin.error(error))
}
