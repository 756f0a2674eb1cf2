//! The headers of frames: each request, and the answer to it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::access::Token;
use crate::protocol::{
    Claim, Fetch, GroupLag, Guard, PartitionId, Reader, ReaderInfo, Report, StreamConfig, StreamInfo,
};
use crate::vitals::{Pulse, Usage};
use crate::{Error, LogId, Offset, Timestamp};

/// From a client. Each is safe to send twice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// The first frame of a connection. Answered by [`Response::Hello`].
    Hello {
        /// The longest that the broker should stay silent.
        beat: Duration,
        /// A broker that has no tokens ignores it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        token: Option<Token>,
    },
    /// Answered by [`Response::Stream`].
    Create(StreamConfig),
    /// Answered by [`Response::Stream`].
    Stream(String),
    /// Answered by [`Response::Streams`].
    Streams,
    /// Answered by [`Response::Claim`].
    Claim {
        /// The journal.
        journal: PartitionId,
        /// Drawn at random for each call, so that a repeat does not fence its own sender.
        token: u64,
    },
    /// The body is the batches, end to end. Answered by [`Response::Done`].
    Commit {
        /// What makes it safe to repeat.
        guard: Guard,
        /// Where each batch goes, and its size.
        appends: Vec<(PartitionId, u32)>,
    },
    /// Answered by [`Response::Fetched`].
    Fetch(Fetch),
    /// Abandons the fetch that has this frame's id. Not answered.
    Cancel,
    /// Answered by [`Response::Offset`].
    OffsetAt {
        /// The partition.
        of: PartitionId,
        /// The time of an append.
        time: Timestamp,
    },
    /// Answered by [`Response::Done`].
    Register(Reader),
    /// Answered by [`Response::Done`].
    Report(Report),
    /// Answered by [`Response::Forgotten`].
    Forget(PartitionId),
    /// Answered by [`Response::Readers`].
    Readers,
    /// Answered by [`Response::GroupLags`].
    GroupLags,
    /// Answered by [`Response::Stream`].
    Grow(StreamConfig),
    /// Answered by [`Response::Done`].
    Pulse(Pulse),
    /// Answered by [`Response::Usage`].
    Usage,
}

impl Request {
    /// Whether it may change the log, so that a lost answer leaves the outcome unknown.
    pub fn writes(&self) -> bool {
        match self {
            Self::Create(_) | Self::Grow(_) | Self::Claim { .. } | Self::Commit { .. } => true,
            Self::Register(_) | Self::Report(_) | Self::Forget(_) | Self::Pulse(_) => true,
            Self::Hello { .. } | Self::Stream(_) | Self::Streams | Self::Readers | Self::Usage => false,
            Self::GroupLags | Self::Fetch(_) | Self::Cancel | Self::OffsetAt { .. } => false,
        }
    }
}

/// From the broker, under the id of the request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Response {
    /// The connection is open.
    Hello {
        /// The log that it serves.
        log: LogId,
    },
    /// Sent unasked, under id 0, so that a slow answer can be told from a dead broker.
    Beat,
    /// The write is durable.
    Done,
    /// One stream.
    Stream(StreamInfo),
    /// Every stream, by name.
    Streams(Vec<StreamInfo>),
    /// The journal is the caller's.
    Claim(Claim),
    /// The body is stored batches, end to end.
    Fetched {
        /// The partition's end.
        end: Offset,
        /// The time since its last append.
        quiet: Duration,
    },
    /// The offset for a time.
    Offset(Offset),
    /// Whether there was such a reader.
    Forgotten(bool),
    /// Every reader, by journal.
    Readers(Vec<ReaderInfo>),
    /// By group, then partition.
    GroupLags(Vec<GroupLag>),
    /// What the log takes up.
    Usage(Usage),
    /// The request failed.
    Error(Error),
}
