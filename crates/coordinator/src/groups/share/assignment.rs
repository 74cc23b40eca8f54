//! The assignor of share groups, which goes by Kafka's name, `simple`.

use std::ops::Range;

use raftsman_ids::PartitionId;
use raftsman_metadata::{Image, Topic};

use super::ShareGroup;
use crate::groups::Partitions;

pub(super) const ASSIGNOR: &str = "simple";

impl ShareGroup {
    /// A member's partitions in the current epoch.
    pub(super) fn assignment(&self, id: &str, image: &Image) -> Partitions {
        let of_topic = |topic: &Topic| {
            let subscribers = self.members.iter().filter(|(_, member)| member.topics.contains(&*topic.name));
            let rank = subscribers.clone().take_while(|(other, _)| ***other != *id).count();
            let id = topic.id;
            share_of(rank, subscribers.count(), topic.partitions.len())
                .map(move |index| PartitionId { topic: id, index: index as i32 })
        };
        let names = self.members.get(id).into_iter().flat_map(|member| &member.topics);
        names.filter_map(|name| image.topic_named(name)).flat_map(|topic| of_topic(topic)).collect()
    }
}

/// Lays a topic's partitions along a line, cuts that into equal parts for its subscribers, and gives each the partitions
/// that its part touches. A partition on a border is shared, so equal work for all is always possible.
fn share_of(rank: usize, subscribers: usize, partitions: usize) -> Range<usize> {
    rank * partitions / subscribers..((rank + 1) * partitions).div_ceil(subscribers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_member_has_a_partition_and_every_partition_a_member() {
        let shares = |members, partitions| Vec::from_iter((0..members).map(|rank| share_of(rank, members, partitions)));
        assert_eq!(shares(2, 4), [0..2, 2..4]);
        assert_eq!(shares(2, 3), [0..2, 1..3]);
        assert_eq!(shares(4, 2), [0..1, 0..1, 1..2, 1..2]);
        for (members, partitions) in (1..30).flat_map(|members| (1..30).map(move |partitions| (members, partitions))) {
            let shares = shares(members, partitions);
            assert!(shares.iter().all(|share| !share.is_empty() && share.end <= partitions));
            assert!((0..partitions).all(|index| shares.iter().any(|share| share.contains(&index))));
        }
    }
}
