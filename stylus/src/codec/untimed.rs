//! The codec, for a reader that has no use for event time.

use arrow::array::RecordBatch;
use stylus_client::batch::Batch;

use super::decode::decode;
use super::encode::Encoder;
use crate::node::Input;
use crate::schema::Column;
use crate::{Error, Offset, Result};

/// A row for each record of `batches`, apart from the malformed ones, which are listed in order with the reason.
pub fn to_rows(input: &Input, batches: &[Batch]) -> Result<(RecordBatch, Vec<(Offset, String)>)> {
    decode(input, batches).map(|decoded| (decoded.columns, decoded.malformed))
}

/// Each of the `rows` that [`to_rows`] gave, as a node would write it.
pub fn to_json(columns: &[Column], rows: &RecordBatch) -> Result<Vec<Vec<u8>>> {
    let (mut encoder, mut json) = (Encoder::new(columns, rows)?, Vec::new());
    (0..rows.num_rows())
        .map(|row| encoder.encode(row, &mut json).map(|()| json.clone()).map_err(Error::Damaged))
        .collect()
}
