//! A shard's state: a bounded write-back cache over RocksDB.
//!
//! A read looks in up to three layers: the writes since the last checkpoint, those that a checkpoint
//! is saving in the background, and the database. The live database may hold later steps than any
//! checkpoint, because a full cache spills into it, so recovery never opens it.
//!
//! Remote state has a cache of its own, in `hosted`, over a [`server`].

mod database;
mod hosted;
mod merge;
mod scan;
pub mod server;
mod session;
mod transfer;
mod writes;

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use database::Database;
use hosted::Hosted;
pub(crate) use hosted::Unsent;
pub use merge::Fold;
pub use scan::{Pair, Scan};
pub(crate) use session::Session;
use writes::{Write, Writes};

use crate::budget::Budget;
use crate::key_group::KeyGroup;
use crate::{Error, Result};

/// Whose an entry is. It is the first byte of the key in RocksDB.
#[derive(Clone, Copy, Debug)]
pub enum Scope {
    /// A key group's, wherever that goes.
    Group(KeyGroup),
    /// This shard's own.
    Shard,
}

/// The keyed state of one shard.
pub struct State {
    database: Arc<Database>,
    writes: Writes,
    limit_bytes: usize,
    /// The writes that a [`Snapshot`] holds, and word of whether they reached the database.
    saving: Option<(Arc<Writes>, mpsc::Receiver<()>)>,
    settles: bool,
    /// If the state is on a server, this does all the work and the rest stays empty.
    hosted: Option<Box<Hosted>>,
}

/// The state at one step, to be saved while later steps run.
pub(crate) struct Snapshot {
    database: Arc<Database>,
    writes: Arc<Writes>,
    saved: mpsc::Sender<()>,
    settles: bool,
    /// All there is to it, if the state is on a server.
    pub(crate) unsent: Option<Arc<Unsent>>,
}

impl State {
    /// State over the database in `folder`, which is made on the first write if it does not exist.
    pub fn open(folder: PathBuf, budget: Budget) -> Result<Self> {
        let database = Arc::new(Database::open(folder, budget)?);
        let limit_bytes = budget.cache_bytes();
        Ok(Self { database, writes: Writes::default(), limit_bytes, saving: None, settles: false, hosted: None })
    }

    /// Makes each checkpoint wait for RocksDB's own threads, whose timing otherwise decides which files it has.
    pub(crate) fn settling(self, settles: bool) -> Self {
        Self { settles, ..self }
    }

    /// The value under `key`.
    pub fn get(&self, scope: Scope, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let key = scope.key(key);
        if let Some(hosted) = &self.hosted {
            return Ok(hosted.get_many(&[key])?.pop().flatten());
        }
        match self.cached(&key) {
            Some(write) => Ok(write.value().map(Vec::from)),
            None => self.database.get(&key),
        }
    }

    /// The value under each key. It is faster than a [`get`](Self::get) for each, the more so the closer they lie.
    pub fn get_many<'a>(&self, keys: impl IntoIterator<Item = (Scope, &'a [u8])>) -> Result<Vec<Option<Vec<u8>>>> {
        if let Some(hosted) = &self.hosted {
            return hosted.get_many(&keys.into_iter().map(|(scope, key)| scope.key(key)).collect::<Vec<_>>());
        }
        let (mut values, mut missing) = (Vec::new(), Vec::new());
        for (index, (scope, key)) in keys.into_iter().enumerate() {
            let key = scope.key(key);
            let cached = self.cached(&key);
            values.push(cached.and_then(Write::value).map(Vec::from));
            missing.extend(cached.is_none().then_some((key, index)));
        }
        missing.sort_unstable();
        self.database.get_sorted(&missing, |&index, value| values[index] = Some(value.to_vec()))?;
        Ok(values)
    }

    fn cached(&self, key: &[u8]) -> Option<&Write> {
        self.writes.get(key).or_else(|| self.saving.as_ref()?.0.get(key))
    }

    /// Sets the value under `key`.
    pub fn put(&mut self, scope: Scope, key: &[u8], value: Vec<u8>) -> Result<()> {
        self.write(&scope.key(key), Some(&value))
    }

    /// Removes the value under `key`.
    pub fn delete(&mut self, scope: Scope, key: &[u8]) -> Result<()> {
        self.write(&scope.key(key), None)
    }

    fn write(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        if let Some(hosted) = &mut self.hosted {
            return hosted.write(key, value);
        }
        self.writes.insert(key, value);
        if self.writes.memory_bytes() > self.limit_bytes {
            self.wait_for_snapshot()?;
            self.database.write(&std::mem::take(&mut self.writes))?;
        }
        Ok(())
    }

    /// Freezes the writes so far. Nothing else reaches the database until the snapshot is saved.
    pub(crate) fn snapshot(&mut self) -> Result<Snapshot> {
        self.wait_for_snapshot()?;
        let writes = Arc::new(std::mem::take(&mut self.writes));
        let (saved, heard) = mpsc::channel();
        let unsent = self.hosted.as_mut().map(|hosted| hosted.snapshot().map(Arc::new)).transpose()?;
        self.saving = unsent.is_none().then(|| (writes.clone(), heard));
        Ok(Snapshot { database: self.database.clone(), writes, saved, settles: self.settles, unsent })
    }

    fn wait_for_snapshot(&mut self) -> Result<()> {
        match self.saving.take().map(|(_, heard)| heard.recv()) {
            Some(Err(_)) => Err(unsaved()),
            _ => Ok(()),
        }
    }
}

fn unsaved() -> Error {
    Error::Failed("the last checkpoint could not be written".into())
}

impl Snapshot {
    /// Writes a RocksDB checkpoint to the new folder `to`, unless there has never been any state.
    pub(crate) fn save(self, to: &Path) -> Result<()> {
        if self.unsent.is_some() {
            return Err(Error::Refused("this needs a checkpoint on disk, and the node has a remote `state`".into()));
        }
        self.database.write(&self.writes)?;
        if self.settles {
            self.database.settle()?;
        }
        self.database.checkpoint(to)?;
        // The state may have been dropped meanwhile, and then nobody needs to hear.
        let _ = self.saved.send(());
        Ok(())
    }
}

impl Scope {
    fn key(self, key: &[u8]) -> Vec<u8> {
        let first = match self {
            Self::Group(group) => group.index() as u8,
            Self::Shard => u8::MAX,
        };
        [&[first], key].concat()
    }
}
