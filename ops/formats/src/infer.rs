//! A stream's settings, guessed from the start of a file. When in doubt a column is text, which loses nothing.

use std::collections::BTreeSet;
use std::io::{Cursor, Read};
use std::rc::Rc;
use std::time::Duration;

use jiter::{Jiter, JiterError, Peek};
use regex::Regex;
use stylus::codec::dates::formats_for;
use stylus::codec::timestamp::Spelling;
use stylus::schema::{Column, Kind};
use stylus_pipelines::file::{ACCESS_LOG, Format, Reading};

use crate::piece::quote;
use crate::survey::digits_format;
use crate::syntax::header::fold;
use crate::unpack::Content;
use crate::{Arrival, End, Error, Note, Reader, Target, number, syntax, unpack};

const SAMPLE_BYTES: u64 = 16 << 20;
const SAMPLE_RECORDS: usize = 10_000;
/// Past this, names are more likely to be data than columns.
const COLUMNS: usize = 1000;
const NULLS: [&str; 10] = ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "\\N", "-"];
const TIME_WORDS: [&str; 8] = ["ts", "time", "timestamp", "datetime", "date", "at", "created", "epoch"];
/// 1990 to 2100, in microseconds.
const LIKELY_TIMES: std::ops::Range<i64> = 631_152_000_000_000..4_102_444_800_000_000;

/// What a sample shows.
#[derive(Debug, Default, PartialEq)]
pub struct Guess {
    /// The stream's `format`, if the file's name and content may not be enough.
    pub format: Option<&'static str>,
    /// None where the format implies them.
    pub columns: Vec<Column>,
    /// The columns that hold dates but were left as text, each with the formats that would fit.
    pub unclear: Vec<(String, Vec<String>)>,
    /// The column for event time.
    pub time: Option<String>,
    /// The furthest that a record's time is behind an earlier record's.
    pub disorder: Duration,
    /// The spellings of null in columns that are not text.
    pub nulls: Vec<String>,
    /// The decimal mark, if numbers show it.
    pub decimal: Option<u8>,
    /// Signs that the sample was not read as it was meant.
    pub doubts: Vec<String>,
}

/// The values of one name, without nulls.
struct Values {
    name: String,
    values: Vec<(Peek, String)>,
    /// What the file says they are.
    kind: Option<Kind>,
}

struct Sample {
    kind: syntax::Kind,
    columns: Vec<Values>,
    records: usize,
    objects: usize,
    /// The last thing that the reader had to say.
    note: Option<Note>,
}

/// Reads the start of `input`. `name` matters only for its extension.
pub fn infer(input: impl Read + 'static, name: &str) -> Result<Guess, Error> {
    let mut start = match unpack::unpack(input, &Rc::default(), Arrival::Whole)? {
        Content::Bytes(bytes) => bytes.take(SAMPLE_BYTES),
        Content::Parquet(rows) => {
            let kinds = rows.columns.clone();
            let reader = Reader::of(Content::Parquet(rows), Rc::default(), name, &Target::default(), Arrival::Whole)?;
            return Ok(Sample::read(reader)?.with_kinds(kinds).guess());
        }
    };
    let mut bytes = Vec::new();
    start.read_to_end(&mut bytes).map_err(|cause| Error::unreadable(0, &cause))?;
    let arrival = if start.limit() == 0 { Arrival::Growing } else { Arrival::Whole };
    let bytes: Rc<[u8]> = bytes.into();
    let read = |format| {
        let target = Target { reading: Reading { format, ..Reading::default() }, ..Target::default() };
        Sample::read(Reader::open(Cursor::new(bytes.clone()), name, &target, arrival)?)
    };
    let log = read(Format::Pattern(Regex::new(ACCESS_LOG).map_err(|cause| Error::failure(0, cause.to_string()))?))?;
    if log.objects * 2 > log.records {
        let disorder = log.disorder(&Column::new("ts", Kind::Timestamp));
        return Ok(Guess { format: Some("access-log"), time: Some("ts".into()), disorder, ..Guess::default() });
    }
    let sample = read(Format::Json)?;
    match sample.records {
        0 => Err(Error::refusal(0, "it has no records to take columns from")),
        // A table with bad rows is not a text log.
        _ if sample.kind == syntax::Kind::Table => match &sample.note {
            Some(note) if sample.objects == 0 => {
                Err(Error::refusal(note.line, format!("no row can be read: {}", note.message)))
            }
            _ => Ok(sample.guess()),
        },
        records if sample.objects * 2 < records || sample.columns.is_empty() => {
            Ok(Guess { format: Some("lines"), ..Guess::default() })
        }
        _ => Ok(sample.guess()),
    }
}

