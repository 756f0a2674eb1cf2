//! `--output`: a file that holds a whole stream, each record once.
//!
//! A note in the data folder says how much of the file stands for which offsets. A later run cuts the
//! file back to that and goes on, so it keeps records that retention has since deleted. If the note does
//! not fit the file, the file is written anew, unless [`check`] finds that this could lose records.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use stylus::versioned::Format;
use stylus::{LogId, Offset};
use stylus_client::protocol::{StreamConfig, StreamInfo};
use tokio::task::block_in_place;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use super::tail::Tail;
use crate::connect::Link;
use crate::data::Data;
use crate::exit::usage;

const FORMAT: Format = Format { name: "note on an output file", version: 1 };
const NOTE_EVERY: Duration = Duration::from_secs(5);
/// This much of the file's end is hashed, to notice that it has been replaced.
const END_BYTES: u64 = 4096;

pub(crate) struct Mirror {
    log: Link,
    log_id: LogId,
    stream: String,
    stream_number: Option<u32>,
    tail: Tail,
    path: PathBuf,
    file: File,
    /// None for a pipe or a terminal.
    note_path: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Note {
    log: LogId,
    offsets: Vec<Offset>,
    bytes: u64,
    end_hash: u64,
    stream_number: Option<u32>,
}

impl Note {
    fn read(path: &Path) -> io::Result<Option<Self>> {
        match fs::read(path).ok().map(|bytes| FORMAT.decode::<Self>(&bytes)) {
            Some(Err(newer @ stylus::Error::Refused(_))) => Err(io::Error::other(newer)),
            note => Ok(note.and_then(Result::ok)),
        }
    }

    fn fits(&self, file: &File) -> bool {
        end_hash(file, self.bytes).is_ok_and(|hash| hash == self.end_hash)
    }
}

/// Refuses a file that an earlier run wrote, if writing it anew could destroy the last copy of records.
pub(crate) async fn check(log: &Link, stream: &str, path: &Path, data: &Data) -> anyhow::Result<()> {
    if is_standard_output(path) || !path.metadata().is_ok_and(|kind| kind.is_file() && kind.len() > 0) {
        return Ok(());
    }
    let read = || io::Result::Ok((File::open(path)?, Note::read(&note_path(path, stream, data)?)?));
    let (file, note) = read().with_context(|| format!("cannot write to {}", path.display()))?;
    let Some(note) = note else { return Ok(()) };
    let is_trimmed = |stream: StreamInfo| stream.partitions.iter().any(|extent| extent.start > Offset(0));
    let found = stylus::log::find(log.as_ref(), stream).await?;
    let why = if note.log != log.id().await? {
        "an earlier run wrote it from another log, and this log does not have those records"
    } else if found.as_ref().is_none_or(|found| found.replaces(note.stream_number)) {
        "the stream has been deleted since an earlier run wrote it"
    } else if !note.fits(&file) && found.is_some_and(is_trimmed) {
        "it has changed since an earlier run wrote it, and retention has deleted the stream's first records"
    } else {
        return Ok(());
    };
    Err(usage(format!("--output would empty {}: {why}. Move the file, or name another", path.display())))
}

impl Mirror {
    /// `-` is standard output.
    pub(crate) async fn open(log: Link, stream: StreamConfig, path: PathBuf, data: Data) -> anyhow::Result<Self> {
        let stream = stylus::log::ensure(log.as_ref(), stream).await?;
        let (log_id, name) = (log.id().await?, stream.config.name);
        let opened = block_in_place(|| open(&path, &name, log_id, &data));
        let (file, note_path, offsets) = opened.with_context(|| format!("cannot write to {}", path.display()))?;
        let offsets = offsets.filter(|offsets| offsets.len() <= stream.partitions.len());
        let offsets = offsets.unwrap_or_else(|| stream.partitions.iter().map(|extent| extent.start).collect());
        Ok(Self {
            tail: Tail::new(log.clone(), name.clone(), offsets),
            log,
            log_id,
            stream: name,
            stream_number: stream.number,
            path,
            file,
            note_path,
        })
    }

    /// Follows the stream until `stop` resolves, and then writes the rest of it.
    pub(crate) async fn run(mut self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let mut stop = std::pin::pin!(stop);
        // At once, so that the file is known as ours however soon this run is killed.
        self.write(&[], true)?;
        let mut noted = Instant::now();
        loop {
            let lines = tokio::select! {
                lines = self.tail.wait() => lines?,
                () = &mut stop => break,
            };
            let is_due = !lines.is_empty() && noted.elapsed() >= NOTE_EVERY;
            self.write(&lines, is_due)?;
            if is_due {
                noted = Instant::now();
            }
        }
        let stream = self.log.stream(&self.stream).await?;
        while let Some(lines) = self.tail.read_before(&stream).await? {
            self.write(&lines, false)?;
        }
        self.write(&[], true)
    }

    fn write(&mut self, lines: &[u8], then_note: bool) -> anyhow::Result<()> {
        let written =
            block_in_place(|| self.file.write_all(lines).and_then(|()| if then_note { self.note() } else { Ok(()) }));
        written.with_context(|| format!("cannot write to {}", self.path.display()))
    }

    fn note(&self) -> io::Result<()> {
        let Some(path) = &self.note_path else { return Ok(()) };
        self.file.sync_data()?;
        let bytes = self.file.metadata()?.len();
        let note = Note {
            log: self.log_id,
            offsets: self.tail.offsets().to_vec(),
            bytes,
            end_hash: end_hash(&self.file, bytes)?,
            stream_number: self.stream_number,
        };
        let mut next = File::create(path.with_extension("next"))?;
        next.write_all(&FORMAT.encode(&note).map_err(io::Error::other)?)?;
        next.sync_data()?;
        fs::rename(path.with_extension("next"), path)
    }
}

/// The file, cut back to what its note covers; where the note goes; and the note's offsets.
fn open(
    path: &Path,
    stream: &str,
    log: LogId,
    data: &Data,
) -> io::Result<(File, Option<PathBuf>, Option<Vec<Offset>>)> {
    if is_standard_output(path) {
        return Ok((io::stdout().as_fd().try_clone_to_owned()?.into(), None, None));
    }
    if path.metadata().is_ok_and(|kind| !kind.is_file()) {
        return Ok((File::options().write(true).open(path)?, None, None));
    }
    let file = File::options().read(true).append(true).create(true).open(path)?;
    fs::create_dir_all(data.outputs())?;
    let note_path = note_path(path, stream, data)?;
    let note = Note::read(&note_path)?.filter(|note| note.log == log && note.fits(&file));
    file.set_len(note.as_ref().map_or(0, |note| note.bytes))?;
    Ok((file, Some(note_path), note.map(|note| note.offsets)))
}

fn is_standard_output(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdout")
}

fn note_path(file: &Path, stream: &str, data: &Data) -> io::Result<PathBuf> {
    let name = xxh3_64(format!("{stream} {}", file.canonicalize()?.display()).as_bytes());
    Ok(data.outputs().join(format!("{name:016x}")))
}

/// The hash of the end of the first `bytes` of `file`.
fn end_hash(file: &File, bytes: u64) -> io::Result<u64> {
    let mut end = vec![0; bytes.min(END_BYTES) as usize];
    file.read_exact_at(&mut end, bytes.saturating_sub(END_BYTES))?;
    Ok(xxh3_64(&end))
}
