//! Approximate aggregates, whose sketches are merged across shards, slices and sessions.

use serde_json::json;

use super::results;

const SELECT: &str = "SELECT approx_distinct(k) AS keys, approx_distinct(v) AS numbers,
                      approx_percentile_cont(v, 0.5) AS middle, approx_percentile_cont(v, 0.9) AS high";

/// Each has all the records in every one of its windows, of which there are this many.
const WINDOWS: [(&str, usize); 4] = [
    ("TUMBLE(events, ts, INTERVAL '1' MINUTE)", 1),
    ("HOP(events, ts, INTERVAL '1' MINUTE, INTERVAL '3' MINUTE)", 3),
    ("HOP(events, ts, INTERVAL '1' MINUTE, INTERVAL '20' MINUTE)", 20),
    ("SESSION(events, ts, INTERVAL '1' MINUTE)", 1),
];

/// The numbers below 10,000, odd and even apart, with 2,500 keys that both partitions mostly share.
fn partitions() -> [Vec<String>; 2] {
    let record = |v: u32| json!({ "ts": 1_709_287_200 + v / 200, "k": format!("k{}", v / 2 % 2500), "v": v });
    [0, 1].map(|first| (first..10_000).step_by(2).map(|v| record(v).to_string()).collect())
}

#[test]
fn estimates_are_within_three_percent() {
    for (from, windows) in WINDOWS {
        for shards in [1, 2] {
            let rows = results(&format!("{SELECT} FROM {from} GROUP BY window_start"), shards, &partitions());
            assert_eq!(rows.len(), windows, "{from}");
            for row in rows {
                for (column, exact) in [("keys", 2500.0), ("numbers", 10_000.0), ("middle", 5000.0), ("high", 9000.0)] {
                    let error = row[column].as_f64().unwrap() / exact - 1.0;
                    assert!(error.abs() < 0.03, "{column} in {row}, from {from} on {shards} shards");
                }
            }
        }
    }
}

#[test]
fn a_few_values_are_counted_exactly_and_nulls_are_not() {
    let record = |k: Option<&str>| json!({ "ts": "2024-03-01T10:00:00Z", "k": k }).to_string();
    let records = [Some("tea"), Some("milk"), None, Some("tea")].map(record).to_vec();
    let rows = results(&format!("{SELECT} FROM {} GROUP BY window_start", WINDOWS[0].0), 1, &[records]);
    assert_eq!(rows, [json!({ "keys": 2, "numbers": 0, "middle": null, "high": null })]);
}
