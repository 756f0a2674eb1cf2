//! Joins of two windowed results, on a bound of the window.

use fastrand::Rng;
use serde_json::json;

use crate::harness::case::Case;
use crate::harness::json::time;
use crate::harness::pick;
use crate::harness::property::check;
use crate::harness::traffic::Traffic;
use crate::model::join::Kind;
use crate::model::window::{Window, Windows};
use crate::model::{Answer, Record, Row, SECOND, group_by, of_stream};

#[test]
fn of_two_nodes() {
    check(|rng| joined(rng, true));
}

#[test]
fn of_two_subqueries() {
    check(|rng| joined(rng, false));
}

struct Count {
    window: Window,
    k: Option<String>,
    n: usize,
}

fn counts(windows: Windows, records: &[Record]) -> (Vec<Count>, Vec<(&'static str, i64)>) {
    let (filled, mut counts) = (windows.fill(records), Vec::new());
    for (window, records) in filled.windows {
        let groups = group_by(records, |record| record.k.clone());
        counts.extend(groups.into_iter().map(|(k, records)| Count { window, k, n: records.len() }));
    }
    (counts, filled.late)
}

fn joined(rng: &mut Rng, are_nodes: bool) -> Case {
    let (mut case, kind) = (Case::new(Traffic::new(rng, &["a", "b"])), Kind::any(rng));
    let (name, size) = (pick(rng, &["window_start", "window_end"]), pick(rng, &[4, 10]) * SECOND);
    let bound = move |count: &Count| if name == "window_start" { count.window.start } else { count.window.end };
    // Recent counts against longer ones, or like against like.
    let overlap = pick(rng, &[1, 1, 3]);
    let short = Windows::Tumble { size };
    let long = if overlap == 1 { short } else { Windows::Hop { slide: size, size: overlap * size } };
    let mut side = |node: &str, windows: Windows, stream| {
        let sql = format!("SELECT {name}, k, count(*) AS n FROM {} GROUP BY {name}, k", windows.sql(stream, "ts"));
        if are_nodes {
            case.node(rng, node, &sql);
        }
        if are_nodes { node.to_owned() } else { format!("({sql})") }
    };
    let (left, right) = (side("of_a", short, "a"), side("of_b", long, "b"));
    let sql = format!(
        "SELECT l.{name} AS l_at, l.k AS l_k, l.n AS l_n, r.{name} AS r_at, r.k AS r_k, r.n AS r_n
         FROM {left} l {} {right} r ON l.{name} = r.{name} AND l.k = r.k",
        kind.sql()
    );
    case.node(rng, "out", &sql);
    case.expect(move |log| {
        let ((left, a_late), (right, b_late)) =
            (counts(short, &of_stream(log, "a")), counts(long, &of_stream(log, "b")));
        let pairs = kind.join(&left, &right, |l, r| bound(l) == bound(r) && l.k.is_some() && l.k == r.k);
        let rows = pairs.into_iter().map(|(l, r)| Row {
            // When the windows of both sides that have this bound are closed.
            due: bound(l.or(r).unwrap()) + if name == "window_start" { overlap * size } else { 0 },
            value: json!({
                "l_at": l.map(|l| time(bound(l))), "l_k": l.map(|l| &l.k), "l_n": l.map(|l| l.n),
                "r_at": r.map(|r| time(bound(r))), "r_k": r.map(|r| &r.k), "r_n": r.map(|r| r.n),
            }),
        });
        if !are_nodes {
            return vec![("out", Answer::new(rows, [a_late, b_late].concat()))];
        }
        let side = |counts: &[Count], late| {
            let row =
                |it: &Count| Row { due: it.window.end, value: json!({ name: time(bound(it)), "k": it.k, "n": it.n }) };
            Answer::new(counts.iter().map(row), late)
        };
        vec![("out", Answer::chained(rows)), ("of_a", side(&left, a_late)), ("of_b", side(&right, b_late))]
    })
}
