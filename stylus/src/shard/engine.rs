//! Takes one step: records in, output and journal entry out. It reads no clock and no log, so a live
//! step and its repeat during recovery are the same call.

mod alone;
mod guided;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use stylus_client::batch::Batch;
use stylus_client::limits::GATHERED_OFFSETS;
use stylus_client::protocol::PartitionId;
use xxhash_rust::xxh3::xxh3_64;

use super::Shard;
use super::cutter::Range;
use super::writes::{self, Write};
use crate::codec::columnar;
use crate::codec::decode::{Decoded, decode};
use crate::journal::{Entry, InputTimes, Step};
use crate::node::{Input, Node, Origin};
use crate::processor::outbox::{Outbox, Sealed};
use crate::processor::{Advance, Context, InputTime, Processor, Records};
use crate::reject::Reason;
use crate::state::{Snapshot, State};
use crate::time::{self, Timing};
use crate::workers::Workers;
use crate::{Epoch, Offset, Result, Timestamp};

/// Smaller records count as this much towards a piece, as each can become a large row.
const LEAST_RECORD_BYTES: usize = 128;
/// Waking another thread takes longer than decoding this much.
const INLINE_BYTES: usize = 32 << 10;

/// A step whose records are being decoded.
pub(super) struct Cut {
    pub(super) step: Step,
    pieces: Vec<BoxFuture<'static, Result<Piece>>>,
}

pub(super) struct Piece {
    range: Range,
    decoded: Vec<Decoded>,
}

/// A step that has been taken and not yet committed.
pub(super) struct Taken {
    /// To be committed in this order.
    pub(super) writes: Vec<Write>,
    pub(super) records_in: u64,
    pub(super) records_out: u64,
}

pub(super) struct Engine {
    node: Arc<Node>,
    shard: u32,
    epoch: Epoch,
    processor: Box<dyn Processor>,
    state: State,
    memory_limit_bytes: usize,
    step_limit_bytes: usize,
    /// The entry of the step that the state stands at.
    last: Entry,
    /// The processor has been flushed since that step.
    flushed: bool,
    /// Repeats that differed, which the next entry will count.
    differing: u64,
}

impl Cut {
    /// Starts decoding.
    pub(super) fn start(shard: &Shard, step: Step, ranges: Vec<Range>) -> Self {
        let bytes: usize = ranges.iter().flat_map(|range| &range.batches).map(Batch::bytes).sum();
        // A sieve may call a user's slow function, which must not hold up an async thread.
        let is_quick = bytes < INLINE_BYTES && ranges.iter().all(|it| shard.node.inputs[it.input].sieve.is_none());
        let workers = if is_quick && !shard.workers.is_repeatable() { &Workers::Inline } else { &shard.workers };
        let decoding = |range: Range| {
            let node = shard.node.clone();
            workers.run_on_free_core(move || {
                Ok(Piece { decoded: decode_piece(&node.inputs[range.input], &range.batches)?, range })
            })
        };
        let pieces = ranges.into_iter().flat_map(|range| split(shard.node.inputs[range.input].split_bytes(), range));
        Self { step, pieces: pieces.map(decoding).collect() }
    }

    pub(super) async fn decoded(self) -> Result<(Step, Vec<Piece>)> {
        Ok((self.step, futures::future::try_join_all(self.pieces).await?))
    }
}

impl Piece {
    pub(super) fn batches(&self) -> &[Batch] {
        &self.range.batches
    }
}

