//! Which partition, and so which broker, coordinates a group or a transactional id.

use raftsman_ids::{NodeId, TopicPartition};
use raftsman_metadata::Topic;

/// The partition of `topic` that holds `id`.
pub fn partition_of(id: &str, topic: &Topic) -> TopicPartition {
    topic.partition_name(partition_for(id, topic.partitions.len() as i32))
}

/// The broker that coordinates `id`: the leader of its partition, if there is one.
pub fn coordinator_of(id: &str, topic: &Topic) -> Option<NodeId> {
    topic.partition(partition_of(id, topic).index)?.leader
}

/// The index of the partition, among `count`, that holds `id`. As in Kafka, it comes from Java's `hashCode`.
pub fn partition_for(id: &str, count: i32) -> i32 {
    let hash = id.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_placed_by_javas_hash() {
        // The ids hash to 0, 99162322, -264365365, the lowest integer, and 1772899 (from a surrogate pair).
        for (group, partition) in
            [("", 0), ("hello", 22), ("email-send-group", 15), ("polygenelubricants", 0), ("😀", 49)]
        {
            assert_eq!(partition_for(group, 50), partition, "{group}");
        }
    }
}
