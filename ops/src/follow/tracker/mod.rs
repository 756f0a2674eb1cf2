//! Each look at the files first matches them with the places that are known, and then reads them, oldest first.
//!
//! | A file that | Is |
//! | --- | --- |
//! | has a place's inode, and begins with what was read there | that place's |
//! | is named like a place that has lost its file, and begins with what was read there | that place's: moved, copied or compressed |
//! | is a rotation, and has that place's first record but less than was read | that place's: lines came between the copy and the truncation |
//! | is a rotation, and all of it is the start of a place's file | a copy, left alone while that file lasts |
//! | is matched by a glob, or is a rotation written since following began | new |

mod matching;
mod order;
mod reading;

use std::collections::{BTreeSet, HashSet};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use order::Order;
use stylus::Timestamp;
use stylus_client::clock::{Clock, SystemClock};
use stylus_formats::Target;

use super::cursor::Cursor;
use super::feed::Feed;
use super::place::{Place, Stamp};
use super::scan::{FILES, Found, Role, Scanner};

/// Any others are opened when they change, and read from their start to find the place.
const OPEN_FILES: usize = 128;
/// A rotated file that has not changed for this long is taken to be complete.
const SETTLED: Duration = Duration::from_secs(5);
/// A file that was moved out of sight stays open until it has been quiet for this long.
const LINGER: Duration = Duration::from_secs(60);
/// A place is kept for this long after its file has gone, in case a disk was only away.
const REMEMBERED: Duration = Duration::from_secs(86_400);

pub(super) struct Tracker {
    scanner: Scanner,
    target: Target,
    /// It stops at the present ends, so no file is given time to settle.
    is_once: bool,
    now: Timestamp,
    found: Vec<Found>,
    files: Vec<Tracked>,
    /// Files that had nothing to read, with whether they were settled. Any change has them looked at again.
    passed: HashSet<(Stamp, Role, bool)>,
    order: Order,
    /// Places differ from those last committed.
    has_moved: bool,
    /// What the user has been told, so that it is not said at every look.
    told: BTreeSet<String>,
    has_faults: bool,
}

struct Tracked {
    place: Place,
    /// Which of the found files holds it.
    found: Option<usize>,
    /// That file has its inode, but could not be checked.
    is_doubtful: bool,
    cursor: Option<Cursor>,
    /// When it last had something to read.
    active: Instant,
    /// It stopped at a fault, and is tried again after this time.
    retry: Option<Instant>,
}

impl Tracked {
    fn new(place: Place, found: Option<usize>) -> Self {
        Self { place, found, is_doubtful: false, cursor: None, active: Instant::now(), retry: None }
    }

    fn is_lost(&self) -> bool {
        self.found.is_none() && self.cursor.is_none()
    }
}

impl Tracker {
    pub(super) fn new(scanner: Scanner, target: Target, places: Vec<Place>, is_once: bool) -> Self {
        Self {
            scanner,
            target,
            is_once,
            now: Timestamp::MIN,
            found: Vec::new(),
            files: places.into_iter().map(|place| Tracked::new(place, None)).collect(),
            passed: HashSet::new(),
            order: Order::default(),
            has_moved: false,
            told: BTreeSet::new(),
            has_faults: false,
        }
    }

    pub(super) fn has_faults(&self) -> bool {
        self.has_faults
    }

    /// Reads every file to its present end, and commits.
    pub(super) fn look(&mut self, feed: &mut Feed) -> anyhow::Result<()> {
        self.order.next_look();
        // Before the scan, which is then sure to see the copy that was made first.
        for file in &mut self.files {
            file.cursor.take_if(|cursor| cursor.window.is_cut().unwrap_or(true));
        }
        let (mut faults, is_first) = (Vec::new(), self.now == Timestamp::MIN);
        self.found = self.scanner.scan(self.files.iter().map(|file| &file.place), &mut faults);
        self.now = SystemClock.now();
        faults.into_iter().for_each(|fault| self.tell(fault));
        if is_first && self.found.is_empty() {
            tracing::warn!("no file matches {} yet", self.target.reading.follow.join(", "));
        }
        self.match_files(feed.since, is_first);
        // A file that has been begun is older than the others of its log, whatever it is now called.
        self.files.sort_by_key(|file| (file.place.prefix.bytes == 0, file.found));
        for index in 0..self.files.len() {
            self.read(index, feed)?;
        }
        self.tidy();
        if self.has_moved { self.commit(feed) } else { Ok(()) }
    }

    fn commit(&mut self, feed: &mut Feed) -> anyhow::Result<()> {
        self.has_moved = false;
        feed.commit(self.files.iter().filter(|file| file.place.prefix.bytes > 0).map(|it| it.place.clone()).collect())
    }

    /// Whether no more is likely to be written to `found`.
    fn is_settled(&self, found: &Found) -> bool {
        self.is_once || self.now.since(found.stamp.modified) >= SETTLED
    }

    /// Closes the files that are done with, and forgets the places that are.
    fn tidy(&mut self) {
        let is_deleted = |cursor: &Cursor| !cursor.window.file().metadata().is_ok_and(|file| file.nlink() > 0);
        for file in self.files.iter_mut().filter(|file| file.found.is_none()) {
            let is_quiet = file.active.elapsed() > LINGER;
            file.cursor.take_if(|cursor| is_quiet || is_deleted(cursor));
        }
        let (now, mut room) = (self.now, FILES);
        self.files.sort_by_key(|file| std::cmp::Reverse(file.place.gone));
        self.files.retain(|file| match file.place.gone {
            _ if file.place.prefix.bytes == 0 => false,
            Some(gone) if now.since(gone) > REMEMBERED || room == 0 => false,
            gone => {
                room -= usize::from(gone.is_some());
                true
            }
        });
        let present: HashSet<_> = self.found.iter().map(|found| found.stamp).collect();
        self.passed.retain(|(stamp, ..)| present.contains(stamp));
    }

    /// Makes room to open a file.
    fn close_quietest(&mut self) {
        let open: Vec<_> = self.files.iter_mut().filter(|file| file.cursor.is_some()).collect();
        if open.len() >= OPEN_FILES
            && let Some(quietest) = open.into_iter().min_by_key(|file| file.active)
        {
            quietest.cursor = None;
        }
    }

    /// Tells of something that cannot be read, once.
    fn tell(&mut self, fault: String) {
        self.has_faults = true;
        if self.told.len() >= FILES {
            self.told.clear();
        }
        if !self.told.contains(&fault) {
            tracing::error!("{fault}");
            self.told.insert(fault);
        }
    }
}
