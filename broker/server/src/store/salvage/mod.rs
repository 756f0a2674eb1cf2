//! Checking every record of a log that no broker has open, and making a damaged log usable again.
//!
//! Salvage renumbers nothing. Offsets that cannot be read become a *hole* in the catalog, and a fetch there fails
//! with [`Lost`](stylus_client::Error::Lost), so only those who need them are affected. It writes in this order:
//!
//! 1. A copy of each damaged file, as `NAME.N.damaged`.
//! 2. The readable pieces after a hole, as segments of their own, the last first.
//! 3. A new write-ahead log. This is the moment of commit; until then the old log is as damaged as it was.
//! 4. Each damaged segment is cut at its first hole.
//!
//! If the write-ahead log is itself damaged, nothing vouches for where the partitions ended. So the log gets a new id,
//! and each journal ends in a hole, which keeps its owner from going on as if no step could be missing.

mod remains;
mod scan;
mod survey;

use std::ops::Range;
use std::sync::Arc;

use stylus_client::protocol::{PartitionId, StreamConfig};
use stylus_client::{LogId, Offset};

use self::survey::Survey;
use crate::Error;
use crate::disk::Disk;

/// What a look at every record found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    /// The segments looked at.
    pub segments: u64,
    /// The records that can be read.
    pub records: u64,
    /// Their size.
    pub bytes: u64,
    /// Empty if the log is sound.
    pub damage: Vec<Damage>,
    /// Whether the write-ahead log is among the damage, so that the ends of partitions are in doubt.
    pub lacks_catalog: bool,
    /// What earlier salvages gave up.
    pub holes: Vec<Loss>,
    /// Segments that are no part of the log. They are never touched.
    pub strangers: Vec<String>,
    /// The copies that salvage made of damaged files.
    pub copies: Vec<String>,
}

/// One damaged place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    /// The file's path.
    pub file: String,
    /// The byte at which the damaged batch or entry begins.
    pub position: u64,
    /// What is wrong there.
    pub fault: String,
    /// None if no record is lost there, as in the write-ahead log.
    pub loss: Option<Loss>,
}

/// Records that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// Their partition.
    pub of: PartitionId,
    /// Their offsets. The end is [`UNKNOWN_END`] if nothing tells how many there were.
    pub offsets: Range<Offset>,
}

/// The end of a [`Loss`] at the tail of a partition, in a log without its catalog.
pub const UNKNOWN_END: Offset = Offset(u64::MAX);

/// What salvage needs if it must do without the catalog.
#[derive(Clone, Copy)]
pub struct Salvage {
    /// The id that the log then gets.
    pub new_log: LogId,
    /// Whether a stream's partitions are the journals of shards.
    pub is_journal: fn(&StreamConfig) -> bool,
}

/// Reads the whole log, and changes nothing. What a start would repair by itself is not damage.
pub fn verify(disk: Arc<dyn Disk>) -> Result<Findings, Error> {
    Survey::run(disk, None)
}

/// Does the same, and then gives up what is damaged. It can be killed at any point, and run again.
pub fn salvage(disk: Arc<dyn Disk>, salvage: Salvage) -> Result<Findings, Error> {
    Survey::run(disk, Some(salvage))
}
