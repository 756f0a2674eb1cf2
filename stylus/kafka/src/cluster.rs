//! Reaching the cluster: librdkafka's handles, questions about topics and offsets, and trying again.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext, TopicPartitionList};
use stylus_client::protocol::PartitionId;
use stylus_client::{Error, Offset, Timestamp};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::fault::{Attempt, Fault, blocking};
use crate::{Settings, topic_id};

/// The longest that one request is waited for.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(5);
/// An answer that takes this long is a sign of an outage.
const SLOW: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A leader's election is no news; a fault that lasts longer is told this often.
const WARN_EVERY: Duration = Duration::from_secs(10);
/// Each question holds a thread.
const QUESTIONS: usize = 16;
/// The group of consumers that only read. No offsets are committed to it.
const READING_GROUP: &str = "stylus.reading";

pub(crate) struct Cluster {
    pub(crate) servers: String,
    pub(crate) settings: Settings,
    pub(crate) trouble: Trouble,
    patience: Option<Duration>,
    /// It fetches nothing, so no question waits behind a long poll.
    pub(crate) asker: Handle<BaseConsumer<Trouble>>,
    /// The same, but it counts the records of open transactions.
    pub(crate) eager_asker: Handle<BaseConsumer<Trouble>>,
    questions: Semaphore,
    disturbed: Mutex<Instant>,
    warned: Mutex<Option<Instant>>,
}

/// The last fault of any connection. A call that times out says nothing of a bad password or certificate; this does.
#[derive(Clone, Default)]
pub(crate) struct Trouble(Arc<Mutex<Option<String>>>);

/// One of librdkafka's handles. Closing one blocks, so that is left to a thread of its own.
pub(crate) struct Handle<T: Send + Sync + 'static>(Arc<T>);

impl Cluster {
    pub(crate) fn new(servers: &str, settings: Settings, patience: Option<Duration>) -> Result<Self, Error> {
        settings.check()?;
        let trouble = Trouble::default();
        let asker = |isolation: &str| match consumer(
            settings.consumer(servers, READING_GROUP).set("isolation.level", isolation),
            &trouble,
        ) {
            Ok(asker) => Ok(asker),
            Err(Fault::Final(error)) => Err(error),
            Err(Fault::Passing(cause)) => Err(Error::Failed(cause)),
        };
        let (asker, eager_asker) = (asker("read_committed")?, asker("read_uncommitted")?);
        let (questions, warned, disturbed) = (Semaphore::new(QUESTIONS), Mutex::default(), Mutex::new(Instant::now()));
        Ok(Self {
            servers: servers.into(),
            settings,
            trouble,
            patience,
            asker,
            eager_asker,
            questions,
            warned,
            disturbed,
        })
    }

    /// The time since the cluster last failed a question, or was slow to answer one.
    pub(crate) fn calm(&self) -> Duration {
        self.disturbed.lock().elapsed()
    }

    pub(crate) fn reading_config(&self) -> ClientConfig {
        self.settings.consumer(&self.servers, READING_GROUP)
    }

    /// Tries until `attempt` succeeds, fails for good, or has been failing for longer than the patience.
    pub(crate) async fn patiently<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Attempt<T>>,
    {
        let (mut pause, mut first_fault) = (FIRST_PAUSE, None);
        loop {
            let cause = match attempt().await {
                Ok(done) => return Ok(done),
                Err(Fault::Final(error)) => return Err(error),
                Err(Fault::Passing(cause)) => cause,
            };
            let cause = match self.trouble.0.lock().as_ref() {
                Some(trouble) => format!("{cause}; the last fault of a connection was: {trouble}"),
                None => cause,
            };
            let failing = first_fault.get_or_insert_with(Instant::now).elapsed();
            if self.patience.is_some_and(|patience| failing >= patience) {
                return Err(Error::Unreachable { address: format!("kafka://{}", self.servers), cause });
            }
            if failing >= TIMEOUT && self.is_warning_due() {
                tracing::warn!("waiting for Kafka at {}: {cause}", self.servers);
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    fn is_warning_due(&self) -> bool {
        let mut warned = self.warned.lock();
        let is_due = warned.is_none_or(|warned| warned.elapsed() >= WARN_EVERY);
        *warned = if is_due { Some(Instant::now()) } else { *warned };
        is_due
    }

    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&BaseConsumer<Trouble>) -> Attempt<T> + Send + 'static,
    ) -> Attempt<T> {
        self.ask_of(&self.asker, question).await
    }

    async fn ask_of<T: Send + 'static>(
        &self,
        asker: &Arc<BaseConsumer<Trouble>>,
        question: impl FnOnce(&BaseConsumer<Trouble>) -> Attempt<T> + Send + 'static,
    ) -> Attempt<T> {
        let (_turn, asker, asked) = (self.questions.acquire().await, asker.clone(), Instant::now());
        let answer = blocking(move || question(&asker)).await;
        if matches!(answer, Err(Fault::Passing(_))) || asked.elapsed() >= SLOW {
            *self.disturbed.lock() = Instant::now();
        }
        answer
    }

