//! The APIs of `group.protocol=consumer` (KIP-848).

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::{self as described, DescribedGroup};
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse, GroupId,
};
use raftsman_coordinator::groups::{
    ConsumerGroupDescription, GroupProtocol, HeartbeatRequest, HeartbeatResponse, Partitions, by_topic,
};
use raftsman_ids::{PartitionId, TopicId};
use raftsman_metadata::Image;

use crate::caller::Call;
use crate::guard::MemberAuthorizer;
use crate::translate::{GROUP_OPERATIONS, distinct, explain, millis, operations, text, topic_name};

/// The member types. A group has classic members while it changes protocol.
const CLASSIC_MEMBER: i8 = 0;
const CONSUMER_MEMBER: i8 = 1;

pub(super) async fn heartbeat(
    call: &Call<'_>,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let owned = request.topic_partitions.as_ref().map(|topics| {
        let partitions = topics.iter().flat_map(|owned| {
            owned.partitions.iter().map(|&index| PartitionId { topic: TopicId(owned.topic_id), index })
        });
        partitions.collect()
    });
    let client_host = call.client_host();
    let heartbeat = HeartbeatRequest {
        group: &request.group_id,
        member_id: &request.member_id,
        member_epoch: request.member_epoch,
        instance_id: request.instance_id.as_deref(),
        rack: request.rack_id.as_deref(),
        client_id: &call.client_id,
        client_host: &client_host,
        connected: call.connected,
        authorizer: MemberAuthorizer::of(call),
        rebalance_timeout: millis(request.rebalance_timeout_ms),
        topics: request.subscribed_topic_names.as_ref().map(|names| names.iter().map(|name| name.as_str()).collect()),
        pattern: request.subscribed_topic_regex.as_deref(),
        assignor: request.server_assignor.as_deref(),
        owned,
    };
    let outcome =
        call.broker.groups.heartbeat(heartbeat.group, |shard, now| shard.handle_consumer_heartbeat(now, &heartbeat));
    match explain(outcome.await) {
        Ok(response) => to_wire(response),
        Err((code, message)) => {
            ConsumerGroupHeartbeatResponse::default().with_error_code(code).with_error_message(message)
        }
    }
}

fn to_wire(response: HeartbeatResponse) -> ConsumerGroupHeartbeatResponse {
    let assignment = response.assignment.map(|partitions| {
        let topics = by_topic(&partitions).into_iter();
        let topics =
            topics.map(|(id, indexes)| TopicPartitions::default().with_topic_id(id.0).with_partitions(indexes));
        Assignment::default().with_topic_partitions(topics.collect())
    });
    ConsumerGroupHeartbeatResponse::default()
        .with_member_id(Some(text(&response.member_id)))
        .with_member_epoch(response.member_epoch)
        .with_heartbeat_interval_ms(response.heartbeat_interval.as_millis() as i32)
        .with_assignment(assignment)
}

pub(super) async fn describe(call: &Call<'_>, request: ConsumerGroupDescribeRequest) -> ConsumerGroupDescribeResponse {
    let mut response = ConsumerGroupDescribeResponse::default();
    for id in distinct(request.group_ids, GroupId::clone) {
        let refuse = |error: ResponseError| DescribedGroup::default().with_error_code(error.code());
        let described = match call.broker.groups.call(&id, |shard, _| shard.describe_consumer_group(&id)).await {
            _ if id.is_empty() => refuse(ResponseError::InvalidGroupId),
            Ok(Some(group)) => describe_group(group, &call.cluster.controller.image()),
            // Clients then try DescribeGroups.
            Ok(None) => refuse(ResponseError::GroupIdNotFound)
                .with_error_message(Some(text("there is no such group with group.protocol=consumer"))),
            Err(error) => refuse(error),
        };
        let allowed = operations(request.include_authorized_operations, GROUP_OPERATIONS);
        response.groups.push(described.with_group_id(id).with_authorized_operations(allowed));
    }
    response
}

fn describe_group(group: ConsumerGroupDescription, image: &Image) -> DescribedGroup {
    let members = group.members.into_iter().map(|member| {
        described::Member::default()
            .with_member_id(text(&member.member_id))
            .with_instance_id(member.instance_id.as_deref().map(text))
            .with_rack_id(member.rack.as_deref().map(text))
            .with_member_epoch(member.epoch)
            .with_client_id(text(&member.client_id))
            .with_client_host(text(&member.client_host))
            .with_subscribed_topic_names(member.topics.iter().map(|name| topic_name(name)).collect())
            .with_subscribed_topic_regex(member.pattern.as_deref().map(text))
            .with_assignment(with_names(&member.assigned, image))
            .with_target_assignment(with_names(&member.target, image))
            .with_member_type(if member.protocol == GroupProtocol::Classic { CLASSIC_MEMBER } else { CONSUMER_MEMBER })
    });
    DescribedGroup::default()
        .with_group_state(text(group.state.name()))
        .with_group_epoch(group.epoch)
        .with_assignment_epoch(group.target_epoch)
        .with_assignor_name(text(group.assignor.name()))
        .with_members(members.collect())
}

/// Gives an assignment its topic names, and leaves out topics that have been deleted.
fn with_names(partitions: &Partitions, image: &Image) -> described::Assignment {
    let topics = by_topic(partitions).into_iter().filter_map(|(id, indexes)| {
        let topic = described::TopicPartitions::default().with_topic_id(id.0).with_partitions(indexes);
        Some(topic.with_topic_name(topic_name(&image.topic(id)?.name)))
    });
    described::Assignment::default().with_topic_partitions(topics.collect())
}
