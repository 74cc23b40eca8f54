//! The steps of a controlled shutdown, by which a node leaves without anyone having to notice a failure.
//!
//! The node gives up its partitions, serves on for a moment, and waits until the nodes that stay have applied that.
//! Last it passes on the Raft lead, which until then is the quickest way for the others to catch up.

#[cfg(test)]
mod scenarios;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use raftsman_ids::NodeId;
use raftsman_metadata::{Image, NodeKey, NodeState};

use crate::latency::Latency;

/// How long a node serves on after its handover. Nodes that are stopped together get their signals within this of each
/// other. It also lets clients hear of the new leaders from this node, rather than find it gone.
pub const HANDOVER_LINGER: Duration = Duration::from_millis(500);
const TRANSFER_WAIT: Duration = Duration::from_secs(1);
/// The longest that a shutdown waits for other nodes, if links and disks are fast. It leaves four of Docker's ten seconds for syncing.
const MAX_WAIT: Duration = Duration::from_secs(6);
const POLL_PAUSE: Duration = Duration::from_millis(25);

/// Each request to take over the Raft lead starts an election, so it is not repeated for as long as one may take. The
/// successor syncs its log and then its vote, and the other voters sync theirs.
pub fn transfer_wait(voters: Latency) -> Duration {
    TRANSFER_WAIT + 3 * voters.decision()
}

/// One node's controlled shutdown. It begins as the node submits its `ControlledShutdown`.
pub struct Shutdown {
    node: NodeId,
    phase: Phase,
    gives_up_at: Instant,
    transfer_wait: Duration,
    /// When to poll the nodes next, or `None` while a poll is under way.
    next_poll: Option<Instant>,
    /// A poll from then on ends the shutdown if it finds no quorum. Until then even such a node serves its clients.
    next_quorum_check: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    HandingOver,
    Lingering { until: Instant },
    AwaitingOthers,
    PassingLead { successor: NodeKey, until: Instant },
}

#[derive(Debug, PartialEq, Eq)]
pub enum ShutdownStep {
    /// Asks every node how it stands, for [`Shutdown::handle_poll`]. A poll that is under way is dropped.
    PollNodes,
    TransferLead(NodeKey),
    Exit(Handover),
}

/// How far the handover had come when the shutdown ended.
#[derive(Debug, PartialEq, Eq)]
pub enum Handover {
    /// No other node needs more of this one.
    Complete,
    /// Time ran out before the other nodes had confirmed it.
    Unconfirmed,
    /// There was no quorum to commit it.
    Impossible,
}

/// What a poll of the nodes found.
pub struct ClusterView {
    pub image: Image,
    pub voters: BTreeSet<NodeKey>,
    pub raft_leader: Option<NodeKey>,
    pub nodes: BTreeMap<NodeId, PolledNode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolledNode {
    Serving {
        image_version: u64,
    },
    Stopping,
    /// The node is busy, frozen or cut off, and may yet answer.
    Slow,
    Gone,
}

impl Shutdown {
    /// `voters` is the slowest of them.
    pub fn new(node: NodeId, now: Instant, voters: Latency) -> Self {
        let first_check = now + HANDOVER_LINGER;
        Self {
            node,
            phase: Phase::HandingOver,
            // The handover may wait for another decision and is then applied, and the transfer takes three more.
            gives_up_at: now + MAX_WAIT + 6 * voters.decision(),
            transfer_wait: transfer_wait(voters),
            next_poll: Some(first_check),
            next_quorum_check: first_check,
        }
    }

    /// When [`Self::handle_timeout`] is due.
    pub fn deadline(&self) -> Instant {
        let linger_ends = if let Phase::Lingering { until } = self.phase { Some(until) } else { None };
        [self.next_poll, linger_ends].into_iter().flatten().fold(self.gives_up_at, Instant::min)
    }

    /// The controller has answered. It refuses a node whose registration has been replaced, which has nothing to give up.
    pub fn handle_handover(&mut self, now: Instant, is_accepted: bool) -> Option<ShutdownStep> {
        self.phase = Phase::Lingering { until: now + HANDOVER_LINGER };
        (!is_accepted).then_some(ShutdownStep::Exit(Handover::Complete))
    }

    pub fn handle_timeout(&mut self, now: Instant) -> Option<ShutdownStep> {
        if now >= self.gives_up_at {
            return Some(ShutdownStep::Exit(Handover::Unconfirmed));
        }
        // A poll from before the end of the linger may have missed a node that is stopped along with this one.
        if matches!(self.phase, Phase::Lingering { until } if now >= until) {
            (self.phase, self.next_poll) = (Phase::AwaitingOthers, Some(now));
        }
        self.next_poll.take_if(|at| now >= *at).map(|_| ShutdownStep::PollNodes)
    }

    pub fn handle_poll(&mut self, now: Instant, cluster: &ClusterView) -> Option<ShutdownStep> {
        if now >= self.next_quorum_check {
            if cluster.most_voters_are_gone() {
                let handover =
                    if cluster.has_handed_over(self.node) { Handover::Complete } else { Handover::Impossible };
                return Some(ShutdownStep::Exit(handover));
            }
            self.next_quorum_check = now + HANDOVER_LINGER;
        }
        self.next_poll = Some(now + POLL_PAUSE);
        match self.phase {
            Phase::HandingOver | Phase::Lingering { .. } => {
                self.next_poll = Some(self.next_quorum_check);
                None
            }
            // The successor may need this node's vote.
            Phase::PassingLead { successor, until } if now < until && cluster.raft_leader != Some(successor) => None,
            Phase::AwaitingOthers | Phase::PassingLead { .. } => self.leave_if_unneeded(now, cluster),
        }
    }

    fn leave_if_unneeded(&mut self, now: Instant, cluster: &ClusterView) -> Option<ShutdownStep> {
        if cluster.someone_is_behind() {
            return None;
        }
        let leads = cluster.raft_leader.is_some_and(|leader| leader.node == self.node);
        let Some(successor) = cluster.successor().filter(|_| leads) else {
            return Some(ShutdownStep::Exit(Handover::Complete));
        };
        // If the successor does not take over, an ordinary election follows, which this node may win.
        self.phase = Phase::PassingLead { successor, until: now + self.transfer_wait };
        Some(ShutdownStep::TransferLead(successor))
    }
}

impl ClusterView {
    pub fn most_voters_are_gone(&self) -> bool {
        let gone = self.voters.iter().filter(|voter| self.nodes.get(&voter.node) == Some(&PolledNode::Gone));
        gone.count() * 2 >= self.voters.len()
    }

    /// A node that is stopping too counts, since its own handover may need this node for a quorum.
    fn someone_is_behind(&self) -> bool {
        self.nodes.iter().any(|(&node, polled)| match *polled {
            PolledNode::Serving { image_version } => image_version < self.image.version(),
            PolledNode::Stopping => !self.has_handed_over(node),
            PolledNode::Slow => self.image.active_epoch(node).is_some(),
            PolledNode::Gone => false,
        })
    }

    /// The voter to pass the Raft lead to. `None` if those that stay will have no quorum to lead.
    fn successor(&self) -> Option<NodeKey> {
        let stays = |voter: &&NodeKey| matches!(self.nodes.get(&voter.node), Some(PolledNode::Serving { .. }));
        let mut staying = self.voters.iter().filter(stays);
        let has_quorum = staying.clone().count() * 2 > self.voters.len();
        staying.next().copied().filter(|_| has_quorum)
    }

    fn has_handed_over(&self, node: NodeId) -> bool {
        self.image.node(node).is_none_or(|node| node.state == NodeState::Stopped)
    }
}
