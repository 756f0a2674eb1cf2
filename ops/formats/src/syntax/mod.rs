//! The syntaxes. Each cuts bytes into units, and makes at most one record of a unit.

mod columns;
pub(crate) mod header;
mod json;
mod lines;
mod msgpack;
mod row;
mod table;

pub(crate) use columns::Columns;
pub(crate) use json::{JsonLines, JsonValues};
pub(crate) use lines::{Lines, Pattern};
pub(crate) use msgpack::MessagePack;
pub(crate) use table::Table;

use crate::Error;
use crate::piece::Sink;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Json,
    MessagePack,
    Parquet,
    Table,
    Lines,
}

/// What the bytes after the last unit are.
pub(crate) enum Ending {
    /// No record, nor the start of one.
    Nothing,
    /// A unit that lacks only its line end.
    Whole,
    /// A unit, or perhaps only the start of one.
    Torn,
    /// Something is missing for certain.
    Cut(&'static str),
}

/// The defaults are for a syntax whose units are lines. A reader that resumes only scans what it passes over,
/// so `convert` must carry nothing from one unit to the next.
pub(crate) trait Syntax {
    /// How many of `bytes` end the present unit. None if it goes on in the next call's.
    fn scan(&mut self, bytes: &[u8]) -> Option<usize> {
        memchr::memchr(b'\n', bytes).map(|at| at + 1)
    }

    /// The lines that end in the `part` of a unit that was just scanned.
    fn lines(&self, _part: &[u8], is_last: bool) -> u64 {
        is_last.into()
    }

    /// Writes the record of the unit that was just scanned, if it has one.
    fn convert(&mut self, unit: &[u8], sink: &mut Sink) -> Result<(), Error>;

    /// What the input's `rest` is.
    fn ending(&self, rest: &[u8]) -> Ending;

    /// Whether all that may be written after this unit, which has no line end, must be another.
    fn cannot_grow(&self, _unit: &[u8]) -> bool {
        false
    }
}

#[inline]
pub(crate) fn strip_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes)
}

/// A line without its framing, unless it is blank. Files that have been joined have a mark at the start of each.
#[inline]
pub(crate) fn line(unit: &[u8]) -> Option<&[u8]> {
    let line = strip_mark(unit.strip_suffix(b"\n").unwrap_or(unit));
    Some(line.strip_suffix(b"\r").unwrap_or(line)).filter(|line| !line.trim_ascii_start().is_empty())
}

#[inline]
fn newlines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}
