//! Work that is not a query put to every engine. Each checks its own answer and prints its own figures.

mod backfill;
mod broker;
mod hop_overlap;
mod idle;
mod latency;
mod on_kafka;
mod open_join;
mod python_count;
mod recovery;
mod remote_append;
mod scaling;

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use serde_json::Value;

use crate::Result;
use crate::engine::{Kind, Stylus};
use crate::options::Options;
use crate::report::Series;
use crate::workload::input_file;

pub const ALL: &[Solo] = &[
    latency::SOLO,
    broker::SOLO,
    idle::SOLO,
    scaling::SOLO,
    open_join::SOLO,
    hop_overlap::SOLO,
    recovery::SOLO,
    recovery::failover::SOLO,
    remote_append::SOLO,
    python_count::SOLO,
    backfill::SOLO,
    on_kafka::SOLO,
];

/// 2025-01-01T00:00:00Z.
const START_MS: u64 = 1_735_689_600_000;
const MINUTE_MS: u64 = 60_000;

/// As `docs/remote-state.md` advises.
const REDIS_SETTINGS: &str = "--appendfsync everysec --maxmemory-policy noeviction";

pub struct Solo {
    pub name: &'static str,
    pub run: fn(&Bench<'_>) -> Result<()>,
}

/// Runs pipelines that read the stream `events` and write `results`.
pub struct Bench<'a> {
    pub stylus: &'a Stylus,
    pub options: &'a Options,
    pub folder: &'a Path,
}

impl Bench<'_> {
    /// Puts what `generate` writes in the log that every run starts from.
    fn load(&self, pipeline: &str, generate: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        eprintln!("  generating events");
        let mut file = BufWriter::new(File::create(self.folder.join(input_file("events")))?);
        generate(&mut file)?;
        file.flush()?;
        self.stylus.load(pipeline, &["events"], self.folder)
    }

    /// Times `pipeline` in `runs` runs, and checks the answer of each.
    fn measure(
        &self,
        name: &str,
        pipeline: &str,
        runs: usize,
        mut check: impl FnMut() -> Result<()>,
    ) -> Result<Series> {
        std::fs::write(self.folder.join("pipeline.toml"), pipeline)?;
        let mut series = Series { engine: name.to_owned(), kind: Kind::Stylus, runs: Vec::new() };
        for run in 1..=runs {
            let usage = self.stylus.drain(self.folder)?;
            eprintln!("  run {run} of {runs}: {name} took {:.2} s", usage.seconds);
            series.runs.push(usage);
            check()?;
        }
        Ok(series)
    }

    /// Shows `visit` each result of the last run.
    fn results(&self, mut visit: impl FnMut(&Value)) -> Result<()> {
        for line in BufReader::new(File::open(self.stylus.consume("results", self.folder)?)?).lines() {
            visit(&serde_json::from_str(&line?)?);
        }
        Ok(())
    }
}

fn ensure_count(what: &str, found: u64, expected: u64) -> Result<()> {
    if found == expected { Ok(()) } else { Err(format!("{what}: {found}, and not {expected}").into()) }
}
