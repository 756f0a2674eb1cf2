//! Where each shard stands, from the log alone, so that it is as true of a dead shard as of a live one.

use std::time::Duration;

use futures::future::{join_all, try_join, try_join_all};
use serde::{Serialize, Serializer};
use stylus::journal::{Entry, Watermarks};
use stylus::log::Expiry;
use stylus::metrics::Figures;
use stylus::node::Node;
use stylus::reject::{Counts, Reason};
use stylus::{Epoch, Timestamp, log};
use stylus_client::clock::{Clock, SystemClock};
use stylus_client::protocol::{Lag, Reader, ReaderInfo};
use stylus_client::vitals::{Heard, Hold};
use stylus_pipelines::Pipeline;

use super::pulse;
use crate::connect::Link;

/// Less than a scrape waits in all.
const SOURCE_PATIENCE: Duration = Duration::from_secs(4);

/// The form of `status --json`.
#[derive(Serialize)]
pub(crate) struct Status<'a> {
    pub(crate) pipeline: &'a str,
    pub(crate) nodes: &'a [ShardStatus],
}

/// One shard.
#[derive(Default, Serialize)]
pub(crate) struct ShardStatus {
    #[serde(skip)]
    pub(crate) pipeline: String,
    pub(crate) node: String,
    pub(crate) shard: u32,
    pub(crate) step: u64,
    pub(crate) lag_records: u64,
    pub(crate) lag_seconds: f64,
    #[serde(serialize_with = "as_text")]
    pub(crate) watermark: Option<Timestamp>,
    #[serde(serialize_with = "by_reason")]
    pub(crate) rejects: Counts,
    pub(crate) differing_steps: u64,
    pub(crate) checkpoint_age_seconds: Option<f64>,
    pub(crate) upload_age_seconds: Option<f64>,
    #[serde(skip)]
    pub(crate) lags: Vec<Lag>,
    /// The newest of its journal.
    #[serde(skip)]
    pub(crate) entry: Entry,
    pub(crate) state: State,
    pub(crate) watermark_delay_seconds: Option<f64>,
    pub(crate) state_bytes: Option<u64>,
    /// From its newest pulse, if the log has one.
    #[serde(skip)]
    pub(crate) figures: Option<Figures>,
    #[serde(skip)]
    pub(crate) epoch: Epoch,
    /// On the built-in broker. Kafka has [`Survey::expiries`].
    #[serde(skip)]
    pub(crate) holds: Vec<Hold>,
    /// The stream of its results, after which its others are named.
    #[serde(skip)]
    pub(crate) stream: String,
}

/// What a shard's pulses say of its process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Running,
    /// It is recovering, or is a sink that has not reached its destination.
    Starting,
    /// Ended, frozen, cut off from the log, or never started.
    #[default]
    Down,
}

impl Status<'_> {
    pub(crate) fn line(&self) -> serde_json::Result<String> {
        Ok(serde_json::to_string(self)? + "\n")
    }
}

impl ShardStatus {
    /// Whether the shard reads or writes `stream`.
    pub(super) fn touches(&self, stream: &str) -> bool {
        stream.strip_prefix(&self.stream).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            || self.lags.iter().any(|lag| lag.of.stream == stream)
    }
}

/// What the logs know of some shards.
pub(crate) struct Survey {
    pub(crate) shards: Vec<ShardStatus>,
    pub(crate) expiries: Vec<Expiry>,
}

