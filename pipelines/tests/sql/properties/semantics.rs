//! Weaker semantics on a sharded window between two exact nodes, with crashes between a step's commits.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::harness::pick;
use crate::harness::rig::{self, Loss, Tuning};

const SEEDS: u64 = 4;
const BATCHES: i64 = 40;
const KEYS: i64 = 5;

fn file(state: &str, output: &str, shards: u32) -> String {
    format!(
        r#"name = "weak"
        [streams.a]
        time = "ts"
        lateness = "0s"
        columns = {{ ts = "timestamp", k = "int" }}
        [nodes.before]
        sql = "SELECT ts, k FROM a"
        [nodes.counts]
        shards = {shards}
        semantics = {{ state = "{state}", output = "{output}" }}
        sql = "SELECT window_start, k, count(*) AS n FROM TUMBLE(before, ts, INTERVAL '4' SECOND) GROUP BY 1, 2"
        [nodes.after]
        sql = "SELECT window_start, k, n FROM counts""#
    )
}

/// For each window and key, the counts that were emitted for it. The true count is 4.
fn counts(state: &str, output: &str, seed: u64) -> Vec<Vec<i64>> {
    let mut rng = Rng::with_seed(seed);
    let checkpoint_every = Duration::from_millis(pick(&mut rng, &[2, 86_400_000]));
    let tuning = Tuning { budget_bytes: 8 << 10, checkpoint_every, upload_every: Duration::from_millis(5) };
    let rows = rig::run(&file(state, output, 1 + seed as u32 % 2), tuning, async |rig| {
        let weak: Vec<_> = rig.shards().into_iter().filter(|(node, _)| node == "counts").collect();
        for second in 0..BATCHES {
            rig.start();
            let record = |k| json!({ "ts": 1_700_000_000 + second, "k": k }).to_string();
            rig.append("a", 0, (0..KEYS).map(record)).await;
            let shard = pick(&mut rng, &weak);
            rig.run_steps(&shard, rng.u64(0..5)).await;
            rig.crash(&shard, pick(&mut rng, &[Loss::Process, Loss::Process, Loss::Disk])).await;
        }
        rig.drain().await;
        let sorted = |mut rows: Vec<Value>| {
            rows.sort_by_key(Value::to_string);
            rows
        };
        let rows = sorted(rig.read("counts").await);
        assert_eq!(sorted(rig.read("after").await), rows, "seed {seed}");
        rows
    });
    let mut counts = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        counts.entry(format!("{} {}", row["window_start"], row["k"])).or_default().push(row["n"].as_i64().unwrap());
    }
    let missing = (BATCHES / 4 * KEYS) as usize - counts.len();
    counts.into_values().chain(vec![Vec::new(); missing]).collect()
}

fn assert_all(state: &str, output: &str, is_allowed: impl Fn(&[i64]) -> bool) {
    for seed in 0..SEEDS {
        for counts in counts(state, output, seed) {
            assert!(is_allowed(&counts), "with seed {seed}, a window of 4 records gave the counts {counts:?}");
        }
    }
}

#[test]
fn at_least_once_never_counts_less() {
    assert_all("at-least-once", "at-least-once", |counts| !counts.is_empty() && counts.iter().all(|n| *n >= 4));
}

#[test]
fn at_most_once_never_counts_more() {
    assert_all("at-most-once", "at-most-once", |counts| matches!(counts, [] | [1..=4]));
}

#[test]
fn exact_state_gives_right_counts_however_often_they_are_emitted() {
    assert_all("exactly-once", "at-least-once", |counts| !counts.is_empty() && counts.iter().all(|n| *n == 4));
    assert_all("exactly-once", "at-most-once", |counts| matches!(counts, [] | [4]));
}
