//! Bytes into the units of a syntax, such as lines or rows, keeping count of how far the whole ones reach.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::Error;
use crate::limits::RECORD_BYTES;
use crate::piece::Sink;
use crate::survey::Survey;
use crate::syntax::{Ending, Syntax};

/// Room for a record, a byte-order mark, a line end, and one byte too many.
const KEPT_BYTES: usize = RECORD_BYTES + 6;

/// The start of an input, up to the end of a record. It is counted after compression and UTF-16 are undone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prefix {
    /// Its length.
    pub bytes: u64,
    /// The lines that end in it.
    pub lines: u64,
    /// Of its bytes.
    pub hash: u64,
}

pub(crate) struct Units {
    syntax: Box<dyn Syntax>,
    pub(crate) survey: Survey,
    pub(crate) sink: Sink,
    /// An earlier reader has handed out these records.
    is_muted: bool,
    /// The unit that the last bytes left unfinished. It stops growing once it is too long.
    partial: Vec<u8>,
    /// How much of that an earlier reader took for a whole unit, since the input then ended there.
    handed_out: usize,
    /// Of all the bytes so far, as are `bytes` and `lines`.
    hasher: Box<Xxh3>,
    bytes: u64,
    lines: u64,
    whole: Prefix,
}

impl Units {
    pub(crate) fn new(syntax: Box<dyn Syntax>, survey: Survey) -> Self {
        Self {
            syntax,
            survey,
            sink: Sink::default(),
            is_muted: false,
            partial: Vec::new(),
            handed_out: 0,
            hasher: Box::default(),
            bytes: 0,
            lines: 0,
            whole: Prefix::default(),
        }
    }

    /// The units that have been handed out.
    pub(crate) fn whole(&self) -> Prefix {
        self.whole
    }

    pub(crate) fn mute(&mut self) {
        self.is_muted = true;
    }

    /// Returns whether the bytes so far are `prefix`.
    pub(crate) fn unmute(&mut self, prefix: Prefix) -> bool {
        (self.is_muted, self.handed_out) = (false, self.partial.len());
        self.mark_whole(self.whole.lines);
        (self.whole.bytes, self.whole.hash) == (prefix.bytes, prefix.hash)
    }

    /// Takes `bytes` until the piece is full, and returns how many.
    pub(crate) fn feed(&mut self, bytes: &[u8]) -> Result<usize, Error> {
        let (mut at, mut ended, mut outcome) = (0, None, Ok(()));
        let mut lines = self.whole.lines;
        while at < bytes.len() && !self.sink.piece.is_full() {
            let rest = &bytes[at..];
            let length = self.syntax.scan(rest);
            let part = &rest[..length.unwrap_or(rest.len())];
            self.lines += self.syntax.lines(part, length.is_some());
            if length.is_none() {
                self.keep(part);
                at = bytes.len();
                break;
            }
            self.sink.line = lines + 1;
            outcome = self.end_unit(part);
            if outcome.is_err() {
                break;
            }
            at += part.len();
            (ended, lines) = (Some(at), self.lines);
        }
        if let Some(ended) = ended {
            self.count(&bytes[..ended]);
            self.mark_whole(lines);
        }
        self.count(&bytes[ended.unwrap_or(0)..at]);
        outcome.map(|()| at)
    }

    /// The input has ended, for good or else for now.
    pub(crate) fn finish(&mut self, is_final: bool) -> Result<(), Error> {
        self.sink.line = self.whole.lines + 1;
        let is_new = self.partial.len() > self.handed_out;
        match self.syntax.ending(&self.partial) {
            Ending::Cut(why) if is_final => Err(Error::failure(self.sink.line, why)),
            Ending::Cut(why) => {
                self.sink.warn(format!("{why}; the rest is left for a later run"));
                Ok(())
            }
            Ending::Whole | Ending::Torn if !is_new => Ok(()),
            Ending::Nothing => Ok(()),
            // One that is too long cannot get better.
            Ending::Torn if !is_final && self.partial.len() < KEPT_BYTES => {
                self.sink.warn("the last line may be half written, and is left for a later run".into());
                Ok(())
            }
            Ending::Whole | Ending::Torn => self.end_unit(&[]).map(|()| self.mark_whole(self.lines + 1)),
        }
    }

    /// The input has ended for now, and this reader will go on with it.
    pub(crate) fn pause(&mut self) -> Result<(), Error> {
        let is_new = self.partial.len() > self.handed_out && self.partial.ends_with(b"}");
        if is_new && self.syntax.cannot_grow(&self.partial) { self.finish(false) } else { Ok(()) }
    }

    /// The number of all the bytes so far.
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    fn count(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.bytes += bytes.len() as u64;
    }

    fn mark_whole(&mut self, lines: u64) {
        self.whole = Prefix { bytes: self.bytes, lines, hash: self.hasher.digest() };
    }

    fn keep(&mut self, bytes: &[u8]) {
        let room = KEPT_BYTES.saturating_sub(self.partial.len());
        self.partial.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    #[inline]
    fn end_unit(&mut self, last_part: &[u8]) -> Result<(), Error> {
        if self.partial.is_empty() {
            return self.convert(last_part);
        }
        self.keep(last_part);
        let unit = std::mem::take(&mut self.partial);
        let (old, new) = unit.split_at(std::mem::take(&mut self.handed_out));
        if old.trim_ascii().is_empty() {
            self.convert(&unit)
        } else if new.trim_ascii().is_empty() {
            Ok(())
        } else if self.syntax.cannot_grow(old) {
            self.convert(new)
        } else {
            self.sink.warn("an earlier run appended the start of this line; now all of it is appended".into());
            self.convert(&unit)
        }
    }

    #[inline]
    fn convert(&mut self, unit: &[u8]) -> Result<(), Error> {
        if self.is_muted {
            return Ok(());
        }
        let start = self.sink.piece.bytes.len();
        if unit.len() < KEPT_BYTES {
            self.syntax.convert(unit, &mut self.sink).inspect_err(|_| self.sink.undo())?;
        }
        let end = self.sink.piece.bytes.len();
        if unit.len() >= KEPT_BYTES || end - start > RECORD_BYTES {
            self.sink.leave_out(&format!("the record is longer than {RECORD_BYTES} bytes"));
        } else if end > start {
            self.survey.look(start, &mut self.sink).inspect_err(|_| self.sink.undo())?;
            self.sink.piece.ends.push(end);
        }
        Ok(())
    }
}
