//! Timestamps as people write them, and as we do.

use arrow::compute::kernels::cast_utils::string_to_datetime;
use chrono::format::{Parsed, StrftimeItems};
use chrono::{NaiveTime, TimeDelta, TimeZone, Utc};
use chrono_tz::Tz;

use super::minute::{Minute, RANGE};
use crate::Timestamp;

/// ISO 8601 for local times, and in the forms that Arrow refuses: no seconds, or a space before the offset.
const ISO_FORMATS: [&str; 4] =
    ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f %#z", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M %#z"];

/// How a column's timestamps are written. The default takes ISO 8601, numbers since 1970, and
/// [other dates](super::dates) that can be read in only one way.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spelling {
    /// A `strftime` pattern, in place of ISO 8601.
    pub format: Option<String>,
    /// The zone of times that give no offset; UTC if none.
    pub zone: Option<Tz>,
    /// The unit of numbers; by their size if none.
    pub unit: Option<Unit>,
}

/// What a number since 1970 counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Seconds.
    Seconds,
    /// Milliseconds.
    Millis,
    /// Microseconds.
    Micros,
    /// Nanoseconds.
    Nanos,
}

impl Unit {
    /// Each unit then covers 1973 to 5138.
    fn by_size(magnitude: u64) -> Self {
        match magnitude {
            ..100_000_000_000 => Self::Seconds,
            100_000_000_000..100_000_000_000_000 => Self::Millis,
            100_000_000_000_000..100_000_000_000_000_000 => Self::Micros,
            _ => Self::Nanos,
        }
    }

    fn micros(self, count: i64) -> Option<i64> {
        match self {
            Self::Seconds => count.checked_mul(1_000_000),
            Self::Millis => count.checked_mul(1_000),
            Self::Micros => Some(count),
            Self::Nanos => Some(count.div_euclid(1_000)),
        }
    }
}

impl Spelling {
    /// Whether `format` is a valid `strftime` pattern.
    pub fn is_format(format: &str) -> bool {
        StrftimeItems::new(format).parse().is_ok()
    }

    /// The time that `text` stands for, to the microsecond.
    pub fn parse(&self, text: &str) -> Option<Timestamp> {
        let text = text.trim_ascii();
        let micros = match &self.format {
            Some(format) => self.formatted(text, format),
            None if text.as_bytes().get(4) == Some(&b'-') => self.iso(text),
            None => self.number(text),
        };
        micros.filter(|micros| RANGE.contains(micros)).map(Timestamp).or_else(|| super::dates::parse(self, text))
    }

    /// The time that a whole number stands for, when there is no `format`.
    #[inline]
    pub(super) fn counted(&self, count: i64) -> Option<i64> {
        self.unit_of(count.unsigned_abs()).micros(count).filter(|micros| RANGE.contains(micros))
    }

    #[inline]
    fn unit_of(&self, magnitude: u64) -> Unit {
        self.unit.unwrap_or_else(|| Unit::by_size(magnitude))
    }

    fn number(&self, text: &str) -> Option<i64> {
        if let Ok(count) = text.parse::<i64>() {
            return self.counted(count);
        }
        let count = text.parse::<f64>().ok().filter(|count| count.is_finite())?;
        let micros_each = self.unit_of(count.abs() as u64).micros(1_000)? as f64 / 1e3;
        Some((count * micros_each).round() as i64)
    }

    fn iso(&self, text: &str) -> Option<i64> {
        let by_format = || {
            let spaced = text.replacen(['T', 't'], " ", 1);
            ISO_FORMATS.iter().find_map(|format| self.formatted(&spaced, format))
        };
        Minute::new().read(text.as_bytes()).map(|time| time.0).or_else(|| match &self.zone {
            None => string_to_datetime(&Utc, text).map(|time| time.timestamp_micros()).ok().or_else(by_format),
            // Our rule for changes of clocks comes first, so that it is the same with and without a format.
            Some(zone) => by_format().or_else(|| Some(string_to_datetime(zone, text).ok()?.timestamp_micros())),
        })
    }

    fn formatted(&self, text: &str, format: &str) -> Option<i64> {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
        if parsed.offset().is_some() || parsed.timestamp().is_some() {
            return Some(parsed.to_datetime().ok()?.timestamp_micros());
        }
        let time = if parsed.hour_mod_12().is_none() {
            NaiveTime::MIN
        } else {
            parsed.set_minute(parsed.minute().unwrap_or(0).into()).ok()?;
            parsed.to_naive_time().ok()?
        };
        let local = parsed.to_naive_date().ok()?.and_time(time);
        // A time that a change of clocks repeats is its first; one that it skips is read on the old clock.
        let first =
            |local| Some(self.zone.unwrap_or(Tz::UTC).from_local_datetime(&local).earliest()?.timestamp_micros());
        first(local).or_else(|| Some(first(local.checked_sub_signed(TimeDelta::days(1))?)? + 86_400_000_000))
    }
}

/// `time` as RFC 3339 in UTC, if it lies in the years 1 to 9999.
pub fn rfc3339(time: Timestamp) -> Option<String> {
    let mut text = Vec::new();
    Minute::new().write(time, &mut text).map(|()| String::from_utf8_lossy(&text).into_owned())
}
