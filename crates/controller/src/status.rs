//! How the Raft group stands, as one node sees it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::Instant as _;
use raftsman_decisions::shutdown::{ClusterView, PolledNode};
use raftsman_host::time;
use raftsman_ids::{DirectoryId, NodeId};
use raftsman_metadata::Address;
use raftsman_peer::controller::{DescribeProgress, NodeProgress};
use raftsman_peer::{Failure, Handler, PeerRequest};

use crate::controller::{Controller, Shared};

/// How long a status may take to settle, which is several elections on a fast network.
const SETTLING_TIME: Duration = Duration::from_secs(3);
const SETTLING_PAUSE: Duration = Duration::from_millis(100);
/// A leader that no majority has acknowledged for this long, and three round trips, may have a successor.
const SUCCESSOR_DUE: Duration = Duration::from_millis(700);

#[derive(Debug)]
pub struct QuorumStatus {
    /// The leader, if a majority hears it. openraft goes on naming one that is dead or cut off.
    pub leader: Option<NodeId>,
    pub term: u64,
    pub commit_index: u64,
    pub applied_index: u64,
    /// The Raft group or, before this node is in one, the configured voters.
    pub members: Vec<QuorumMember>,
}

#[derive(Debug)]
pub struct QuorumMember {
    pub node: NodeId,
    pub directory: Option<DirectoryId>,
    pub address: Address,
    pub voter: bool,
    /// Whether the node answered just now. Without a quorum nothing else tells, since no one is fenced.
    pub reachable: bool,
    /// Whether the process that answered has yet to register, so that the image describes an earlier one.
    pub is_starting: bool,
    /// One past the last entry in its Raft log, if it answered.
    pub log_end: Option<u64>,
}

pub(crate) enum Reachability {
    Answered(NodeProgress),
    /// The node is busy, frozen or cut off, and may yet answer.
    Slow,
    Gone,
}

pub(crate) type Reachabilities = BTreeMap<NodeId, Reachability>;

impl Controller {
    /// The status from one poll of the nodes, which a node that is slow for a moment may miss.
    pub async fn status(&self) -> QuorumStatus {
        self.status_from(&self.poll_nodes().await)
    }

    /// Whether the Raft leader that this node follows still leads a quorum. It waits for no other node.
    pub async fn sees_quorum(&self) -> bool {
        let rumoured = self.0.rumoured_leader.lock().clone();
        let Some((leader, address)) = rumoured.or_else(|| self.0.leader()) else { return false };
        self.peers().call_at(leader, &address, DescribeProgress).await.is_ok_and(|progress| progress.leads_quorum)
    }

    /// The Raft leader that this node follows.
    pub fn raft_leader(&self) -> Option<NodeId> {
        self.0.leader().map(|(leader, _)| leader.node)
    }

    /// Whether a change of voters is under way. Until it is committed, a quorum may need most of the former ones and most of the new.
    pub fn voters_are_changing(&self) -> bool {
        self.0.read_metrics(|metrics| {
            let latest = [&metrics.membership_config, &metrics.committed_membership_config];
            latest.iter().any(|stored| stored.membership().get_joint_config().len() > 1)
        })
    }

    /// Looks again, for a few seconds, while a slow node or an election may be all that is wrong.
    pub async fn settled_status(&self) -> QuorumStatus {
        let deadline = time::now() + SETTLING_TIME + 3 * self.0.latency().decision();
        let mut nodes = self.poll_nodes().await;
        loop {
            let (status, image) = (self.status_from(&nodes), self.image());
            let is_slow = |(node, reachability): (&NodeId, &Reachability)| {
                matches!(reachability, Reachability::Slow) && image.active_epoch(*node).is_some()
            };
            let may_elect = status.leader.is_none() && !self.cluster_view(&nodes).most_voters_are_gone();
            if !(may_elect || nodes.iter().any(is_slow)) || time::now() >= deadline {
                return status;
            }
            tokio::time::sleep(SETTLING_PAUSE).await;
            // An answer stands until its node gives another, or is gone.
            let news = self
                .poll_nodes()
                .await
                .into_iter()
                .filter(|(_, reachability)| !matches!(reachability, Reachability::Slow));
            nodes.extend(news);
        }
    }

