//! Drain marks: "the input ends here, for now". Sources hold only data, so a pipeline keeps its
//! marks in a stream of their own, where mark `n` is the record at offset `n - 1`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stylus_client::protocol::{Commit, Fetch, Guard, PartitionId, Retention, StreamConfig};

use crate::log::{self, Log};
use crate::versioned::Format;
use crate::{Offset, Result, journal};

pub(crate) const FORMAT: Format = Format { name: "drain mark", version: 1 };
const LONG_POLL: Duration = Duration::from_secs(20);

/// A pipeline's drains count from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DrainNumber(pub u64);

/// The ends of a pipeline's sources at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Drain {
    pub(crate) ends: BTreeMap<String, Vec<Offset>>,
}

impl DrainNumber {
    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl Drain {
    pub(crate) fn decode(value: &[u8]) -> Result<Self> {
        FORMAT.decode(value)
    }

    /// A source that joined the pipeline later was empty at the time.
    pub(crate) fn end(&self, of: &PartitionId) -> Offset {
        self.ends.get(&of.stream).and_then(|ends| ends.get(of.partition as usize)).copied().unwrap_or_default()
    }
}

/// The stream of drain marks for the pipeline that the broker knows as `pipeline`. It is never
/// trimmed, because a node added later passes every mark in turn.
pub fn stream(pipeline: &str) -> StreamConfig {
    StreamConfig { name: format!("{pipeline}.drains"), partitions: 1, retention: Retention::default(), owned: true }
}

/// Marks the present ends of `sources`. The drain is done once every shard's newest journal entry has
/// [`drained`](journal::Entry::drained) as far as the number returned.
pub async fn mark(log: &dyn Log, drains: &StreamConfig, sources: &[StreamConfig]) -> Result<DrainNumber> {
    let ends = async {
        let mut ends = BTreeMap::new();
        for source in sources {
            let extents = log::ensure(log, source.clone()).await?.partitions;
            ends.insert(source.name.clone(), extents.iter().map(|extent| extent.end).collect());
        }
        Ok(ends)
    };
    mark_at(log, drains, ends).await
}

/// The same, for sources that are not all in `log`. `ends` finds them, by stream. It runs once earlier
/// marks are final, so that no mark lies before the last.
pub async fn mark_at(
    log: &dyn Log,
    drains: &StreamConfig,
    ends: impl Future<Output = Result<BTreeMap<String, Vec<Offset>>>>,
) -> Result<DrainNumber> {
    log.create_journal(drains.clone()).await?;
    let journal = PartitionId::new(&drains.name, 0);
    let claim = log.claim(journal.clone()).await?;
    let drain = Drain { ends: ends.await? };
    let appends = vec![journal::append(&journal, &FORMAT.encode(&drain)?)];
    let guard = Guard::Journal { journal, epoch: claim.epoch, at: claim.extent.end, positions: Vec::new() };
    log.commit(Commit { guard, appends }).await?;
    Ok(DrainNumber(claim.extent.end.0 + 1))
}

/// Waits until there is a drain after `passed`, and gives the newest.
pub async fn after(log: &dyn Log, drains: &StreamConfig, passed: DrainNumber) -> Result<DrainNumber> {
    let marks = PartitionId::new(&drains.name, 0);
    loop {
        let end = log::extent(log, &marks).await?.end;
        if end.0 > passed.0 {
            return Ok(DrainNumber(end.0));
        }
        log.fetch(Fetch { from: marks.clone(), offset: end, max_bytes: 1, wait: LONG_POLL }).await?;
    }
}

/// Waits until the shard with this `journal` has passed a drain of `pipeline`, and all that it wrote can be read. One
/// that a rescale has removed has passed them all.
pub async fn passed(log: &dyn Log, journal: &PartitionId, pipeline: &str, number: DrainNumber) -> Result<()> {
    let results = journal.stream.strip_suffix(".journal").unwrap_or_default();
    loop {
        let extent = log::extent(log, journal).await?;
        let last = log::last_readable(log, journal, extent).await?;
        let last = last.map(|value| journal::Entry::decode(&value)).transpose()?;
        if let Some(last) =
            last.filter(|it| it.pipeline == pipeline && (it.scale.is_retired || it.drained(results) >= number))
        {
            return log::settle(log, journal, last.number.offset()).await;
        }
        log.fetch(Fetch { from: journal.clone(), offset: extent.end, max_bytes: 1, wait: LONG_POLL }).await?;
    }
}
