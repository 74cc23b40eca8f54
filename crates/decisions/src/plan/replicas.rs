//! Steps that move single replicas. Those that return a flag say whether they moved any.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use raftsman_ids::NodeId;

use super::builder::PlanBuilder;

/// Moves every replica off the brokers that take no part.
pub(super) fn evict_from_unlisted(plan: &mut PlanBuilder<'_>) {
    for at in plan.movable() {
        while let Some(&unlisted) = plan.partition(at).replicas.iter().find(|node| !plan.takes_part(**node)) {
            let to = best_home(plan, at, unlisted).expect("there are as many brokers as replicas");
            plan.shift(at, unlisted, to);
        }
    }
}

/// Takes a replica of each partition out of a crowded rack, where another has room.
pub(super) fn spread_over_racks(plan: &mut PlanBuilder<'_>) -> bool {
    let mut moved = false;
    for at in plan.movable() {
        let crowding = |node: NodeId| plan.crowding(at, node, node);
        let crowded =
            plan.partition(at).replicas.iter().copied().filter(|node| plan.takes_part(*node) && crowding(*node) > 0);
        let cheapest = |node: &NodeId| (crowding(*node), !plan.partition(at).was_on(*node), plan.load(*node).replicas);
        if let Some(from) = crowded.max_by_key(cheapest)
            && let Some(to) = best_home(plan, at, from).filter(|to| plan.crowding(at, from, *to) < crowding(from))
        {
            plan.shift(at, from, to);
            moved = true;
        }
    }
    moved
}

/// Moves replicas from the fullest brokers to the emptiest, until no two that racks let trade differ by more than one.
pub(super) fn even_out(plan: &mut PlanBuilder<'_>) -> bool {
    let mut holdings = plan.holdings();
    // One that the plan has moved already moves on at no cost.
    for (node, held) in &mut holdings {
        held.sort_by_key(|at| plan.partition(*at).was_on(*node));
    }
    // Each pair of brokers goes through the giver's replicas once, which keeps the whole linear in them.
    let mut offers = BTreeMap::new();
    let mut next_move = |plan: &PlanBuilder<'_>| {
        let uneven = |(from, to): &(NodeId, NodeId)| plan.load(*from).replicas > plan.load(*to).replicas + 1;
        plan.pairs_by(|load| load.replicas).filter(uneven).find_map(|(from, to)| {
            let offered = offers.entry((from, to)).or_insert_with(|| holdings[&from].iter().copied());
            Some((offered.find(|at| plan.can_shift(*at, from, to))?, from, to))
        })
    };
    let mut moved = false;
    while let Some((at, from, to)) = next_move(plan) {
        plan.shift(at, from, to);
        moved = true;
    }
    moved
}

fn best_home(plan: &PlanBuilder<'_>, at: usize, leaving: NodeId) -> Option<NodeId> {
    let partition = plan.partition(at);
    let free = plan.brokers().filter(|node| !partition.replicas.contains(node));
    free.min_by_key(|&node| {
        (plan.crowding(at, leaving, node), Reverse(partition.was_on(node)), plan.load(node).replicas)
    })
}
