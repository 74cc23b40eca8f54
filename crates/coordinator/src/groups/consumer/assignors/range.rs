use std::collections::BTreeMap;

use raftsman_ids::{PartitionId, TopicId};

use super::{Cohort, Demand, Partitions};

/// Cuts each topic into runs, for its readers in order. The first readers take what does not divide.
pub(super) fn assign(cohorts: &[Cohort], demands: &BTreeMap<TopicId, Demand>, members: usize) -> Vec<Partitions> {
    let mut shares = vec![Partitions::new(); members];
    let mut readers_of = BTreeMap::<&[usize], Vec<usize>>::new();
    for (&topic, demand) in demands {
        let readers = readers_of.entry(&demand.cohorts).or_insert_with(|| {
            let mut readers: Vec<_> = demand.cohorts.iter().flat_map(|&one| &cohorts[one].members).copied().collect();
            readers.sort_unstable();
            readers
        });
        let (each, extra) = (demand.partitions / readers.len(), demand.partitions % readers.len());
        let mut partitions = (0..).map(|index| PartitionId { topic, index });
        for (rank, &reader) in readers.iter().enumerate().take(demand.partitions) {
            shares[reader].extend(partitions.by_ref().take(each + usize::from(rank < extra)));
        }
    }
    shares
}