/// The pieces depend only on the log, the range and the definition, so a repeat has the same ones.
fn split(piece_bytes: usize, range: Range) -> Vec<Range> {
    let mut pieces: Vec<Range> = Vec::new();
    let (mut bytes, mut records) = (piece_bytes, 0);
    let mut last_block = None;
    for batch in range.batches.into_iter().filter(|batch| batch.count() > 0) {
        let block = Some(batch.offset().0 / GATHERED_OFFSETS);
        // Gathered batches differ from read to read, so only offsets may decide.
        let is_full = match batch.is_gathered() {
            true => std::mem::replace(&mut last_block, block) != block,
            false => bytes >= piece_bytes || records >= piece_bytes / LEAST_RECORD_BYTES,
        };
        if is_full {
            pieces.push(Range { input: range.input, id: range.id.clone(), batches: Vec::new() });
            (bytes, records) = (0, 0);
        }
        bytes += batch.bytes();
        records += batch.count();
        pieces.last_mut().into_iter().for_each(|piece| piece.batches.push(batch.clone()));
    }
    pieces
}

fn decode_piece(input: &Input, batches: &[Batch]) -> Result<Vec<Decoded>> {
    if !input.repartitions() {
        return Ok(vec![decode(input, batches)?]);
    }
    let sent = batches.iter().flat_map(Batch::records).map(|record| {
        let columns = columnar::decode(record?.value)?;
        Ok(Decoded {
            columns,
            offsets: Vec::new(),
            malformed: Vec::new(),
            stamps: Vec::new(),
            timing: Timing::default(),
            sieved: None,
        })
    });
    sent.collect()
}

impl Engine {
    /// An engine whose `state` stands at the step of `last`.
    pub(super) fn new(
        shard: &Shard,
        epoch: Epoch,
        mut processor: Box<dyn Processor>,
        state: State,
        last: Entry,
    ) -> Result<Self> {
        processor.restore(&state)?;
        let (node, memory_limit_bytes) = (shard.node.clone(), shard.budget.processor_bytes());
        Ok(Self {
            node,
            shard: shard.number,
            epoch,
            processor,
            state,
            memory_limit_bytes,
            step_limit_bytes: shard.budget.made_bytes(),
            last,
            flushed: true,
            differing: 0,
        })
    }

    pub(super) fn last(&self) -> &Entry {
        &self.last
    }

