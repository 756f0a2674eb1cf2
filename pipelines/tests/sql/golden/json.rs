//! Access into `json` columns.

use serde_json::{Value, json};

use super::results;

/// Each pair is a value of `j`, and what `expression` makes of it.
#[track_caller]
fn gives(expression: &str, pairs: &[(&str, Value)]) {
    let records = pairs.iter().map(|(j, _)| format!(r#"{{"ts": "2024-03-01T10:00:00Z", "j": {j}}}"#)).collect();
    let expected: Vec<_> = pairs.iter().map(|(_, x)| json!({ "x": x })).collect();
    assert_eq!(results(&format!("SELECT {expression} AS x FROM events"), 1, &[records]), expected, "{expression}");
}

#[test]
fn a_path_ending_in_text() {
    gives(
        "j -> 'a' ->> 'b'",
        &[
            (r#"{"a": {"b": "tea"}}"#, json!("tea")),
            (r#"{"b": 1, "a": {"a": [{"b": 2}], "b": "caf\u00e9 \"au\" lait"}}"#, json!("café \"au\" lait")),
            (r#"{"a": {"b": 12}}"#, json!("12")),
            (r#"{"a": {"b": true}}"#, json!("true")),
            (r#"{"a": {"b": [1,2]}}"#, json!("[1,2]")),
            (r#"{"a": {"b": null}}"#, Value::Null),
            (r#"{"a": {}}"#, Value::Null),
            (r#"{"a": "b"}"#, Value::Null),
            ("[1]", Value::Null),
            ("null", Value::Null),
        ],
    );
}

#[test]
fn a_field_stays_json() {
    for expression in ["j -> 'a'", "j['a']"] {
        gives(
            expression,
            &[
                (r#"{"a": {"b": [1, 2]}}"#, json!({ "b": [1, 2] })),
                (r#"{"a": "tea"}"#, json!("tea")),
                (r#"{"a": 1.5}"#, json!(1.5)),
                (r#"{"A": 1}"#, Value::Null),
                ("7", Value::Null),
            ],
        );
    }
}

#[test]
fn elements_count_from_zero() {
    gives("j -> 0", &[(r#"[{"a": 1}, 2]"#, json!({ "a": 1 })), ("[]", Value::Null), (r#"{"0": 1}"#, Value::Null)]);
    gives("j -> 'a' ->> 1", &[(r#"{"a": ["x", "y"]}"#, json!("y")), (r#"{"a": ["x"]}"#, Value::Null)]);
}

#[test]
fn subscripts_chain() {
    gives("j['a']['b']", &[(r#"{"a": {"b": 3}}"#, json!(3)), (r#"{"a": 3}"#, Value::Null)]);
}

#[test]
fn text_can_be_cast_and_compared() {
    gives("CAST(j ->> 'n' AS BIGINT) + 1", &[(r#"{"n": 41}"#, json!(42)), (r#"{"n": "6"}"#, json!(7))]);
    gives("j ->> 'os' = 'linux'", &[(r#"{"os": "linux"}"#, json!(true)), (r#"{"os": "bsd"}"#, json!(false))]);
}

#[test]
fn a_field_can_be_a_key() {
    let record = |os| json!({ "ts": "2024-03-01T10:00:00Z", "j": { "os": os } }).to_string();
    let sql = "SELECT j ->> 'os' AS os, count(*) AS n FROM TUMBLE(events, ts, INTERVAL '1' MINUTE)
               GROUP BY window_start, j ->> 'os'";
    let mut rows = results(sql, 2, &[vec![record("linux"), record("bsd")], vec![record("linux")]]);
    rows.sort_by_key(|row| row["n"].as_i64());
    assert_eq!(rows, [json!({ "os": "bsd", "n": 1 }), json!({ "os": "linux", "n": 2 })]);
}
