//! One pass over the log, a segment at a time. For a salvage it also builds the new catalog and its files.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use stylus_client::protocol::PartitionId;
use stylus_client::{Epoch, LogId, Offset, Timestamp};

use super::remains::Remains;
use super::scan::{Gap, Piece, Scan, scan};
use super::{Damage, Findings, Loss, Salvage, UNKNOWN_END};
use crate::Error;
use crate::disk::Disk;
use crate::store::catalog::{Catalog, Owner, Segment, Stream};
use crate::store::files::Files;
use crate::store::names::SEGMENT_SUFFIX;
use crate::store::replay::{Patch, Replay};
use crate::store::wal::{self, Found, Wal};

pub struct Survey {
    files: Files,
    salvage: Option<Salvage>,
    findings: Findings,
    /// The segments on the disk that have not been looked at.
    unseen: BTreeSet<String>,
    patches: BTreeMap<String, Vec<Patch>>,
    /// Segments whose bytes only the old write-ahead log keeps safe.
    patched: Vec<(String, Vec<Patch>)>,
    /// Damaged segments, each with the size that it keeps.
    cuts: Vec<(String, u64)>,
}

impl Survey {
    pub fn run(disk: Arc<dyn Disk>, salvage: Option<Salvage>) -> Result<Findings, Error> {
        let files = Files::new(disk);
        let unseen = files.list()?.into_iter().filter(|name| name.ends_with(SEGMENT_SUFFIX)).collect();
        let (findings, patches, patched, cuts) = Default::default();
        let mut survey = Self { files, salvage, findings, unseen, patches, patched, cuts };
        let wal = survey.files.open(wal::NAME).and_then(|file| file.ok_or_else(|| survey.files.missing(wal::NAME)));
        let catalog = match wal.and_then(|file| Replay::whole(&file, &Found::read(file.clone())?)) {
            Ok(replay) => survey.by_catalog(replay)?,
            Err(Error::Damaged { file, position, fault }) => {
                survey.findings.damage.push(Damage { file, position, fault, loss: None });
                survey.findings.lacks_catalog = true;
                survey.by_names()?
            }
            Err(error) => return Err(error),
        };
        survey.findings.strangers = survey.unseen.iter().map(|name| survey.files.path(name)).collect();
        if salvage.is_some() && !survey.findings.damage.is_empty() {
            survey.commit(&catalog)?;
        }
        Ok(survey.findings)
    }

    fn by_catalog(&mut self, Replay { catalog, patches, doomed, .. }: Replay) -> Result<Catalog, Error> {
        self.patches = patches;
        self.cuts.extend(doomed.into_iter().filter(|name| self.unseen.remove(name)).map(|name| (name, 0)));
        let mut mended = catalog.clone();
        for (of, stream, partition) in catalog.partitions() {
            let mut segments = Vec::new();
            for &segment in &partition.segments {
                if segment.is_hole() {
                    self.findings.holes.push(Loss { of: of.clone(), offsets: segment.start..segment.end });
                    segments.push(segment);
                } else {
                    let parts = self.segment(stream, &of, segment.start..segment.end, Some(segment.bytes))?;
                    push_all(&mut segments, parts, segment.oldest);
                }
            }
            mended.edit(&of, |partition| partition.segments = segments.into());
        }
        Ok(mended)
    }

    fn by_names(&mut self) -> Result<Catalog, Error> {
        let wal = self.files.read(wal::NAME)?;
        if let Some(wal) = &wal {
            self.keep(wal::NAME, wal)?;
        }
        let names: Vec<_> = self.unseen.iter().cloned().collect();
        let log = self.salvage.map_or(LogId(0), |salvage| salvage.new_log);
        let Remains { replay, trimmed, mut starts } = Remains::gather(&wal.unwrap_or_default().into(), &names, log);
        self.patches = replay.patches;
        let mut mended = replay.catalog.clone();
        for (of, stream, partition) in replay.catalog.partitions() {
            let mut starts = starts.remove(&of).unwrap_or_default();
            let first = trimmed.get(&of).or(starts.first()).copied().unwrap_or_default();
            if partition.end > first || starts.first().is_some_and(|start| *start > first) {
                starts.insert(first);
            }
            let mut segments = Vec::new();
            for (&start, &next) in starts.iter().zip(starts.iter().skip(1).chain([&UNKNOWN_END])) {
                push_all(&mut segments, self.segment(stream, &of, start..next, None)?, Timestamp::default());
            }
            let found = segments.last().map_or(first, |last| last.end);
            self.note_tail(stream, &of, segments.last(), found..partition.end);
            let is_journal = self.salvage.is_some_and(|salvage| (salvage.is_journal)(&stream.config));
            let end = found.max(partition.end).plus(is_journal.into());
            push_all(&mut segments, (found < end).then(|| Segment::hole(found..end)), partition.appended);
            mended.edit(&of, |partition| {
                partition.appended = segments.iter().map(|it| it.newest).fold(partition.appended, Timestamp::max);
                let unclaimed = is_journal.then_some(Owner { epoch: Epoch(0), token: 0, from: end });
                partition.owner = partition.owner.map(|owner| Owner { from: end, ..owner }).or(unclaimed);
                (partition.segments, partition.end) = (segments.into(), end);
            });
        }
        Ok(mended)
    }

