//! Seeded web traffic: the same seed and times give the same requests.

use std::fmt;
use std::net::Ipv4Addr;

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};

/// Clients are numbered from here, so up to 16 million of them have private addresses.
const FIRST_CLIENT: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 0);
const PAGES: u32 = 500;
const SECTIONS: [&str; 4] = ["products", "articles", "reviews", "categories"];
const COUNTRIES: [&str; 8] = ["US", "IN", "BR", "DE", "JP", "NG", "FR", "GB"];
const AGENTS: [&str; 4] =
    ["Chrome/139.0 (Windows)", "Chrome/139.0 (Android)", "Safari/18.6 (iPhone)", "Firefox/141.0 (Linux)"];

/// An endless source of requests.
pub struct Traffic {
    random: fastrand::Rng,
    clients: u32,
    disorder: TimeDelta,
}

/// One line of an access log. It displays as a JSON object of about 185 bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// When it was made.
    pub time: DateTime<Utc>,
    /// Who made it.
    pub client: Ipv4Addr,
    /// The HTTP status.
    pub status: u16,
    /// The size of the answer.
    pub bytes: u32,
    method: &'static str,
    page: u32,
    millis: u32,
    country: &'static str,
    agent: &'static str,
}

impl Traffic {
    /// Requests spread evenly over `clients`, each logged up to `disorder` after it was made.
    pub fn new(seed: u64, clients: u32, disorder: TimeDelta) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), clients, disorder }
    }

    /// The next request, which reaches the log at `now`.
    pub fn request(&mut self, now: DateTime<Utc>) -> Request {
        let random = &mut self.random;
        let client = random.u32(..self.clients);
        let status = match random.u8(..100) {
            0..86 => 200,
            86..93 => 302,
            93..98 => 404,
            _ => 500,
        };
        Request {
            time: now - TimeDelta::milliseconds(random.i64(0..=self.disorder.num_milliseconds())),
            client: Ipv4Addr::from_bits(FIRST_CLIENT.to_bits().wrapping_add(client)),
            status,
            bytes: if status == 200 { random.u32(2_000..60_000) } else { random.u32(150..600) },
            method: if random.u8(..10) == 0 { "POST" } else { "GET" },
            // The lesser of two draws makes some pages more popular than others.
            page: random.u32(..PAGES).min(random.u32(..PAGES)),
            millis: random.u32(2..400),
            country: COUNTRIES[client as usize % COUNTRIES.len()],
            agent: AGENTS[client as usize / COUNTRIES.len() % AGENTS.len()],
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { time, client, status, bytes, method, page, millis, country, agent } = self;
        let time = time.to_rfc3339_opts(SecondsFormat::Millis, true);
        let section = SECTIONS[*page as usize % SECTIONS.len()];
        write!(out, r#"{{"ts":"{time}","client":"{client}","method":"{method}","path":"/{section}/{page}","#)?;
        write!(out, r#""status":{status},"bytes":{bytes},"time_ms":{millis},"country":"{country}","agent":"{agent}"}}"#)
    }
}
