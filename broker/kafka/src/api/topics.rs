//! Making and deleting topics, and adding partitions.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse, DeleteTopicsRequest,
    DeleteTopicsResponse,
};
use stylus_broker::store::{Admin, View};
use stylus_client::protocol::Retention;

use super::{Call, NODE, configs, distinct, metadata, text};
use crate::fault::{self, Fault};
use crate::settings::{self, Changes};

/// For a count that the client leaves to the broker.
const DEFAULT: i32 = -1;

pub async fn create(call: &Call, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let topics = distinct(request.topics, |topic| topic.name.clone());
    let shapes: Vec<_> = topics.iter().map(shape).collect();
    let plans = topics.iter().zip(shapes.clone()).map(|(topic, shape)| {
        shape.map(|(partitions, retention)| (topic.name.as_str(), Admin::Add { partitions, retention }))
    });
    let results = call.administer(plans.collect(), request.validate_only).await;
    let answers = topics.into_iter().zip(shapes).zip(results).map(|((topic, shape), result)| {
        let mut answer = CreatableTopicResult::default();
        (answer.error_code, answer.error_message) = fault::fields(&result);
        if let Ok((partitions, retention)) = result.and(shape) {
            let configs = settings::of_topic(retention).into_iter().map(|it| {
                let config = CreatableTopicConfigs::default().with_config_source(configs::source(&it));
                config.with_name(it.name.into()).with_value(Some(text(it.value))).with_read_only(it.is_fixed)
            });
            (answer.num_partitions, answer.replication_factor) = (partitions.cast_signed(), 1);
            answer.configs = Some(configs.collect());
            let made = call.view().summary(&topic.name);
            answer.topic_id = made.map(|stream| metadata::topic_id(call.view(), &stream)).unwrap_or_default();
        }
        answer.with_name(topic.name)
    });
    CreateTopicsResponse::default().with_topics(answers.collect())
}

/// The count of partitions and the retention that are asked for.
fn shape(topic: &CreatableTopic) -> Result<(u32, Retention), Fault> {
    if !matches!(topic.replication_factor.into(), DEFAULT | 1) {
        let message = format!("there is one broker, so the replication factor cannot be {}", topic.replication_factor);
        return Err(Fault::new(ResponseError::InvalidReplicationFactor, message));
    }
    let mut indexes: Vec<_> = topic.assignments.iter().map(|it| it.partition_index).collect();
    indexes.sort_unstable();
    if topic.assignments.iter().any(|it| it.broker_ids != [NODE]) || (0..).zip(&indexes).any(|(at, index)| at != *index)
    {
        return Err(misassigned());
    }
    let partitions = match (topic.num_partitions, indexes.len()) {
        (DEFAULT, 0) => settings::PARTITIONS,
        (DEFAULT, assigned) => assigned as u32,
        (count, 0) => count.try_into().unwrap_or(0),
        _ => {
            return Err(Fault::new(
                ResponseError::InvalidRequest,
                "give a count of partitions or their brokers, not both",
            ));
        }
    };
    let changes =
        topic.configs.iter().try_fold(Changes::default(), |all, it| all.with(&it.name, it.value.as_deref()))?;
    Ok((partitions, changes.retention()))
}

fn misassigned() -> Fault {
    let message = format!("each new partition must be assigned once, to broker {} alone", NODE.0);
    Fault::new(ResponseError::InvalidReplicaAssignment, message)
}

pub async fn delete(call: &Call, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let named = request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name)));
    let mut topics = distinct(named.chain(request.topics).collect(), |topic| (topic.name.clone(), topic.topic_id));
    let ids =
        if topics.iter().all(|topic| topic.name.is_some()) { BTreeMap::new() } else { metadata::by_id(call.view()) };
    for topic in topics.iter_mut().filter(|topic| topic.name.is_none()) {
        topic.name = ids.get(&topic.topic_id.as_u128()).map(|stream| text(&stream.config.name).into());
    }
    let plans = topics.iter().map(|topic| match &topic.name {
        Some(name) => Ok((name.as_str(), Admin::Delete)),
        None => Err(Fault::new(ResponseError::UnknownTopicId, "no topic has this id")),
    });
    let results = call.administer(plans.collect(), false).await;
    let answers = topics.into_iter().zip(results).map(|(topic, result)| {
        let mut answer = DeletableTopicResult::default().with_name(topic.name).with_topic_id(topic.topic_id);
        (answer.error_code, answer.error_message) = fault::fields(&result);
        answer
    });
    DeleteTopicsResponse::default().with_responses(answers.collect())
}

pub async fn grow(call: &Call, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let topics = distinct(request.topics, |topic| topic.name.clone());
    let plans = topics.iter().map(|topic| Ok((topic.name.as_str(), growth(call.view(), topic)?)));
    let results = call.administer(plans.collect(), request.validate_only).await;
    let answers = topics.into_iter().zip(results).map(|(topic, result)| {
        let mut answer = CreatePartitionsTopicResult::default().with_name(topic.name);
        (answer.error_code, answer.error_message) = fault::fields(&result);
        answer
    });
    CreatePartitionsResponse::default().with_results(answers.collect())
}

fn growth(view: &View, topic: &CreatePartitionsTopic) -> Result<Admin, Fault> {
    let count = u32::try_from(topic.count).unwrap_or(0);
    // Some clients send an empty list for none.
    if let Some(assignments) = topic.assignments.as_ref().filter(|assignments| !assignments.is_empty()) {
        let old = view.summary(&topic.name).ok_or_else(Fault::no_topic)?.config.partitions;
        if assignments.len() != count.saturating_sub(old) as usize
            || assignments.iter().any(|it| it.broker_ids != [NODE])
        {
            return Err(misassigned());
        }
    }
    Ok(Admin::Grow(count))
}
