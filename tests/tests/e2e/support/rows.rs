//! Comparing results, with a failure short enough to read.

use std::collections::BTreeMap;

use serde_json::Value;

const SHOWN: usize = 10;

pub fn parse(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))).collect()
}

/// Asserts the same rows, each as often, in any order.
#[track_caller]
pub fn assert_same(found: &[Value], expected: &[Value]) {
    assert!(!expected.is_empty(), "the test expects no rows, so it proves nothing");
    let mut surplus = BTreeMap::<String, i64>::new();
    for (rows, sign) in [(found, 1), (expected, -1)] {
        for mut row in rows.iter().cloned() {
            row.sort_all_objects();
            *surplus.entry(row.to_string()).or_default() += sign;
        }
    }
    let differences: Vec<_> =
        surplus.iter().filter(|(_, count)| **count != 0).map(|(row, count)| format!("{count:+} {row}")).collect();
    assert!(
        differences.is_empty(),
        "found {} rows and expected {}; {} differ (+ is surplus, - is missing):\n{}",
        found.len(),
        expected.len(),
        differences.len(),
        differences[..differences.len().min(SHOWN)].join("\n")
    );
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in:\n{text}");
    }
}
