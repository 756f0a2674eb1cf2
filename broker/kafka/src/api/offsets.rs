//! The offsets that groups commit. The broker stores them as bookmarks.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse, OffsetFetchRequest,
    OffsetFetchResponse, TopicName,
};
use kafka_protocol::protocol::StrBytes;
use stylus_broker::store::{Bookmark, Moves, Outcome, Refusal, Rule, View, Write};
use stylus_client::Offset;
use stylus_client::protocol::PartitionId;

use super::membership::check_name;
use super::{Call, distinct, partition, signed, text};
use crate::fault;
use crate::group::{Group, Identity};
use crate::limits::NOTE_BYTES;

/// By topic, each partition's index, offset and text.
type Committed = Vec<(TopicName, Vec<(i32, i64, StrBytes)>)>;

pub async fn commit(call: &Call, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let (mut places, mut topics) = (BTreeMap::new(), Vec::new());
    for topic in request.topics {
        let answer = |wanted: &OffsetCommitRequestPartition| {
            let of = partition(&topic.name, wanted.partition_index);
            let result = bookmark(call.view(), &of, wanted).map(|bookmark| drop(places.insert(of, bookmark)));
            let answer = OffsetCommitResponsePartition::default().with_partition_index(wanted.partition_index);
            answer.with_error_code(fault::code(&result))
        };
        let partitions = topic.partitions.iter().map(answer).collect();
        topics.push(OffsetCommitResponseTopic::default().with_name(topic.name).with_partitions(partitions));
    }
    let from = Identity { member: &request.member_id, instance: request.group_instance_id.as_deref() };
    // Queued under the group's lock, so that it cannot land after a commit of the next generation.
    let queued = call.session.coordinator.with(&request.group_id, |group, now| {
        check_name(&request.group_id)?;
        group.check_commit(from, request.generation_id_or_member_epoch, now)?;
        let moves = Moves { group: request.group_id.to_string(), kind: group.kind.clone(), places };
        Ok(call.submit(vec![Write::Bookmark(moves)]))
    });
    let code = fault::code(&settle(queued).await);
    for answer in topics.iter_mut().flat_map(|topic| &mut topic.partitions).filter(|it| it.error_code == 0) {
        answer.error_code = code;
    }
    OffsetCommitResponse::default().with_topics(topics)
}

/// A negative offset is what a fetch gives for none, so committing one removes the bookmark.
fn bookmark(
    view: &View,
    of: &PartitionId,
    it: &OffsetCommitRequestPartition,
) -> Result<Option<Bookmark>, ResponseError> {
    view.extent(of).ok_or(ResponseError::UnknownTopicOrPartition)?;
    let note = it.committed_metadata.as_deref().unwrap_or_default();
    if note.len() > NOTE_BYTES {
        return Err(ResponseError::OffsetMetadataTooLarge);
    }
    Ok(it.committed_offset.try_into().ok().map(|offset| Bookmark { offset: Offset(offset), note: note.to_owned() }))
}

/// Waits for a write about a group. If the disk is full or failing, clients try again.
pub async fn settle(queued: Result<impl Future<Output = Vec<Outcome>>, ResponseError>) -> Result<(), ResponseError> {
    match queued?.await.pop() {
        Some(Ok(_)) => Ok(()),
        Some(Err(Refusal::Breaks(Rule::Capacity, _))) => Err(ResponseError::InvalidCommitOffsetSize),
        _ => Err(ResponseError::CoordinatorNotAvailable),
    }
}

pub fn fetch(call: &Call, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if call.version() < 8 {
        let wanted = request.topics.map(|all| all.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
        let topics = committed(call.view(), &request.group_id, wanted).into_iter().map(|(name, partitions)| {
            let partitions = partitions.into_iter().map(|(index, offset, note)| {
                let answer = OffsetFetchResponsePartition::default().with_partition_index(index);
                answer.with_committed_offset(offset).with_metadata(Some(note))
            });
            OffsetFetchResponseTopic::default().with_name(name).with_partitions(partitions.collect())
        });
        return OffsetFetchResponse::default().with_topics(topics.collect());
    }
    let groups = distinct(request.groups, |group| group.group_id.clone()).into_iter().map(|group| {
        let wanted = group.topics.map(|all| all.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
        let topics = committed(call.view(), &group.group_id, wanted).into_iter().map(|(name, partitions)| {
            let partitions = partitions.into_iter().map(|(index, offset, note)| {
                let answer = OffsetFetchResponsePartitions::default().with_partition_index(index);
                answer.with_committed_offset(offset).with_metadata(Some(note))
            });
            OffsetFetchResponseTopics::default().with_name(name).with_partitions(partitions.collect())
        });
        OffsetFetchResponseGroup::default().with_topics(topics.collect()).with_group_id(group.group_id)
    });
    OffsetFetchResponse::default().with_groups(groups.collect())
}

/// The offsets of the partitions that are `wanted`, each once, or else all that the group has.
fn committed(view: &View, group: &str, wanted: Option<Vec<(TopicName, Vec<i32>)>>) -> Committed {
    let places = view.bookmarks(group).unwrap_or_default().places;
    let mut indexes = BTreeMap::<TopicName, Vec<i32>>::new();
    let all = || places.keys().map(|of| (text(&of.stream).into(), vec![of.partition.cast_signed()])).collect();
    for (name, more) in wanted.unwrap_or_else(all) {
        indexes.entry(name).or_default().extend(more);
    }
    let topics = indexes.into_iter().map(|(name, indexes)| {
        let partitions =
            distinct(indexes, |index| *index).into_iter().map(|index| match places.get(&partition(&name, index)) {
                Some(Bookmark { offset, note }) => (index, signed(*offset), text(note)),
                None => (index, -1, StrBytes::new()),
            });
        let partitions = partitions.collect();
        (name, partitions)
    });
    topics.collect()
}

pub async fn delete(call: &Call, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let mut topics = Vec::new();
    let has_bookmarks = call.view().bookmarks(&request.group_id).is_some();
    let queued = call.session.coordinator.with(&request.group_id, |group, _| {
        call.may_delete_offsets()?;
        if group.kind.is_empty() && !has_bookmarks {
            return Err(ResponseError::GroupIdNotFound);
        }
        let subscribed = subscriptions(group).ok_or(ResponseError::NonEmptyGroup)?;
        let mut places = BTreeMap::new();
        for topic in request.topics {
            let partitions = topic.partitions.iter().map(|wanted| {
                let of = partition(&topic.name, wanted.partition_index);
                let result = match call.view().extent(&of) {
                    None => Err(ResponseError::UnknownTopicOrPartition),
                    Some(_) if subscribed.contains(topic.name.as_bytes()) => Err(ResponseError::GroupSubscribedToTopic),
                    Some(_) => Ok(places.insert(of, None)),
                };
                let answer = OffsetDeleteResponsePartition::default().with_partition_index(wanted.partition_index);
                answer.with_error_code(fault::code(&result))
            });
            topics
                .push(OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name));
        }
        Ok(call.submit(vec![Write::Bookmark(Moves {
            group: request.group_id.to_string(),
            kind: String::new(),
            places,
        })]))
    });
    OffsetDeleteResponse::default().with_error_code(fault::code(&settle(queued).await)).with_topics(topics)
}

/// The topics that the members read; `None` if they are not consumers.
fn subscriptions(group: &Group) -> Option<BTreeSet<&[u8]>> {
    let mut topics = BTreeSet::new();
    for member in group.members.values() {
        topics.extend(member.profile.topics().filter(|_| group.kind == "consumer")?);
    }
    Some(topics)
}
