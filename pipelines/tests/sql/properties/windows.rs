//! `GROUP BY` over `TUMBLE` and `HOP`.

use chrono::DateTime;
use chrono_tz::Tz;
use fastrand::Rng;
use serde_json::json;

use crate::harness::case::Case;
use crate::harness::json::{merged, time};
use crate::harness::pick;
use crate::harness::property::{check, check_crowded};
use crate::harness::traffic::Traffic;
use crate::model::aggregates::Aggregates;
use crate::model::window::Windows;
use crate::model::{Answer, Record, Row, SECOND, group_by};

#[test]
fn tumble() {
    check(|rng| {
        let windows = Windows::tumble(rng);
        over_a(Case::with_drains(rng), rng, windows)
    });
}

#[test]
fn days_in_a_zone_whose_clocks_change() {
    check(|rng| {
        let (zone, start) = pick(
            rng,
            &[
                (Tz::Europe__Berlin, "2024-03-29T00:00:00Z"),
                (Tz::America__Chicago, "2024-11-01T00:00:00Z"),
                (Tz::Australia__Lord_Howe, "2024-04-04T00:00:00Z"),
            ],
        );
        let start = DateTime::parse_from_rfc3339(start).unwrap().timestamp_micros();
        let traffic = Traffic { start, rounds: 2, ..Traffic::on_grid(rng, &["a"], 1800 * SECOND) };
        over_a(Case::new(traffic), rng, Windows::Days(zone))
    });
}

#[test]
fn hop_with_a_small_overlap() {
    check(|rng| {
        let overlap = rng.i64(1..=8);
        let windows = Windows::hop(rng, overlap);
        over_a(Case::with_drains(rng), rng, windows)
    });
}

#[test]
fn hop_with_a_large_overlap() {
    check(|rng| {
        let overlap = pick(rng, &[9, 10, 16, 17, 31, 50]);
        let windows = Windows::hop(rng, overlap);
        over_a(Case::with_drains(rng), rng, windows)
    });
}

#[test]
fn a_union_keeps_each_records_own_watermark() {
    const UNION: &str = "SELECT id, ts, k, g, v FROM a UNION ALL SELECT id, ts, k, g, v FROM b";
    check(|rng| {
        let mut case = Case::new(Traffic { rounds: rng.usize(1..=2), ..Traffic::new(rng, &["a", "b"]) });
        let (windows, is_a_node) = (Windows::tumble_or_hop(rng), rng.bool());
        if is_a_node {
            case.node(rng, "either", UNION);
        }
        let input = if is_a_node { "either".into() } else { format!("({UNION})") };
        let renamed = move |it: &Record| Record { stream: if is_a_node { "either" } else { it.stream }, ..it.clone() };
        grouped(case, rng, windows, &input, move |log| log.iter().map(renamed).collect())
    });
}

#[test]
fn a_crowd_of_keys() {
    check_crowded(|rng| {
        let overlap = pick(rng, &[2, 9]);
        over_a(Case::with_drains(rng), rng, Windows::Hop { slide: 20 * SECOND, size: overlap * 20 * SECOND })
    });
}

fn over_a(mut case: Case, rng: &mut Rng, windows: Windows) -> Case {
    let input = case.input(rng);
    grouped(case, rng, windows, input.name, move |log| input.records(log))
}

fn grouped(
    mut case: Case,
    rng: &mut Rng,
    windows: Windows,
    input: &str,
    records: impl Fn(&[Record]) -> Vec<Record> + 'static,
) -> Case {
    let bounds = pick(rng, &["window_start", "window_end", "window_start, window_end"]);
    let (aggregates, is_keyed, least) = (Aggregates::any(rng), rng.u8(..4) > 0, pick(rng, &[1, 1, 2]));
    let keys = if is_keyed { format!("k, {bounds}") } else { bounds.into() };
    let having = if least > 1 { format!("HAVING count(*) >= {least}") } else { String::new() };
    let (columns, from) = (aggregates.sql(), windows.sql(input, "ts"));
    case.node(rng, "out", &format!("SELECT {keys}, {columns} FROM {from} GROUP BY {keys} {having}"));
    case.expect(move |log| {
        let (filled, mut rows) = (windows.fill(&records(log)), Vec::new());
        for (window, records) in filled.windows {
            for (k, records) in group_by(records, |record| record.k.clone().filter(|_| is_keyed)) {
                let mut key = json!({ "k": k, "window_start": time(window.start), "window_end": time(window.end) });
                key.as_object_mut().unwrap().retain(|name, _| keys.split(", ").any(|key| key == name));
                if records.len() >= least {
                    rows.push(Row { due: window.end, value: merged(key, aggregates.of(&records)) });
                }
            }
        }
        vec![("out", Answer::new(rows, filled.late))]
    })
}
