//! The limits that the broker and its clients agree on.

/// The largest record value that a producer or a node writes to a data stream.
pub const RECORD_BYTES: usize = 8 << 20;
/// Writers close a batch once it is this large. Readers take whole batches, so it sets their grain.
pub const BATCH_TARGET_BYTES: usize = 256 << 10;
/// The records of a gathered batch never lie on both sides of a multiple of this.
pub const GATHERED_OFFSETS: u64 = 4096;
/// The largest batch. It fits a reject that quotes a largest record with every byte escaped.
pub const BATCH_BYTES: usize = 64 << 20;
/// The most batch bytes in one commit.
pub const COMMIT_BYTES: usize = 256 << 20;
/// The most partitions in one stream.
pub const PARTITIONS: u32 = 4096;
/// The longest stream name.
pub const NAME_BYTES: usize = 200;
/// The longest token.
pub const TOKEN_BYTES: usize = 256;
/// The most bytes that a fetch returns, unless its first batch is larger.
pub const FETCH_BYTES: usize = 8 << 20;
/// The largest MessagePack header of a frame.
pub const HEADER_BYTES: usize = 16 << 20;
/// The most unanswered requests on one connection, long polls included.
pub const REQUESTS: usize = 16_384;
