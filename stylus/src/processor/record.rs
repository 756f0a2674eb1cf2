//! Results and rejects of a processor that works on whole records, and writes their JSON itself.

use stylus_client::protocol::PartitionId;

use super::Context;
use crate::codec::WATERMARK_HEADER;
use crate::reject::Reason;
use crate::{Offset, Result, Timestamp};

impl Context<'_> {
    /// Writes one JSON object to the output at index `output`. `row` is the one that it follows from, among the
    /// records being processed. `behind` is the watermark of the output's first time column, if the result is below it.
    pub fn emit_record(
        &mut self,
        output: usize,
        record: &[u8],
        row: Option<usize>,
        behind: Option<Timestamp>,
    ) -> Result<()> {
        let output = self.output(output)?;
        let late = behind.zip(output.times.first()).map(|(time, name)| (format!("{WATERMARK_HEADER}{name}"), time));
        let mut headers = late.iter().map(|(name, time)| (name.as_str(), time.0.to_be_bytes().to_vec())).collect();
        let partition = self.outbox.open(&output.stream.name, self.shard);
        self.push(partition, record, &mut headers, row);
        Ok(())
    }

    /// The partition and the offset of a row of the records being processed.
    pub fn position(&self, row: usize) -> Option<(u32, Offset)> {
        let (partition, offsets) = self.read_at;
        offsets.get(row).map(|offset| (partition, *offset))
    }

    /// Rejects a record of the input at index `input` that an earlier call was given, with its [`Self::position`].
    pub fn reject_earlier(&mut self, input: usize, position: Option<(u32, Offset)>, record: &str, detail: &str) {
        let at = self.node.inputs.get(input).zip(position);
        let at = at.map(|(input, (partition, offset))| (PartitionId::new(&input.stream.name, partition), offset));
        self.outbox.reject(Reason::Error, detail, at.as_ref().map(|(id, offset)| (id, *offset)), record);
    }
}
