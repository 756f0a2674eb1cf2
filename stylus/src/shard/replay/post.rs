//! Stands in for the repartition streams while a changed node is run over old input.
//!
//! What a shard sends another in one step is a **letter**. It is delivered in the step in which the live reader had read
//! the live writer's step, so that a node which has not changed gives just what it gave. Where the live node had no such
//! stream, it is delivered at once. Letters wait in a database, as a live shard may have been down for days.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use stylus_client::batch::Batch;
use stylus_client::protocol::PartitionId;

use crate::drain::DrainNumber;
use crate::journal::{Mark, Place, StepNumber, Watermarks};
use crate::state::{Scope, State};
use crate::versioned::Format;
use crate::{Offset, Result};

const FORMAT: Format = Format { name: "letter between a replay's shards", version: 1 };
/// About as much as one step takes from one line, where no live step says how much.
const STEP_BYTES: usize = 1 << 20;

pub(super) struct Post {
    waiting: State,
    lines: BTreeMap<PartitionId, Line>,
}

#[derive(Default)]
struct Line {
    front: Option<Letter>,
    /// The numbers of the letters in the database.
    stored: Range<u64>,
    /// That of the last letter sent.
    mark: Option<(Watermarks, DrainNumber)>,
    /// The reader's first state holds all that came before this.
    known: Place,
}

#[derive(Serialize, Deserialize)]
struct Letter {
    step: StepNumber,
    /// What the live step wrote, less what the live reader has been seen to read.
    live: Range<Offset>,
    records: Vec<Bytes>,
    watermarks: Watermarks,
    drained: DrainNumber,
}

fn key(of: &PartitionId, number: u64) -> Vec<u8> {
    [of.stream.as_bytes(), &[0], &of.partition.to_be_bytes(), &number.to_be_bytes()].concat()
}

impl Letter {
    /// Takes out the records that a live reader at `place` had read. True if it had reached the mark as well.
    fn take(&mut self, place: Option<&Place>) -> (Vec<Bytes>, bool) {
        let Some(place) = place.filter(|place| place.next_mark.0 < self.step.0) else {
            return (std::mem::take(&mut self.records), true);
        };
        let reached = place.to.min(self.live.end).max(self.live.start);
        let count = match reached.since(std::mem::replace(&mut self.live.start, reached)) as usize {
            1.. if self.live.is_empty() => self.records.len(),
            count => count.min(self.records.len()),
        };
        (self.records.drain(..count).collect(), false)
    }
}

impl Post {
    pub(super) fn new(waiting: State) -> Self {
        Self { waiting, lines: BTreeMap::new() }
    }

    /// Drops what a reader that starts at `place` has had already, whenever that is sent.
    pub(super) fn skip_to(&mut self, of: PartitionId, place: Place) {
        self.lines.entry(of).or_default().known = place;
    }

    /// Sends `batches` and then `mark`, in place of the offsets that the live `step` wrote.
    pub(super) fn send(
        &mut self,
        of: &PartitionId,
        (step, live): (StepNumber, Range<Offset>),
        batches: &[Batch],
        mark: Option<&Mark>,
    ) -> Result<()> {
        let records = batches.iter().flat_map(Batch::records).map(|record| Ok(Bytes::copy_from_slice(record?.value)));
        let records = records.collect::<Result<Vec<_>>>()?;
        let (watermarks, drained) = mark.map(|mark| (mark.watermarks.clone(), mark.drained)).unwrap_or_default();
        let (line, mark) = (self.lines.entry(of.clone()).or_default(), Some((watermarks.clone(), drained)));
        if records.is_empty() && line.mark == mark {
            return Ok(());
        }
        (line.mark, line.stored.end) = (mark, line.stored.end + 1);
        let letter = FORMAT.encode(&Letter { step, live, records, watermarks, drained })?;
        self.waiting.put(Scope::Shard, &key(of, line.stored.end - 1), letter)
    }

    /// The records up to where a `live` reader stood, or up to the drain `barrier`. Their marks go into `place`.
    pub(super) fn receive(
        &mut self,
        of: &PartitionId,
        live: Option<&Place>,
        barrier: DrainNumber,
        place: &mut Place,
    ) -> Result<Vec<Bytes>> {
        let (line, mut records, mut bytes) = (self.lines.entry(of.clone()).or_default(), Vec::new(), 0);
        while place.drained < barrier && (live.is_some() || bytes < STEP_BYTES) {
            if line.front.is_none()
                && let Some(key) = line.stored.next().map(|number| key(of, number))
            {
                line.front = Some(FORMAT.decode(&self.waiting.get(Scope::Shard, &key)?.unwrap_or_default())?);
                self.waiting.delete(Scope::Shard, &key)?;
            }
            let Some(mut letter) = line.front.take() else { break };
            if letter.take(Some(&line.known)).1 {
                continue;
            }
            let (taken, is_whole) = letter.take(live);
            bytes += taken.iter().map(Bytes::len).sum::<usize>();
            records.extend(taken);
            if !is_whole {
                line.front = Some(letter);
                break;
            }
            (place.watermarks, place.drained) = (letter.watermarks, letter.drained);
        }
        Ok(records)
    }
}
