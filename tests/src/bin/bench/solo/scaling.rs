//! The window sum with ten times the events, and with ten times the partitions.
//!
//! The longer input covers ten times the time. In the same time it would give no more rows, and so be the easier one.
//! Starting and stopping would favour it too, so the time of a run on one event is taken off every run.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use chrono::DateTime;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Bench, Solo};
use crate::Result;
use crate::engine::Kind;
use crate::figure::Figure;
use crate::report::{self, Series};
use crate::workload::{Size, WINDOW_SUM, input_file, inputs};

pub const SOLO: Solo = Solo { name: "scaling", run };

const FULL_EVENTS: u64 = 2_000_000;
const FACTOR: u32 = 10;
pub const SOURCE: &str = "requests";

/// A loaded log, and its runs so far.
struct Case {
    folder: PathBuf,
    events: u64,
    expected: Digest,
    series: Series,
}

/// The same for any events and the rows that sum them, in any order. It changes if a hit or a byte is misplaced.
#[derive(Default, PartialEq)]
pub struct Digest {
    rows: usize,
    hits: u64,
    bytes: u64,
}

#[derive(Deserialize)]
struct Row<'a> {
    window_start: &'a str,
    client: Ipv4Addr,
    hits: u64,
    bytes: u64,
}

fn run(bench: &Bench<'_>) -> Result<()> {
    let (events, keys) = (bench.options.events.unwrap_or(FULL_EVENTS), bench.options.keys.unwrap_or(Size::FULL.keys));
    println!(
        "{}: window-sum on {events} events and one partition, and on {FACTOR} times either; {keys} keys",
        SOLO.name
    );
    let mut cases = [
        Case::load(bench, "one-event", Size { events: 1, keys }, 1)?,
        Case::load(bench, "base", Size { events, keys }, 1)?,
        Case::load(bench, "partitions", Size { events, keys }, FACTOR)?,
        Case::load(bench, "events", Size { events: events * u64::from(FACTOR), keys }, 1)?,
    ];
    for _ in 0..bench.options.runs {
        cases.iter_mut().try_for_each(|case| case.run(bench))?;
    }
    println!("Every run gave the right sums.\n");
    report::columns(bench.options.runs);
    cases.iter().for_each(|case| report::row(&case.series, case.events));
    println!();
    let [idle, base, larger @ ..] = &cases;
    let rate = |case: &Case| case.events as f64 / (case.series.seconds().median - idle.series.seconds().median);
    for case in larger {
        let what = format!("Throughput with {FACTOR} times the {}", case.series.engine);
        println!("{}", Figure::ratio(what, rate(case) / rate(base), 0.8, 1.0));
    }
    Ok(())
}

impl Case {
    fn load(bench: &Bench<'_>, name: &str, size: Size, partitions: u32) -> Result<Self> {
        let folder = bench.folder.join(name);
        fs::create_dir(&folder)?;
        let (expected, events) = (Digest::generate(&folder, size)?, size.events);
        let (pipeline, table) = (fs::read_to_string(WINDOW_SUM.file("pipeline.toml"))?, format!("[streams.{SOURCE}]"));
        let (before, after) = pipeline.split_once(&table).ok_or_else(|| format!("window-sum has no {table}"))?;
        bench.stylus.load(&format!("{before}{table}\npartitions = {partitions}{after}"), &[SOURCE], &folder)?;
        fs::remove_file(folder.join(input_file(SOURCE)))?;
        let series = Series { engine: name.into(), kind: Kind::Stylus, runs: Vec::new() };
        Ok(Self { folder, events, expected, series })
    }

    fn run(&mut self, bench: &Bench<'_>) -> Result<()> {
        let usage = bench.stylus.drain(&self.folder)?;
        eprintln!("  {} took {:.2} s", self.series.engine, usage.seconds);
        self.series.runs.push(usage);
        self.expected.check(&bench.stylus.consume(WINDOW_SUM.results, &self.folder)?, &self.series.engine)
    }
}

impl Digest {
    /// Writes the events of [`SOURCE`] into `folder`, and returns their digest.
    pub fn generate(folder: &Path, size: Size) -> Result<Self> {
        eprintln!("  generating events");
        let (mut digest, mut groups) = (Self::default(), HashSet::new());
        let requests = inputs::steady_requests(size).inspect(|it| {
            groups.insert(digest.add(it.time.timestamp(), it.client, 1, it.bytes.into()));
        });
        inputs::write(folder, SOURCE, requests)?;
        Ok(Self { rows: groups.len(), ..digest })
    }

    /// Fails unless the rows in `file`, which `engine` wrote, have this digest.
    pub fn check(&self, file: &Path, engine: &str) -> Result<()> {
        let mut found = Self::default();
        for line in BufReader::new(File::open(file)?).lines() {
            let line = line?;
            let Row { window_start, client, hits, bytes } = serde_json::from_str(&line)?;
            found.add(DateTime::parse_from_rfc3339(window_start)?.timestamp(), client, hits, bytes);
            found.rows += 1;
        }
        if found == *self { Ok(()) } else { Err(format!("{engine} has wrong sums").into()) }
    }

    /// Returns a hash of the window and the client.
    fn add(&mut self, second: i64, client: Ipv4Addr, hits: u64, bytes: u64) -> u64 {
        let weight = xxh3_64_with_seed(&second.div_euclid(60).to_le_bytes(), client.to_bits().into()) | 1;
        self.hits = self.hits.wrapping_add(weight.wrapping_mul(hits));
        self.bytes = self.bytes.wrapping_add(weight.wrapping_mul(bytes));
        weight
    }
}
