//! Writes that become durable together: what changes, and which bytes go where.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use stylus_client::batch::{header, stored};
use stylus_client::protocol::{Append, PartitionId};
use stylus_client::{Error, Timestamp};

use super::catalog::{Catalog, Change};
use super::retention;

/// By partition and the number of its stream, since one group can delete a stream and make it again.
pub type Runs = BTreeMap<(PartitionId, u32), Run>;

#[derive(Default)]
pub struct Group {
    /// Already applied to the writer's catalog, so that each write is judged after those before it.
    pub changes: Vec<Change>,
    pub runs: Runs,
    /// Segments to delete once the changes are durable.
    pub doomed: Vec<String>,
}

/// A group's batches for one partition. They go to one segment, so a file that a crash leaves unknown to the catalog
/// bears the name of the partition's next segment, and is written over.
pub struct Run {
    pub place: Place,
    batches: Vec<([u8; stored::HEAD_BYTES], Bytes)>,
}

/// A range of a segment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    pub file: String,
    pub position: u64,
    pub bytes: u64,
}

/// The header of a group's entry in the write-ahead log.
#[derive(Serialize, Deserialize)]
pub struct Header {
    pub changes: Vec<Change>,
    /// Where the parts of the entry's body belong. Any other run was synced in its segment beforehand.
    pub copies: Vec<Place>,
}

impl Group {
    pub fn change(&mut self, catalog: &mut Catalog, change: Change) {
        self.doomed.extend(catalog.doomed_by(&change));
        catalog.apply(&change);
        self.changes.push(change);
    }

    /// Gives a validated batch its offset, its time and its place.
    pub fn append(
        &mut self,
        catalog: &mut Catalog,
        (Append { to, batch }, records): (Append, u32),
        segment_bytes: u64,
        now: Timestamp,
    ) -> Result<(), Error> {
        let (stream, partition) = catalog.partition(&to)?;
        let time = now.max(partition.appended);
        let key = (to.clone(), stream.number);
        let new_segment = !self.runs.contains_key(&key)
            && retention::needs_segment(partition, stream.config.retention, segment_bytes, time);
        let run = self.runs.entry(key).or_insert_with(|| {
            let last = partition.segments.back().filter(|_| !new_segment);
            let (start, position) = last.map_or((partition.end, 0), |last| (last.start, last.bytes));
            Run { place: Place { file: stream.file(to.partition, start), position, bytes: 0 }, batches: Vec::new() }
        });
        let bytes = (stored::OVERHEAD_BYTES + batch.len()) as u64;
        run.place.bytes += bytes;
        run.batches.push(stored::stamp(&batch, partition.end, time));
        let latest = header::Header::read(&batch).latest.or(time);
        self.change(catalog, Change::Append { to, new_segment, records, bytes, time, latest });
        Ok(())
    }
}

impl Run {
    /// Its bytes, in order.
    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.batches.iter().flat_map(|(head, records)| [head.as_slice(), records])
    }
}
