//! What can be learnt without a whole write-ahead log: from its intact entries, and from the names of segments.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use stylus_client::protocol::PartitionId;
use stylus_client::{LogId, Offset, frame};

use crate::store::catalog::{Catalog, Change, Stream};
use crate::store::group::Header;
use crate::store::replay::Replay;
use crate::store::wal;

pub struct Remains {
    /// With groups missing, its segments mean nothing, and each partition's end is only the least that it can be.
    pub replay: Replay,
    /// Where retention is known to have got to.
    pub trimmed: BTreeMap<PartitionId, Offset>,
    /// The first offset of each segment that is on the disk or has bytes in the write-ahead log.
    pub starts: BTreeMap<PartitionId, BTreeSet<Offset>>,
}

impl Remains {
    pub fn gather(wal: &Bytes, names: &[String], log: LogId) -> Self {
        let entries = wal::intact_entries(wal);
        let snapshot = entries.first().and_then(|entry| frame::decode::<Catalog>(&entry.header).ok());
        let mut catalog = snapshot.filter(|catalog| catalog.check().is_ok()).unwrap_or_else(|| Catalog::new(log));
        catalog.log = log;
        let mut trimmed: BTreeMap<_, _> = catalog.partitions().map(|(id, _, it)| (id, it.start())).collect();
        let mut replay = Replay::new(catalog);
        for entry in &entries {
            let Ok(Header { changes, .. }) = frame::decode(&entry.header) else { continue };
            if replay.apply(entry).is_ok() {
                trimmed.extend(changes.into_iter().filter_map(|change| match change {
                    Change::Trim { of, start } => Some((of, start)),
                    _ => None,
                }));
            }
        }

        let mut starts = BTreeMap::<_, BTreeSet<_>>::new();
        let mut adopted = BTreeSet::new();
        for name in names.iter().chain(replay.patches.keys()) {
            let Some((stream, partition, start)) = Stream::of_file(name) else { continue };
            let of = PartitionId::new(&stream.config.name, partition);
            if adopted.insert(of.stream.clone()) {
                replay.catalog.adopt(stream);
            }
            let is_ours = replay.catalog.partition(&of).is_ok_and(|(it, _)| it.file(partition, start) == *name);
            if is_ours && trimmed.get(&of).is_none_or(|trimmed| start >= *trimmed) {
                starts.entry(of).or_default().insert(start);
            }
        }
        Self { replay, trimmed, starts }
    }
}
