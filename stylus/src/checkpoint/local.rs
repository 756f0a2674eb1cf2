//! A shard's folder on its own disk. Everything here blocks.
//!
//! ```text
//! checkpoints/LOG-STEP-EPOCH/manifest    complete and never changed: it appears by one rename
//! checkpoints/LOG-STEP-EPOCH/db/...
//! work/EPOCH/live/                       the running database
//! work/EPOCH/next/                       the checkpoint being written or downloaded
//! work/EPOCH/old/                        the checkpoint being removed
//! ```
//!
//! Each epoch works in a folder of its own and removes only what is older, so a fenced copy of the
//! shard on the same disk cannot harm its successor.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::manifest::{File, Manifest, Name};
use super::measure::Measure;
use crate::error::failed;
use crate::{Epoch, Result};

/// A complete checkpoint on this disk.
#[derive(Clone, Debug)]
pub(crate) struct Saved {
    pub(crate) manifest: Manifest,
    /// The folder of its RocksDB files.
    pub(crate) db: PathBuf,
}

#[derive(Clone, Debug)]
pub(crate) struct Local {
    root: PathBuf,
    epoch: Epoch,
    /// The last epoch that worked here before this one.
    previous: Option<Epoch>,
}

impl Local {
    /// Takes the folder for `epoch`, clearing what earlier epochs were working on.
    pub(crate) fn open(root: PathBuf, epoch: Epoch) -> Result<Self> {
        let mut local = Self { epoch, ..Self::to_read(root) };
        create(&local.root.join("checkpoints"))?;
        create(&local.root.join("work"))?;
        for name in names(&local.root.join("work"))? {
            if let Some(other) = name.parse().ok().map(Epoch).filter(|other| *other <= epoch) {
                local.previous = local.previous.max(Some(other));
                remove(&local.root.join("work").join(name))?;
            }
        }
        create(&local.work())?;
        Ok(local)
    }

    /// The folder as it is, for one who only looks.
    pub(super) fn to_read(root: PathBuf) -> Self {
        Self { root, epoch: Epoch::default(), previous: None }
    }

    /// Whether `epoch` was the last to work on this disk.
    pub(crate) fn follows(&self, epoch: Epoch) -> bool {
        self.previous == Some(epoch)
    }

    fn work(&self) -> PathBuf {
        self.root.join("work").join(self.epoch.to_string())
    }

    pub(super) fn path(&self, name: Name) -> PathBuf {
        self.root.join("checkpoints").join(name.to_string())
    }

    /// Where the running database goes.
    pub(crate) fn live(&self) -> PathBuf {
        self.work().join("live")
    }

    /// Begins the next checkpoint, and returns where its RocksDB files go. That folder does not exist.
    pub(crate) fn begin(&self) -> Result<PathBuf> {
        let next = self.work().join("next");
        remove(&next)?;
        create(&next)?;
        Ok(next.join("db"))
    }

    /// Hashes the files in `db`, apart from the tables of `earlier`, a checkpoint of the same database.
    pub(crate) fn describe(&self, db: &Path, earlier: &[File]) -> Result<Vec<File>> {
        let describe = |name: String| {
            if let Some(known) = earlier.iter().find(|file| file.name == name && File::is_table(&name)) {
                return Ok(known.clone());
            }
            let (bytes, hash) = measure(&db.join(&name))?;
            Ok(File { name, bytes, hash, epoch: self.epoch })
        };
        if db.exists() { names(db)?.into_iter().map(describe).collect() } else { Ok(Vec::new()) }
    }

    /// Completes the checkpoint begun last, whose files must be durable already.
    pub(crate) fn publish(&self, manifest: Manifest) -> Result<Saved> {
        let (next, path) = (self.work().join("next"), self.path(manifest.name()));
        let bytes = manifest.encode()?;
        let write = || {
            let mut file = fs::File::create(next.join("manifest"))?;
            file.write_all(&bytes)?;
            file.sync_all()?;
            fs::File::open(&next)?.sync_all()
        };
        write().map_err(failed("write a manifest in", &next))?;
        // Only a damaged copy can be in the way.
        self.discard(manifest.name())?;
        let rename = || {
            fs::rename(&next, &path)?;
            fs::File::open(self.root.join("checkpoints"))?.sync_all()
        };
        rename().map_err(failed("publish", &path))?;
        Ok(Saved { manifest, db: path.join("db") })
    }

    pub(crate) fn list(&self) -> Result<Vec<Name>> {
        Ok(names(&self.root.join("checkpoints"))?.iter().filter_map(|name| Name::parse(name)).collect())
    }

    pub(super) fn manifest(&self, name: Name) -> Result<Manifest> {
        let path = self.path(name).join("manifest");
        Manifest::decode_as(name, &fs::read(&path).map_err(failed("read", &path))?, path.display())
    }

    /// A checkpoint, with every file checked.
    pub(crate) fn verified(&self, name: Name) -> Result<Saved> {
        let (manifest, db) = (self.manifest(name)?, self.path(name).join("db"));
        for file in &manifest.files {
            let path = db.join(&file.name);
            file.verify(measure(&path)?, path.display())?;
        }
        Ok(Saved { manifest, db })
    }

    /// Makes the running database a copy of `saved`, which stays as it is.
    pub(crate) fn restore(&self, saved: &Saved) -> Result<()> {
        for file in &saved.manifest.files {
            create(&self.live())?;
            let (from, to) = (saved.db.join(&file.name), self.live().join(&file.name));
            if !(File::is_table(&file.name) && fs::hard_link(&from, &to).is_ok()) {
                fs::copy(&from, &to).map_err(failed("copy", &from))?;
            }
        }
        Ok(())
    }

    /// Removes every checkpoint but `kept` and those of later epochs.
    pub(crate) fn keep_only(&self, kept: &[Name]) -> Result<()> {
        let superseded = |name: &Name| name.epoch <= self.epoch || kept.iter().all(|kept| kept.log != name.log);
        let stale = self.list()?.into_iter().filter(|name| !kept.contains(name) && superseded(name));
        stale.into_iter().try_for_each(|name| self.discard(name))
    }

    /// Removes all but `kept` and this epoch's work. A log that lost data may have left later epochs behind.
    pub(crate) fn clear_but(&self, kept: Name) -> Result<()> {
        self.list()?.into_iter().filter(|name| *name != kept).try_for_each(|name| self.discard(name))?;
        let work = self.root.join("work");
        let others = names(&work)?.into_iter().map(|name| work.join(name)).filter(|path| *path != self.work());
        others.into_iter().try_for_each(|path| remove(&path))
    }

    /// Moves a checkpoint away first, so that a kill leaves no half of one to be taken for damage.
    fn discard(&self, name: Name) -> Result<()> {
        let (path, old) = (self.path(name), self.work().join("old"));
        match fs::rename(&path, &old) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(failed("remove", &path)(error)),
            _ => remove(&old),
        }
    }
}

pub(super) fn names(folder: &Path) -> Result<Vec<String>> {
    let list = || fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect();
    let listed: io::Result<Vec<String>> = list();
    listed.map_err(failed("list", folder))
}

fn create(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).map_err(failed("make the folder", folder))
}

fn remove(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(failed("remove", folder)(error)),
        _ => Ok(()),
    }
}

/// A file's size and hash.
fn measure(path: &Path) -> Result<(u64, u128)> {
    let file = fs::File::open(path).map_err(failed("open", path))?;
    Ok(Measure::new(io::sink()).copy(file).map_err(failed("read", path))?.sum())
}
