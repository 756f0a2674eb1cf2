//! The limits on input.

pub use stylus_client::limits::RECORD_BYTES;

/// Lists and maps within each other. Nodes hold JSON to the same.
pub const DEPTH: usize = 200;
/// A format is told, and a header found, within this much of a file's start.
pub const HEAD_BYTES: usize = 256 << 10;
/// A header is among a table's first rows.
pub const HEAD_ROWS: usize = 50;
/// Compressed input may always grow to this.
pub const UNPACKED_BYTES: u64 = 256 << 20;
/// Beyond that, it may grow to this many times its size. Real data seldom passes 50.
pub const UNPACKED_RATIO: u64 = 1000;
/// A page of Parquet, decompressed; also its footer, and its average row.
pub const PARQUET_PAGE_BYTES: u64 = 256 << 20;
/// The records at a file's start whose values are compared with their columns' types.
pub const SURVEYED_RECORDS: u64 = 1000;
