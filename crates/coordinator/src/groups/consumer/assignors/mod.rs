//! The ways of sharing partitions out. Each gives its own result back unchanged, if nothing else has changed.

mod range;
#[cfg(test)]
mod tests;
mod uniform;

use std::collections::BTreeMap;

use raftsman_ids::TopicId;

use super::Partitions;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    /// Evens out the members' totals, and moves as few partitions as that takes.
    Uniform,
    /// Evens out each topic, and gives a member the same partitions of topics that are alike, for joins.
    Range,
}

/// Members with the same subscription and rights. Most groups are one cohort, so the work does not grow as members
/// times topics.
pub(super) struct Cohort {
    /// With their partition counts.
    pub(super) topics: BTreeMap<TopicId, usize>,
    /// Places in the group's order of members.
    pub(super) members: Vec<usize>,
}

/// A topic, and the places of the cohorts that read it.
struct Demand {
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

    /// Each member's share, in the order of `previous`, which may overlap or name partitions that are gone.
    pub(super) fn assign(self, cohorts: &[Cohort], previous: &[&Partitions]) -> Vec<Partitions> {
        let mut demands = BTreeMap::new();
        for (place, cohort) in cohorts.iter().enumerate() {
            for (&topic, &partitions) in &cohort.topics {
                demands.entry(topic).or_insert(Demand { partitions, cohorts: Vec::new() }).cohorts.push(place);
            }
        }
        match self {
            Self::Uniform => uniform::assign(cohorts, &demands, previous),
            Self::Range => range::assign(cohorts, &demands, previous.len()),
        }
    }
}
