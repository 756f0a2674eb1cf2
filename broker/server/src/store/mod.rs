//! The log itself. Nothing here is async, spawns a thread or reads a clock that it was not handed.
//!
//! A [`Store`] is the one writer. It makes a group of writes durable in this order:
//!
//! 1. Batches are written to their segments, past the end that readers know.
//! 2. Segments that got a large run are synced. Small runs are copied into the group's entry instead.
//! 3. The entry is appended to the write-ahead log and synced. This is the moment of commit.
//! 4. The changes are applied to the readers' [`View`], and only then answered.

mod buffers;
mod catalog;
mod decide;
mod files;
mod group;
mod index;
mod recent;
mod recovery;
mod retention;
mod segment;
mod view;
mod wal;

use std::collections::BTreeSet;
use std::sync::Arc;

use stylus_client::clock::Clock;
use stylus_client::message::Response;
use stylus_client::protocol::{Commit, PartitionId, Reader, Report, StreamConfig};
use stylus_client::{LogId, Timestamp};

pub use self::view::{Read, View};

use self::catalog::Catalog;
use self::files::Files;
use self::group::{Group, Header};
use self::recovery::Recovered;
use self::wal::Wal;
use crate::disk::Disk;
use crate::{Error, Options, limits};

/// A request that may change the log.
#[derive(Clone, Debug)]
pub enum Write {
    /// Makes a stream or sets its retention.
    Create(StreamConfig),
    /// Takes a journal under a new epoch.
    Claim {
        /// The journal.
        journal: PartitionId,
        /// The same as the newest claim's only in a repeat of it.
        token: u64,
    },
    /// Appends batches.
    Commit(Commit),
    /// Adds or replaces a reader.
    Register(Reader),
    /// Records a reader's checkpoints.
    Report(Report),
    /// Removes a reader.
    Forget(PartitionId),
}

/// The answer to one [`Write`].
pub type Outcome = Result<Response, stylus_client::Error>;

/// The writer of a log. Dropping it is as safe as a crash.
pub struct Store {
    /// Runs ahead of the view's while a group is being written.
    catalog: Catalog,
    view: Arc<View>,
    files: Arc<Files>,
    wal: Wal,
    clock: Arc<dyn Clock>,
    options: Options,
    /// Segments with bytes that only the write-ahead log keeps safe.
    unsynced: BTreeSet<String>,
    /// Whether a segment may have been made since the folder was synced.
    has_unsynced_names: bool,
    /// Once set, nothing is written again: after a failed fsync, only recovery can tell what the disk holds.
    failure: Option<Error>,
}

impl Store {
    /// Recovers the log on `disk`, or begins one.
    pub fn open(disk: Arc<dyn Disk>, clock: Arc<dyn Clock>, options: Options) -> Result<Self, Error> {
        let files = Arc::new(Files::new(disk));
        let new_log = options.log_id.unwrap_or_else(|| LogId(fastrand::u64(..)));
        let Recovered { catalog, wal, unsynced } = recovery::recover(&files, new_log)?;
        let view = Arc::new(View::new(catalog.clone(), files.clone(), clock.clone()));
        let has_unsynced_names = !unsynced.is_empty();
        Ok(Self { catalog, view, files, wal, clock, options, unsynced, has_unsynced_names, failure: None })
    }

    /// The durable part of the log, for any number of threads to read.
    pub fn view(&self) -> &Arc<View> {
        &self.view
    }

    /// Judges the writes in order, makes them durable together, and returns an outcome for each.
    /// After an error, the whole group or none of it will be found by the next [`Store::open`].
    pub fn write(&mut self, writes: Vec<Write>) -> Result<Vec<Outcome>, Error> {
        self.unless_failed(|store| {
            let now = store.clock.now();
            let mut group = Group::default();
            let outcomes = writes.into_iter().map(|write| store.stage(&mut group, write, now)).collect();
            store.persist(group)?;
            Ok(outcomes)
        })
    }

    /// Applies retention.
    pub fn trim(&mut self) -> Result<(), Error> {
        self.unless_failed(|store| {
            let mut group = Group::default();
            for trim in retention::trims(&store.catalog, store.clock.now()) {
                group.change(&mut store.catalog, trim);
            }
            store.persist(group)
        })
    }

    /// Leaves nothing for the next start to replay, and lets go of the disk.
    pub fn close(mut self) -> Result<(), Error> {
        let result = self.unless_failed(|store| if store.wal.groups() > 0 { store.roll() } else { Ok(()) });
        self.files.close();
        result
    }

    fn unless_failed<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        work(self).inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn stage(&mut self, group: &mut Group, write: Write, now: Timestamp) -> Outcome {
        let decision = decide::decide(&self.catalog, write, now)?;
        for append in decision.appends {
            group.append(&mut self.catalog, append, self.options.segment_bytes, now)?;
        }
        if let Some(change) = decision.change {
            group.change(&mut self.catalog, change);
        }
        Ok(decision.answer)
    }

    fn persist(&mut self, Group { changes, runs, doomed }: Group) -> Result<(), Error> {
        if changes.is_empty() {
            return Ok(());
        }
        let (mut copies, mut body, mut copied_bytes, mut direct) = (Vec::new(), Vec::new(), 0, Vec::new());
        for run in runs.values() {
            let place = &run.place;
            let is_new = place.position == 0;
            self.has_unsynced_names |= is_new;
            let file =
                if is_new { self.files.create_segment(&place.file)? } else { self.files.segment(&place.file)? };
            file.write(place.position, &run.parts().collect::<Vec<_>>())?;
            if place.bytes < self.options.direct_bytes && copied_bytes + place.bytes <= limits::GROUP_COPY_BYTES {
                copied_bytes += place.bytes;
                copies.push(place.clone());
                body.extend(run.parts());
                self.unsynced.insert(place.file.clone());
            } else {
                direct.push(&place.file);
            }
        }
        for name in &direct {
            self.files.segment(name)?.sync()?;
            self.unsynced.remove(*name);
        }
        if !direct.is_empty() && std::mem::take(&mut self.has_unsynced_names) {
            self.files.sync_names()?;
        }

        let header = Header { changes, copies };
        self.wal.append(&header, &body)?;
        self.view.publish(&header.changes, &doomed);
        for name in &doomed {
            self.unsynced.remove(name);
            self.files.remove(name)?;
        }
        if self.wal.group_bytes() >= self.options.wal_bytes || self.wal.groups() >= limits::WAL_GROUPS {
            self.roll()?;
        }
        Ok(())
    }

    /// Makes all that the write-ahead log protects durable in its own place, deletions too, and begins another.
    fn roll(&mut self) -> Result<(), Error> {
        for name in std::mem::take(&mut self.unsynced) {
            self.files.segment(&name)?.sync()?;
        }
        self.files.sync_names()?;
        self.has_unsynced_names = false;
        self.wal = Wal::create(&self.files, &self.catalog)?;
        Ok(())
    }
}
