//! The log itself. Nothing here is async, spawns a thread or reads a clock that it was not handed.
//!
//! A [`Store`] is the one writer. It makes a group of writes durable in this order:
//!
//! 1. Batches are written to their segments, past the end that readers know.
//! 2. Segments that got a large run are synced. Small runs are copied into the group's entry instead.
//! 3. The entry is appended to the write-ahead log and synced. This is the moment of commit.
//! 4. The changes are applied to the readers' [`View`], and only then answered.
//!
//! A write that finds the disk full comes before that moment, so its group is taken back and the store goes on.

mod admin;
mod bookmarks;
mod buffers;
mod catalog;
mod decide;
mod files;
mod group;
mod head;
mod index;
mod names;
mod recent;
mod recovery;
mod refusal;
mod replay;
mod reserve;
mod retention;
pub mod salvage;
mod segment;
mod senders;
mod view;
mod wal;

use std::collections::BTreeSet;
use std::sync::Arc;

use stylus_client::clock::Clock;
use stylus_client::message::Response;
use stylus_client::protocol::{Append, Commit, PartitionId, Reader, Report, StreamConfig};
use stylus_client::{LogId, Timestamp};

pub use self::admin::Admin;
pub use self::bookmarks::{Bookmark, Bookmarks, Moves};
pub use self::refusal::{Refusal, Rule};
pub use self::view::{Read, Summary, View};

use self::catalog::{Catalog, Change};
use self::files::Files;
use self::group::{Group, Header, Run, Runs};
use self::recovery::Recovered;
use self::reserve::Reserve;
use self::wal::Wal;
use crate::disk::Disk;
use crate::{Error, Options, limits};

/// A request that may change the log.
#[derive(Clone, Debug)]
pub enum Write {
    /// Makes a stream or sets its retention.
    Create(StreamConfig),
    /// Adds partitions to a stream, unless it has this many.
    Grow(StreamConfig),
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
    /// Appends one batch from outside, and answers with its offset. If its header names a sender, it is safe to repeat.
    Append(Append),
    /// Makes, changes or deletes the stream of this name, for an outside client.
    Admin(String, Admin),
    /// Moves a consumer group's bookmarks.
    Bookmark(Moves),
    /// Removes all of a consumer group's bookmarks, and answers whether it had any.
    Ungroup(String),
}

impl Write {
    pub(crate) fn appends(&self) -> &[Append] {
        match self {
            Self::Commit(commit) => &commit.appends,
            Self::Append(append) => std::slice::from_ref(append),
            _ => &[],
        }
    }

    /// The reserve is kept for what makes room, and for what a node needs in order to start.
    fn may_spend_reserve(&self) -> bool {
        !matches!(
            self,
            Self::Commit(_) | Self::Append(_) | Self::Bookmark(_) | Self::Admin(_, Admin::Add { .. } | Admin::Grow(_))
        )
    }
}

/// The answer to one [`Write`].
pub type Outcome = Result<Response, Refusal>;

