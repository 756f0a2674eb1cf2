//! What runs a user's logic, whatever its language.
//!
//! [`adapter`] is the runtime's `Processor`: it turns rows into records, and carries parcels between shards.
//! [`driver`] judges lateness and follows drains. Under it is one [`Operator`], which has two halves if it has keys:
//! the first **takes** records on the shard that read them, and the second **receives** those of its own keys and
//! **works** as the watermark passes. All below the adapter reach the shard through a [`Host`], so that the harness
//! runs the same code.

pub(crate) mod adapter;
pub(crate) mod driver;
pub(crate) mod entry;
pub(crate) mod input;
pub(crate) mod json;
pub(crate) mod key_type;
pub(crate) mod keyed;
mod pieces;
mod queue;
pub(crate) mod results;
mod row;
mod show;
pub(crate) mod totals;

use bytes::Bytes;
pub(crate) use row::Encoding;
use serde::{Deserialize, Serialize};
use stylus::budget::StepLimit;
use stylus::processor::{Estate, See};
use stylus::reject::Reason;
use stylus::state::State;
use stylus::{Offset, Timestamp};

use crate::error::{Kind, guard};
use crate::{Error, Result};

/// The work of one step, counted in bytes of results and of memory. The rest is left for further steps.
const STEP_FUEL: i64 = 4 << 20;
/// What a call costs of that, beside its results.
pub(crate) const CALL_FUEL: i64 = 128;

/// The first byte of a key in the state, after its scope.
#[derive(Clone, Copy)]
enum Part {
    Driver,
    Operator,
    QueueChunk,
    Entry,
    Total,
    TotalKeys,
}

/// A record, on the shard that read it.
#[derive(Clone, Copy)]
pub(crate) struct Arrival<'a> {
    /// Its place among the records being processed.
    pub(crate) row: usize,
    pub(crate) input: usize,
    pub(crate) time: Timestamp,
    pub(crate) watermark: Timestamp,
    pub(crate) is_ahead: bool,
    /// In the program's [`Encoding`].
    pub(crate) record: &'a [u8],
}

/// The partition and the offset of a record in its input.
pub(crate) type ReadAt = (u32, Offset);

/// A record or a partial total, on its way to the shard that owns its key.
#[derive(Serialize, Deserialize)]
pub(crate) struct Parcel {
    key: Bytes,
    time: Timestamp,
    input: usize,
    content: Bytes,
    #[serde(default)]
    read_at: Option<ReadAt>,
}

/// The shard, as an operator sees it.
pub(crate) trait Host {
    fn state(&mut self) -> &mut State;

    /// As the runtime's `emit_record`.
    fn emit(&mut self, to: usize, result: &[u8], row: Option<usize>, behind: Option<Timestamp>) -> stylus::Result<()>;

    fn reject(&mut self, row: usize, reason: Reason, detail: String);

    /// Rejects what is no longer among the records being processed.
    fn reject_held(&mut self, record: &str, detail: &str);

    /// Where one of the records being processed was read, if that was from a log.
    fn read_at(&self, _row: usize) -> Option<ReadAt> {
        None
    }

    /// Rejects a record of the input at index `input` that has been held since it was read.
    fn reject_read(&mut self, _input: usize, _at: Option<ReadAt>, record: &str, detail: &str) {
        self.reject_held(record, detail);
    }

    /// Waits before the next call, after `tries` earlier waits for the same outage.
    fn wait_out(&mut self, outage: &Error, tries: u32) -> stylus::Result<()>;
}

pub(crate) trait Operator: Send {
    /// What is for any shard's second half goes to `outbound`, if the node repartitions.
    fn take(&mut self, arrivals: &[Arrival<'_>], outbound: &mut Vec<Parcel>, host: &mut dyn Host)
    -> stylus::Result<()>;

    fn receive(&mut self, _parcel: Parcel, _host: &mut dyn Host) -> stylus::Result<()> {
        Ok(())
    }

    /// Does a step's worth of what is due at `clock`. True if that was all of it.
    fn work(&mut self, _clock: Timestamp, _draining: bool, _host: &mut dyn Host) -> stylus::Result<bool> {
        Ok(true)
    }

    /// As the runtime's.
    fn show(&self, _state: &State, _see: &mut See<'_>) -> stylus::Result<()> {
        Ok(())
    }

    fn restore(&mut self, _state: &State) -> stylus::Result<()> {
        Ok(())
    }

    fn flush(&mut self, _state: &mut State) -> stylus::Result<()> {
        Ok(())
    }

    /// As the runtime's `Heir::inherit`. An operator that keeps state must have one.
    fn inherit(&mut self, _estate: &Estate<'_>, _state: &mut State) -> stylus::Result<()> {
        Ok(())
    }

    fn memory_bytes(&self) -> usize {
        0
    }

    /// As the runtime's.
    fn commits_every(&self) -> Option<StepLimit> {
        None
    }
}

/// Calls a user's code until there is no outage. The inner error is the detail of a reject.
pub(crate) fn attempt<T>(
    host: &mut dyn Host,
    mut call: impl FnMut() -> Result<T>,
) -> stylus::Result<Result<T, String>> {
    let mut tries = 0_u32;
    loop {
        match guard(&mut call) {
            Ok(value) => return Ok(Ok(value)),
            Err(error) if error.kind == Kind::Outage => host.wait_out(&error, tries)?,
            Err(error) if error.kind == Kind::Fatal => return Err(stylus::Error::Failed(error.to_string())),
            Err(error) => return Ok(Err(error.to_string())),
        }
        tries = tries.saturating_add(1);
    }
}
