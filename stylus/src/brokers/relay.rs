//! Tells another broker how far the shard has read, so that it shows the lag and spares the records.
//!
//! A broker takes positions only with a journal entry. So the shard has a journal there too,
//! `NODE.PIPELINE.remote`, which gets a copy of the newest entry now and then. Recovery never reads it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use stylus_client::protocol::{Append, Commit, Guard, PartitionId, Position, Reader, Report, StreamConfig, Upload};
use stylus_client::{Error, Timestamp};
use tokio::sync::watch;
use tokio::time::sleep;

use super::RETRY;
use super::copy::StreamCopy;
use crate::log::Log;
use crate::node::Node;

/// Each telling costs the other broker an fsync.
const TELL_EVERY: Duration = Duration::from_millis(250);

/// The newest of all that the home broker has accepted from the shard, in the shard's partition numbers.
#[derive(Clone, Default)]
pub(super) struct News {
    pub(super) edition: u64,
    pub(super) reader: Option<Reader>,
    /// The batch of a journal entry, and the positions after its step.
    pub(super) step: Option<(Bytes, Vec<Position>)>,
    pub(super) checkpointed: Option<Timestamp>,
    pub(super) upload: Option<Upload>,
}

pub(super) struct Relay {
    address: String,
    pub(super) log: Arc<dyn Log>,
    journals: StreamConfig,
    /// Those on this broker.
    pub(super) copies: Vec<Arc<StreamCopy>>,
    /// The last edition that the broker has accepted.
    pub(super) told: watch::Sender<u64>,
}

impl Relay {
    pub(super) fn new(address: &str, log: Arc<dyn Log>, node: &Node) -> Self {
        let journals = node.remote_journal();
        Self { address: address.into(), log, journals, copies: Vec::new(), told: watch::Sender::new(0) }
    }

    pub(super) async fn run(self, mut news: watch::Receiver<News>) {
        let registered = news.wait_for(|news| news.reader.is_some()).await.ok().and_then(|news| news.reader.clone());
        let Some(reader) = registered.map(|reader| self.reader(reader)).filter(|it| !it.reads.is_empty()) else {
            return;
        };
        let mut last_error = None;
        while let Err(error) = self.tell(&reader, &mut news).await {
            if last_error.as_ref() != Some(&error) {
                let is_contested = matches!(error, Error::Fenced { .. });
                let advice = if is_contested { ", and give a spare pipeline a `name` of its own" } else { "" };
                let address = &self.address;
                tracing::warn!("the broker at {address} does not know how far this shard has read: {error}{advice}");
            }
            last_error = Some(error);
            sleep(RETRY).await;
        }
    }

    /// Passes on each edition that there is time for, until the news ends.
    async fn tell(&self, reader: &Reader, news: &mut watch::Receiver<News>) -> Result<(), Error> {
        let journal = &reader.journal;
        self.log.register(reader.clone()).await?;
        if self.log.create_journal(self.journals.clone()).await?.config.partitions < self.journals.partitions {
            self.log.grow(self.journals.clone()).await?;
        }
        let claim = self.log.claim(journal.clone()).await?;
        let (epoch, mut at, mut before) = (claim.epoch, claim.extent.end, News::default());
        loop {
            let now = news.borrow_and_update().clone();
            if let Some((batch, positions)) = now.step.clone().filter(|_| now.step != before.step) {
                let guard = Guard::Journal { journal: journal.clone(), epoch, at, positions: self.own(&positions) };
                self.log.commit(Commit { guard, appends: vec![Append { to: journal.clone(), batch }] }).await?;
                at = at.plus(1);
            }
            if (now.checkpointed, &now.upload) != (before.checkpointed, &before.upload) {
                let upload = now.upload.as_ref().map(|it| Upload { time: it.time, holds: self.own(&it.holds) });
                self.log
                    .report(Report { journal: journal.clone(), epoch, checkpointed: now.checkpointed, upload })
                    .await?;
            }
            self.told.send_replace(now.edition);
            before = now;
            sleep(TELL_EVERY).await;
            if news.changed().await.is_err() {
                return Ok(());
            }
        }
    }

    fn reader(&self, at_home: Reader) -> Reader {
        let reads: Vec<_> = at_home.reads.iter().filter_map(|id| self.own_id(id)).collect();
        let journal = PartitionId::new(&self.journals.name, at_home.journal.partition);
        Reader { journal, needs: reads.clone(), reads, ..at_home }
    }

    fn own_id(&self, id: &PartitionId) -> Option<PartitionId> {
        self.copies.iter().find_map(|copy| copy.own_id(id))
    }

    fn own(&self, positions: &[Position]) -> Vec<Position> {
        positions.iter().filter_map(|it| Some(Position { of: self.own_id(&it.of)?, offset: it.offset })).collect()
    }
}