/// Every shard that the broker knows, or those of one pipeline, with their lag in the clusters of `sources` too.
pub(crate) async fn known(log: &Link, sources: &[Link], pipeline: Option<&str>) -> anyhow::Result<Survey> {
    let (at_home, others) = tokio::join!(
        try_join(log.readers(pipeline), log.expiries(pipeline)),
        join_all(sources.iter().map(|log| elsewhere(log, pipeline)))
    );
    let (readers, mut expiries) = at_home?;
    let is_ours = |it: &Reader| readers.iter().any(|ours| shard(&ours.reader) == shard(it));
    let (other_readers, other_expiries): (Vec<_>, Vec<_>) = others.into_iter().unzip();
    let other_readers: Vec<_> = other_readers.into_iter().flatten().filter(|it| is_ours(&it.reader)).collect();
    expiries.extend(other_expiries.into_iter().flatten());
    expiries.retain(|it| is_ours(&it.reader));
    // A shard that also names its own broker among a source's is two readers. Its own journal sorts first.
    let mut shards: Vec<ReaderInfo> = Vec::new();
    for info in readers.into_iter().chain(other_readers) {
        let is_second = info.reader.journal.stream.ends_with(".remote");
        match shards.iter_mut().find(|known| is_second && shard(&known.reader) == shard(&info.reader)) {
            Some(known) => {
                known.lags.extend(info.lags);
                known.holds.extend(info.holds);
            }
            None => shards.push(info),
        }
    }
    Ok(Survey { shards: try_join_all(shards.into_iter().map(|reader| status(log, reader))).await?, expiries })
}

fn shard(reader: &Reader) -> (&str, &str, u32) {
    (&reader.pipeline, &reader.node, reader.journal.partition)
}

/// The readers of a cluster that only holds sources. If it is away, the rest is still worth showing.
async fn elsewhere(log: &Link, pipeline: Option<&str>) -> (Vec<ReaderInfo>, Vec<Expiry>) {
    match tokio::time::timeout(SOURCE_PATIENCE, try_join(log.readers(pipeline), log.expiries(pipeline))).await {
        Ok(Ok((mut readers, expiries))) => {
            readers.retain(|it| it.reader.journal.stream.ends_with(".remote"));
            return (readers, expiries);
        }
        Ok(Err(error)) => tracing::warn!("the lag in a source on Kafka is left out: {error}"),
        Err(_) => tracing::warn!("the lag in a source on Kafka is left out, as the cluster does not answer"),
    }
    Default::default()
}

/// The shards in the file, started or not, and after them any that have been removed but not forgotten.
pub(crate) async fn of_pipeline(log: &Link, sources: &[Link], pipeline: &Pipeline) -> anyhow::Result<Survey> {
    let nodes: Vec<&Node> = pipeline.nodes.iter().map(|planned| &planned.node).collect();
    of_nodes(log, sources, &pipeline.file.name, &nodes).await
}

/// The same, for the `nodes` of the pipeline with that name. The shards of a node are next to each other.
pub(crate) async fn of_nodes(log: &Link, sources: &[Link], pipeline: &str, nodes: &[&Node]) -> anyhow::Result<Survey> {
    let Survey { shards: mut others, expiries } = known(log, sources, Some(pipeline)).await?;
    let mut shards = Vec::new();
    for node in nodes {
        for number in 0..count(node, &others) {
            let index = others.iter().position(|it| it.node == node.name && it.shard == number);
            shards.push(match index {
                Some(index) => others.remove(index),
                None => status(log, never_started(log, node.reader(number)).await?).await?,
            });
        }
        shards.extend(others.extract_if(.., |it| it.node == node.name));
    }
    shards.extend(others);
    Ok(Survey { shards, expiries })
}

/// How many shards `node` has. After a rescale the log decides, as this process may have read the file before it.
pub(crate) fn count(node: &Node, known: &[ShardStatus]) -> u32 {
    let rescaled = known.iter().filter(|it| it.entry.scale.generation > 0 && !it.entry.scale.is_retired);
    rescaled.filter(|it| it.node == node.name).map(|it| it.shard + 1).max().unwrap_or(node.shards)
}

