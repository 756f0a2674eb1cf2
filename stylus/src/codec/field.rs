//! One column being filled from JSON values. A row starts as null, may be set, and may be taken back.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, StringArray, TimestampMicrosecondArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use jiter::{Jiter, JiterError, Peek};

use super::minute::Minute;
use crate::schema::{Column, Kind, UTC};
use crate::{Error, Result, Timestamp};

pub(super) struct Field<'a> {
    pub(super) column: &'a Column,
    valid: Vec<bool>,
    /// A number's bits, a truth value, or where a row's text starts.
    values: Vec<i64>,
    text: Vec<u8>,
    minute: Minute,
}

impl<'a> Field<'a> {
    pub(super) fn new(column: &'a Column, rows: usize) -> Self {
        let (valid, values) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
        Self { column, valid, values, text: Vec::new(), minute: Minute::new() }
    }

    #[inline]
    pub(super) fn start_row(&mut self) {
        self.valid.push(false);
        self.values.push(self.text.len() as i64);
    }

    pub(super) fn drop_row(&mut self) {
        self.clear();
        self.valid.pop();
        self.values.pop();
    }

    /// The row's value, in a timestamp column.
    #[inline]
    pub(super) fn time(&self) -> Option<Timestamp> {
        self.values.last().filter(|_| self.valid.last() == Some(&true)).copied().map(Timestamp)
    }

    #[cold]
    pub(super) fn missing_time(&self) -> String {
        format!("the time column `{}` is missing", self.column.name)
    }

    #[inline]
    pub(super) fn set(&mut self, bits: i64) {
        if let (Some(valid), Some(value)) = (self.valid.last_mut(), self.values.last_mut()) {
            (*valid, *value) = (true, bits);
        }
    }

    /// Makes the row null again: of a field that is given twice, the last counts.
    #[inline]
    pub(super) fn clear(&mut self) {
        if let (Some(valid @ true), Some(&start)) = (self.valid.last_mut(), self.values.last()) {
            *valid = false;
            self.text.truncate(start as usize);
        }
    }

    /// Reads the value that `json` stands at. False if it is sound JSON of the wrong type.
    #[inline]
    pub(super) fn read(&mut self, json: &mut Jiter<'_>) -> Result<bool, JiterError> {
        self.clear();
        let peek = json.peek()?;
        let start = self.text.len() as i64;
        let bits = match (self.column.kind, peek) {
            (_, Peek::Null) => return json.known_null().map(|()| true),
            (Kind::Json, _) => {
                let from = json.current_index();
                json.known_skip(peek)?;
                self.text.extend_from_slice(json.slice_to_current(from));
                Some(start)
            }
            (Kind::Bool, Peek::True | Peek::False) => Some(i64::from(json.known_bool(peek)?)),
            (_, Peek::String) => return Ok(self.read_text(json.known_str()?.as_bytes()).is_some()),
            (Kind::Int | Kind::Float | Kind::Timestamp, _) if peek.is_num() => {
                self.parse(json.known_number_bytes(peek)?)
            }
            _ => json.known_skip(peek).map(|()| None)?,
        };
        Ok(bits.map(|bits| self.set(bits)).is_some())
    }

    /// A `json` column keeps a value as it was written, so only [`read`](Self::read) can fill it.
    #[inline]
    pub(super) fn takes_plain_values(&self) -> bool {
        self.column.kind != Kind::Json
    }

    /// Reads the text of a string, which is UTF-8. None if it is of the wrong type.
    #[inline(always)]
    pub(super) fn read_text(&mut self, text: &[u8]) -> Option<()> {
        self.clear();
        let bits = match self.column.kind {
            Kind::Text => {
                self.text.extend_from_slice(text);
                Some((self.text.len() - text.len()) as i64)
            }
            Kind::Timestamp if self.column.spelling.format.is_none() => {
                self.minute.read(text).map(|time| time.0).or_else(|| self.parse(text))
            }
            _ => self.parse(text),
        };
        bits.map(|bits| self.set(bits))
    }

    /// The same for a `number` that was written as these `digits`.
    #[inline(always)]
    pub(super) fn read_natural(&mut self, number: i64, digits: &[u8]) -> Option<()> {
        let bits = match self.column.kind {
            Kind::Int => Some(number),
            Kind::Timestamp if self.column.spelling.format.is_none() => self.column.spelling.counted(number),
            _ => self.parse(digits),
        };
        bits.map(|bits| self.set(bits))
    }

    fn parse(&self, text: &[u8]) -> Option<i64> {
        let text = str::from_utf8(text.trim_ascii()).ok()?;
        let float = || text.parse::<f64>().ok().filter(|value| value.is_finite());
        match self.column.kind {
            // `3.0` and `1e3` are whole numbers too, as far as a float holds them exactly.
            Kind::Int => text.parse().ok().or_else(|| {
                float().filter(|value| value.fract() == 0.0 && value.abs() < 2_f64.powi(53)).map(|value| value as i64)
            }),
            Kind::Float => float().map(|value| value.to_bits().cast_signed()),
            Kind::Bool => text.parse::<bool>().ok().map(i64::from),
            Kind::Timestamp => self.column.spelling.parse(text).map(|time| time.0),
            Kind::Text | Kind::Json => None,
        }
    }

    pub(super) fn finish(self) -> Result<ArrayRef> {
        let nulls = self.valid.contains(&false).then(|| NullBuffer::from(self.valid));
        let values = self.values;
        Ok(match self.column.kind {
            Kind::Int => Arc::new(Int64Array::try_new(values.into(), nulls)?),
            Kind::Timestamp => Arc::new(TimestampMicrosecondArray::try_new(values.into(), nulls)?.with_timezone(UTC)),
            Kind::Float => {
                let floats = values.into_iter().map(|bits| f64::from_bits(bits.cast_unsigned()));
                Arc::new(Float64Array::try_new(floats.collect(), nulls)?)
            }
            Kind::Bool => Arc::new(BooleanArray::new(values.into_iter().map(|value| value != 0).collect(), nulls)),
            Kind::Text | Kind::Json => {
                let end =
                    i32::try_from(self.text.len()).map_err(|_| Error::Failed("a step has too much text".into()))?;
                let offsets = values.into_iter().map(|start| start as i32).chain([end]).collect();
                Arc::new(StringArray::try_new(OffsetBuffer::new(offsets), self.text.into(), nulls)?)
            }
        })
    }
}
