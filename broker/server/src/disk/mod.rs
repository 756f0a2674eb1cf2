//! The disk, as a seam: one flat folder of files.
//!
//! Nothing is durable until it is synced: a file's bytes by [`File::sync`], and its name by [`Disk::sync`]. Until
//! then a power cut may keep any part of a change. It leaves alone the bytes that were not being written.

mod folder;
mod memory;

use std::io;
use std::sync::Arc;

pub use folder::{Folder, space_at};
pub use memory::Memory;
use stylus_client::vitals::Space;

/// A folder that one broker has to itself.
pub trait Disk: Send + Sync + 'static {
    /// Opens a file that exists.
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;
    /// Makes a file, or empties the one that has the name.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;
    /// Gives a file another name in one step, replacing any file that had it.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Deletes a file. Those who have it open can still read it.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// The names of all files, in any order.
    fn list(&self) -> io::Result<Vec<String>>;
    /// Makes every creation, renaming and deletion so far durable.
    fn sync(&self) -> io::Result<()>;
    /// Where a person would look for the file.
    fn path(&self, name: &str) -> String;
    /// The room on its file system, if that is known.
    fn space(&self) -> Option<Space> {
        None
    }
}

/// An open file, with one writer and any number of readers.
pub trait File: Send + Sync {
    /// Its size in bytes.
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer`, or as much of it as the file has, and returns the number of bytes read.
    fn read(&self, position: u64, buffer: &mut [u8]) -> io::Result<usize>;
    /// Writes all of `parts`, end to end.
    fn write(&self, position: u64, parts: &[&[u8]]) -> io::Result<()>;
    /// Cuts the file to `size` bytes.
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Sets the disk to work on its bytes, without waiting. It promises nothing, but shortens the next sync.
    fn start_sync(&self) {}
    /// Makes its bytes durable. After a failure they may be lost even if another call succeeds.
    fn sync(&self) -> io::Result<()>;
}
