//! Leaders' changes to their ISRs.

use raftsman_ids::{BrokerEpoch, LeaderEpoch, NodeId, PartitionEpoch, PartitionId};

use super::{Draft, Operation, Refusal, Transition};
use crate::health::Severity;

/// A leader's proposals (rule 5). It learns their outcome from the image, never from the reply.
#[derive(Debug)]
pub struct AlterIsr {
    pub leader: NodeId,
    pub broker_epoch: BrokerEpoch,
    pub changes: Vec<IsrChange>,
}

#[derive(Clone, Debug)]
pub struct IsrChange {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    pub joining: Vec<(NodeId, BrokerEpoch)>,
    pub leaving: Vec<NodeId>,
}

impl Operation for AlterIsr {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        draft.check_sender(self.leader, self.broker_epoch)?;
        for change in &self.changes {
            // A partition that is gone needs no answer: its leader sees that in the image too.
            let _ = draft.try_edit(change.partition, |partition| {
                change.apply(self.leader, partition);
                Ok(())
            });
        }
        Ok(())
    }

    fn reason(&self) -> String {
        let joins = self.changes.iter().any(|change| !change.joining.is_empty());
        let leaves = self.changes.iter().any(|change| !change.leaving.is_empty());
        let what = match (joins, leaves) {
            (true, false) => "caught up with",
            (false, true) => "fell behind",
            _ => "caught up with or fell behind",
        };
        format!("a follower {what} node {}", self.leader)
    }
}

impl IsrChange {
    fn apply(&self, leader: NodeId, partition: &mut Transition<'_>) {
        let asked_of = (Some(leader), self.leader_epoch, self.partition_epoch);
        if asked_of != (partition.leader, partition.leader_epoch, partition.epoch) {
            return;
        }
        // Granted or not, the epoch moves. So the leader learns the outcome, and no late copy can change it.
        partition.void_proposals();
        let admissible = |&(node, epoch): &(NodeId, BrokerEpoch)| {
            partition.draft().image.active_epoch(node) == Some(epoch) && !partition.failed.contains(&node)
        };
        let joining: Vec<NodeId> =
            self.joining.iter().filter(|joiner| admissible(joiner)).map(|(node, _)| *node).collect();
        let stays = |node: &NodeId| partition.isr.contains(node) && (*node == leader || !self.leaving.contains(node));
        let isr: Vec<NodeId> =
            partition.replicas.iter().copied().filter(|node| stays(node) || joining.contains(node)).collect();
        // When every follower has fallen behind, the fault may be the leader's. Once it is alone, it may be too late to
        // replace it (rule 17).
        if isr.len() > 1 || self.leaving.is_empty() || !partition.give_way(Severity::Slight) {
            partition.set_isr(isr);
        }
    }
}
