//! The Raft group follows the image: every registered node is a member, and those with the controller role vote.
//! One that is drained loses its vote, and only then leaves the image.

use std::collections::{BTreeMap, BTreeSet};

use openraft::ChangeMembers;
use raftsman_decisions::{Unregister, is_drained};
use raftsman_metadata::{Address, Image, Node, NodeState};
use tracing::info;

use super::Duty;
use crate::controller::{Controller, Shared};
use crate::raft::{Membership, NodeKey};

/// A learner within this many entries of the commit index can vote without holding anything up.
const CAUGHT_UP_WITHIN: u64 = 10;

#[derive(Default)]
pub(super) struct Reconciler;

#[derive(Debug, PartialEq)]
enum Step {
    Change(ChangeMembers<NodeKey, Address>),
    HandOver(NodeKey),
}

impl Duty for Reconciler {
    async fn perform(&mut self, Controller(shared): &Controller) {
        retire_a_drained_node(shared).await;
        let (image, heartbeating) = (shared.image(), shared.liveness.lock().heartbeating());
        let step = shared.read_metrics(|metrics| {
            // A new leader's image may be older than its membership.
            metrics.last_applied.filter(|applied| Some(applied.index) == metrics.last_log_index)?;
            let is_current = |id: NodeKey| {
                let matched = metrics.replication.as_ref().and_then(|all| *all.get(&id)?);
                let caught_up = matched.is_some_and(|at| Some(at.index + CAUGHT_UP_WITHIN) >= metrics.last_log_index);
                let registered = image.node(id.node).filter(|node| node.directory == id.directory);
                // A node that has handed over still heartbeats, but is about to exit.
                let stays = |node: &Node| node.state != NodeState::Stopped && heartbeating.contains(&node.incarnation);
                registered.is_some_and(stays) && (caught_up || id == metrics.id)
            };
            next_step(metrics.membership_config.membership(), &image, metrics.id, is_current)
        });
        // The image was read first, so it must not have moved on by the time that the log was found applied.
        match step.filter(|_| shared.images.borrow().version() == image.version()) {
            Some(Step::Change(change)) => change_members(shared, change).await,
            Some(Step::HandOver(successor)) => shared.pass_lead_to(successor).await,
            None => {}
        }
    }
}

async fn change_members(shared: &Shared, change: ChangeMembers<NodeKey, Address>) {
    let voters = |voters: &BTreeSet<NodeKey>| voters.iter().map(|id| id.node).collect::<Vec<_>>();
    let announcement = if let ChangeMembers::ReplaceAllVoters(to) = &change { Some(voters(to)) } else { None };
    if shared.raft.change_membership(change, true).await.is_ok()
        && let Some(voters) = announcement
    {
        info!("the voters are now {}", raftsman_decisions::listed(&voters));
    }
}

async fn retire_a_drained_node(shared: &Shared) {
    let image = shared.image();
    let votes = |node: &Node| shared.voters().keys().any(|voter| voter.node == node.id);
    let drained = image.nodes().find(|node| is_drained(&image, node) && !votes(node)).map(|node| node.id);
    if let Some(node) = drained {
        // If this fails, it is found again in the next round.
        let _ = shared.commit(&Unregister(node)).await;
    }
}

