//! Calls about share groups, between their coordinators and the leaders of their partitions.
//!
//! A state travels in the format in which it is stored.

use bytes::Bytes;
use raftsman_codec::structs;
use raftsman_ids::{LeaderEpoch, PartitionId};

/// Asks a group's coordinator for the states of partitions that the caller leads, and fences their earlier readers. It
/// replies, for each, with the state or a Kafka error code.
pub struct ReadShareState {
    pub group: String,
    pub partitions: Vec<(PartitionId, LeaderEpoch)>,
}

pub struct StoredShareState {
    pub state_epoch: u64,
    /// `None` if the partition has no start offset yet.
    pub state: Option<Bytes>,
}

/// Has a group's coordinator store states. It replies once they are committed, and tells of each whether its state epoch
/// still holds.
pub struct WriteShareState {
    pub group: String,
    pub updates: Vec<ShareStateUpdate>,
}

pub struct ShareStateUpdate {
    pub partition: PartitionId,
    pub state_epoch: u64,
    pub sequence: u64,
    /// `None` stores nothing.
    pub state: Option<Bytes>,
}

/// Tells a leader that a group has dead letters waiting in its partition.
pub struct ResumeDeadLetters {
    pub group: String,
    pub partition: PartitionId,
}

/// Has the leader of a dead-letter topic's partition append a batch. It replies once that is committed.
pub struct AppendDeadLetters {
    pub partition: PartitionId,
    pub batch: Bytes,
}

structs! {
    ReadShareState { group, partitions };
    StoredShareState { state_epoch, state };
    WriteShareState { group, updates };
    ShareStateUpdate { partition, state_epoch, sequence, state };
    ResumeDeadLetters { group, partition };
    AppendDeadLetters { partition, batch };
}
