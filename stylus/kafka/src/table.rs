//! A small map, kept in a compacted topic of one partition. It is made by its first write.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use stylus::versioned::Format;
use stylus_client::batch::Batch;
use stylus_client::protocol::PartitionId;
use stylus_client::{Error, Offset};
use tokio::sync::Mutex;

use crate::Shared;
use crate::fault::{Attempt, Fault, blocking};
use crate::read::Read;
use crate::transaction::Producer;

const READ_BYTES: usize = 1 << 20;
/// Only closed segments are compacted, and every process reads the open one whole.
const CONFIGS: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("segment.bytes", "2097152"), ("segment.ms", "3600000")];

pub(crate) struct Table {
    partition: PartitionId,
    format: Format,
    seen: Mutex<Seen>,
    /// There is one once the topic is known to exist, until a write fails.
    producer: Mutex<Option<Producer>>,
}

#[derive(Default)]
struct Seen {
    exists: bool,
    next: Offset,
    rows: BTreeMap<String, Vec<u8>>,
}

impl Table {
    pub(crate) fn new(topic: &str, format: Format) -> Self {
        Self { partition: PartitionId::new(topic, 0), format, seen: Mutex::default(), producer: Mutex::default() }
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, kafka: &Shared, key: &str) -> Attempt<Option<T>> {
        let mut seen = self.seen.lock().await;
        self.catch_up(kafka, &mut seen).await?;
        Ok(seen.rows.get(key).map(|row| self.format.decode(row)).transpose()?)
    }

    /// The rows whose keys begin with `prefix`, by the rest of their keys.
    pub(crate) async fn all<T: DeserializeOwned>(&self, kafka: &Shared, prefix: &str) -> Attempt<BTreeMap<String, T>> {
        let mut seen = self.seen.lock().await;
        self.catch_up(kafka, &mut seen).await?;
        let rows = seen.rows.iter().filter_map(|(key, row)| Some((key.strip_prefix(prefix)?, row)));
        rows.map(|(key, row)| Ok((key.to_owned(), self.format.decode(row)?))).collect()
    }

    async fn catch_up(&self, kafka: &Shared, seen: &mut Seen) -> Attempt<()> {
        if !seen.exists {
            seen.exists = match kafka.cluster.describe(&self.partition.stream).await {
                // Someone who may read only a source's topic has no use for the table either.
                Err(Fault::Final(_)) => false,
                described => described?.0.is_some(),
            };
        }
        let end = if seen.exists { kafka.cluster.end(&self.partition).await? } else { Offset(0) };
        while seen.next < end {
            let batches = match kafka.read(Read::at(&self.partition, seen.next, READ_BYTES)).await {
                Err(Fault::Final(Error::Expired { start, .. })) => {
                    seen.next = start;
                    continue;
                }
                batches => batches?,
            };
            for record in batches.iter().flat_map(Batch::records) {
                let record = record?;
                let key = String::from_utf8_lossy(record.key.unwrap_or_default()).into_owned();
                match record.value {
                    [] => seen.rows.remove(&key),
                    row => seen.rows.insert(key, row.to_vec()),
                };
            }
            let moved_back = || Fault::Passing(format!("the end of {} has moved back", self.partition));
            seen.next = batches.last().ok_or_else(moved_back)?.end();
        }
        Ok(())
    }

    pub(crate) async fn put(&self, kafka: &Shared, key: String, row: &impl Serialize) -> Attempt<()> {
        let row = self.format.encode(row)?;
        self.write(kafka, key, Some(row)).await
    }

    pub(crate) async fn remove(&self, kafka: &Shared, key: String) -> Attempt<()> {
        self.write(kafka, key, None).await
    }

    async fn write(&self, kafka: &Shared, key: String, row: Option<Vec<u8>>) -> Attempt<()> {
        let mut kept = self.producer.lock().await;
        let producer = match kept.take() {
            Some(producer) => producer,
            None => {
                if kafka.cluster.describe(&self.partition.stream).await?.0.is_none() {
                    let configs = CONFIGS.map(|(name, value)| (name, value.to_owned()));
                    kafka.make_topic(&self.partition.stream, 1, configs.into()).await?;
                }
                Producer::start(&kafka.cluster, None).await?
            }
        };
        let to = self.partition.clone();
        let write = move || {
            producer.send(&to, key.as_bytes(), row.as_deref())?;
            producer.delivered().map(|_| producer)
        };
        *kept = Some(blocking(write).await?);
        // Whatever a broker that is behind may say.
        self.seen.lock().await.exists = true;
        Ok(())
    }
}
