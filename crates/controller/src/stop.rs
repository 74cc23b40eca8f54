//! Leaving the cluster without anyone having to notice a failure.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use raftsman_ids::NodeId;
use raftsman_metadata::NodeState;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::controller::Controller;
use crate::decide::Stop;
use crate::status::Progress;

/// Leaves half of Docker's ten seconds for syncing.
const DEADLINE: Duration = Duration::from_secs(5);
/// With no quorum for this long, it is not just an election.
const QUORUM_WAIT: Duration = Duration::from_millis(1500);
/// Nodes that are stopped together get their signals within this of each other. It also lets clients hear of the
/// new leaders from this node, rather than find it gone.
const LINGER: Duration = Duration::from_millis(500);
const POLL_PAUSE: Duration = Duration::from_millis(25);

impl Controller {
    /// Gives up this node's partitions and Raft leadership. Returns once the nodes that stay have applied that,
    /// and the handover of any other node that is stopping: this one may be needed for their quorum.
    pub async fn hand_over(&self) {
        let Some(&epoch) = self.0.epoch.get() else { return };
        self.0.stopping.store(true, Ordering::Relaxed);
        let handover = async {
            let started = Instant::now();
            if self.submit(Stop(self.node_id(), epoch)).await.is_ok() {
                loop {
                    let lingered = started.elapsed() >= LINGER;
                    if self.is_needed(&self.ask_progress().await).await || !lingered {
                        sleep(POLL_PAUSE).await;
                    } else {
                        break;
                    }
                }
            }
        };
        tokio::select! {
            outcome = timeout(DEADLINE, handover) => {
                if outcome.is_err() {
                    warn!("stopping before the other nodes have confirmed the handover");
                }
            }
            () = self.quorum_stays_lost() => warn!("stopping without a quorum to confirm the handover"),
        }
    }

    async fn is_needed(&self, nodes: &[(NodeId, Progress)]) -> bool {
        let image = self.image();
        let staying = || nodes.iter().filter(|(_, progress)| !progress.stopping);
        let successor = self.0.voters().into_keys().find(|voter| staying().any(|(node, _)| *node == voter.node));
        if let Some(successor) = successor.filter(|_| self.0.raft.is_leader()) {
            let _ = self.0.raft.trigger().transfer_leader(successor).await;
            return true;
        }
        let has_stopped = |node: NodeId| image.node(node).is_none_or(|node| node.state == NodeState::Stopped);
        nodes.iter().any(|(node, progress)| progress.stopping && !has_stopped(*node))
            || staying().any(|(_, progress)| progress.image_version < image.version())
    }

    async fn quorum_stays_lost(&self) {
        let mut last_seen = Instant::now();
        while last_seen.elapsed() < QUORUM_WAIT {
            sleep(POLL_PAUSE * 4).await;
            if self.status().await.leader.is_some() {
                last_seen = Instant::now();
            }
        }
    }
}
