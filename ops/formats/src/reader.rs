//! One input, from its first byte to its last record.

use std::io::Read;

use crate::detect::{self, Found, Head};
use crate::limits::HEAD_BYTES;
use crate::survey::Survey;
use crate::syntax::{Columns, JsonLines, Kind, Syntax};
use crate::units::Units;
use crate::unpack::{self, Bytes, Content, Taken};
use crate::{Arrival, End, Error, Piece, Prefix, Target};

/// Turns an input into [pieces](Piece), the last of which has an [`End`].
pub struct Reader {
    input: Input,
    units: Units,
    arrival: Arrival,
    taken: Taken,
    pub(crate) kind: Kind,
}

struct Input {
    bytes: Bytes,
    buffer: Vec<u8>,
    /// What is waiting in the buffer.
    start: usize,
    end: usize,
    has_ended: bool,
    /// Lines end in a carriage return alone. They are given newlines, so that no syntax need know.
    has_returns: bool,
}

impl Reader {
    /// Reads as much of `input` as it takes to tell its format. `name` matters only for its extension.
    pub fn open(input: impl Read + 'static, name: &str, target: &Target, arrival: Arrival) -> Result<Self, Error> {
        let taken = Taken::default();
        Self::of(unpack::unpack(input, &taken, arrival)?, taken, name, target, arrival)
    }

    pub(crate) fn of(
        content: Content,
        taken: Taken,
        name: &str,
        target: &Target,
        arrival: Arrival,
    ) -> Result<Self, Error> {
        let (input, (kind, syntax)) = match content {
            Content::Parquet(rows) => {
                let syntax: Box<dyn Syntax> = Box::new(Columns::new(&rows.columns, target));
                (Input::new(rows), (Kind::Parquet, syntax))
            }
            Content::Bytes(bytes) => {
                let mut input = Input::new(bytes);
                let found = input.detect(name, target, arrival)?;
                (input, found)
            }
        };
        Ok(Self { input, units: Units::new(syntax, Survey::new(target, kind)), arrival, taken, kind })
    }

    /// Passes over what an earlier reader handed out. False if the input no longer begins with that, and the
    /// reader is then of no more use.
    pub fn skip(&mut self, prefix: Prefix) -> Result<bool, Error> {
        if prefix.bytes == 0 {
            return Ok(true);
        }
        self.units.mute();
        self.units.survey.resume();
        let mut left = prefix.bytes;
        while left > 0 && self.fill()? {
            let waiting = self.input.waiting();
            let fed = self.units.feed(&waiting[..left.min(waiting.len() as u64) as usize])?;
            self.input.start += fed;
            left -= fed as u64;
        }
        Ok(self.units.unmute(prefix))
    }

    /// The next records, of which there may be none. It waits for the input at most once.
    pub fn read(&mut self) -> Piece {
        let end = self.advance().unwrap_or_else(|error| Some(End::Stopped(error)));
        Piece { prefix: self.units.whole(), end, ..self.units.sink.take() }
    }

    /// How many bytes have been taken from the input, before decompression.
    pub fn taken(&self) -> u64 {
        self.taken.get()
    }

    /// How many bytes have been looked at, counted as a [`Prefix`] is. They may end within a record.
    pub fn seen(&self) -> u64 {
        self.units.bytes()
    }

    fn advance(&mut self) -> Result<Option<End>, Error> {
        if self.fill()? {
            self.input.start += self.units.feed(self.input.waiting())?;
            return Ok(None);
        }
        if self.arrival == Arrival::Followed {
            self.input.has_ended = false;
            self.units.pause()?;
        } else {
            self.units.finish(self.arrival != Arrival::Growing)?;
        }
        self.units.survey.finish(&mut self.units.sink);
        Ok(Some(End::Done))
    }

    /// Whether any bytes are waiting, or could be read.
    fn fill(&mut self) -> Result<bool, Error> {
        if self.input.waiting().is_empty() && !self.input.has_ended {
            (self.input.start, self.input.end) = (0, 0);
            self.input.read().map_err(|cause| Error::unreadable(self.units.whole().lines + 1, &cause))?;
        }
        Ok(!self.input.waiting().is_empty())
    }
}

impl Input {
    fn new(bytes: Bytes) -> Self {
        Self { bytes, buffer: vec![0; HEAD_BYTES], start: 0, end: 0, has_ended: false, has_returns: false }
    }

    /// Reads until the first bytes tell the syntax.
    fn detect(&mut self, name: &str, target: &Target, arrival: Arrival) -> Result<Found, Error> {
        loop {
            self.read().map_err(|cause| Error::unreadable(0, &cause))?;
            let is_all = self.has_ended || self.end == HEAD_BYTES;
            // A file is judged on the same bytes however they arrive, so that every reader of it agrees.
            if !is_all && arrival != Arrival::Live {
                continue;
            }
            let may_grow = arrival == Arrival::Followed;
            let has_ended = self.has_ended && !may_grow;
            if is_all
                && !may_grow
                && detect::has_returns(Head { bytes: self.waiting(), is_all, has_ended }, name, target)
            {
                self.has_returns = true;
                self.end_lines(0);
            }
            match detect::detect(Head { bytes: self.waiting(), is_all, has_ended }, name, target) {
                Ok(None) => {}
                Ok(Some(found)) => return Ok(found),
                // Half a header is no fault. It gives no record, so the follower will begin again.
                Err(_) if may_grow && self.has_ended && !self.waiting().contains(&b'\n') => {
                    return Ok((Kind::Json, Box::new(JsonLines)));
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn waiting(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    fn read(&mut self) -> std::io::Result<()> {
        let from = self.end;
        self.end += unpack::read(&mut self.bytes, &mut self.buffer[from..])?;
        self.has_ended = self.end == from;
        if self.has_returns {
            self.end_lines(from);
        }
        Ok(())
    }

    fn end_lines(&mut self, from: usize) {
        self.buffer[from..self.end].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
    }
}