/// All of its input is lag.
async fn never_started(log: &Link, reader: Reader) -> anyhow::Result<ReaderInfo> {
    let mut lags = Vec::new();
    for of in &reader.reads {
        let stream = log::find(log.as_ref(), &of.stream).await?;
        let Some(extent) = stream.and_then(|it| it.partitions.get(of.partition as usize).copied()) else { continue };
        let oldest = match log::read(log.as_ref(), of, extent.start, extent.start.plus(1).min(extent.end)).await {
            Err(stylus_client::Error::Lost { .. }) => Vec::new(),
            oldest => oldest?,
        };
        let age = oldest.first().map(|batch| SystemClock.now().since(batch.appended())).unwrap_or_default();
        lags.push(Lag { of: of.clone(), records: extent.end.since(extent.start), age });
    }
    Ok(ReaderInfo { reader, lags, checkpointed: None, uploaded: None, epoch: Epoch(0), heard: None, holds: Vec::new() })
}

async fn status(log: &Link, info: ReaderInfo) -> anyhow::Result<ShardStatus> {
    let ReaderInfo { reader, lags, checkpointed, uploaded, epoch, heard, holds } = info;
    let stream = log::find(log.as_ref(), &reader.journal.stream).await?;
    let entry = match stream.and_then(|it| it.partitions.get(reader.journal.partition as usize).copied()) {
        Some(extent) => {
            log::last_readable(log.as_ref(), &reader.journal, extent).await?.map(|it| Entry::decode(&it)).transpose()?
        }
        None => None,
    };
    let entry = entry.unwrap_or_default();
    let age = |time: Timestamp| SystemClock.now().since(time).as_secs_f64();
    let (state, figures) = vitals(heard, pulse::patience(log));
    Ok(ShardStatus {
        stream: reader.journal.stream.trim_end_matches(".journal").into(),
        pipeline: reader.pipeline,
        node: reader.node,
        shard: reader.journal.partition,
        step: entry.number.0,
        lag_records: lags.iter().map(|lag| lag.records).sum(),
        lag_seconds: lags.iter().map(|lag| lag.age).max().unwrap_or_default().as_secs_f64(),
        watermark: watermark(&entry),
        rejects: entry.rejects,
        differing_steps: entry.differing,
        checkpoint_age_seconds: checkpointed.map(age),
        upload_age_seconds: uploaded.map(age),
        lags,
        state,
        watermark_delay_seconds: watermark(&entry).map(age),
        state_bytes: figures.as_ref().and_then(|figures| figures.state_bytes),
        figures,
        epoch,
        holds,
        entry,
    })
}

/// A pulse of a later release, which cannot be read, is still a sign of life.
fn vitals(heard: Option<Heard>, patience: Duration) -> (State, Option<Figures>) {
    let Some(Heard { age, figures }) = heard else { return (State::Down, None) };
    match Figures::decode(&figures).ok() {
        figures if age > patience => (State::Down, figures.map(Figures::left_behind)),
        Some(figures) if !figures.is_running => (State::Starting, Some(figures)),
        figures => (State::Running, figures),
    }
}

/// The event time that the shard has reached in the streams that it reads. After a drain its results
/// are further on than they are.
fn watermark(entry: &Entry) -> Option<Timestamp> {
    let least = |watermarks: &Watermarks| watermarks.values().copied().min();
    let is_read = |stream: &String| !entry.marks.contains_key(stream);
    let read =
        entry.times.iter().filter(|(stream, _)| is_read(stream)).filter_map(|(_, it)| least(&it.watermarks)).min();
    let results = entry.marks.iter().filter(|(stream, _)| !entry.times.contains_key(*stream));
    let emitted = results.filter_map(|(_, mark)| least(&mark.watermarks)).min();
    [read, emitted].into_iter().flatten().filter(|time| stylus::codec::timestamp::rfc3339(*time).is_some()).max()
}

fn as_text<S: Serializer>(time: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
    time.and_then(stylus::codec::timestamp::rfc3339).serialize(serializer)
}

fn by_reason<S: Serializer>(counts: &Counts, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(Reason::ALL.map(|reason| (reason.name(), counts.get(reason))))
}
