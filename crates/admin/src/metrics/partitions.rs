//! The partitions that this node leads, under kafka_exporter's names.

use std::collections::BTreeMap;
use std::fmt;

use raftsman_ids::{NodeId, Offset, PartitionId};
use raftsman_metadata::{Image, Partition};
use raftsman_peer::broker::ReplicaReport;

use super::page::Label::{Number, Text};
use super::page::Page;
use crate::admin::Admin;

type Gauge<Of, Value> = (&'static str, &'static str, fn(&Of) -> Value);

const OF_IMAGE: [Gauge<Partition, i32>; 5] = [
    ("kafka_topic_partition_leader", "The id of its leader, or -1.", |one| one.leader.map_or(-1, |leader| leader.0)),
    ("kafka_topic_partition_replicas", "How many replicas it has.", |one| one.replicas.len() as i32),
    ("kafka_topic_partition_in_sync_replica", "How many are in sync.", |one| one.isr.len() as i32),
    ("kafka_topic_partition_leader_is_preferred", "1 if its first replica leads.", |one| {
        (one.leader.as_ref() == one.replicas.first()).into()
    }),
    ("kafka_topic_partition_under_replicated_partition", "1 if a replica is out of sync, unless it is new.", |one| {
        one.settled_replicas().iter().any(|node| !one.isr.contains(node)).into()
    }),
];

const OF_LOG: [Gauge<ReplicaReport, Offset>; 2] = [
    ("kafka_topic_partition_current_offset", "Its high watermark.", |report| report.high_watermark),
    ("kafka_topic_partition_oldest_offset", "Where its log starts.", |report| report.start),
];

#[derive(Default)]
pub(super) struct PartitionMetrics {
    /// The metadata image, which is empty until the node is ready.
    image: Image,
    node: NodeId,
    with_leaderless: bool,
    reports: BTreeMap<PartitionId, ReplicaReport>,
}

impl PartitionMetrics {
    pub(super) async fn gather(admin: &Admin, with_leaderless: bool) -> Self {
        if !admin.is_ready() {
            return Self::default();
        }
        let (image, node) = (admin.controller.image(), admin.controller.node_id());
        let led = image.partitions().filter(|(_, _, one)| one.leader == Some(node)).map(|(_, id, _)| id).collect();
        Self { reports: admin.leader_reports(&image, led).await, image, node, with_leaderless }
    }

    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        let is_own =
            |partition: &Partition| partition.leader.map_or(self.with_leaderless, |leader| leader == self.node);
        let own = self.image.partitions().filter(|(_, _, partition)| is_own(partition));
        let own = own.map(|(topic, id, partition)| {
            ([("partition", Number(id.index)), ("topic", Text(&topic.name))], partition, self.reports.get(&id))
        });
        let own: Vec<_> = own.collect();
        for (name, help, figure) in OF_IMAGE {
            page.gauges(name, help, own.iter().map(|(labels, partition, _)| (*labels, figure(partition))))?;
        }
        for (name, help, figure) in OF_LOG {
            page.gauges(name, help, own.iter().filter_map(|&(labels, _, report)| Some((labels, figure(report?).0))))?;
        }
        Ok(())
    }
}
