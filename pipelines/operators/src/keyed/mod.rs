//! What all operators with keyed state share.
//!
//! Such an operator has two halves. Rows are **pushed** into the first on the shard that read them,
//! which judges lateness and reduces them to parcels. The second **receives** the parcels for its own
//! keys, and **fires** as the watermarks pass. [`Stage`] joins the halves, through a repartition stream
//! if the node has several shards, and keeps the work of each step small.

mod entries;
mod keys;
mod parcel;
mod stage;
mod timers;

use arrow::array::RecordBatch;
pub(super) use entries::{Entries, Entry};
pub(super) use keys::Keys;
pub(super) use parcel::{Parcel, unfit};
pub use stage::{Exchange, Stage};
use stylus::codec::timestamp::rfc3339;
use stylus::processor::{Context, Estate, See};
use stylus::reject::Reason;
use stylus::state::State;
use stylus::{Result, Timestamp};
pub(super) use timers::Timers;

use super::rows::{self, Rows};
use super::tree::Time;

/// The most keys that one call of [`Keyed::fire`] deals with.
pub(super) const KEYS_PER_FIRE: usize = 1024;
/// About as many bytes as one call of [`Keyed::receive`] or [`Keyed::fire`] should make, and one step emit.
pub(super) const STEP_BYTES: usize = 1 << 20;

/// The second byte of an operator's keys in the shard's own state. The first is the operator's number.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Stage,
    Operator,
    TimerIndex,
    Timers,
    Table,
    Pages,
    Matches,
    Index,
}

/// An operator with keyed state. It follows a few watermarks, its **clocks**: a join has one for each side.
pub trait Keyed: Send {
    fn clock_count(&self) -> usize {
        1
    }

    /// The clocks, given event time on each side.
    fn clocks(&self, sides: &[Time]) -> Vec<Timestamp>;

    fn push(&mut self, side: usize, rows: Rows, gate: &mut Gate, context: &mut Context<'_>) -> Result<()>;

    /// Ends a step for the first half.
    fn seal(&mut self, _gate: &mut Gate) -> Result<()> {
        Ok(())
    }

    /// Takes in a parcel, or the start of it and returns the rest.
    fn receive(&mut self, parcel: Parcel, context: &mut Context<'_>) -> Result<(Work, Option<Parcel>)>;

    /// Does some of what is due; none when nothing is.
    fn fire(&mut self, clocks: &[Timestamp], draining: bool, state: &mut State) -> Result<Option<Work>>;

    /// For each column, the least time that can still be emitted once all that is due at `clocks` has been.
    fn watermarks(&self, clocks: &[Timestamp]) -> Vec<Timestamp>;

    /// Shows all that it holds at `clocks`, once it has been flushed.
    fn show(&self, clocks: &[Timestamp], state: &State, see: &mut See<'_>) -> Result<()>;

    fn restore(&mut self, state: &State) -> Result<()>;

    fn flush(&mut self, state: &mut State) -> Result<()>;

    /// As [`Heir::inherit`](stylus::processor::Heir::inherit).
    fn inherit(&mut self, estate: &Estate<'_>, state: &mut State) -> Result<()>;

    fn memory_bytes(&self) -> usize;
}

/// What one call of the second half has done.
#[derive(Default)]
pub struct Work {
    pub(super) rows: Vec<RecordBatch>,
    /// How much it has added to memory beside `rows`, roughly. Only between steps can that be flushed.
    pub(super) bytes: usize,
}

/// What the first half judges by, and where it leaves its parcels.
pub struct Gate {
    /// The clocks that the second half has reached. Only a drain puts them ahead of the rows' own watermarks.
    pub(super) floors: Vec<Timestamp>,
    /// Where the clocks must stand after a drain, given the rows so far.
    pub(super) horizon: Timestamp,
    pub(super) parcels: Vec<Parcel>,
    /// The node has one shard, so the halves are the same object and need no parcels.
    pub(super) is_local: bool,
}

impl Work {
    /// Work on `keys` keys, which may have had to be read from the state.
    pub(super) fn on(keys: usize, rows: Option<RecordBatch>) -> Self {
        Self { rows: rows.into_iter().collect(), bytes: keys * 16 }
    }
}

impl Gate {
    /// The rows whose time in `column` is neither ahead nor below the watermark of `clock`. The others
    /// are rejected. `end` says how far a drain must go for a row of some time.
    pub(super) fn admit(
        &mut self,
        rows: Rows,
        (column, clock): (usize, usize),
        end: impl Fn(Timestamp) -> Timestamp,
        context: &mut Context<'_>,
    ) -> Result<Rows> {
        let (mut admitted, mut greatest) = (Vec::with_capacity(rows.len()), None);
        for (row, &time) in rows::times(&rows.batch, column).iter().enumerate() {
            let watermark = rows.watermark(column, row).max(self.floors[clock]);
            if rows.reject_if_ahead(row, context) {
                continue;
            } else if time < watermark.0 {
                let detail = format!("its time is below the watermark, {}", rfc3339(watermark).unwrap_or_default());
                rows.reject(row, Reason::Late, detail, context);
            } else {
                admitted.push(row as u32);
                greatest = greatest.max(Some(Timestamp(time)));
            }
        }
        self.horizon = self.horizon.max(greatest.map_or(Timestamp::MIN, end));
        rows.select(&admitted)
    }
}
