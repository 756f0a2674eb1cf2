//! Compares records with the declared columns. Nodes reject what does not fit, but only here is its line known,
//! and a column that is never there is no fault to a node.

use std::collections::BTreeSet;

use jiter::{Jiter, JiterError, Peek};
use stylus::codec::dates::formats_for;
use stylus::schema::{Column, Kind};
use stylus_pipelines::suggest;

use crate::limits::SURVEYED_RECORDS;
use crate::piece::{Sink, Topic, quote};
use crate::{Error, Target, syntax};

/// The most undeclared names that are kept, and the longest.
const OTHER_NAMES: usize = 1000;
const NAME_BYTES: usize = 100;

pub(crate) struct Survey {
    columns: Vec<Watched>,
    others: BTreeSet<String>,
    records: u64,
    objects: u64,
    is_converted: bool,
}

struct Watched {
    column: Column,
    has_appeared: bool,
    /// An unclear time would be its first value, and so is likely to be the form of all.
    is_fresh: bool,
}

/// What is wrong with a value.
enum Finding {
    Misfit(String),
    Unclear(String),
}

impl Survey {
    pub(crate) fn new(target: &Target, kind: syntax::Kind) -> Self {
        // A header has been checked already. JSON is appended as it is, so nothing in it is refused.
        let is_converted = matches!(kind, syntax::Kind::Table | syntax::Kind::Lines);
        let watch = |column: &Column| Watched { column: column.clone(), has_appeared: is_converted, is_fresh: true };
        let columns = target.columns.iter().map(watch).collect();
        Self { columns, others: BTreeSet::new(), records: 0, objects: 0, is_converted }
    }

    /// The records to come are not the input's first.
    pub(crate) fn resume(&mut self) {
        self.columns.iter_mut().for_each(|it| (it.has_appeared, it.is_fresh) = (true, false));
    }

    /// Looks at the record that begins at `start` in the sink's piece.
    #[inline]
    pub(crate) fn look(&mut self, start: usize, sink: &mut Sink) -> Result<(), Error> {
        self.records += 1;
        if self.records > SURVEYED_RECORDS && self.columns.iter().all(|it| it.has_appeared) {
            return Ok(());
        }
        let mut findings = Vec::new();
        let record = &sink.piece.bytes[start..];
        let is_text = self.records > SURVEYED_RECORDS || str::from_utf8(record).is_ok();
        let outcome = self.read(record, &mut findings);
        if !is_text {
            sink.warn_once(Topic::Encoding, || "this is not UTF-8; nodes reject it, and any others like it".into());
        }
        if let Err(JiterError { error_type: why, .. }) = outcome {
            let advice = match self.objects {
                0 => ". If the file is a table or a text log, give the stream a `format` or a `pattern`",
                _ => "",
            };
            let message =
                || format!("this is not a JSON object ({why}); nodes reject it, and any others like it{advice}");
            sink.warn_once(Topic::Shape, message);
            return Ok(());
        }
        self.objects += 1;
        for (index, is_first, finding) in findings {
            let about = |message: &str| format!("column `{}`: {message}", self.columns[index].column.name);
            match finding {
                Finding::Unclear(why) if is_first && self.is_converted => {
                    return Err(Error::refusal(sink.line, about(&why)));
                }
                Finding::Unclear(why) | Finding::Misfit(why) => sink.warn_once(Topic::Column(index), || about(&why)),
            }
        }
        Ok(())
    }

    /// Tells of the columns that no record had, once.
    pub(crate) fn finish(&mut self, sink: &mut Sink) {
        sink.line = 0;
        for Watched { column, has_appeared, .. } in self.columns.iter_mut().filter(|_| self.objects > 0) {
            if std::mem::replace(has_appeared, true) {
                continue;
            }
            let advice = nearest(&column.name, self.others.iter().map(String::as_str));
            sink.warn(format!("no record has the column `{}`{advice}", column.name));
        }
    }

