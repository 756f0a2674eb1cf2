//! Joins with a table, which is written before the stream.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::json;

use crate::harness::case::{Case, TABLE_PARTITIONS};
use crate::harness::json::time;
use crate::harness::pick;
use crate::harness::property::check;
use crate::model::join::Kind;
use crate::model::window::Windows;
use crate::model::{Answer, Record, Row, group_by};

/// The newest label and weight of each key.
type Table = BTreeMap<String, (String, i64)>;

/// Some keys are written several times, and some never.
fn write_table(case: &mut Case, rng: &mut Rng) -> Table {
    let mut table = Table::new();
    for _ in 0..case.traffic.keys * 3 / 2 {
        let key = rng.u32(..case.traffic.keys);
        let (k, label, w) = (format!("k{key}"), format!("label {}", rng.u8(..5)), rng.i64(0..10));
        case.table.push((key % TABLE_PARTITIONS, json!({ "k": k, "label": label, "w": w }).to_string()));
        table.insert(k, (label, w));
    }
    table
}

#[test]
fn the_newest_row_of_a_key_is_found_and_nothing_is_late() {
    check(|rng| {
        let (mut case, kind, compares) = (Case::with_drains(rng), pick(rng, &[Kind::Inner, Kind::Left]), rng.bool());
        let table = write_table(&mut case, rng);
        let condition = if compares { "AND a.v < t.w" } else { "" };
        let sql = format!("SELECT a.id, a.ts, t.label, t.w FROM a {} t ON a.k = t.k {condition}", kind.sql());
        case.node(rng, "out", &sql);
        case.expect(move |log| {
            let row = |record: &Record| {
                let found = record.k.as_ref().and_then(|k| table.get(k));
                let found = found.filter(|(_, w)| !compares || record.v.is_some_and(|v| v < *w));
                let (label, w) = found.cloned().unzip();
                let value = json!({ "id": record.id, "ts": time(record.ts), "label": label, "w": w });
                (found.is_some() || kind.keeps_left()).then_some(Row { due: i64::MIN, value })
            };
            vec![("out", Answer::new(log.iter().filter_map(row), Vec::new()))]
        })
    });
}

#[test]
fn a_window_after_a_look_up_judges_as_at_the_source() {
    const LABELLED: &str = "SELECT a.id, a.ts, t.label FROM a LEFT JOIN t ON a.k = t.k";
    check(|rng| {
        let (mut case, windows, is_a_node) = (Case::with_drains(rng), Windows::tumble_or_hop(rng), rng.bool());
        let table = write_table(&mut case, rng);
        let label = move |record: &Record| Some(table.get(record.k.as_ref()?)?.0.clone());
        if is_a_node {
            case.node(rng, "labelled", LABELLED);
        }
        let (stream, input) = if is_a_node { ("labelled", "labelled".into()) } else { ("a", format!("({LABELLED})")) };
        let from = windows.sql(&input, "ts");
        case.node(
            rng,
            "out",
            &format!("SELECT window_end, label, count(*) AS n FROM {from} GROUP BY window_end, label"),
        );
        case.expect(move |log| {
            let (filled, mut rows) = (windows.fill(log), Vec::new());
            for (window, records) in filled.windows {
                for (label, records) in group_by(records, &label) {
                    let value = json!({ "window_end": time(window.end), "label": label, "n": records.len() });
                    rows.push(Row { due: window.end, value });
                }
            }
            vec![("out", Answer::new(rows, filled.late.iter().map(|(_, id)| (stream, *id)).collect()))]
        })
    });
}
