//! The work that is timed. Each workload's queries, one for each engine, are in its folder in `tests/workloads`.

pub mod inputs;

use std::io;
use std::path::{Path, PathBuf};

pub const ALL: &[Workload] = &[
    WINDOW_SUM,
    Workload { name: "window-sum-10m", full: Size { events: 10_000_000, keys: 10_000_000 }, ..WINDOW_SUM },
    Workload::new("nexmark-q0", &["bid"], inputs::bids).stateless(),
    Workload::new("nexmark-q1", &["bid"], inputs::bids).stateless(),
    Workload::new("nexmark-q2", &["bid"], inputs::bids).stateless().with_streams(),
    Workload::new("nexmark-q5", &["bid"], inputs::bids),
    Workload::new("nexmark-q7", &["bid"], inputs::bids),
    Workload::new("nexmark-q8", &["person", "auction"], inputs::people_and_auctions),
    Workload::new("nexmark-q11", &["bid"], inputs::bids),
    Workload::new("log-merge", &["queries", "clicks"], inputs::searches).with_streams(),
    Workload { results: "ranker", has_lean: true, ..Workload::new("trending", &["pages", "events"], inputs::posts) },
];

pub const WINDOW_SUM: Workload = Workload::new("window-sum", &["requests"], inputs::requests).with_streams();

/// One question, put to each engine in its own words.
pub struct Workload {
    pub name: &'static str,
    /// Its folder in `tests/workloads`.
    pub queries: &'static str,
    /// The streams that take the events, tables first.
    pub sources: &'static [&'static str],
    /// Writes an [`input_file`] for each source into a folder, and returns the number of events.
    pub generate: fn(Size, &Path) -> io::Result<u64>,
    /// The stream that holds the answer.
    pub results: &'static str,
    pub full: Size,
    pub is_stateful: bool,
    /// It has been written for Kafka Streams too.
    pub has_streams: bool,
    /// The memory of `flink-lean` has been cut to fit it.
    pub has_lean: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Size {
    pub events: u64,
    pub keys: u32,
}

impl Size {
    pub const FULL: Self = Self { events: 5_000_000, keys: 100_000 };
}

impl Workload {
    const fn new(
        name: &'static str,
        sources: &'static [&'static str],
        generate: fn(Size, &Path) -> io::Result<u64>,
    ) -> Self {
        let (results, full) = ("results", Size::FULL);
        Self {
            name,
            queries: name,
            sources,
            generate,
            results,
            full,
            is_stateful: true,
            has_streams: false,
            has_lean: false,
        }
    }

    const fn stateless(self) -> Self {
        Self { is_stateful: false, ..self }
    }

    const fn with_streams(self) -> Self {
        Self { has_streams: true, ..self }
    }

    /// One of its queries.
    pub fn file(&self, name: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads").join(self.queries).join(name)
    }
}

/// The events of a source, as JSON Lines, in the folder where a workload runs.
pub fn input_file(source: &str) -> String {
    format!("{source}.jsonl")
}