    /// Reports offsets that the remains of the catalog know of, and no segment has.
    fn note_tail(&mut self, stream: &Stream, of: &PartitionId, last: Option<&Segment>, offsets: Range<Offset>) {
        let is_reported = self
            .findings
            .damage
            .last()
            .and_then(|it| it.loss.as_ref())
            .is_some_and(|loss| loss.of == *of && loss.offsets.end == UNKNOWN_END);
        if !offsets.is_empty() && !is_reported {
            let (start, position) = last.map_or((offsets.start, 0), |last| (last.start, last.bytes));
            let (file, fault) = (self.files.path(&stream.file(of.partition, start)), "the partition ends there".into());
            self.findings.damage.push(Damage { file, position, fault, loss: Some(Loss { of: of.clone(), offsets }) });
        }
    }

    /// Checks the segment that should hold `offsets` in `size` bytes, and returns the pieces and holes that replace it.
    fn segment(
        &mut self,
        stream: &Stream,
        of: &PartitionId,
        offsets: Range<Offset>,
        size: Option<u64>,
    ) -> Result<Vec<Segment>, Error> {
        let name = stream.file(of.partition, offsets.start);
        self.unseen.remove(&name);
        let original = self.files.read(&name)?;
        let mut patches = self.patches.remove(&name).unwrap_or_default();
        let bytes = Patch::overlay(original.as_deref().unwrap_or_default(), &patches);
        let length = size.map_or(bytes.len(), |size| bytes.len().min(size as usize));
        let Scan { pieces, mut gaps } = scan(&bytes[..length], offsets.clone());
        // Without the catalog, a partition's last segment may end after any batch.
        gaps.retain(|gap| gap.offsets.end != UNKNOWN_END || gap.position < length);

        self.findings.segments += 1;
        for Piece { segment, .. } in &pieces {
            self.findings.records = self.findings.records.saturating_add(segment.end.since(segment.start));
            self.findings.bytes += segment.bytes;
        }
        for Gap { position, fault, offsets } in &gaps {
            let fault = if original.is_none() { "the file is missing" } else { fault }.to_owned();
            let loss = Some(Loss { of: of.clone(), offsets: offsets.clone() });
            self.findings.damage.push(Damage {
                file: self.files.path(&name),
                position: original.as_ref().map_or(0, Vec::len).min(*position) as u64,
                fault,
                loss,
            });
        }
        let in_place = pieces.first().filter(|piece| piece.position == 0).map_or(0, |piece| piece.segment.bytes);
        if gaps.is_empty() && size.is_some_and(|size| size != in_place) {
            let (file, fault) = (self.files.path(&name), "the catalog gives it another size".into());
            self.findings.damage.push(Damage { file, position: in_place, fault, loss: None });
        }
        // Without the catalog, what follows the last batch is not known to be unacknowledged.
        if self.salvage.is_some() && (!gaps.is_empty() || (size.is_none() && in_place < length as u64)) {
            original.as_ref().map(|original| self.keep(&name, original)).transpose()?;
            // A rebuilt catalog takes each segment up to the next, so no piece may come before those after it.
            for Piece { position, segment } in pieces.iter().rev().filter(|piece| piece.position > 0) {
                let part = &bytes[*position..][..segment.bytes as usize];
                let name = stream.file(of.partition, segment.start);
                self.files.replace(&name, &[part])?;
                self.unseen.remove(&name);
            }
            self.cuts.push((name.clone(), in_place));
        }
        patches.retain(|patch| patch.position < in_place);
        if in_place > 0 && (size.is_none() || !patches.is_empty()) {
            self.patched.push((name, patches));
        }
        let holes = gaps.into_iter().filter(|gap| gap.offsets.end != UNKNOWN_END).map(|gap| Segment::hole(gap.offsets));
        let mut parts: Vec<_> = pieces.into_iter().map(|piece| piece.segment).chain(holes).collect();
        parts.sort_by_key(|part| part.start);
        Ok(parts)
    }

    /// Copies a damaged file, unless an earlier attempt has.
    fn keep(&mut self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        for number in (1_u64..).take_while(|_| self.salvage.is_some()) {
            let copy = format!("{}.{number}.damaged", name.trim_end_matches(SEGMENT_SUFFIX));
            if self.files.read(&copy)?.is_none_or(|earlier| earlier == bytes) {
                self.files.replace(&copy, &[bytes])?;
                self.findings.copies.push(self.files.path(&copy));
                break;
            }
        }
        Ok(())
    }

    fn commit(&self, catalog: &Catalog) -> Result<(), Error> {
        for (name, patches) in &self.patched {
            let file = self.files.open(name)?.map_or_else(|| self.files.create(name), Ok)?;
            patches.iter().try_for_each(|patch| patch.write(&file))?;
            file.sync()?;
        }
        self.files.sync_names()?;
        Wal::create(&self.files, catalog)?;
        for (name, size) in &self.cuts {
            match size {
                0 => self.files.remove(name)?,
                _ => self.files.segment(name)?.truncate(*size)?,
            }
        }
        self.files.sync_names()
    }
}

/// A hole has no times of its own, so it takes those before it, or else `otherwise`.
fn push_all(segments: &mut Vec<Segment>, parts: impl IntoIterator<Item = Segment>, otherwise: Timestamp) {
    for part in parts {
        let time = segments.last().map_or(otherwise, |last| last.newest);
        segments.push(if part.is_hole() { Segment { oldest: time, newest: time, ..part } } else { part });
    }
}
