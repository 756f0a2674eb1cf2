//! What a write-ahead log says: the catalog after its last group, and the bytes of segments that it holds. Pure.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::Bytes;
use stylus_client::frame;
use stylus_client::limits::PARTITIONS;
use stylus_client::protocol::{PartitionId, StreamConfig};

use super::catalog::{Catalog, Change};
use super::files::Handle;
use super::group::Header;
use super::wal::{Entry, Found};
use crate::{Error, limits};

/// Adjacent parts of a segment that the write-ahead log holds.
pub struct Patch {
    pub position: u64,
    pub end: u64,
    parts: Vec<Bytes>,
}

/// The outcome of applying groups to a snapshot.
pub struct Replay {
    pub catalog: Catalog,
    pub patches: BTreeMap<String, Vec<Patch>>,
    pub doomed: Vec<String>,
    /// How many segments each partition has begun since the snapshot.
    pub begun: BTreeMap<PartitionId, usize>,
}

impl Replay {
    pub fn new(catalog: Catalog) -> Self {
        Self { catalog, patches: BTreeMap::new(), doomed: Vec::new(), begun: BTreeMap::new() }
    }

    /// Applies every group of `file`.
    pub fn whole(file: &Handle, found: &Found) -> Result<Self, Error> {
        let at = found.snapshot.position;
        let mut replay = Self::new(frame::decode(&found.snapshot.header).map_err(|why| file.damaged(at, why))?);
        for entry in &found.groups {
            replay.apply(entry).map_err(|why| file.damaged(entry.position, why))?;
        }
        replay.catalog.check().map_err(|why| file.damaged(at, why))?;
        Ok(replay)
    }

    pub fn apply(&mut self, entry: &Entry) -> Result<(), String> {
        let Header { changes, copies } = frame::decode(&entry.header).map_err(|error| error.to_string())?;
        for change in changes {
            if let Change::Stream { config: StreamConfig { partitions, .. }, .. } | Change::Grow { partitions, .. } =
                &change
                && *partitions > PARTITIONS
            {
                return Err("an entry makes a stream with too many partitions".to_owned());
            }
            self.doomed.extend(self.catalog.doomed_by(&change));
            self.catalog.apply(&change);
            if let Change::Append { to, new_segment: true, .. } = change {
                *self.begun.entry(to).or_default() += 1;
            }
        }
        let mut body = entry.body.clone();
        for place in copies {
            let end = place.position.saturating_add(place.bytes);
            if place.bytes > body.len() as u64 || end > limits::FILE_BYTES {
                return Err("an entry lists batches that it cannot hold".to_owned());
            }
            let part = body.split_to(place.bytes as usize);
            let patches = self.patches.entry(place.file).or_default();
            match patches.last_mut() {
                Some(last) if last.end == place.position => {
                    last.end = end;
                    last.parts.push(part);
                }
                Some(last) if last.end > place.position => return Err("an entry overwrites batches".to_owned()),
                _ => patches.push(Patch { position: place.position, end, parts: vec![part] }),
            }
        }
        Ok(())
    }
}

impl Patch {
    pub fn write(&self, file: &Handle) -> Result<(), Error> {
        file.write(self.position, &self.parts.iter().map(Bytes::as_ref).collect::<Vec<_>>())
    }

    /// What a file would hold once `patches` were written to it, with one zero for each stretch that neither has.
    pub fn overlay<'a>(file: &'a [u8], patches: &[Self]) -> Cow<'a, [u8]> {
        let mut bytes = Cow::Borrowed(file);
        for patch in patches {
            let bytes = bytes.to_mut();
            let (position, patch) = ((patch.position as usize).min(bytes.len() + 1), patch.parts.concat());
            bytes.resize(bytes.len().max(position + patch.len()), 0);
            bytes[position..][..patch.len()].copy_from_slice(&patch);
        }
        bytes
    }
}
