//! Which place each file belongs to.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use stylus::Timestamp;
use stylus_formats::{Arrival, Prefix, is_start_of};

use super::{Tracked, Tracker};
use crate::follow::cursor::{Cursor, Window};
use crate::follow::names;
use crate::follow::place::{Place, Stamp};
use crate::follow::scan::{FILES, Found, Role};
use crate::transfer::origin::{Origin, unreadable};
use crate::transfer::read::head;

/// What was asked of a file cannot be told now.
pub(super) struct Later;

impl Tracker {
    pub(super) fn match_files(&mut self, since: Timestamp, is_first: bool) {
        self.match_inodes();
        for file in self.files.iter_mut().filter(|file| file.is_lost() && file.place.gone.is_none()) {
            (file.place.gone, self.has_moved) = (Some(self.now), true);
            // What was a copy may now be all that is left.
            self.passed.clear();
        }
        let held: HashSet<_> = self.files.iter().filter_map(|file| file.found).collect();
        let mut others: Vec<_> = (0..self.found.len()).filter(|at| !held.contains(at)).collect();
        others.retain(|&at| !self.passed.contains(&self.state(at)));
        others.retain(|&at| matches!(self.adopt(at), Ok(false)));
        if is_first {
            self.warn_of_losses();
        }
        // Originals first, so that a copy has one to be compared with.
        others.sort_by_key(|&at| (names::is_packed(&self.found[at].path.to_string_lossy()), Reverse(at)));
        for at in others {
            let found = &self.found[at];
            let is_wanted = found.is_matched || found.is_rotated() && found.stamp.modified >= since;
            match if is_wanted { self.is_new(at) } else { Ok(false) } {
                Ok(true) => self.add(at),
                Ok(false) => self.pass(at),
                Err(Later) => {}
            }
        }
    }

    /// Of the files that went while no follower ran. A rotation that was deleted in its turn had been read.
    fn warn_of_losses(&self) {
        let places = || self.files.iter().map(|file| &file.place);
        for Place { name, stamp, prefix, .. } in places().filter(|place| place.gone == Some(self.now)) {
            if !places().any(|other| other.name == *name && other.stamp.modified > stamp.modified) {
                tracing::warn!("the file that was {name} is gone; it was read up to line {}", prefix.lines);
            }
        }
    }

    fn state(&self, at: usize) -> (Stamp, Role, bool) {
        (self.found[at].stamp, self.found[at].role, self.is_settled(&self.found[at]))
    }

    pub(super) fn pass(&mut self, at: usize) {
        self.passed.insert(self.state(at));
    }

    fn add(&mut self, at: usize) {
        if self.files.iter().filter(|file| !file.is_lost()).count() >= FILES {
            let globs = self.target.reading.follow.join(", ");
            return self.tell(format!("{globs} has more than {FILES} files; the others wait until some are deleted"));
        }
        let Found { name, stamp, .. } = &self.found[at];
        self.files.push(Tracked::new(Place { name: name.clone(), stamp: *stamp, ..Place::default() }, Some(at)));
    }

    fn match_inodes(&mut self) {
        let mut free = HashMap::<u64, Vec<usize>>::new();
        self.found.iter().enumerate().for_each(|(at, found)| free.entry(found.stamp.inode).or_default().push(at));
        self.files.iter_mut().for_each(|file| (file.found, file.is_doubtful) = (None, false));
        // An open file is sure of its inode, and a place that has lost its file is least so.
        self.files.sort_by_key(|file| (file.cursor.is_none(), file.place.gone.is_some()));
        for index in 0..self.files.len() {
            let Some(candidates) = free.get_mut(&self.files[index].place.stamp.inode) else { continue };
            candidates.retain(|&at| self.files[index].found.is_some() || !self.claims(index, at));
        }
    }

    /// Gives the place a file that has its inode, if that is still the same file.
    fn claims(&mut self, index: usize, at: usize) -> bool {
        let (Tracked { place, cursor, retry, .. }, found) = (&self.files[index], &self.found[at]);
        let is_same = match cursor {
            Some(cursor) => Ok(cursor.window.file().metadata().is_ok_and(|file| file.dev() == found.device)),
            None if place.stamp == found.stamp => Ok(true),
            None if place.gone.is_some() => Ok(false),
            None if retry.is_some() => Err(Later),
            None => self.resume(index, at, Arrival::Followed),
        };
        // If that cannot be told, the file must not be taken for a new one.
        if matches!(is_same, Ok(false)) {
            return false;
        }
        let file = &mut self.files[index];
        (file.found, file.is_doubtful, file.place.gone) = (Some(at), is_same.is_err(), None);
        true
    }

