//! The work that is timed. To add some, write a file like `window_sum.rs` and list it in [`ALL`].

mod window_sum;

use std::io::{self, Write};

pub const ALL: &[Workload] = &[window_sum::WORKLOAD];

/// The generated input, as JSON Lines, in the workload's folder.
pub const EVENTS_FILE: &str = "events.jsonl";

/// One question, put to each engine in its own words.
pub struct Workload {
    pub name: &'static str,
    pub summary: &'static str,
    /// Writes the same events each time.
    pub generate: fn(Size, &mut dyn Write) -> io::Result<()>,
    /// The pipeline file.
    pub pipeline: &'static str,
    /// The stream that takes the events.
    pub source: &'static str,
    /// The stream that holds the answer.
    pub results: &'static str,
    /// The query for DuckDB, which reads [`EVENTS_FILE`].
    pub duckdb: &'static str,
    pub targets: Targets,
}

/// What Stylus must reach at [`Size::FULL`].
pub struct Targets {
    /// For each peer, the least multiple of its speed.
    pub speed: &'static [(&'static str, f64)],
    /// The bound on the peak memory of all processes together.
    pub memory_mib: f64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Size {
    pub events: u64,
    pub keys: u32,
}

impl Size {
    pub const FULL: Self = Self { events: 5_000_000, keys: 100_000 };
}