impl Sample {
    fn read(mut reader: Reader) -> Result<Self, Error> {
        let mut sample = Self { kind: reader.kind, columns: Vec::new(), records: 0, objects: 0, note: None };
        while sample.records < SAMPLE_RECORDS && reader.seen() <= SAMPLE_BYTES {
            let mut piece = reader.read();
            sample.note = piece.notes.pop().or(sample.note);
            for record in piece.records() {
                sample.records += 1;
                members(record).into_iter().for_each(|members| sample.add(members));
            }
            match piece.end {
                Some(End::Stopped(error)) if sample.records == 0 => return Err(error),
                Some(_) => break,
                None => {}
            }
        }
        Ok(sample)
    }

    fn with_kinds(mut self, kinds: Vec<(String, Kind)>) -> Self {
        for (name, kind) in kinds.into_iter().take(COLUMNS) {
            match self.columns.iter_mut().find(|column| column.name == name) {
                Some(column) => column.kind = Some(kind),
                None => self.columns.push(Values { name, values: Vec::new(), kind: Some(kind) }),
            }
        }
        self
    }

    fn add(&mut self, members: Vec<(String, Peek, String)>) {
        self.objects += 1;
        for (name, peek, text) in members {
            let index = self.columns.iter().position(|column| column.name == name).unwrap_or(self.columns.len());
            if index == self.columns.len() && index < COLUMNS {
                self.columns.push(Values { name, values: Vec::new(), kind: None });
            }
            if let Some(column) = self.columns.get_mut(index).filter(|_| peek != Peek::Null) {
                column.values.push((peek, text));
            }
        }
    }

    fn guess(mut self) -> Guess {
        let mut guess = Guess { doubts: self.doubts(), ..Guess::default() };
        match self.kind {
            syntax::Kind::Table => {
                guess.format = Some("csv");
                self.tidy_names();
                let numbers = self.columns.iter().filter(|column| column.texts().all(is_number));
                let marks: BTreeSet<_> = numbers.flat_map(Values::texts).filter_map(number::evident_mark).collect();
                guess.decimal = marks.first().copied().filter(|_| marks.len() == 1);
            }
            syntax::Kind::MessagePack => guess.format = Some("msgpack"),
            syntax::Kind::Parquet => self.tidy_names(),
            syntax::Kind::Json | syntax::Kind::Lines => {}
        }
        for values in &self.columns {
            let mut column = Column::new(&values.name, Kind::Text);
            match &values.time_formats()[..] {
                [] if self.kind == syntax::Kind::Table => column.kind = values.cell_kind(guess.decimal),
                [] => column.kind = values.kind.unwrap_or_else(|| values.json_kind()),
                [format] => (column.kind, column.spelling.format) = (Kind::Timestamp, format.clone()),
                formats => guess.unclear.push((values.name.clone(), formats.iter().flatten().cloned().collect())),
            }
            guess.columns.push(column);
        }
        // The setting is for all columns, and `NA` in text may be Namibia.
        let has = |null: &str, is_text: bool| {
            let alike = self.columns.iter().zip(&guess.columns).filter(|(_, it)| (it.kind == Kind::Text) == is_text);
            alike.flat_map(|(column, _)| &column.values).any(|(_, text)| text == null)
        };
        let has_cells = matches!(self.kind, syntax::Kind::Table | syntax::Kind::Parquet);
        let nulls = NULLS.iter().filter(|null| has_cells && has(null, false) && !has(null, true));
        guess.nulls = nulls.map(|&null| null.into()).collect();
        let times = self.columns.iter().zip(&guess.columns).filter(|(_, column)| column.kind == Kind::Timestamp);
        // One that every record has, then one that is named so, then the first.
        let time = times.min_by_key(|(it, _)| (!is_most(it.texts().count(), self.objects), !it.has_time_name()));
        if let Some((_, column)) = time.filter(|(it, _)| is_most(it.texts().count(), self.objects)) {
            (guess.time, guess.disorder) = (Some(column.name.clone()), self.disorder(column));
        }
        guess
    }

    fn doubts(&self) -> Vec<String> {
        let is_value = |name: &str| is_number(name) || Spelling::default().parse(name).is_some();
        let doubt = |Values { name, values, .. }: &Values| match (self.kind, &values[..]) {
            (syntax::Kind::Table, _) if is_value(name) => Some(format!(
                "the header names a column {}. If that row is data, put a row of names above it and begin again",
                quote(name)
            )),
            (syntax::Kind::Json, [(Peek::Array, list)]) if self.records == 1 && list.starts_with("[{") => {
                Some(format!(
                    "it is one record. If the records are in its list {}, load that alone, as `jq .NAME` prints it",
                    quote(name)
                ))
            }
            _ => None,
        };
        self.columns.iter().filter_map(doubt).take(1).collect()
    }

    /// A header's `Order ID` matches the column `order_id`, which a query can name without quotes.
    fn tidy_names(&mut self) {
        let folded: Vec<_> = self.columns.iter().map(|column| fold(&column.name)).collect();
        for (column, name) in self.columns.iter_mut().zip(&folded) {
            if folded.iter().filter(|other| *other == name).count() == 1 {
                column.name.clone_from(name);
            }
        }
    }

