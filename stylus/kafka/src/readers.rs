//! The shards that read the cluster: who they are, how far they have come, and their checkpoints.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use futures::future::try_join_all;
use parking_lot::Mutex;
use stylus::versioned::Format;
use stylus_client::batch::Batch;
use stylus_client::clock::{Clock, SystemClock};
use stylus_client::protocol::{Extent, Lag, PartitionId, Position, Reader, ReaderInfo, Report, Upload};
use stylus_client::vitals::{Heard, Pulse};
use stylus_client::{Error, Offset, Timestamp};

use crate::Shared;
use crate::fault::{Attempt, Fault};
use crate::journal::Tail;
use crate::read::Read;
use crate::table::Table;

const TABLE: &str = "__stylus_readers";
const FORMAT: Format = Format { name: "shard's report", version: 1 };
/// The keys of a reader's rows begin with these.
const READER: &str = "reader ";
const CHECKPOINT: &str = "checkpoint ";
const UPLOAD: &str = "upload ";
const PULSE: &str = "pulse ";

pub(crate) struct Readers {
    table: Table,
    /// The consumer group of each reader that registered through this handle.
    groups: Mutex<BTreeMap<PartitionId, String>>,
    /// Those whose expiries are being watched.
    watched: Mutex<BTreeSet<PartitionId>>,
}