    /// None if the state is local.
    pub(super) fn session(&self) -> Option<Arc<crate::state::Session>> {
        self.state.session()
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.flushed, true) {
            self.processor.flush(&mut self.state)?;
        }
        Ok(())
    }

    /// The state at the last step.
    pub(super) fn snapshot(&mut self) -> Result<Snapshot> {
        self.flush()?;
        self.state.snapshot()
    }

    /// Takes a new step. If its records make far more than their size, as a look-up can, it takes only the
    /// first pieces and returns the rest, so that what one step holds and commits stays bounded.
    pub(super) fn take(&mut self, step: Step, pieces: Vec<Piece>) -> Result<(Taken, Option<Cut>)> {
        if self.processor.memory_bytes() > self.memory_limit_bytes {
            self.flush()?;
        }
        let seed = [u64::from(self.shard), self.last.number.0, step.clock.0 as u64].map(u64::to_le_bytes);
        let step = Step { seed: xxh3_64(seed.as_flattened()), flushed: self.flushed, ..step };
        self.last.differing += std::mem::take(&mut self.differing);
        let (mut taken, rest) = self.apply(step, pieces, self.step_limit_bytes)?;
        taken.writes = taken.writes.into_iter().flat_map(|step| writes::order(&self.node, &self.last, step)).collect();
        taken.writes.last().into_iter().for_each(|write| self.last.clone_from(&write.entry));
        Ok((taken, rest))
    }

    /// Repeats a committed step, dropping its output. False if that differs from what was committed.
    pub(super) fn repeat(&mut self, entry: Entry, pieces: Vec<Piece>) -> Result<bool> {
        let mut same = true;
        if !entry.is_aside {
            if entry.step.flushed {
                self.flush()?;
            }
            let (taken, _) = self.apply(entry.step.clone(), pieces, usize::MAX)?;
            same = taken.writes.iter().all(|write| write.entry.output_hash == entry.output_hash);
        }
        self.differing += u64::from(!same);
        self.last = entry;
        Ok(same)
    }

    /// Runs the processor, and gives the step as one write.
    fn apply(&mut self, step: Step, pieces: Vec<Piece>, limit_bytes: usize) -> Result<(Taken, Option<Cut>)> {
        self.flushed = false;
        let node = self.node.as_ref();
        let mut entry = self.last.next(node, self.epoch, step);
        let mut outbox = Outbox::new(node, self.shard, entry.rejects);
        let (clock, seed) = (entry.step.clock, entry.step.seed);
        let mut records_in = 0;
        let (mut pieces, mut reached, held) = (pieces.into_iter(), BTreeMap::new(), self.processor.memory_bytes());
        while (outbox.bytes() + self.processor.memory_bytes().saturating_sub(held)) <= limit_bytes
            && let Some(Piece { range, decoded }) = pieces.next()
        {
            reached.extend(range.batches.last().map(|batch| (range.id.clone(), batch.end())));
            let input = &node.inputs[range.input];
            for mut decoded in decoded {
                let times = entry.times.entry(input.stream.name.clone()).or_default();
                let records = Records {
                    timing: timing(input, &range.id, &mut decoded, times),
                    columns: decoded.columns,
                    sieved: decoded.sieved,
                };
                records_in += (decoded.offsets.len() + decoded.malformed.len()) as u64;
                let (state, ahead) = (&mut self.state, records.timing.ahead.as_slice());
                let mut context = Context {
                    state,
                    clock,
                    seed,
                    node,
                    shard: self.shard,
                    outbox: &mut outbox,
                    ahead,
                    read_at: (range.id.partition, &decoded.offsets),
                    rejected: Vec::new(),
                };
                self.processor.process(range.input, &records, &mut context)?;
                // Every shard reads all of a table, and one report of a bad record is enough.
                if input.is_table() && self.shard != 0 {
                    continue;
                }
                let rejected = (context.rejected.into_iter())
                    .filter_map(|(row, reason, detail)| Some((*decoded.offsets.get(row)?, reason, detail)));
                let malformed =
                    decoded.malformed.into_iter().map(|(offset, detail)| (offset, Reason::Malformed, detail));
                quote(&range, rejected.chain(malformed).collect(), &mut outbox)?;
            }
        }
        let rest = (pieces.len() > 0).then(|| Cut {
            step: entry.step.split_off(&reached, &self.last.step),
            pieces: pieces.map(|piece| std::future::ready(Ok(piece)).boxed()).collect(),
        });
        time::advance(&node.inputs, &mut entry);
        let inputs: Vec<_> = node.inputs.iter().map(|input| input_time(input, &entry)).collect();
        let state = &mut self.state;
        let mut context = Context {
            state,
            clock,
            seed,
            node,
            shard: self.shard,
            outbox: &mut outbox,
            ahead: &[],
            read_at: (0, &[]),
            rejected: Vec::new(),
        };
        let advance = self.processor.advance(&inputs, &mut context)?;
        let sealed = outbox.seal();
        let records_out = mark(node, &advance, &sealed, &mut entry);
        (entry.pending, entry.rejects, entry.output_hash) = (advance.pending, sealed.rejects, sealed.hash);
        Ok((Taken { writes: vec![Write { entry, appends: sealed.appends }], records_in, records_out }, rest))
    }
}

/// Where each row stands in event time. No row stands below the input's watermark before the step.
fn timing(input: &Input, of: &PartitionId, decoded: &mut Decoded, times: &mut InputTimes) -> Timing {
    if let (Origin::Source(rules), Some(column)) = (&input.origin, input.times.first()) {
        let floor = time::watermark(&times.watermarks, column);
        return time::judge(rules, &decoded.stamps, of.partition, times, floor);
    }
    let mut timing = std::mem::take(&mut decoded.timing);
    for (column, watermarks) in input.times.iter().zip(&mut timing.watermarks) {
        let floor = time::watermark(&times.watermarks, column);
        watermarks.iter_mut().for_each(|watermark| *watermark = floor.max(*watermark));
    }
    timing
}

