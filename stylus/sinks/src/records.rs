//! Records as a destination is handed them, and those that it sets aside.

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use stylus::codec::untimed;
use stylus::node::Input;
use stylus::schema::Column;
use stylus::shard::claimed::Rejected;
use stylus::{Offset, Result, Timestamp};
use stylus_client::batch::{Batch, Record};
use stylus_client::protocol::{PartitionId, Position};

/// Consecutive records of one partition, as they lie in the log.
pub struct Records<'a> {
    /// The stream, with its declared columns.
    pub input: &'a Input,
    /// The partition.
    pub of: &'a PartitionId,
    /// The first batch may begin before this.
    pub(crate) from: Offset,
    pub(crate) batches: &'a [Batch],
}

/// The records that fit their stream's columns.
pub struct Rows<'a> {
    /// A row for each.
    pub columns: RecordBatch,
    /// The record of each row, and the time of its append.
    pub records: Vec<(Record<'a>, Timestamp)>,
}

/// The records that a step has set aside. They go to `NODE.rejects` once.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rejects {
    pub(crate) list: Vec<Rejected>,
    #[serde(skip)]
    pub(crate) bytes: usize,
}

impl<'a> Records<'a> {
    /// Each record, with its offset, key and headers, and the time of its append. Its value may be any bytes.
    pub fn iter(&self) -> impl Iterator<Item = Result<(Record<'a>, Timestamp)>> + use<'a> {
        let from = self.from;
        self.all().filter(move |it| !it.as_ref().is_ok_and(|(record, _)| record.offset < from))
    }

    /// The batches themselves. A shard's positions always lie between two.
    pub fn batches(&self) -> &'a [Batch] {
        self.batches
    }

    fn all(&self) -> impl Iterator<Item = Result<(Record<'a>, Timestamp)>> + use<'a> {
        self.batches.iter().flat_map(|batch| batch.records().map(|record| Ok((record?, batch.appended()))))
    }

    /// Decodes the declared columns, and rejects the records that are malformed.
    pub fn rows(&self, rejects: &mut Rejects) -> Result<Rows<'a>> {
        self.decode(self.input, rejects)
    }

    /// The records that are JSON objects, whatever their fields. The others are rejected.
    pub fn objects(&self, rejects: &mut Rejects) -> Result<Vec<(Record<'a>, Timestamp)>> {
        Ok(self.decode(&Input { columns: Vec::new(), ..self.input.clone() }, rejects)?.records)
    }

    fn decode(&self, input: &Input, rejects: &mut Rejects) -> Result<Rows<'a>> {
        let (columns, malformed) = untimed::to_rows(input, self.batches)?;
        let (mut malformed, mut records) = (malformed.into_iter().peekable(), Vec::with_capacity(columns.num_rows()));
        for next in self.all() {
            let (record, appended) = next?;
            match malformed.next_if(|(offset, _)| *offset == record.offset) {
                _ if record.offset < self.from => {}
                Some((_, detail)) => rejects.add(true, self.position(&record), record.value, detail),
                None => records.push((record, appended)),
            }
        }
        Ok(Rows { columns: columns.slice(columns.num_rows() - records.len(), records.len()), records })
    }

    /// Where one of them is.
    pub fn position(&self, record: &Record<'_>) -> Position {
        Position { of: self.of.clone(), offset: record.offset }
    }
}

impl Rejects {
    /// Sets aside a record that the destination refuses, and always would.
    pub fn refuse(&mut self, at: Position, record: &[u8], detail: String) {
        self.add(false, at, record, detail);
    }

    fn add(&mut self, is_malformed: bool, at: Position, record: &[u8], detail: String) {
        self.bytes += size_of::<Rejected>() + record.len() + detail.len();
        self.list.push(Rejected { is_malformed, detail, at, record: String::from_utf8_lossy(record).into_owned() });
    }
}

/// The columns of `inputs`, for a destination that has one set of them; or why there is no such set.
pub fn shared_columns(inputs: &[Input]) -> Result<&[Column], String> {
    let Some(first) = inputs.first() else { return Ok(&[]) };
    let form = |input: &Input| input.columns.iter().map(|it| (it.name.clone(), it.kind)).collect::<Vec<_>>();
    let name = &first.stream.name;
    match inputs.iter().find(|input| form(input) != form(first)) {
        Some(other) => Err(format!("`{name}` and `{}` have different columns; give each a sink", other.stream.name)),
        None if first.columns.is_empty() => Err(format!("it needs columns, and `{name}` declares none")),
        None => Ok(&first.columns),
    }
}
