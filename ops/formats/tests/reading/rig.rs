//! Reads an input to its end, for a stream that is declared as in a pipeline file.

use std::io::{self, Cursor, Read, Write};
use std::path::Path;

use stylus_formats::{Arrival, End, Error, Prefix, Reader, Target};
use stylus_pipelines::file::File;

pub const EVENTS: &str = r#"time = "ts"
columns = { ts = "timestamp", name = "text", n = "int", price = "float" }"#;

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    pub records: Vec<String>,
    /// As `LINE: message`.
    pub notes: Vec<String>,
    pub error: Option<Error>,
    /// After each piece, with the number of records so far.
    pub prefixes: Vec<(Prefix, usize)>,
}

pub fn target(settings: &str) -> Target {
    let text = format!("name = \"test\"\n[streams.events]\n{settings}\n");
    Target::from(&File::parse(Path::new("pipeline.toml"), text, &|_| None).unwrap().sources[0])
}

pub fn read(name: &str, settings: &str, bytes: impl AsRef<[u8]>) -> Outcome {
    finish(Reader::open(Cursor::new(bytes.as_ref().to_vec()), name, &target(settings), Arrival::Whole))
}

pub fn finish(opened: Result<Reader, Error>) -> Outcome {
    let mut outcome = Outcome::default();
    let Ok(mut reader) = opened.map_err(|error| outcome.error = Some(error)) else { return outcome };
    loop {
        let piece = reader.read();
        outcome.records.extend(piece.records().map(|record| String::from_utf8_lossy(record).into_owned()));
        outcome.notes.extend(piece.notes.iter().map(|note| format!("{}: {}", note.line, note.message)));
        outcome.prefixes.push((piece.prefix, outcome.records.len()));
        match piece.end {
            Some(End::Stopped(error)) => return Outcome { error: Some(error), ..outcome },
            Some(End::Done) => return outcome,
            None => {}
        }
    }
}

impl Outcome {
    /// The records, of an input that was read to its end.
    #[track_caller]
    pub fn all(&self) -> &[String] {
        assert_eq!(self.error, None);
        &self.records
    }

    #[track_caller]
    pub fn assert_told(&self, line: u64, words: &[&str]) {
        let is_it = |note: &String| note.starts_with(&format!("{line}: ")) && words.iter().all(|it| note.contains(it));
        assert!(self.notes.iter().any(is_it), "{words:?} at line {line} is not in {:?}", self.notes);
    }

    #[track_caller]
    pub fn assert_stopped(&self, is_refusal: bool, line: u64, words: &[&str]) {
        let error = self.error.as_ref().unwrap_or_else(|| panic!("it was read: {:?}", self.records));
        assert_eq!((error.is_refusal, error.line), (is_refusal, line), "{error}");
        assert!(words.iter().all(|word| error.message.contains(word)), "{words:?} is not in: {error}");
    }
}

/// Gives a few bytes at a time, as a pipe may.
pub struct Drip(pub Cursor<Vec<u8>>, pub usize);

impl Read for Drip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(self.1);
        self.0.read(&mut buffer[..length])
    }
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

pub fn utf16(text: &str, bytes_of: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes_of).collect()
}

/// `text` in each of the ways that systems save and pack it.
pub fn savings(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let (marked, (start, rest)) = (format!("\u{feff}{text}"), text.as_bytes().split_at(text.len() / 2));
    vec![
        ("clean", text.into()),
        ("byte-order mark", marked.clone().into()),
        ("CRLF", text.replace('\n', "\r\n").into()),
        ("CR", text.replace('\n', "\r").into()),
        ("blank lines", format!("\n{}", text.replace('\n', "\n \n")).into()),
        ("no final newline", text.trim_end().into()),
        ("UTF-16LE", utf16(&marked.replace('\n', "\r\n"), u16::to_le_bytes)),
        ("UTF-16BE", utf16(&marked, u16::to_be_bytes)),
        ("UTF-16 without a mark", utf16(text, u16::to_le_bytes)),
        ("two gzip members", [gzip(start), gzip(rest)].concat()),
        ("two zstd frames", [zstd(start), zstd(rest)].concat()),
        ("UTF-16 in gzip", gzip(&utf16(&marked, u16::to_le_bytes))),
    ]
}