/// Writes rejects in the order of the log, each with its record.
fn quote(range: &Range, mut rejects: Vec<(Offset, Reason, String)>, outbox: &mut Outbox) -> Result<()> {
    rejects.sort_by_key(|(offset, ..)| *offset);
    let mut rejects = rejects.into_iter().peekable();
    for batch in &range.batches {
        if rejects.peek().is_none_or(|(offset, ..)| *offset >= batch.end()) {
            continue;
        }
        for record in batch.records() {
            let record = record?;
            while let Some((offset, reason, detail)) = rejects.next_if(|(offset, ..)| *offset == record.offset) {
                outbox.reject(reason, &detail, Some((&range.id, offset)), &String::from_utf8_lossy(record.value));
            }
        }
    }
    Ok(())
}

fn input_time(input: &Input, entry: &Entry) -> InputTime {
    let (times, reading) = (entry.times.get(&input.stream.name), entry.step.inputs.get(&input.stream.name));
    let watermark = |column: &String| times.map_or(Timestamp::MIN, |it| time::watermark(&it.watermarks, column));
    InputTime {
        watermarks: input.times.iter().map(watermark).collect(),
        draining: reading.is_some_and(|it| it.draining),
    }
}

/// Moves each output's mark past this step, and returns the number of results.
fn mark(node: &Node, advance: &Advance, sealed: &Sealed, entry: &mut Entry) -> u64 {
    let mut results = 0;
    for (index, output) in node.outputs.iter().enumerate() {
        let mark = entry.marks.entry(output.stream.name.clone()).or_default();
        for (partition, records) in sealed.records.iter().filter(|(id, _)| id.stream == output.stream.name) {
            let end = mark.ends.entry(partition.partition).or_default();
            *end = end.plus(*records);
            results += if output.round.is_some() { 0 } else { *records };
        }
        for (column, &watermark) in output.times.iter().zip(advance.watermarks.get(index).into_iter().flatten()) {
            mark.watermarks.insert(column.clone(), watermark.max(time::watermark(&mark.watermarks, column)));
        }
        if !advance.pending {
            // What the shards send each other is complete once the earlier rounds are.
            let feeding = node.inputs.iter().filter(|input| output.round.is_none_or(|round| input.round() < round));
            let readings = feeding.filter_map(|input| entry.step.inputs.get(&input.stream.name));
            mark.drained = readings.map(|reading| reading.drained).min().unwrap_or_default();
        }
    }
    results
}

#[cfg(test)]
mod tests {
    use stylus_client::batch::Builder;

    use super::*;

    /// The offsets of the records in each piece, given batches as their first offset, records and end.
    fn pieces(batches: &[(u64, u64, u64)]) -> Vec<Vec<u64>> {
        let gather = |&(first, records, end): &(u64, u64, u64)| {
            let mut builder = Builder::new();
            (0..records).for_each(|_| builder.push(b"{}"));
            Batch::gathered(Offset(first)..Offset(end), Timestamp(0), builder)
        };
        let range = Range { input: 0, id: PartitionId::new("a", 0), batches: batches.iter().map(gather).collect() };
        let offsets = |it: Range| it.batches.iter().flat_map(Batch::records).flatten().map(|it| it.offset.0).collect();
        split(1, range).into_iter().map(offsets).collect()
    }

    #[test]
    fn gathered_records_make_the_same_pieces_however_they_were_fetched() {
        let expected = [vec![4093, 4094], vec![8200]];
        assert_eq!(pieces(&[(4093, 2, 8200), (8200, 1, 8202)]), expected);
        assert_eq!(pieces(&[(4093, 1, 4094), (4094, 1, 4097), (4097, 0, 8200), (8200, 1, 8201)]), expected);
    }
}
