//! The last batches that each sender appended to each partition, by which a repeat is recognised. Pure.
//!
//! A sender is a producer that numbers its records in the batch's header, and has up to five batches in flight.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use stylus_client::Offset;
use stylus_client::batch::header::Sender;

use super::refusal::{Refusal, Rule};
use crate::limits::{SENDER_BATCHES, SENDERS};

/// The stream's number, the partition and the sender's id.
pub type Key = (u32, u32, i64);
/// A batch's first sequence, its number of records and its offset.
pub type Sent = (i32, u32, Offset);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Senders {
    windows: BTreeMap<Key, Window>,
    /// Orders windows by their last batch, whatever the clock does.
    batches: u64,
    /// Until this is set, a sender without a window has appended nothing, and must start from 0.
    has_forgotten: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Window {
    epoch: i16,
    /// Oldest first.
    sent: VecDeque<Sent>,
    rank: u64,
}

impl Senders {
    /// The offset that the batch got, if it is a repeat.
    pub fn judge(&self, key: Key, sender: Sender, records: u32) -> Result<Option<Offset>, Refusal> {
        let Sender { id, epoch, sequence } = sender;
        if epoch < 0 || sequence < 0 {
            return Rule::ValidBatch.broken(format!("producer {id} sent a batch without an epoch or a sequence"));
        }
        let next = match self.windows.get(&key) {
            None if self.has_forgotten => sequence,
            Some(window) if epoch < window.epoch => {
                return Rule::SenderEpoch.broken(format!("producer {id} has left epoch {epoch} for {}", window.epoch));
            }
            Some(window) if epoch == window.epoch => {
                if let Some((.., offset)) = window.sent.iter().find(|sent| (sent.0, sent.1) == (sequence, records)) {
                    return Ok(Some(*offset));
                }
                window.sent.back().map_or(0, |(first, records, _)| first.wrapping_add_unsigned(*records) & i32::MAX)
            }
            _ => 0,
        };
        if sequence != next {
            return Rule::Sequence.broken(format!("producer {id} sent sequence {sequence} where {next} comes next"));
        }
        Ok(None)
    }

    pub fn note(&mut self, key: Key, epoch: i16, sent: Sent) {
        self.batches = self.batches.saturating_add(1);
        let window = self.windows.entry(key).or_default();
        let kept = if window.epoch == epoch { SENDER_BATCHES - 1 } else { 0 };
        window.sent.drain(..window.sent.len().saturating_sub(kept));
        window.sent.push_back(sent);
        (window.epoch, window.rank) = (epoch, self.batches);
        // A tenth goes at once, so that the search for the quietest is rare.
        if self.windows.len() > SENDERS {
            let mut ranks: Vec<_> = self.windows.values().map(|window| window.rank).collect();
            let (_, &mut last, _) = ranks.select_nth_unstable(SENDERS / 10);
            self.forget(|_, window| window.rank <= last);
        }
    }

    pub fn forget_stream(&mut self, number: u32) {
        self.forget(|key, _| key.0 == number);
    }

    /// For a catalog that may have missed some batches.
    pub fn forget_all(&mut self) {
        *self = Self { has_forgotten: true, ..Self::default() };
    }

    fn forget(&mut self, is_forgotten: impl Fn(&Key, &Window) -> bool) {
        let before = self.windows.len();
        self.windows.retain(|key, window| !is_forgotten(key, window));
        self.has_forgotten |= self.windows.len() < before;
    }
}
