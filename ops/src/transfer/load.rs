//! Files and standard input into a stream. One thread reads ahead while the last commit is on its way,
//! and each commit takes whatever has been read, so a slow pipe is prompt and a file is fast.

use std::path::Path;

use anyhow::{Context, bail};
use stylus_client::protocol::{Append, Commit, Guard, StreamInfo};
use stylus_formats::{End, Note, Target};

use super::bar::Bar;
use super::origin::Origin;
use super::partition::Partitioner;
use super::progress::Progress;
pub(crate) use super::read::Input;
use super::read::{self, Resuming};
use crate::connect::Link;
use crate::monitor::table::count;

pub(crate) struct Loader {
    log: Link,
    partitioner: Partitioner,
    producer: u64,
    sequence: u64,
    progress: Option<Progress>,
    resuming: Option<Resuming>,
}

impl Loader {
    /// A loader that appends all that it is given.
    pub(crate) fn new(log: Link, stream: &StreamInfo, key: Option<String>) -> Self {
        let partitioner = Partitioner::new(stream, key);
        Self { log, partitioner, producer: fastrand::u64(..), sequence: 0, progress: None, resuming: None }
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
        let resuming = Some(Resuming { positions: progress.positions(), folder, is_final });
        let counted = log.has_gaps().then(|| progress.records());
        let mut loader = Self { progress: Some(progress), resuming, ..Self::new(log, &stream, key) };
        counted.into_iter().for_each(|records| loader.partitioner.go_on_from(records));
        Ok(loader)
    }

    /// Returns once every record is durable. `loaded` is told when all those of an input are, and how many.
    /// The inner error is of records that were left out.
    pub(crate) async fn load(
        mut self,
        inputs: &[Input],
        target: &Target,
        mut loaded: impl FnMut(&Origin, u64),
    ) -> anyhow::Result<anyhow::Result<()>> {
        let mut ahead = read::start(inputs.to_vec(), target.clone(), self.resuming.take())?;
        let mut bar = Bar::new(inputs.iter().map(|input| input.bytes).collect());
        let (mut reads, mut records, mut left_out, mut done) = (Vec::new(), vec![0; inputs.len()], 0, 0);
        // The input, and the line in it, after all that is durable.
        let mut next = (0, 1);
        while done < inputs.len() {
            if ahead.recv_many(&mut reads, usize::MAX).await == 0 {
                bail!("reading {} stopped; please report the lines above", inputs[done].origin);
            }
            let (from, was_done, mut outcome) = (next, done, Ok(()));
            for read in reads.drain(..) {
                let Ok(read) = read.map_err(|error| outcome = Err(error)) else { break };
                let (origin, piece) = (&inputs[read.input].origin, read.piece);
                piece.records().for_each(|record| self.partitioner.push(record));
                let added = piece.records().len() as u64;
                if let (Some(progress), Some((name, position)), 1..) = (&mut self.progress, read.progress, added) {
                    progress.advance(name, position, added);
                }
                records[read.input] += added;
                bar.advance(read.input, read.taken, added);
                for note in &piece.notes {
                    bar.clear();
                    tell(origin, note);
                    left_out += u64::from(note.is_left_out);
                }
                next = (read.input, piece.prefix.lines + 1);
                match piece.end {
                    Some(End::Done) => (done, next) = (done + 1, (done + 1, 1)),
                    Some(End::Stopped(error)) => outcome = Err(origin.error(error)),
                    None => {}
                }
            }
            let stopped = || format!("cannot append {} from line {}", inputs[from.0].origin, from.1);
            self.commit().await.with_context(stopped)?;
            for index in was_done..done {
                bar.clear();
                loaded(&inputs[index].origin, records[index]);
            }
            if let (Err(_), appended @ 1..) = (&outcome, records.iter().sum()) {
                bar.clear();
                tracing::info!("appended {} before this error", count(appended, "record"));
            }
            outcome?;
            bar.draw();
        }
        Ok(match left_out {
            0 => Ok(()),
            _ => {
                Err(anyhow::anyhow!("{} left out, as named above; all others were appended", count(left_out, "record")))
            }
        })
    }

    async fn commit(&mut self) -> anyhow::Result<()> {
        let appends = self.partitioner.take();
        if appends.is_empty() {
            return Ok(());
        }
        let commit = match &mut self.progress {
            Some(progress) if progress.has_advanced() => progress.commit(appends)?,
            _ => self.next_commit(appends),
        };
        Ok(self.log.commit(commit).await?)
    }

    fn next_commit(&mut self, appends: Vec<Append>) -> Commit {
        self.sequence += 1;
        Commit { guard: Guard::Producer { id: self.producer, sequence: self.sequence - 1 }, appends }
    }
}

pub(crate) fn tell(origin: &Origin, Note { line, message, is_left_out }: &Note) {
    if *is_left_out {
        tracing::error!("{}: {message}", origin.at(*line));
    } else {
        tracing::warn!("{}: {message}", origin.at(*line));
    }
}
