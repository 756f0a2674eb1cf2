//! Posts and views on the pages of a social site. In each topic, one tag after another has a surge.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Value, json};

use super::clock::{MINUTE, time, window_start};

/// The pipeline file.
pub const PIPELINE: &str = include_str!("../../../pipelines/examples/trending/pipeline.toml");
/// The span of one ranking.
pub const WINDOW: i64 = 5 * MINUTE;
/// The span that a window is compared with.
pub const HISTORY: i64 = 60 * MINUTE;
/// Each topic, with its tags from the most popular to the least.
pub const TOPICS: [(&str, [&str; 8]); 3] = [
    ("music", ["pop", "rock", "jazz", "tour", "vinyl", "opera", "encore", "banjo"]),
    ("science", ["space", "climate", "genes", "robots", "eclipse", "comet", "fossil", "quark"]),
    ("sport", ["football", "tennis", "cricket", "derby", "rowing", "judo", "relay", "darts"]),
];

const PAGES: usize = 300;
/// Pages that have events and are not in the table.
const UNKNOWN_PAGES: usize = 6;
/// Less than the pipeline's lateness, so that no event is late.
const DISORDER: i64 = 5_000;
const SURGE: i64 = 25 * MINUTE;
const RANKED: usize = 3;

/// An endless source of events: the same seed gives the same ones.
pub struct Events {
    random: fastrand::Rng,
    seed: u64,
    gap: i64,
    now: i64,
}

/// It displays as a JSON object.
#[derive(Clone, Debug)]
pub struct Event {
    millis: i64,
    kind: &'static str,
    page: usize,
    tag: &'static str,
}

/// What the node `ranker` should give.
#[derive(Default)]
pub struct Model {
    /// By window start and topic, then by tag.
    posts: BTreeMap<(i64, &'static str), BTreeMap<&'static str, i64>>,
}

/// The rows of the table `pages`.
pub fn pages() -> impl Iterator<Item = Value> {
    (0..PAGES).map(|page| json!({ "page": page, "topic": TOPICS[page % TOPICS.len()].0 }))
}

impl Events {
    /// One event for every `gap` milliseconds.
    pub fn new(seed: u64, gap: i64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), seed, gap, now: 0 }
    }

    /// The further events that are logged before the time `end`.
    pub fn until(&mut self, end: i64) -> impl Iterator<Item = Event> {
        std::iter::from_fn(move || (self.now < end).then(|| self.event()))
    }

    fn event(&mut self) -> Event {
        let (random, now) = (&mut self.random, self.now);
        self.now += self.gap;
        let page = random.usize(..PAGES + UNKNOWN_PAGES);
        let topic = page % TOPICS.len();
        let tags = TOPICS[topic].1;
        // Topics surge out of step. A surge takes one of the five rarest tags, and builds up to a third of the topic.
        let clock = now + topic as i64 * SURGE / 3;
        let tag = if random.i64(0..3 * SURGE) < clock % SURGE {
            3 + ((self.seed % 5) as usize + topic + 2 * (clock / SURGE) as usize) % 5
        } else {
            random.usize(..tags.len()).min(random.usize(..tags.len()))
        };
        let kind = if random.u8(..3) == 0 { "view" } else { "post" };
        Event { millis: (now - random.i64(0..=DISORDER)).max(0), kind, page, tag: tags[tag] }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { millis, kind, page, tag } = self;
        write!(out, r#"{{"ts":"{}","kind":"{kind}","page":{page},"tag":"{tag}"}}"#, time(*millis))
    }
}

impl Model {
    /// Counts an event.
    pub fn add(&mut self, event: &Event) {
        if event.kind == "post" && event.page < PAGES {
            let group = (window_start(event.millis, WINDOW), TOPICS[event.page % TOPICS.len()].0);
            *self.posts.entry(group).or_default().entry(event.tag).or_default() += 1;
        }
    }

    /// The rows once every window has closed, by window, topic and rank.
    pub fn ranked(&self) -> Vec<Value> {
        let mut rows = Vec::new();
        for (&(start, topic), tags) in &self.posts {
            let usual = |tag: &str| -> i64 {
                let windows = (0..HISTORY / WINDOW).filter_map(|back| self.posts.get(&(start - back * WINDOW, topic)));
                windows.filter_map(|tags| tags.get(tag)).sum()
            };
            let scored = tags.iter().map(|(tag, posts)| (Reverse(100 * 12 * posts / (usual(tag) + 120)), tag, posts));
            let mut scored: Vec<_> = scored.collect();
            scored.sort();
            rows.extend(scored.into_iter().take(RANKED).map(|(Reverse(score), tag, posts)| {
                json!({ "window_start": time(start), "topic": topic, "tag": tag, "posts": posts, "score": score })
            }));
        }
        rows
    }
}
