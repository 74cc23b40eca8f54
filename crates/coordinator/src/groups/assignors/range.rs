//! The range assignor.

use std::collections::BTreeMap;

use raftsman_ids::{PartitionId, TopicId};

use super::{Cohort, Partitions, TopicSubscribers};

/// Gives each topic's subscribers, in order, a range of its partitions. The first subscribers take the remainder.
pub(super) fn assign(
    cohorts: &[Cohort],
    subscribers: &BTreeMap<TopicId, TopicSubscribers>,
    members: usize,
) -> Vec<Partitions> {
    let mut assignments = vec![Partitions::new(); members];
    let mut readers_of = BTreeMap::<&[usize], Vec<usize>>::new();
    for (&topic, wanted) in subscribers {
        let readers = readers_of.entry(&wanted.cohorts).or_insert_with(|| {
            let mut readers: Vec<_> = wanted.cohorts.iter().flat_map(|&one| &cohorts[one].members).copied().collect();
            readers.sort_unstable();
            readers
        });
        let (each, extra) = (wanted.partitions / readers.len(), wanted.partitions % readers.len());
        let mut partitions = (0..).map(|index| PartitionId { topic, index });
        for (rank, &reader) in readers.iter().enumerate().take(wanted.partitions) {
            assignments[reader].extend(partitions.by_ref().take(each + usize::from(rank < extra)));
        }
    }
    assignments
}
