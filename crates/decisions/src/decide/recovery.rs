//! What `cluster recover` does to the survivor's image, which may lack the last decisions of the lost voters.

use raftsman_ids::{LeaderEpoch, NodeId, ProducerId};
use raftsman_metadata::{Change, Node, NodeState};

use super::{Draft, Operation, Refusal};

// A recovery skips more of each than the lost voters can have given out, so that no number is used twice.
const SKIPPED_VERSIONS: u64 = 10_000_000_000;
const SKIPPED_PRODUCER_IDS: i64 = 10_000_000_000;

/// Trusts no leader and no ISR: every node must register again, and each partition goes to its fullest log (rule 7).
#[derive(Debug)]
pub struct BeginRecovery {
    pub survivor: NodeId,
}

impl Operation for BeginRecovery {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        let before = draft.image.clone();
        draft.push(Change::RecoverCluster { survivor: self.survivor, skipped_versions: SKIPPED_VERSIONS });
        draft
            .push(Change::AllocateProducerIds { next: ProducerId(before.next_producer_id().0 + SKIPPED_PRODUCER_IDS) });
        for node in before.nodes() {
            draft.push(Change::PutNode(Node { state: NodeState::Stopped, ..node.clone() }));
        }
        draft.edit_where(
            |_, _| true,
            |partition| {
                partition.begin_recovery();
                partition.begin_epoch_after(LeaderEpoch(
                    partition.leader_epoch.0.saturating_add(LeaderEpoch::SKIPPED_BY_RECOVERY),
                ));
            },
        );
        Ok(())
    }

    fn reason(&self) -> String {
        format!("the cluster was recovered from node {}", self.survivor)
    }
}
