//! Ways of writing a query that are easy to plan wrongly.

use serde_json::{Value, json};

use super::results;

/// The rows of `sql` over a few events, each as its values in the order of their names, sorted.
#[track_caller]
fn gives(sql: &str, want: &[Value]) {
    let event = |(time, k, v): (&str, &str, Value)| {
        json!({ "ts": format!("2024-03-01T10:{time}Z"), "k": k, "v": v, "j": { "a": k } }).to_string()
    };
    let events = [
        ("00:00", "a", json!(0)),
        ("00:01", "b", json!(-1)),
        ("01:00", "a", json!(1)),
        ("09:01", "b", Value::Null),
        ("10:00", "a", json!(5)),
    ];
    for shards in [1, 2] {
        let values = |row: Value| {
            let mut fields: Vec<_> = row.as_object().unwrap().clone().into_iter().collect();
            fields.sort_by(|(one, _), (other, _)| one.cmp(other));
            fields.into_iter().map(|(_, value)| value).collect()
        };
        let mut rows: Vec<Value> =
            results(sql, shards, &[events.clone().map(event).to_vec()]).into_iter().map(values).collect();
        rows.sort_by_key(Value::to_string);
        assert_eq!(rows, want, "{sql}");
    }
}

const HOURS: &str = "TUMBLE(events, ts, INTERVAL '1' HOUR)";

#[test]
fn a_key_that_is_named_twice() {
    let want = [
        json!(["2024-03-01T10:00:00Z", "a", "2024-03-01T10:10:00Z"]),
        json!(["2024-03-01T10:00:00Z", "b", "2024-03-01T10:09:01Z"]),
    ];
    gives(&format!("SELECT window_start AS a, k, max(ts) AS z FROM {HOURS} GROUP BY 1, window_end, k"), &want);
    gives(
        "SELECT * EXCLUDE (window_start, window_end) FROM (SELECT k, window_start, window_end, count(*) AS n
         FROM SESSION(events, ts, INTERVAL '20' MINUTE) GROUP BY 1, 2, 3)",
        &[json!(["a", 3]), json!(["b", 2])],
    );
}

#[test]
fn the_windows_of_a_self_join_stay_apart() {
    gives(
        "WITH m AS (SELECT window_start, window_end, k, sum(v) AS n FROM TUMBLE(events, ts, INTERVAL '1' MINUTE) GROUP BY 1, 2, 3)
         SELECT x.window_start AS a, y.window_start AS b, sum(x.n - y.n) AS c
         FROM m x JOIN m y ON x.k = y.k AND x.window_start = y.window_end GROUP BY x.window_start, y.window_start",
        &[json!(["2024-03-01T10:01:00Z", "2024-03-01T10:00:00Z", 1])],
    );
}

#[test]
fn a_row_joins_the_window_that_holds_it() {
    gives(
        &format!(
            "SELECT e.k, e.v FROM events e, (SELECT window_start, window_end, max(v) AS top FROM {HOURS} GROUP BY 1, 2) w
             WHERE e.v = w.top AND e.ts >= w.window_start AND e.ts < w.window_end"
        ),
        &[json!(["a", 5])],
    );
}

#[test]
fn top_rows_by_a_duration_and_with_nulls() {
    let top = "QUALIFY row_number() OVER (PARTITION BY window_start ORDER BY";
    gives(
        &format!("SELECT k FROM {HOURS} GROUP BY window_start, k {top} max(ts) - min(ts) DESC) = 1"),
        &[json!(["a"])],
    );
    gives(&format!("SELECT v FROM {HOURS} {top} v DESC) IN (1, 2)"), &[json!([1]), json!([5])]);
}

#[test]
fn a_filter_guards_its_aggregate() {
    gives(
        &format!("SELECT count(*) AS n, sum(10 / v) FILTER (WHERE v <> 0) AS s FROM {HOURS} GROUP BY window_start"),
        &[json!([5, 2])],
    );
}

#[test]
fn zero_has_no_sign() {
    let zero = "round(v / 100.0)";
    gives(
        &format!("SELECT count(*) AS n FROM {HOURS} WHERE v IS NOT NULL GROUP BY window_start, {zero}"),
        &[json!([4])],
    );
    gives(&format!("SELECT count(DISTINCT {zero}) AS n FROM {HOURS} GROUP BY window_start"), &[json!([1])]);
}

#[test]
fn json_in_longer_expressions() {
    gives("SELECT j ->> 'a' || '!' AS t FROM events WHERE v = 5", &[json!(["a!"])]);
    gives(
        "SELECT j FROM events WHERE v = 5 UNION ALL SELECT NULL FROM events WHERE v = 1",
        &[json!([null]), json!([{ "a": "a" }])],
    );
}
