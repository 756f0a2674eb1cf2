//! From stored batches to what a consumer reads.

use bytes::Bytes;
use stylus_client::Offset;
use stylus_client::batch::header::{self, APPEND_TIME, Header, RecordTime};
use stylus_client::batch::stored::{Head, OVERHEAD_BYTES};

use crate::wire::Parts;

/// Batches as a consumer reads them, and the offset after the last.
pub struct Served {
    pub batches: Parts,
    pub end: Option<Offset>,
}

/// Drops the broker's own prefix from each verified batch, and gives one without times the time of its append.
pub fn serve(mut stored: Bytes) -> Served {
    let (mut batches, mut end) = (Parts::default(), None);
    while let Ok(head) = Head::read(&stored)
        && head.bytes <= stored.len()
    {
        let mut batch = stored.split_to(head.bytes).split_off(OVERHEAD_BYTES);
        let header = Header::read(&batch);
        let is_timed = header.latest != RecordTime::UNSET;
        let records = batch.split_off(if is_timed { header::BYTES } else { batch.len() });
        let amended = batches.copy(&batch);
        // An epoch would send consumers to check it with a request that the listener does not offer.
        header::clear_leader(amended);
        if !is_timed {
            let time = header.latest.or(head.appended);
            Header { attributes: header.attributes | APPEND_TIME, first_time: time, latest: time, ..header }
                .seal(amended);
        }
        batches.share(records);
        end = Some(head.end());
    }
    Served { batches, end }
}

/// The first record of a stored batch whose time is `time` or later.
pub fn first_reaching(stored: &[u8], time: RecordTime) -> Option<(Offset, RecordTime)> {
    let head = Head::read(stored).ok()?;
    let batch = stored.get(OVERHEAD_BYTES..head.bytes)?;
    let header = Header::read(batch);
    let mut records = (0..).zip(header.outlines(batch)).filter(|_| header.latest != RecordTime::UNSET);
    let found = records.find(|(_, record)| record.time >= time);
    Some(found.map_or((head.offset, header.latest.or(head.appended)), |(at, it)| (head.offset.plus(at), it.time)))
}
