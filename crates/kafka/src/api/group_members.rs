//! What the members of a group say: joining, syncing, heartbeating and leaving.

use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse,
    SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;
use raftsman_coordinator::groups::{
    DelayedResponse, JoinRequest, JoinResponse, LeavingMember, RequestingMember, SyncRequest,
};

use crate::caller::Call;
use crate::guard::MemberAuthorizer;
use crate::translate::{flatten, group_code, text};

const FIRST_JOIN_WITH_NULL_PROTOCOL: i16 = 7;

pub(super) async fn join(call: &Call<'_>, request: JoinGroupRequest) -> JoinGroupResponse {
    let client_host = call.client_host();
    let join = JoinRequest {
        group: &request.group_id,
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
        client_id: &call.client_id,
        client_host: &client_host,
        connected: call.connected,
        authorizer: MemberAuthorizer::of(call),
        session_timeout_ms: request.session_timeout_ms,
        rebalance_timeout_ms: request.rebalance_timeout_ms,
        protocol_type: &request.protocol_type,
        protocols: request.protocols.iter().map(|protocol| (protocol.name.as_str(), &protocol.metadata[..])).collect(),
        reason: request.reason.as_deref(),
        require_member_id: call.version >= 4,
        can_skip_assignment: call.version >= 9,
    };
    let reply =
        call.broker.groups.call_delayed(join.group, |shard, now, ticket| shard.handle_join(now, ticket, &join)).await;
    let refuse = |code: i16, member_id: &str| {
        let no_protocol = (call.version < FIRST_JOIN_WITH_NULL_PROTOCOL).then(StrBytes::default);
        JoinGroupResponse::default()
            .with_error_code(code)
            .with_member_id(text(member_id))
            .with_protocol_name(no_protocol)
    };
    match reply {
        Ok(DelayedResponse::Join(Ok(joined))) => welcome(joined),
        Ok(DelayedResponse::Join(Err(refused))) => refuse(refused.error.code(), &refused.member_id),
        Ok(DelayedResponse::Sync(_)) => unreachable!("a ticket is answered in kind"),
        Err(error) => refuse(error.code(), join.member_id),
    }
}

fn welcome(joined: JoinResponse) -> JoinGroupResponse {
    let members = joined.members.into_iter().map(|member| {
        let described =
            JoinGroupResponseMember::default().with_member_id(text(&member.member_id)).with_metadata(member.metadata);
        described.with_group_instance_id(member.instance_id.as_deref().map(text))
    });
    JoinGroupResponse::default()
        .with_generation_id(joined.generation)
        .with_protocol_type(Some(text(&joined.protocol_type)))
        .with_protocol_name(Some(text(&joined.protocol)))
        .with_leader(text(&joined.leader))
        .with_skip_assignment(joined.skip_assignment)
        .with_member_id(text(&joined.member_id))
        .with_members(members.collect())
}

pub(super) async fn sync(call: &Call<'_>, request: SyncGroupRequest) -> SyncGroupResponse {
    let sync = SyncRequest {
        requester: RequestingMember {
            group: &request.group_id,
            generation: request.generation_id,
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
        },
        protocol_type: request.protocol_type.as_deref(),
        protocol: request.protocol_name.as_deref(),
        assignments: request
            .assignments
            .iter()
            .map(|given| (given.member_id.as_str(), &given.assignment[..]))
            .collect(),
    };
    let response = SyncGroupResponse::default();
    match call
        .broker
        .groups
        .call_delayed(sync.requester.group, |shard, now, ticket| shard.handle_sync(now, ticket, &sync))
        .await
    {
        Ok(DelayedResponse::Sync(Ok(synced))) => response
            .with_protocol_type(Some(text(&synced.protocol_type)))
            .with_protocol_name(Some(text(&synced.protocol)))
            .with_assignment(synced.assignment),
        Ok(DelayedResponse::Sync(Err(error))) => response.with_error_code(error.code()),
        Ok(DelayedResponse::Join(_)) => unreachable!("a ticket is answered in kind"),
        Err(error) => response.with_error_code(error.code()),
    }
}

pub(super) async fn heartbeat(call: &Call<'_>, request: HeartbeatRequest) -> HeartbeatResponse {
    let requester = RequestingMember {
        group: &request.group_id,
        generation: request.generation_id,
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
    };
    let authorizer = MemberAuthorizer::of(call);
    let outcome = call
        .broker
        .groups
        .heartbeat(requester.group, |shard, now| shard.handle_heartbeat(now, &requester, authorizer.as_ref()))
        .await;
    HeartbeatResponse::default().with_error_code(flatten(outcome).err().unwrap_or(0))
}

pub(super) async fn leave(call: &Call<'_>, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let is_batched = call.version >= 3;
    let members =
        if is_batched { request.members } else { vec![MemberIdentity::default().with_member_id(request.member_id)] };
    let leavers = members.iter().map(|member| LeavingMember {
        member_id: &member.member_id,
        instance_id: member.group_instance_id.as_deref(),
        reason: member.reason.as_deref(),
    });
    let (group, leavers) = (&request.group_id, leavers.collect::<Vec<_>>());
    let outcomes =
        match flatten(call.broker.groups.call(group, |shard, now| shard.handle_leave(now, group, &leavers)).await) {
            Ok(outcomes) if is_batched => outcomes,
            Ok(outcomes) => {
                return LeaveGroupResponse::default().with_error_code(outcomes.first().map_or(0, group_code));
            }
            Err(code) => return LeaveGroupResponse::default().with_error_code(code),
        };
    let members = members.into_iter().zip(&outcomes).map(|(member, outcome)| {
        let response =
            MemberResponse::default().with_member_id(member.member_id).with_group_instance_id(member.group_instance_id);
        response.with_error_code(group_code(outcome))
    });
    LeaveGroupResponse::default().with_members(members.collect())
}