fn next_step(
    membership: &Membership,
    image: &Image,
    leader: NodeKey,
    is_current: impl Fn(NodeKey) -> bool,
) -> Option<Step> {
    let id_of = |node: &Node| NodeKey { node: node.id, directory: node.directory };
    let unlisted = image.nodes().filter(|node| membership.get_node(&id_of(node)) != Some(&node.peer_address));
    let unlisted: BTreeMap<NodeKey, Address> = unlisted.map(|node| (id_of(node), node.peer_address.clone())).collect();
    if !unlisted.is_empty() {
        return Some(Step::Change(ChangeMembers::SetNodes(unlisted)));
    }

    // A founder that has yet to register is not gone.
    let is_gone = |id: &NodeKey| image.is_retired(id.directory) || image.node(id.node).is_some_and(|n| id_of(n) != *id);
    let voters: BTreeSet<NodeKey> = membership.voter_ids().collect();
    let should_vote = |id: &NodeKey| {
        !is_gone(id)
            && image.node(id.node).is_none_or(|node| node.roles.controller && !is_drained(image, node))
            && (voters.contains(id) || is_current(*id))
    };
    let mut wanted: BTreeSet<NodeKey> = membership.nodes().map(|(id, _)| *id).filter(should_vote).collect();
    let would_have_quorum = wanted.iter().filter(|id| is_current(**id)).count() * 2 > wanted.len();
    // A joint membership is a change that an earlier leader did not finish.
    if would_have_quorum && (wanted != voters || membership.get_joint_config().len() > 1) {
        // Only voters get heartbeats, so a leader without a vote would fence everyone. A successor takes it away.
        let successor = wanted.intersection(&voters).copied().find(|id| is_current(*id));
        if let Some(successor) = successor.filter(|_| !wanted.contains(&leader)) {
            return Some(Step::HandOver(successor));
        }
        wanted.insert(leader);
        return Some(Step::Change(ChangeMembers::ReplaceAllVoters(wanted)));
    }

    let gone: BTreeSet<NodeKey> = membership.learner_ids().filter(is_gone).collect();
    (!gone.is_empty()).then_some(Step::Change(ChangeMembers::RemoveNodes(gone)))
}

#[cfg(test)]
mod tests {
    use raftsman_ids::{DirectoryId, NodeId};
    use raftsman_metadata::{Change, Roles};

    use super::*;

    /// The tens are the node, and the units tell its directories apart.
    fn id(number: i32) -> NodeKey {
        NodeKey { node: NodeId(number / 10), directory: DirectoryId::from_u128(number as u128) }
    }

    fn ids(numbers: &[i32]) -> BTreeSet<NodeKey> {
        numbers.iter().copied().map(id).collect()
    }

    fn vote(numbers: &[i32]) -> Option<Step> {
        Some(Step::Change(ChangeMembers::ReplaceAllVoters(ids(numbers))))
    }

    /// Registered nodes below 90 are controllers, and the first voter leads.
    fn step(voters: &[i32], learners: &[i32], registered: &[i32], current: &[i32]) -> Option<Step> {
        let mut image = Image::default();
        for &number in registered {
            let (NodeKey { node, directory }, roles) = (id(number), Roles { broker: true, controller: number < 90 });
            image.apply(&Change::PutNode(Node { id: node, directory, roles, ..Node::default() }));
        }
        let membership = Membership::new_with_defaults(vec![ids(voters)], ids(learners));
        next_step(&membership, &image, id(voters[0]), |member| ids(current).contains(&member))
    }

    #[test]
    fn a_node_with_a_new_disk_learns_first_and_votes_once_it_has_caught_up() {
        let registered = [10, 20, 31];
        let add = ChangeMembers::SetNodes(BTreeMap::from([(id(31), Address::default())]));
        assert_eq!(step(&[10, 20, 30], &[], &registered, &[10, 20]), Some(Step::Change(add)));
        assert_eq!(step(&[10, 20, 30], &[31], &registered, &[10, 20]), vote(&[10, 20]));
        let remove = ChangeMembers::RemoveNodes(ids(&[30]));
        assert_eq!(step(&[10, 20], &[30, 31], &registered, &[10, 20]), Some(Step::Change(remove)));
        assert_eq!(step(&[10, 20], &[31], &registered, &registered), vote(&registered));
        assert_eq!(step(&registered, &[], &registered, &registered), None);
    }

    #[test]
    fn a_broker_never_votes_and_a_founder_that_is_late_keeps_its_vote() {
        assert_eq!(step(&[10, 20, 30], &[90], &[10, 20, 90], &[10, 20, 90]), None);
    }

    #[test]
    fn a_leader_leaves_it_to_a_successor_to_take_its_vote() {
        let all = [10, 90];
        assert_eq!(step(&[90], &[10], &all, &all), vote(&all));
        assert_eq!(step(&[90, 10], &[], &all, &all), Some(Step::HandOver(id(10))));
        assert_eq!(step(&[10, 90], &[], &all, &all), vote(&[10]));
    }

    #[test]
    fn no_change_is_made_that_would_leave_the_voters_without_a_quorum() {
        assert_eq!(step(&[10, 20, 30], &[31], &[10, 20, 31], &[10]), None);
    }
}
