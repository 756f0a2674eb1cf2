//! The limits on HTTP. Those on a record are in `stylus_formats::limits`.

use std::time::Duration;

/// Open connections.
pub(super) const CONNECTIONS: usize = 512;
/// Connections beyond those that are being told so. Any more are closed without a word.
pub(super) const REFUSALS: usize = 64;
/// A request's line and headers. The cursor of a stream with the most partitions fits.
pub(super) const HEAD_BYTES: usize = 96 << 10;
/// A client that is idle, or that stops sending or reading, is dropped after this long.
pub(super) const STALL: Duration = Duration::from_secs(10);
/// What a body must average after that long.
pub(super) const LEAST_BYTES_PER_SECOND: u64 = 4 << 10;

/// A body as it is sent.
pub(super) const BODY_BYTES: usize = 32 << 20;
/// A body once it is decompressed, and also as JSON.
pub(super) const UNPACKED_BYTES: usize = 64 << 20;
/// The bodies and records of all unanswered writes.
pub(super) const BUDGET_BYTES: usize = 256 << 20;
/// This much of each write is outside the budget, so that large ones cannot keep out small ones.
pub(super) const SMALL_BYTES: usize = 64 << 10;
/// Writes that have arrived and are not yet durable.
pub(super) const WRITES: usize = 256;
/// Bodies that are being turned into records.
pub(super) const CONVERSIONS: usize = 4;
/// How long a request waits for the log.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
/// A commit takes no more writes once it is this large.
pub(super) const GROUP_BYTES: usize = 8 << 20;
/// An idempotency key.
pub(super) const KEY_BYTES: usize = 255;
/// The newest keys that are remembered, for each stream.
pub(super) const KEYS: usize = 100_000;
/// How long the log keeps them.
pub(super) const KEY_RETENTION: Duration = Duration::from_secs(86_400);
/// The warnings in one answer.
pub(super) const WARNINGS: usize = 20;

/// Reads that are under way, followers among them.
pub(super) const READS: usize = 64;
/// The records of a page, by default.
pub(super) const PAGE_RECORDS: u64 = 1_000;
/// A page takes no more fetches once it is this large.
pub(super) const PAGE_BYTES: usize = 2 << 20;
/// How long a page may wait for a record.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(60);