    fn disorder(&self, column: &Column) -> Duration {
        let texts = self.columns.iter().filter(|values| values.name == column.name).flat_map(Values::texts);
        let (mut newest, mut most) = (i64::MIN, 0);
        for time in texts.filter_map(|text| column.spelling.parse(text)) {
            newest = newest.max(time.0);
            most = most.max(newest.abs_diff(time.0));
        }
        Duration::from_micros(most)
    }
}

impl Values {
    /// Without what may stand for null.
    fn texts(&self) -> impl Iterator<Item = &str> + Clone {
        self.values.iter().map(|(_, text)| text.as_str()).filter(|text| !NULLS.contains(text))
    }

    fn are_most(&self, fits: impl Fn(&str) -> bool) -> bool {
        is_most(self.texts().filter(|text| fits(text)).count(), self.texts().count())
    }

    fn has_time_name(&self) -> bool {
        let words = fold(&self.name);
        words.split('_').any(|word| TIME_WORDS.contains(&word))
            || self.name.ends_with("Time")
            || self.name.ends_with("At")
    }

    /// Each way in which the values are times. The default spelling has no format.
    fn time_formats(&self) -> Vec<Option<String>> {
        let Some(first) = self.texts().next() else { return Vec::new() };
        let is_named = self.has_time_name();
        let is_time = |text: &str| match text.parse::<f64>() {
            Ok(_) => is_named && Spelling::default().parse(text).is_some_and(|time| LIKELY_TIMES.contains(&time.0)),
            Err(_) => Spelling::default().parse(text).is_some(),
        };
        if self.are_most(is_time) {
            return vec![None];
        }
        let formats = formats_for(first).into_iter().chain(digits_format(first).filter(|_| is_named).map(Into::into));
        let fitting = |format: String| {
            let spelling = Spelling { format: Some(format), ..Spelling::default() };
            (self.texts().filter(|text| spelling.parse(text).is_some()).count(), spelling.format)
        };
        let formats: Vec<_> = formats.map(fitting).collect();
        let best = formats.iter().map(|(count, _)| *count).max().filter(|&best| is_most(best, self.texts().count()));
        formats.into_iter().filter(|(count, _)| Some(*count) == best).map(|(_, format)| format).collect()
    }

    fn cell_kind(&self, decimal: Option<u8>) -> Kind {
        let is_truth = |text: &str| text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false");
        let is_whole = |text: &str| match decimal {
            Some(mark) => !text.contains([char::from(mark), 'e', 'E']),
            None => text.parse::<i64>().is_ok(),
        };
        match self.texts() {
            texts if texts.clone().next().is_none() => Kind::Text,
            texts if texts.clone().all(is_truth) => Kind::Bool,
            texts if !texts.clone().all(is_number) => Kind::Text,
            texts if texts.clone().all(is_whole) => Kind::Int,
            _ => Kind::Float,
        }
    }

    fn json_kind(&self) -> Kind {
        let count = |is_it: fn(Peek) -> bool| self.values.iter().filter(|(peek, _)| is_it(*peek)).count();
        let is_all = |count: usize| is_most(count, self.values.len());
        let mut numbers = self.values.iter().filter(|(peek, _)| peek.is_num()).map(|(_, text)| text);
        if self.values.is_empty() || is_all(count(|peek| peek == Peek::String)) {
            Kind::Text
        } else if is_all(count(|peek| matches!(peek, Peek::True | Peek::False))) {
            Kind::Bool
        } else if !self.are_most(|text| text.parse::<f64>().is_ok()) {
            Kind::Json
        } else if numbers.clone().all(|text| text.parse::<i64>().is_ok()) {
            Kind::Int
        } else if numbers.all(|text| !text.contains(['.', 'e', 'E'])) {
            // A float would round such an id.
            Kind::Json
        } else {
            Kind::Float
        }
    }
}

/// A few bad records should not decide a type.
fn is_most(some: usize, all: usize) -> bool {
    some > 0 && some * 10 >= all * 9
}

/// Codes and telephone numbers are not: they have zeros or a plus in front, spaces, or too many digits.
fn is_number(text: &str) -> bool {
    let is_padded = matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
    let is_code = !text.contains(['.', ',']) && text.parse::<i64>().is_err();
    !is_padded && !is_code && [b'.', b','].into_iter().any(|mark| number::write(text, mark, &mut Vec::new()))
}

/// The names in an object, each with the kind and the text of its value.
fn members(record: &[u8]) -> Result<Vec<(String, Peek, String)>, JiterError> {
    let (mut json, mut members) = (Jiter::new(record), Vec::new());
    let mut key = json.next_object()?.map(String::from);
    while let Some(name) = key {
        let (peek, start) = (json.peek()?, json.current_index());
        let text = match peek {
            Peek::String => json.known_str()?.into(),
            _ => json.known_skip(peek).map(|()| String::from_utf8_lossy(json.slice_to_current(start)).into())?,
        };
        members.push((name, peek, text));
        key = json.next_key()?.map(String::from);
    }
    json.finish().map(|()| members)
}
