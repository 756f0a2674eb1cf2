//! Records into batches, each for the partition that its key picks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use jiter::{Jiter, Peek};
use stylus_client::batch::Builder;
use stylus_client::limits::BATCH_TARGET_BYTES;
use stylus_client::protocol::{Append, PartitionId, StreamInfo};
use xxhash_rust::xxh3::xxh3_64;

use crate::connect::Link;

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Partitioner {
    stream: String,
    key: Option<String>,
    /// Records with no key go round the partitions by their number in the stream, so that a load puts
    /// each in the same place whether or not it is interrupted.
    number: u64,
    open: Vec<Builder>,
    closed: Vec<Append>,
    /// When it last looked for new partitions.
    looked: Instant,
}

impl Partitioner {
    pub(crate) fn new(stream: &StreamInfo, key: Option<String>) -> Self {
        Self {
            stream: stream.config.name.clone(),
            key,
            number: stream.partitions.iter().map(|extent| extent.end.0).sum(),
            open: stream.partitions.iter().map(|_| Builder::new()).collect(),
            closed: Vec::new(),
            looked: Instant::now(),
        }
    }

    /// For a stream whose ends do not count its records.
    pub(crate) fn go_on_from(&mut self, number: u64) {
        self.number = number;
    }

    /// For one who writes without end. It takes on the partitions that the stream has gained once every node that reads
    /// the stream reads them too, as their records could otherwise be late. A fault is left for a commit to report.
    pub(crate) async fn widen(&mut self, log: &Link) {
        if self.looked.elapsed() < LOOK_EVERY {
            return;
        }
        self.looked = Instant::now();
        let Ok(StreamInfo { partitions, .. }) = log.stream(&self.stream).await else { return };
        if partitions.len() <= self.open.len() {
            return;
        }
        let Ok(readers) = log.readers(None).await else { return };
        let mut read = BTreeMap::<_, BTreeSet<u32>>::new();
        for reader in readers.iter().map(|info| &info.reader) {
            for of in reader.reads.iter().filter(|of| of.stream == self.stream) {
                read.entry(&reader.journal.stream).or_default().insert(of.partition);
            }
        }
        if read.values().all(|read| read.len() >= partitions.len()) {
            self.open.resize_with(partitions.len(), Builder::new);
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, record: &[u8]) {
        let spread = self
            .key
            .as_deref()
            .filter(|_| self.open.len() > 1)
            .and_then(|key| key_hash(record, key))
            .unwrap_or(self.number);
        let partition = (spread % self.open.len() as u64) as usize;
        self.number += 1;
        self.open[partition].push(record);
        if self.open[partition].bytes() >= BATCH_TARGET_BYTES {
            self.close(partition);
        }
    }

    fn close(&mut self, partition: usize) {
        // A new builder, so that no partition keeps the memory of its largest batch.
        let mut full = std::mem::replace(&mut self.open[partition], Builder::new());
        if !full.is_empty() {
            self.closed.push(Append { to: PartitionId::new(&self.stream, partition as u32), batch: full.finish() });
        }
    }

    /// All that has been pushed since the last call.
    pub(crate) fn take(&mut self) -> Vec<Append> {
        (0..self.open.len()).for_each(|partition| self.close(partition));
        std::mem::take(&mut self.closed)
    }
}

/// None if the record has no value for `key`, or cannot be read as far as that.
fn key_hash(record: &[u8], key: &str) -> Option<u64> {
    let mut json = Jiter::new(record);
    let mut name = json.next_object().ok()??;
    while name != key {
        json.next_skip().ok()?;
        name = json.next_key().ok()??;
    }
    match json.peek().ok()? {
        Peek::Null => None,
        Peek::String => Some(xxh3_64(json.known_str().ok()?.as_bytes())),
        other => {
            let start = json.current_index();
            json.known_skip(other).ok()?;
            Some(xxh3_64(json.slice_to_current(start)))
        }
    }
}