/// Which readers to ask about. Each costs several requests.
#[derive(Clone, Copy)]
pub(crate) enum Which<'a> {
    All,
    Pipeline(&'a str),
    Journal(&'a PartitionId),
}

/// A reader as it stands.
pub(crate) struct Standing {
    pub(crate) reader: Reader,
    pub(crate) tail: Tail,
    checkpointed: Option<Timestamp>,
    pub(crate) upload: Option<Upload>,
}

/// What lies in a partition from some offset on.
pub(crate) struct Backlog {
    pub(crate) extent: Extent,
    /// The number of offsets from the first record on, in open transactions too.
    pub(crate) offsets: u64,
    /// Of the first record.
    pub(crate) age: Duration,
    pub(crate) record_bytes: usize,
}

impl<'a> Which<'a> {
    pub(crate) fn of(pipeline: Option<&'a str>) -> Self {
        pipeline.map_or(Self::All, Self::Pipeline)
    }

    fn has(self, reader: &Reader) -> bool {
        match self {
            Self::All => true,
            Self::Pipeline(name) => reader.pipeline == name,
            Self::Journal(journal) => reader.journal == *journal,
        }
    }
}

impl Default for Readers {
    fn default() -> Self {
        Self { table: Table::new(TABLE, FORMAT), groups: Mutex::default(), watched: Mutex::default() }
    }
}

impl Readers {
    pub(crate) fn group_of(&self, journal: &PartitionId) -> Option<String> {
        self.groups.lock().get(journal).cloned()
    }

    /// True the first time.
    pub(crate) fn watch(&self, journal: &PartitionId) -> bool {
        self.watched.lock().insert(journal.clone())
    }
}

pub(crate) fn position(positions: &[Position], of: &PartitionId) -> Option<Offset> {
    positions.iter().find(|position| position.of == *of).map(|position| position.offset)
}

impl Shared {
    pub(crate) async fn register(&self, reader: &Reader) -> Attempt<()> {
        let group = format!("stylus.{}.{}", reader.pipeline, reader.node);
        self.readers.groups.lock().insert(reader.journal.clone(), group);
        self.readers.table.put(self, format!("{READER}{}", reader.journal), reader).await
    }

    pub(crate) async fn report(&self, report: &Report) -> Attempt<()> {
        let Report { journal, epoch, checkpointed, upload } = report;
        // A local checkpoint only sets an age that is shown, and may be reported several times a second.
        if checkpointed.is_none() || upload.is_some() {
            self.confirm_epoch(journal, *epoch).await?;
        }
        if let Some(time) = checkpointed {
            self.readers.table.put(self, format!("{CHECKPOINT}{journal}"), time).await?;
        }
        if let Some(upload) = upload {
            self.readers.table.put(self, format!("{UPLOAD}{journal}"), upload).await?;
        }
        Ok(())
    }

    pub(crate) async fn pulse(&self, pulse: &Pulse) -> Attempt<()> {
        if self.readers.group_of(&pulse.journal).is_none() {
            return Ok(());
        }
        self.readers.table.put(self, format!("{PULSE}{}", pulse.journal), &(SystemClock.now(), &pulse.figures)).await
    }

    pub(crate) async fn forget(&self, journal: &PartitionId) -> Attempt<bool> {
        let is_known = self.readers.table.get::<Reader>(self, &format!("{READER}{journal}")).await?.is_some();
        for row in [PULSE, UPLOAD, CHECKPOINT, READER].into_iter().filter(|_| is_known) {
            self.readers.table.remove(self, format!("{row}{journal}")).await?;
        }
        Ok(is_known)
    }

    /// In the order of their journals.
    pub(crate) async fn standings(&self, which: Which<'_>) -> Attempt<Vec<Standing>> {
        let table = &self.readers.table;
        let mut readers: Vec<(String, Reader)> = table.all(self, READER).await?.into_iter().collect();
        readers.retain(|(_, reader)| which.has(reader));
        readers.sort_by(|(_, one), (_, other)| one.journal.cmp(&other.journal));
        let (checkpoints, uploads) = (&table.all(self, CHECKPOINT).await?, &table.all(self, UPLOAD).await?);
        try_join_all(readers.into_iter().map(|(key, reader)| async move {
            let tail = match self.topic_of(&reader.journal).await {
                Err(Fault::Final(_)) => Tail::default(),
                found => found.map(|_| self.tail(&reader.journal))?.await?,
            };
            Ok(Standing {
                reader,
                tail,
                checkpointed: checkpoints.get(&key).copied(),
                upload: uploads.get(&key).cloned(),
            })
        }))
        .await
    }

    pub(crate) async fn reader_infos(&self, which: Which<'_>) -> Attempt<Vec<ReaderInfo>> {
        let pulses: &BTreeMap<String, (Timestamp, Bytes)> = &self.readers.table.all(self, PULSE).await?;
        let info = |Standing { reader, tail, checkpointed, upload }| async move {
            let positions = &tail.stamp.positions;
            let lag = |of| async move {
                let backlog = self.backlog(of, position(positions, of)).await?;
                let (records, age) = backlog.map(|it| (it.offsets, it.age)).unwrap_or_default();
                Attempt::Ok(Lag { of: PartitionId::clone(of), records, age })
            };
            let lags = try_join_all(reader.reads.iter().map(lag)).await?;
            let heard = pulses.get(&reader.journal.to_string()).cloned();
            let heard = heard.map(|(time, figures)| Heard { age: SystemClock.now().since(time), figures });
            let (uploaded, epoch) = (upload.map(|it| it.time), tail.stamp.epoch);
            Ok(ReaderInfo { reader, lags, checkpointed, uploaded, epoch, heard, holds: Vec::new() })
        };
        try_join_all(self.standings(which).await?.into_iter().map(info)).await
    }

    /// From the oldest record if `from` is none or has expired. None if the partition does not exist.
    pub(crate) async fn backlog(&self, of: &PartitionId, from: Option<Offset>) -> Attempt<Option<Backlog>> {
        let topic = match self.topic_of(of).await {
            Err(Fault::Final(_)) => return Ok(None),
            topic => topic?,
        };
        let extent = self.extents(&topic, &[of.partition]).await?.pop().unwrap_or_default();
        let mut from = from.unwrap_or_default().max(extent.start);
        let written = if topic.is_journal { extent.end } else { self.cluster.written_end(of).await? };
        while from < extent.end {
            let read = Read::at(of, from, 1);
            let batches = if topic.is_journal {
                self.read_journal(read).await.map(|it| it.batches)
            } else {
                self.read(read).await
            };
            let batches = batches.map_err(|fault| match fault {
                Fault::Final(Error::Expired { .. }) => Fault::Passing(format!("{of} was being trimmed")),
                other => other,
            })?;
            if let Some(batch) = batches.iter().find(|batch| batch.count() > 0 && batch.offset() < extent.end) {
                let (offsets, age) = (written.since(batch.offset()), SystemClock.now().since(batch.appended()));
                return Ok(Some(Backlog { extent, offsets, age, record_bytes: batch.bytes() / batch.count() }));
            }
            from = batches.last().map_or(extent.end, Batch::end);
        }
        Ok(Some(Backlog { extent, offsets: written.since(from.max(extent.end)), age: Duration::ZERO, record_bytes: 0 }))
    }
}
