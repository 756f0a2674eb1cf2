//! Buffers for fetches. Reusing them saves clearing megabytes, and faulting them in, on every read.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::limits::SPARE_BUFFER_BYTES;

/// Below this the allocator does as well.
const LEAST_REUSED_BYTES: usize = 64 << 10;

/// The spare buffers, longest unused first.
#[derive(Clone, Default)]
pub struct Buffers(Arc<Mutex<Vec<Vec<u8>>>>);

/// Returns to the spares when dropped.
pub struct Buffer {
    bytes: Vec<u8>,
    length: usize,
    home: Option<Buffers>,
}

impl Buffers {
    /// A buffer of `length` bytes with any content. It takes less than twice that much memory.
    pub fn take(&self, length: usize) -> Buffer {
        let size = length.next_power_of_two();
        if !(LEAST_REUSED_BYTES..=SPARE_BUFFER_BYTES).contains(&size) {
            return Buffer { bytes: vec![0; length], length, home: None };
        }
        let spare = {
            let mut spares = self.0.lock();
            spares.iter().rposition(|spare| spare.len() == size).map(|index| spares.remove(index))
        };
        Buffer { bytes: spare.unwrap_or_else(|| vec![0; size]), length, home: Some(self.clone()) }
    }
}

impl Buffer {
    /// Its first `length` bytes, to be sent.
    pub fn freeze(mut self, length: usize) -> Bytes {
        self.length = self.length.min(length);
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.length]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let Some(home) = &self.home else { return };
        let mut spares = home.0.lock();
        spares.push(std::mem::take(&mut self.bytes));
        while spares.iter().map(Vec::len).sum::<usize>() > SPARE_BUFFER_BYTES {
            spares.remove(0);
        }
    }
}
