//! Files and standard input into a stream. One thread reads ahead while the last commit is on its way,
//! and each commit takes whatever has been read, so a slow pipe is prompt and a file is fast.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use stylus_client::limits::RECORD_BYTES;
use stylus_client::protocol::{Append, Commit, Guard, StreamInfo};
use tokio::sync::mpsc;

use super::lines::{Line, Lines, other_format};
use super::partition::Partitioner;
use super::progress::Progress;
use crate::connect::Link;
use crate::exit::usage;
use crate::monitor::table::count;

const CHUNK_BYTES: usize = 256 << 10;
/// Both what is read ahead and the most in one commit.
const CHUNKS: usize = 16;

/// Something to read lines from.
#[derive(Clone)]
pub(crate) enum Origin {
    StandardInput,
    /// It can be read again, so a position in it means something.
    File(PathBuf),
    Pipe(PathBuf),
}

pub(crate) struct Loader {
    log: Link,
    partitioner: Partitioner,
    producer: u64,
    sequence: u64,
    /// With the folder to which file names are relative, so that a project can be moved.
    progress: Option<(Progress, PathBuf)>,
    /// A file's half-written last line is appended, and not left for a later run.
    is_final: bool,
    records: u64,
    too_long: u64,
}

impl Origin {
    /// Checks that `path` can be loaded. `-` is standard input.
    pub(crate) fn check(path: &Path) -> anyhow::Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::StandardInput);
        }
        let unreadable = |cause: io::Error| usage(format!("cannot read {}: {cause}", path.display()));
        let kind = path.metadata().map_err(unreadable)?;
        if !kind.is_file() && !kind.is_dir() {
            return Ok(Self::Pipe(path.into()));
        }
        let mut head = Vec::new();
        File::open(path).and_then(|file| file.take(4).read_to_end(&mut head)).map_err(unreadable)?;
        let is_table =
            path.extension().is_some_and(|it| it.eq_ignore_ascii_case("csv") || it.eq_ignore_ascii_case("tsv"));
        if is_table && !head.is_empty() && !head.contains(&b'{') {
            return Err(usage(format!(
                "{} is not JSON Lines; convert each row to a JSON object first",
                path.display()
            )));
        }
        check_format(&head, &Self::File(path.into())).map(|()| Self::File(path.into()))
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::StandardInput => f.write_str("standard input"),
            Self::File(path) | Self::Pipe(path) => path.display().fmt(f),
        }
    }
}

fn check_format(head: &[u8], origin: &Origin) -> anyhow::Result<()> {
    other_format(head).map_or(Ok(()), |format| Err(usage(format!("{origin} is not JSON Lines: it is {format}"))))
}

impl Loader {
    /// A loader that appends all that it is given.
    pub(crate) fn new(log: Link, stream: &StreamInfo, key: Option<String>) -> Self {
        let partitioner = Partitioner::new(stream, key);
        let producer = fastrand::u64(..);
        Self { log, partitioner, producer, sequence: 0, progress: None, is_final: true, records: 0, too_long: 0 }
    }

    /// A loader that appends only what no earlier one has.
    pub(crate) async fn resuming(
        log: Link,
        stream: &StreamInfo,
        key: Option<String>,
        folder: &Path,
        is_final: bool,
    ) -> anyhow::Result<Self> {
        let progress = Progress::claim(&log, stream).await?;
        // Only now that earlier loaders are fenced does the stream's length stand still.
        let stream = log.stream(&stream.config.name).await?;
        let folder = Path::new(".").join(folder).canonicalize().unwrap_or_default();
        let counted = log.has_gaps().then(|| progress.records());
        let mut loader = Self { progress: Some((progress, folder)), is_final, ..Self::new(log, &stream, key) };
        counted.into_iter().for_each(|records| loader.partitioner.go_on_from(records));
        Ok(loader)
    }

    /// The records appended so far.
    pub(crate) fn records(&self) -> u64 {
        self.records
    }

