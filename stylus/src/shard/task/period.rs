//! A backfill's `--from` and `--to`. A record outside them gives no row but still moves the watermark, so those inside
//! are late just when they were live.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::compute::{filter, filter_record_batch};

use crate::codec::decode::Decoded;
use crate::node::{Input, Origin};
use crate::schema::Column;
use crate::{Result, Timestamp};

/// A span of event time.
#[derive(Clone, Debug)]
pub struct Period {
    /// The times.
    pub times: Range<Timestamp>,
    /// The column that holds them in each source, by stream.
    pub columns: BTreeMap<String, Column>,
}

/// How one input is decoded.
#[derive(Clone)]
pub(in crate::shard) struct Decoding {
    pub(in crate::shard) input: Arc<Input>,
    kept: Option<Range<Timestamp>>,
    /// Later times count as this, so that no timer fires after the period.
    latest: Timestamp,
    /// The node does not read the source's time, so that has been put after its columns.
    is_widened: bool,
}

impl Decoding {
    pub(super) fn new(input: &Input, period: Option<&Period>) -> Self {
        let (mut input, mut kept, mut latest, mut is_widened) = (input.clone(), None, Timestamp::MAX, false);
        if let (Origin::Source(rules), Some(period)) = (&input.origin, period)
            && let Some(column) = period.columns.get(&input.stream.name)
        {
            (kept, is_widened) = (Some(period.times.clone()), input.times.is_empty());
            if rules.confidence.is_none() {
                latest = period.times.end.plus(rules.lateness);
            }
            if is_widened {
                input.times.push(column.name.clone());
                input.columns.push(column.clone());
            }
        }
        Self { input: Arc::new(input), kept, latest, is_widened }
    }

    pub(in crate::shard) fn confine(&self, mut decoded: Decoded) -> Result<Decoded> {
        let (Some(kept), Origin::Source(rules)) = (&self.kept, &self.input.origin) else { return Ok(decoded) };
        let mut mask = Vec::with_capacity(decoded.offsets.len());
        for stamp in &mut decoded.stamps {
            if stamp.is_row {
                stamp.is_row = kept.contains(&stamp.event);
                mask.push(stamp.is_row);
            }
            // A time that is not believed must stay so.
            if stamp.event > self.latest && stamp.event <= stamp.appended.plus(rules.max_ahead) {
                stamp.event = self.latest;
            }
        }
        if self.is_widened {
            decoded.columns.remove_column(self.input.columns.len() - 1);
        }
        let mut is_kept = mask.iter();
        decoded.offsets.retain(|_| is_kept.next() == Some(&true));
        let mask = BooleanArray::from(mask);
        decoded.columns = filter_record_batch(&decoded.columns, &mask)?;
        decoded.sieved = decoded.sieved.map(|it| filter(&it, &mask).map(|it| it.as_boolean().clone())).transpose()?;
        Ok(decoded)
    }
}
