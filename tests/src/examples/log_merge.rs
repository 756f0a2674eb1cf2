//! Search queries and their clicks, as two data centres log them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{MINUTE, time, window_start};

/// The pipeline file.
pub const PIPELINE: &str = include_str!("../../../pipelines/examples/log-merge/pipeline.toml");
/// How many data centres there are.
pub const CENTRES: usize = 2;

/// How long after its query a click still counts.
const REACH: i64 = 10 * MINUTE;
const WINDOW: i64 = 5 * MINUTE;
/// Less than the pipeline's lateness, so that no record is late.
const DISORDER: i64 = 20_000;
const HOT_MARKET: &str = "en-US";
const OTHER_MARKETS: [&str; 7] = ["en-GB", "de-DE", "fr-FR", "ja-JP", "pt-BR", "es-MX", "hi-IN"];
const WORDS: [&str; 8] = ["weather", "news", "maps", "flights", "recipes", "football", "translate", "jobs"];

/// Searches, with all that came of each.
pub struct Searches(Vec<Search>);

struct Search {
    id: i64,
    market: &'static str,
    query: &'static str,
    made: Logged,
    /// Each with the position of the result that was clicked.
    clicks: Vec<(Logged, u8)>,
}

/// When something happened, and when and where it reached a log.
#[derive(Clone, Copy)]
struct Logged {
    millis: i64,
    arrival: i64,
    centre: usize,
}

impl Searches {
    /// One for every `gap` milliseconds until the time `end`. The same seed gives the same ones.
    pub fn new(seed: u64, gap: i64, end: i64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self((0..end / gap).map(|id| Search::new(&mut random, id, id * gap)).collect())
    }

    /// The same searches, all logged in data centre 0.
    #[must_use]
    pub fn in_first_centre(mut self) -> Self {
        for Search { made, clicks, .. } in &mut self.0 {
            clicks.iter_mut().map(|(click, _)| click).chain([made]).for_each(|logged| logged.centre = 0);
        }
        self
    }

    /// The stream `queries` of one data centre.
    pub fn queries(&self, centre: usize) -> Vec<Value> {
        let record =
            |it: &Search| json!({ "ts": time(it.made.millis), "id": it.id, "market": it.market, "query": it.query });
        log(centre, self.0.iter().map(|search| (search.made, record(search))))
    }

    /// The stream `clicks` of one data centre.
    pub fn clicks(&self, centre: usize) -> Vec<Value> {
        let clicks = self.0.iter().flat_map(|Search { id, market, clicks, .. }| {
            clicks.iter().map(move |(click, position)| {
                (*click, json!({ "ts": time(click.millis), "query_id": id, "market": market, "position": position }))
            })
        });
        log(centre, clicks)
    }

    /// What the node `merged` should give.
    pub fn merged(&self) -> Vec<Value> {
        let mut rows = Vec::new();
        for search @ Search { id, market, query, made, .. } in &self.0 {
            let mut clicks: Vec<_> = search.counted().map(|(click, at)| (Some(time(click.millis)), Some(at))).collect();
            if clicks.is_empty() {
                clicks.push((None, None));
            }
            rows.extend(clicks.into_iter().map(|(clicked_at, position)| {
                json!({
                    "ts": time(made.millis), "id": id, "market": market, "query": query,
                    "clicked_at": clicked_at, "position": position,
                })
            }));
        }
        rows
    }

    /// What the node `rates` should give.
    pub fn rates(&self) -> Vec<Value> {
        let mut counts = BTreeMap::<_, (usize, usize)>::new();
        for search in &self.0 {
            let (queries, clicks) =
                counts.entry((window_start(search.made.millis, WINDOW), search.market)).or_default();
            (*queries, *clicks) = (*queries + 1, *clicks + search.counted().count());
        }
        let row = |((start, market), (queries, clicks))| {
            json!({
                "window_start": time(start), "market": market, "queries": queries, "clicks": clicks,
                "click_through_rate": clicks as f64 / queries as f64,
            })
        };
        counts.into_iter().map(row).collect()
    }
}

impl Search {
    fn new(random: &mut fastrand::Rng, id: i64, millis: i64) -> Self {
        let market = if random.u8(..10) < 8 { HOT_MARKET } else { OTHER_MARKETS[random.usize(..OTHER_MARKETS.len())] };
        let (query, made) = (WORDS[random.usize(..WORDS.len())], Logged::new(random, millis));
        let clicks = (0..[0, 0, 0, 1, 1, 2][random.usize(..6)]).map(|_| {
            // Most come at once. Some are on either side of the join's bound, or just on it.
            let delay = match random.u8(..20) {
                0 => REACH + random.i64(-1..=1),
                1 | 2 => random.i64(0..2 * REACH),
                _ => random.i64(0..MINUTE / 2),
            };
            (Logged::new(random, millis + delay), random.u8(1..=10).min(random.u8(1..=10)))
        });
        Self { id, market, query, made, clicks: clicks.collect() }
    }

    fn counted(&self) -> impl Iterator<Item = &(Logged, u8)> {
        self.clicks.iter().filter(|(click, _)| click.millis <= self.made.millis + REACH)
    }
}

impl Logged {
    fn new(random: &mut fastrand::Rng, millis: i64) -> Self {
        Self { millis, arrival: millis + random.i64(0..=DISORDER), centre: random.usize(..CENTRES) }
    }
}

fn log(centre: usize, records: impl Iterator<Item = (Logged, Value)>) -> Vec<Value> {
    let mut records: Vec<_> = records.filter(|(logged, _)| logged.centre == centre).collect();
    records.sort_by_key(|(logged, _)| logged.arrival);
    records.into_iter().map(|(_, record)| record).collect()
}