    fn read(&mut self, record: &[u8], findings: &mut Vec<(usize, bool, Finding)>) -> Result<(), JiterError> {
        let (mut json, is_early) = (Jiter::new(record), self.records <= SURVEYED_RECORDS);
        let mut key = json.next_object()?;
        while let Some(name) = key {
            let index = self.columns.iter().position(|it| it.column.name == name);
            if is_early && index.is_none() && self.others.len() < OTHER_NAMES && name.len() <= NAME_BYTES {
                self.others.insert(name.into());
            }
            let (peek, start) = (json.peek()?, json.current_index());
            json.known_skip(peek)?;
            if let Some(index) = index {
                let is_wanted = is_early && peek != Peek::Null && findings.len() < self.columns.len();
                let watched = &mut self.columns[index];
                watched.has_appeared = true;
                if is_wanted {
                    let is_first = std::mem::take(&mut watched.is_fresh);
                    let finding = judge(&watched.column, json.slice_to_current(start), self.is_converted);
                    findings.extend(finding.map(|finding| (index, is_first, finding)));
                }
            }
            key = json.next_key()?;
        }
        json.finish()
    }
}

/// The end of a message about a `column` that is not among the undeclared `names` of a file.
pub(crate) fn nearest<'a>(column: &str, names: impl Iterator<Item = &'a str> + Clone) -> String {
    match suggest::nearest(column, names.clone()) {
        Some(name) => format!("; the nearest name is {}", quote(name)),
        None => {
            let mut listed: Vec<_> = names.take(21).map(quote).collect();
            listed.iter_mut().skip(20).for_each(|more| *more = "…".into());
            if listed.is_empty() {
                String::new()
            } else {
                format!("; the file's other names are {}", listed.join(", "))
            }
        }
    }
}

fn judge(column: &Column, value: &[u8], is_converted: bool) -> Option<Finding> {
    let mut json = Jiter::new(value);
    let string = json.next_str().ok();
    let text = string.or(str::from_utf8(value).ok())?.trim_ascii();
    let number = || text.parse::<f64>().ok().filter(|number| number.is_finite());
    let fits = match column.kind {
        Kind::Text => string.is_some(),
        Kind::Int => number().is_some_and(|number| number.fract() == 0.0),
        Kind::Float => number().is_some(),
        Kind::Bool => text.parse::<bool>().is_ok(),
        Kind::Json => true,
        Kind::Timestamp => match unclear_time(column, text) {
            Some(why) => return Some(Finding::Unclear(format!("{} {why}", quote(text)))),
            None => column.spelling.parse(text).is_some(),
        },
    };
    let advice = match column.kind {
        Kind::Timestamp => ". The column's `format` says how its times are written",
        _ if is_converted => ". If it stands for null, add it to the stream's `nulls`",
        _ => "",
    };
    let misfit =
        || format!("{} is not of type {}, so nodes that read it reject the record{advice}", quote(text), column.kind);
    (!fits).then(|| Finding::Misfit(misfit()))
}

/// Why `text` needs a setting to be read as a time, and which.
fn unclear_time(column: &Column, text: &str) -> Option<String> {
    if column.spelling.format.is_some() {
        return None;
    }
    let setting = |format: &str| format!("`{} = {{ type = \"timestamp\", format = \"{format}\" }}`", column.name);
    let formats = if column.spelling.parse(text).is_none() { formats_for(text) } else { Vec::new() };
    match &formats[..] {
        [day_first, month_first] => Some(format!(
            "may have the day or the month first. Declare {} or `format = \"{month_first}\"`",
            setting(day_first)
        )),
        [format] => Some(format!("is in a form whose order or century is not guessed. Declare {}", setting(format))),
        _ if column.spelling.unit.is_some() => None,
        _ => match digits_format(text) {
            Some(format) => {
                Some(format!("may be a date or a count from 1970. Declare {}, or a `unit`", setting(format)))
            }
            None => text.parse().is_ok_and(|days: f64| (30_000.0..60_000.0).contains(&days)).then(|| {
                "may be a spreadsheet's count of days. Save the column as dates, or give it a `unit` to count from 1970"
                    .into()
            }),
        },
    }
}

/// The format of a date such as `20240301`.
pub(crate) fn digits_format(text: &str) -> Option<&'static str> {
    let format = match text.len() {
        8 => "%Y%m%d",
        12 => "%Y%m%d%H%M",
        14 => "%Y%m%d%H%M%S",
        _ => return None,
    };
    let spelling = stylus::codec::timestamp::Spelling { format: Some(format.into()), ..Default::default() };
    let is_recent = text.starts_with("19") || text.starts_with("20");
    (is_recent && text.bytes().all(|byte| byte.is_ascii_digit()) && spelling.parse(text).is_some()).then_some(format)
}
