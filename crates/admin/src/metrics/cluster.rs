//! This node's place in the Raft group and, on one node, the cluster as a whole.

use std::fmt;

use raftsman_controller::{ControllerCounters, QuorumStatus};
use raftsman_decisions::health::Sickness;
use raftsman_ids::NodeId;
use raftsman_metadata::Image;
use raftsman_rpc::admin::{Node, NodeRole, NodeState, ProblemKind, Reassignment};

use super::page::Label::{Number, Text};
use super::page::Page;
use crate::admin::Admin;
use crate::views::{self, health, nodes};

pub(super) struct ClusterMetrics {
    node: NodeId,
    is_ready: bool,
    sickness: Option<Sickness>,
    status: QuorumStatus,
    counters: ControllerCounters,
    cluster_wide: Option<ClusterWide>,
}

struct ClusterWide {
    image: Image,
    nodes: Vec<Node>,
    moves: Vec<Reassignment>,
}

impl ClusterMetrics {
    pub(super) async fn gather(admin: &Admin) -> Self {
        let (node, is_ready, status) = (admin.controller.node_id(), admin.is_ready(), admin.controller.status().await);
        let image = admin.controller.image();
        let nodes = nodes::describe(&image, &status);
        // With a quorum the image says who is up, and says the same on every node.
        let first_up = match status.leader {
            Some(_) => image.nodes().find(|node| node.is_active()).map(|node| node.id),
            None => nodes::up(&nodes).first().copied(),
        };
        let cluster_wide = match is_ready && first_up == Some(node) {
            true => Some(ClusterWide { moves: views::reassignments::list(admin, &image).await, image, nodes }),
            false => None,
        };
        let (is_ready, sickness) =
            (is_ready && admin.not_ready_reason().is_none(), admin.controller.sick_nodes().remove(&node));
        Self { node, is_ready, sickness, status, counters: admin.controller.counters(), cluster_wide }
    }

    pub(super) fn reports_cluster(&self) -> bool {
        self.cluster_wide.is_some()
    }

    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        let Self { node, status, counters, .. } = self;
        let identity = [("node", Number(node.0)), ("version", Text(env!("CARGO_PKG_VERSION")))];
        page.gauges("raftsman_build_info", "This node's id and version.", [(identity, 1)])?;
        for (name, help, value) in [
            ("raftsman_ready", "1 unless this node is starting, stopping or unfit to serve.", self.is_ready.into()),
            (
                "raftsman_raft_has_quorum",
                "1 if this node sees a leader with a majority.",
                status.leader.is_some().into(),
            ),
            ("raftsman_raft_is_leader", "1 if this node is that leader.", (status.leader == Some(*node)).into()),
            ("raftsman_raft_term", "The latest Raft term that this node has seen.", status.term),
            ("raftsman_raft_commit_index", "The last Raft entry known to be committed.", status.commit_index),
            ("raftsman_raft_applied_index", "The last Raft entry that this node has applied.", status.applied_index),
        ] {
            page.gauge(name, help, value)?;
        }
        let causes =
            Sickness::ALL.map(|cause| ([("cause", Text(cause_label(cause)))], u32::from(self.sickness == Some(cause))));
        page.gauges("raftsman_sick", "1 if this node is alive and cannot serve, by the cause.", causes)?;
        for (name, help, count) in [
            (
                "raftsman_raft_elections_won",
                "Times that this node became the Raft leader.",
                counters.raft_elections_won,
            ),
            ("raftsman_fencings", "Nodes that it fenced, as the Raft leader.", counters.fencings),
            ("raftsman_leader_elections", "Partition leaders that it elected.", counters.leader_elections),
            ("raftsman_isr_shrinks", "Times that it took replicas out of an ISR.", counters.isr_shrinks),
            ("raftsman_isr_expansions", "Times that it put replicas into an ISR.", counters.isr_expansions),
            ("raftsman_reassignments_ended", "Moves that it completed or cancelled.", counters.moves_ended),
        ] {
            page.counter(name, help, count)?;
        }
        self.cluster_wide.iter().try_for_each(|cluster_wide| cluster_wide.write(page))
    }
}

fn cause_label(sickness: Sickness) -> &'static str {
    match sickness {
        Sickness::DiskHung => "disk_hung",
        Sickness::Stalled => "stalled",
        Sickness::Unreachable => "unreachable",
        Sickness::Behind => "behind",
        Sickness::DiskFull => "disk_full",
    }
}

impl ClusterWide {
    fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        let Self { image, nodes, moves } = self;
        let is_up = |node: &Node| node.state() == NodeState::Up;
        let brokers = nodes.iter().filter(|node| is_up(node) && node.roles().any(|role| role == NodeRole::Broker));
        page.gauge("kafka_brokers", "Brokers that are up.", brokers.clone().count())?;
        let addresses = brokers.filter_map(|node| Some((node.id, &node.listeners.first()?.address)));
        let addresses = addresses.map(|(id, address)| ([("address", Text(address)), ("id", Number(id))], 1));
        page.gauges("kafka_broker_info", "Each broker that is up.", addresses)?;
        let sizes = image.topics().map(|topic| ([("topic", Text(&topic.name))], topic.partitions.len()));
        page.gauges("kafka_topic_partitions", "The partitions of a topic.", sizes)?;

        let of_nodes =
            |figure: fn(&Node) -> i32| nodes.iter().map(move |node| ([("node", Number(node.id))], figure(node)));
        page.gauges("raftsman_node_up", "1 if a node is up.", of_nodes(|node| (node.state() == NodeState::Up).into()))?;
        page.gauges("raftsman_node_replicas", "The replicas assigned to a node.", of_nodes(|node| node.replica_count))?;
        page.gauges("raftsman_node_leaders", "The partitions that a node leads.", of_nodes(|node| node.leader_count))?;

        let up = nodes::up(nodes);
        let problems =
            image.partitions().filter_map(|(topic, _, partition)| health::worst_problem(topic, partition, &up));
        let problems: Vec<ProblemKind> = problems.map(|(kind, _)| kind).collect();
        let count = |kind| problems.iter().filter(|worst_problem| **worst_problem == kind).count();
        let (offline, below_minimum) = (count(ProblemKind::PartitionOffline), count(ProblemKind::PartitionUnderMinIsr));
        let bytes_left = moves.iter().flat_map(|one| &one.adding).map(|replica| replica.bytes_left.max(0) as usize);
        for (name, help, value) in [
            ("raftsman_partitions", "Partitions in the cluster.", image.partition_count()),
            ("raftsman_partitions_offline", "Partitions with no leader that is up.", offline),
            ("raftsman_partitions_under_min_isr", "Led partitions that refuse acks=all.", below_minimum),
            ("raftsman_partitions_under_replicated", "Led partitions that lack a replica.", problems.len() - offline),
            ("raftsman_reassignments", "Partitions that are being moved.", moves.len()),
            ("raftsman_reassignment_remaining_bytes", "What their new replicas have yet to copy.", bytes_left.sum()),
        ] {
            page.gauge(name, help, value)?;
        }
        Ok(())
    }
}
