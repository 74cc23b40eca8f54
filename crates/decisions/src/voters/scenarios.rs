//! Scripts of nodes coming and going, and the steps that the Raft leader must take after each.
//!
//! A member is written as two digits. The tens are its node, and the units tell that node's directories apart.

use raftsman_ids::DirectoryId;
use raftsman_metadata::{Change, Node, Roles};

use super::*;

const NO_STEPS: [&str; 0] = [];

#[derive(Default)]
struct Cluster {
    image: Image,
    group: RaftGroup,
    heartbeating: BTreeSet<IncarnationId>,
}

fn key(member: u8) -> NodeKey {
    NodeKey { node: NodeId((member / 10).into()), directory: DirectoryId::from_u128(member.into()) }
}

fn written<'a>(keys: impl IntoIterator<Item = &'a NodeKey>) -> String {
    Vec::from_iter(keys.into_iter().map(|key| key.directory.0.as_u128().to_string())).join(",")
}

impl Cluster {
    /// The founders vote before they register, and the first leads.
    fn founded_by(founders: &[u8]) -> Self {
        let voters: BTreeSet<NodeKey> = founders.iter().copied().map(key).collect();
        let members = voters.iter().map(|voter| (*voter, Address::default())).collect();
        let group = RaftGroup { leader: key(founders[0]), members, caught_up: voters.clone(), voters, is_joint: false };
        Self { group, ..Self::default() }
    }

    fn of(controllers: &[u8]) -> Self {
        let mut cluster = Self::founded_by(controllers);
        for &controller in controllers {
            cluster.register(controller);
        }
        cluster
    }

    fn register(&mut self, member: u8) -> &mut Self {
        let (NodeKey { node, directory }, incarnation) = (key(member), IncarnationId::from_u128(member.into()));
        let roles = Roles { broker: true, controller: true };
        self.image.apply(&Change::PutNode(Node { id: node, directory, incarnation, roles, ..Node::default() }));
        self.heartbeating.insert(incarnation);
        self
    }

    fn edit(&mut self, member: u8, edit: impl FnOnce(&mut Node)) -> &mut Self {
        let mut node = self.image.node(key(member).node).unwrap().clone();
        edit(&mut node);
        self.image.apply(&Change::PutNode(node));
        self
    }

    fn catch_up(&mut self, member: u8) -> &mut Self {
        self.group.caught_up.insert(key(member));
        self
    }

    fn silence(&mut self, member: u8) -> &mut Self {
        self.heartbeating.remove(&IncarnationId::from_u128(member.into()));
        self
    }

    /// Takes steps until none is left.
    fn steps(&mut self) -> Vec<String> {
        std::iter::from_fn(|| self.group.next_step(&self.image, &self.heartbeating).map(|step| self.take(step)))
            .take(10)
            .collect()
    }

    fn take(&mut self, step: VoterStep) -> String {
        match step {
            VoterStep::Unregister(node) => {
                self.image.apply(&Change::RemoveNode(node));
                format!("unregister node {node}")
            }
            VoterStep::SetMembers(members) => {
                self.group.members.extend(members.clone());
                format!("list {}", written(members.keys()))
            }
            VoterStep::SetVoters(voters) => {
                (self.group.voters, self.group.is_joint) = (voters, false);
                format!("voters {}", written(&self.group.voters))
            }
            VoterStep::TransferLead(successor) => {
                self.group.leader = successor;
                format!("leader {}", written([&successor]))
            }
            VoterStep::RemoveLearners(gone) => {
                self.group.members.retain(|member, _| !gone.contains(member));
                format!("remove {}", written(&gone))
            }
        }
    }
}

#[test]
fn a_node_with_a_new_disk_learns_first_and_votes_once_it_has_caught_up() {
    let mut cluster = Cluster::of(&[10, 20, 30]);
    assert_eq!(cluster.steps(), NO_STEPS);
    assert_eq!(cluster.silence(30).register(31).steps(), ["list 31", "voters 10,20", "remove 30"]);
    assert_eq!(cluster.catch_up(31).steps(), ["voters 10,20,31"]);
}

#[test]
fn a_broker_never_votes_and_a_founder_that_is_late_keeps_its_vote() {
    let mut cluster = Cluster::founded_by(&[10, 20, 30]);
    cluster.register(10).register(20).register(90).edit(90, |node| node.roles.controller = false);
    assert_eq!(cluster.catch_up(90).steps(), ["list 90"]);
}

#[test]
fn a_decommissioned_leader_passes_the_lead_on_and_loses_its_vote_before_it_is_unregistered() {
    let steps = Cluster::of(&[10, 20, 30]).edit(10, |node| node.draining = true).steps();
    assert_eq!(steps, ["leader 20", "voters 20,30", "unregister node 1", "remove 10"]);
}

#[test]
fn a_sole_voter_that_gives_up_its_role_keeps_its_vote_until_a_successor_has_one() {
    let mut cluster = Cluster::of(&[90]);
    assert_eq!(cluster.edit(90, |node| node.roles.controller = false).steps(), NO_STEPS);
    assert_eq!(cluster.register(10).catch_up(10).steps(), ["list 10", "voters 10,90", "leader 10", "voters 10"]);
}

#[test]
fn no_change_is_made_that_would_leave_the_voters_without_a_quorum() {
    let mut cluster = Cluster::of(&[10, 20, 30]);
    assert_eq!(cluster.silence(20).silence(30).register(31).steps(), ["list 31"]);
    assert_eq!(cluster.catch_up(31).steps(), ["voters 10,20,31", "remove 30"]);
}

#[test]
fn a_node_that_has_handed_over_is_not_counted_on() {
    let mut cluster = Cluster::of(&[10, 20, 30]);
    cluster.edit(20, |node| node.state = NodeState::Stopped).edit(30, |node| node.draining = true);
    assert_eq!(cluster.steps(), NO_STEPS);
    assert_eq!(cluster.register(20).steps(), ["voters 10,20", "unregister node 3", "remove 30"]);
}

#[test]
fn a_new_leader_finishes_a_change_that_was_begun_and_follows_a_new_address() {
    let mut cluster = Cluster::of(&[10, 20, 30]);
    cluster.group.is_joint = true;
    assert_eq!(cluster.edit(20, |node| node.peer_address.port = 1).steps(), ["list 20", "voters 10,20,30"]);
}
