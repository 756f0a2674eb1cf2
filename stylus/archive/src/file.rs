//! What a file's name says, so that one listing is enough to choose among the files.
//!
//! ```text
//! date=2025-03-01/hour=10/PARTITION_FROM_TO_GENERATION_FIRST_LAST[_COLUMN_EARLIEST_LATEST].v1.parquet
//! ```
//!
//! `FIRST` and `LAST` are times of append, and `EARLIEST` and `LATEST` event times, all in whole seconds since 1970.
//! `COLUMN` is the hash of the time column's definition.

use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};
use stylus::codec::timestamp::rfc3339;
use stylus::schema::Column;
use stylus::versioned::Format;
use stylus::{LogId, Offset, Result, Timestamp};
use xxhash_rust::xxh3::xxh3_64;

use crate::layout::fingerprint;

pub(crate) const FORMAT: Format = Format { name: "file of an archive", version: 1 };

const SECOND_MICROS: i64 = 1_000_000;

/// One stream on one log. Offsets start again when a log is lost, or a stream is deleted and made again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Generation(pub u64);

impl Generation {
    /// That of the stream which has this name and [number](stylus_client::protocol::StreamInfo::number) on `log`.
    pub fn of(log: LogId, stream: &str, number: Option<u32>) -> Self {
        Self(xxh3_64(format!("{log} {stream} {}", number.unwrap_or_default()).as_bytes()))
    }
}

/// One file of an archive. It never changes, and can be read without any other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    /// Its place under the archive's location.
    pub path: String,
    /// Its size.
    pub bytes: u64,
    /// Whose offsets these are.
    pub generation: Generation,
    /// The partition of all its records.
    pub partition: u32,
    /// It has every record in this range.
    pub offsets: Range<Offset>,
    /// Its times of append, widened to whole seconds.
    pub appended: RangeInclusive<Timestamp>,
    pub(crate) times: Option<(u32, RangeInclusive<Timestamp>)>,
}

impl File {
    /// The file at `path`; none if that is not the name of one. A newer version is refused.
    pub fn named(path: &str, bytes: u64) -> Result<Option<Self>> {
        let stem = path.strip_prefix("date=").and_then(|it| it.splitn(3, '/').nth(2)?.strip_suffix(".parquet"));
        let versioned = stem.and_then(|it| it.rsplit_once(".v")).and_then(|(name, it)| Some((name, it.parse().ok()?)));
        let Some((name, version)) = versioned else { return Ok(None) };
        FORMAT.content(&[version])?;
        Ok(Self::parse(path, bytes, &name.split('_').collect::<Vec<_>>()))
    }

    fn parse(path: &str, bytes: u64, words: &[&str]) -> Option<Self> {
        let [partition, from, to, generation, first, last, rest @ ..] = words else { return None };
        let times = match rest {
            [] => None,
            [column, earliest, latest] => Some((u32::from_str_radix(column, 16).ok()?, span(earliest, latest)?)),
            _ => return None,
        };
        Some(Self {
            path: path.into(),
            bytes,
            generation: Generation(u64::from_str_radix(generation, 16).ok()?),
            partition: partition.parse().ok()?,
            offsets: Offset(from.parse().ok()?)..Offset(to.parse().ok()?),
            appended: span(first, last)?,
            times,
        })
    }

    /// The path of a file with these contents, in the folder of `hour`.
    pub(crate) fn path_in(&self, hour: Timestamp) -> String {
        let Self { partition, offsets: Range { start, end }, generation, .. } = self;
        let words = |span: &RangeInclusive<Timestamp>| {
            format!("{}_{}", span.start().0.div_euclid(SECOND_MICROS), span.end().0.div_euclid(SECOND_MICROS))
        };
        // A Kafka producer can give a record any time at all.
        let hour = rfc3339(hour).unwrap_or_else(|| "1970-01-01T00".into());
        let times = self.times.as_ref().map(|(column, span)| format!("_{column:08x}_{}", words(span)));
        format!(
            "date={}/hour={}/{partition}_{:012}_{:012}_{:016x}_{}{}.v{}.parquet",
            &hour[..10],
            &hour[11..13],
            start.0,
            end.0,
            generation.0,
            words(&self.appended),
            times.unwrap_or_default(),
            FORMAT.version
        )
    }

    /// The values of the column `time`, widened to whole seconds. None unless that was the stream's time column, as
    /// it is defined now, when the file was written.
    pub fn times(&self, time: &Column) -> Option<RangeInclusive<Timestamp>> {
        self.times.clone().filter(|(column, _)| *column == fingerprint(time)).map(|(_, span)| span)
    }
}

fn span(first: &str, last: &str) -> Option<RangeInclusive<Timestamp>> {
    let micros = |seconds: &str| Some(seconds.parse::<i64>().ok()?.saturating_mul(SECOND_MICROS));
    Some(Timestamp(micros(first)?)..=Timestamp(micros(last)?.saturating_add(SECOND_MICROS - 1)))
}
