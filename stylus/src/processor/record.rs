//! Results that a processor has written as JSON itself.

use super::Context;
use crate::codec::{AHEAD_HEADER, WATERMARK_HEADER};
use crate::reject::Reason;
use crate::{Error, Result, Timestamp};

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
        let node = self.node;
        let output =
            node.outputs.get(output).ok_or_else(|| Error::Refused(format!("the node has no output {output}")))?;
        let late = behind.zip(output.times.first()).map(|(time, name)| (format!("{WATERMARK_HEADER}{name}"), time));
        let mut headers: Vec<(&str, Vec<u8>)> = Vec::new();
        headers.extend(late.iter().map(|(name, time)| (name.as_str(), time.0.to_be_bytes().to_vec())));
        if row.is_some_and(|row| self.is_ahead(row)) {
            headers.push((AHEAD_HEADER, Vec::new()));
        }
        let partition = self.outbox.open(&output.stream.name, self.shard);
        match (self.outbox.push(partition, record, &headers), row) {
            (Ok(()), _) => {}
            (Err(detail), Some(row)) => self.reject(row, Reason::Error, detail),
            (Err(detail), None) => self.reject_result(&String::from_utf8_lossy(record), Reason::Error, &detail),
        }
        Ok(())
    }
}
