//! Leaving the cluster without anyone having to notice a failure.

use std::sync::atomic::Ordering;
use std::time::Duration;

use raftsman_decisions::ControlledShutdown;
use raftsman_ids::NodeId;
use raftsman_metadata::NodeState;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::controller::{Controller, Shared};
use crate::raft::NodeKey;
use crate::status::{Reachabilities, Reachability};

/// Leaves four of Docker's ten seconds for syncing.
const DEADLINE: Duration = Duration::from_secs(6);
/// How long a node serves on after its handover. Nodes that are stopped together get their signals within this of each
/// other. It also lets clients hear of the new leaders from this node, rather than find it gone.
pub const HANDOVER_LINGER: Duration = Duration::from_millis(500);
/// Each request to take over starts an election, so it is not repeated while one may be under way.
const TRANSFER_WAIT: Duration = Duration::from_secs(1);
const POLL_PAUSE: Duration = Duration::from_millis(25);

impl Controller {
    /// Gives up this node's partitions and Raft leadership. Returns once the nodes that stay have applied that,
    /// and the handover of any other node that is stopping: this one may be needed for their quorum.
    pub async fn hand_over(&self) {
        let Some(&epoch) = self.0.epoch.get() else { return };
        self.0.stopping.store(true, Ordering::Relaxed);
        let handover = async {
            if self.submit(ControlledShutdown(self.node_id(), epoch)).await.is_ok() {
                sleep(HANDOVER_LINGER).await;
                self.wait_until_unneeded().await;
            }
        };
        tokio::select! {
            outcome = timeout(DEADLINE, handover) => {
                if outcome.is_err() {
                    warn!("stopping before the other nodes have confirmed the handover");
                }
            }
            () = self.quorum_is_gone() => {
                if !self.has_stopped(self.node_id()) {
                    warn!("stopping without a handover, since most of the controllers are down");
                }
            }
        }
    }

    /// The lead is passed on last. Until then it is the quickest way for the others to catch up.
    async fn wait_until_unneeded(&self) {
        loop {
            let nodes = self.poll_nodes().await;
            if self.someone_is_behind(&nodes) {
                sleep(POLL_PAUSE).await;
                continue;
            }
            let Some(successor) = self.successor(&nodes).filter(|_| self.0.raft.is_leader()) else { return };
            self.0.pass_lead_to(successor).await;
        }
    }

    fn someone_is_behind(&self, nodes: &Reachabilities) -> bool {
        let image = self.image();
        nodes.iter().any(|(&node, reachability)| match reachability {
            Reachability::Answered(progress) if progress.stopping => !self.has_stopped(node),
            Reachability::Answered(progress) => progress.image_version < image.version(),
            Reachability::Slow => image.active_epoch(node).is_some(),
            Reachability::Gone => false,
        })
    }

    /// `None` if the voters that stay will have no quorum to lead.
    fn successor(&self, nodes: &Reachabilities) -> Option<NodeKey> {
        let stays = |voter: &NodeKey| matches!(nodes.get(&voter.node), Some(Reachability::Answered(p)) if !p.stopping);
        let voters = self.0.voters();
        let staying: Vec<NodeKey> = voters.keys().copied().filter(stays).collect();
        staying.first().copied().filter(|_| staying.len() * 2 > voters.len())
    }

    async fn quorum_is_gone(&self) {
        loop {
            // The wait comes first, so that a node with no quorum lingers for its clients too.
            sleep(HANDOVER_LINGER).await;
            if self.most_voters_are_gone(&self.poll_nodes().await) {
                return;
            }
        }
    }

    fn has_stopped(&self, node: NodeId) -> bool {
        self.image().node(node).is_none_or(|node| node.state == NodeState::Stopped)
    }
}

impl Shared {
    /// If the successor does not take over, an ordinary election follows, which this node may win.
    pub(crate) async fn pass_lead_to(&self, successor: NodeKey) {
        let _ = self.raft.trigger().transfer_leader(successor).await;
        let _ = self.raft.wait(Some(TRANSFER_WAIT)).current_leader(successor, "a handover").await;
    }
}
