//! Frames, the unit of the native protocol in both directions.
//!
//! ```text
//!  0 version, 1          u8
//!  1 "STY"
//!  4 size of the header  u32
//!  8 size of the body    u32
//! 12 id of the request   u64
//! 20 the header, in MessagePack; then the body, raw batches
//! ```
//!
//! Numbers are big-endian. Every function here takes a `stall`: how long the peer may go without moving a byte.
//! Some also take a whole [`Pace`].

use std::io::{self, ErrorKind, IoSlice};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::Instant;

use crate::limits::{COMMIT_BYTES, HEADER_BYTES};

const VERSION: u8 = 1;
const MAGIC: &[u8; 3] = b"STY";
const PREFIX_BYTES: usize = 20;
/// Deeper than any message, and shallow enough that skipping an unknown field cannot exhaust the stack.
const NESTING: usize = 32;

/// How slow a peer may be over one frame.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// How long it may go without moving a byte.
    pub stall: Duration,
    /// What it must average after that long; 0 for no limit.
    pub least_bytes_per_second: u64,
}

impl From<Duration> for Pace {
    fn from(stall: Duration) -> Self {
        Self { stall, least_bytes_per_second: 0 }
    }
}

impl Pace {
    fn check(self, began: Instant, moved: usize) -> io::Result<()> {
        if (moved as u64)
            < began.elapsed().saturating_sub(self.stall).as_secs().saturating_mul(self.least_bytes_per_second)
        {
            return Err(io::Error::new(ErrorKind::TimedOut, "the peer is too slow"));
        }
        Ok(())
    }
}

/// A frame ready to send. Cloning it copies no bytes.
#[derive(Clone, Debug)]
pub struct Frame {
    head: Bytes,
    body: Vec<Bytes>,
}

impl Frame {
    /// Encodes `header`, and keeps the parts of the body where they are. Fails if either is over its limit.
    pub fn new(id: u64, header: &impl Serialize, body: Vec<Bytes>) -> io::Result<Self> {
        let mut head = Vec::with_capacity(256);
        head.resize(PREFIX_BYTES, 0);
        rmp_serde::encode::write_named(&mut head, header).map_err(invalid)?;
        let prefix = Prefix::new(id, head.len() - PREFIX_BYTES, body.iter().map(Bytes::len).sum())?;
        let mut out = head.as_mut_slice();
        out.put_u8(VERSION);
        out.put_slice(MAGIC);
        out.put_u32(prefix.header_bytes as u32);
        out.put_u32(prefix.body_bytes as u32);
        out.put_u64(id);
        Ok(Self { head: head.into(), body })
    }

    /// All that comes before the body.
    pub fn head(&self) -> &[u8] {
        &self.head
    }
}

/// The start of a frame, which lets the receiver make room before it reads the rest.
#[derive(Clone, Copy, Debug)]
pub struct Prefix {
    /// Chosen by the client, and repeated in the answer.
    pub id: u64,
    header_bytes: usize,
    body_bytes: usize,
}

impl Prefix {
    fn new(id: u64, header_bytes: usize, body_bytes: usize) -> io::Result<Self> {
        for (what, bytes, limit) in [("header", header_bytes, HEADER_BYTES), ("batches", body_bytes, COMMIT_BYTES)] {
            if bytes > limit {
                return Err(invalid(format!("{bytes} bytes of {what} in one message is over the limit of {limit}")));
            }
        }
        Ok(Self { id, header_bytes, body_bytes })
    }

    /// Waits for the next frame. Fails with [`ErrorKind::InvalidData`] on anything but a frame within the limits.
    pub async fn read(from: &mut (impl AsyncRead + Unpin), stall: Duration) -> io::Result<Self> {
        let mut prefix = [0; PREFIX_BYTES];
        within(stall, from.read_exact(&mut prefix)).await?;
        let version = prefix[0];
        let mut rest = prefix[1..].strip_prefix(MAGIC).ok_or_else(|| invalid("the peer speaks another protocol"))?;
        if version != VERSION {
            return Err(invalid(format!(
                "version {version} of the protocol met version {VERSION}; use one release of Stylus on both sides"
            )));
        }
        let (header_bytes, body_bytes) = (rest.get_u32(), rest.get_u32());
        Self::new(rest.get_u64(), header_bytes as usize, body_bytes as usize)
    }

    /// The size of the rest of the frame.
    pub fn bytes(&self) -> usize {
        self.header_bytes + self.body_bytes
    }

    /// Reads the header and the body, into one allocation that is never cleared or copied.
    pub async fn read_rest(
        &self,
        from: &mut (impl AsyncRead + Unpin),
        pace: impl Into<Pace>,
    ) -> io::Result<(Bytes, Bytes)> {
        let (pace, began) = (pace.into(), Instant::now());
        let mut buffer = Vec::with_capacity(self.bytes());
        let mut from = from.take(self.bytes() as u64);
        while buffer.len() < self.bytes() {
            pace.check(began, buffer.len())?;
            if within(pace.stall, from.read_buf(&mut buffer)).await? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        let mut body = Bytes::from(buffer);
        Ok((body.split_to(self.header_bytes), body))
    }
}

/// Decodes a header.
pub fn decode<T: DeserializeOwned>(header: &[u8]) -> io::Result<T> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(header);
    decoder.set_max_depth(NESTING);
    T::deserialize(&mut decoder).map_err(invalid)
}

/// Sends frames, in one system call if the socket has room.
pub async fn write<'a>(
    to: &mut (impl AsyncWrite + Unpin),
    frames: impl IntoIterator<Item = &'a Frame>,
    pace: impl Into<Pace>,
) -> io::Result<()> {
    let (pace, began, mut moved) = (pace.into(), Instant::now(), 0);
    let mut slices = Vec::new();
    for frame in frames {
        slices.push(IoSlice::new(&frame.head));
        slices.extend(frame.body.iter().filter(|part| !part.is_empty()).map(|part| IoSlice::new(part)));
    }
    let mut left = slices.as_mut_slice();
    while !left.is_empty() {
        pace.check(began, moved)?;
        let written = within(pace.stall, to.write_vectored(left)).await?;
        if written == 0 {
            return Err(ErrorKind::WriteZero.into());
        }
        IoSlice::advance_slices(&mut left, written);
        moved += written;
    }
    within(pace.stall, to.flush()).await
}

async fn within<T>(stall: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let silent = |_| io::Error::new(ErrorKind::TimedOut, format!("the peer was silent for {stall:?}"));
    tokio::time::timeout(stall, work).await.map_err(silent)?
}

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.to_string())
}
