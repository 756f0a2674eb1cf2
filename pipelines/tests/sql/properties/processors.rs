//! Rust and Python nodes, which total each key's records in windows of ten seconds.

use fastrand::Rng;
use serde_json::json;

use crate::harness::case::Case;
use crate::harness::json::time;
use crate::harness::property::check;
use crate::harness::traffic::Traffic;
use crate::model::{Answer, Record, Row, SECOND, group_by, judge};

const SIZE: i64 = 10 * SECOND;
const SCRIPT: &str = r#"
from datetime import timedelta

def process(record, context):
    n, ids = context.state.get("sums", (0, 0))
    context.state["sums"] = n + 1, ids + record["id"]
    start = context.time.replace(second=context.time.second // 10 * 10, microsecond=0)
    context.set_timer(start + timedelta(seconds=10))

def on_timer(context):
    n, ids = context.state.pop("sums")
    return {"end": context.time, "k": context.key or "", "n": n, "ids": ids}
"#;

fn end(record: &Record) -> i64 {
    (record.ts.div_euclid(SIZE) + 1) * SIZE
}

fn sums(mut case: Case, rng: &mut Rng, keys: &str, is_late: fn(&Record) -> bool) -> Case {
    let input = case.input(rng);
    case.processor(rng, "out", &format!("inputs = [\"{}\"]\n{keys}", input.name));
    case.expect(move |log| {
        let judged = judge(&input.records(log), is_late, end);
        let groups = group_by(judged.on_time, |record| (end(record), record.k.clone().unwrap_or_default()));
        let rows = groups.into_iter().map(|((end, k), records)| {
            let ids: i64 = records.iter().map(|record| record.id).sum();
            Row { due: end, value: json!({ "end": time(end), "k": k, "n": records.len(), "ids": ids }) }
        });
        vec![("out", Answer::new(rows, judged.late))]
    })
}

#[test]
fn a_monoid() {
    let keys = "processor = \"merged sums\"\nwindow = \"10s\"";
    check(|rng| sums(Case::with_drains(rng), rng, keys, |record| end(record) <= record.watermark));
}

#[test]
fn rust_with_state_and_timers() {
    check(|rng| sums(Case::new(Traffic::new(rng, &["a"])), rng, "processor = \"timed sums\"", Record::is_behind));
}

#[test]
fn python_with_state_and_timers() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sums.py");
    std::fs::write(&path, SCRIPT).unwrap();
    let keys = format!("python = {path:?}\nkey_by = \"k\"");
    check(|rng| sums(Case::new(Traffic::new(rng, &["a"])), rng, &keys, Record::is_behind));
}
