//! Steps that move single replicas. Those that return a flag say whether they moved any.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use raftsman_ids::NodeId;

use super::board::Board;

/// Moves every replica off the brokers that take no part.
pub(super) fn evict_strays(board: &mut Board<'_>) {
    for at in board.movable() {
        while let Some(&stray) = board.piece(at).replicas.iter().find(|node| !board.takes_part(**node)) {
            let to = best_home(board, at, stray).expect("there are as many brokers as replicas");
            board.shift(at, stray, to);
        }
    }
}

/// Takes a replica of each partition out of a crowded rack, where another has room.
pub(super) fn spread_over_racks(board: &mut Board<'_>) -> bool {
    let mut moved = false;
    for at in board.movable() {
        let crowding = |node: NodeId| board.crowding(at, node, node);
        let crowded =
            board.piece(at).replicas.iter().copied().filter(|node| board.takes_part(*node) && crowding(*node) > 0);
        let cheapest = |node: &NodeId| (crowding(*node), !board.piece(at).was_on(*node), board.load(*node).replicas);
        if let Some(from) = crowded.max_by_key(cheapest)
            && let Some(to) = best_home(board, at, from).filter(|to| board.crowding(at, from, *to) < crowding(from))
        {
            board.shift(at, from, to);
            moved = true;
        }
    }
    moved
}

/// Moves replicas from the fullest brokers to the emptiest, until no two that racks let trade differ by more than one.
pub(super) fn even_out(board: &mut Board<'_>) -> bool {
    let mut holdings = board.holdings();
    // One that the plan has moved already moves on at no cost.
    for (node, held) in &mut holdings {
        held.sort_by_key(|at| board.piece(*at).was_on(*node));
    }
    // Each pair of brokers goes through the giver's replicas once, which keeps the whole linear in them.
    let mut offers = BTreeMap::new();
    let mut next_move = |board: &Board<'_>| {
        let uneven = |(from, to): &(NodeId, NodeId)| board.load(*from).replicas > board.load(*to).replicas + 1;
        board.pairs_by(|load| load.replicas).filter(uneven).find_map(|(from, to)| {
            let offered = offers.entry((from, to)).or_insert_with(|| holdings[&from].iter().copied());
            Some((offered.find(|at| board.can_shift(*at, from, to))?, from, to))
        })
    };
    let mut moved = false;
    while let Some((at, from, to)) = next_move(board) {
        board.shift(at, from, to);
        moved = true;
    }
    moved
}

fn best_home(board: &Board<'_>, at: usize, leaving: NodeId) -> Option<NodeId> {
    let piece = board.piece(at);
    let free = board.brokers().filter(|node| !piece.replicas.contains(node));
    free.min_by_key(|&node| (board.crowding(at, leaving, node), Reverse(piece.was_on(node)), board.load(node).replicas))
}
