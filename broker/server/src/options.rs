//! What can be tuned.

use std::time::Duration;

use stylus_client::LogId;

use crate::Blocking;

/// A broker's settings. Any of them may change from one start to the next.
#[derive(Clone, Debug)]
pub struct Options {
    /// A partition starts a new segment once its last is this large.
    pub segment_bytes: u64,
    /// The write-ahead log is replaced once it has grown by this much, which bounds the work of a restart.
    pub wal_bytes: u64,
    /// When a group brings this much for one partition, it is written once, to the segment, at the cost of an fsync.
    pub direct_bytes: u64,
    /// Space kept in a file, so that retention can work on a full disk. None by default, as it suits only a real one.
    pub reserve_bytes: u64,
    /// How often retention is applied.
    pub retention_interval: Duration,
    /// Where the disk is read and written.
    pub blocking: Blocking,
    /// The most connections. A client has up to two.
    pub connections: usize,
    /// The id for a log that does not exist yet; `None` draws one at random.
    pub log_id: Option<LogId>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            segment_bytes: 64 << 20,
            wal_bytes: 8 << 20,
            direct_bytes: 256 << 10,
            reserve_bytes: 0,
            retention_interval: Duration::from_secs(10),
            blocking: Blocking::Threads,
            // With the open segments, this stays under the usual limit of 1,024 file descriptors.
            connections: 800,
            log_id: None,
        }
    }
}
