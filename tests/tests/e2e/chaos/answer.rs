//! The pipeline under test, and what each of its streams must hold in the end.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};
use stylus_tests::{Process, wait};

use crate::support::events::{self, Event};
use crate::support::model::Model;
use crate::support::pipeline::{chain, node};
use crate::support::project::Project;
use crate::support::rows::{self, assert_same};

pub const PARTITIONS: usize = 3;
/// Each node, and its number of shards.
pub const NODES: [(&str, usize); 5] = [("kept", 2), ("totals", 2), ("rollup", 1), ("pairs", 2), ("lifetime", 1)];
const REACH_SECONDS: i64 = 10;
const BUCKETS: usize = 5_000;

/// The filter, window and second window of [`chain`], and beside them a join and running totals.
pub fn pipeline() -> String {
    let [kept, totals, rollup, pairs, lifetime] = NODES.map(|(_, shards)| shards);
    let join = format!(
        "SELECT a.id AS low, b.id AS high\n\
         FROM (SELECT id, ts, name FROM events WHERE n < 0) a\n\
         LEFT JOIN (SELECT id, ts, name FROM events WHERE n >= 60) b\n\
         ON a.name = b.name AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '{REACH_SECONDS}' SECOND"
    );
    let running = format!("SELECT id % {BUCKETS} AS bucket, count(*) AS hits, sum(n) AS total FROM kept GROUP BY 1");
    chain(PARTITIONS, [kept, totals, rollup]) + &node("pairs", pairs, &join) + &node("lifetime", lifetime, &running)
}

pub struct Answer {
    events: Vec<Event>,
    kept: Vec<Event>,
    model: Model,
    pairs: Vec<Value>,
}

impl Answer {
    /// `events` end with one for each partition that closes the windows.
    pub fn of(events: Vec<Event>) -> Self {
        let is_kept = |event: &Event| event.n >= 0;
        let model = Model::new(PARTITIONS).feed_where(&events[..events.len() - PARTITIONS], is_kept);
        let (kept, pairs) = (events.iter().filter(|it| is_kept(it)).cloned().collect(), pairs(&events, &model));
        Self { events, kept, model, pairs }
    }

    /// Waits until no result is outstanding.
    pub fn await_all(&self, project: &Project, follower: &Process) {
        let totals = self.model.totals();
        project.await_rows("totals", &totals);
        project.await_rows("rollup", &self.model.rollup());
        project.await_rows("pairs", &self.pairs);
        project.await_caught_up("lifetime");
        wait::until("the follower", || follower.stdout().matches('\n').count() >= totals.len()).unwrap();
    }

    pub fn assert_exact(&self, project: &Project, follower: &Process) {
        let exact = |what: &str, found: &[Value], expected: &[Value]| {
            print!("{what:<40}");
            assert_same(found, expected);
            println!("{:>9} rows, exact", found.len());
        };
        let Self { events, kept, model, pairs } = self;
        exact("events", &project.consume("events"), &events::rows(events));
        exact("kept (a filter)", &project.consume("kept"), &events::rows(kept));
        exact("totals (a window over kept)", &project.consume("totals"), &model.totals());
        exact("totals, as read during the faults", &rows::parse(&follower.stdout()), &model.totals());
        exact("totals.rejects", &project.rejected_ids("totals", "late"), model.late());
        exact("rollup (a window over totals)", &project.consume("rollup"), &model.rollup());
        exact("pairs (a left join)", &project.consume("pairs"), pairs);
        let late = events.iter().filter(|it| (is_low(it) || is_high(it)) && model.is_straggler(it));
        exact(
            "pairs.rejects",
            &project.rejected_ids("pairs", "late"),
            &late.map(|it| json!(it.id)).collect::<Vec<_>>(),
        );
        exact("lifetime (running totals over kept)", &newest(project.consume("lifetime")), &lifetime(kept));
        for node in ["kept", "rollup", "lifetime"] {
            assert_eq!(project.consume(&format!("{node}.rejects")), [] as [Value; 0]);
        }
    }
}

fn is_low(event: &Event) -> bool {
    event.n < 0
}

fn is_high(event: &Event) -> bool {
    event.n >= 60
}

fn pairs(events: &[Event], model: &Model) -> Vec<Value> {
    let punctual = || events.iter().filter(|event| !model.is_straggler(event));
    let mut highs = HashMap::<_, Vec<_>>::new();
    for high in punctual().filter(|event| is_high(event)) {
        highs.entry((&high.name, high.seconds)).or_default().push(high.id);
    }
    let mut rows = Vec::new();
    for low in punctual().filter(|event| is_low(event)) {
        let (before, reach) = (rows.len(), low.seconds..=low.seconds + REACH_SECONDS);
        let matches = reach.filter_map(|seconds| highs.get(&(&low.name, seconds))).flatten();
        rows.extend(matches.map(|high| json!({ "low": low.id, "high": high })));
        if rows.len() == before {
            rows.push(json!({ "low": low.id, "high": null }));
        }
    }
    rows
}

fn lifetime(kept: &[Event]) -> Vec<Value> {
    let mut buckets = BTreeMap::<usize, (i64, i64)>::new();
    for event in kept {
        let (hits, total) = buckets.entry(event.id % BUCKETS).or_default();
        (*hits, *total) = (*hits + 1, *total + event.n);
    }
    buckets
        .into_iter()
        .map(|(bucket, (hits, total))| json!({ "bucket": bucket, "hits": hits, "total": total }))
        .collect()
}

/// Each bucket's newest row. The earlier ones depend on timing, but none may be repeated or go back.
fn newest(rows: Vec<Value>) -> Vec<Value> {
    let mut newest = BTreeMap::new();
    for row in rows {
        if let Some(before) = newest.insert(row["bucket"].as_u64(), row.clone()) {
            assert!(before["hits"].as_u64() < row["hits"].as_u64(), "{row} came after {before}");
        }
    }
    newest.into_values().collect()
}
