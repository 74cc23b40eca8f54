//! Topics and their partitions.

use std::sync::Arc;

use raftsman_ids::{LeaderEpoch, NodeId, PartitionEpoch, PartitionId, TopicId, TopicName, TopicPartition};

use crate::RemoteLog;
use crate::configs::Configs;

/// Where group coordinators keep offsets and group state.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// Holds each transactional id's producer and latest transaction.
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
pub const INTERNAL_TOPICS: [&str; 2] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: TopicId,
    pub name: TopicName,
    /// The settings that were given for this topic itself.
    pub configs: Configs,
    /// `min.insync.replicas` as the controller resolved it, so that a leader with another default cannot disagree with it.
    pub min_insync_replicas: usize,
    pub partitions: Vec<Arc<Partition>>,
    /// The backup that the topic is being filled from. Until it is whole, clients neither read it nor write to it.
    pub restoring_from: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partition {
    /// The first replica is the preferred leader. During a move, this holds the old replicas and the new.
    pub replicas: Vec<NodeId>,
    pub leader: Option<NodeId>,
    pub leader_epoch: LeaderEpoch,
    pub epoch: PartitionEpoch,
    pub isr: Vec<NodeId>,
    /// The eligible leader replicas (KIP-966). They left an ISR that has been below its minimum ever since, and so hold
    /// everything committed.
    pub elr: Vec<NodeId>,
    /// The replicas that held everything committed when the ISR emptied. They may have lost an unsynced tail since.
    pub last_known_elr: Vec<NodeId>,
    /// The replicas that reported a failed or damaged log. They count for nothing until restored or registered again.
    pub failed: Vec<NodeId>,
    pub reassignment: Option<Reassignment>,
    /// The partition has had no leader since `cluster recover`, whose operator accepted the loss of what was only on the
    /// lost disks.
    pub recovering: bool,
    /// What the bucket holds of it. This changes without the partition epoch, since no replica acts on it alone.
    pub remote: Option<Arc<RemoteLog>>,
}

/// A move under way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reassignment {
    pub from: Vec<NodeId>,
    pub to: Vec<NodeId>,
    /// Bytes a second for the new replicas to catch up at. It ends with the move, so there is nothing to clear.
    pub throttle: Option<u64>,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&Arc<Partition>> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Arc<Partition>)> {
        (0..).map(|index| PartitionId { topic: self.id, index }).zip(&self.partitions)
    }

    pub fn partition_name(&self, index: i32) -> TopicPartition {
        TopicPartition { topic: self.name.clone(), index }
    }

    pub fn replication_factor(&self) -> usize {
        self.partitions.first().map_or(0, |partition| partition.target_replicas().len())
    }

    /// Whether the topic belongs to a coordinator, so that no client may write to it.
    pub fn is_internal(&self) -> bool {
        INTERNAL_TOPICS.contains(&&*self.name)
    }
}

impl Partition {
    /// The size, leader included, that the ISR needs for the high watermark to move. Replicas that a move is
    /// still filling do not raise it, or the move would stop writes.
    pub fn minimum_isr(&self, min_insync_replicas: usize) -> usize {
        min_insync_replicas.min(self.settled_replicas().len())
    }

    /// The replicas as they are without the move under way, if any.
    pub fn settled_replicas(&self) -> &[NodeId] {
        self.reassignment.as_ref().map_or(&self.replicas, |moving| &moving.from)
    }

    /// The replicas as they will be after the move under way, if any.
    pub fn target_replicas(&self) -> &[NodeId] {
        self.reassignment.as_ref().map_or(&self.replicas, |moving| &moving.to)
    }

    /// The replicas that the move under way is filling.
    pub fn adding(&self) -> impl Iterator<Item = NodeId> {
        self.target_replicas().iter().copied().filter(|node| !self.settled_replicas().contains(node))
    }

    /// The replicas that go when the move under way is done.
    pub fn removing(&self) -> impl Iterator<Item = NodeId> {
        self.replicas.iter().copied().filter(|node| !self.target_replicas().contains(node))
    }
}
