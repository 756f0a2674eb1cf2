//! A stream's history as Parquet files, in folders by the date and hour of the append.
//!
//! A [`File`] holds a range of offsets of one partition, and its name says all that is needed to choose it. A row has
//! the declared columns, for other tools, and the record as it was appended, from which [`Archive::read`] rebuilds the
//! log's own batches. So a node cannot tell the archive from the log.
//!
//! ```no_run
//! # async fn count(location: &stylus::checkpoint::Location) -> stylus::Result<usize> {
//! let (archive, mut records) = (stylus_archive::Archive::open(location)?, 0);
//! for history in archive.list().await? {
//!     for (_partition, files) in history.partitions() {
//!         let mut reader = archive.read(files.to_vec(), stylus::Offset(0));
//!         while let Some(batches) = reader.next().await? {
//!             records += batches.iter().map(|batch| batch.count()).sum::<usize>();
//!         }
//!     }
//! }
//! # Ok(records) }
//! ```

mod archive;
mod encoder;
mod file;
mod history;
mod layout;
mod log;
mod open;
mod past;
mod rows;
mod sink;

pub use archive::{Archive, Reader};
pub use encoder::Encoder;
pub use file::{File, Generation};
pub use history::History;
pub use layout::{Layout, Own};
pub use log::Archived;
pub use open::OpenFile;
pub use sink::Archiver;
