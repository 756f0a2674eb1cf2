//! Records, as librdkafka gives them one by one, into batches. Pure.

use stylus_client::batch::{Batch, Builder};
use stylus_client::limits::{BATCH_TARGET_BYTES, GATHERED_OFFSETS};
use stylus_client::{Error, Offset, Timestamp};

pub(crate) struct Gatherer {
    batches: Vec<Batch>,
    closed_bytes: usize,
    open: Builder,
    /// The offset of the first record in `open`; with none there, the offset at which gathering began.
    first: Offset,
    time: Timestamp,
}

impl Gatherer {
    pub(crate) fn new(from: Offset) -> Self {
        Self { batches: Vec::new(), closed_bytes: 0, open: Builder::new(), first: from, time: Timestamp(0) }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.closed_bytes + self.open.bytes()
    }

    /// The builder into which the record at `offset` must be pushed.
    pub(crate) fn place(&mut self, offset: Offset, time: Timestamp) -> &mut Builder {
        let goes_on = offset == self.next()
            && time == self.time
            && !offset.0.is_multiple_of(GATHERED_OFFSETS)
            && self.open.bytes() < BATCH_TARGET_BYTES;
        if !goes_on && !self.open.is_empty() {
            self.close(offset);
        }
        if self.open.is_empty() {
            (self.first, self.time) = (offset, time);
        }
        &mut self.open
    }

    /// `passed` is an offset before which there are no more records.
    pub(crate) fn finish(mut self, passed: Option<Offset>) -> Vec<Batch> {
        let end = self.next().max(passed.unwrap_or_default());
        if end > self.first {
            self.close(end);
        }
        self.batches
    }

    fn next(&self) -> Offset {
        self.first.plus(self.open.records().into())
    }

    fn close(&mut self, end: Offset) {
        self.closed_bytes += self.open.bytes();
        // A builder that was used again would give a batch of one record the memory of a large one.
        self.batches.push(Batch::gathered(self.first..end, self.time, std::mem::take(&mut self.open)));
    }
}

/// The part of `batches` from `offset` on. `max_bytes` is exceeded by one batch at most.
pub(crate) fn again(batches: &[Batch], offset: Offset, max_bytes: usize) -> Result<Vec<Batch>, Error> {
    let (mut kept, mut bytes) = (Vec::new(), 0);
    for batch in batches.iter().filter(|batch| batch.end() > offset) {
        kept.push(batch.rest_from(offset)?);
        bytes += kept.last().map_or(0, Batch::bytes);
        if bytes >= max_bytes {
            break;
        }
    }
    Ok(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each batch as its first offset, its number of records and its end.
    fn gather(from: u64, records: &[(u64, i64)], passed: u64) -> Vec<(u64, usize, u64)> {
        let mut gatherer = Gatherer::new(Offset(from));
        for &(offset, time) in records {
            gatherer.place(Offset(offset), Timestamp(time)).push(b"{}");
        }
        gatherer.finish(Some(Offset(passed))).iter().map(|it| (it.offset().0, it.count(), it.end().0)).collect()
    }

    #[test]
    fn batches_end_at_gaps_new_times_and_round_offsets() {
        assert_eq!(gather(0, &[(2, 1), (3, 1), (7, 1), (8, 2)], 10), [(2, 2, 7), (7, 1, 8), (8, 1, 10)]);
        assert_eq!(gather(4095, &[(4095, 1), (4096, 1)], 0), [(4095, 1, 4096), (4096, 1, 4097)]);
    }

    #[test]
    fn a_second_read_begins_just_at_its_offset() -> Result<(), Error> {
        let mut gatherer = Gatherer::new(Offset(0));
        for offset in [0_u8, 1, 2, 6] {
            gatherer.place(Offset(offset.into()), Timestamp(0)).push_with(None, &[offset], &[("h", &[offset])]);
        }
        let batches = gatherer.finish(None);
        for (from, expected) in [(1, &[1, 2, 6][..]), (4, &[6]), (6, &[6])] {
            let again = again(&batches, Offset(from), usize::MAX)?;
            let records = again.iter().flat_map(Batch::records).collect::<Result<Vec<_>, _>>()?;
            assert!(records.iter().map(|it| it.value[0]).eq(expected.iter().copied()));
            assert!(
                records
                    .iter()
                    .all(|it| it.offset.0 == u64::from(it.value[0]) && it.headers().eq([(&b"h"[..], it.value)]))
            );
        }
        Ok(())
    }

    #[test]
    fn a_gap_alone_is_a_batch_and_nothing_is_none() {
        assert_eq!(gather(5, &[], 7), [(5, 0, 7)]);
        assert_eq!(gather(5, &[], 5), []);
    }
}
