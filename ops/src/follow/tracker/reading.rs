//! Reading a tracked file to its present end.

use std::time::{Duration, Instant};

use stylus_formats::{Arrival, End};

use super::Tracker;
use super::matching::Later;
use crate::follow::feed::Feed;
use crate::follow::place::Stamp;
use crate::follow::scan::Role;
use crate::transfer::load::tell;
use crate::transfer::origin::Origin;
use crate::transfer::read::head;

/// Each try reads a file from its start.
const RETRY: Duration = Duration::from_secs(10);

impl Tracker {
    pub(super) fn read(&mut self, index: usize, feed: &mut Feed) -> anyhow::Result<()> {
        let file = &mut self.files[index];
        file.retry.take_if(|time| *time <= Instant::now());
        let found = file.found.map(|at| &self.found[at]);
        match found {
            Some(found) if found.role != Role::Beside => {
                file.place.globs = self.scanner.globs();
                file.place.name.clone_from(&found.name);
            }
            // The stream has ceased to follow it.
            Some(found) if found.name == file.place.name && file.place.globs != self.scanner.globs() => return Ok(()),
            _ => {}
        }
        let stamp = match (found, &file.cursor) {
            _ if file.retry.is_some() => return Ok(()),
            (Some(found), _) => found.stamp,
            (None, Some(cursor)) => cursor.window.file().metadata().map_or(file.place.stamp, |it| Stamp::from(&it)),
            (None, None) => return Ok(()),
        };
        if (stamp != file.place.stamp || !file.place.is_read) && !self.read_lines(index, stamp, feed)? {
            return Ok(());
        }
        let (file, at) = (&self.files[index], self.files[index].found);
        let Some((at, found)) = at.map(|at| (at, &self.found[at])).filter(|_| !file.place.is_read) else {
            return Ok(());
        };
        // What remains has no line end.
        if found.role != Role::Current && self.is_settled(found) {
            if matches!(self.resume(index, at, Arrival::Whole), Ok(true)) {
                self.pump(index, stamp, feed)?;
                self.files[index].place.is_read = self.files[index].retry.is_none();
            }
            self.files[index].cursor = None;
        } else if self.is_once {
            let (path, line) = (found.path.display(), file.place.prefix.lines + 1);
            tracing::warn!("{path}:{line}: the last line may be half written, and is left for a later run");
        }
        if self.files[index].place.prefix.bytes == 0 {
            self.pass(at);
        }
        Ok(())
    }

    /// Reads the whole lines up to the end in `stamp`. False if that was not reached.
    fn read_lines(&mut self, index: usize, stamp: Stamp, feed: &mut Feed) -> anyhow::Result<bool> {
        if self.files[index].cursor.is_none() {
            let Some(at) = self.files[index].found else { return Ok(false) };
            match self.resume(index, at, Arrival::Followed) {
                Ok(true) => {}
                Ok(false) => {
                    self.order.fall_behind(&self.files[index].place.name);
                    return Ok(false);
                }
                Err(Later) => return Ok(false),
            }
        }
        let is_new = self.files[index].place.prefix.bytes == 0 && stamp.bytes > 0;
        let must_wait = is_new && self.files[index].found.is_some_and(|at| !self.may_begin(at));
        let is_at_end = !must_wait && self.pump(index, stamp, feed)?;
        let file = &mut self.files[index];
        if !is_at_end {
            // It was truncated; or it is packed, and its decoder does not go on after an end.
            file.cursor = None;
            if file.retry.is_none() {
                self.order.fall_behind(&file.place.name);
            }
        }
        Ok(is_at_end)
    }

    /// Feeds all that the cursor gives. True if that took it to the end in `stamp`.
    fn pump(&mut self, index: usize, stamp: Stamp, feed: &mut Feed) -> anyhow::Result<bool> {
        let Some(mut cursor) = self.files[index].cursor.take() else { return Ok(false) };
        let found = self.files[index].found.map(|at| &self.found[at]);
        let is_settled = found.is_none_or(|found| self.is_settled(found));
        let origin = Origin::File(found.map_or_else(|| (&self.files[index].place.name).into(), |it| it.path.clone()));
        cursor.window.extend_to(stamp.bytes);
        let end = loop {
            let (piece, file) = (cursor.reader.read(), &mut self.files[index]);
            // Until there is a record, the format may have been told wrongly, so no place is kept.
            if let Some(head) = if file.place.prefix.bytes > 0 { Some(file.place.head) } else { head(&piece) }
                && piece.prefix != file.place.prefix
            {
                (file.place.head, file.place.prefix, file.place.is_read) = (head, piece.prefix, false);
                (file.active, self.has_moved) = (Instant::now(), true);
            }
            feed.push(&piece);
            piece.notes.iter().for_each(|note| tell(&origin, note));
            self.has_faults |= piece.notes.iter().any(|note| note.is_left_out);
            if feed.is_full() {
                self.commit(feed)?;
            }
            if let Some(end) = piece.end {
                break end;
            }
        };
        if let End::Stopped(error) = end {
            // Compressed data that is still being written is cut short.
            if error.is_refusal || is_settled {
                self.files[index].retry = Some(Instant::now() + RETRY);
                self.tell(origin.error(error).to_string());
                self.files[index].found.into_iter().for_each(|at| self.pass(at));
            }
            return Ok(false);
        }
        let (is_at_end, file) = (cursor.window.is_at_end(), &mut self.files[index]);
        if is_at_end {
            (file.place.stamp, file.place.is_read) = (stamp, cursor.reader.seen() == file.place.prefix.bytes);
        }
        file.cursor = Some(cursor);
        Ok(is_at_end)
    }
}
