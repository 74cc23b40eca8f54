//! The members of share groups (KIP-932).

use kafka_protocol::ResponseError;
use kafka_protocol::messages::share_group_describe_response::{self as described, DescribedGroup};
use kafka_protocol::messages::share_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{
    GroupId, ShareGroupDescribeRequest, ShareGroupDescribeResponse, ShareGroupHeartbeatRequest,
    ShareGroupHeartbeatResponse,
};
use raftsman_coordinator::groups::{HeartbeatResponse, ShareGroupDescription, ShareHeartbeatRequest, by_topic};
use raftsman_metadata::Image;

use crate::caller::Call;
use crate::translate::{GROUP_OPERATIONS, distinct, explain, operations, text, topic_name};

pub(super) async fn heartbeat(call: &Call<'_>, request: ShareGroupHeartbeatRequest) -> ShareGroupHeartbeatResponse {
    let client_host = call.client_host();
    let heartbeat = ShareHeartbeatRequest {
        group: &request.group_id,
        member_id: &request.member_id,
        member_epoch: request.member_epoch,
        rack: request.rack_id.as_deref(),
        client_id: &call.client_id,
        client_host: &client_host,
        topics: request.subscribed_topic_names.as_ref().map(|names| names.iter().map(|name| name.as_str()).collect()),
    };
    let groups = &call.broker.groups;
    match explain(groups.heartbeat(heartbeat.group, |shard, now| shard.handle_share_heartbeat(now, &heartbeat)).await) {
        Ok(response) => to_wire(response),
        Err((code, message)) => {
            ShareGroupHeartbeatResponse::default().with_error_code(code).with_error_message(message)
        }
    }
}

fn to_wire(response: HeartbeatResponse) -> ShareGroupHeartbeatResponse {
    let assignment = response.assignment.map(|partitions| {
        let topics = by_topic(&partitions).into_iter();
        let topics =
            topics.map(|(id, indexes)| TopicPartitions::default().with_topic_id(id.0).with_partitions(indexes));
        Assignment::default().with_topic_partitions(topics.collect())
    });
    ShareGroupHeartbeatResponse::default()
        .with_member_id(Some(text(&response.member_id)))
        .with_member_epoch(response.member_epoch)
        .with_heartbeat_interval_ms(response.heartbeat_interval.as_millis() as i32)
        .with_assignment(assignment)
}

pub(super) async fn describe(call: &Call<'_>, request: ShareGroupDescribeRequest) -> ShareGroupDescribeResponse {
    let mut response = ShareGroupDescribeResponse::default();
    for id in distinct(request.group_ids, GroupId::clone) {
        let refuse = |error: ResponseError| DescribedGroup::default().with_error_code(error.code());
        let described = match call.broker.groups.call(&id, |shard, _| shard.describe_share_group(&id)).await {
            _ if id.is_empty() => refuse(ResponseError::InvalidGroupId),
            Ok(Some(group)) => describe_group(group, &call.cluster.controller.image()),
            Ok(None) => {
                refuse(ResponseError::GroupIdNotFound).with_error_message(Some(text("there is no such share group")))
            }
            Err(error) => refuse(error),
        };
        let allowed = operations(request.include_authorized_operations, GROUP_OPERATIONS);
        response.groups.push(described.with_group_id(id).with_authorized_operations(allowed));
    }
    response
}

fn describe_group(group: ShareGroupDescription, image: &Image) -> DescribedGroup {
    let members = group.members.into_iter().map(|member| {
        let assigned = by_topic(&member.assigned).into_iter().filter_map(|(id, indexes)| {
            let topic = described::TopicPartitions::default().with_topic_id(id.0).with_partitions(indexes);
            Some(topic.with_topic_name(topic_name(&image.topic(id)?.name)))
        });
        described::Member::default()
            .with_member_id(text(&member.member_id))
            .with_rack_id(member.rack.as_deref().map(text))
            .with_member_epoch(member.epoch)
            .with_client_id(text(&member.client_id))
            .with_client_host(text(&member.client_host))
            .with_subscribed_topic_names(member.topics.iter().map(|name| topic_name(name)).collect())
            .with_assignment(described::Assignment::default().with_topic_partitions(assigned.collect()))
    });
    DescribedGroup::default()
        .with_group_state(text(group.state.name()))
        .with_group_epoch(group.epoch)
        .with_assignment_epoch(group.epoch)
        .with_assignor_name(text(group.assignor))
        .with_members(members.collect())
}
