//! The server-side assignors. Each returns its own previous result unchanged, if nothing else has changed.

mod range;
#[cfg(test)]
mod tests;
mod uniform;

use std::collections::{BTreeMap, BTreeSet};

use raftsman_ids::{PartitionId, TopicId};

/// The partitions assigned to one member.
pub type Partitions = BTreeSet<PartitionId>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    /// Evens out the members' totals, and moves as few partitions as that takes.
    Uniform,
    /// Evens out each topic, and gives a member the same partitions of topics that are alike, for joins.
    Range,
}

/// Members with the same subscription and access. Most groups are one cohort, so the work does not grow as members
/// times topics.
pub(super) struct Cohort {
    /// The topics that these members can be assigned, with their partition counts.
    pub(super) topics: BTreeMap<TopicId, usize>,
    /// The members, as indexes into the group's order of members.
    pub(super) members: Vec<usize>,
}

/// A topic's partition count, and the indexes of the cohorts that subscribe to it.
struct TopicSubscribers {
    partitions: usize,
    cohorts: Vec<usize>,
}

impl Assignor {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// Returns each member's assignment, in the order of `previous`. The previous assignments may overlap, or name
    /// partitions that are gone.
    pub(super) fn assign(self, cohorts: &[Cohort], previous: &[&Partitions]) -> Vec<Partitions> {
        let mut subscribers = BTreeMap::new();
        for (place, cohort) in cohorts.iter().enumerate() {
            for (&topic, &partitions) in &cohort.topics {
                subscribers
                    .entry(topic)
                    .or_insert(TopicSubscribers { partitions, cohorts: Vec::new() })
                    .cohorts
                    .push(place);
            }
        }
        match self {
            Self::Uniform => uniform::assign(cohorts, &subscribers, previous),
            Self::Range => range::assign(cohorts, &subscribers, previous.len()),
        }
    }
}