    /// What tells the topic from an earlier one of its name.
    pub(crate) async fn topic_id(&self, topic: &str) -> Attempt<u32> {
        let (topic, doing) = (topic.to_owned(), format!("describe the topic `{topic}`"));
        self.ask(move |asker| topic_id::ask(asker, &topic).map_err(|code| Fault::of_code(&doing, code))).await
    }

    pub(crate) async fn id(&self) -> Attempt<String> {
        let silent = || Fault::Passing("the cluster has not said its id".into());
        self.ask(move |asker| asker.client().fetch_cluster_id(TIMEOUT).ok_or_else(silent)).await
    }

    /// The number of a topic's partitions, if it exists, and of the brokers that are up.
    pub(crate) async fn describe(&self, topic: &str) -> Attempt<(Option<u32>, usize)> {
        let (topic, doing) = (topic.to_owned(), format!("describe the topic `{topic}`"));
        self.ask(move |asker| {
            let metadata = asker.fetch_metadata(Some(&topic), TIMEOUT).map_err(|error| Fault::of(&doing, &error))?;
            let found = metadata.topics().first().ok_or_else(|| Fault::of_code(&doing, Code::BadMessage))?;
            match found.error().map(Code::from) {
                None => Ok((Some(found.partitions().len() as u32), metadata.brokers().len())),
                Some(Code::UnknownTopicOrPartition) => Ok((None, metadata.brokers().len())),
                Some(code) => Err(Fault::of_code(&doing, code)),
            }
        })
        .await
    }

    /// The oldest offset of each partition.
    pub(crate) async fn starts(&self, of: &[PartitionId]) -> Attempt<Vec<Offset>> {
        self.offsets(of, rdkafka::Offset::Beginning).await?.into_iter().map(known).collect()
    }

    /// For each partition, the offset before which every transaction has ended.
    pub(crate) async fn ends(&self, of: &[PartitionId]) -> Attempt<Vec<Offset>> {
        self.offsets(of, rdkafka::Offset::End).await?.into_iter().map(known).collect()
    }

    pub(crate) async fn start(&self, of: &PartitionId) -> Attempt<Offset> {
        known(self.starts(std::slice::from_ref(of)).await?.pop())
    }

    pub(crate) async fn end(&self, of: &PartitionId) -> Attempt<Offset> {
        known(self.ends(std::slice::from_ref(of)).await?.pop())
    }

    pub(crate) async fn offset_at(&self, of: &PartitionId, time: Timestamp) -> Attempt<Offset> {
        // Asked first, or a record that came between the two questions would be passed over.
        let end = self.end(of).await?;
        let millis = rdkafka::Offset::Offset(time.0.max(0).saturating_add(999) / 1000);
        Ok(self.offsets(std::slice::from_ref(of), millis).await?.pop().flatten().unwrap_or(end))
    }

    /// For each partition, the offset after all that has been written, in open transactions too.
    pub(crate) async fn written_ends(&self, of: &[PartitionId]) -> Attempt<Vec<Offset>> {
        let of = of.to_vec();
        let ends = self.ask_of(&self.eager_asker, move |asker| offsets(asker, &of, rdkafka::Offset::End));
        ends.await?.into_iter().map(known).collect()
    }

    pub(crate) async fn written_end(&self, of: &PartitionId) -> Attempt<Offset> {
        known(self.written_ends(std::slice::from_ref(of)).await?.pop())
    }

    async fn offsets(&self, of: &[PartitionId], at: rdkafka::Offset) -> Attempt<Vec<Option<Offset>>> {
        let of = of.to_vec();
        self.ask(move |asker| offsets(asker, &of, at)).await
    }

    /// For one errand. Nothing would empty the queue of events of one that was kept.
    pub(crate) fn admin(&self) -> Attempt<(Handle<AdminClient<Trouble>>, AdminOptions)> {
        let admin = self.settings.admin(&self.servers).create_with_context(self.trouble.clone());
        let options = AdminOptions::new().request_timeout(Some(2 * TIMEOUT)).operation_timeout(Some(TIMEOUT));
        Ok((Handle::new(admin.map_err(|error| Fault::of("connect", &error))?), options))
    }

