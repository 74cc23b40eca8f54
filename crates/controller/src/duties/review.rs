//! The Raft leader's periodic review of the nodes and of partitions' leaders.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use raftsman_decisions::events::Event;
use raftsman_decisions::health::ClusterHealth;
use raftsman_decisions::{ElectPreferred, Fence, GiveWay, Reconcile, Unfence};
use raftsman_host::time;
use raftsman_ids::{IncarnationId, TopicId};
use raftsman_metadata::NodeState;
use raftsman_metadata::settings::{AUTO_LEADER_REBALANCE_ENABLE, LEADER_IMBALANCE_CHECK_INTERVAL_SECONDS};

use super::Duty;
use crate::controller::{Controller, Shared};

/// How long a new cluster waits for its voters to register before topics are placed without them.
const ARRIVAL_WAIT: Duration = Duration::from_secs(5);
/// The wait also gets the time of this many decisions, since voters register one at a time and first sync their own files.
const ARRIVAL_DECISIONS: u32 = 10;

/// Fences and unfences nodes by their heartbeats, has sick leaders give way, reconciles, and balances leaders.
pub(super) struct Review {
    leading_since: Instant,
    announced: bool,
    balanced_at: Instant,
    /// The state that was last reconciled. Until that changes it would find nothing, so an idle cluster costs nothing.
    reconciled: Option<(u64, BTreeSet<IncarnationId>, bool)>,
    /// The image's version and the cluster's health when sick leaders last gave way.
    relieved: Option<(u64, ClusterHealth)>,
}

impl Default for Review {
    fn default() -> Self {
        Self {
            leading_since: time::now(),
            announced: false,
            balanced_at: time::now(),
            reconciled: None,
            relieved: None,
        }
    }
}

impl Duty for Review {
    async fn perform(&mut self, Controller(shared): &Controller) {
        if !std::mem::replace(&mut self.announced, true) {
            let term = shared.read_metrics(|metrics| metrics.current_term);
            shared.decision_log.record_election(&Event::RaftLeader { node: shared.key().node, term });
        }
        fence_and_unfence(shared).await;
        self.relieve_sick_leaders(shared).await;
        self.reconcile(shared).await;
        self.balance_leaders(shared).await;
    }
}

async fn fence_and_unfence(shared: &Shared) {
    let (mut silent, mut back) = (Vec::new(), Vec::new());
    {
        let (image, mut liveness) = (shared.logged_image(), shared.liveness.lock());
        liveness.tick(time::now());
        let heartbeating = liveness.heartbeating();
        for node in image.nodes() {
            match node.state {
                NodeState::Active if liveness.is_overdue(node.incarnation) => silent.push((node.id, node.epoch)),
                NodeState::Fenced if heartbeating.contains(&node.incarnation) => back.push((node.id, node.epoch)),
                _ => {}
            }
        }
    }
    // Whatever fails here is found again in the next round.
    if !back.is_empty() {
        let _ = shared.commit(&Unfence(back)).await;
    }
    if !silent.is_empty() && !shared.should_transfer_lead() {
        let _ = shared.commit(&Fence(silent)).await;
    }
}

impl Review {
    async fn relieve_sick_leaders(&mut self, shared: &Shared) {
        let health = shared.health.judged();
        if !health.is_grave() {
            self.relieved = None;
            return;
        }
        let (give_way, situation) = (GiveWay::new(&health), Some((shared.logged_image().version(), health)));
        if situation != self.relieved && shared.commit(&give_way).await.is_ok() {
            self.relieved = situation;
        }
    }

    async fn reconcile(&mut self, shared: &Shared) {
        let image = shared.logged_image();
        let arrival_wait = ARRIVAL_WAIT + ARRIVAL_DECISIONS * shared.latency().decision();
        shared.gave_up_on_voters.fetch_or(time::since(self.leading_since) > arrival_wait, Ordering::Relaxed);
        let settled = !shared.is_forming(&image);
        let situation = Some((image.version(), shared.liveness.lock().heartbeating(), settled));
        if situation != self.reconciled
            && shared.commit(&Reconcile { offsets_topic: settled.then(TopicId::random) }).await.is_ok()
        {
            self.reconciled = situation;
        }
    }

    async fn balance_leaders(&mut self, shared: &Shared) {
        let settings = shared.settings();
        let interval = Duration::from_secs(settings.number(LEADER_IMBALANCE_CHECK_INTERVAL_SECONDS));
        if time::since(self.balanced_at) >= interval && settings.flag(AUTO_LEADER_REBALANCE_ENABLE) {
            self.balanced_at = time::now();
            let _ = shared.commit(&ElectPreferred { partitions: None }).await;
        }
    }
}
