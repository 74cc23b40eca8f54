//! The reassignments under way, with the bytes that each has left to copy.

use raftsman_ids::{NodeId, PartitionId};
use raftsman_metadata::{Image, Partition, Topic};
use raftsman_peer::broker::ReplicaReports;
use raftsman_rpc::admin::{NewReplica, Reassignment};

use super::nodes::node_numbers;
use crate::admin::Admin;

pub(crate) async fn list(admin: &Admin, image: &Image) -> Vec<Reassignment> {
    let moving: Vec<_> = image.partitions().filter(|(_, _, partition)| partition.reassignment.is_some()).collect();
    let reports = admin.replica_reports(image, moving.iter().map(|(_, id, _)| *id).collect()).await;
    moving.into_iter().map(|(topic, id, partition)| progress(image, topic, id, partition, &reports)).collect()
}

fn progress(
    image: &Image,
    topic: &Topic,
    id: PartitionId,
    partition: &Partition,
    reports: &ReplicaReports,
) -> Reassignment {
    let size_on = |node| reports.get(&(id, node)).map(|report| report.size_bytes);
    let size = partition.leader.and_then(size_on);
    let new_replica = |node: NodeId| {
        let behind = size.map_or(-1, |size| size.saturating_sub(size_on(node).unwrap_or(0)).cast_signed());
        NewReplica { node: node.0, bytes_left: if partition.isr.contains(&node) { 0 } else { behind } }
    };
    let down = partition.target_replicas().iter().filter(|node| image.active_epoch(**node).is_none());
    Reassignment {
        topic: topic.name.to_string(),
        partition: id.index,
        from: node_numbers(partition.settled_replicas()),
        to: node_numbers(partition.target_replicas()),
        adding: partition.adding().map(new_replica).collect(),
        removing: partition.removing().map(|node| node.0).collect(),
        throttle: partition.reassignment.as_ref().and_then(|moving| moving.throttle).map_or(0, u64::cast_signed),
        size_bytes: size.map_or(-1, u64::cast_signed),
        down: down.map(|node| node.0).collect(),
    }
}
