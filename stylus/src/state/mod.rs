//! A shard's state: a bounded write-back cache over RocksDB.
//!
//! A read looks in up to three layers: the writes since the last checkpoint, those that a checkpoint
//! is saving in the background, and the database. The live database may hold later steps than any
//! checkpoint, because a full cache spills into it, so recovery never opens it.

mod database;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use database::Database;

use crate::budget::Budget;
use crate::key_group::KeyGroup;
use crate::{Error, Result};

/// What the cache spends on an entry, beside its key and value.
const ENTRY_BYTES: usize = 96;

/// Writes by key; `None` deletes.
type Writes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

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
    writes_bytes: usize,
    limit_bytes: usize,
    /// The writes that a [`Snapshot`] holds, and word of whether they reached the database.
    saving: Option<(Arc<Writes>, mpsc::Receiver<()>)>,
    settles: bool,
}

/// The state at one step, to be saved while later steps run.
pub(crate) struct Snapshot {
    database: Arc<Database>,
    writes: Arc<Writes>,
    saved: mpsc::Sender<()>,
    settles: bool,
}

impl State {
    /// State over the database in `folder`, which is made on the first write if it does not exist.
    pub fn open(folder: PathBuf, budget: Budget) -> Result<Self> {
        let database = Arc::new(Database::open(folder, budget)?);
        let limit_bytes = budget.cache_bytes();
        Ok(Self { database, writes: Writes::new(), writes_bytes: 0, limit_bytes, saving: None, settles: false })
    }

    /// Makes each checkpoint wait for RocksDB's own threads, whose timing otherwise decides which files it has.
    pub(crate) fn settling(self, settles: bool) -> Self {
        Self { settles, ..self }
    }

    /// The value under `key`.
    pub fn get(&self, scope: Scope, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let key = scope.key(key);
        match self.writes.get(&key).or_else(|| self.saving.as_ref()?.0.get(&key)) {
            Some(written) => Ok(written.clone()),
            None => self.database.get(&key),
        }
    }

    /// Sets the value under `key`.
    pub fn put(&mut self, scope: Scope, key: &[u8], value: Vec<u8>) -> Result<()> {
        self.write(scope.key(key), Some(value))
    }

    /// Removes the value under `key`.
    pub fn delete(&mut self, scope: Scope, key: &[u8]) -> Result<()> {
        self.write(scope.key(key), None)
    }

    fn write(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) -> Result<()> {
        let key_bytes = key.len();
        let cost = |value: &Option<Vec<u8>>| ENTRY_BYTES + key_bytes + value.as_ref().map_or(0, Vec::capacity);
        self.writes_bytes += cost(&value);
        self.writes_bytes -= self.writes.insert(key, value).as_ref().map_or(0, cost);
        if self.writes_bytes > self.limit_bytes {
            self.wait_for_snapshot()?;
            let writes = self.take_writes();
            self.database.write(&writes)?;
        }
        Ok(())
    }

    /// Freezes the writes so far. Nothing else reaches the database until the snapshot is saved.
    pub(crate) fn snapshot(&mut self) -> Result<Snapshot> {
        self.wait_for_snapshot()?;
        let writes = Arc::new(self.take_writes());
        let (saved, heard) = mpsc::channel();
        self.saving = Some((writes.clone(), heard));
        Ok(Snapshot { database: self.database.clone(), writes, saved, settles: self.settles })
    }

    fn take_writes(&mut self) -> Writes {
        self.writes_bytes = 0;
        std::mem::take(&mut self.writes)
    }

    fn wait_for_snapshot(&mut self) -> Result<()> {
        match self.saving.take().map(|(_, heard)| heard.recv()) {
            Some(Err(_)) => Err(Error::Failed("the last checkpoint could not be written".into())),
            _ => Ok(()),
        }
    }
}

impl Snapshot {
    /// Writes a RocksDB checkpoint to the new folder `to`, unless there has never been any state.
    pub(crate) fn save(self, to: &Path) -> Result<()> {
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
