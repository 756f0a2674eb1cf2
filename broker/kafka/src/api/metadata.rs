//! The topics and their partitions. Asking for one that does not exist makes it, if the client allows that.

use std::collections::BTreeMap;
use std::str::FromStr;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use stylus_broker::store::{Admin, Summary, View};

use super::{Call, NODE, cluster, distinct, text};
use crate::fault::Fault;
use crate::settings::{PARTITIONS, RETENTION};

pub async fn answer(call: &Call, request: MetadataRequest) -> MetadataResponse {
    // Version 0 has no null, and asks for all with an empty list.
    let topics = match request.topics.filter(|topics| call.version() > 0 || !topics.is_empty()) {
        None => call.view().summaries().iter().map(|stream| describe(call.view(), stream)).collect(),
        Some(topics) => named(call, topics, request.allow_auto_topic_creation).await,
    };
    let address = &call.session.address;
    let broker = MetadataResponseBroker::default().with_node_id(NODE);
    MetadataResponse::default()
        .with_brokers(vec![broker.with_host(text(&address.host)).with_port(address.port.into())])
        .with_cluster_id(Some(cluster::id(call)))
        .with_controller_id(NODE)
        .with_topics(topics)
}

/// The log's id and the stream's number, as a UUID. So a topic that is made again has another id.
pub fn topic_id<Uuid: FromStr + Default>(view: &View, stream: &Summary) -> Uuid {
    format!("{:032x}", id_bits(view, stream)).parse().unwrap_or_default()
}

/// Every stream, by the bits of its id.
pub fn by_id(view: &View) -> BTreeMap<u128, Summary> {
    view.summaries().into_iter().map(|stream| (id_bits(view, &stream), stream)).collect()
}

fn id_bits(view: &View, stream: &Summary) -> u128 {
    u128::from(view.log_id().0) << 64 | u128::from(stream.number)
}

async fn named(call: &Call, topics: Vec<MetadataRequestTopic>, may_create: bool) -> Vec<MetadataResponseTopic> {
    let view = call.view();
    let topics = distinct(topics, |topic| (topic.topic_id, topic.name.clone().filter(|_| topic.topic_id.is_nil())));
    let names = topics.iter().filter(|topic| topic.topic_id.is_nil()).filter_map(|topic| topic.name.as_ref());
    let missing: Vec<_> = names.map(|name| name.as_str()).filter(|name| view.summary(name).is_none()).collect();
    let add = |name| Ok((name, Admin::Add { partitions: PARTITIONS, retention: RETENTION }));
    // Even where nothing is to be made, a rehearsal tells a name that cannot exist from one that does not.
    let results = call.administer(missing.iter().copied().map(add).collect(), !may_create).await;
    let faults: BTreeMap<_, _> = missing.into_iter().zip(results).collect();
    let ids = if topics.iter().all(|topic| topic.topic_id.is_nil()) { BTreeMap::new() } else { by_id(view) };

    let look_up = |topic: &MetadataRequestTopic| match &topic.name {
        Some(name) if topic.topic_id.is_nil() => view.summary(name).ok_or_else(|| match faults.get(name.as_str()) {
            Some(Err(Fault { error: error @ ResponseError::InvalidTopicException, .. })) => *error,
            Some(Err(Fault { error: error @ ResponseError::PolicyViolation, .. })) if may_create => *error,
            _ => ResponseError::UnknownTopicOrPartition,
        }),
        _ => ids.get(&topic.topic_id.as_u128()).cloned().ok_or(ResponseError::UnknownTopicId),
    };
    let answer = |topic: &MetadataRequestTopic| match look_up(topic) {
        Ok(stream) => describe(view, &stream),
        Err(error) => MetadataResponseTopic::default()
            .with_error_code(error.code())
            .with_name(topic.name.clone().or_else(|| (call.version() < 12).then(Default::default)))
            .with_topic_id(topic.topic_id),
    };
    topics.iter().map(answer).collect()
}

/// Partitions have no leader's epoch, since the leader never changes.
fn describe(view: &View, stream: &Summary) -> MetadataResponseTopic {
    let partition = MetadataResponsePartition::default().with_leader_id(NODE);
    let partition = partition.with_replica_nodes(vec![NODE]).with_isr_nodes(vec![NODE]);
    let partitions =
        (0..stream.config.partitions).map(|index| partition.clone().with_partition_index(index.cast_signed()));
    MetadataResponseTopic::default()
        .with_name(Some(text(&stream.config.name).into()))
        .with_topic_id(topic_id(view, stream))
        .with_is_internal(stream.is_journal)
        .with_partitions(partitions.collect())
}
