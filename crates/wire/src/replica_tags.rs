//! The tagged fields that replicas add to Kafka's Fetch, from version 12.
//!
//! An epoch in which nothing was written leaves no batch behind, so the batches alone cannot tell a follower that
//! it has reached such an epoch. And a follower goes on fetching while it syncs, so its fetch offset does not tell
//! what is on its disk.

use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::PartitionData;
use raftsman_ids::{LeaderEpoch, Offset, Removals};

// Kafka numbers its tags from 0, so these are far from any that it will assign.
const REACHED_EPOCH_TAG: i32 = 10_000;
const SYNCED_END_TAG: i32 = 10_001;
pub(crate) const EPOCH_START_TAG: i32 = 10_000;
pub(crate) const REMOVALS_TAG: i32 = 10_001;
pub(crate) const AWAITS_SYNCS_TAG: i32 = 10_002;

/// The latest epoch whose start the follower's log has reached.
pub fn reached_epoch(partition: &FetchPartition) -> Option<LeaderEpoch> {
    let field = partition.unknown_tagged_fields.get(&REACHED_EPOCH_TAG)?;
    Some(LeaderEpoch(i32::from_be_bytes(field[..].try_into().ok()?)))
}

pub fn set_reached_epoch(partition: &mut FetchPartition, epoch: LeaderEpoch) {
    partition.unknown_tagged_fields.insert(REACHED_EPOCH_TAG, epoch.0.to_be_bytes().to_vec().into());
}

/// The offset below which the follower's log is on disk.
pub fn synced_end(partition: &FetchPartition) -> Option<Offset> {
    let field = partition.unknown_tagged_fields.get(&SYNCED_END_TAG)?;
    Some(Offset(i64::from_be_bytes(field[..].try_into().ok()?)))
}

pub fn set_synced_end(partition: &mut FetchPartition, end: Offset) {
    partition.unknown_tagged_fields.insert(SYNCED_END_TAG, end.0.to_be_bytes().to_vec().into());
}

/// The offset at which the leader's current epoch starts.
pub fn epoch_start(partition: &PartitionData) -> Option<Offset> {
    let field = partition.unknown_tagged_fields.get(&EPOCH_START_TAG)?;
    Some(Offset(i64::from_be_bytes(field[..].try_into().ok()?)))
}

/// Whether the leader counts only what its followers have synced. Their own `log.write.caching` may differ from its.
pub fn awaits_syncs(partition: &PartitionData) -> bool {
    partition.unknown_tagged_fields.contains_key(&AWAITS_SYNCS_TAG)
}

pub(crate) fn encode_removals(removals: &Removals) -> [[u8; 8]; 3] {
    [removals.end.0.to_be_bytes(), removals.id.to_be_bytes(), removals.compacted_end.0.to_be_bytes()]
}

/// The tombstones and markers that the leader lacks. They are sent only to a follower whose log ends below one.
pub fn removals(partition: &PartitionData) -> Option<Removals> {
    let (&[end, id, compacted_end], []) = partition.unknown_tagged_fields.get(&REMOVALS_TAG)?.as_chunks() else {
        return None;
    };
    let offset = |bytes| Offset(i64::from_be_bytes(bytes));
    Some(Removals { end: offset(end), id: u64::from_be_bytes(id), compacted_end: offset(compacted_end) })
}
