//! The same events in ever longer windows with one slide. The cost should follow the rows out, not the overlap.

use std::io::{self, Write};

use super::{Bench, MINUTE_MS, START_MS, Solo, ensure_count};
use crate::workload::Size;
use crate::{Result, report};

pub const SOLO: Solo = Solo { name: "hop-overlap", run };

const OVERLAPS: [u64; 4] = [1, 6, 60, 360];
const SLIDE_SECONDS: u64 = 10;
const SPAN_MS: u64 = 120 * MINUTE_MS;
/// Within the default lateness, so that each event counts in all its windows.
const DISORDER_MS: u64 = 2_000;
/// So few that nearly every key is in every slide, and the overlap adds few rows.
const KEYS: u32 = 1_000;

fn pipeline(overlap: u64) -> String {
    let size = overlap * SLIDE_SECONDS;
    format!(
        r#"name = "hop_overlap"

[streams.events]
time = "ts"
columns = {{ ts = "timestamp", page = "text", bytes = "int" }}

[nodes.results]
sql = """
SELECT window_start, page, count(*) AS hits, sum(bytes) AS bytes
FROM HOP(events, ts, INTERVAL '{SLIDE_SECONDS}' SECOND, INTERVAL '{size}' SECOND)
GROUP BY window_start, page
"""
"#
    )
}

fn run(bench: &Bench<'_>) -> Result<()> {
    let (events, keys) = (bench.options.events.unwrap_or(Size::FULL.events), bench.options.keys.unwrap_or(KEYS));
    println!("{}: count and sum by key in windows that slide by {SLIDE_SECONDS} s", SOLO.name);
    println!("{events} events over {} minutes, {keys} keys\n", SPAN_MS / MINUTE_MS);
    bench.load(&pipeline(1), |out| generate(events, keys, out))?;
    let (mut all, mut rows_out) = (Vec::new(), Vec::new());
    for overlap in OVERLAPS {
        let mut rows = 0;
        all.push(bench.measure(&format!("overlap {overlap}"), &pipeline(overlap), bench.options.runs, || {
            let mut hits = 0;
            rows = 0_u64;
            bench.results(|row| (rows, hits) = (rows + 1, hits + row["hits"].as_u64().unwrap_or(0)))?;
            ensure_count("hits in all windows", hits, events * overlap)
        })?);
        rows_out.push(format!("{rows} at overlap {overlap}"));
    }
    report::table(&all, events);
    println!("\nRows out: {}", rows_out.join(", "));
    Ok(())
}

fn generate(events: u64, keys: u32, out: &mut dyn Write) -> io::Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    for index in 0..events {
        let ts = START_MS + index * (SPAN_MS - DISORDER_MS) / events + random.u64(..DISORDER_MS);
        let (page, bytes) = (random.u32(..keys), random.u32(150..60_000));
        writeln!(out, r#"{{"ts":{ts},"page":"/articles/{page}","bytes":{bytes}}}"#)?;
    }
    Ok(())
}