    /// What a transaction needs in order to commit the offsets of `group`.
    pub(crate) async fn group(&self, group: &str) -> Attempt<ConsumerGroupMetadata> {
        let consumer = consumer(&self.settings.consumer(&self.servers, group), &self.trouble)?;
        blocking(move || consumer.group_metadata().ok_or_else(|| Fault::Passing("librdkafka has no group".into())))
            .await
    }
}

/// For these questions librdkafka can remember a leader that has died, or that there was none, for many minutes. So a
/// failure has it ask again.
fn offsets(asker: &BaseConsumer<Trouble>, of: &[PartitionId], at: rdkafka::Offset) -> Attempt<Vec<Option<Offset>>> {
    ask_leaders(asker, of, at).inspect_err(|_| {
        for topic in of.iter().map(|id| &id.stream).collect::<BTreeSet<_>>() {
            if asker.fetch_metadata(Some(topic), TIMEOUT).is_err() {
                break;
            }
        }
    })
}

fn ask_leaders(asker: &BaseConsumer<Trouble>, of: &[PartitionId], at: rdkafka::Offset) -> Attempt<Vec<Option<Offset>>> {
    let Some(first) = of.first() else { return Ok(Vec::new()) };
    let failed = |error| Fault::of(&format!("find the offsets of `{}`", first.stream), &error);
    let found = asker.offsets_for_times(list(of.iter().map(|id| (id, at)))?, TIMEOUT).map_err(failed)?;
    let offset = |id: &PartitionId| {
        let Some(it) = found.find_partition(&id.stream, id.partition.cast_signed()) else { return Ok(None) };
        it.error().map(|()| ours(it.offset())).map_err(failed)
    };
    of.iter().map(offset).collect()
}

pub(crate) fn consumer(config: &ClientConfig, trouble: &Trouble) -> Attempt<Handle<BaseConsumer<Trouble>>> {
    config.create_with_context(trouble.clone()).map(Handle::new).map_err(|error| Fault::of("connect", &error))
}

pub(crate) fn list<'a>(of: impl Iterator<Item = (&'a PartitionId, rdkafka::Offset)>) -> Attempt<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (id, offset) in of {
        let added = list.add_partition_offset(&id.stream, id.partition.cast_signed(), offset);
        added.map_err(|error| Fault::refused(format!("{id}: {error}")))?;
    }
    Ok(list)
}

pub(crate) fn theirs(offset: Offset) -> rdkafka::Offset {
    rdkafka::Offset::Offset(i64::try_from(offset.0).unwrap_or(i64::MAX))
}

pub(crate) fn ours(offset: rdkafka::Offset) -> Option<Offset> {
    let rdkafka::Offset::Offset(offset) = offset else { return None };
    u64::try_from(offset).ok().map(Offset)
}

fn known(offset: Option<Offset>) -> Attempt<Offset> {
    offset.ok_or_else(|| Fault::Passing("a partition's leader has not said its offsets".into()))
}

impl ClientContext for Trouble {
    fn error(&self, error: KafkaError, reason: &str) {
        // The first follows the faults that caused it, and the second is a reader's own business.
        if !matches!(error.rdkafka_error_code(), Some(Code::AllBrokersDown | Code::AutoOffsetReset)) {
            *self.0.lock() = Some(reason.into());
        }
    }

    fn log(&self, _: rdkafka::config::RDKafkaLogLevel, facility: &str, message: &str) {
        // A handle logs a failed connection until its level has been set, and `error` hears of those too.
        if facility != "FAIL" {
            tracing::info!("librdkafka: {facility} {message}");
        }
    }
}

impl ConsumerContext for Trouble {}

impl<T: Send + Sync + 'static> Handle<T> {
    pub(crate) fn new(handle: T) -> Self {
        Self(Arc::new(handle))
    }
}

impl<T: Send + Sync + 'static> Deref for Handle<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.0
    }
}

impl<T: Send + Sync + 'static> Drop for Handle<T> {
    fn drop(&mut self) {
        let last = self.0.clone();
        // Without a thread it is closed here, only more slowly.
        let _ = std::thread::Builder::new().spawn(move || {
            while Arc::strong_count(&last) > 1 {
                std::thread::sleep(LONGEST_PAUSE / 4);
            }
        });
    }
}
