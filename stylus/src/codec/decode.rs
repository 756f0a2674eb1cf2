//! JSON records into columns. Only the columns that the node reads are converted, but every record is
//! checked whole, so that all nodes agree on which are JSON objects.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch, RecordBatchOptions};
use jiter::{Jiter, JiterError, Peek};
use stylus_client::batch::{Batch, Record};

use super::field::Field;
use super::shape::Shape;
use super::{AHEAD_HEADER, WATERMARK_HEADER};
use crate::node::{Input, Origin};
use crate::reject::clip;
use crate::schema::arrow_schema;
use crate::time::{Stamp, Timing};
use crate::{Error, Offset, Result, Timestamp};

/// Consecutive records of one partition, as columns.
pub(crate) struct Decoded {
    pub(crate) columns: RecordBatch,
    /// The offset of each row.
    pub(crate) offsets: Vec<Offset>,
    /// The records that gave no row, and why.
    pub(crate) malformed: Vec<(Offset, String)>,
    /// From a source whose time the node reads.
    pub(crate) stamps: Vec<Stamp>,
    /// From the headers of a node's output.
    pub(crate) timing: Timing,
    pub(crate) sieved: Option<BooleanArray>,
}

pub(super) enum Fault {
    NotAnObject(String),
    WrongType(String),
}

/// Decodes `batches` of `input`.
pub(crate) fn decode(input: &Input, batches: &[Batch]) -> Result<Decoded> {
    let records = batches.iter().map(Batch::count).sum();
    let mut fields: Vec<_> = input.columns.iter().map(|column| Field::new(column, records)).collect();
    let times = time_columns(input)?;
    let source = if let Origin::Source(rules) = &input.origin { Some(rules) } else { None };
    let source_time = source.and(times.first().copied());
    let append_time = source_time.filter(|_| source.is_some_and(|rules| rules.from_append));

    let mut offsets = Vec::with_capacity(records);
    let mut stamps = Vec::with_capacity(source_time.map_or(0, |_| records));
    let mut timing = Timing { watermarks: vec![Vec::new(); times.len()], ahead: Vec::new() };
    let (mut malformed, mut shape) = (Vec::new(), Shape::default());
    for batch in batches {
        for record in batch.records() {
            let record = record?;
            fields.iter_mut().for_each(Field::start_row);
            let mut outcome = read_record(record.value, &mut shape, &mut fields, append_time);
            if let Some(index) = append_time {
                fields[index].set(batch.appended().0);
            }
            if let (Ok(()), Some(&index)) = (&outcome, times.iter().find(|&&index| fields[index].time().is_none())) {
                outcome = Err(Fault::WrongType(fields[index].missing_time()));
            }
            if let Some(event) = source_time.and_then(|index| fields[index].time())
                && !matches!(outcome, Err(Fault::NotAnObject(_)))
            {
                stamps.push(Stamp { event, appended: batch.appended(), is_row: outcome.is_ok() });
            }
            if let Err(Fault::NotAnObject(detail) | Fault::WrongType(detail)) = outcome {
                fields.iter_mut().for_each(Field::drop_row);
                malformed.push((record.offset, detail));
                continue;
            }
            offsets.push(record.offset);
            // Only our own nodes' headers are believed.
            if matches!(input.origin, Origin::Node { .. }) {
                read_headers(&record, &input.times, &mut timing);
            }
        }
    }
    timing.ahead.resize(offsets.len(), false);
    let arrays = fields.into_iter().map(Field::finish).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(offsets.len()));
    let columns = RecordBatch::try_new_with_options(Arc::new(arrow_schema(&input.columns)), arrays, &options)?;
    let sieved = input.sieve.as_ref().and_then(|sieve| sieve.0(&columns));
    Ok(Decoded { columns, offsets, malformed, stamps, timing, sieved })
}

fn time_columns(input: &Input) -> Result<Vec<usize>> {
    let index = |name: &String| {
        let found = input.columns.iter().position(|column| column.name == *name);
        found.ok_or_else(|| Error::Refused(format!("{} has no time column `{name}`", input.stream.name)))
    };
    input.times.iter().map(index).collect()
}

#[inline]
pub(super) fn read_record<'a>(
    value: &'a [u8],
    shape: &mut Shape<'a>,
    fields: &mut [Field<'_>],
    ignored: Option<usize>,
) -> Result<(), Fault> {
    if shape.read(value, fields, ignored).is_some() {
        return Ok(());
    }
    fields.iter_mut().for_each(Field::clear);
    read_fully(value, fields, ignored)
}

#[inline(never)]
pub(super) fn read_fully(record: &[u8], fields: &mut [Field<'_>], ignored: Option<usize>) -> Result<(), Fault> {
    simdutf8::basic::from_utf8(record).map_err(|_| Fault::NotAnObject("the record is not UTF-8".into()))?;
    let mut json = Jiter::new(record);
    if json.peek() != Ok(Peek::Object) {
        return Err(Fault::NotAnObject("the record is not a JSON object".into()));
    }
    match read_object(&mut json, fields, ignored) {
        Ok(None) => Ok(()),
        Ok(Some(detail)) => Err(Fault::WrongType(detail)),
        Err(error) => Err(Fault::NotAnObject(format!("invalid JSON at byte {}: {}", error.index, error.error_type))),
    }
}

/// Reads to the end even past a value of the wrong type, and returns the first such.
#[inline]
fn read_object(
    json: &mut Jiter<'_>,
    fields: &mut [Field<'_>],
    ignored: Option<usize>,
) -> Result<Option<String>, JiterError> {
    let mut wrong = None;
    let mut key = json.known_object()?;
    while let Some(name) = key {
        match fields.iter().position(|field| field.column.name == name).filter(|&index| Some(index) != ignored) {
            None => json.next_skip()?,
            Some(index) => {
                let start = json.current_index();
                if !fields[index].read(json)? && wrong.is_none() {
                    wrong = Some(wrong_type(&fields[index], json.slice_to_current(start)));
                }
            }
        }
        key = json.next_key()?;
    }
    json.finish()?;
    Ok(wrong)
}

#[cold]
fn wrong_type(field: &Field<'_>, value: &[u8]) -> String {
    let value = String::from_utf8_lossy(value);
    format!("column `{}`: {} is not of type {}", field.column.name, clip(value.trim(), 80), field.column.kind)
}

fn read_headers(record: &Record<'_>, times: &[String], timing: &mut Timing) {
    let mut ahead = false;
    timing.watermarks.iter_mut().for_each(|column| column.push(Timestamp::MIN));
    for (name, value) in record.headers() {
        ahead |= name == AHEAD_HEADER.as_bytes();
        if let Some(column) = name.strip_prefix(WATERMARK_HEADER.as_bytes())
            && let Some(index) = times.iter().position(|time| time.as_bytes() == column)
            && let (Ok(micros), Some(watermark)) = (value.try_into(), timing.watermarks[index].last_mut())
        {
            *watermark = Timestamp(i64::from_be_bytes(micros));
        }
    }
    timing.ahead.push(ahead);
}
