//! Logic that runs in a child process.

mod child;
pub(crate) mod command;
pub(crate) mod python;
mod worker;

pub use command::Command;
pub use python::Python;

use crate::engine::Arrival;

/// A record is rejected once it has killed or hung its process this often. One death may be no fault of its own.
const DEATHS: u32 = 3;
/// The most that a child may answer to one batch.
const ANSWER_BYTES: u64 = 64 << 20;

/// The most that a stateless child is given at once.
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    /// In records.
    pub records: usize,
    /// In bytes. One record may pass it.
    pub bytes: usize,
}

impl Batch {
    fn cut<'a, 'b>(self, all: &'a [Arrival<'b>]) -> Vec<&'a [Arrival<'b>]> {
        let (mut records, mut bytes) = (0, 0);
        let is_last = |arrival: &Arrival<'_>| {
            (records, bytes) = (records + 1, bytes + arrival.record.len());
            let is_full = records >= self.records || bytes >= self.bytes;
            if is_full {
                (records, bytes) = (0, 0);
            }
            is_full
        };
        let ends = all.iter().map(is_last).enumerate().filter_map(|(index, is_last)| is_last.then_some(index + 1));
        let bounds: Vec<_> = std::iter::once(0).chain(ends).chain([all.len()]).collect();
        bounds.windows(2).map(|pair| &all[pair[0]..pair[1]]).filter(|batch| !batch.is_empty()).collect()
    }
}
