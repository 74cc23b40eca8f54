//! Replicas that stand aside because their disk has failed or their log is damaged, and their return.

use raftsman_ids::{BrokerEpoch, NodeId, PartitionId};

use super::{Draft, Operation, Refusal};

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
