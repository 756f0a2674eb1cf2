//! What the commands that go back in a node's past share.

use std::fs::{self, File};
use std::io::{self, BufWriter, StdoutLock, Write};
use std::path::Path;

use anyhow::Context;
use stylus::rescale;
use stylus::shard::{Generation, Point, Replay, Shard};
use stylus_pipelines::PlannedNode;
use tempfile::TempDir;

use crate::cli::{self, Start};
use crate::connect::{self, Link};
use crate::exit::usage;
use crate::fit;
use crate::project::Project;

pub(super) fn point(text: &str) -> Result<Point, String> {
    Ok(match cli::start(text)? {
        Start::Oldest => Point::Start,
        Start::End => Point::End,
        Start::Offset(offset) => Point::Offset(offset),
        Start::Time(time) => Point::Time(time),
    })
}

/// A node that has a processor.
pub(super) fn node<'a>(project: &'a Project, name: &str) -> anyhow::Result<&'a PlannedNode> {
    let planned = project.node(name)?;
    if planned.sink().is_some() {
        return Err(usage(format!(
            "`{name}` is a sink, which has no results or state, and takes no step again. To deliver records again, add \
             a sink of another name, with a `start`; `stylus consume {name}.rejects` quotes those that it rejected"
        )));
    }
    Ok(planned)
}

/// Every shard of `planned`, if the log has as many.
pub(super) async fn shards(project: &Project, planned: &PlannedNode, log: &Link) -> anyhow::Result<Vec<Shard>> {
    fit::reads(project, log, planned).await?;
    fit::shards(project, log, planned).await?;
    copies(project, planned, log)
}

/// The node as it was at first and after each rescale, whatever `shards` the file gives it.
async fn generations<'a>(project: &Project, planned: &PlannedNode, log: &Link) -> anyhow::Result<Vec<Generation<'a>>> {
    fit::reads(project, log, planned).await?;
    let generation = |shards| {
        let planned = project.pipeline()?.with_shards(&planned.node.name, shards, &project.registry)?;
        let planned = planned.context("the node is not in the file")?;
        Ok(Generation { shards: copies(project, &planned, log)?, processor: Box::new(move || planned.processor()) })
    };
    rescale::shards_by_generation(log.as_ref(), &planned.node).await?.into_iter().map(generation).collect()
}

fn copies(project: &Project, planned: &PlannedNode, log: &Link) -> anyhow::Result<Vec<Shard>> {
    let registry = prometheus::Registry::new();
    (0..planned.node.shards).map(|number| project.shard(planned, number, log.clone(), &registry)).collect()
}

/// Runs `command` on private copies of a node's shards.
pub(super) async fn privately<T>(
    project: &Project,
    planned: &PlannedNode,
    command: impl AsyncFnOnce(Replay<'_>, &mut Lines) -> stylus::Result<T>,
) -> anyhow::Result<Option<T>> {
    // Opening a log would make one.
    if connect::known_address(project).await.is_none() && !project.data.broker().exists() {
        return Err(usage(format!("no broker is named, and {} has no log", project.data.root().display())));
    }
    if planned.processor()?.commits_every().is_some() {
        tracing::warn!("the node's program is run again, with whatever effects it has");
    }
    let (scratch, _lock) = scratch(&project.data.root().join("scratch"))?;
    let mut lines = Lines { out: BufWriter::new(io::stdout().lock()), is_closed: false };
    let run = async |log: Link| {
        let generations = generations(project, planned, &log).await?;
        Ok(command(Replay { generations, scratch: scratch.path().into() }, &mut lines).await?)
    };
    let outcome = connect::with(project, run).await;
    let flushed = lines.flush();
    // The reader has had enough, as `head` does.
    if lines.is_closed { Ok(None) } else { outcome.and_then(|value| Ok(flushed.map(|()| Some(value))?)) }
}

/// A new folder under `root`, and the lock that keeps it. Those that killed commands have left are removed.
fn scratch(root: &Path) -> anyhow::Result<(TempDir, File)> {
    let make = || {
        fs::create_dir_all(root)?;
        // So that none is seen between its making and its locking.
        let turn = File::open(root)?;
        turn.lock()?;
        for left in fs::read_dir(root)?.flatten().map(|entry| entry.path()) {
            if File::open(&left).is_ok_and(|folder| folder.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(left);
            }
        }
        let folder = TempDir::new_in(root)?;
        let lock = File::open(folder.path())?;
        lock.lock().map(|()| (folder, lock))
    };
    make().with_context(|| format!("cannot make a folder to work in under {}", root.display()))
}

/// Standard output.
pub(super) struct Lines {
    out: BufWriter<StdoutLock<'static>>,
    is_closed: bool,
}

impl Lines {
    /// In JSON, a raw newline can only be white space.
    pub(super) fn print(&mut self, prefix: &str, json: &[u8]) -> stylus::Result<()> {
        let mut write = || {
            self.out.write_all(prefix.as_bytes())?;
            for (index, part) in json.split(|byte| *byte == b'\n').enumerate() {
                self.out.write_all(&b" "[..index.min(1)])?;
                self.out.write_all(part)?;
            }
            self.out.write_all(b"\n")
        };
        let written = write();
        self.noting(written)
    }

    fn flush(&mut self) -> stylus::Result<()> {
        let flushed = self.out.flush();
        self.noting(flushed)
    }

    fn noting(&mut self, outcome: io::Result<()>) -> stylus::Result<()> {
        outcome.map_err(|cause| {
            self.is_closed |= cause.kind() == io::ErrorKind::BrokenPipe;
            stylus::Error::Failed(format!("cannot print: {cause}"))
        })
    }
}
