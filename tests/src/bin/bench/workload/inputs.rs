//! The workloads' events. Each function writes the same ones every time, and returns how many it wrote.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use chrono::{DateTime, TimeDelta};
use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::{Event, EventType};
use stylus_tests::examples::log_merge::Searches;
use stylus_tests::examples::{MINUTE, trending};
use stylus_tests::traffic::{Request, Traffic};

use super::{Size, input_file};

const SEED: u64 = 1;
/// 2025-01-01T00:00:00Z.
const START: TimeDelta = TimeDelta::seconds(1_735_689_600);
const TRAFFIC_SPAN: TimeDelta = TimeDelta::minutes(10);
/// Within the default lateness, so that a stream and a batch have the same answer.
const DISORDER: TimeDelta = TimeDelta::seconds(2);
/// Of the two examples, unless they have too many events to give each a millisecond.
const EXAMPLE_SPAN: i64 = 50 * MINUTE;

pub fn requests(size: Size, folder: &Path) -> io::Result<u64> {
    write(folder, "requests", paced_requests(size, size.events))
}

/// At the pace of the full-size [`requests`], for as long as it takes.
pub fn steady_requests(size: Size) -> impl Iterator<Item = Request> {
    paced_requests(size, Size::FULL.events)
}

fn paced_requests(size: Size, events_per_span: u64) -> impl Iterator<Item = Request> {
    let mut traffic = Traffic::new(SEED, size.keys, DISORDER);
    // The log starts a little in, so that no straggler falls before the first window.
    let first = DateTime::UNIX_EPOCH + START + DISORDER;
    let gap_ms = (TRAFFIC_SPAN - DISORDER).num_milliseconds() as f64 / events_per_span as f64;
    (0..size.events).map(move |index| traffic.request(first + TimeDelta::milliseconds((index as f64 * gap_ms) as i64)))
}

pub fn bids(size: Size, folder: &Path) -> io::Result<u64> {
    write(folder, "bid", nexmark(EventType::Bid, size.events))
}

/// Nexmark has three auctions for each person.
pub fn people_and_auctions(size: Size, folder: &Path) -> io::Result<u64> {
    let people = write(folder, "person", nexmark(EventType::Person, size.events / 4))?;
    Ok(people + write(folder, "auction", nexmark(EventType::Auction, size.events - people))?)
}

/// A search has two thirds of a click on average.
pub fn searches(size: Size, folder: &Path) -> io::Result<u64> {
    let (gap, end) = pace(size.events * 3 / 5);
    let searches = Searches::new(SEED, gap, end).in_first_centre();
    Ok(write(folder, "queries", searches.queries(0))? + write(folder, "clicks", searches.clicks(0))?)
}

pub fn posts(size: Size, folder: &Path) -> io::Result<u64> {
    let (gap, end) = pace(size.events);
    write(folder, "pages", trending::pages())?;
    write(folder, "events", trending::Events::new(SEED, gap).until(end))
}

/// The milliseconds between `events`, and the time of their end.
fn pace(events: u64) -> (i64, i64) {
    let events = events.max(1).cast_signed();
    let gap = (EXAMPLE_SPAN / events).max(1);
    (gap, gap * events)
}

/// The crate's defaults: 10,000 events of all kinds for each second, in order.
fn nexmark(kind: EventType, events: u64) -> impl Iterator<Item = String> {
    let config = NexmarkConfig { base_time: START.num_milliseconds().cast_unsigned(), ..NexmarkConfig::default() };
    let line = |event| match event {
        Event::Person(person) => serde_json::to_string(&person),
        Event::Auction(auction) => serde_json::to_string(&auction),
        Event::Bid(bid) => serde_json::to_string(&bid),
    };
    EventGenerator::new(config).with_type_filter(kind).take(events as usize).flat_map(line)
}

pub fn write(folder: &Path, stream: &str, records: impl IntoIterator<Item = impl Display>) -> io::Result<u64> {
    let (mut file, mut count) = (BufWriter::new(File::create(folder.join(input_file(stream)))?), 0);
    for record in records {
        writeln!(file, "{record}")?;
        count += 1;
    }
    file.flush().map(|()| count)
}
