//! Whole Arrow batches as bytes, for state and for repartition streams: a version, then an Arrow IPC
//! stream, which carries its own schema.

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;

use crate::Result;
use crate::versioned::Format;

const FORMAT: Format = Format { name: "columnar batch", version: 1 };

/// `batch` as bytes.
pub fn encode(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(vec![FORMAT.version], batch.schema_ref())?;
    writer.write(batch)?;
    Ok(writer.into_inner()?)
}

/// The batch that [`encode`] wrote.
pub fn decode(bytes: &[u8]) -> Result<RecordBatch> {
    let mut reader = StreamReader::try_new(FORMAT.content(bytes)?, None).map_err(|cause| FORMAT.damaged(cause))?;
    reader.next().ok_or_else(|| FORMAT.damaged("it is empty"))?.map_err(|cause| FORMAT.damaged(cause))
}
