//! For each pipeline in `pipelines/examples`: seeded input, and a naive model of the answer.

pub mod log_merge;
pub mod trending;

use chrono::{DateTime, SecondsFormat};

/// A minute. Times here are milliseconds after [`START`].
pub const MINUTE: i64 = 60_000;
/// 2025-03-01 at 09:00 UTC. It is in the past, so events may come faster than the clock without being ahead of it.
const START: i64 = 1_740_819_600_000;

/// A time as Stylus writes it.
pub fn time(millis: i64) -> String {
    DateTime::from_timestamp_millis(START + millis).unwrap_or_default().to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

/// Records as JSON Lines.
pub fn lines(records: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    records.into_iter().map(|record| format!("{record}\n")).collect()
}

fn window_start(millis: i64, size: i64) -> i64 {
    millis - millis.rem_euclid(size)
}
