//! Bytes on their way to a client, in parts, so that records are sent from the buffer that they were read into.

use std::io::{self, ErrorKind, IoSlice};

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncWrite, AsyncWriteExt};

/// The kernel takes longer over a part than it takes to copy fewer bytes than this.
const LEAST_SHARED_BYTES: usize = 2 << 10;

#[derive(Default)]
pub struct Parts {
    closed: Vec<Bytes>,
    /// The copies since the last shared part.
    open: BytesMut,
    bytes: usize,
}

impl Parts {
    pub fn len(&self) -> usize {
        self.bytes
    }

    /// Appends a copy, and returns it to be amended.
    pub fn copy(&mut self, bytes: &[u8]) -> &mut [u8] {
        let start = self.open.len();
        self.open.extend_from_slice(bytes);
        self.bytes += bytes.len();
        &mut self.open[start..]
    }

    pub fn share(&mut self, bytes: Bytes) {
        if bytes.len() < LEAST_SHARED_BYTES {
            self.copy(&bytes);
            return;
        }
        self.bytes += bytes.len();
        self.closed.extend([self.open.split().freeze(), bytes]);
    }

    pub fn append(&mut self, other: Self) {
        other.closed.into_iter().chain([other.open.freeze()]).for_each(|part| self.share(part));
    }

    pub async fn send(&self, to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let parts = self.closed.iter().map(|part| &part[..]).chain([&self.open[..]]);
        let mut slices: Vec<_> = parts.filter(|part| !part.is_empty()).map(IoSlice::new).collect();
        let mut left = slices.as_mut_slice();
        while !left.is_empty() {
            match to.write_vectored(left).await? {
                0 => return Err(ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut left, written),
            }
        }
        to.flush().await
    }
}

impl From<Vec<u8>> for Parts {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes: bytes.len(), closed: vec![bytes.into()], open: BytesMut::new() }
    }
}
