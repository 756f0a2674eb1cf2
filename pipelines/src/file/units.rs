//! Spans of time, sizes and retention, as they are written in the file.

use std::time::Duration;

use stylus_client::protocol::Retention;

use super::table::Value;
use crate::Error;

pub(super) const DEFAULT_RETENTION: Retention =
    Retention { age: Some(Duration::from_secs(7 * 86_400)), bytes: None, cap_bytes: Some(100 << 30) };

/// Far above any use, and far below what overflows a clock.
const LONGEST: Duration = Duration::from_secs(1000 * 365 * 86_400);

const SIZE_UNITS: [(&str, u64); 9] = [
    ("b", 1),
    ("kb", 1_000),
    ("mb", 1_000_000),
    ("gb", 1_000_000_000),
    ("tb", 1_000_000_000_000),
    ("kib", 1 << 10),
    ("mib", 1 << 20),
    ("gib", 1 << 30),
    ("tib", 1 << 40),
];

pub(super) fn duration(value: Value<'_>) -> Result<Duration, Error> {
    const FORM: &str = "a span of time in quotes, such as \"500ms\", \"10s\", \"5m\", \"2h\" or \"7d\"";
    let text = value.text_like(FORM)?;
    parse_duration(&text).ok_or_else(|| value.error(format!("`{text}` is not {FORM}")))
}

/// A capital M is refused: the parser takes it for months, and people for minutes.
fn parse_duration(text: &str) -> Option<Duration> {
    humantime::parse_duration(text.trim()).ok().filter(|span| *span <= LONGEST && !text.contains('M'))
}

/// The time between two things that recur.
pub(super) fn interval(value: Value<'_>) -> Result<Duration, Error> {
    let span = duration(value)?;
    if span.is_zero() { Err(value.error("it must be longer than zero")) } else { Ok(span) }
}

pub(super) fn size(value: Value<'_>) -> Result<u64, Error> {
    const FORM: &str = "a size in quotes, such as \"256MiB\" or \"10GB\"";
    let text = value.text_like(FORM)?;
    parse_size(&text).ok_or_else(|| value.error(format!("`{text}` is not {FORM}")))
}

/// The bytes in a size such as `256MiB` or `10GB`.
pub fn parse_size(text: &str) -> Option<u64> {
    let (number, unit) = text.trim().split_at(text.trim().find(|c: char| c.is_ascii_alphabetic())?);
    let (_, bytes) = SIZE_UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    number.trim().parse::<f64>().ok().filter(|count| *count > 0.0).map(|count| (count * *bytes as f64) as u64)
}

/// `"7d"`, `"10GiB"`, `"forever"`, or a table of `age`, `size` and `cap`.
pub(super) fn retention(value: Value<'_>) -> Result<Retention, Error> {
    let unlimited = Retention { age: None, ..DEFAULT_RETENTION };
    if value.is_table() {
        let table = value.table()?;
        table.allow(&["age", "size", "cap"], &[])?;
        return Ok(Retention {
            age: table.get("age").map(duration).transpose()?,
            bytes: table.get("size").map(size).transpose()?,
            cap_bytes: table.get("cap").map(size).transpose()?.or(unlimited.cap_bytes),
        });
    }
    const FORM: &str = "an age such as \"7d\", a size such as \"10GiB\", or \"forever\"";
    let text = value.text_like(FORM)?;
    match (parse_duration(&text), parse_size(&text)) {
        (None, None) if text != "forever" => Err(value.error(format!("`{text}` is not {FORM}"))),
        (age, bytes) => Ok(Retention { age, bytes, ..unlimited }),
    }
}
