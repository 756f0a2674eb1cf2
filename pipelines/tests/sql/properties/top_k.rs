//! The first rows of each window, by `row_number()`. Every order here is total.

use std::cmp::Reverse;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::harness::case::Case;
use crate::harness::json::{merged, time};
use crate::harness::pick;
use crate::harness::property::check;
use crate::model::window::{Filled, Window, Windows};
use crate::model::{Answer, Row, group_by};

#[derive(Clone, Copy)]
struct Top {
    limit: usize,
    /// Each `g` has a ranking of its own.
    by_g: bool,
    /// The subquery spelling, which also selects the rank.
    is_nested: bool,
}

impl Top {
    fn any(rng: &mut Rng) -> Self {
        Self { limit: pick(rng, &[1, 2, 5]), by_g: rng.bool(), is_nested: rng.bool() }
    }

    fn sql(self, rng: &mut Rng, columns: &str, from: &str, order: &str) -> String {
        let partition = if self.by_g { "window_start, g" } else { "window_start" };
        let rank = format!("row_number() OVER (PARTITION BY {partition} ORDER BY {order})");
        let cut = if rng.bool() { format!("<= {}", self.limit) } else { format!("< {}", self.limit + 1) };
        if self.is_nested {
            format!("SELECT * FROM (SELECT {columns}, {rank} AS place FROM {from}) WHERE place {cut}")
        } else {
            format!("SELECT {columns} FROM {from} QUALIFY {rank} {cut}")
        }
    }

    /// From a window's rows, in order.
    fn take(self, window: Window, sorted: impl IntoIterator<Item = Value>) -> Vec<Row> {
        let mut rows = Vec::new();
        for ranking in group_by(sorted, |row| row["g"].as_i64().filter(|_| self.by_g)).into_values() {
            for (place, row) in (1..=self.limit).zip(ranking) {
                let row = merged(row, json!({ "window_start": time(window.start) }));
                let value = if self.is_nested { merged(row, json!({ "place": place })) } else { row };
                rows.push(Row { due: window.end, value });
            }
        }
        rows
    }

    /// By `n DESC, k, g`, where a null key comes last.
    fn of_counts(self, filled: &Filled) -> Vec<Row> {
        let mut rows = Vec::new();
        for (&window, records) in &filled.windows {
            let groups = group_by(records, |record| (record.k.clone(), record.g));
            let mut counts: Vec<_> = groups.into_iter().map(|((k, g), records)| (records.len(), k, g)).collect();
            counts.sort_by_key(|(n, k, g)| (Reverse(*n), k.is_none(), k.clone(), *g));
            rows.extend(self.take(window, counts.iter().map(|(n, k, g)| json!({ "k": k, "g": g, "n": n }))));
        }
        rows
    }
}

const COUNTS: &str = "window_start, k, g, count(*) AS n";

fn groups(windows: Windows) -> String {
    format!("{} GROUP BY window_start, k, g", windows.sql("a", "ts"))
}

#[test]
fn over_another_nodes_windows() {
    check(|rng| {
        let (mut case, windows, top) = (Case::with_drains(rng), Windows::tumble_or_hop(rng), Top::any(rng));
        case.node(rng, "counts", &format!("SELECT {COUNTS} FROM {}", groups(windows)));
        let sql = top.sql(rng, "window_start, k, g, n", "counts", "n DESC, k, g");
        case.node(rng, "out", &sql);
        case.expect(move |log| {
            let filled = windows.fill(log);
            let counts = Top { limit: usize::MAX, by_g: false, is_nested: false }.of_counts(&filled);
            vec![("out", Answer::chained(top.of_counts(&filled))), ("counts", Answer::new(counts, filled.late))]
        })
    });
}

#[test]
fn over_a_group_by_in_the_same_query() {
    check(|rng| {
        let (mut case, windows, top) = (Case::with_drains(rng), Windows::tumble_or_hop(rng), Top::any(rng));
        let sql = top.sql(rng, COUNTS, &groups(windows), "count(*) DESC, k, g");
        case.node(rng, "out", &sql);
        case.expect(move |log| {
            let filled = windows.fill(log);
            vec![("out", Answer::new(top.of_counts(&filled), filled.late))]
        })
    });
}

#[test]
fn over_the_rows_of_a_window() {
    check(|rng| {
        let (mut case, windows, top) = (Case::with_drains(rng), Windows::tumble(rng), Top::any(rng));
        let (input, nulls_are_last) = (case.input(rng), rng.bool());
        let order = if nulls_are_last { "v DESC NULLS LAST, id" } else { "v DESC, id" };
        let sql = top.sql(rng, "window_start, id, ts, g, v", &windows.sql(input.name, "ts"), order);
        case.node(rng, "out", &sql);
        case.expect(move |log| {
            let (filled, mut rows) = (windows.fill(&input.records(log)), Vec::new());
            for (window, mut records) in filled.windows {
                records.sort_by_key(|it| (it.v.is_none() == nulls_are_last, Reverse(it.v), it.id));
                let sorted = records.iter().map(|it| json!({ "id": it.id, "ts": time(it.ts), "g": it.g, "v": it.v }));
                rows.extend(top.take(window, sorted));
            }
            vec![("out", Answer::new(rows, filled.late))]
        })
    });
}
