//! Streams as topics: making them, and knowing which are ours. A topic that somebody else made is never changed.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;
use parking_lot::Mutex;
use rdkafka::admin::{
    AlterConfig, ConfigEntry, ConfigSource, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::error::RDKafkaErrorCode as Code;
use serde::{Deserialize, Serialize};
use stylus::versioned::Format;
use stylus_client::clock::{Clock, SystemClock};
use stylus_client::protocol::{Extent, PartitionId, Retention, StreamConfig, StreamInfo};
use stylus_client::{Error, Offset, Timestamp};

use crate::Shared;
use crate::fault::{Attempt, Fault};
use crate::settings::MESSAGE_BYTES;
use crate::table::Table;

const TABLE: &str = "__stylus_streams";
const FORMAT: Format = Format { name: "stream's description", version: 1 };
const REPLICAS: usize = 3;
/// Kafka's retention by age would delete even a journal's last entry, so journals are trimmed by size alone.
const JOURNAL_BYTES: u64 = 1 << 30;
const JOURNAL_SEGMENT_BYTES: u64 = 128 << 20;
/// Brokers hear of a new topic one by one, so for a while after one was listed, it is asked for several times.
const NEW_FOR: Duration = Duration::from_secs(20);
const LOOKS: u32 = 10;
const LOOK_EVERY: Duration = Duration::from_millis(200);

pub(crate) struct Topics {
    /// The topics that we made.
    table: Table,
    seen: Mutex<BTreeMap<String, Topic>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Topic {
    pub(crate) config: StreamConfig,
    pub(crate) is_journal: bool,
    listed: Timestamp,
    /// None while it is being made.
    id: Option<u32>,
}

type Configs = Vec<(&'static str, String)>;

impl Default for Topics {
    fn default() -> Self {
        Self { table: Table::new(TABLE, FORMAT), seen: Mutex::default() }
    }
}

impl Topic {
    fn is_new(&self) -> bool {
        SystemClock.now().since(self.listed) < NEW_FOR
    }

    fn configs(&self) -> Configs {
        let Retention { age, bytes, cap_bytes } = self.config.retention;
        let (age, bytes) = match self.is_journal {
            true => (None, Some(JOURNAL_BYTES)),
            false => (age, bytes.into_iter().chain(cap_bytes).min()),
        };
        let limit = |limit: Option<u128>| limit.map_or(-1, |it| i64::try_from(it).unwrap_or(i64::MAX)).to_string();
        let mut configs = vec![
            ("cleanup.policy", "delete".into()),
            ("retention.ms", limit(age.map(|age| age.as_millis()))),
            ("retention.bytes", limit(bytes.map(u128::from))),
            ("message.timestamp.type", "LogAppendTime".into()),
            ("max.message.bytes", MESSAGE_BYTES.to_string()),
        ];
        configs.extend(self.is_journal.then(|| ("segment.bytes", JOURNAL_SEGMENT_BYTES.to_string())));
        configs
    }
}

impl Shared {
    pub(crate) async fn create(&self, config: StreamConfig, is_journal: bool) -> Result<StreamInfo, Error> {
        let topic = Topic { config, is_journal, listed: Timestamp(0), id: None };
        self.cluster.patiently(|| self.provide(&topic)).await?;
        let stream = || async {
            self.stream(&topic.config.name).await.map_err(|fault| match fault {
                Fault::Final(Error::NoStream(name)) => {
                    Fault::Passing(format!("the new topic `{name}` is not there yet"))
                }
                other => other,
            })
        };
        self.cluster.patiently(stream).await
    }

    async fn provide(&self, topic: &Topic) -> Attempt<()> {
        let StreamConfig { name, partitions, owned, .. } = &topic.config;
        let Some(found) = self.cluster.describe(name).await?.0 else {
            // Listed first, so that whoever finds the topic finds it listed.
            self.list(topic, None).await?;
            self.make_topic(name, *partitions, topic.configs()).await?;
            return self.list(topic, Some(self.cluster.topic_id(name).await?)).await;
        };
        if found != *partitions && !owned {
            return Err(Fault::refused(format!("the topic `{name}` has {found} partitions, not {partitions}")));
        }
        let ids: Vec<_> = (0..found).map(|partition| PartitionId::new(name, partition)).collect();
        let id = self.cluster.topic_id(name).await?;
        match self.listed(name, id).await? {
            Some(listed) if (listed.config.owned, listed.is_journal) != (*owned, topic.is_journal) => {
                let writer = if listed.config.owned { "by a node" } else { "from outside" };
                return Err(Fault::refused(format!("the stream `{name}` is written {writer}; choose another name")));
            }
            Some(listed) if listed.configs() == topic.configs() && listed.id.is_some() => return Ok(()),
            Some(listed) if listed.configs() == topic.configs() => return self.list(topic, Some(id)).await,
            Some(_) => {}
            None if !owned => {
                self.warn_if_compacted(name).await;
                return Ok(());
            }
            // An empty one may have been made by an operator, or by a consumer that came early.
            None if self.cluster.ends(&ids).await?.iter().all(|end| *end == Offset(0)) => {}
            None => {
                return Err(Fault::refused(format!(
                    "the topic `{name}` has records that no node wrote; give the node another name, or the pipeline a \
                     `prefix`"
                )));
            }
        }
        self.reconfigure(name, topic.configs()).await?;
        self.list(topic, Some(id)).await
    }

    pub(crate) async fn grow(&self, wanted: &StreamConfig) -> Attempt<StreamInfo> {
        let StreamConfig { name, partitions, .. } = wanted;
        let mut stream = self.stream(name).await?;
        if stream.config.partitions >= *partitions {
            return Ok(stream);
        }
        let listed = self.listed(name, self.cluster.topic_id(name).await?).await?;
        if listed.is_none_or(|listed| listed.config.owned != wanted.owned) {
            return Err(Fault::refused(format!(
                "the topic `{name}` has {} partitions, not {partitions}, and is not this pipeline's to change. Add them \
                 with Kafka's own tools",
                stream.config.partitions
            )));
        }
        let ((admin, options), doing) = (self.cluster.admin()?, format!("add partitions to the topic `{name}`"));
        let more = NewPartitions::new(name, *partitions as usize);
        match admin.create_partitions([&more], &options).await.map_err(|error| Fault::of(&doing, &error))?.pop() {
            // The second is the answer to a repeat.
            Some(Ok(_) | Err((_, Code::InvalidPartitions))) => {}
            Some(Err((_, code))) => return Err(Fault::of_code(&doing, code)),
            None => return Err(Fault::of_code(&doing, Code::BadMessage)),
        }
        stream = self.stream(name).await?;
        if stream.config.partitions < *partitions {
            return Err(Fault::Passing(format!("the new partitions of `{name}` are not there yet")));
        }
        Ok(stream)
    }

    async fn list(&self, topic: &Topic, id: Option<u32>) -> Attempt<()> {
        let row = Topic { id, listed: SystemClock.now(), ..topic.clone() };
        self.topics.table.put(self, row.config.name.clone(), &row).await
    }

    /// A row outlives its topic, and says nothing of a later one with that name.
    async fn listed(&self, name: &str, id: u32) -> Attempt<Option<Topic>> {
        let row = self.topics.table.get::<Topic>(self, name).await?;
        Ok(row.filter(|row| row.id.map_or_else(|| row.is_new(), |listed| listed == id)))
    }

    async fn warn_if_compacted(&self, name: &str) {
        let is_compacting =
            |it: &ConfigEntry| it.name == "cleanup.policy" && it.value.iter().any(|it| it.contains("compact"));
        if self.topic_configs(name).await.is_ok_and(|configs| configs.iter().any(is_compacting)) {
            tracing::warn!(
                "the topic `{name}` is compacted, so a recovery may not find the records that it must repeat"
            );
        }
    }

    pub(crate) async fn make_topic(&self, name: &str, partitions: u32, mut configs: Configs) -> Attempt<()> {
        let (brokers, wanted) = (self.cluster.describe(name).await?.1, self.cluster.settings.replicas);
        let replicas = wanted.map_or(brokers.clamp(1, REPLICAS), |replicas| replicas as usize);
        // With more than one copy, an acknowledged record is always on two machines.
        configs.push(("min.insync.replicas", replicas.min(2).to_string()));
        configs.push(("unclean.leader.election.enable", "false".into()));
        let topic = NewTopic::new(name, partitions.cast_signed(), TopicReplication::Fixed(replicas as i32));
        let topic = configs.iter().fold(topic, |topic, (name, value)| topic.set(name, value));
        let ((admin, options), doing) =
            (self.cluster.admin()?, format!("make the topic `{name}` with {replicas} `replicas` on {brokers} brokers"));
        match admin.create_topics([&topic], &options).await.map_err(|error| Fault::of(&doing, &error))?.pop() {
            Some(Ok(_) | Err((_, Code::TopicAlreadyExists))) => Ok(()),
            Some(Err((_, code))) => Err(Fault::of_code(&doing, code)),
            None => Err(Fault::of_code(&doing, Code::BadMessage)),
        }
    }

    /// rdkafka can only replace all of a topic's settings, so those that it has are sent again.
    async fn reconfigure(&self, name: &str, configs: Configs) -> Attempt<()> {
        let present = self.topic_configs(name).await?;
        let own = present.iter().filter(|entry| entry.source == ConfigSource::DynamicTopic);
        let own = own.filter_map(|entry| Some((entry.name.as_str(), entry.value.as_deref()?)));
        let entries = own.chain(configs.iter().map(|(name, value)| (*name, value.as_str()))).collect();
        let change = AlterConfig { specifier: ResourceSpecifier::Topic(name), entries };
        let ((admin, options), doing) = (self.cluster.admin()?, format!("set the retention of `{name}`"));
        match admin.alter_configs([&change], &options).await.map_err(|error| Fault::of(&doing, &error))?.pop() {
            Some(Err((_, code))) => Err(Fault::of_code(&doing, code)),
            _ => Ok(()),
        }
    }

    pub(crate) async fn topic_configs(&self, name: &str) -> Attempt<Vec<ConfigEntry>> {
        let ((admin, options), doing) = (self.cluster.admin()?, format!("read the settings of `{name}`"));
        let described = admin.describe_configs([&ResourceSpecifier::Topic(name)], &options).await;
        match described.map_err(|error| Fault::of(&doing, &error))?.pop() {
            Some(Ok(found)) if !found.entries.is_empty() => Ok(found.entries),
            Some(Err(code)) => Err(Fault::of_code(&doing, code)),
            // rdkafka drops the error of a single topic.
            _ => Err(Fault::Passing(format!("cannot {doing}; it may need the right DescribeConfigs"))),
        }
    }

    /// The topic as it was last seen.
    pub(crate) async fn topic(&self, name: &str) -> Attempt<Topic> {
        let seen = self.topics.seen.lock().get(name).cloned();
        match seen {
            Some(topic) => Ok(topic),
            None => self.look_up(name).await,
        }
    }

    pub(crate) async fn topic_of(&self, of: &PartitionId) -> Attempt<Topic> {
        let has_it = |topic: &Topic| of.partition < topic.config.partitions;
        if let Some(topic) = Some(self.topic(&of.stream).await?).filter(has_it) {
            return Ok(topic);
        }
        for _ in 0..LOOKS {
            match self.look_up(&of.stream).await? {
                topic if has_it(&topic) => return Ok(topic),
                // A rescale may just have added it.
                topic if topic.config.owned => tokio::time::sleep(LOOK_EVERY).await,
                _ => break,
            }
        }
        Err(Fault::refused(format!("{of} does not exist")))
    }

    async fn look_up(&self, name: &str) -> Attempt<Topic> {
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
            return Err(Error::NoStream(name.into()).into());
        }
        for _ in 0..LOOKS {
            let Some(partitions) = self.cluster.describe(name).await?.0 else {
                if !self.topics.table.get::<Topic>(self, name).await?.is_some_and(|listed| listed.is_new()) {
                    break;
                }
                tokio::time::sleep(LOOK_EVERY).await;
                continue;
            };
            let id = self.cluster.topic_id(name).await?;
            let foreign = StreamConfig { name: name.into(), partitions, retention: Retention::default(), owned: false };
            let (config, is_journal) =
                self.listed(name, id).await?.map_or((foreign, false), |it| (it.config, it.is_journal));
            let topic =
                Topic { config: StreamConfig { partitions, ..config }, is_journal, listed: Timestamp(0), id: Some(id) };
            self.topics.seen.lock().insert(name.into(), topic.clone());
            return Ok(topic);
        }
        Err(Error::NoStream(name.into()).into())
    }

    pub(crate) async fn stream(&self, name: &str) -> Attempt<StreamInfo> {
        let topic = self.look_up(name).await?;
        let partitions = self.extents(&topic, &Vec::from_iter(0..topic.config.partitions)).await?;
        Ok(StreamInfo { config: topic.config, partitions, number: topic.id })
    }

    pub(crate) async fn extents(&self, topic: &Topic, partitions: &[u32]) -> Attempt<Vec<Extent>> {
        let ids = self.ids(topic, partitions).await?;
        if topic.is_journal {
            return try_join_all(ids.iter().map(|id| self.journal_extent(id))).await;
        }
        Ok(extents(self.cluster.starts(&ids).await?, self.cluster.ends(&ids).await?))
    }

    /// The same, with the records that an open transaction hides. They are older than any that come later.
    pub(crate) async fn written_extents(&self, topic: &Topic, partitions: &[u32]) -> Attempt<Vec<Extent>> {
        if topic.is_journal {
            return self.extents(topic, partitions).await;
        }
        let ids = self.ids(topic, partitions).await?;
        Ok(extents(self.cluster.starts(&ids).await?, self.cluster.written_ends(&ids).await?))
    }

    async fn ids(&self, topic: &Topic, partitions: &[u32]) -> Attempt<Vec<PartitionId>> {
        let ids: Vec<_> = partitions.iter().map(|&partition| PartitionId::new(&topic.config.name, partition)).collect();
        for id in ids.iter().filter(|id| id.partition >= topic.config.partitions) {
            self.topic_of(id).await?;
        }
        Ok(ids)
    }
}

/// Kafka does not tell its clients the sizes.
fn extents(starts: Vec<Offset>, ends: Vec<Offset>) -> Vec<Extent> {
    starts.into_iter().zip(ends).map(|(start, end)| Extent { start, end, bytes: 0 }).collect()
}
