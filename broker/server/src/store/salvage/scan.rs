//! Which parts of a segment can be read. Pure.

use std::ops::Range;

use stylus_client::{Offset, Timestamp};

use crate::store::catalog::Segment;
use crate::store::head::Head;

/// Intact batches with consecutive offsets.
pub struct Piece {
    pub position: usize,
    pub segment: Segment,
}

/// Bytes that are not the batch that belongs there.
pub struct Gap {
    pub position: usize,
    pub fault: &'static str,
    /// From the end of the piece before it to the start of the next, or to the end of the segment.
    pub offsets: Range<Offset>,
}

#[derive(Default)]
pub struct Scan {
    pub pieces: Vec<Piece>,
    pub gaps: Vec<Gap>,
}

/// Finds the batches within `offsets`. After a damaged header it tries each byte for the next intact one.
pub fn scan(bytes: &[u8], offsets: Range<Offset>) -> Scan {
    let mut scan = Scan::default();
    let (mut position, mut next, mut newest) = (0, offsets.start, Timestamp::MIN);
    let mut gap: Option<Gap> = None;
    while position < bytes.len() && next < offsets.end {
        let rest = &bytes[position..];
        let found = Head::read(rest).and_then(|head| {
            // The bytes that were passed over held at least one record.
            let follows = if gap.is_some() { head.offset > next } else { head.offset == next };
            let fits = head.offset < head.end() && head.end() <= offsets.end && head.appended >= newest;
            if follows && fits { Ok(head) } else { Err("a batch does not belong in this place") }
        });
        match found.and_then(|head| head.verify(rest).map(|()| head)) {
            Ok(head) => {
                scan.gaps.extend(gap.take().map(|gap| Gap { offsets: next..head.offset, ..gap }));
                scan.add(position, &head);
                (position, next, newest) = (position + head.bytes, head.end(), head.appended);
            }
            Err(fault) => {
                gap.get_or_insert(Gap { position, fault, offsets: next..offsets.end });
                position += found.map_or(1, |head| head.bytes);
            }
        }
    }
    let short = Gap { position, fault: "the file ends there", offsets: next..offsets.end };
    scan.gaps.extend(gap.or((next < offsets.end).then_some(short)));
    scan
}

impl Scan {
    fn add(&mut self, position: usize, head: &Head) {
        let (end, bytes, newest) = (head.end(), head.bytes as u64, head.appended);
        match self.pieces.last_mut() {
            Some(Piece { segment, .. }) if segment.end == head.offset => {
                *segment = Segment {
                    end,
                    bytes: segment.bytes + bytes,
                    newest,
                    latest: segment.latest.max(head.latest),
                    ..*segment
                };
            }
            _ => {
                let segment = Segment { start: head.offset, end, bytes, oldest: newest, newest, latest: head.latest };
                self.pieces.push(Piece { position, segment });
            }
        }
    }
}