    /// Returns once every line is durable.
    pub(crate) async fn load(&mut self, origin: &Origin) -> anyhow::Result<()> {
        let (mut chunks, mut lines, name) = self.open(origin)?;
        let mut is_first = lines.whole().bytes == 0;
        let mut read = Vec::new();
        loop {
            let has_ended = chunks.recv_many(&mut read, CHUNKS).await == 0;
            let (before, mut records) = (lines.whole(), 0);
            let mut each = |line: Line<'_>| match line {
                Line::Record(record) => {
                    self.partitioner.push(record);
                    records += 1;
                }
                Line::TooLong(number) => {
                    tracing::error!(
                        "{origin}:{number}: the line is longer than {RECORD_BYTES} bytes, and was left out"
                    );
                    self.too_long += 1;
                }
            };
            let mut fault = None;
            for chunk in read.drain(..) {
                match chunk {
                    Ok(chunk) if std::mem::take(&mut is_first) => {
                        check_format(&chunk, origin).map(|()| lines.feed(&chunk, &mut each))?
                    }
                    Ok(chunk) => lines.feed(&chunk, &mut each),
                    Err(cause) => fault = Some(cause),
                }
            }
            if has_ended && name.is_some() && !self.is_final && lines.is_torn() {
                let number = lines.whole().lines + 1;
                tracing::warn!("{origin}:{number}: the last line is half written, and is left for a later run");
            } else if has_ended {
                lines.finish(&mut each);
            }
            let appends = self.partitioner.take();
            if !appends.is_empty() {
                let commit = match (&mut self.progress, &name) {
                    (Some((progress, _)), Some(name)) => progress.commit(name, lines.whole(), records, appends)?,
                    _ => self.next_commit(appends),
                };
                let stopped = || format!("cannot append {origin} from line {}", before.lines + 1);
                self.log.commit(commit).await.with_context(stopped)?;
                self.records += records;
            }
            match fault {
                Some(cause) => bail!("cannot read {origin} after line {}: {cause}", lines.whole().lines),
                None if has_ended => return Ok(()),
                None => {}
            }
        }
    }

    /// Starts reading. Returns the name under which progress is kept, if it is.
    fn open(&mut self, origin: &Origin) -> anyhow::Result<(Chunks, Lines, Option<String>)> {
        let (path, progress) = match origin {
            Origin::StandardInput => return Ok((read_ahead(|| Ok(io::stdin()))?, Lines::default(), None)),
            Origin::File(path) => (path.clone(), self.progress.as_mut()),
            Origin::Pipe(path) => (path.clone(), None),
        };
        // Opening a pipe waits for its writer, so that is left to the reading thread.
        let Some((progress, folder)) = progress else {
            return Ok((read_ahead(|| File::open(path))?, Lines::default(), None));
        };
        let opened = path.canonicalize().and_then(|full| Ok((File::open(&full)?, full)));
        let (mut file, full) = opened.with_context(|| format!("cannot read {origin}"))?;
        let name = full.strip_prefix(folder).unwrap_or(&full).to_string_lossy().into_owned();
        let lines = progress.resume(&name, &path, &mut file)?;
        Ok((read_ahead(|| Ok(file))?, lines, Some(name)))
    }

    fn next_commit(&mut self, appends: Vec<Append>) -> Commit {
        self.sequence += 1;
        Commit { guard: Guard::Producer { id: self.producer, sequence: self.sequence - 1 }, appends }
    }

    /// Fails if any line was left out.
    pub(crate) fn finish(self) -> anyhow::Result<()> {
        if self.too_long > 0 {
            bail!("{} too long to append, as named above; all others were appended", count(self.too_long, "line"));
        }
        Ok(())
    }
}

type Chunks = mpsc::Receiver<io::Result<Vec<u8>>>;

fn read_ahead<R: Read>(open: impl FnOnce() -> io::Result<R> + Send + 'static) -> anyhow::Result<Chunks> {
    let (sender, chunks) = mpsc::channel(CHUNKS);
    let pump = |sender: &mpsc::Sender<_>| {
        let (mut reader, mut buffer) = (open()?, vec![0; CHUNK_BYTES]);
        loop {
            match reader.read(&mut buffer) {
                Ok(bytes) if bytes == 0 || sender.blocking_send(Ok(buffer[..bytes].to_vec())).is_err() => return Ok(()),
                Err(cause) if cause.kind() != io::ErrorKind::Interrupted => return Err(cause),
                _ => {}
            }
        }
    };
    let thread = move || pump(&sender).or_else(|cause| sender.blocking_send(Err(cause)));
    std::thread::Builder::new().spawn(thread).context("cannot start a thread")?;
    Ok(chunks)
}
