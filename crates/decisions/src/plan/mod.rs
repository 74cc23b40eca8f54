//! Where partitions should be, as pure functions of an image. [`crate::decide::Reassign`] takes them there.

mod builder;
mod bytes;
mod leaders;
mod replicas;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use raftsman_ids::{NodeId, PartitionId};
use raftsman_metadata::{Image, Topic};

use self::builder::{PlanBuilder, PlannedPartition};
use crate::decide::{Cause, Refusal, check_replicas};

/// Moves under way count as done, before and after.
#[derive(Debug)]
pub struct Plan {
    /// The new replicas of each partition that changes.
    pub moves: BTreeMap<PartitionId, Vec<NodeId>>,
    /// What each broker that takes part holds of the partitions that do.
    pub before: BTreeMap<NodeId, Load>,
    pub after: BTreeMap<NodeId, Load>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub replicas: usize,
    pub preferred_leaders: usize,
    pub bytes: u64,
}

/// Puts `topics` on `brokers` alone: on as many racks as can be, then evenly. A replica moves only to serve those ends.
pub fn generate(image: &Image, topics: &[&Topic], brokers: &[NodeId]) -> Result<Plan, Refusal> {
    if brokers.is_empty() {
        return Err(Cause::InvalidAssignment.because("no broker is listed"));
    }
    check_replicas(image, brokers, &[])?;
    let mut partitions = Vec::new();
    for topic in topics {
        for (id, partition) in topic.partitions() {
            let (name, needed, given) = (topic.partition_name(id.index), partition.target_replicas(), brokers.len());
            if needed.len() > given {
                let message = format!(
                    "{name} has {} replicas, so it needs as many brokers, and the list has {given}",
                    needed.len()
                );
                return Err(Cause::InvalidReplicationFactor.because(message));
            }
            partitions.push(PlannedPartition::new(id, needed, 0));
        }
    }
    let mut plan = PlanBuilder::new(image, brokers.iter().copied().collect(), partitions);
    replicas::evict_from_unlisted(&mut plan);
    Ok(settle(plan))
}

/// Evens out the brokers that are up and staying: racks come first, then replicas, bytes and preferred leaders.
/// Replicas on other brokers stay where they are, as do partitions that have no leader to copy from.
pub fn rebalance(image: &Image, sizes: &BTreeMap<PartitionId, u64>) -> Plan {
    let brokers: BTreeSet<NodeId> =
        image.brokers().filter(|node| node.is_active() && !node.draining).map(|node| node.id).collect();
    let partitions = image.partitions().map(|(_, id, partition)| {
        let mut planned = PlannedPartition::new(id, partition.target_replicas(), sizes.get(&id).copied().unwrap_or(0));
        planned.pinned = partition.leader.is_none();
        planned
    });
    settle(PlanBuilder::new(image, brokers, partitions.collect()))
}

/// No step undoes what an earlier one is for, so this ends. It ends where no step finds work, so a second plan is empty.
fn settle(mut plan: PlanBuilder<'_>) -> Plan {
    while replicas::spread_over_racks(&mut plan) || replicas::even_out(&mut plan) || bytes::even_out(&mut plan) {}
    leaders::even_out(&mut plan);
    plan.into_plan()
}
