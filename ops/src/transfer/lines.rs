//! Bytes into lines, in bounded memory, keeping count of how far the whole lines reach.

use jiter::Jiter;
use serde::{Deserialize, Serialize};
use stylus_client::limits::RECORD_BYTES;
use xxhash_rust::xxh3::Xxh3;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Room for a record, a byte-order mark, a carriage return, and one byte too many.
pub(super) const KEPT_BYTES: usize = RECORD_BYTES + 5;

/// The start of a file, up to the end of a line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Prefix {
    pub(super) bytes: u64,
    pub(super) lines: u64,
    pub(super) hash: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Line<'a> {
    /// Without its line end. Blank lines are passed over.
    Record(&'a [u8]),
    /// The line's number.
    TooLong(u64),
}

#[derive(Default)]
pub(super) struct Lines {
    /// The line that the last chunk left unfinished. It stops growing once it is too long.
    partial: Vec<u8>,
    /// Of all the bytes so far, as is `bytes`.
    hasher: Box<Xxh3>,
    bytes: u64,
    whole: Prefix,
}

impl Lines {
    /// Goes on after `prefix`, all of whose bytes `hasher` has had.
    pub(super) fn after(prefix: Prefix, hasher: Box<Xxh3>) -> Self {
        Self { partial: Vec::new(), hasher, bytes: prefix.bytes, whole: prefix }
    }

    /// The lines that have been handed out.
    pub(super) fn whole(&self) -> Prefix {
        self.whole
    }

    pub(super) fn feed(&mut self, chunk: &[u8], each: &mut impl FnMut(Line<'_>)) {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', chunk) {
            self.end_line(&chunk[start..end], each);
            start = end + 1;
        }
        let (ended, rest) = chunk.split_at(start);
        if !ended.is_empty() {
            self.count(ended);
            self.mark_whole();
        }
        self.count(rest);
        self.keep(rest);
    }

    /// Whether the bytes so far stop in the middle of a record.
    pub(super) fn is_torn(&self) -> bool {
        is_torn(&self.partial)
    }

    /// The input has ended, and its last line needs no line end.
    pub(super) fn finish(&mut self, each: &mut impl FnMut(Line<'_>)) {
        if !self.partial.is_empty() {
            self.end_line(&[], each);
            self.mark_whole();
        }
    }

    fn count(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.bytes += bytes.len() as u64;
    }

    fn mark_whole(&mut self) {
        (self.whole.bytes, self.whole.hash) = (self.bytes, self.hasher.digest());
    }

    fn keep(&mut self, bytes: &[u8]) {
        let room = KEPT_BYTES.saturating_sub(self.partial.len());
        self.partial.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    #[inline]
    fn end_line(&mut self, end: &[u8], each: &mut impl FnMut(Line<'_>)) {
        self.whole.lines += 1;
        let mut line = end;
        if !self.partial.is_empty() {
            self.keep(end);
            line = &self.partial;
        }
        // Files that have been joined have a mark at the start of each.
        line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        line = line.strip_suffix(b"\r").unwrap_or(line);
        if line.len() > RECORD_BYTES {
            each(Line::TooLong(self.whole.lines));
        } else if !line.trim_ascii_start().is_empty() {
            each(Line::Record(line));
        }
        self.partial.clear();
    }
}

/// Whether a line that has no line end may be half written. One that is too long cannot get better.
pub(super) fn is_torn(line: &[u8]) -> bool {
    let record = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii();
    let mut json = Jiter::new(record);
    line.len() < KEPT_BYTES && !record.is_empty() && json.next_skip().and_then(|()| json.finish()).is_err()
}

/// What a file that starts with `head` is, if it is plainly not lines of UTF-8, and how to convert it.
pub(super) fn other_format(head: &[u8]) -> Option<&'static str> {
    match head {
        [0x1f, 0x8b, ..] => Some("compressed with gzip; pipe it through `gzip -dc`"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Some("compressed with zstd; pipe it through `zstd -dc`"),
        [0xff, 0xfe, _, 0, ..] | [0xfe, 0xff, 0, ..] | [b'{', 0, b'"' | b' ', 0, ..] | [0, b'{', 0, ..] => {
            Some("UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`")
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    fn split(input: &[u8], chunk_bytes: usize) -> (Vec<Result<Vec<u8>, u64>>, Prefix) {
        let (mut lines, mut seen) = (Lines::default(), Vec::new());
        let mut each = |line: Line<'_>| match line {
            Line::Record(record) => seen.push(Ok(record.to_vec())),
            Line::TooLong(number) => seen.push(Err(number)),
        };
        for chunk in input.chunks(chunk_bytes) {
            lines.feed(chunk, &mut each);
            let Prefix { bytes, hash, .. } = lines.whole();
            assert!(bytes == 0 || (input[bytes as usize - 1] == b'\n' && hash == xxh3_64(&input[..bytes as usize])));
        }
        lines.finish(&mut each);
        (seen, lines.whole())
    }

    #[test]
    fn lines_do_not_depend_on_how_the_bytes_arrive() {
        let input = "\u{feff}{\"a\":1}\r\n\n  \r\nnot json\n last".as_bytes();
        for chunk_bytes in 1..=input.len() {
            let (lines, whole) = split(input, chunk_bytes);
            assert_eq!(lines, [Ok(b"{\"a\":1}".to_vec()), Ok(b"not json".to_vec()), Ok(b" last".to_vec())]);
            assert_eq!(whole, Prefix { bytes: input.len() as u64, lines: 5, hash: xxh3_64(input) });
        }
    }

    #[test]
    fn a_line_that_is_too_long_is_named_and_harms_no_other() {
        let (longest, too_long) = (vec![b'x'; RECORD_BYTES], vec![b'y'; RECORD_BYTES + 1]);
        let input = [&longest, &b"\r\n"[..], &too_long, b"\nz"].concat();
        assert_eq!(split(&input, 1 << 20).0, [Ok(longest), Err(2), Ok(b"z".to_vec())]);
    }
}
