//! The bounds on the broker's own resources. Those that clients must know are in `stylus_client::limits`.

use std::time::Duration;

use stylus_client::frame::Pace;
use stylus_client::limits::{COMMIT_BYTES, HEADER_BYTES};

/// The producers whose sequence is remembered. The one that has been quiet longest makes room.
pub const PRODUCERS: usize = 10_000;
/// The pairs of a sender and a partition whose last batches are remembered. The quietest tenth makes room.
pub const SENDERS: usize = 50_000;
/// The batches remembered for each: as many as a sender may have in flight.
pub const SENDER_BATCHES: usize = 5;
/// The consumer groups that have bookmarks.
pub const CONSUMER_GROUPS: usize = 10_000;
/// The size of all their bookmarks.
pub const BOOKMARK_BYTES: usize = 16 << 20;
/// What a bookmark or a consumer group costs beyond its texts.
pub const BOOKMARK_OVERHEAD_BYTES: usize = 64;
/// A consumer group that has committed nothing for this long may lose its bookmarks, if another needs the room.
pub const CONSUMER_GROUP_GRACE: Duration = Duration::from_secs(7 * 86_400);
/// Outside clients can add no stream once there are this many.
pub const STREAMS: usize = 10_000;
/// Nor any partition once all streams together have this many.
pub const ALL_PARTITIONS: usize = 50_000;
/// The figures in one pulse. The newest of each reader stays in memory.
pub const PULSE_BYTES: usize = 2 << 10;
/// The most writes in a group.
pub const GROUP_WRITES: usize = 1024;
/// A group takes no more writes once it is this large.
pub const GROUP_BYTES: usize = 16 << 20;
/// The most batch bytes that one group copies to the write-ahead log.
pub const GROUP_COPY_BYTES: u64 = 8 << 20;
/// The most groups in the write-ahead log. Replaying tiny ones costs by their number, not their size.
pub const WAL_GROUPS: usize = 4096;
/// A segment that takes small runs is sent to the disk each time it has grown by this much. Writes wait while the
/// write-ahead log is replaced, and this leaves little to sync then.
pub const WRITE_BEHIND_BYTES: u64 = 256 << 10;
/// Retention never makes segments smaller than this.
pub const LEAST_SEGMENT_BYTES: u64 = 4 << 10;
/// The largest segment or write-ahead log. Each is read whole, by a salvage or a start.
pub const FILE_BYTES: u64 = 1 << 30;
/// A segment is closed at this size whatever the options say, which leaves room for its last group.
pub const MOST_SEGMENT_BYTES: u64 = FILE_BYTES / 2;

/// The segments that stay open.
pub const OPEN_FILES: usize = 128;
/// The segments whose index stays in memory.
pub const INDEXES: usize = 8192;
/// A fetch of no more than this, all of it appended within [`FRESH`], is answered without a thread of its own.
pub const FRESH_BYTES: u64 = 64 << 10;
/// What was written this recently is still in the page cache.
pub const FRESH: Duration = Duration::from_secs(1);
/// The bytes of fetch buffers kept for reuse.
pub const SPARE_BUFFER_BYTES: usize = 12 << 20;

/// Requests up to this size have a budget of their own, so that they never wait behind a large one.
pub const SMALL_REQUEST_BYTES: usize = 16 << 10;
/// The memory for all unanswered small requests.
pub const SMALL_REQUESTS_BUDGET_BYTES: usize = 128 << 20;
/// The memory for all other unanswered requests: room for the largest.
pub const LARGE_REQUESTS_BUDGET_BYTES: usize = COMMIT_BYTES + HEADER_BYTES + REQUEST_OVERHEAD_BYTES;
/// What a request costs beyond its frame.
pub const REQUEST_OVERHEAD_BYTES: usize = 1 << 10;
/// The answers to reads in memory for one connection: one on its way out, and the next.
pub const READS_PER_CONNECTION: usize = 2;
/// The answers to reads in memory for all connections.
pub const READS: usize = 128;
/// A peer that stops in the middle of a frame, in either direction, is dropped after this long.
pub const STALL: Duration = Duration::from_secs(30);
/// So is one that only trickles, as its frame holds memory meanwhile.
pub const PACE: Pace = Pace { stall: STALL, least_bytes_per_second: 4 << 10 };
/// A connection that has asked for nothing in this long, and awaits no answer, is closed. Its client dials again.
pub const IDLE: Duration = Duration::from_secs(600);