    /// Gives the file to a place that has lost its own, if it begins with what was read there.
    fn adopt(&mut self, at: usize) -> Result<bool, Later> {
        for index in self.lost_kin(at) {
            if self.resume(index, at, Arrival::Followed)? {
                self.settle_in(index, at);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The places without a file that this one may belong to, with the furthest first.
    fn lost_kin(&self, at: usize) -> Vec<usize> {
        let is_it = |file: &Tracked| file.is_lost() && self.found[at].is_akin(&file.place.name);
        let mut lost: Vec<_> = (0..self.files.len()).filter(|&index| is_it(&self.files[index])).collect();
        lost.sort_by_key(|&index| Reverse(self.files[index].place.prefix.bytes));
        lost
    }

    fn settle_in(&mut self, index: usize, at: usize) {
        let file = &mut self.files[index];
        (file.found, file.retry, self.has_moved) = (Some(at), None, true);
        (file.place.stamp, file.place.is_read, file.place.gone) = (self.found[at].stamp, false, None);
    }

    fn is_new(&mut self, at: usize) -> Result<bool, Later> {
        // Any other may be a log of its own, which only happens to begin as another does.
        let may_be_copy = self.found[at].is_rotated() || !self.is_settled(&self.found[at]);
        Ok(!(self.found[at].is_rotated() && self.adopt_short_copy(at)? || may_be_copy && self.is_copy(at)?))
    }

    fn adopt_short_copy(&mut self, at: usize) -> Result<bool, Later> {
        let lost = self.lost_kin(at);
        if lost.is_empty() {
            return Ok(false);
        }
        let Some(mut cursor) = self.open(at, Arrival::Whole, Prefix::default())? else { return Ok(false) };
        // It may be short only because the scan came while it was being made.
        if !cursor.window.file().metadata().is_ok_and(|file| file.len() == self.found[at].stamp.bytes) {
            return Err(self.changing(at));
        }
        let mut first = None;
        loop {
            let piece = cursor.reader.read();
            first = first.or_else(|| head(&piece));
            let is_it =
                |place: &Place| first.is_none_or(|it| it == place.head) && piece.prefix.bytes < place.prefix.bytes;
            let Some(&index) = lost.iter().find(|&&index| is_it(&self.files[index].place)) else { return Ok(false) };
            if piece.end.is_some() {
                if first.is_some() {
                    self.files[index].place.prefix = piece.prefix;
                    self.settle_in(index, at);
                }
                return Ok(first.is_some());
            }
        }
    }

    fn is_copy(&mut self, at: usize) -> Result<bool, Later> {
        for index in 0..self.files.len() {
            let (file, found) = (&self.files[index], &self.found[at]);
            let is_other_name = found.is_rotated() || found.name != file.place.name;
            if !is_other_name || !found.is_akin(&file.place.name) {
                continue;
            }
            let original = match (&file.cursor, file.found) {
                (Some(cursor), _) => cursor.window.file().clone(),
                (None, Some(other)) => self.open_file(other)?,
                (None, None) => continue,
            };
            let copy = Window::new(self.open_file(at)?, u64::MAX);
            if is_start_of(copy, Window::new(original.clone(), u64::MAX)) {
                // One that is yet to be read may be truncated first.
                return match self.files[index].place.prefix.bytes {
                    0 if self.is_settled(&self.found[at]) => Err(Later),
                    0 => Err(self.changing(at)),
                    _ => Ok(true),
                };
            }
            // It may differ only because the original has just been truncated.
            let is_intact = match (&self.files[index].cursor, self.files[index].found) {
                (Some(cursor), _) => cursor.window.is_cut().is_ok_and(|is_cut| !is_cut),
                (None, other) => {
                    original.metadata().ok().map(|it| it.len()) >= other.map(|it| self.found[it].stamp.bytes)
                }
            };
            if !is_intact {
                return Err(self.changing(at));
            } else if self.files[index].is_doubtful {
                return Err(Later);
            }
        }
        Ok(false)
    }

    /// Opens a file for a place. False if it does not begin with what was read there.
    pub(super) fn resume(&mut self, index: usize, at: usize, arrival: Arrival) -> Result<bool, Later> {
        let Some(cursor) = self.open(at, arrival, self.files[index].place.prefix)? else { return Ok(false) };
        self.close_quietest();
        (self.files[index].cursor, self.files[index].active) = (Some(cursor), std::time::Instant::now());
        Ok(true)
    }

    fn open(&mut self, at: usize, arrival: Arrival, prefix: Prefix) -> Result<Option<Cursor>, Later> {
        let window = Window::new(self.open_file(at)?, self.found[at].stamp.bytes);
        let found = &self.found[at];
        let error = match Cursor::open(window, &found.name, &self.target, arrival, prefix) {
            Ok(cursor) => return Ok(cursor),
            Err(_) if found.role == Role::Beside => return Ok(None),
            // It may be half compressed.
            Err(error) if !error.is_refusal && !self.is_settled(found) => return Err(self.changing(at)),
            Err(error) => Origin::File(found.path.clone()).error(error),
        };
        self.tell(error.to_string());
        self.pass(at);
        Err(Later)
    }

    fn open_file(&mut self, at: usize) -> Result<Rc<File>, Later> {
        let Found { path, stamp, role, .. } = &self.found[at];
        match File::open(path).and_then(|file| Ok((file.metadata()?.ino(), file))) {
            Ok((inode, file)) if inode == stamp.inode => Ok(Rc::new(file)),
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                // One that is only beside the log may be none of ours.
                if *role != Role::Beside {
                    self.tell(unreadable(path, cause).to_string());
                }
                Err(Later)
            }
            // It has been renamed since the scan.
            _ => Err(self.changing(at)),
        }
    }

    /// A rotation is at work on this file, so the newer ones of its log wait too.
    fn changing(&mut self, at: usize) -> Later {
        self.order.fall_behind(&self.found[at].name);
        Later
    }
}
