//! The steps by which the Raft group follows the image.
//!
//! Every registered node is a member, and those with the controller role vote once they have caught up. A node that is
//! drained loses its vote, and only then leaves the image. The state is all in the Raft log, so a new leader goes on
//! where the last one stopped.

#[cfg(test)]
mod scenarios;

use std::collections::{BTreeMap, BTreeSet};

use raftsman_ids::{IncarnationId, NodeId};
use raftsman_metadata::{Address, Image, NodeKey, NodeState};

use crate::decide::is_drained;

/// The Raft group, as its leader sees it once it has applied its whole log.
#[derive(Clone, Debug, Default)]
pub struct RaftGroup {
    pub leader: NodeKey,
    /// The voters and the learners.
    pub members: BTreeMap<NodeKey, Address>,
    pub voters: BTreeSet<NodeKey>,
    /// A change of voters has been begun and not finished, so `voters` holds the former ones and the new.
    pub is_joint: bool,
    /// The members whose logs are near enough to the leader's that their votes would hold nothing up.
    pub caught_up: BTreeSet<NodeKey>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum VoterStep {
    /// Removes from the image a node that has neither replicas nor a vote.
    Unregister(NodeId),
    /// Adds learners, or gives members their new addresses.
    SetMembers(BTreeMap<NodeKey, Address>),
    /// Makes these the voters. The others stay as learners.
    SetVoters(BTreeSet<NodeKey>),
    TransferLead(NodeKey),
    RemoveLearners(BTreeSet<NodeKey>),
}

impl RaftGroup {
    /// The next step, or `None` if the group matches the image, or cannot safely come closer to it yet.
    pub fn next_step(&self, image: &Image, heartbeating: &BTreeSet<IncarnationId>) -> Option<VoterStep> {
        self.unregister_drained(image)
            .or_else(|| self.add_registered(image))
            .or_else(|| self.change_voters(image, heartbeating))
            .or_else(|| self.remove_gone(image))
    }

    fn unregister_drained(&self, image: &Image) -> Option<VoterStep> {
        let votes = |id: NodeId| self.voters.iter().any(|voter| voter.node == id);
        image.nodes().find(|node| is_drained(image, node) && !votes(node.id)).map(|node| VoterStep::Unregister(node.id))
    }

    fn add_registered(&self, image: &Image) -> Option<VoterStep> {
        let unlisted = image.nodes().filter(|node| self.members.get(&node.key()) != Some(&node.peer_address));
        let unlisted: BTreeMap<_, _> = unlisted.map(|node| (node.key(), node.peer_address.clone())).collect();
        (!unlisted.is_empty()).then_some(VoterStep::SetMembers(unlisted))
    }

    fn change_voters(&self, image: &Image, heartbeating: &BTreeSet<IncarnationId>) -> Option<VoterStep> {
        let can_vote_now = |key: &NodeKey| {
            // A node that has handed over still heartbeats, but is about to exit.
            let stays = image.node(key.node).is_some_and(|node| {
                node.key() == *key && node.state != NodeState::Stopped && heartbeating.contains(&node.incarnation)
            });
            stays && (self.caught_up.contains(key) || *key == self.leader)
        };
        let should_vote = |key: &NodeKey| {
            !is_gone(image, *key)
                && image.node(key.node).is_none_or(|node| node.roles.controller && !is_drained(image, node))
                && (self.voters.contains(key) || can_vote_now(key))
        };
        let mut wanted: BTreeSet<NodeKey> = self.members.keys().copied().filter(should_vote).collect();
        let would_have_quorum = wanted.iter().filter(|key| can_vote_now(key)).count() * 2 > wanted.len();
        if !would_have_quorum || wanted == self.voters && !self.is_joint {
            return None;
        }
        // Only voters get heartbeats, so a leader without a vote would fence everyone. A successor takes it away.
        let successor = wanted.intersection(&self.voters).copied().find(can_vote_now);
        if let Some(successor) = successor.filter(|_| !wanted.contains(&self.leader)) {
            return Some(VoterStep::TransferLead(successor));
        }
        wanted.insert(self.leader);
        Some(VoterStep::SetVoters(wanted))
    }

    fn remove_gone(&self, image: &Image) -> Option<VoterStep> {
        let learners = self.members.keys().copied().filter(|key| !self.voters.contains(key));
        let gone: BTreeSet<NodeKey> = learners.filter(|key| is_gone(image, *key)).collect();
        (!gone.is_empty()).then_some(VoterStep::RemoveLearners(gone))
    }
}

/// Whether a member was decommissioned, or its node has another disk now. A founder that has yet to register is not gone.
fn is_gone(image: &Image, key: NodeKey) -> bool {
    image.is_retired(key.directory) || image.node(key.node).is_some_and(|node| node.key() != key)
}
