//! Resume points: how far each task had got. Nothing else in a backfill waits for the disk.
//!
//! A task that is run again after a point may write other bytes than before. So the end of every task that has finished
//! is made durable before any later point is, and no reader's point can outlive what it had read.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stylus::Result;
use stylus::shard::task::{Point, Position};
use stylus::versioned::Format;

use super::plan::Task;
use super::spool::{self, Spool, failed};

const FORMAT: Format = Format { name: "backfill's resume point", version: 1 };
const POINT: &str = "point";

#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    /// Of the spools that the task writes.
    pub(super) lengths: Vec<u64>,
    pub(super) progress: Progress,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Progress {
    Split(Position),
    /// With the name of the folder that holds the state.
    Steps(Box<Point>, String),
    Finished,
}

pub(super) struct Points {
    /// The job's.
    pub(super) folder: PathBuf,
    pub(super) every: Duration,
    waiting: Mutex<Waiting>,
}

/// The tasks that have finished since a point was last saved.
struct Waiting {
    since: Instant,
    tasks: Vec<(String, Vec<Spool>)>,
}

impl Points {
    pub(super) fn new(folder: &Path, every: Duration) -> Self {
        Self { folder: folder.into(), every, waiting: Mutex::new(Waiting { since: Instant::now(), tasks: Vec::new() }) }
    }

    /// The task's own folder.
    pub(super) fn of(&self, task: &str) -> PathBuf {
        self.folder.join("tasks").join(task)
    }

    /// The task's last point. All else that an earlier run left in its folder is removed.
    pub(super) fn load(&self, task: &Task<'_>) -> Result<Option<Saved>> {
        let folder = self.of(&task.name);
        fs::create_dir_all(&folder).map_err(failed("make the folder", &folder))?;
        let saved: Option<Saved> = read(FORMAT, &folder.join(POINT))?;
        clear(&folder, &[POINT, saved.as_ref().map_or(POINT, |saved| saved.progress.state())])?;
        Ok(saved)
    }

    /// `live` names the folder of the state that is in use.
    pub(super) fn save(&self, task: &Task<'_>, progress: Progress, live: &str) -> Result<()> {
        self.settle()?;
        self.write(&task.name, &task.writes, progress, live)
    }

    pub(super) fn finish(&self, task: &Task<'_>) -> Result<()> {
        let mut waiting = self.waiting();
        waiting.tasks.push((task.name.clone(), task.writes.clone()));
        let is_due = waiting.since.elapsed() >= self.every;
        drop(waiting);
        if is_due { self.settle() } else { Ok(()) }
    }

    /// Makes the ends of all finished tasks durable.
    pub(super) fn settle(&self) -> Result<()> {
        let mut waiting = self.waiting();
        waiting.tasks.iter().try_for_each(|(task, writes)| self.write(task, writes, Progress::Finished, POINT))?;
        *waiting = Waiting { since: Instant::now(), tasks: Vec::new() };
        Ok(())
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self, task: &str, writes: &[Spool], progress: Progress, live: &str) -> Result<()> {
        let folder = self.of(task);
        let paths = writes.iter().map(|spool| spool.path(&self.folder));
        paths.chain([spool::folder(&self.folder), self.folder.clone(), folder.clone()]).try_for_each(|it| sync(&it))?;
        let lengths = writes.iter().map(|spool| spool.bytes(&self.folder)).collect::<Result<_>>()?;
        let saved = Saved { lengths, progress };
        replace(&folder.join(POINT), &FORMAT.encode(&saved)?)?;
        sync(&self.folder.join("tasks"))?;
        clear(&folder, &[POINT, live, saved.progress.state()])
    }
}

impl Progress {
    fn state(&self) -> &str {
        if let Self::Steps(_, state) = self { state } else { POINT }
    }
}

/// What is stored at `path`, if anything is.
pub(super) fn read<T: DeserializeOwned>(format: Format, path: &Path) -> Result<Option<T>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => format.decode(&bytes.map_err(failed("read", path))?).map(Some),
    }
}

/// Writes a file durably, all or nothing.
pub(super) fn replace(path: &Path, content: &[u8]) -> Result<()> {
    let next = path.with_extension("next");
    let write = || {
        let mut file = File::create(&next)?;
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(&next, path)
    };
    write().map_err(failed("write", path))?;
    path.parent().map_or(Ok(()), sync)
}

pub(super) fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(failed("sync", path))
}

/// Removes all in `folder` but what is `kept`.
pub(super) fn clear(folder: &Path, kept: &[&str]) -> Result<()> {
    let clear = || {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            match entry.file_type()?.is_dir() {
                _ if kept.iter().any(|name| entry.file_name() == *name) => {}
                true => fs::remove_dir_all(entry.path())?,
                false => fs::remove_file(entry.path())?,
            }
        }
        Ok(())
    };
    clear().map_err(failed("clear", folder))
}
