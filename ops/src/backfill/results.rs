//! From the spools of a finished job to files and streams.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use stylus::shard::task::Position;
use stylus_client::batch::Batch;
use stylus_formats::Target;
use stylus_pipelines::file::Source;

use super::files;
use super::plan::Plan;
use crate::monitor::table::count;
use crate::project::Project;
use crate::transfer::load::{Input, Loader};
use crate::transfer::tail::push_line;
use crate::{connect, fit};

const FRAMES_AHEAD: usize = 4;

/// A stream of the job, and where it goes.
pub(super) struct Delivery<T> {
    /// As the pipeline file knows it.
    pub(super) name: String,
    pub(super) stream: String,
    pub(super) to: T,
}

fn each_batch(
    plan: &Plan<'_>,
    folder: &Path,
    stream: &str,
    mut visit: impl FnMut(&Batch) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    for spool in plan.spools_of(stream) {
        let mut read = spool.feed(folder, Position::default(), plan.job.clock)?;
        let mut feed = files::ahead(FRAMES_AHEAD, move |send| {
            while read()?.is_some_and(send) {}
            Ok(())
        })?;
        while let Some(frame) = feed()? {
            frame.batches.iter().try_for_each(|(_, batch)| visit(batch))?;
        }
    }
    Ok(())
}

/// Writes `stream` as JSON Lines, and returns its number of records. A file appears whole or not at all.
pub(super) fn write(plan: &Plan<'_>, folder: &Path, stream: &str, path: &Path) -> anyhow::Result<u64> {
    let write = |out: &mut dyn Write| {
        let (mut lines, mut records) = (Vec::new(), 0);
        each_batch(plan, folder, stream, |batch| {
            lines.clear();
            batch.records().try_for_each(|record| record.map(|record| push_line(record.value, &mut lines)))?;
            records += batch.count() as u64;
            Ok(out.write_all(&lines)?)
        })?;
        anyhow::Ok(records)
    };
    let written = || {
        if path == Path::new("-") {
            return write(&mut io::stdout().lock());
        }
        if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return write(&mut File::create(path)?);
        }
        let part = path.with_file_name(format!(".{}.part", path.file_name().unwrap_or_default().to_string_lossy()));
        let mut file = File::create(&part)?;
        let whole = write(&mut file).and_then(|records| {
            file.sync_data()?;
            fs::rename(&part, path)?;
            Ok(records)
        });
        whole.inspect_err(|_| drop(fs::remove_file(&part)))
    };
    written().with_context(|| format!("cannot write to {}", path.display()))
}

/// Tells of the rejects that go nowhere.
pub(super) fn tell_of_rejects(plan: &Plan<'_>, folder: &Path, delivered: &[&str]) -> anyhow::Result<()> {
    for node in plan.nodes.iter().map(|it| &it.node).filter(|node| !delivered.contains(&node.rejects().name.as_str())) {
        let (name, mut rejects) = (&node.name, 0);
        each_batch(plan, folder, &node.rejects().name, |batch| {
            rejects += batch.count() as u64;
            Ok(())
        })?;
        if rejects > 0 {
            tracing::warn!("{name} had {}; to see them, add --output {name}.rejects=FILE", count(rejects, "reject"));
        }
    }
    Ok(())
}

/// Where the results for the stream at `index` wait. The stream remembers the file by this name.
pub(super) fn staged(folder: &Path, identity: u64, index: usize) -> PathBuf {
    folder.join(format!("{identity:016x}-{index}.jsonl"))
}

/// Appends what no earlier run has of the file at `path`, in the way of `run --input`.
pub(super) async fn append(project: &Project, into: &Delivery<&Source>, path: &Path) -> anyhow::Result<()> {
    let (Delivery { name, to, .. }, target) = (into, Target::default());
    let inputs = Input::check(path, &target)?;
    connect::with_stream(project, &to.name, async |log| {
        fit::named(project, &log, |name| name == to.name).await?;
        let stream = stylus::log::ensure(log.as_ref(), to.stored().clone()).await?;
        let loader = Loader::resuming(log, &stream, to.key.clone(), &project.pipeline()?.file.folder, true).await?;
        let loaded =
            |_: &_, records| tracing::info!("appended {} of {name} to {}", count(records, "new record"), to.name);
        loader.load(&inputs, &target, loaded).await?
    })
    .await
}
