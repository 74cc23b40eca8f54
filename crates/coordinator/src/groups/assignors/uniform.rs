//! The uniform assignor.

use std::collections::{BTreeMap, BTreeSet};

use raftsman_ids::{PartitionId, TopicId};

use super::{Cohort, Partitions, TopicSubscribers};

/// Balances the members' totals. Members keep what they still may, the least loaded take the unassigned partitions, and
/// then the most loaded hand partitions on. In the end no member has a partition that one with two fewer could read.
pub(super) fn assign(
    cohorts: &[Cohort],
    subscribers: &BTreeMap<TopicId, TopicSubscribers>,
    previous: &[&Partitions],
) -> Vec<Partitions> {
    let mut taken: BTreeMap<_, _> =
        subscribers.iter().map(|(id, wanted)| (*id, vec![false; wanted.partitions])).collect();
    let mut balancer = Balancer::new(cohorts, subscribers, previous.len());
    for cohort in cohorts {
        for &member in &cohort.members {
            let mut claim = |partition: &PartitionId| {
                let place = taken.get_mut(&partition.topic).and_then(|topic| topic.get_mut(partition.index as usize));
                cohort.topics.contains_key(&partition.topic)
                    && place.is_some_and(|taken| !std::mem::replace(taken, true))
            };
            balancer.assignments[member] = previous[member].iter().copied().filter(&mut claim).collect();
            balancer.set_load(member, balancer.assignments[member].len());
        }
    }

    // Topics with few readers go first, while those readers still have room.
    let readers =
        |topic: &TopicId| subscribers[topic].cohorts.iter().map(|&one| cohorts[one].members.len()).sum::<usize>();
    let mut topics: Vec<_> = taken.into_iter().collect();
    topics.sort_by_cached_key(|(topic, _)| readers(topic));
    for (topic, taken) in topics {
        for (index, _) in (0..).zip(taken).filter(|(_, is_taken)| !is_taken) {
            balancer.give(balancer.least_loaded_subscriber(topic), PartitionId { topic, index });
        }
    }

    while balancer.even_out() {}
    balancer.assignments.into_iter().map(Partitions::from_iter).collect()
}

/// The assignment being built, with an index of the least loaded members.
struct Balancer<'a> {
    subscribers: &'a BTreeMap<TopicId, TopicSubscribers>,
    assignments: Vec<Vec<PartitionId>>,
    loads: Vec<usize>,
    cohort_of: Vec<usize>,
    /// For each cohort, its members as pairs of load and index.
    by_load: Vec<BTreeSet<(usize, usize)>>,
}

impl<'a> Balancer<'a> {
    fn new(cohorts: &[Cohort], subscribers: &'a BTreeMap<TopicId, TopicSubscribers>, members: usize) -> Self {
        let mut cohort_of = vec![0; members];
        for (place, cohort) in cohorts.iter().enumerate() {
            cohort.members.iter().for_each(|&member| cohort_of[member] = place);
        }
        let by_load = vec![BTreeSet::new(); cohorts.len()];
        Self { subscribers, assignments: vec![Vec::new(); members], loads: vec![0; members], cohort_of, by_load }
    }

    /// Offers each partition once to a lighter member, always from the heaviest. Returns whether any moved.
    fn even_out(&mut self) -> bool {
        let mut unoffered: Vec<_> = self.assignments.iter_mut().map(std::mem::take).collect();
        // The highest indexes go first, so that a member hands on some of each topic and not all of one.
        unoffered.iter_mut().for_each(|share| share.sort_unstable_by_key(|one| (one.index, one.topic)));
        let mut givers: BTreeSet<_> = self.loads.iter().copied().zip(0..).collect();
        let mut has_moved = false;
        while let Some((_, giver)) = givers.pop_last() {
            while let Some(partition) = unoffered[giver].pop() {
                let taker = self.least_loaded_subscriber(partition.topic);
                if self.loads[taker] + 1 >= self.loads[giver] {
                    self.assignments[giver].push(partition);
                    continue;
                }
                self.give(taker, partition);
                self.set_load(giver, self.loads[giver] - 1);
                givers.insert((self.loads[giver], giver));
                has_moved = true;
                break;
            }
        }
        has_moved
    }

    fn least_loaded_subscriber(&self, topic: TopicId) -> usize {
        let least_loaded =
            self.subscribers[&topic].cohorts.iter().filter_map(|&cohort| self.by_load[cohort].first()).min();
        least_loaded.expect("a topic is listed because it has a subscriber").1
    }

    fn give(&mut self, member: usize, partition: PartitionId) {
        self.assignments[member].push(partition);
        self.set_load(member, self.loads[member] + 1);
    }

    fn set_load(&mut self, member: usize, load: usize) {
        let cohort = &mut self.by_load[self.cohort_of[member]];
        cohort.remove(&(self.loads[member], member));
        cohort.insert((load, member));
        self.loads[member] = load;
    }
}
