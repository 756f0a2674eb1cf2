//! Rows as JSON, in one spelling.

use chrono::DateTime;
use serde_json::Value;

/// Microseconds since 1970, as a column's value.
pub fn time(micros: i64) -> Value {
    DateTime::from_timestamp_micros(micros).unwrap().to_rfc3339().into()
}

/// The same text for the same row, whatever the order of its columns, the spelling of its times and the last bits
/// of its floats.
pub fn canonical(row: &Value) -> String {
    let column = |(name, value): (&String, &Value)| match value {
        Value::String(text) if let Ok(at) = DateTime::parse_from_rfc3339(text) => format!("{name}={}", at.to_utc()),
        Value::Number(number) if number.is_f64() => format!("{name}={:.9}", number.as_f64().unwrap()),
        other => format!("{name}={other}"),
    };
    let mut columns: Vec<_> = row.as_object().unwrap().iter().map(column).collect();
    columns.sort();
    columns.join(", ")
}

/// The columns of both rows.
pub fn merged(mut row: Value, more: Value) -> Value {
    let Value::Object(more) = more else { panic!("{more} is not a row") };
    row.as_object_mut().unwrap().extend(more);
    row
}
