//! Ways in to the parsers that are otherwise private, for the fuzz targets.

use arrow::array::RecordBatch;
use stylus_client::batch::Batch;

use crate::checkpoint::manifest::Manifest;
use crate::codec::decode::decode;
use crate::codec::encode::Encoder;
use crate::drain::{self, Drain};
use crate::node::{Input, Origin};
use crate::schema::Column;
use crate::{Offset, Result};

/// A manifest, read and written again, and the names of its files.
pub fn manifest(bytes: &[u8]) -> Result<(Vec<u8>, Vec<String>)> {
    let manifest = Manifest::decode(bytes)?;
    Ok((manifest.encode()?, manifest.files.into_iter().map(|file| file.name).collect()))
}

/// A drain mark, read and written again.
pub fn drain_mark(bytes: &[u8]) -> Result<Vec<u8>> {
    drain::FORMAT.encode(&Drain::decode(bytes)?)
}

/// The rows of a batch of JSON records, their offsets, and the offsets of the records that are malformed.
pub fn decode_json(columns: &[Column], batch: Batch) -> Result<(RecordBatch, Vec<Offset>, Vec<Offset>)> {
    let (stream, columns) = (drain::stream(""), columns.to_vec());
    let decoded = decode(&Input { stream, columns, times: Vec::new(), origin: Origin::Table, sieve: None }, &[batch])?;
    Ok((decoded.columns, decoded.offsets, decoded.malformed.into_iter().map(|(offset, _)| offset).collect()))
}

/// One row as a JSON record; none if JSON cannot hold it.
pub fn encode_json(columns: &[Column], rows: &RecordBatch, row: usize) -> Result<Option<Vec<u8>>> {
    let mut record = Vec::new();
    Ok(Encoder::new(columns, rows)?.encode(row, &mut record).ok().map(|()| record))
}
