//! The rows and cells of CSV. The `csv` crate is not used because it takes no space before an opening quote,
//! and drops the quotes of a cell that only begins with one.

use std::borrow::Cow;

/// Finds the ends of rows, in bytes that arrive in any pieces.
#[derive(Clone, Copy)]
pub(super) struct Scanner {
    separator: u8,
    place: Place,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// Where a quote would open a cell.
    Start,
    Plain,
    Quoted,
    /// After a quote that ends the cell, unless it is doubled.
    AfterQuote,
}

impl Scanner {
    pub(super) fn new(separator: u8) -> Self {
        Self { separator, place: Place::Start }
    }

    /// How many of `bytes` end the present row.
    #[inline]
    pub(super) fn scan(&mut self, bytes: &[u8]) -> Option<usize> {
        if self.place != Place::Quoted
            && let Some(at) = memchr::memchr2(b'\n', b'"', bytes).filter(|&at| bytes[at] == b'\n')
        {
            self.place = Place::Start;
            return Some(at + 1);
        }
        for (at, &byte) in bytes.iter().enumerate() {
            self.place = match (self.place, byte) {
                (Place::Quoted, b'"') => Place::AfterQuote,
                (Place::Quoted, _) | (Place::Start | Place::AfterQuote, b'"') => Place::Quoted,
                (_, b'\n') => {
                    self.place = Place::Start;
                    return Some(at + 1);
                }
                _ if byte == self.separator => Place::Start,
                // The last three are those of a byte-order mark.
                (Place::Start, b' ' | 0xef | 0xbb | 0xbf) => Place::Start,
                _ => Place::Plain,
            };
        }
        None
    }
}

/// The cells of a row, each trimmed unless it is in quotes. None stands for a quote that is not closed.
pub(super) struct Cells<'a> {
    rest: Option<&'a str>,
    separator: u8,
}

impl<'a> Cells<'a> {
    pub(super) fn new(row: &'a str, separator: u8) -> Self {
        Self { rest: Some(row), separator }
    }

    /// Takes `text` up to the first separator at or after `from`.
    #[inline]
    fn take(&mut self, text: &'a str, from: usize) -> &'a str {
        let end = text.as_bytes()[from..].iter().position(|&byte| byte == self.separator).map(|at| from + at);
        self.rest = end.map(|end| &text[end + 1..]);
        text[..end.unwrap_or(text.len())].trim_ascii()
    }
}

impl<'a> Iterator for Cells<'a> {
    type Item = Option<Cow<'a, str>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let text = self.rest.take()?.trim_start_matches(' ');
        if !text.starts_with('"') {
            return Some(Some(self.take(text, 0).into()));
        }
        let (mut end, mut is_doubled) = (1, false);
        loop {
            let Some(quote) = memchr::memchr(b'"', &text.as_bytes()[end..]) else { return Some(None) };
            end += quote + 1;
            if !text[end..].starts_with('"') {
                break;
            }
            (end, is_doubled) = (end + 1, true);
        }
        let (cell, inner) = (self.take(text, end), &text[1..end - 1]);
        Some(if cell.len() > end {
            // The quotes are part of the text, as in `"Ha" he said`; or one was lost, and this has swallowed rows.
            (!cell.contains('\n') && !inner.contains(char::from(self.separator))).then_some(cell.into())
        } else if is_doubled || inner.contains('\r') {
            Some(inner.replace("\"\"", "\"").replace("\r\n", "\n").into())
        } else {
            Some(inner.into())
        })
    }
}
