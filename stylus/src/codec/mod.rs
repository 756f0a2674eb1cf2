//! Between records in the log and columns in memory.

pub mod columnar;
pub mod dates;
pub(crate) mod decode;
pub(crate) mod encode;
mod field;
pub mod lenient;
mod minute;
mod scan;
mod shape;
pub mod timestamp;
pub mod untimed;

/// On a record whose time is behind its source's watermark, followed by the column's name. The value
/// is that watermark: microseconds, eight bytes, big-endian.
pub(crate) const WATERMARK_HEADER: &str = "stylus.watermark.";
/// On a record whose time is too far ahead of its first append. It has no value.
pub(crate) const AHEAD_HEADER: &str = "stylus.ahead";