    fn status_from(&self, nodes: &Reachabilities) -> QuorumStatus {
        let answer = |(node, reachability): (&NodeId, &Reachability)| match reachability {
            Reachability::Answered(progress) => Some((*node, *progress)),
            Reachability::Slow | Reachability::Gone => None,
        };
        let progress: Vec<_> = nodes.iter().filter_map(answer).collect();
        let reachable = |node| node == self.node_id() || progress.iter().any(|(id, _)| *id == node);
        let image = self.image();
        let is_starting = |node| {
            let registered = image.node(node).map(|node| node.incarnation);
            progress.iter().any(|(id, progress)| *id == node && Some(progress.incarnation) != registered)
        };
        let mut status = self.0.read_metrics(|metrics| {
            let membership = metrics.membership_config.membership();
            let members = membership.nodes().map(|(id, address)| QuorumMember {
                node: id.node,
                directory: Some(id.directory),
                address: address.clone(),
                voter: membership.voter_ids().any(|voter| voter == *id),
                reachable: reachable(id.node),
                is_starting: is_starting(id.node),
                log_end: progress.iter().find(|(node, _)| *node == id.node).map(|(_, progress)| progress.log_end),
            });
            QuorumStatus {
                leader: progress.iter().find(|(_, progress)| progress.leads_quorum).map(|(node, _)| *node),
                term: metrics.current_term,
                commit_index: metrics.local_committed.map_or(0, |id| id.index),
                applied_index: metrics.last_applied.map_or(0, |id| id.index),
                members: members.collect(),
            }
        });
        if status.members.is_empty() {
            status.members.extend(self.0.config.voters.iter().map(|(&node, address)| QuorumMember {
                node,
                directory: None,
                address: address.clone(),
                voter: true,
                reachable: reachable(node),
                is_starting: is_starting(node),
                log_end: None,
            }));
        }
        status
    }

    /// Asks every registered node how it stands, this one among them. Until this node has registered its image may lack
    /// the Raft leader, so that one is asked too.
    pub(crate) async fn poll_nodes(&self) -> Reachabilities {
        let (image, asked_at) = (self.image(), time::now());
        let registered = image.nodes().map(|node| (node.key(), node.peer_address.clone()));
        let rumoured = self.0.rumoured_leader.lock().clone();
        let nodes: BTreeMap<NodeId, _> = registered.chain(rumoured).map(|(key, at)| (key.node, (key, at))).collect();
        let asked = nodes.into_iter().map(async |(node, (key, address))| {
            match self.peers().call_at(key, &address, DescribeProgress).await {
                Ok(progress) => (node, Reachability::Answered(progress)),
                Err(_) if time::since(asked_at) >= DescribeProgress::TIMEOUT => (node, Reachability::Slow),
                Err(_) => (node, Reachability::Gone),
            }
        });
        join_all(asked).await.into_iter().collect()
    }

    pub(crate) fn cluster_view(&self, nodes: &Reachabilities) -> ClusterView {
        let polled = |reachability: &Reachability| match *reachability {
            Reachability::Answered(NodeProgress { stopping: true, .. }) => PolledNode::Stopping,
            Reachability::Answered(NodeProgress { image_version, .. }) => PolledNode::Serving { image_version },
            Reachability::Slow => PolledNode::Slow,
            Reachability::Gone => PolledNode::Gone,
        };
        ClusterView {
            image: self.image(),
            voters: self.0.voters().into_keys().collect(),
            raft_leader: self.0.read_metrics(|metrics| metrics.current_leader),
            nodes: nodes.iter().map(|(node, reachability)| (*node, polled(reachability))).collect(),
        }
    }
}

impl Handler<DescribeProgress> for Shared {
    async fn handle(self: Arc<Self>, _: DescribeProgress) -> Result<NodeProgress, Failure> {
        Ok(NodeProgress {
            image_version: self.images.borrow().version(),
            log_end: self.read_metrics(|metrics| metrics.last_log_index.map_or(0, |last| last + 1)),
            stopping: self.stopping.load(Ordering::Relaxed),
            leads_quorum: self.leads_quorum(),
            incarnation: self.config.node.incarnation,
        })
    }
}

impl Shared {
    pub(crate) fn leads_quorum(&self) -> bool {
        let successor_due = SUCCESSOR_DUE + 3 * self.latency().round_trip;
        let (alone, acknowledged) = self.read_metrics(|metrics| {
            (metrics.membership_config.voter_ids().count() == 1, metrics.last_quorum_acked.map(|at| at.elapsed()))
        });
        self.raft.is_leader() && (alone || acknowledged.is_some_and(|ago| ago < successor_due))
    }
}
