//! What a kind of sink implements. A step goes in this order:
//!
//! ```text
//! write … write ──▶ prepare ──▶ (entry with the note) ──▶ commit ──▶ (entry)
//! ```
//!
//! A copy that has been fenced cannot commit the first entry, so it never reaches `commit` with a step that its
//! successor does not know of. A destination that fences copies by itself needs no note, and no first entry.
//!
//! [`Error::Failed`] from any call is an outage: the destination is dropped, and opened again
//! after a pause, as after a crash. Any other error stops the shard. Calls may block: they have a thread to themselves.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use stylus::journal::StepNumber;
use stylus::node::Input;
use stylus::versioned::Format;
use stylus::{Error, Offset, Result};
use stylus_client::protocol::PartitionId;

use crate::{Context, Records, Rejects};

/// The next offset to deliver from each partition. One that is absent has not been begun.
pub type Positions = BTreeMap<PartitionId, Offset>;

/// A sink's settings. Neither way of showing them may show a secret.
#[async_trait]
pub trait Sink: fmt::Debug + fmt::Display + Send + Sync {
    /// Says why it cannot deliver these streams. It is called when the pipeline is planned, and does no I/O.
    fn check(&self, _inputs: &[Input]) -> Result<(), String> {
        Ok(())
    }

    /// How long it may gather records before it commits them. Lag up to this is no sign of trouble.
    fn age(&self) -> Duration {
        Duration::ZERO
    }

    /// Connects one shard. `prepared` is the note of a step whose `commit` may not have ended. Another kind of sink
    /// may have written it, if the pipeline file has changed.
    async fn open(&self, context: &Context, prepared: Option<&[u8]>) -> Result<(Box<dyn Destination>, Resume)>;
}

/// Where a shard goes on, once its destination is open.
pub enum Resume {
    /// After the journal's last step. If that was only prepared, `open` has completed it.
    After,
    /// The prepared step is taken again, with exactly its records. Their partitions may come in another order.
    Repeat,
    /// Where the destination says, which keeps its own position.
    At {
        /// That position.
        positions: Positions,
        /// Those of its last step. They are used if the journal has missed that step.
        rejects: Rejects,
    },
}

/// One shard's connection to where its records go.
#[async_trait]
pub trait Destination: Send {
    /// Adds records to the step under way. Nobody may see them yet. Each partition's records come in order.
    async fn write(&mut self, records: &Records<'_>, rejects: &mut Rejects) -> Result<()>;

    /// Whether the step should end now.
    fn is_full(&self) -> bool;

    /// How long after its first record a step ends, full or not. A drain or a stop ends it sooner.
    fn age(&self) -> Duration;

    /// Ends the step's writing, of which there may have been none. Gives a note, from which [`Sink::open`] can
    /// complete or repeat the step.
    async fn prepare(&mut self, step: &Step<'_>) -> Result<Option<Vec<u8>>>;

    /// Delivers the step. The next `write` begins another.
    async fn commit(&mut self, step: &Step<'_>, rejects: &mut Rejects) -> Result<()>;

    /// Fails if the destination no longer has all that was delivered. Called between steps: now and then, and before
    /// a drain is passed.
    async fn confirm(&mut self) -> Result<()> {
        Ok(())
    }
}

/// A step whose records have all been written.
pub struct Step<'a> {
    /// Of all the steps that are committed, no other of this shard and log has it.
    pub number: StepNumber,
    /// Where it leaves the shard.
    pub to: &'a Positions,
}

/// What a prepared step's note says, unless another kind of sink wrote it.
pub(crate) fn own_note<T: DeserializeOwned>(format: Format, note: &[u8]) -> Result<Option<T>> {
    match format.decode(note) {
        Err(Error::Damaged(_)) => Ok(None),
        decoded => decoded.map(Some),
    }
}
