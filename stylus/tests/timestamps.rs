//! The spellings of time.

use stylus::codec::dates::formats_for;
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

#[test]
fn dates_that_mean_the_same_to_everyone_need_no_format() {
    for text in [
        "2024/02/01 15:04:05",
        "2024.02.01 15:04:05",
        "01.02.2024 15:04:05",
        "1.2.2024, 15:04:05",
        "20240201T150405Z",
        "2024-02-01 15:04:05,000",
        "2024-02-01 3:04:05 PM",
        "1 Feb 2024 15:04:05",
        "01-FEB-2024 15:04:05",
        "February 1, 2024 3:04:05 pm",
        "01/Feb/2024:16:04:05 +0100",
        "Thu, 01 Feb 2024 15:04:05 GMT",
    ] {
        assert_eq!(read(&Spelling::default(), text), "2024-02-01T15:04:05Z", "{text}");
    }
    let paris = Spelling { zone: Some(chrono_tz::Europe::Paris), ..Spelling::default() };
    assert_eq!(read(&paris, "1 Feb 2024"), "2024-01-31T23:00:00Z");
    assert_eq!(read(&paris, "2024/02/01 15:04 UTC"), "2024-02-01T15:04:00Z");
}

#[test]
fn a_day_and_a_month_in_numbers_are_never_guessed() {
    for (text, formats) in [
        ("01/02/2024", &["%d/%m/%Y", "%m/%d/%Y"][..]),
        ("01/02/24 10:00", &["%d/%m/%y %H:%M", "%m/%d/%y %H:%M"]),
        ("31-01-2024", &["%d-%m-%Y"]),
        ("1/31/2024 3:04 PM", &["%m/%d/%Y %I:%M %p"]),
        ("01.02.24", &["%d.%m.%y"]),
        ("31/31/2024", &[]),
        ("1 Feb 2024 15:04 EST", &[]),
    ] {
        assert_eq!(read(&Spelling::default(), text), "none", "{text}");
        assert_eq!(formats_for(text), formats, "{text}");
    }
}
