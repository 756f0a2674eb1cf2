//! The benchmark's command line.

use std::path::PathBuf;
use std::str::FromStr;

use crate::Result;
use crate::workload::{self, Size, Workload};

pub const HELP: &str = "\
Usage: make bench ARGS='[OPTION]... [WORKLOAD]...'

  --events N            events in the input (default 5000000)
  --keys N              distinct keys (default 100000)
  --runs N              timed runs of each engine (default 5)
  --keep                keep the events and the loaded log, for profiling
  --duckdb-python PATH  a Python that has DuckDB; make sets it, and without it Stylus runs alone

With no workload named, all of them run.
";

pub struct Options {
    pub workloads: Vec<&'static Workload>,
    pub size: Size,
    pub runs: usize,
    pub keep: bool,
    pub duckdb_python: Option<PathBuf>,
}

impl Options {
    /// None if help was asked for.
    pub fn parse(mut words: impl Iterator<Item = String>) -> Result<Option<Self>> {
        let mut options = Self { workloads: Vec::new(), size: Size::FULL, runs: 5, keep: false, duckdb_python: None };
        while let Some(word) = words.next() {
            let mut value = || words.next().ok_or_else(|| format!("{word} needs a value"));
            match word.as_str() {
                "--events" => options.size.events = positive(&word, &value()?)?,
                "--keys" => options.size.keys = positive(&word, &value()?)?,
                "--runs" => options.runs = positive(&word, &value()?)?,
                "--keep" => options.keep = true,
                "--duckdb-python" => options.duckdb_python = Some(std::path::absolute(value()?)?),
                "--help" | "-h" => return Ok(None),
                _ if word.starts_with('-') => return Err(format!("unknown option {word}").into()),
                name => options.workloads.push(workload::named(name)?),
            }
        }
        if options.workloads.is_empty() {
            options.workloads.extend(workload::ALL);
        }
        Ok(Some(options))
    }
}

fn positive<T: FromStr + Default + PartialOrd>(option: &str, text: &str) -> Result<T> {
    let number = text.replace('_', "").parse().ok().filter(|number| *number > T::default());
    Ok(number.ok_or_else(|| format!("{option} takes a whole number above zero, not {text:?}"))?)
}
