//! Which window a time falls in. Windows count from 1970, and hold their start but not their end.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::datatypes::TimestampMicrosecondType;
use chrono::{DateTime, TimeZone};
use chrono_tz::Tz;
use stylus::Timestamp;
use stylus::schema::UTC;

pub const DAY_MICROS: i64 = 86_400_000_000;

/// Times beyond this are the ends of time that watermarks use, and stay as they are.
const FURTHEST_MICROS: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Windows {
    /// One starts every `slide_micros`, so they overlap if that is less than their size.
    Fixed { size_micros: i64, slide_micros: i64 },
    /// Calendar days, which a change of clocks makes longer or shorter.
    Days { days: i64, zone: Tz },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Start,
    End,
}

/// The start or the end of windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bound {
    pub windows: Windows,
    pub side: Side,
}

/// How the watermark of a column follows from the one by which an operator closes its groups.
#[derive(Clone, Copy, Debug)]
pub enum Follower {
    /// It has none.
    Never,
    Same,
    /// The two are bounds of the same windows.
    Paired {
        leader: Bound,
        own: Bound,
    },
}

impl Follower {
    pub fn of(self, watermark: Timestamp) -> Timestamp {
        match self {
            Self::Never => Timestamp::MIN,
            Self::Same => watermark,
            Self::Paired { leader, own } => own.of(leader.start(watermark)),
        }
    }
}

impl Windows {
    /// Windows that do not overlap.
    pub fn tumbling(size_micros: i64) -> Self {
        Self::Fixed { size_micros, slide_micros: size_micros }
    }

    /// The start of the window after the one that starts at `start`.
    pub fn next(self, start: Timestamp) -> Timestamp {
        match self {
            Self::Fixed { slide_micros, .. } => Timestamp(start.0.saturating_add(slide_micros)),
            Self::Days { .. } => self.around(start).end,
        }
    }

    /// The start of the first window that ends after `time`.
    pub fn first_after(self, time: Timestamp) -> Timestamp {
        match self {
            Self::Fixed { size_micros, .. } if time.0.unsigned_abs() <= FURTHEST_MICROS => {
                self.next(self.around(Timestamp(time.0 - size_micros)).start)
            }
            _ => self.around(time).start,
        }
    }

    /// The last window that holds `time`.
    pub fn around(self, time: Timestamp) -> Range<Timestamp> {
        if time.0.unsigned_abs() > FURTHEST_MICROS {
            return time..time;
        }
        match self {
            Self::Fixed { size_micros, slide_micros } => {
                let start = time.0 - time.0.rem_euclid(slide_micros);
                Timestamp(start)..Timestamp(start + size_micros)
            }
            Self::Days { days, zone } => {
                // A zone is less than a day from UTC, so the window starts by the day after.
                let after = time.0.div_euclid(DAY_MICROS) + 1;
                let mut first = after - after.rem_euclid(days);
                while midnight(zone, first) > time {
                    first -= days;
                }
                midnight(zone, first)..midnight(zone, first + days)
            }
        }
    }
}

/// The first moment of a local day, counted from 1970. Some zones have skipped midnight, or a whole day.
fn midnight(zone: Tz, day: i64) -> Timestamp {
    const QUARTER_HOUR_MICROS: i64 = DAY_MICROS / 96;
    let exists = |quarter| {
        let local = DateTime::from_timestamp_micros(day * DAY_MICROS + quarter * QUARTER_HOUR_MICROS)?.naive_utc();
        Some(zone.from_local_datetime(&local).earliest()?.timestamp_micros())
    };
    Timestamp((0..=96).find_map(exists).unwrap_or(day * DAY_MICROS))
}

impl Bound {
    fn pick(self, window: &Range<Timestamp>) -> Timestamp {
        match self.side {
            Side::Start => window.start,
            Side::End => window.end,
        }
    }

    /// This bound of the window that `time` falls in.
    pub fn of(self, time: Timestamp) -> Timestamp {
        self.pick(&self.windows.around(time))
    }

    /// The same for many times, which mostly fall in the window of the one before. The windows must not overlap.
    pub fn of_many(self) -> impl FnMut(Timestamp) -> Timestamp {
        let mut window = Timestamp(0)..Timestamp(0);
        move |time| {
            if !window.contains(&time) {
                window = self.windows.around(time);
            }
            self.pick(&window)
        }
    }

    /// The same for a column of times.
    pub fn of_column(self, times: &ArrayRef) -> ArrayRef {
        let mut bound = self.of_many();
        let bounds =
            times.as_primitive::<TimestampMicrosecondType>().values().iter().map(|&time| bound(Timestamp(time)).0);
        Arc::new(TimestampMicrosecondArray::new(bounds.collect(), times.nulls().cloned()).with_timezone(UTC))
    }

    /// The start of the window whose bound is `value`. It takes a watermark of the one to one of the other.
    pub fn start(self, value: Timestamp) -> Timestamp {
        match self.side {
            Side::End if value != Timestamp::MAX => self.windows.first_after(value.minus(Duration::from_micros(1))),
            _ => value,
        }
    }
}

/// Part of a node's layout, so the wording is fixed.
impl fmt::Display for Windows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed { size_micros, slide_micros } => {
                write!(f, "windows of {}s every {}s", *size_micros as f64 / 1e6, *slide_micros as f64 / 1e6)
            }
            Self::Days { days, zone } => write!(f, "windows of {days}d in {}", zone.name()),
        }
    }
}
