use std::collections::{BTreeMap, BTreeSet};

use raftsman_ids::{PartitionId, TopicId};

use super::{Cohort, Demand, Partitions};

/// Members keep what they may, the lightest take what is left, and then the heaviest hand partitions on. In the end no
/// member has a partition that one with two fewer could read.
pub(super) fn assign(
    cohorts: &[Cohort],
    demands: &BTreeMap<TopicId, Demand>,
    previous: &[&Partitions],
) -> Vec<Partitions> {
    let mut taken: BTreeMap<_, _> = demands.iter().map(|(id, demand)| (*id, vec![false; demand.partitions])).collect();
    let mut scales = Scales::new(cohorts, demands, previous.len());
    for cohort in cohorts {
        for &member in &cohort.members {
            let mut claim = |partition: &PartitionId| {
                let place = taken.get_mut(&partition.topic).and_then(|topic| topic.get_mut(partition.index as usize));
                cohort.topics.contains_key(&partition.topic)
                    && place.is_some_and(|taken| !std::mem::replace(taken, true))
            };
            scales.shares[member] = previous[member].iter().copied().filter(&mut claim).collect();
            scales.weigh(member, scales.shares[member].len());
        }
    }

    // Topics with few readers go first, while those readers still have room.
    let readers = |topic: &TopicId| demands[topic].cohorts.iter().map(|&one| cohorts[one].members.len()).sum::<usize>();
    let mut topics: Vec<_> = taken.into_iter().collect();
    topics.sort_by_cached_key(|(topic, _)| readers(topic));
    for (topic, taken) in topics {
        for (index, _) in (0..).zip(taken).filter(|(_, is_taken)| !is_taken) {
            scales.give(scales.lightest_reader(topic), PartitionId { topic, index });
        }
    }

    while scales.level() {}
    scales.shares.into_iter().map(Partitions::from_iter).collect()
}

/// The members' shares, and who has least.
struct Scales<'a> {
    demands: &'a BTreeMap<TopicId, Demand>,
    shares: Vec<Vec<PartitionId>>,
    loads: Vec<usize>,
    cohort_of: Vec<usize>,
    /// For each cohort, its members' loads and places.
    by_load: Vec<BTreeSet<(usize, usize)>>,
}

impl<'a> Scales<'a> {
    fn new(cohorts: &[Cohort], demands: &'a BTreeMap<TopicId, Demand>, members: usize) -> Self {
        let mut cohort_of = vec![0; members];
        for (place, cohort) in cohorts.iter().enumerate() {
            cohort.members.iter().for_each(|&member| cohort_of[member] = place);
        }
        let by_load = vec![BTreeSet::new(); cohorts.len()];
        Self { demands, shares: vec![Vec::new(); members], loads: vec![0; members], cohort_of, by_load }
    }

    /// Offers each partition once to a lighter member, always from the heaviest. Returns whether any moved.
    fn level(&mut self) -> bool {
        let mut unoffered: Vec<_> = self.shares.iter_mut().map(std::mem::take).collect();
        // The highest indexes go first, so that a member hands on some of each topic and not all of one.
        unoffered.iter_mut().for_each(|share| share.sort_unstable_by_key(|one| (one.index, one.topic)));
        let mut givers: BTreeSet<_> = self.loads.iter().copied().zip(0..).collect();
        let mut has_moved = false;
        while let Some((_, giver)) = givers.pop_last() {
            while let Some(partition) = unoffered[giver].pop() {
                let taker = self.lightest_reader(partition.topic);
                if self.loads[taker] + 1 >= self.loads[giver] {
                    self.shares[giver].push(partition);
                    continue;
                }
                self.give(taker, partition);
                self.weigh(giver, self.loads[giver] - 1);
                givers.insert((self.loads[giver], giver));
                has_moved = true;
                break;
            }
        }
        has_moved
    }

    fn lightest_reader(&self, topic: TopicId) -> usize {
        let lightest = self.demands[&topic].cohorts.iter().filter_map(|&cohort| self.by_load[cohort].first()).min();
        lightest.expect("a topic is in demand because it has a reader").1
    }

    fn give(&mut self, member: usize, partition: PartitionId) {
        self.shares[member].push(partition);
        self.weigh(member, self.loads[member] + 1);
    }

    fn weigh(&mut self, member: usize, load: usize) {
        let cohort = &mut self.by_load[self.cohort_of[member]];
        cohort.remove(&(self.loads[member], member));
        cohort.insert((load, member));
        self.loads[member] = load;
    }
}
