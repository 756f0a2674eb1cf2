//! Spellings of time other than ISO 8601. Each is recognised by finding its `strftime` pattern.

use chrono::format::{Parsed, StrftimeItems, parse_and_remainder};

use super::timestamp::Spelling;
use crate::Timestamp;

/// Dates that mean the same to everyone. `%B` takes a month's short name too.
const CLEAR_DATES: [&str; 11] = [
    "%d/%B/%Y",
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y%m%dT",
    "%d.%m.%Y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%a, %d %B %Y",
    "%B %d, %Y",
    "%B %d %Y",
];
/// Dates that need a `format`: they leave open which number is the day, or the century.
const UNCLEAR_DATES: [&[&str]; 2] = [
    &["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y", "%d.%m.%y", "%d-%B-%y"],
    &["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y"],
];
/// What may follow a date, part by part.
const AFTER_DATE: [&[&str]; 3] = [
    &["T", ", ", ":", " "],
    &["%H:%M:%S%.f", "%H:%M:%S,%3f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p", "%H%M%S%.f"],
    &[" %#z"],
];
/// Longer than any of them, so that other text is turned away at once.
const LONGEST_BYTES: usize = 64;

/// The time that `text` stands for, if it can be read in only one way.
#[cold]
pub(super) fn parse(spelling: &Spelling, text: &str) -> Option<Timestamp> {
    if spelling.format.is_some() || text.len() > LONGEST_BYTES {
        return None;
    }
    let text = text.strip_suffix("UTC").or(text.strip_suffix("GMT")).map_or(text.into(), |time| format!("{time}Z"));
    Spelling { format: Some(pattern(&text, &CLEAR_DATES)?), ..spelling.clone() }.parse(&text)
}

/// The formats that would each make a time of a date such as `01/02/2024`, the one with the day first.
pub fn formats_for(text: &str) -> Vec<String> {
    let fits = |format: &String| Spelling { format: Some(format.clone()), ..Spelling::default() }.parse(text).is_some();
    UNCLEAR_DATES.iter().filter_map(|dates| pattern(text.trim_ascii(), dates)).filter(fits).collect()
}

fn pattern(text: &str, dates: &[&str]) -> Option<String> {
    let (mut pattern, mut rest) = (String::new(), text);
    for forms in [dates].into_iter().chain(AFTER_DATE) {
        let matches = forms.iter().filter_map(|form| Some((form, after(form, rest)?)));
        let (form, left) = matches.min_by_key(|(_, left)| left.len())?;
        pattern.push_str(form);
        if left.is_empty() {
            return Some(pattern);
        }
        rest = left;
    }
    None
}

/// What is left of `text`, if it begins in this `form`.
fn after<'a>(form: &str, text: &'a str) -> Option<&'a str> {
    let mut parsed = Parsed::new();
    let rest = parse_and_remainder(&mut parsed, text, StrftimeItems::new(form)).ok()?;
    // `%Y` would take the 01 of 01/02/24 for the year 1.
    parsed.year().is_none_or(|year| year >= 1000).then_some(rest)
}
