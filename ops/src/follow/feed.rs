//! A follower's commits, each of records and of the places that they bring the files to.

use std::time::Duration;

use stylus::{Timestamp, log};
use stylus_client::clock::{Clock, SystemClock};
use stylus_client::protocol::Retention;
use stylus_formats::Piece;
use stylus_pipelines::file::Source;
use tokio::runtime::Handle;

use super::place::{FORMAT, Place, Places};
use crate::connect::Link;
use crate::exit::usage;
use crate::transfer::journal::Journal;
use crate::transfer::partition::Partitioner;

const COMMIT_BYTES: usize = 4 << 20;
/// Only the last entry is read, and retention always spares that.
const RETENTION: Retention =
    Retention { age: Some(Duration::from_secs(3_600)), bytes: Some(64 << 20), cap_bytes: None };

pub(super) struct Feed {
    pub(super) since: Timestamp,
    /// All that this follower has pushed.
    pub(super) records: u64,
    log: Link,
    runtime: Handle,
    journal: Journal,
    partitioner: Partitioner,
    stream_number: Option<u32>,
    pushed_bytes: usize,
}

impl Feed {
    /// Fences any earlier follower of this name, and returns the places that it reached.
    pub(super) async fn claim(log: Link, source: &Source, name: Option<&str>) -> anyhow::Result<(Self, Vec<Place>)> {
        let stream = log::ensure(log.as_ref(), source.stored().clone()).await?;
        let name = format!("{}.follows{}", stream.config.name, name.map(|name| format!(".{name}")).unwrap_or_default());
        let mut journal = Journal::claim(&log, name, RETENTION).await?;
        let last = log::last_value(log.as_ref(), &journal.id, journal.found).await.map_err(|error| match error {
            stylus_client::Error::Lost { .. } => usage(format!(
                "it is no longer known which lines were followed: {error}. `stylus follow` with a new --name reads \
                 the files from their start"
            )),
            other => other.into(),
        })?;
        let last = last.map(|entry| FORMAT.decode::<Places>(&entry)).transpose()?;
        let places = match last.filter(|places| !stream.replaces(places.stream_number)) {
            Some(places) => places,
            None => {
                let first = Places { since: SystemClock.now(), stream_number: stream.number, files: Vec::new() };
                log.commit(journal.commit(&FORMAT.encode(&first)?, Vec::new())).await?;
                first
            }
        };
        let feed = Self {
            since: places.since,
            records: 0,
            log,
            runtime: Handle::current(),
            journal,
            partitioner: Partitioner::new(&stream, source.key.clone()),
            stream_number: stream.number,
            pushed_bytes: 0,
        };
        Ok((feed, places.files))
    }

    pub(super) fn push(&mut self, piece: &Piece) {
        piece.records().for_each(|record| self.partitioner.push(record));
        self.records += piece.records().len() as u64;
        self.pushed_bytes += piece.bytes();
    }

    pub(super) fn is_full(&self) -> bool {
        self.pushed_bytes >= COMMIT_BYTES
    }

    /// Blocks until all that was pushed is durable.
    pub(super) fn commit(&mut self, files: Vec<Place>) -> anyhow::Result<()> {
        let entry = FORMAT.encode(&Places { since: self.since, stream_number: self.stream_number, files })?;
        self.pushed_bytes = 0;
        self.runtime.block_on(async {
            self.log.commit(self.journal.commit(&entry, self.partitioner.take())).await?;
            self.partitioner.widen(&self.log).await;
            Ok(())
        })
    }
}