/// The writer of a log. Dropping it is as safe as a crash.
pub struct Store {
    /// Runs ahead of the view's while a group is being written.
    catalog: Catalog,
    view: Arc<View>,
    files: Arc<Files>,
    wal: Wal,
    /// The one that it replaced, until that is taken or the next work begins.
    old_wal: Option<Wal>,
    reserve: Reserve,
    /// Whether the last records found no room. It only keeps the messages few.
    is_full: bool,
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
        let mut reserve = Reserve::new(options.reserve_bytes);
        let Recovered { catalog, wal, unsynced } = loop {
            match recovery::recover(&files, new_log) {
                Err(Error::Full { .. }) if reserve.spend(&files)? => {}
                recovered => break recovered?,
            }
        };
        let view = Arc::new(View::new(catalog.clone(), files.clone(), clock.clone()));
        let has_unsynced_names = !unsynced.is_empty();
        let (old_wal, is_full, failure) = (None, false, None);
        Ok(Self {
            catalog,
            view,
            files,
            wal,
            old_wal,
            reserve,
            is_full,
            clock,
            options,
            unsynced,
            has_unsynced_names,
            failure,
        })
    }

    /// The durable part of the log, for any number of threads to read.
    pub fn view(&self) -> &Arc<View> {
        &self.view
    }

    /// Judges the writes in order, makes them durable together, and returns an outcome for each.
    /// After an error, the whole group or none of it will be found by the next [`Store::open`].
    /// A full disk is no such error: it is the outcome of each write that did not fit.
    pub fn write(&mut self, writes: Vec<Write>) -> Result<Vec<Outcome>, Error> {
        self.unless_failed(|store| match store.write_group(writes.iter().cloned()) {
            Err(Error::Full { .. }) => writes.into_iter().map(|write| store.write_alone(write)).collect(),
            outcomes => outcomes,
        })
    }

    /// A file that has just lost its name. Dropping it frees its space, which can take far longer than a commit.
    pub(crate) fn take_litter(&mut self) -> Option<impl Send + use<>> {
        self.old_wal.take()
    }

    /// Applies retention, and makes the mark durable if no group has since.
    pub fn trim(&mut self) -> Result<(), Error> {
        self.unless_failed(|store| {
            loop {
                let mut group = Group::default();
                for trim in retention::trims(&store.catalog, store.clock.now()) {
                    group.change(&mut store.catalog, trim);
                }
                match store.persist(group) {
                    Err(Error::Full { .. }) if store.reserve.spend(&store.files)? => {}
                    Err(error @ Error::Full { .. }) => break tracing::warn!("retention cannot work: {error}"),
                    done => break done?,
                }
            }
            store.wal.settle()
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
        self.old_wal = None;
        work(self).inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn write_group(&mut self, writes: impl IntoIterator<Item = Write>) -> Result<Vec<Outcome>, Error> {
        let now = self.clock.now();
        let mut group = Group::default();
        let outcomes = writes.into_iter().map(|write| self.stage(&mut group, write, now)).collect();
        self.persist(group)?;
        Ok(outcomes)
    }

    /// On a full disk, a repeat is still acknowledged, and some writes may spend the reserve.
    fn write_alone(&mut self, write: Write) -> Result<Outcome, Error> {
        loop {
            match self.write_group([write.clone()]) {
                Err(Error::Full { .. }) if write.may_spend_reserve() && self.reserve.spend(&self.files)? => {}
                Err(error @ Error::Full { .. }) => {
                    if !std::mem::replace(&mut self.is_full, true) {
                        tracing::error!("{error}");
                    }
                    return Ok(Err(Refusal::Other(error.into())));
                }
                outcomes => return Ok(outcomes?.remove(0)),
            }
        }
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
        let committed = self.commit(changes, &runs);
        if let Err(Error::Full { .. }) = committed {
            self.take_back(&runs)?;
        }
        let Header { changes, copies } = committed?;
        self.unsynced.extend(copies.into_iter().map(|place| place.file));
        self.view.publish(&changes, &doomed);
        if !runs.is_empty() && std::mem::take(&mut self.is_full) {
            tracing::info!("the disk has room for records again");
        }
        for name in &doomed {
            self.unsynced.remove(name);
            self.files.remove(name)?;
        }
        if self.wal.group_bytes() >= self.options.wal_bytes || self.wal.groups() >= limits::WAL_GROUPS {
            self.roll()?;
        }
        Ok(())
    }

    /// Returns the entry that made the group durable.
    fn commit(&mut self, changes: Vec<Change>, runs: &Runs) -> Result<Header, Error> {
        if !runs.is_empty() {
            self.reserve.fill(&self.files)?;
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
                if place.position % limits::WRITE_BEHIND_BYTES + place.bytes >= limits::WRITE_BEHIND_BYTES {
                    file.start_sync();
                }
            } else {
                // The disk takes this run while the next is copied.
                file.start_sync();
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
        Ok(header)
    }

    /// Forgets a group that did not fit, and frees the space that parts of it took.
    fn take_back(&mut self, runs: &Runs) -> Result<(), Error> {
        self.catalog = self.view.catalog();
        runs.values().try_for_each(|Run { place, .. }| match place.position {
            0 => self.files.remove(&place.file),
            size => self.files.segment(&place.file)?.truncate(size),
        })
    }

    /// Makes all that the write-ahead log protects durable in its own place, deletions too, and begins another.
    fn roll(&mut self) -> Result<(), Error> {
        for name in &self.unsynced {
            self.files.segment(name)?.start_sync();
        }
        for name in std::mem::take(&mut self.unsynced) {
            self.files.segment(&name)?.sync()?;
        }
        self.files.sync_names()?;
        self.has_unsynced_names = false;
        match Wal::create(&self.files, &self.catalog) {
            // The old one still holds everything, and the next group tries again.
            Err(Error::Full { .. }) => {}
            wal => self.old_wal = Some(std::mem::replace(&mut self.wal, wal?)),
        }
        Ok(())
    }
}
