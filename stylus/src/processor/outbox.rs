//! The batches that one step will commit.

use bytes::Bytes;
use stylus_client::batch::Builder;
use stylus_client::limits::{BATCH_TARGET_BYTES, COMMIT_BYTES, RECORD_BYTES};
use stylus_client::protocol::{Append, PartitionId};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Offset;
use crate::codec::encode::write_json;
use crate::node::Node;
use crate::reject::{Counts, Reason, Reject, clip};

/// Results may fill this much of a commit. The rest is kept for rejects, so that no record can make a
/// step too large to commit.
const RESULT_BYTES: usize = COMMIT_BYTES / 2;
/// Past this, rejects no longer quote their records.
const QUOTING_BYTES: usize = COMMIT_BYTES / 8 * 5;
const DETAIL_BYTES: usize = 400;

pub(crate) struct Outbox {
    /// The node's output stream, which stands as the origin of a rejected result.
    stream: String,
    partitions: Vec<Partition>,
    rejects: Counts,
    bytes: usize,
    scratch: Vec<u8>,
}

/// A partition opened with [`Outbox::open`].
#[derive(Clone, Copy)]
pub(crate) struct Slot(usize);

const REJECTS: Slot = Slot(0);

struct Partition {
    id: PartitionId,
    open: Builder,
    closed: Vec<Bytes>,
    records: u64,
    /// What shards send each other may hold a set in any order, so a repeat is not held to its bytes.
    is_hashed: bool,
}

/// A step's output, complete.
pub(crate) struct Sealed {
    pub(crate) appends: Vec<Append>,
    /// The number of records for each partition.
    pub(crate) records: Vec<(PartitionId, u64)>,
    pub(crate) rejects: Counts,
    pub(crate) hash: u64,
}

impl Outbox {
    /// An empty outbox, for a shard that has had `rejects` so far.
    pub(crate) fn new(node: &Node, shard: u32, rejects: Counts) -> Self {
        let mut outbox =
            Self { stream: node.stream.clone(), partitions: Vec::new(), rejects, bytes: 0, scratch: Vec::new() };
        outbox.open(&node.rejects().name, shard);
        outbox
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn open(&mut self, stream: &str, partition: u32) -> Slot {
        let found = self.partitions.iter().position(|it| it.id.partition == partition && it.id.stream == stream);
        Slot(found.unwrap_or_else(|| {
            let id = PartitionId::new(stream, partition);
            self.partitions.push(Partition {
                id,
                open: Builder::new(),
                closed: Vec::new(),
                records: 0,
                is_hashed: true,
            });
            self.partitions.len() - 1
        }))
    }

    /// Adds a result, or says why there is no room for it.
    #[inline]
    pub(crate) fn push(&mut self, slot: Slot, record: &[u8], headers: &[(&str, Vec<u8>)]) -> Result<(), String> {
        if record.len() > RECORD_BYTES {
            return Err(format!("the result has {} bytes, and a record may have {RECORD_BYTES}", record.len()));
        }
        if self.bytes > RESULT_BYTES {
            return Err(format!("the results of one step have passed {RESULT_BYTES} bytes"));
        }
        let headers: Vec<_> = headers.iter().map(|(name, value)| (*name, value.as_slice())).collect();
        self.write(slot, record, &headers);
        Ok(())
    }

    /// Adds a record that is not a result, and whose size its writer has bounded.
    pub(crate) fn push_internal(&mut self, slot: Slot, record: &[u8]) {
        self.partitions[slot.0].is_hashed = false;
        self.write(slot, record, &[]);
    }

    pub(crate) fn reject(&mut self, reason: Reason, detail: &str, at: Option<(&PartitionId, Offset)>, record: &str) {
        let mut json = std::mem::take(&mut self.scratch);
        json.clear();
        let detail = crate::secrets::redact(detail);
        let reject = Reject {
            reason,
            detail: clip(&detail, DETAIL_BYTES),
            stream: at.map_or(&self.stream, |(id, _)| &id.stream),
            partition: at.map(|(id, _)| id.partition),
            offset: at.map(|(_, offset)| offset),
            record: clip(record, if self.bytes < QUOTING_BYTES { RECORD_BYTES } else { 0 }),
        };
        write_json(&reject, &mut json);
        self.write(REJECTS, &json, &[]);
        self.rejects.add(reason, 1);
        self.scratch = json;
    }

    #[inline]
    fn write(&mut self, slot: Slot, record: &[u8], headers: &[(&str, &[u8])]) {
        let partition = &mut self.partitions[slot.0];
        let before = partition.open.bytes();
        partition.open.push_with(None, record, headers);
        partition.records += 1;
        self.bytes += partition.open.bytes() - before;
        if partition.open.bytes() >= BATCH_TARGET_BYTES {
            partition.closed.push(partition.open.finish());
        }
    }

    pub(crate) fn seal(self) -> Sealed {
        let mut sealed = Sealed { appends: Vec::new(), records: Vec::new(), rejects: self.rejects, hash: 0 };
        for Partition { id, mut open, mut closed, records, is_hashed } in self.partitions {
            if !open.is_empty() {
                closed.push(open.finish());
            }
            for batch in closed {
                if is_hashed {
                    sealed.hash = xxh3_64_with_seed(&batch, sealed.hash);
                }
                sealed.appends.push(Append { to: id.clone(), batch });
            }
            sealed.records.push((id, records));
        }
        sealed
    }
}
