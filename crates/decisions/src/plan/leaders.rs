//! Evening out preferred leaders, which reorders replicas and copies nothing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use raftsman_ids::NodeId;

use super::builder::PlanBuilder;

/// For a broker and each of its followers, the partitions whose lead could pass between them.
type Handovers = BTreeMap<NodeId, BTreeMap<NodeId, BTreeSet<usize>>>;

/// Two brokers may share no partition, so a lead passes along a chain of them, each giving one and taking one.
pub(super) fn even_out(plan: &mut PlanBuilder<'_>) {
    let mut handovers: Handovers = plan.brokers().map(|node| (node, BTreeMap::new())).collect();
    for at in plan.movable() {
        record(&mut handovers, plan, at, BTreeSet::insert);
    }
    let mut givers: BTreeSet<NodeId> = plan.brokers().collect();
    while let Some(&giver) = givers.iter().max_by_key(|node| plan.load(**node).preferred_leaders) {
        let chain = chain_from(giver, &handovers, plan);
        if chain.is_empty() {
            givers.remove(&giver);
        }
        for (at, taker) in chain {
            record(&mut handovers, plan, at, |partitions, at| partitions.remove(&at));
            plan.prefer(at, taker);
            record(&mut handovers, plan, at, BTreeSet::insert);
        }
    }
}

fn record(
    handovers: &mut Handovers,
    plan: &PlanBuilder<'_>,
    at: usize,
    edit: impl Fn(&mut BTreeSet<usize>, usize) -> bool,
) {
    let replicas = &plan.partition(at).replicas;
    let Some(from_leader) = handovers.get_mut(&replicas[0]) else { return };
    for follower in replicas[1..].iter().filter(|node| plan.takes_part(**node)) {
        edit(from_leader.entry(*follower).or_default(), at);
    }
}

/// Pieces and their new leaders, on the shortest way to the idlest broker in reach. Empty if that gains nothing.
fn chain_from(giver: NodeId, handovers: &Handovers, plan: &PlanBuilder<'_>) -> Vec<(usize, NodeId)> {
    let leads = |node| plan.load(node).preferred_leaders;
    let mut reached_by: BTreeMap<NodeId, (usize, NodeId)> = BTreeMap::new();
    let mut frontier = VecDeque::from([giver]);
    let mut idlest = giver;
    while let Some(from) = frontier.pop_front() {
        idlest = std::cmp::min_by_key(idlest, from, |node| leads(*node));
        for (&to, partitions) in &handovers[&from] {
            if let Some(&at) = partitions.first().filter(|_| to != giver && !reached_by.contains_key(&to)) {
                reached_by.insert(to, (at, from));
                frontier.push_back(to);
            }
        }
    }
    let mut chain = Vec::new();
    let mut taker = if leads(idlest) + 1 < leads(giver) { idlest } else { giver };
    while let Some(&(at, from)) = reached_by.get(&taker) {
        chain.push((at, taker));
        taker = from;
    }
    chain
}
