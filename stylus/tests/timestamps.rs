//! The spellings of time.

use stylus::codec::timestamp::{Spelling, Unit, rfc3339};

fn read(spelling: &Spelling, text: &str) -> String {
    spelling.parse(text).and_then(rfc3339).unwrap_or("none".into())
}

#[test]
fn usual_spellings() {
    for (text, want) in [
        ("2024-02-29T10:00:01Z", "2024-02-29T10:00:01Z"),
        ("2024-02-29T10:00:01.5Z", "2024-02-29T10:00:01.500Z"),
        ("2024-02-29T10:00:01.123456789Z", "2024-02-29T10:00:01.123456Z"),
        ("2024-02-29 11:00:01+01:00", "2024-02-29T10:00:01Z"),
        ("2024-02-29 05:00:01 -0500", "2024-02-29T10:00:01Z"),
        ("2024-02-29T10:00", "2024-02-29T10:00:00Z"),
        ("2024-02-29", "2024-02-29T00:00:00Z"),
        ("1709200801", "2024-02-29T10:00:01Z"),
        ("1709200801.25", "2024-02-29T10:00:01.250Z"),
        ("1709200801000", "2024-02-29T10:00:01Z"),
        ("1709200801000000", "2024-02-29T10:00:01Z"),
        ("1709200801000000999", "2024-02-29T10:00:01Z"),
        ("-1", "1969-12-31T23:59:59Z"),
        ("2023-02-29T10:00:01Z", "none"),
        ("2024-02-29T24:00:01Z", "none"),
        ("1e300", "none"),
        ("NaN", "none"),
        ("", "none"),
    ] {
        assert_eq!(read(&Spelling::default(), text), want, "{text}");
    }
    assert_eq!(read(&Spelling { unit: Some(Unit::Millis), ..Spelling::default() }, "1500"), "1970-01-01T00:00:01.500Z");
}

#[test]
fn changes_of_clocks_are_read_alike_with_and_without_a_format() {
    for format in [None, Some("%Y-%m-%d %H:%M:%S".to_owned())] {
        let spelling = Spelling { format, zone: Some(chrono_tz::America::Chicago), unit: None };
        assert_eq!(read(&spelling, "2025-11-02 01:30:00"), "2025-11-02T06:30:00Z");
        assert_eq!(read(&spelling, "2025-03-09 02:30:00"), "2025-03-09T08:30:00Z");
    }
}
