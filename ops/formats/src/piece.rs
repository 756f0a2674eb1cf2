//! What a reader hands out: records, and what it has to say about them.

use std::borrow::Cow;
use std::fmt;

use crate::Prefix;

/// A piece ends once it has this much. One record can be larger.
const PIECE_BYTES: usize = 256 << 10;
const PIECE_NOTES: usize = 256;
const QUOTED_CHARS: usize = 60;

/// Consecutive records of an input.
#[derive(Debug, Default)]
pub struct Piece {
    /// How much of the input these records, and all before them, stand for.
    pub prefix: Prefix,
    /// What the user should be told.
    pub notes: Vec<Note>,
    /// Set on the last piece.
    pub end: Option<End>,
    pub(crate) bytes: Vec<u8>,
    pub(crate) ends: Vec<usize>,
}

/// Why there are no more records.
#[derive(Debug, PartialEq, Eq)]
pub enum End {
    /// The input has been read.
    Done,
    /// The rest cannot be.
    Stopped(Error),
}

/// Something amiss that did not stop the reader.
#[derive(Debug, PartialEq, Eq)]
pub struct Note {
    /// From 1; 0 stands for the whole input. In MessagePack, a record counts as a line.
    pub line: u64,
    /// What is amiss.
    pub message: String,
    /// The record is in no piece.
    pub is_left_out: bool,
}

/// What stopped a reader.
#[derive(Debug, PartialEq, Eq)]
pub struct Error {
    /// As in a [`Note`].
    pub line: u64,
    /// The cause, and what to do about it.
    pub message: String,
    /// The input or a setting must change. Otherwise reading failed, or the input is damaged.
    pub is_refusal: bool,
}

impl Piece {
    /// The records, each of which is JSON unless it could not be made so.
    pub fn records(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let start = |index: usize| index.checked_sub(1).map_or(0, |before| self.ends[before]);
        self.ends.iter().enumerate().map(move |(index, &end)| &self.bytes[start(index)..end])
    }

    /// The size of all the records.
    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes.len() >= PIECE_BYTES || self.notes.len() >= PIECE_NOTES
    }
}

impl Error {
    pub(crate) fn refusal(line: u64, message: impl Into<String>) -> Self {
        Self { line, message: message.into(), is_refusal: true }
    }

    pub(crate) fn failure(line: u64, message: impl Into<String>) -> Self {
        Self { line, message: message.into(), is_refusal: false }
    }

    pub(crate) fn unreadable(line: u64, cause: &std::io::Error) -> Self {
        Self::failure(line, format!("cannot read it: {cause}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// A kind of warning. Each is given once for an input, since a fault tends to be in every record.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Topic {
    Encoding,
    Shape,
    Column(usize),
}

/// The piece that is being filled.
#[derive(Default)]
pub(crate) struct Sink {
    pub(crate) piece: Piece,
    /// The line on which the present record begins.
    pub(crate) line: u64,
    told: Vec<Topic>,
}

impl Sink {
    /// Hands out the piece. The next starts with as much room, which saves copying it as it grows.
    pub(crate) fn take(&mut self) -> Piece {
        let bytes = self.piece.bytes.len().min(PIECE_BYTES);
        let next = Piece { bytes: Vec::with_capacity(bytes + bytes / 8), ..Piece::default() };
        std::mem::replace(&mut self.piece, next)
    }

    /// Where the present record is written.
    #[inline]
    pub(crate) fn out(&mut self) -> &mut Vec<u8> {
        &mut self.piece.bytes
    }

    /// Takes back what has been written of the present record.
    pub(crate) fn undo(&mut self) {
        self.piece.bytes.truncate(self.piece.ends.last().copied().unwrap_or(0));
    }

    pub(crate) fn warn(&mut self, message: String) {
        self.piece.notes.push(Note { line: self.line, message, is_left_out: false });
    }

    pub(crate) fn warn_once(&mut self, topic: Topic, message: impl FnOnce() -> String) {
        if !self.told.contains(&topic) {
            self.told.push(topic);
            self.warn(message());
        }
    }

    pub(crate) fn leave_out(&mut self, why: &str) {
        self.undo();
        let message = format!("{why}, and was left out");
        self.piece.notes.push(Note { line: self.line, message, is_left_out: true });
    }

    /// Makes `text` itself the record, for nodes to reject.
    pub(crate) fn misshapen(&mut self, text: &str, why: impl FnOnce() -> String) {
        self.undo();
        // An object would not be rejected.
        if text.trim_ascii_start().starts_with('{') {
            write_string(text.as_bytes(), self.out());
        } else {
            self.out().extend_from_slice(text.as_bytes());
        }
        self.warn_once(Topic::Shape, || format!("{}; nodes reject it, and any others like it", why()));
    }

    /// `bytes` as UTF-8, or else as Windows-1252.
    #[inline]
    pub(crate) fn text<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, str> {
        let text = decode(bytes);
        if matches!(text, Cow::Owned(_)) {
            self.warn_once(Topic::Encoding, || "this is not UTF-8, so such lines are read as Windows-1252".into());
        }
        text
    }
}

/// Borrowed if, and only if, `bytes` are UTF-8.
#[inline]
pub(crate) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| encoding_rs::WINDOWS_1252.decode_without_bom_handling(bytes).0, Cow::Borrowed)
}

/// Appends a JSON string. Bytes that are not UTF-8 stay as they are, for nodes to reject.
#[inline]
pub(crate) fn write_string(mut text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    while let Some(at) = text.iter().position(|&byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        out.extend_from_slice(&text[..at]);
        match text[at] {
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\t' => out.extend_from_slice(b"\\t"),
            byte @ (b'"' | b'\\') => out.extend_from_slice(&[b'\\', byte]),
            byte => out.extend_from_slice(&[b'\\', b'u', b'0', b'0', b'0' + byte / 16, HEX[usize::from(byte % 16)]]),
        }
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
    out.push(b'"');
}

const HEX: &[u8; 16] = b"0123456789abcdef";

/// A value from a file, short and harmless enough for a message.
pub(crate) fn quote(text: &str) -> String {
    let shown =
        text.chars().take(QUOTED_CHARS).map(|it| if it.is_control() { char::REPLACEMENT_CHARACTER } else { it });
    format!("`{}{}`", shown.collect::<String>(), if text.chars().nth(QUOTED_CHARS).is_some() { "…" } else { "" })
}
