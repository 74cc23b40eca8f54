//! Moves of partitions between brokers.

use raftsman_ids::{NodeId, PartitionId};

use super::topics::{check_listed, check_replicas};
use super::{Cause, Draft, Operation, PartitionResults, Refusal, Transition};

/// Starts, replaces or cancels moves of partitions between brokers.
#[derive(Debug)]
pub struct Reassign {
    pub moves: Vec<Move>,
    /// Bytes a second for the new replicas to catch up at.
    pub throttle: Option<u64>,
    /// Whether one bad move refuses them all.
    pub atomic: bool,
    pub keep_replication_factor: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub partition: PartitionId,
    /// The new replicas. `None` cancels the move under way.
    pub to: Option<Vec<NodeId>>,
}

impl Operation for Reassign {
    type Reply = PartitionResults;

    fn decide(&self, draft: &mut Draft<'_>) -> Result<PartitionResults, Refusal> {
        check_listed(self.moves.len())?;
        let mut outcomes = PartitionResults::new();
        for Move { partition: id, to } in &self.moves {
            let outcome = draft.try_edit(*id, |partition| {
                self.start(partition, to.as_deref()).map_err(|Refusal { cause, message }| {
                    cause.because(format!("{}: {message}", partition.topic().partition_name(id.index)))
                })
            });
            match outcome {
                Err(refusal) if self.atomic => return Err(refusal),
                outcome => outcomes.push((*id, outcome)),
            }
        }
        Ok(outcomes)
    }

    fn reason(&self) -> String {
        "a reassignment was requested".to_owned()
    }
}

impl Reassign {
    fn start(&self, partition: &mut Transition<'_>, to: Option<&[NodeId]>) -> Result<(), Refusal> {
        let settled = partition.settled_replicas();
        let to = match to {
            None if partition.reassignment.is_none() => {
                return Err(Cause::NoMoveUnderWay.because("no move is under way"));
            }
            None => settled,
            Some(to) if self.keep_replication_factor && to.len() != settled.len() => {
                let message = format!("the replication factor would change from {} to {}", settled.len(), to.len());
                return Err(Cause::InvalidReplicationFactor.because(message));
            }
            Some(to) => {
                check_replicas(&partition.draft().image, to, &partition.replicas)?;
                to
            }
        };
        partition.move_to(to.to_vec(), self.throttle);
        Ok(())
    }
}
