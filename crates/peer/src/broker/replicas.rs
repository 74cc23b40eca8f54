//! Calls about a broker's replicas and its disk.

use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::future::join_all;
use raftsman_codec::structs;
use raftsman_decisions::LogReport;
use raftsman_ids::{BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionId, TopicId, TopicPartition};
use raftsman_metadata::Image;

use crate::peers::Peers;

/// Asks a broker for a report on each of these replicas that it holds and can read.
pub struct DescribeReplicas {
    /// The broker answers once it has caught up with this image.
    pub image_version: u64,
    pub partitions: Vec<PartitionId>,
}

#[derive(Clone, Debug)]
pub struct ReplicaReport {
    pub partition: PartitionId,
    pub node: NodeId,
    pub broker_epoch: BrokerEpoch,
    pub leader_epoch: LeaderEpoch,
    /// The latest leader epoch whose start the log has reached.
    pub reached_epoch: Option<LeaderEpoch>,
    pub start: Offset,
    /// Where the records on its disk start. Those before are in the bucket.
    pub local_start: Offset,
    pub end: Offset,
    pub high_watermark: Offset,
    pub size_bytes: u64,
    /// The log holds an aborted transaction.
    pub has_aborts: bool,
    /// `None` unless the replica leads, and its high watermark has reached all that an earlier leader may have committed.
    pub last_stable_offset: Option<Offset>,
    /// The clients that asked for the latest offset, if it is still the same.
    pub clients_at_end: Vec<ClientKey>,
}

pub type ReplicaReports = BTreeMap<(PartitionId, NodeId), ReplicaReport>;

/// A checksum of a client's id and host, which is all that ties a ListOffsets request to a group's member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientKey(u32);

/// Asks a broker what is wrong with its disk and its logs.
pub struct DescribeLogDir;

#[derive(Clone, Debug, Default)]
pub struct LogDirHealth {
    pub disk_is_full: bool,
    /// Whether the disk is too short of inodes to take a new replica.
    pub lacks_inodes: bool,
    /// The logs with damage, each with the offsets and the fault.
    pub damaged: Vec<(TopicPartition, String)>,
    /// The logs that compaction failed on, each with the error.
    pub uncleanable: Vec<(TopicPartition, String)>,
    /// The logs that had lost committed records when the node started, each with the offsets.
    pub lost_tails: Vec<(TopicPartition, String)>,
    pub strays: Vec<StrayDirectory>,
    /// The logs that have failed or would not open, each with the error.
    pub offline: Vec<(TopicPartition, String)>,
}

/// A partition's directory that was set aside (rule 13).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StrayDirectory {
    pub partition: TopicPartition,
    pub topic_id: Option<TopicId>,
    /// Relative to the data directory.
    pub path: String,
}

/// Tells a leader that a follower has refused its batches, so that it checks its log.
pub struct RequestScrub(pub PartitionId);

/// Has a replica check its whole log, and then say whether it is sound.
pub struct CheckLog(pub PartitionId);

/// Asks any replica for offsets that the caller has lost. It replies `None` unless it has a sound copy.
pub struct ReadBatches {
    pub partition: PartitionId,
    pub offsets: Range<Offset>,
    pub max_bytes: usize,
}

/// Asks a leader for the offset below which its followers may remove tombstones and markers (rule 15).
pub struct ReadCopiedEnd(pub PartitionId);

/// Asks a leader what it remembers of the producers' batches below an offset, for a follower that will not copy those.
pub struct ReadProducerState {
    pub partition: PartitionId,
    pub below: Offset,
}

structs! {
    DescribeReplicas { image_version, partitions };
    ReplicaReport {
        partition, node, broker_epoch, leader_epoch, reached_epoch, start, end, high_watermark, size_bytes, has_aborts,
        last_stable_offset, clients_at_end, local_start,
    };
    ClientKey(checksum);
    DescribeLogDir;
    LogDirHealth { disk_is_full, damaged, uncleanable, lost_tails, strays, offline, lacks_inodes };
    StrayDirectory { partition, topic_id, path };
    RequestScrub(partition);
    CheckLog(partition);
    ReadBatches { partition, offsets, max_bytes };
    ReadCopiedEnd(partition);
    ReadProducerState { partition, below };
}

impl Peers {
    /// Calls each active node about its replicas among `replicas`, all at once. Those that do not answer are absent.
    pub async fn describe_replicas(
        &self,
        image: &Image,
        replicas: impl IntoIterator<Item = (PartitionId, NodeId)>,
    ) -> ReplicaReports {
        let mut by_node: BTreeMap<NodeId, Vec<PartitionId>> = BTreeMap::new();
        for (partition, node) in replicas.into_iter().filter(|(_, node)| image.active_epoch(*node).is_some()) {
            by_node.entry(node).or_default().push(partition);
        }
        let image_version = image.version();
        let calls = by_node
            .into_iter()
            .map(|(node, partitions)| self.call(node, DescribeReplicas { image_version, partitions }));
        let reports = join_all(calls).await.into_iter().flatten().flatten();
        reports.map(|report| ((report.partition, report.node), report)).collect()
    }
}

impl From<&ReplicaReport> for LogReport {
    fn from(&ReplicaReport { node, broker_epoch, leader_epoch, reached_epoch, end, .. }: &ReplicaReport) -> Self {
        Self { node, broker_epoch, leader_epoch, reached_epoch, end }
    }
}

impl ClientKey {
    /// `client_host` is as DescribeGroups gives it.
    pub fn new(client_id: &str, client_host: &str) -> Self {
        Self(crc32c::crc32c([client_host, client_id].join("\0").as_bytes()))
    }
}
