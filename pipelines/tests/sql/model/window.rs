//! Windows whose bounds do not depend on the records.

use std::collections::BTreeMap;

use chrono::{DateTime, NaiveDate, NaiveTime, TimeZone};
use chrono_tz::Tz;
use fastrand::Rng;

use super::{Record, SECOND, judge};
use crate::harness::case::interval;
use crate::harness::pick;

#[derive(Clone, Copy)]
pub enum Windows {
    Tumble { size: i64 },
    Hop { slide: i64, size: i64 },
    Days(Tz),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Window {
    pub start: i64,
    pub end: i64,
}

pub struct Filled {
    pub windows: BTreeMap<Window, Vec<Record>>,
    pub late: Vec<(&'static str, i64)>,
}

impl Windows {
    pub fn tumble(rng: &mut Rng) -> Self {
        Self::Tumble { size: pick(rng, &[1, 7, 10, 30]) * SECOND }
    }

    /// A record is in about `overlap` windows. Half the time the slide does not divide the size.
    pub fn hop(rng: &mut Rng, overlap: i64) -> Self {
        let slide = rng.i64(2..=(60 / overlap).clamp(3, 10));
        let rest = if rng.bool() { rng.i64(1..slide) } else { 0 };
        Self::Hop { slide: slide * SECOND, size: (slide * overlap + rest) * SECOND }
    }

    pub fn tumble_or_hop(rng: &mut Rng) -> Self {
        match pick(rng, &[1, 1, 3, 12]) {
            1 => Self::tumble(rng),
            overlap => Self::hop(rng, overlap),
        }
    }

    pub fn sql(self, input: &str, time: &str) -> String {
        match self {
            Self::Tumble { size } => format!("TUMBLE({input}, {time}, {})", interval(size)),
            Self::Hop { slide, size } => format!("HOP({input}, {time}, {}, {})", interval(slide), interval(size)),
            Self::Days(zone) => format!("TUMBLE({input}, {time}, INTERVAL '1' DAY, '{zone}')"),
        }
    }

    /// The windows that hold `time`, the last first.
    pub fn around(self, time: i64) -> Vec<Window> {
        match self {
            Self::Tumble { size } => Self::Hop { slide: size, size }.around(time),
            Self::Hop { slide, size } => {
                let starts = (0..).map(|back| (time.div_euclid(slide) - back) * slide);
                starts.map(|start| Window { start, end: start + size }).take_while(|it| time < it.end).collect()
            }
            Self::Days(zone) => {
                let day = DateTime::from_timestamp_micros(time).unwrap().with_timezone(&zone).date_naive();
                let midnight = |day: NaiveDate| zone.from_local_datetime(&day.and_time(NaiveTime::MIN)).unwrap();
                let (start, end) = (midnight(day), midnight(day.succ_opt().unwrap()));
                vec![Window { start: start.timestamp_micros(), end: end.timestamp_micros() }]
            }
        }
    }

    /// A record counts in each of its windows whose end its watermark has not reached, and is late if there is none.
    pub fn fill(self, records: &[Record]) -> Filled {
        let last_end = |record: &Record| self.around(record.ts)[0].end;
        let judged = judge(records, |record| last_end(record) <= record.watermark, last_end);
        let mut windows = BTreeMap::<Window, Vec<Record>>::new();
        for record in judged.on_time {
            for window in self.around(record.ts).into_iter().filter(|window| window.end > record.watermark) {
                windows.entry(window).or_default().push(record.clone());
            }
        }
        Filled { windows, late: judged.late }
    }

    /// The values in each window, for timed results of another node, which are never late.
    pub fn gather<T: Clone>(self, results: impl IntoIterator<Item = (i64, T)>) -> BTreeMap<Window, Vec<T>> {
        let mut windows = BTreeMap::<Window, Vec<T>>::new();
        for (time, value) in results {
            self.around(time).into_iter().for_each(|window| windows.entry(window).or_default().push(value.clone()));
        }
        windows
    }
}
