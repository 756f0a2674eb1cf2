//! A count and a sum for each client and minute, over ten minutes of web traffic.

use std::io::{self, Write};

use chrono::{DateTime, TimeDelta};
use stylus_tests::traffic::Traffic;

use super::{Size, Targets, Workload};

const SEED: u64 = 1;
/// 2025-01-01T00:00:00Z.
const START: TimeDelta = TimeDelta::seconds(1_735_689_600);
const SPAN: TimeDelta = TimeDelta::minutes(10);
/// Within the default lateness, so that a stream and a batch have the same answer.
const DISORDER: TimeDelta = TimeDelta::seconds(2);

pub const WORKLOAD: Workload = Workload {
    name: "window-sum",
    summary: "count and sum by key in one-minute windows, exactly-once",
    generate,
    pipeline: r#"name = "window_sum"

[streams.requests]
time = "ts"

[streams.requests.columns]
ts = "timestamp"
client = "text"
method = "text"
path = "text"
status = "int"
bytes = "int"
time_ms = "int"
country = "text"
agent = "text"

[nodes.sums]
sql = """
SELECT window_start, client, count(*) AS hits, sum(bytes) AS bytes
FROM TUMBLE(requests, ts, INTERVAL '1' MINUTE)
GROUP BY window_start, client
"""
"#,
    source: "requests",
    results: "sums",
    duckdb: "
        SELECT date_trunc('minute', ts) AS window_start, client, count(*) AS hits, sum(bytes)::BIGINT AS bytes
        FROM read_json('events.jsonl', format = 'newline_delimited',
                       columns = {ts: 'TIMESTAMP', client: 'VARCHAR', bytes: 'BIGINT'})
        GROUP BY ALL",
    targets: Targets { speed: &[("DuckDB", 0.5)], memory_mib: 512.0 },
};

fn generate(size: Size, out: &mut dyn Write) -> io::Result<()> {
    let mut traffic = Traffic::new(SEED, size.keys, DISORDER);
    // The log starts a little in, so that no straggler falls before the first window.
    let first = DateTime::UNIX_EPOCH + START + DISORDER;
    let gap_ms = (SPAN - DISORDER).num_milliseconds() as f64 / size.events as f64;
    for index in 0..size.events {
        writeln!(out, "{}", traffic.request(first + TimeDelta::milliseconds((index as f64 * gap_ms) as i64)))?;
    }
    Ok(())
}
