//! Joins whose rows make more pairs than are held in memory together.

use serde_json::json;

use super::results;

/// All rows share a key and a time, and the rest of the condition leaves each row one partner, or none.
#[test]
fn every_pair_is_tried_once_whether_they_are_many_or_wide() {
    let sql = "SELECT l.v AS l, r.v AS r, length(CAST(r.j AS TEXT)) > 0 AS is_whole
               FROM events l LEFT JOIN events r ON l.k = r.k AND r.ts = l.ts AND l.v + r.v = 30";
    for (rows, width) in [(600, 1), (40, 20_000)] {
        let record = |v| json!({ "ts": "2024-03-01T10:00:00Z", "k": "hot", "v": v, "j": "x".repeat(width) });
        let mut found = results(sql, 1, &[(0..rows).map(|v| record(v).to_string()).collect()]);
        found.sort_by_key(|row| row["l"].as_i64());
        let row = |v| json!({ "l": v, "r": (v <= 30).then_some(30 - v), "is_whole": (v <= 30).then_some(true) });
        assert_eq!(found, (0..rows).map(row).collect::<Vec<_>>());
    }
}
