//! Listing, describing and deleting groups. A group exists while it has members or offsets, and for a while after.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse, ListGroupsRequest,
    ListGroupsResponse,
};
use kafka_protocol::protocol::StrBytes;
use stylus_broker::store::Write;

use super::offsets::settle;
use super::{Call, distinct, text};
use crate::fault;
use crate::group::Group;

const TYPE: &str = "classic";

pub fn list(call: &Call, request: &ListGroupsRequest) -> ListGroupsResponse {
    let stored = call.view().consumer_groups().into_iter().map(|(name, kind)| (name, (kind, "Empty")));
    let live = call.session.coordinator.each(|name, group| (name.to_owned(), (group.kind.clone(), group.state())));
    let all: BTreeMap<_, _> = stored.chain(live.into_iter().filter(|(_, (kind, _))| !kind.is_empty())).collect();
    let passes =
        |filter: &[StrBytes], word: &str| filter.is_empty() || filter.iter().any(|it| it.eq_ignore_ascii_case(word));
    let mut wanted_states = BTreeMap::new();
    let is_type_wanted = passes(&request.types_filter, TYPE);
    let wanted = all.into_iter().filter(|(_, (_, state))| {
        is_type_wanted && *wanted_states.entry(*state).or_insert_with(|| passes(&request.states_filter, state))
    });
    let groups = wanted.map(|(name, (kind, state))| {
        let group = ListedGroup::default().with_group_id(text(name).into()).with_protocol_type(text(kind));
        group.with_group_state(state.into()).with_group_type(TYPE.into())
    });
    ListGroupsResponse::default().with_groups(groups.collect())
}

pub fn describe(call: &Call, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let groups = distinct(request.groups, Clone::clone).into_iter().map(|name| {
        let live = call.session.coordinator.with(&name, |group, _| (!group.kind.is_empty()).then(|| described(group)));
        let group = live.unwrap_or_else(|| match call.view().bookmarks(&name) {
            Some(stored) => {
                DescribedGroup::default().with_group_state("Empty".into()).with_protocol_type(text(stored.kind))
            }
            None => DescribedGroup::default().with_group_state("Dead".into()),
        });
        group.with_group_id(name)
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

fn described(group: &Group) -> DescribedGroup {
    let protocol = group.settled_protocol();
    let members = group.members.iter().map(|(id, member)| {
        let profile = &member.profile;
        DescribedGroupMember::default()
            .with_member_id(text(id))
            .with_group_instance_id(profile.instance.as_ref().map(text))
            .with_client_id(text(&profile.client))
            .with_client_host(text(&profile.host))
            .with_member_metadata(protocol.and_then(|name| profile.metadata(name)).cloned().unwrap_or_default())
            .with_member_assignment(protocol.map(|_| member.assignment.clone()).unwrap_or_default())
    });
    DescribedGroup::default()
        .with_group_state(group.state().into())
        .with_protocol_type(text(&group.kind))
        .with_protocol_data(text(protocol.unwrap_or_default()))
        .with_members(members.collect())
}

pub async fn delete(call: &Call, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let begin = |name: &str| {
        call.may_delete_offsets()?;
        let has_bookmarks = call.view().bookmarks(name).is_some();
        call.session.coordinator.with(name, |group, _| {
            if !group.members.is_empty() {
                return Err(ResponseError::NonEmptyGroup);
            }
            if group.kind.is_empty() && !has_bookmarks {
                return Err(ResponseError::GroupIdNotFound);
            }
            group.forget();
            Ok(call.submit(vec![Write::Ungroup(name.to_owned())]))
        })
    };
    let names = distinct(request.groups_names, Clone::clone);
    let queued: Vec<_> = names.iter().map(|name| begin(name)).collect();
    let mut results = Vec::new();
    for (name, queued) in names.into_iter().zip(queued) {
        results.push(
            DeletableGroupResult::default().with_group_id(name).with_error_code(fault::code(&settle(queued).await)),
        );
    }
    DeleteGroupsResponse::default().with_results(results)
}
