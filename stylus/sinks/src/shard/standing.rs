//! Where a shard stands, and how that is kept in its journal.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use stylus::drain::DrainNumber;
use stylus::journal::{Entry, Jump, Place, Reading, Scale, Step};
use stylus::shard::Shard;
use stylus::shard::claimed::{Claimed, Progress};
use stylus::versioned::Format;
use stylus::{Error, Offset, Result};
use stylus_client::protocol::PartitionId;

use crate::{Positions, Rejects};

const NOTE: Format = Format { name: "sink's note", version: 1 };

pub(super) struct Standing {
    pub(super) journal: Claimed,
    /// The shard's partitions.
    pub(super) reads: Vec<PartitionId>,
    pub(super) stream_numbers: BTreeMap<String, u32>,
    /// All before this has been delivered.
    pub(super) at: Positions,
    pub(super) drained: DrainNumber,
    pub(super) note: Note,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Note {
    /// Nothing before this is owed, even to a destination that has lost it: it lay before the sink's start, or a
    /// reset gave it up.
    pub(super) floor: Positions,
    pub(super) prepared: Option<Prepared>,
}

/// A step that may or may not have been delivered.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Prepared {
    pub(super) to: Positions,
    /// How many records it read, and how many of those it has rejected so far.
    pub(super) records: (u64, u64),
    /// The destination's.
    pub(super) note: Bytes,
}

/// All before this had been delivered at `entry`.
pub(super) fn delivered(entry: &Entry) -> Positions {
    let readings = entry.resume.as_ref().unwrap_or(&entry.step).inputs.iter();
    readings
        .flat_map(|(stream, it)| it.places.iter().map(move |(at, place)| (PartitionId::new(stream, *at), place.to)))
        .collect()
}

impl Standing {
    pub(super) async fn claim(shard: &Shard, is_reset: bool) -> Result<Self> {
        let journal = Claimed::claim(shard.clone(), is_reset).await?;
        let (last, mut reads) = (journal.last(), journal.shard().node.reader(shard.number).reads);
        let read = last.resume.as_ref().unwrap_or(&last.step);
        let mut note: Note = last.note.as_ref().map(|note| NOTE.decode(note)).transpose()?.unwrap_or_default();
        let (mut stream_numbers, mut replaced) = (BTreeMap::new(), Vec::new());
        for input in shard.node.inputs.iter().filter(|input| !input.stream.owned) {
            let (name, stream) = (&input.stream.name, shard.log.stream(&input.stream.name).await?);
            stream_numbers.extend(stream.number.map(|number| (name.clone(), number)));
            replaced.extend(read.inputs.get(name).filter(|it| stream.replaces(it.stream_number)).map(|_| name));
        }
        reads.sort();
        let mut at = delivered(last);
        if last.jump == Some(Jump::Start) {
            note.floor.clone_from(&at);
        }
        for positions in [&mut at, &mut note.floor].into_iter().chain(note.prepared.as_mut().map(|it| &mut it.to)) {
            positions.retain(|of, _| reads.binary_search(of).is_ok() && !replaced.contains(&&of.stream));
        }
        let drained = last.drained(&shard.node.stream);
        Ok(Self { journal, reads, stream_numbers, at, drained, note })
    }

    /// Takes on the partitions that the nodes which it reads have gained.
    pub(super) async fn widen(&mut self) -> Result<()> {
        self.journal.widen().await?;
        let shard = self.journal.shard();
        self.reads = shard.node.reader(shard.number).reads;
        self.reads.sort();
        Ok(())
    }

    /// Journals where it stands as the first step of a generation.
    pub(super) async fn enter(&mut self, scale: Scale) -> Result<()> {
        self.journal.commit(Progress { scale: Some(scale), ..self.progress()? }).await
    }

    /// Journals a step that is about to be delivered.
    pub(super) async fn prepare(&mut self, prepared: Prepared, rejects: Rejects) -> Result<()> {
        self.note.prepared = Some(prepared);
        self.commit((0, 0), rejects).await
    }

    /// Journals that all before `to` has been delivered, in a step of so many `records` read and rejected before.
    pub(super) async fn advance(&mut self, to: Positions, records: (u64, u64), rejects: Rejects) -> Result<()> {
        (self.at, self.note.prepared) = (to, None);
        self.commit((records.0, records.0.saturating_sub(records.1 + rejects.list.len() as u64)), rejects).await
    }

    /// Goes to where a destination says that it stands.
    pub(super) async fn adopt(&mut self, theirs: &Positions, mut rejects: Rejects) -> Result<()> {
        let owed = |of: &PartitionId| {
            let begun = self.at.contains_key(of).then_some(Offset(0));
            Some((of.clone(), theirs.get(of).max(self.note.floor.get(of)).copied().or(begun)?))
        };
        let to: Positions = self.reads.iter().filter_map(owed).collect();
        if to == self.at && self.note.prepared.is_none() {
            return Ok(());
        }
        let (mut ahead, mut behind) = (0, 0);
        for (of, offset) in &to {
            let ours = self.at.get(of).copied().unwrap_or_default();
            (ahead, behind) = (ahead + offset.since(ours), behind + ours.since(*offset));
        }
        if behind > 0 {
            tracing::warn!("the destination is {behind} offsets behind what it was sent, and is being caught up");
        }
        rejects.list.retain(|it| self.at.get(&it.at.of).is_none_or(|ours| it.at.offset >= *ours));
        self.advance(to, (ahead, 0), rejects).await?;
        self.journal.release().await
    }

    /// Moves past whatever the log no longer has.
    pub(super) async fn accept_losses(mut self, shard: &Shard) -> Result<()> {
        for of in &self.reads {
            let extent = shard.log.probe(&of.stream, &[of.partition]).await?.pop().flatten();
            let extent = extent.ok_or_else(|| Error::Failed(format!("the broker of {of} does not answer")))?;
            let was = self.at.get(of).copied().unwrap_or_default();
            let now = self.journal.first_readable(of, was, extent).await?;
            if was < extent.start {
                tracing::warn!("skipping the offsets from {was} up to {} of {of}", extent.start);
            }
            let floor = self.note.floor.entry(of.clone()).or_default();
            *floor = if now > was { now } else { extent.start.max(*floor) };
            self.at.insert(of.clone(), now);
            if let Some(prepared) = &mut self.note.prepared {
                let to = prepared.to.entry(of.clone()).or_default();
                *to = now.max(*to);
            }
        }
        self.commit((0, 0), Rejects::default()).await?;
        self.journal.release().await
    }

    async fn commit(&mut self, records: (u64, u64), rejects: Rejects) -> Result<()> {
        self.journal.commit(Progress { records, rejects: rejects.list, ..self.progress()? }).await
    }

    fn progress(&self) -> Result<Progress> {
        let (step, resume) = match &self.note.prepared {
            Some(prepared) => (self.step(&prepared.to), Some(self.step(&self.at))),
            None => (self.step(&self.at), None),
        };
        let note = Some(NOTE.encode(&self.note)?.into());
        Ok(Progress { step, resume, drained: self.drained, note, ..Progress::default() })
    }

    fn step(&self, to: &Positions) -> Step {
        let mut step = Step::default();
        for (of, &to) in to {
            let stream_number = self.stream_numbers.get(&of.stream).copied();
            let reading = Reading { drained: self.drained, stream_number, ..Reading::default() };
            let place = Place { from: self.at.get(of).copied().unwrap_or(to), to, ..Place::default() };
            step.inputs.entry(of.stream.clone()).or_insert(reading).places.insert(of.partition, place);
        }
        step
    }
}
