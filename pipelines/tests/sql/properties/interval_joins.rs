//! Joins of two streams within a range of event time.

use fastrand::Rng;
use serde_json::json;

use crate::harness::case::Case;
use crate::harness::json::time;
use crate::harness::pick;
use crate::harness::property::{check, check_crowded};
use crate::harness::traffic::Traffic;
use crate::model::join::{Bounds, Kind};
use crate::model::{Answer, Record, Row, group_by, judge, of_stream};

/// A further condition, in SQL and as a function.
type Condition = (&'static str, fn(&Record, &Record) -> bool);

const NONE: Condition = ("", |_, _| true);
const BOTH_SIDES: Condition = ("AND l.v < r.v", |l, r| l.v.zip(r.v).is_some_and(|(l, r)| l < r));
const SECOND_KEY: Condition = ("AND r.g = l.g", |l, r| l.g == r.g);
/// On a side that is kept, a row that fails it still comes out, with no match.
const LEFT_SIDE: Condition = ("AND l.g > 0", |l, _| l.g > 0);

#[test]
fn inner() {
    check(|rng| joined(two_streams(rng), rng, Kind::Inner));
}

#[test]
fn left() {
    check(|rng| joined(two_streams(rng), rng, Kind::Left));
}

#[test]
fn right() {
    check(|rng| joined(two_streams(rng), rng, Kind::Right));
}

#[test]
fn full() {
    check(|rng| joined(two_streams(rng), rng, Kind::Full));
}

#[test]
fn a_stream_with_itself() {
    check(|rng| {
        let kind = Kind::any(rng);
        joined(Traffic { rounds: rng.usize(1..=2), ..Traffic::new(rng, &["a"]) }, rng, kind)
    });
}

#[test]
fn a_hot_key() {
    check(|rng| {
        let kind = Kind::any(rng);
        joined(Traffic { hot_share: 0.9, records: 700, ticks: 100, ..Traffic::new(rng, &["a", "b"]) }, rng, kind)
    });
}

#[test]
fn a_crowd_of_keys() {
    check_crowded(|rng| joined(two_streams(rng), rng, Kind::Full));
}

fn two_streams(rng: &mut Rng) -> Traffic {
    Traffic { rounds: rng.usize(1..=2), ..Traffic::new(rng, &["a", "b"]) }
}

fn joined(traffic: Traffic, rng: &mut Rng, kind: Kind) -> Case {
    let other = traffic.sources.last().unwrap().name;
    let (mut case, bounds) = (Case::new(traffic), Bounds::any(rng));
    let (condition, holds) =
        pick(rng, &[NONE, BOTH_SIDES, SECOND_KEY, if kind.keeps_left() { LEFT_SIDE } else { NONE }]);
    let sql = format!(
        "SELECT l.id AS l_id, l.ts AS l_ts, l.k AS l_k, r.id AS r_id, r.ts AS r_ts, r.v AS r_v
         FROM a l {} {other} r ON l.k = r.k AND {} {condition}",
        kind.sql(),
        bounds.sql(rng)
    );
    case.node(rng, "out", &sql);
    case.expect(move |log| {
        let judged = judge(log, Record::is_behind, |record| record.ts);
        // Only to keep the nested loops short.
        let by_key = group_by(judged.on_time, |record| record.k.clone());
        let sides: Vec<_> =
            by_key.values().map(|records| (of_stream(records, "a"), of_stream(records, other))).collect();
        let pairs =
            sides.iter().flat_map(|(left, right)| kind.join(left, right, |l, r| bounds.admit(l, r) && holds(l, r)));
        let rows = pairs.map(|(l, r)| Row {
            due: bounds.due((l, r)),
            value: json!({
                "l_id": l.map(|l| l.id), "l_ts": l.map(|l| time(l.ts)), "l_k": l.map(|l| &l.k),
                "r_id": r.map(|r| r.id), "r_ts": r.map(|r| time(r.ts)), "r_v": r.map(|r| r.v),
            }),
        });
        // A stream joined with itself has its late records rejected once for each side.
        vec![("out", Answer::new(rows, judged.late.repeat(if other == "a" { 2 } else { 1 })))]
    })
}
