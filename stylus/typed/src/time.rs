//! Times as processors see them.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use stylus::Timestamp;
use stylus::codec::timestamp::{Spelling, rfc3339};

use crate::Error;

/// A moment, to the microsecond. It reads a `timestamp` column, and is written to results as RFC 3339 in UTC.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub(crate) Timestamp);

/// The times from `start` up to, and not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Window {
    /// Its first time.
    pub start: Time,
    /// The first time after it.
    pub end: Time,
}

impl Time {
    /// That many microseconds after 1970 began in UTC.
    pub const fn from_micros(micros: i64) -> Self {
        Self(Timestamp(micros))
    }

    /// The microseconds since 1970 began in UTC.
    pub const fn micros(self) -> i64 {
        self.0.0
    }

    /// The window of this `size` that holds it, as SQL's `TUMBLE` has them.
    pub fn window(self, size: Duration) -> Window {
        let size = Timestamp(0).plus(size).0.max(1);
        let start = self.micros().saturating_sub(self.micros().rem_euclid(size));
        Window { start: Self::from_micros(start), end: Self::from_micros(start.saturating_add(size)) }
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.plus(span))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.minus(span))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match rfc3339(self.0) {
            Some(text) => f.write_str(&text),
            None => write!(f, "{} microseconds from 1970", self.micros()),
        }
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Reads what a `timestamp` column accepts by default, such as `2025-03-01T10:00:05Z`.
impl std::str::FromStr for Time {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Spelling::default().parse(text).map(Self).ok_or_else(|| Error::reject(format!("`{text}` is not a time")))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if !to.is_human_readable() {
            return to.serialize_i64(self.micros());
        }
        to.serialize_str(&rfc3339(self.0).ok_or_else(|| ser::Error::custom("a time is outside the years 1 to 9999"))?)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Visitor)
    }
}

struct Visitor;

impl de::Visitor<'_> for Visitor {
    type Value = Time;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a time")
    }

    fn visit_i64<E: de::Error>(self, micros: i64) -> Result<Time, E> {
        Ok(Time::from_micros(micros))
    }

    fn visit_u64<E: de::Error>(self, micros: u64) -> Result<Time, E> {
        micros.try_into().map(Time::from_micros).map_err(E::custom)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Time, E> {
        text.parse().map_err(E::custom)
    }
}

/// Reads a parameter such as `"10m"`. Mark the field `#[serde(deserialize_with = "stylus_typed::span")]`.
pub fn span<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(from)?;
    // The parser takes a capital M for months, and people for minutes.
    let span = humantime::parse_duration(text.trim()).ok().filter(|_| !text.contains('M'));
    span.ok_or_else(|| de::Error::custom(format!("`{text}` is not a span of time, such as \"10s\" or \"5m\"")))
}
