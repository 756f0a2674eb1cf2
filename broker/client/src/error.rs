//! Why a call failed, named for what the caller should do next.

use serde::{Deserialize, Serialize};

use crate::protocol::PartitionId;
use crate::{Epoch, LogId, Offset};

/// Why a call to the broker failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    /// Stop: the journal has a newer owner, who sees whatever this one committed before the claim.
    #[error(
        "{journal} was claimed by epoch {newest}, so epoch {epoch} must stop: another copy of the shard has started, or a reset has run"
    )]
    Fenced {
        /// The journal.
        journal: PartitionId,
        /// The caller's epoch.
        epoch: Epoch,
        /// The owner's epoch.
        newest: Epoch,
    },
    /// Retention has deleted the offset. Only a person can accept the loss.
    #[error("retention has deleted {of} from offset {wanted} up to {start}; read from {start} to accept the loss")]
    Expired {
        /// The partition.
        of: PartitionId,
        /// The offset asked for.
        wanted: Offset,
        /// The oldest offset left.
        start: Offset,
    },
    /// The offset was on a damaged part of the disk, which a salvage has given up. Only a person can accept the loss.
    #[error("{of} has lost the offsets from {start} up to {end} to damage on the broker's disk")]
    Lost {
        /// The partition.
        of: PartitionId,
        /// The first offset that is lost.
        start: Offset,
        /// The offset after the last.
        end: Offset,
    },
    /// The offset does not belong to this log.
    #[error("{of} ends at offset {end}, before offset {wanted}; check that the offset came from this broker")]
    PastEnd {
        /// The partition.
        of: PartitionId,
        /// The offset asked for.
        wanted: Offset,
        /// The partition's end.
        end: Offset,
    },
    /// Create the stream, or wait for whoever does.
    #[error("the broker has no stream named {0:?}; check the name, or start what writes it")]
    NoStream(String),
    /// Not done, and the same request would be refused again.
    #[error("{0}")]
    Refused(String),
    /// Not done: the token or the settings for TLS are wrong. Only a person can mend that.
    #[error("{0}")]
    Denied(String),
    /// Not done. Try again later.
    #[error("cannot reach the broker at {address}: {cause}; check the address and that the broker is running")]
    Unreachable {
        /// Where the broker was sought.
        address: String,
        /// What went wrong last.
        cause: String,
    },
    /// Perhaps done. Send the same request again to find out.
    #[error("lost the broker at {address} before it answered: {cause}; the write may or may not have been made")]
    Unknown {
        /// Where the broker was sought.
        address: String,
        /// What went wrong last.
        cause: String,
    },
    /// Stop: every offset that the caller remembers is void.
    #[error("the broker now serves log {now} in place of log {was}; check its address and its data folder")]
    NewLog {
        /// The log of the first connection.
        was: LogId,
        /// The log now at that address.
        now: LogId,
    },
    /// Stored bytes are not what was written. The message says where.
    #[error("{0}")]
    Damaged(String),
    /// Not done: the broker's disk is full. Try again later.
    #[error("{0}")]
    Full(String),
    /// The broker's disk failed. A write that was under way may be found after the broker restarts.
    #[error("{0}")]
    Failed(String),
}
