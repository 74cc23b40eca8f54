//! The cluster's brokers, its Raft group, and one broker's disk.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::describe_quorum_response::{Listener, Node, PartitionData, ReplicaState, TopicData};
use kafka_protocol::messages::{
    BrokerId, DescribeClusterRequest, DescribeClusterResponse, DescribeLogDirsRequest, DescribeLogDirsResponse,
    DescribeQuorumRequest, DescribeQuorumResponse, UnregisterBrokerRequest, UnregisterBrokerResponse,
};
use raftsman_controller::{QuorumMember, QuorumStatus};
use raftsman_decisions::{Cause, Decommission};
use raftsman_ids::{NodeId, Timestamp};
use raftsman_metadata::NodeState;

use super::metadata::contact_for_admin;
use crate::caller::Call;
use crate::translate::{CLUSTER_OPERATIONS, broker_id, operations, status, text, topic_name};

const BROKER_ENDPOINTS: i8 = 1;
/// From this version, DescribeQuorum gives the nodes' addresses and directory ids.
const FIRST_QUORUM_WITH_NODES: i16 = 2;
/// Kafka's name for its Raft log, which its tools ask for.
const METADATA_TOPIC: &str = "__cluster_metadata";

pub(super) async fn describe_cluster(call: &Call<'_>, request: DescribeClusterRequest) -> DescribeClusterResponse {
    if request.endpoint_type != BROKER_ENDPOINTS {
        let refusal = DescribeClusterResponse::default().with_error_code(ResponseError::MismatchedEndpointType.code());
        return refusal.with_error_message(Some(text("controllers have no Kafka endpoint: ask for brokers")));
    }
    let view = call.cluster.view();
    let brokers =
        view.image.brokers().filter(|node| node.is_active() || request.include_fenced_brokers).filter_map(|node| {
            let address = call.address_of(node)?;
            let broker =
                DescribeClusterBroker::default().with_broker_id(BrokerId(node.id.0)).with_is_fenced(!node.is_active());
            Some(
                broker
                    .with_host(text(&address.host))
                    .with_port(address.port.into())
                    .with_rack(node.rack.as_deref().map(text)),
            )
        });
    DescribeClusterResponse::default()
        .with_cluster_id(text(&call.cluster.cluster_id))
        .with_controller_id(contact_for_admin(call, &view.image))
        .with_cluster_authorized_operations(operations(
            request.include_cluster_authorized_operations,
            CLUSTER_OPERATIONS,
        ))
        .with_brokers(brokers.collect())
}

pub(super) async fn describe_quorum(call: &Call<'_>, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let status = call.cluster.controller.status().await;
    let topics = request.topics.into_iter().map(|topic| {
        let partitions =
            topic.partitions.iter().map(|asked| match (topic.topic_name.as_str(), asked.partition_index) {
                (METADATA_TOPIC, 0) => describe_raft_log(&status, call.version),
                (_, index) => PartitionData::default()
                    .with_partition_index(index)
                    .with_error_code(ResponseError::UnknownTopicOrPartition.code()),
            });
        TopicData::default().with_partitions(partitions.collect()).with_topic_name(topic.topic_name)
    });
    let voters = status.members.iter().filter(|member| member.voter && call.version >= FIRST_QUORUM_WITH_NODES);
    let nodes = voters.map(|QuorumMember { node, address, .. }| {
        let listener =
            Listener::default().with_name(text("CONTROLLER")).with_host(text(&address.host)).with_port(address.port);
        Node::default().with_node_id(BrokerId(node.0)).with_listeners(vec![listener])
    });
    DescribeQuorumResponse::default().with_error_message(None).with_topics(topics.collect()).with_nodes(nodes.collect())
}

fn describe_raft_log(status: &QuorumStatus, version: i16) -> PartitionData {
    let now = Timestamp::now().0;
    let describe = |member: &QuorumMember| {
        let is_caught_up = member.log_end.is_some_and(|end| end > status.commit_index);
        ReplicaState::default()
            .with_replica_id(BrokerId(member.node.0))
            .with_replica_directory_id(
                member.directory.filter(|_| version >= FIRST_QUORUM_WITH_NODES).unwrap_or_default().0,
            )
            .with_log_end_offset(member.log_end.map_or(-1, u64::cast_signed))
            .with_last_fetch_timestamp(if member.reachable { now } else { -1 })
            .with_last_caught_up_timestamp(if is_caught_up { now } else { -1 })
    };
    let members = |voters: bool| status.members.iter().filter(|member| member.voter == voters).map(describe).collect();
    PartitionData::default()
        .with_error_code(status.leader.map_or(ResponseError::NotLeaderOrFollower.code(), |_| 0))
        .with_error_message(status.leader.is_none().then(|| text("the controllers have no quorum")))
        .with_leader_id(broker_id(status.leader))
        .with_leader_epoch(status.term.try_into().unwrap_or(i32::MAX))
        .with_high_watermark(status.commit_index.cast_signed() + 1)
        .with_current_voters(members(true))
        .with_observers(members(false))
}

pub(super) async fn describe_log_dirs(call: &Call<'_>, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    let view = call.cluster.view();
    let asked: Option<BTreeSet<(&str, i32)>> = (request.topics.as_ref()).map(|topics| {
        topics.iter().flat_map(|topic| topic.partitions.iter().map(|index| (topic.topic.as_str(), *index))).collect()
    });
    let topics = view.image.topics().filter_map(|topic| {
        let held = view.topic(topic.id).ok()?.replicas.iter().flatten();
        let wanted =
            held.filter(|replica| asked.as_ref().is_none_or(|asked| asked.contains(&(&topic.name, replica.id.index))));
        let partitions = wanted.filter_map(|replica| replica.report(call.cluster.epoch)).map(|report| {
            let partition = DescribeLogDirsPartition::default().with_partition_index(report.partition.index);
            partition.with_partition_size(report.size_bytes.cast_signed())
        });
        let described =
            DescribeLogDirsTopic::default().with_name(topic_name(&topic.name)).with_partitions(partitions.collect());
        (!described.partitions.is_empty()).then_some(described)
    });
    let (path, capacity) = call.broker.log_dir();
    let mut directory =
        DescribeLogDirsResult::default().with_log_dir(text(&path.to_string_lossy())).with_topics(topics.collect());
    // A node that is being decommissioned gets no new replicas, which is what a cordon means (KIP-1066).
    directory.is_cordoned = view.image.node(call.cluster.id).is_some_and(|node| node.draining);
    if let Some(capacity) = capacity {
        directory.total_bytes = capacity.total.cast_signed();
        directory.usable_bytes = capacity.available.cast_signed();
    }
    DescribeLogDirsResponse::default().with_results(vec![directory])
}

/// Decommissions a broker that has stopped, which also moves its replicas to the others.
pub(super) async fn unregister_broker(call: &Call<'_>, request: UnregisterBrokerRequest) -> UnregisterBrokerResponse {
    let node = NodeId(request.broker_id.0);
    let outcome = match call.cluster.controller.image().node(node).map(|known| known.state) {
        // In Kafka it would register again at once, so nobody expects this to retire a running broker.
        Some(NodeState::Active) => Err(Cause::InvalidRequest
            .because(format!("node {node} is running; stop it first, or use `raftsman node decommission`"))),
        _ => call.submit(Decommission { node, throttle: None }).await,
    };
    let (code, message) = match &outcome {
        Err(refusal) if refusal.cause == Cause::UnknownNode => {
            (ResponseError::BrokerIdNotRegistered.code(), status(&outcome).1)
        }
        _ => status(&outcome),
    };
    UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
}
