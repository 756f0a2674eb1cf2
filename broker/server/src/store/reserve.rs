//! Space set aside for a full disk. Retention frees space only after writing a tombstone, so it needs some first.
//!
//! Records never get this space: while any of it is spent, they wait until it has been taken back.

use super::files::Files;
use crate::Error;

const NAME: &str = "reserve";
/// Given up a little at a time, since other programs can take whatever is free.
const SLICE_BYTES: u64 = 64 << 10;

pub struct Reserve {
    bytes: u64,
    is_whole: bool,
}

impl Reserve {
    pub fn new(bytes: u64) -> Self {
        Self { bytes, is_whole: bytes == 0 }
    }

    /// Takes as much of what is missing as the disk has. Fails with [`Error::Full`] unless that is all of it.
    pub fn fill(&mut self, files: &Files) -> Result<(), Error> {
        if !self.is_whole {
            let file = files.open(NAME)?.map_or_else(|| files.create(NAME), Ok)?;
            let slice = vec![0; SLICE_BYTES as usize];
            for position in (file.size()?..self.bytes).step_by(slice.len()) {
                file.write(position, &[&slice])?;
            }
            self.is_whole = true;
        }
        Ok(())
    }

    /// Frees a slice. False if none is left.
    pub fn spend(&mut self, files: &Files) -> Result<bool, Error> {
        let Some(file) = files.open(NAME)? else { return Ok(false) };
        let size = file.size()?;
        self.is_whole = self.bytes == 0;
        file.truncate(size.saturating_sub(SLICE_BYTES))?;
        Ok(size > 0)
    }
}
