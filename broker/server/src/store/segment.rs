//! Reading a segment: stored batches end to end, each of which begins with the version of its format.

use bytes::Bytes;
use stylus_client::Offset;
use stylus_client::batch::stored::HEAD_BYTES;

use super::buffers::Buffers;
use super::catalog::Segment;
use super::files::Handle;
use super::head::Head;
use super::index::Boundary;
use crate::Error;

/// Past a batch this large, reading just the next head is cheaper than reading ahead.
const LARGE_BATCH_BYTES: usize = 8 << 10;
const READ_AHEAD_BYTES: usize = 64 << 10;

/// A place in a segment that moves forward, batch by batch.
pub struct Cursor {
    pub at: Boundary,
    /// Those that it has passed.
    pub landmarks: Vec<Boundary>,
    file: Handle,
    /// The durable size. The writer may be at work beyond it.
    limit: u64,
    /// The offset that follows those bytes.
    end: Offset,
    window: Vec<u8>,
    window_at: u64,
}

impl Cursor {
    pub fn new(file: Handle, at: Boundary, segment: &Segment) -> Self {
        let (limit, end) = (segment.bytes, segment.end);
        Self { at, landmarks: Vec::new(), file, limit, end, window: Vec::new(), window_at: 0 }
    }

    /// Moves to the first batch that `is_wanted`, which the catalog says there is, and returns its head.
    pub fn seek(&mut self, is_wanted: impl Fn(&Head) -> bool) -> Result<Head, Error> {
        let mut ahead = HEAD_BYTES;
        loop {
            let head = self.peek(self.at, ahead)?;
            if is_wanted(&head) {
                return Ok(head);
            }
            ahead = if head.bytes < LARGE_BATCH_BYTES { READ_AHEAD_BYTES } else { HEAD_BYTES };
            self.pass(&head);
        }
    }

    /// Reads and verifies at least one batch, and as many more as fit in `max_bytes`.
    /// It stops before a damaged batch, which the next read then reports.
    pub fn read(&mut self, max_bytes: usize, buffers: &Buffers) -> Result<Bytes, Error> {
        let mut buffer = buffers.take(self.measure(max_bytes)?);
        let filled = self.file.read(self.at.position, buffer.as_mut())?;
        let mut good = 0;
        loop {
            let rest = &buffer.as_ref()[good..filled];
            match self.check(self.at, rest).and_then(|head| head.verify(rest).map(|()| head)) {
                Ok(head) => {
                    good += head.bytes;
                    self.pass(&head);
                }
                Err(fault) if good == 0 => return Err(self.damaged(self.at, fault)),
                Err(_) => return Ok(buffer.freeze(good)),
            }
        }
    }

    /// How much to read. Large batches are measured first, so that no part of one is read only to be dropped.
    fn measure(&mut self, max_bytes: usize) -> Result<usize, Error> {
        let left = self.limit.saturating_sub(self.at.position);
        if left <= max_bytes as u64 {
            return Ok(left as usize);
        }
        let mut head = self.peek(self.at, HEAD_BYTES)?;
        let (mut at, mut bytes) = (self.at, head.bytes);
        while head.bytes >= LARGE_BATCH_BYTES {
            at = at.after(&head);
            match self.peek(at, HEAD_BYTES) {
                Ok(next) if bytes + next.bytes <= max_bytes => head = next,
                _ => return Ok(bytes),
            }
            bytes += head.bytes;
        }
        Ok(bytes.max(max_bytes))
    }

    /// The head at `at`. If that takes a read, it is of `ahead` bytes.
    fn peek(&mut self, at: Boundary, ahead: usize) -> Result<Head, Error> {
        let window_end = self.window_at + self.window.len() as u64;
        if at.position < self.window_at || at.position + HEAD_BYTES as u64 > window_end {
            self.window.resize(self.limit.saturating_sub(at.position).min(ahead as u64) as usize, 0);
            let filled = self.file.read(at.position, &mut self.window)?;
            self.window.truncate(filled);
            self.window_at = at.position;
        }
        let bytes = &self.window[(at.position - self.window_at) as usize..];
        self.check(at, bytes).map_err(|fault| self.damaged(at, fault))
    }

    fn check(&self, at: Boundary, bytes: &[u8]) -> Result<Head, &'static str> {
        let head = Head::read(bytes)?;
        let fits = head.offset < head.end() && head.end() <= self.end;
        if head.offset != at.offset || !fits || at.after(&head).position > self.limit {
            return Err("a batch does not belong in this place");
        }
        Ok(head)
    }

    fn pass(&mut self, head: &Head) {
        let next = self.at.after(head);
        if next.is_landmark_after(self.at) {
            self.landmarks.push(next);
        }
        self.at = next;
    }

    fn damaged(&self, at: Boundary, fault: &str) -> Error {
        self.file.damaged(at.position, format!("at offset {}, {fault}", at.offset))
    }
}
