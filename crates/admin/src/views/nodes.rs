//! The cluster's nodes, described from the metadata image and from whether they answer.

use std::collections::{BTreeMap, BTreeSet};

use raftsman_controller::{QuorumMember, QuorumStatus};
use raftsman_ids::NodeId;
use raftsman_metadata::{self as metadata, Image};
use raftsman_rpc::admin::{Listener, Node, NodeRole, NodeState, RaftMembership};

/// Every node that has registered, and every voter that has yet to.
pub(crate) fn describe(image: &Image, status: &QuorumStatus) -> Vec<Node> {
    let awaited = status.members.iter().filter(|member| !member.directory.is_some_and(|id| image.is_retired(id)));
    let mut nodes: BTreeMap<NodeId, Node> = awaited.map(|member| (member.node, unregistered(member))).collect();
    nodes.extend(image.nodes().map(|node| (node.id, registered(node, status))));
    for (_, _, partition) in image.partitions() {
        for replica in &partition.replicas {
            nodes.entry(*replica).and_modify(|node| {
                node.replica_count += 1;
                node.leader_count += i32::from(partition.leader == Some(*replica));
            });
        }
    }
    nodes.into_values().collect()
}

/// The nodes that are really up. Without a quorum, the image still shows a dead node as leader and in sync.
pub(crate) fn up(nodes: &[Node]) -> BTreeSet<NodeId> {
    nodes.iter().filter(|node| node.state() == NodeState::Up).map(|node| NodeId(node.id)).collect()
}

fn registered(node: &metadata::Node, status: &QuorumStatus) -> Node {
    let selves = || status.members.iter().filter(|member| member.node == node.id);
    let state = match node.state {
        _ if !selves().any(|member| member.reachable) => NodeState::Down,
        metadata::NodeState::Active => NodeState::Up,
        metadata::NodeState::Stopped => NodeState::Stopping,
        metadata::NodeState::Fenced => NodeState::Down,
    };
    // The vote of a former directory is not this node's.
    let member = selves().find(|member| member.directory == Some(node.directory));
    let roles = [(node.roles.broker, NodeRole::Broker), (node.roles.controller, NodeRole::Controller)];
    let listener =
        |listener: &metadata::Listener| Listener { name: listener.name.clone(), address: listener.address.to_string() };
    let levels = node.release.as_ref().map(|release| release.levels);
    Node {
        id: node.id.0,
        roles: roles.into_iter().filter(|(held, _)| *held).map(|(_, role)| role.into()).collect(),
        rack: node.rack.clone().unwrap_or_default(),
        state: state.into(),
        raft_membership: member.map_or(RaftMembership::Unspecified, membership).into(),
        listeners: node.listeners.iter().map(listener).collect(),
        peer_address: node.peer_address.to_string(),
        admin_address: node.admin_address.to_string(),
        draining: node.draining,
        version: node.release.as_ref().map(|release| release.version.clone()).unwrap_or_default(),
        min_metadata_level: levels.map_or(0, |levels| levels.lowest.0.cast_signed()),
        max_metadata_level: levels.map_or(0, |levels| levels.highest.0.cast_signed()),
        ..Node::default()
    }
}

fn unregistered(member: &QuorumMember) -> Node {
    Node {
        id: member.node.0,
        roles: member.voter.then_some(NodeRole::Controller.into()).into_iter().collect(),
        state: NodeState::Down.into(),
        raft_membership: membership(member).into(),
        peer_address: member.address.to_string(),
        ..Node::default()
    }
}

fn membership(member: &QuorumMember) -> RaftMembership {
    if member.voter { RaftMembership::Voter } else { RaftMembership::Learner }
}

pub(crate) fn node_numbers(nodes: &[NodeId]) -> Vec<i32> {
    nodes.iter().map(|node| node.0).collect()
}

pub(crate) fn node_ids(node_numbers: &[i32]) -> Vec<NodeId> {
    node_numbers.iter().copied().map(NodeId).collect()
}
