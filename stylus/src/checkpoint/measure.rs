//! The size and hash of bytes as they pass.

use std::io::{self, BufReader, Read, Write};

use xxhash_rust::xxh3::Xxh3;

const BUFFER_BYTES: usize = 128 << 10;

/// Measures what is written through it.
pub(super) struct Measure<W> {
    pub(super) out: W,
    hasher: Box<Xxh3>,
    bytes: u64,
}

impl<W: Write> Measure<W> {
    pub(super) fn new(out: W) -> Self {
        Self { out, hasher: Box::default(), bytes: 0 }
    }

    /// Writes all of `from`.
    pub(super) fn copy(mut self, from: impl Read) -> io::Result<Self> {
        io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, from), &mut self).map(|_| self)
    }

    /// The size and the hash so far.
    pub(super) fn sum(&self) -> (u64, u128) {
        (self.bytes, self.hasher.digest128())
    }
}

impl<W: Write> Write for Measure<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.out.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        self.bytes += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
