//! What a follower commits with its records.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};
use stylus::Timestamp;
use stylus::versioned::Format;
use stylus_formats::Prefix;

pub(super) const FORMAT: Format = Format { name: "list of followed files", version: 1 };

#[derive(Serialize, Deserialize)]
pub(super) struct Places {
    /// When following began. Files that were rotated before then are left alone.
    pub(super) since: Timestamp,
    /// Of the stream that the records went to.
    pub(super) stream_number: Option<u32>,
    pub(super) files: Vec<Place>,
}

/// How far one file has been read. Its content identifies it, since names and inodes are used again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Place {
    /// The name that it was written under, relative to the pipeline file's folder if it lies there.
    pub(super) name: String,
    /// The hash of the globs under which it was last wanted.
    pub(super) globs: u64,
    /// The hash of its first record.
    pub(super) head: u64,
    pub(super) prefix: Prefix,
    /// The file as it was last seen.
    pub(super) stamp: Stamp,
    /// All of it was read then, so it need not be opened until it changes.
    pub(super) is_read: bool,
    /// Since when no file has held it.
    pub(super) gone: Option<Timestamp>,
}

/// It changes when a file does. The device is left out, as its number can change when a machine starts.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub(super) inode: u64,
    pub(super) bytes: u64,
    pub(super) modified: Timestamp,
}

impl From<&Metadata> for Stamp {
    fn from(file: &Metadata) -> Self {
        let micros = file.mtime().saturating_mul(1_000_000).saturating_add(file.mtime_nsec() / 1_000);
        Self { inode: file.ino(), bytes: file.len(), modified: Timestamp(micros) }
    }
}
