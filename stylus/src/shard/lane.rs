//! One input partition on its way in: what has been fetched, and what the next step may take of it.

use std::collections::VecDeque;

use stylus_client::batch::Batch;
use stylus_client::protocol::{PartitionId, Position};

use crate::Offset;
use crate::drain::{Drain, DrainNumber};
use crate::journal::{Entry, Place, Scale, Watermarks};

/// Entries of a writer's journal are fetched while fewer than this wait.
const QUEUED_MARKS: usize = 512;

pub(super) struct Lane {
    /// The index of the node's input that it is part of.
    pub(super) input: usize,
    pub(super) id: PartitionId,
    /// The journal of the partition's writer; none for a source.
    pub(super) writer: Option<PartitionId>,
    pub(super) is_table: bool,
    /// False if another shard reads the records, and this one follows only the marks.
    pub(super) is_own: bool,
    /// Where the last step left it.
    pub(super) place: Place,
    /// The broker had nothing more at the last fetch, and had had no append for the source's `idle`.
    pub(super) quiet: bool,
    /// A fetch has long gone unanswered, so other lanes should not wait for what it will bring.
    pub(super) is_stalled: bool,
    /// The furthest that the partition is known to go.
    end: Offset,
    /// The same for the writer's journal.
    marks_end: Offset,
    batches: VecDeque<Batch>,
    queued_bytes: usize,
    marks: VecDeque<Mark>,
}

/// A writer's journal entry, as it bears on this partition.
struct Mark {
    next_mark: Offset,
    end: Offset,
    watermarks: Watermarks,
    drained: DrainNumber,
    scale: Scale,
}

/// The point that no step may pass until every partition has reached it.
#[derive(Clone, Copy)]
pub(super) struct Barrier<'a> {
    pub(super) number: DrainNumber,
    /// None until that drain has been asked for.
    pub(super) drain: Option<&'a Drain>,
}

/// What a step still has room for.
pub(super) struct Room {
    pub(super) bytes: usize,
    pub(super) records: usize,
}

impl Lane {
    pub(super) fn new(
        input: usize,
        id: PartitionId,
        writer: Option<PartitionId>,
        is_table: bool,
        place: Place,
    ) -> Self {
        Self {
            input,
            id,
            writer,
            is_table,
            is_own: true,
            // Whatever the journal says, records may have come since.
            quiet: false,
            is_stalled: false,
            end: place.to,
            marks_end: place.next_mark,
            place,
            batches: VecDeque::new(),
            queued_bytes: 0,
            marks: VecDeque::new(),
        }
    }

    pub(super) fn end(&self) -> Offset {
        self.end
    }

    /// The offset after all that has been fetched.
    pub(super) fn fetched(&self) -> Offset {
        self.batches.back().map_or(self.place.to, Batch::end)
    }

    /// Answers can overtake each other, so a lower end than the known one is just older.
    pub(super) fn learn_end(&mut self, end: Offset) {
        self.end = self.end.max(end);
    }

    pub(super) fn learn_marks_end(&mut self, end: Offset) {
        self.marks_end = self.marks_end.max(end);
    }

    /// The offset to fetch, if fewer than `limit_bytes` wait.
    pub(super) fn wants_batches(&self, limit_bytes: usize) -> Option<Offset> {
        (self.is_own && self.queued_bytes < limit_bytes).then(|| self.fetched())
    }

    pub(super) fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    /// The offset to fetch from the writer's journal, if there is room.
    pub(super) fn wants_marks(&self) -> Option<Offset> {
        (self.marks.len() < QUEUED_MARKS).then(|| self.marks.back().map_or(self.place.next_mark, |it| it.next_mark))
    }

    pub(super) fn add_batches(&mut self, batches: Vec<Batch>) {
        self.queued_bytes += batches.iter().map(Batch::bytes).sum::<usize>();
        self.batches.extend(batches);
    }

