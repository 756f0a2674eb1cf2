//! Windows over the results of other operators. A watermark that ran ahead of a result would make it late here.

use fastrand::Rng;
use serde_json::json;

use crate::harness::case::{Case, interval};
use crate::harness::json::time;
use crate::harness::pick;
use crate::harness::property::check;
use crate::harness::traffic::Traffic;
use crate::model::join::{Bounds, Kind};
use crate::model::session::sessions;
use crate::model::window::{Window, Windows};
use crate::model::{Answer, Record, Row, SECOND, group_by, judge, of_stream};

/// The results of the first operator, which have a time `at` and a number `x`.
struct First {
    /// Each one's `at` and `x`, and the watermark at which it is due.
    results: Vec<(i64, i64, i64)>,
    late: Vec<(&'static str, i64)>,
    /// How far the watermark of `at` may trail that of the sources, apart from results that are not due.
    lag: i64,
}

/// Puts a window over the query `first`, as a second node or around it in the same one.
fn chained(mut case: Case, rng: &mut Rng, first: &str, model: impl Fn(&[Record]) -> First + 'static) -> Case {
    let (windows, is_a_node) = (Windows::tumble_or_hop(rng), rng.u8(..3) > 0);
    if is_a_node {
        case.node(rng, "inner_rows", first);
    }
    let from = windows.sql(&if is_a_node { "inner_rows".into() } else { format!("({first})") }, "at");
    case.node(rng, "out", &format!("SELECT window_end, count(*) AS n, sum(x) AS x FROM {from} GROUP BY window_end"));
    case.expect(move |log| {
        let First { results, late, lag } = model(log);
        let rows = windows.gather(results.iter().map(|&(at, x, _)| (at, x))).into_iter().map(|(window, all)| {
            let earlier = results.iter().filter(|(at, ..)| *at < window.end + lag).map(|(.., due)| *due);
            Row {
                due: earlier.fold(window.end + lag, i64::max),
                value: json!({ "window_end": time(window.end), "n": all.len(), "x": all.iter().sum::<i64>() }),
            }
        });
        if !is_a_node {
            return vec![("out", Answer::new(rows, late))];
        }
        let inner = results.iter().map(|&(at, x, due)| Row { due, value: json!({ "at": time(at), "x": x }) });
        vec![("out", Answer::chained(rows)), ("inner_rows", Answer::new(inner, late))]
    })
}

fn any_bound(rng: &mut Rng) -> (&'static str, fn(Window) -> i64) {
    if rng.bool() { ("window_start", |window| window.start) } else { ("window_end", |window| window.end) }
}

#[test]
fn a_window_over_a_join() {
    check(|rng| {
        let (case, bounds) = (Case::new(Traffic::new(rng, &["a", "b"])), Bounds::any(rng));
        let (kind, side) = pick(rng, &[(Kind::Inner, "l"), (Kind::Inner, "r"), (Kind::Left, "l"), (Kind::Right, "r")]);
        let (join, within) = (kind.sql(), bounds.sql(rng));
        let sql = format!("SELECT {side}.ts AS at, {side}.id AS x FROM a l {join} b r ON l.k = r.k AND {within}");
        chained(case, rng, &sql, move |log| {
            let judged = judge(log, Record::is_behind, |record| record.ts);
            let (left, right) = (of_stream(&judged.on_time, "a"), of_stream(&judged.on_time, "b"));
            let results = kind.join(&left, &right, |l, r| bounds.admit(l, r)).into_iter().map(|(l, r)| {
                let record = if side == "l" { l } else { r }.unwrap();
                (record.ts, record.id, bounds.due((l, r)))
            });
            let lag = if side == "l" { bounds.upper } else { -bounds.lower }.max(0);
            First { results: results.collect(), late: judged.late, lag }
        })
    });
}

#[test]
fn a_window_over_sessions() {
    check(|rng| {
        let (case, (name, bound)) = (Case::new(Traffic::new(rng, &["a"])), any_bound(rng));
        let gap = pick(rng, &[2, 5, 12]) * SECOND;
        let from = format!("SESSION(a, ts, {})", interval(gap));
        let sql = format!("SELECT {name} AS at, count(*) AS x FROM {from} GROUP BY k, window_start, window_end");
        chained(case, rng, &sql, move |log| {
            let found = sessions(log, gap, |record| record.k.clone());
            let results = found.all.iter().map(|it| (bound(it.window), it.records.len() as i64, it.window.end));
            // The starts of open sessions are tracked only to an eighth of the gap.
            let lag = if name == "window_start" { gap / 8 } else { 0 };
            First { results: results.collect(), late: found.late, lag }
        })
    });
}

#[test]
fn a_window_over_windows() {
    check(|rng| {
        let (case, (name, bound)) = (Case::new(Traffic::new(rng, &["a"])), any_bound(rng));
        let windows = Windows::tumble_or_hop(rng);
        let sql = format!("SELECT {name} AS at, count(*) AS x FROM {} GROUP BY k, {name}", windows.sql("a", "ts"));
        chained(case, rng, &sql, move |log| {
            let (filled, mut results) = (windows.fill(log), Vec::new());
            for (window, records) in filled.windows {
                let groups = group_by(records, |record| record.k.clone()).into_values();
                results.extend(groups.map(|records| (bound(window), records.len() as i64, window.end)));
            }
            let Window { start, end } = windows.around(0)[0];
            First { results, late: filled.late, lag: if name == "window_start" { end - start } else { 0 } }
        })
    });
}

#[test]
fn a_window_over_first_rows() {
    check(|rng| {
        let case = Case::new(Traffic { keys: 200, ties: false, ..Traffic::new(rng, &["a"]) });
        let sql = "SELECT ts AS at, id AS x FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY ts) = 1";
        chained(case, rng, sql, |log| {
            let judged = judge(log, Record::is_behind, |record| record.ts);
            let keys = group_by(judged.on_time, |record| record.k.clone()).into_values();
            let firsts = keys.filter_map(|records| records.into_iter().min_by_key(|record| record.ts));
            First { results: firsts.map(|it| (it.ts, it.id, it.ts + 1)).collect(), late: judged.late, lag: 0 }
        })
    });
}
