//! What can be learnt without a whole write-ahead log: from its intact entries, and from the names of segments.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use stylus_client::protocol::PartitionId;
use stylus_client::{LogId, Offset, frame};

use crate::store::catalog::{Catalog, Change, Stream};
use crate::store::group::Header;
use crate::store::replay::Replay;
use crate::store::wal;

/// In place of the number of a stream whose making is among the damage. Numbers begin at 1.
const UNKNOWN: u32 = 0;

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
        // Under the stream's number too, since a namesake starts afresh.
        let mut trims: BTreeMap<_, _> =
            catalog.partitions().map(|(id, of, it)| ((id, of.number), it.start())).collect();
        let mut deleted = BTreeSet::new();
        let mut replay = Replay::new(catalog);
        for entry in &entries {
            let Ok(Header { changes, .. }) = frame::decode(&entry.header) else { continue };
            if replay.apply(entry).is_err() {
                continue;
            }
            for change in changes {
                match change {
                    Change::Trim { of, start } => {
                        let number = replay.catalog.streams.get(&of.stream).map_or(UNKNOWN, |stream| stream.number);
                        trims.insert((of, number), start);
                    }
                    Change::Delete { name, number } => {
                        trims.retain(|(of, _), _| of.stream != name);
                        deleted.insert(number);
                    }
                    _ => {}
                }
            }
        }
        replay.catalog.senders.forget_all();

        let segments =
            || names.iter().chain(replay.patches.keys()).filter_map(|name| Some((name, Stream::of_file(name)?)));
        // All names first: any of them may show that a stream has grown, or has been made again.
        for (_, (stream, ..)) in segments().filter(|(_, (stream, ..))| !deleted.contains(&stream.number)) {
            replay.catalog.adopt(stream);
        }
        let is_current =
            |of: &PartitionId, number| number == UNKNOWN || number == replay.catalog.number_for(&of.stream);
        let trims = trims.into_iter().filter(|((of, number), _)| is_current(of, *number));
        let trimmed: BTreeMap<_, _> = trims.map(|((of, _), start)| (of, start)).collect();
        let mut starts = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, (stream, partition, start)) in segments() {
            let of = PartitionId::new(stream.config.name, partition);
            let is_ours = replay.catalog.partition(&of).is_ok_and(|(it, _)| it.file(partition, start) == *name);
            if is_ours && trimmed.get(&of).is_none_or(|trimmed| start >= *trimmed) {
                starts.entry(of).or_default().insert(start);
            }
        }
        Self { replay, trimmed, starts }
    }
}
