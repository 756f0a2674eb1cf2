//! Compares answers, whatever the order of their rows and columns and the spelling of their times.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use chrono::{DateTime, NaiveDateTime, Utc};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_128;

use crate::Result;

pub struct Rows {
    engine: String,
    sorted: Vec<String>,
    digest: u128,
}

impl Rows {
    pub fn read(engine: &str, path: &Path) -> Result<Self> {
        let lines = BufReader::new(File::open(path)?).lines();
        let mut sorted = lines.map(|line| canonical(&line?)).collect::<Result<Vec<_>>>()?;
        if sorted.is_empty() {
            return Err(format!("{engine} gave no rows").into());
        }
        sorted.sort_unstable();
        Ok(Self { engine: engine.to_owned(), sorted, digest: digest(path)? })
    }

    /// Whether a file has the very lines that these were read from, in any order. It is far quicker than reading it.
    pub fn are_spelt_as(&self, path: &Path) -> Result<bool> {
        Ok(digest(path)? == self.digest)
    }

    pub fn count(&self) -> usize {
        self.sorted.len()
    }

    pub fn ensure_same(&self, other: &Self) -> Result<()> {
        let longest = self.count().max(other.count());
        let Some(at) = (0..longest).find(|&at| self.sorted.get(at) != other.sorted.get(at)) else { return Ok(()) };
        let describe = |rows: &Self| {
            let row = rows.sorted.get(at).map_or("nothing", String::as_str);
            format!("  {}, of {} rows: {row}", rows.engine, rows.count())
        };
        Err(format!("the answers differ, first at sorted row {}:\n{}\n{}", at + 1, describe(other), describe(self))
            .into())
    }
}

fn digest(path: &Path) -> Result<u128> {
    let mut lines = BufReader::new(File::open(path)?).split(b'\n');
    lines.try_fold(0_u128, |sum, line| Ok(sum.wrapping_add(xxh3_128(&line?))))
}

fn canonical(line: &str) -> Result<String> {
    let mut row: BTreeMap<String, Value> = serde_json::from_str(line)?;
    for value in row.values_mut() {
        if let Some(time) = value.as_str().and_then(time) {
            *value = time.to_rfc3339().into();
        }
    }
    Ok(serde_json::to_string(&row)?)
}

/// RFC 3339, or SQL's spelling with no zone.
fn time(text: &str) -> Option<DateTime<Utc>> {
    text.parse().or_else(|_| NaiveDateTime::parse_from_str(text, "%F %T%.f").map(|time| time.and_utc())).ok()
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
            assert_ne!(rows(&[one, two]).digest, rows(other).digest, "{other:?}");
        }
    }
}
