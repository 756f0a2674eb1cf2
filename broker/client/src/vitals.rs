//! What is said only for monitoring. No result depends on it, and the built-in broker stores none of it.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Epoch;
use crate::protocol::{PartitionId, Retention};

/// A sign of life from a reader's process. Without it, an idle shard could not be told from a dead one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pulse {
    /// The reader.
    pub journal: PartitionId,
    /// 0 until the process has recovered.
    pub epoch: Epoch,
    /// What the process has measured. The broker does not look inside.
    pub figures: Bytes,
}

/// A reader's newest [`Pulse`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heard {
    /// The time since it came.
    pub age: Duration,
    /// As sent.
    pub figures: Bytes,
}

/// What a reader keeps retention from deleting in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    /// The partition.
    pub of: PartitionId,
    /// The time since the first record that it needs was appended; zero if it needs none.
    pub age: Duration,
    /// The size of the segments from that record's on.
    pub bytes: u64,
    /// The stream's.
    pub retention: Retention,
}

/// The room on a file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Space {
    /// By all its files.
    pub used_bytes: u64,
    /// To a user who is not root.
    pub available_bytes: u64,
}

/// What a log takes up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// In order of name.
    pub streams: Vec<StreamUsage>,
    /// Of the file system that holds it.
    pub disk: Option<Space>,
}

/// One stream, over all its partitions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamUsage {
    /// Its name.
    pub name: String,
    /// All that were ever appended.
    pub records: u64,
    /// What is still on disk.
    pub bytes: u64,
}

impl Hold {
    /// The share of the retention that the first record has used, up to 1. From there on, only the reader keeps it.
    pub fn used(&self) -> f64 {
        let by_age = self.retention.age.map(|age| self.age.as_secs_f64() / age.as_secs_f64().max(1e-6));
        let by_size = [self.retention.bytes, self.retention.cap_bytes].map(|limit| self.share_of(limit));
        by_size.into_iter().chain([by_age]).flatten().fold(0.0, f64::max).min(1.0)
    }

    /// The same for the hard cap, if there is one. At 1 the record may be gone.
    pub fn cap_used(&self) -> Option<f64> {
        self.share_of(self.retention.cap_bytes)
    }

    fn share_of(&self, limit: Option<u64>) -> Option<f64> {
        limit.map(|limit| (self.bytes as f64 / limit.max(1) as f64).min(1.0))
    }
}
