//! Joining, syncing, staying in and leaving a consumer group.

use std::io;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse,
    SyncGroupRequest, SyncGroupResponse,
};

use super::{Answer, Call, millis, text};
use crate::fault;
use crate::group::{Identity, Join, Outcome, Profile, Sync, Welcome};
use crate::limits::{GROUP_NAME_BYTES, MEMBERS, PROTOCOLS, SESSION};

/// A member's id begins with this much of its client's.
const CLIENT_ID_CHARS: usize = 128;

pub fn check_name(group: &str) -> Result<(), ResponseError> {
    if (1..=GROUP_NAME_BYTES).contains(&group.len()) { Ok(()) } else { Err(ResponseError::InvalidGroupId) }
}

/// The request and its memory are let go before the wait, which other members can draw out.
pub async fn join(call: Call, body: Bytes) -> io::Result<Answer> {
    let (session, envelope) = (call.session.clone(), call.envelope);
    let request: JoinGroupRequest = call.decode(body)?;
    let pending = read_join(&call, &request).map(|join| session.coordinator.join(&request.group_id, join));
    let response = JoinGroupResponse::default().with_member_id(text(request.member_id.as_str()));
    drop((call, request));
    let outcome = match pending {
        Ok(pending) => session.coordinator.outcome(pending).await,
        Err(error) => Outcome::Refused(error),
    };
    let response = match outcome {
        Outcome::Joined(welcome) => joined(welcome),
        Outcome::Invited(id) => {
            response.with_member_id(text(id)).with_error_code(ResponseError::MemberIdRequired.code())
        }
        other => response.with_error_code(error_code(&other)),
    };
    session.reply(envelope, &response)
}

pub async fn sync(call: Call, body: Bytes) -> io::Result<Answer> {
    let (session, envelope) = (call.session.clone(), call.envelope);
    let request: SyncGroupRequest = call.decode(body)?;
    let sync = Sync {
        from: Identity { member: &request.member_id, instance: request.group_instance_id.as_deref() },
        generation: request.generation_id,
        kind: request.protocol_type.as_deref(),
        protocol: request.protocol_name.as_deref(),
        assignments: request.assignments.iter().map(|it| (it.member_id.as_str(), &it.assignment[..])).collect(),
    };
    let pending = session.coordinator.sync(&request.group_id, &sync);
    drop(sync);
    drop((call, request));
    let response = match session.coordinator.outcome(pending).await {
        Outcome::Assigned { kind, protocol, assignment } => SyncGroupResponse::default()
            .with_protocol_type(Some(text(kind)))
            .with_protocol_name(Some(text(protocol)))
            .with_assignment(assignment),
        other => SyncGroupResponse::default().with_error_code(error_code(&other)),
    };
    session.reply(envelope, &response)
}

pub fn heartbeat(call: &Call, request: &HeartbeatRequest) -> HeartbeatResponse {
    let from = Identity { member: &request.member_id, instance: request.group_instance_id.as_deref() };
    let coordinator = &call.session.coordinator;
    let result = coordinator.with(&request.group_id, |group, now| group.heartbeat(from, request.generation_id, now));
    HeartbeatResponse::default().with_error_code(fault::code(&result))
}

pub fn leave(call: &Call, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let response = LeaveGroupResponse::default();
    if request.members.len() > MEMBERS {
        return response.with_error_code(ResponseError::InvalidRequest.code());
    }
    call.session.coordinator.with(&request.group_id, |group, now| {
        let mut leave =
            |member: &str, instance: Option<&str>| fault::code(&group.leave(Identity { member, instance }, now));
        if call.version() < 3 {
            return response.with_error_code(leave(&request.member_id, None));
        }
        let members = request.members.into_iter().map(|it| {
            MemberResponse::default()
                .with_error_code(leave(&it.member_id, it.group_instance_id.as_deref()))
                .with_member_id(it.member_id)
                .with_group_instance_id(it.group_instance_id)
        });
        response.with_members(members.collect())
    })
}

/// Copies all that it keeps, since a slice would keep the whole frame in memory.
fn read_join(call: &Call, request: &JoinGroupRequest) -> Result<Join, ResponseError> {
    check_name(&request.group_id)?;
    let session_timeout = millis(request.session_timeout_ms);
    if !SESSION.contains(&session_timeout) {
        return Err(ResponseError::InvalidSessionTimeout);
    }
    let names = request.protocols.iter().map(|protocol| &protocol.name).chain([&request.protocol_type]);
    let is_too_long = names.chain(&request.group_instance_id).any(|name| name.len() > GROUP_NAME_BYTES);
    if is_too_long || request.protocols.len() > PROTOCOLS {
        return Err(ResponseError::InvalidRequest);
    }
    if request.protocol_type.is_empty() {
        return Err(ResponseError::InconsistentGroupProtocol);
    }
    let client: String = call.client_id.chars().take(CLIENT_ID_CHARS).collect();
    let instance = request.group_instance_id.as_ref().map(ToString::to_string);
    let protocols = request.protocols.iter().map(|it| (it.name.to_string(), Bytes::copy_from_slice(&it.metadata)));
    Ok(Join {
        member: request.member_id.to_string(),
        fresh_id: format!("{}-{:032x}", instance.as_ref().unwrap_or(&client), fastrand::u128(..)),
        takes_invitation: call.version() >= 4,
        can_skip_assignment: call.version() >= 9,
        kind: request.protocol_type.to_string(),
        profile: Profile {
            instance,
            client,
            host: format!("/{}", call.session.peer),
            session_timeout,
            // Version 0 has only the one time-out.
            rebalance_timeout: if request.rebalance_timeout_ms > 0 {
                millis(request.rebalance_timeout_ms)
            } else {
                session_timeout
            },
            protocols: protocols.collect(),
        },
    })
}

fn joined(welcome: Welcome) -> JoinGroupResponse {
    let members = welcome.members.into_iter().map(|(id, instance, metadata)| {
        let member = JoinGroupResponseMember::default().with_member_id(text(id));
        member.with_group_instance_id(instance.map(text)).with_metadata(metadata)
    });
    JoinGroupResponse::default()
        .with_generation_id(welcome.generation)
        .with_protocol_type(Some(text(welcome.kind)))
        .with_protocol_name(Some(text(welcome.protocol)))
        .with_leader(text(welcome.leader))
        .with_skip_assignment(welcome.skips_assignment)
        .with_member_id(text(welcome.member))
        .with_members(members.collect())
}

fn error_code(outcome: &Outcome) -> i16 {
    if let Outcome::Refused(error) = outcome { error.code() } else { ResponseError::RebalanceInProgress.code() }
}
