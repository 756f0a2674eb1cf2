//! Compares answers, whatever the order of their rows and columns and the spelling of their times.

use std::fs;
use std::path::Path;

use jiter::{Jiter, JiterError, Peek};
use stylus::codec::timestamp::Spelling;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::Result;

pub struct Rows {
    engine: String,
    text: String,
    /// Each row's hash and line, from 0.
    sorted: Vec<(u64, usize)>,
}

impl Rows {
    pub fn read(engine: &str, path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path)?;
        let hashed = |(at, line)| Ok((hash(line).map_err(|error| format!("{engine} gave {line}: {error}"))?, at));
        let mut sorted = text.lines().enumerate().map(hashed).collect::<Result<Vec<_>>>()?;
        if sorted.is_empty() {
            return Err(format!("{engine} gave no rows").into());
        }
        sorted.sort_unstable();
        Ok(Self { engine: engine.to_owned(), text, sorted })
    }

    pub fn count(&self) -> usize {
        self.sorted.len()
    }

    pub fn ensure_same(&self, other: &Self) -> Result<()> {
        let hash = |rows: &Self, at: usize| rows.sorted.get(at).map_or(u128::MAX, |row| row.0.into());
        let longest = self.count().max(other.count());
        let Some(at) = (0..longest).find(|&at| hash(self, at) != hash(other, at)) else { return Ok(()) };
        let (more, fewer) = if hash(self, at) < hash(other, at) { (self, other) } else { (other, self) };
        let [of_more, of_fewer] = [more, fewer].map(|rows| format!("{}, with {} rows,", rows.engine, rows.count()));
        let row = more.text.lines().nth(more.sorted[at].1).unwrap_or_default();
        Err(format!("the answers differ: {of_more} has this one more often than {of_fewer} does:\n  {row}").into())
    }
}

fn hash(line: &str) -> std::result::Result<u64, JiterError> {
    let (mut json, mut sum) = (Jiter::new(line.as_bytes()), 0_u64);
    let of_name = |name: &str| xxh3_64(name.as_bytes());
    let mut column = json.next_object()?.map(of_name);
    while let Some(seed) = column {
        let (peek, start) = (json.peek()?, json.current_index());
        sum = sum.wrapping_add(if peek == Peek::String {
            let text = json.known_str()?;
            let time = (text.as_bytes().get(4) == Some(&b'-')).then(|| Spelling::default().parse(text)).flatten();
            time.map_or_else(
                || xxh3_64_with_seed(text.as_bytes(), !seed),
                |it| xxh3_64_with_seed(&it.0.to_le_bytes(), !seed),
            )
        } else {
            json.known_skip(peek)?;
            xxh3_64_with_seed(json.slice_to_current(start), seed)
        });
        column = json.next_key()?.map(of_name);
    }
    json.finish().map(|()| sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(lines: &[&str]) -> Rows {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, lines.join("\n")).unwrap();
        Rows::read("engine", file.path()).unwrap()
    }

    #[test]
    fn order_and_spelling_do_not_matter() {
        let ours = rows(&[r#"{"at":"2025-01-01T00:01:00Z","n":1}"#, r#"{"n":2}"#]);
        ours.ensure_same(&rows(&[r#"{"n":2}"#, r#"{"n":1,"at":"2025-01-01 00:01:00"}"#])).unwrap();
    }

    #[test]
    fn a_changed_missing_or_repeated_row_is_found() {
        let [one, two, three] = [r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":3}"#];
        for other in [&[one, three][..], &[one], &[one, two, two]] {
            assert!(rows(&[one, two]).ensure_same(&rows(other)).is_err(), "{other:?}");
        }
    }
}
