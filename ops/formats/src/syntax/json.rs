//! JSON: a value on each line, or values that lie over several lines or in an array. Neither is validated.

use super::{Ending, Syntax, line, newlines, strip_mark};
use crate::Error;
use crate::cell::is_json;
use crate::piece::Sink;

pub(crate) struct JsonLines;

impl Syntax for JsonLines {
    fn convert(&mut self, unit: &[u8], sink: &mut Sink) -> Result<(), Error> {
        sink.out().extend_from_slice(line(unit).unwrap_or_default());
        Ok(())
    }

    fn ending(&self, rest: &[u8]) -> Ending {
        line(rest).map_or(Ending::Nothing, |line| if is_json(line) { Ending::Whole } else { Ending::Torn })
    }

    fn cannot_grow(&self, unit: &[u8]) -> bool {
        is_json(strip_mark(unit))
    }
}

/// Values one after another, where an array stands for its items. The gaps between records are units too.
#[derive(Default)]
pub(crate) struct JsonValues {
    place: Place,
    is_in_array: bool,
    /// The unit that was scanned last is a gap.
    is_gap: bool,
    depth: u64,
    string: InString,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Gap,
    /// In an object or an array.
    Nested,
    /// In anything else, which no node will take.
    Bare,
}

/// Follows quotes and backslashes.
#[derive(Default)]
struct InString {
    is_open: bool,
    is_escaped: bool,
}

impl InString {
    /// Whether `byte` belongs to a string. No string has a raw newline, so a lost quote harms only its own line.
    #[inline]
    fn takes(&mut self, byte: u8) -> bool {
        let was_open = self.is_open;
        self.is_open = if was_open { byte != b'\n' && (byte != b'"' || self.is_escaped) } else { byte == b'"' };
        self.is_escaped = was_open && byte == b'\\' && !self.is_escaped;
        self.is_open || byte == b'"'
    }
}

impl Syntax for JsonValues {
    fn scan(&mut self, bytes: &[u8]) -> Option<usize> {
        self.is_gap = self.place == Place::Gap;
        for (at, &byte) in bytes.iter().enumerate() {
            if self.place == Place::Gap {
                match byte {
                    b'[' if !self.is_in_array => self.is_in_array = true,
                    b']' if self.is_in_array => self.is_in_array = false,
                    // The last three are those of a byte-order mark.
                    b' ' | b'\t' | b'\r' | b'\n' | b',' | 0xef | 0xbb | 0xbf => {}
                    _ => {
                        self.place = if matches!(byte, b'{' | b'[') { Place::Nested } else { Place::Bare };
                        return Some(at);
                    }
                }
            } else if !self.string.takes(byte) {
                let length = match (self.place, byte) {
                    (Place::Bare, b'\n') => at,
                    (Place::Bare, b',' | b']') if self.is_in_array => at,
                    (Place::Nested, b'}' | b']') if self.depth == 1 => at + 1,
                    (Place::Nested, b'}' | b']') => {
                        self.depth -= 1;
                        continue;
                    }
                    (Place::Nested, b'{' | b'[') => {
                        self.depth += 1;
                        continue;
                    }
                    _ => continue,
                };
                (self.place, self.depth) = (Place::Gap, 0);
                return Some(length);
            }
        }
        None
    }

    fn lines(&self, part: &[u8], _: bool) -> u64 {
        newlines(part)
    }

    /// Leaves out the spaces that mean nothing.
    fn convert(&mut self, unit: &[u8], sink: &mut Sink) -> Result<(), Error> {
        let (out, mut string) = (sink.out(), InString::default());
        let is_word = |byte: u8| !b"{}[],:\"".contains(&byte);
        let (mut last, mut is_after_space) = (b',', false);
        for &byte in if self.is_gap { &[] } else { unit } {
            if !string.takes(byte) && byte.is_ascii_whitespace() {
                is_after_space = true;
                continue;
            }
            // `1 2` must not become `12`.
            if std::mem::take(&mut is_after_space) && is_word(last) && is_word(byte) {
                out.push(b' ');
            }
            out.push(byte);
            last = byte;
        }
        Ok(())
    }

    fn ending(&self, _: &[u8]) -> Ending {
        match self.place {
            Place::Nested => Ending::Cut("the record that begins here has no end"),
            _ if self.is_in_array => Ending::Cut("the array has no closing `]`"),
            Place::Bare => Ending::Torn,
            Place::Gap => Ending::Nothing,
        }
    }
}
