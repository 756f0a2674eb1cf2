//! `GROUP BY` with no window, where a key's newest row is its total.

use serde_json::json;

use crate::harness::case::Case;
use crate::harness::json::merged;
use crate::harness::pick;
use crate::harness::property::check;
use crate::model::aggregates::Aggregates;
use crate::model::session::{Session, runs};
use crate::model::{Answer, Record, Row, SECOND, group_by, judge};

#[test]
fn running_totals_count_every_record() {
    check(|rng| {
        let (mut case, aggregates) = (Case::with_drains(rng), Aggregates::bounded(rng));
        let input = case.input(rng);
        case.node(rng, "out", &format!("SELECT k, g, {} FROM {} GROUP BY k, g", aggregates.sql(), input.name));
        case.expect(move |log| {
            let groups = group_by(input.records(log), |record| (record.k.clone(), record.g));
            let rows = groups.iter().map(|((k, g), records)| Row {
                due: i64::MIN,
                value: merged(json!({ "k": k, "g": g }), aggregates.of(records)),
            });
            vec![("out", Answer { newest_by: Some(&["k", "g"]), ..Answer::new(rows, Vec::new()) })]
        })
    });
}

#[test]
fn a_running_total_with_no_key() {
    check(|rng| {
        let (mut case, aggregates) = (Case::with_drains(rng), Aggregates::bounded(rng));
        case.node(rng, "out", &format!("SELECT {} FROM a", aggregates.sql()));
        case.expect(move |log| {
            let row = Row { due: i64::MIN, value: aggregates.of(log) };
            vec![("out", Answer { newest_by: Some(&[]), ..Answer::new([row], Vec::new()) })]
        })
    });
}

#[test]
fn a_total_starts_anew_after_its_ttl() {
    check(|rng| {
        let (mut case, aggregates) = (Case::with_drains(rng), Aggregates::any(rng));
        case.traffic.keys = pick(rng, &[10, 40, 100]);
        let (input, ttl) = (case.input(rng), pick(rng, &[3, 10, 40]) * SECOND);
        case.node(rng, "out", &format!("SELECT k, {} FROM {} GROUP BY k", aggregates.sql(), input.name));
        case.ttl(ttl);
        case.expect(move |log| {
            // A drain leaves running totals, and their watermark, as they are.
            let judged = judge(&input.records(log), Record::is_behind, |_| i64::MIN);
            let found = runs(judged, ttl, |record| record.k.clone());
            let rows = group_by(found.all, |run| run.records[0].k.clone()).into_iter().map(|(k, runs)| {
                let Session { window, records } = runs.last().unwrap();
                Row { due: window.end - ttl + 1, value: merged(json!({ "k": k }), aggregates.of(records)) }
            });
            vec![("out", Answer { newest_by: Some(&["k"]), ..Answer::new(rows, found.late) })]
        })
    });
}
