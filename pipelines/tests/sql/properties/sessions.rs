//! `GROUP BY` over `SESSION`.

use fastrand::Rng;
use serde_json::json;

use crate::harness::case::{Case, interval};
use crate::harness::json::{merged, time};
use crate::harness::pick;
use crate::harness::property::{check, check_crowded};
use crate::model::aggregates::Aggregates;
use crate::model::session::{Session, sessions};
use crate::model::{Answer, Row, SECOND};

#[test]
fn sessions_by_key() {
    check(|rng| {
        let gap = pick(rng, &[1, 3, 8, 25]) * SECOND;
        grouped(Case::with_drains(rng), rng, gap, true)
    });
}

#[test]
fn sessions_with_no_key() {
    check(|rng| {
        let mut case = Case::with_drains(rng);
        case.traffic.records = 150;
        grouped(case, rng, 3 * SECOND, false)
    });
}

/// With a lateness of many gaps, a key has several sessions open, and records land between them.
#[test]
fn stragglers_bridge_sessions() {
    check(|rng| {
        let mut case = Case::with_drains(rng);
        (case.traffic.keys, case.traffic.records, case.traffic.sources[0].lateness) = (3, 250, 60 * SECOND);
        grouped(case, rng, 5 * SECOND, true)
    });
}

#[test]
fn a_crowd_of_keys() {
    check_crowded(|rng| grouped(Case::with_drains(rng), rng, 10 * SECOND, true));
}

fn grouped(mut case: Case, rng: &mut Rng, gap: i64, is_keyed: bool) -> Case {
    let (input, aggregates, least) = (case.input(rng), Aggregates::any(rng), pick(rng, &[1, 1, 2]));
    let keys = if is_keyed { "k, window_start, window_end" } else { "window_start, window_end" };
    let having = if least > 1 { format!("HAVING count(*) >= {least}") } else { String::new() };
    let (columns, from) = (aggregates.sql(), format!("SESSION({}, ts, {})", input.name, interval(gap)));
    case.node(rng, "out", &format!("SELECT {keys}, {columns} FROM {from} GROUP BY {keys} {having}"));
    case.expect(move |log| {
        let found = sessions(&input.records(log), gap, |record| record.k.clone().filter(|_| is_keyed));
        let row = |Session { window, records }: &Session| {
            let key = if is_keyed { json!({ "k": records[0].k }) } else { json!({}) };
            let bounds = json!({ "window_start": time(window.start), "window_end": time(window.end) });
            Row { due: window.end, value: merged(merged(key, bounds), aggregates.of(records)) }
        };
        vec![("out", Answer::new(found.all.iter().filter(|it| it.records.len() >= least).map(row), found.late))]
    })
}