    /// `ends` are those that a log with gaps gave the entry.
    pub(super) fn add_mark(&mut self, offset: Offset, mut entry: Entry, ends: Option<Vec<Position>>) {
        let end = if self.is_own { entry.end(&self.id, ends.as_deref()) } else { Offset(0) };
        let mark = entry.marks.remove(&self.id.stream).unwrap_or_default();
        self.learn_end(end);
        self.marks.push_back(Mark {
            next_mark: offset.plus(1),
            end,
            watermarks: mark.watermarks,
            drained: mark.drained,
            scale: entry.scale,
        });
    }

    /// Goes on from the oldest entry that the writer's journal still has. Marks are cumulative, so none is missed.
    pub(super) fn skip_marks(&mut self, start: Offset) {
        match self.marks.back_mut() {
            Some(last) => last.next_mark = start,
            None => self.place.next_mark = start,
        }
    }

    pub(super) fn has_reached(&self, barrier: Barrier<'_>) -> bool {
        match self.writer {
            None => barrier.drain.is_some_and(|drain| self.place.to >= drain.end(&self.id)),
            // The mark of a rescale counts too, as retention may have taken those before it.
            Some(_) => {
                self.place.is_retired
                    || self.place.drained >= barrier.number
                    || self.border().is_some_and(|mark| mark.drained >= barrier.number)
            }
        }
    }

    /// The first mark of the writer's next generation, once all before it has been taken.
    fn border(&self) -> Option<&Mark> {
        self.marks.front().filter(|mark| mark.scale.generation > self.place.generation && mark.end <= self.place.to)
    }

    /// The generation that it waits to enter.
    pub(super) fn awaited(&self) -> Option<u32> {
        self.border().map(|mark| mark.scale.generation)
    }

    /// Applies the next mark.
    pub(super) fn pass_mark(&mut self) {
        let Some(Mark { next_mark, watermarks, drained, scale, .. }) = self.marks.pop_front() else { return };
        let (generation, is_retired) = (scale.generation, scale.is_retired);
        self.place = Place { next_mark, watermarks, drained, generation, is_retired, ..self.place };
    }

    /// Takes the next batch, if it lies before the barrier. A node's output is taken only as far as its
    /// marks have been seen, since an unseen one could be the barrier. A table passes the barrier, as
    /// records before it may be waiting for the table's later ones.
    pub(super) fn take(&mut self, barrier: Barrier<'_>, room: &mut Room) -> Option<Batch> {
        self.reach_marks(barrier);
        // No mark need follow a gap.
        let awaits_mark = self.writer.is_some() && self.marks.is_empty() && self.batches.front()?.count() > 0;
        let is_at_drain = self.has_reached(barrier) && !self.is_table && !self.place.is_retired;
        if is_at_drain || awaits_mark || self.border().is_some() {
            return None;
        }
        let batch = self.batches.pop_front()?;
        self.queued_bytes -= batch.bytes();
        room.bytes = room.bytes.saturating_sub(batch.bytes());
        room.records = room.records.saturating_sub(batch.count());
        self.place.to = batch.end();
        Some(batch)
    }

    /// Applies the marks whose data has all been taken, so that a watermark never overtakes data.
    pub(super) fn reach_marks(&mut self, barrier: Barrier<'_>) {
        while !self.has_reached(barrier)
            && self.border().is_none()
            && self.marks.front().is_some_and(|mark| mark.end <= self.place.to)
        {
            self.pass_mark();
        }
    }

    /// Whether records or marks before the barrier are waiting to be taken, or are on their way.
    pub(super) fn has_work(&self, barrier: Barrier<'_>) -> bool {
        let is_coming = !self.is_stalled && (self.place.to < self.end || self.place.next_mark < self.marks_end);
        !self.has_reached(barrier) && self.border().is_none() && (!self.batches.is_empty() || is_coming)
    }

    /// A partition with a backlog is never idle.
    pub(super) fn is_idle(&self) -> bool {
        self.quiet && self.place.to >= self.end
    }
}
