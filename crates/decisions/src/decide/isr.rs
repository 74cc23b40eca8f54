//! What brokers ask of the controller about their replicas.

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

/// A write or an fsync failed on these replicas (rule 11).
#[derive(Debug)]
pub struct FailReplicas {
    pub node: NodeId,
    pub broker_epoch: BrokerEpoch,
    pub partitions: Vec<PartitionId>,
}

impl Operation for FailReplicas {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        draft.check_sender(self.node, self.broker_epoch)?;
        for &id in &self.partitions {
            let _ = draft.try_edit(id, |partition| {
                partition.fail(self.node);
                Ok(())
            });
        }
        Ok(())
    }

    fn reason(&self) -> String {
        format!("the replica on node {} failed", self.node)
    }
}

/// A replica has found damage in its log. It neither leads nor counts until it is restored, unless it is the only
/// one that could. The reply says whether it has stood aside.
#[derive(Debug)]
pub struct WithdrawReplica {
    pub node: NodeId,
    pub broker_epoch: BrokerEpoch,
    pub partition: PartitionId,
}

impl Operation for WithdrawReplica {
    type Reply = bool;

    fn decide(&self, draft: &mut Draft<'_>) -> Result<bool, Refusal> {
        draft.check_sender(self.node, self.broker_epoch)?;
        let mut has_stand_in = false;
        draft.try_edit(self.partition, |partition| {
            has_stand_in = partition.isr.iter().any(|other| *other != self.node && partition.can_lead(*other));
            if has_stand_in {
                partition.fail(self.node);
            }
            Ok(())
        })?;
        Ok(has_stand_in)
    }

    fn reason(&self) -> String {
        format!("the replica on node {} is damaged", self.node)
    }
}

/// A withdrawn replica may catch up and join the ISR again.
#[derive(Debug)]
pub struct RestoreReplica {
    pub node: NodeId,
    pub broker_epoch: BrokerEpoch,
    pub partition: PartitionId,
}

impl Operation for RestoreReplica {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        draft.check_sender(self.node, self.broker_epoch)?;
        draft.try_edit(self.partition, |partition| {
            partition.restore(self.node);
            Ok(())
        })
    }

    fn reason(&self) -> String {
        format!("the damaged replica on node {} has done what it can to repair itself", self.node)
    }
}

/// These failed replicas have been reopened, and may catch up and join the ISR again (rule 11). They regain no place in
/// the ELR, since they may have lost their unsynced tails.
#[derive(Debug)]
pub struct ReadmitReplicas {
    pub node: NodeId,
    pub broker_epoch: BrokerEpoch,
    pub partitions: Vec<PartitionId>,
}

impl Operation for ReadmitReplicas {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        draft.check_sender(self.node, self.broker_epoch)?;
        for &id in &self.partitions {
            let _ = draft.try_edit(id, |partition| {
                partition.restore(self.node);
                Ok(())
            });
        }
        Ok(())
    }

    fn reason(&self) -> String {
        format!("the failed replica on node {} works again", self.node)
    }
}
