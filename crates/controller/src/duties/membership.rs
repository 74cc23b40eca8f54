//! Carries out the steps by which the Raft group follows the image.

use openraft::ChangeMembers;
use raftsman_decisions::shutdown::transfer_wait;
use raftsman_decisions::voters::{RaftGroup, VoterStep};
use raftsman_decisions::{Unregister, listed};
use tracing::info;

use super::Duty;
use crate::controller::{Controller, Shared};
use crate::raft::Metrics;

/// A learner within this many entries of the end of the log can vote without holding anything up.
const CAUGHT_UP_WITHIN: u64 = 10;

#[derive(Default)]
pub(super) struct FollowImage;

impl Duty for FollowImage {
    async fn perform(&mut self, Controller(shared): &Controller) {
        let (image, heartbeating) = (shared.logged_image(), shared.liveness.lock().heartbeating());
        let step = shared.read_metrics(raft_group).and_then(|group| group.next_step(&image, &heartbeating));
        // The image was read first, so it must not have moved on by the time that the log was found applied.
        if let Some(step) = step.filter(|_| shared.images.borrow().version() == image.version()) {
            take(shared, step).await;
        }
    }
}

/// The group as this leader sees it. `None` until its whole log is applied, since its image may be older than its membership.
fn raft_group(metrics: &Metrics) -> Option<RaftGroup> {
    let last = metrics.last_applied.map(|id| id.index).filter(|applied| Some(*applied) == metrics.last_log_index)?;
    let membership = metrics.membership_config.membership();
    let matched = metrics.replication.iter().flatten().filter_map(|(key, matched)| Some((*key, (*matched)?.index)));
    Some(RaftGroup {
        leader: metrics.id,
        members: membership.nodes().map(|(key, address)| (*key, address.clone())).collect(),
        voters: membership.voter_ids().collect(),
        is_joint: membership.get_joint_config().len() > 1,
        caught_up: matched.filter(|(_, index)| index + CAUGHT_UP_WITHIN >= last).map(|(key, _)| key).collect(),
    })
}

/// A step that fails is found again in the next round.
async fn take(shared: &Shared, step: VoterStep) {
    let change = async |change| shared.raft.change_membership(change, true).await.is_ok();
    match step {
        VoterStep::Unregister(node) => _ = shared.commit(&Unregister(node)).await,
        VoterStep::SetMembers(members) => _ = change(ChangeMembers::SetNodes(members)).await,
        VoterStep::RemoveLearners(gone) => _ = change(ChangeMembers::RemoveNodes(gone)).await,
        VoterStep::SetVoters(voters) => {
            let nodes = Vec::from_iter(voters.iter().map(|voter| voter.node));
            if change(ChangeMembers::ReplaceAllVoters(voters)).await {
                info!("the voters are now {}", listed(&nodes));
            }
        }
        VoterStep::TransferLead(successor) => {
            shared.transfer_lead(successor).await;
            let _ =
                shared.raft.wait(Some(transfer_wait(shared.latency()))).current_leader(successor, "a handover").await;
        }
    }
}
