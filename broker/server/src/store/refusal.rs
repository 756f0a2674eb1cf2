//! Why a write was not made, in enough detail for a protocol that has a code for each reason.

use stylus_client::Error;

/// Why a write was not made, or is in doubt.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// It breaks a rule. The message says how.
    #[error("{1}")]
    Breaks(Rule, String),
    /// Any other reason.
    #[error(transparent)]
    Other(#[from] Error),
}

/// What a write must keep to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// A stream's name is one that a file can bear.
    ValidName,
    /// A new stream has a new name.
    NewName,
    /// The count of partitions is within the limit, and only grows.
    PartitionCount,
    /// Only a node writes or changes a stream that it owns.
    Ownership,
    /// A stream keeps its partitions while a registered node reads it.
    Readers,
    /// A batch is well formed.
    ValidBatch,
    /// A sender's batches leave no gap.
    Sequence,
    /// A sender's epoch never falls.
    SenderEpoch,
    /// The catalog has room.
    Capacity,
}

impl Rule {
    pub(super) fn broken<T>(self, how: String) -> Result<T, Refusal> {
        Err(Refusal::Breaks(self, how))
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Breaks(_, how) => Self::Refused(how),
            Refusal::Other(error) => error,
        }
    }
}
