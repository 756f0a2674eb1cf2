//! The event time of the examples' generators.

use chrono::{DateTime, SecondsFormat};

/// A minute. Times here are milliseconds after [`START`].
pub const MINUTE: i64 = 60_000;
/// 2025-03-01 at 09:00 UTC. It is in the past, so events may come faster than the clock without being ahead of it.
const START: i64 = 1_740_819_600_000;

/// A time as Stylus writes it.
pub fn time(millis: i64) -> String {
    DateTime::from_timestamp_millis(START + millis).unwrap_or_default().to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

/// The start of the window of `size` that holds `millis`.
pub fn window_start(millis: i64, size: i64) -> i64 {
    millis - millis.rem_euclid(size)
}
