//! Where partitions should be, as pure functions of an image. [`crate::decide::Reassign`] takes them there.

mod board;
mod bytes;
mod leaders;
mod replicas;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use raftsman_ids::{NodeId, PartitionId};
use raftsman_metadata::{Image, Topic};

use self::board::{Board, Piece};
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
    let mut pieces = Vec::new();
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
            pieces.push(Piece::new(id, needed, 0));
        }
    }
    let mut board = Board::new(image, brokers.iter().copied().collect(), pieces);
    replicas::evict_strays(&mut board);
    Ok(settle(board))
}

/// Evens out the brokers that are up and staying: racks come first, then replicas, bytes and preferred leaders.
/// Replicas on other brokers stay where they are, as do partitions that have no leader to copy from.
pub fn rebalance(image: &Image, sizes: &BTreeMap<PartitionId, u64>) -> Plan {
    let brokers: BTreeSet<NodeId> =
        image.brokers().filter(|node| node.is_active() && !node.draining).map(|node| node.id).collect();
    let pieces = image.partitions().map(|(_, id, partition)| {
        let mut piece = Piece::new(id, partition.target_replicas(), sizes.get(&id).copied().unwrap_or(0));
        piece.pinned = partition.leader.is_none();
        piece
    });
    settle(Board::new(image, brokers, pieces.collect()))
}

/// No step undoes what an earlier one is for, so this ends. It ends where no step finds work, so a second plan is empty.
fn settle(mut board: Board<'_>) -> Plan {
    while replicas::spread_over_racks(&mut board) || replicas::even_out(&mut board) || bytes::even_out(&mut board) {}
    leaders::even_out(&mut board);
    board.into_plan()
}
