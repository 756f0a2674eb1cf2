//! De-duplication: the earliest row of each key.

use fastrand::Rng;
use serde_json::json;

use crate::harness::case::Case;
use crate::harness::json::{merged, time};
use crate::harness::pick;
use crate::harness::property::{check, check_crowded};
use crate::model::{Answer, Record, Row, SECOND, group_by, judge};

#[test]
fn each_key_is_emitted_once() {
    check(|rng| {
        let mut case = Case::with_drains(rng);
        case.traffic.keys = pick(rng, &[20, 100, 400]);
        first_rows(case, rng, None)
    });
}

#[test]
fn a_key_is_emitted_again_after_its_ttl() {
    check(|rng| {
        let ttl = pick(rng, &[1, 5, 20, 60]) * SECOND;
        first_rows(Case::with_drains(rng), rng, Some(ttl))
    });
}

#[test]
fn a_crowd_of_keys() {
    check_crowded(|rng| first_rows(Case::with_drains(rng), rng, Some(20 * SECOND)));
}

fn first_rows(mut case: Case, rng: &mut Rng, ttl: Option<i64>) -> Case {
    let (input, ties) = (case.input(rng), rng.bool());
    case.traffic.ties = ties;
    // Either of two rows with one time may win, so then nothing that tells them apart is selected.
    let columns = if ties { "k, ts" } else { "k, ts, id, v" };
    let (from, rank) = (input.name, "row_number() OVER (PARTITION BY k ORDER BY ts)");
    let sql = if rng.bool() {
        format!("SELECT {columns} FROM {from} QUALIFY {rank} = 1")
    } else {
        format!("SELECT {columns} FROM (SELECT *, {rank} AS place FROM {from}) WHERE place = 1")
    };
    case.node(rng, "out", &sql);
    ttl.into_iter().for_each(|ttl| case.ttl(ttl));
    case.expect(move |log| {
        let judged = judge(&input.records(log), Record::is_behind, |record| record.ts);
        let mut rows = Vec::new();
        for (k, mut records) in group_by(judged.on_time, |record| record.k.clone()) {
            records.sort_by_key(|record| record.ts);
            let mut forgotten_at = i64::MIN;
            for record in records {
                if record.ts >= forgotten_at {
                    forgotten_at = ttl.map_or(i64::MAX, |ttl| record.ts + ttl);
                    let rest = if ties { json!({}) } else { json!({ "id": record.id, "v": record.v }) };
                    rows.push(Row {
                        due: record.ts + 1,
                        value: merged(json!({ "k": k, "ts": time(record.ts) }), rest),
                    });
                }
            }
        }
        vec![("out", Answer::new(rows, judged.late))]
    })
}
