//! Measures the node's health, hears of the others', and keeps in touch with the Raft leader (rules 17 and 18).

mod check_ins;
mod disk_probe;
mod images;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use raftsman_decisions::health::{Condition, HealthNotice, Sickness};
use raftsman_host::time;
use raftsman_ids::{IncarnationId, NodeId};
use raftsman_metadata::NodeState;
use tokio::sync::watch;
use tracing::{info, warn};

use crate::controller::{Controller, Shared};
use crate::health::{NotReadyReason, Vitals};
use crate::tick::next_tick;

/// The Raft leader's last notice is dropped after this long. It outlasts an election.
const NOTICE_LIFETIME: Duration = Duration::from_secs(10);

pub(crate) fn spawn(shared: &Arc<Shared>) {
    tokio::spawn(images::follow_log(shared.clone()));
    tokio::spawn(disk_probe::run(shared.clone()));
    tokio::spawn(watch_health(shared.clone()));
    shared.config.calls_runtime.spawn(check_ins::run(shared.clone()));
}

impl Controller {
    pub fn vitals(&self) -> &Arc<Vitals> {
        &self.0.health.vitals
    }

    /// Why this node should be sent no clients, if there is a reason. A sickness that every broker shares is none,
    /// unless it makes requests hang.
    pub fn not_ready_reason(&self) -> watch::Receiver<Option<NotReadyReason>> {
        self.0.health.not_ready_reason.subscribe()
    }

    /// The sick nodes, by the Raft leader's word and by their own. It asks no one.
    pub fn sick_nodes(&self) -> BTreeMap<NodeId, Sickness> {
        let own = self.0.health.own.lock();
        let judged = own.notice.iter().flat_map(|(notice, _)| &notice.sick);
        judged.chain(&own.admitted).map(|(node, sickness)| (*node, *sickness)).collect()
    }

    /// The processes whose heartbeats to this node have just broken off. Only a voter hears heartbeats.
    pub fn just_hung_up(&self) -> BTreeSet<IncarnationId> {
        self.0.liveness.lock().just_hung_up()
    }

    /// The links on which the first node's calls do not reach the second though both are up, by the Raft leader's word.
    pub fn cut_links(&self) -> Vec<(NodeId, NodeId)> {
        self.0.health.own.lock().notice.iter().flat_map(|(notice, _)| notice.cuts.clone()).collect()
    }

    /// Whether the broker hangs so badly that it cannot even turn its clients away, while another could serve them.
    /// `version` is of an image that it has had time to take up.
    pub fn broker_is_stuck(&self, version: u64) -> bool {
        let health = &self.0.health;
        if !self.image().brokers().any(|node| node.is_active() && node.id != self.node_id()) {
            return false;
        }
        let Condition { applied_version, broker_wait, .. } = health.condition();
        health.evident_sickness().is_some() && (applied_version < version || broker_wait >= health.timeouts.broker)
    }
}

async fn watch_health(shared: Arc<Shared>) {
    let (mut relayed, mut cut_from) = (Vec::new(), Vec::new());
    loop {
        let (now, heartbeating) = (shared.running_time(), shared.liveness.lock().heartbeating());
        let judged = shared.health.tracker.lock().review(now, &shared.logged_image(), &heartbeating);
        *shared.health.judged.lock() = judged;
        measure(&shared, now);
        check_ins::choose_relays(&shared, &mut relayed);
        let notice = heed_raft_leader(&shared);
        announce(&shared, &notice);
        announce_cuts(&shared, &notice, &mut cut_from);
        next_tick().await;
    }
}

fn measure(shared: &Shared, now: Duration) {
    let (vitals, own) = (&shared.health.vitals, &mut *shared.health.own.lock());
    let logged_version = shared.images.borrow().version();
    let ((synced, is_syncing), (pulses, disk_room)) = (vitals.syncs(), vitals.pulse());
    let probing = own.probe_began.map_or(Duration::ZERO, |began| now.saturating_sub(began));
    let should_pulse = pulses > 0 && !shared.stopping.load(Ordering::Relaxed);
    let unanswered = own.calling_since.iter().map(|(node, since)| (*node, now.saturating_sub(*since)));
    own.condition = Condition {
        logged_version,
        applied_version: if shared.config.node.roles.broker { vitals.applied_version() } else { logged_version },
        disk_wait: own.syncs.observe(now, synced, is_syncing).max(probing).max(own.last_probe_took),
        disk_room,
        broker_wait: own.pulses.observe(now, pulses, should_pulse),
        unanswered: unanswered.filter(|(_, silence)| *silence >= check_ins::INTERVAL).collect(),
    };
}

/// Passes on to the broker what the Raft leader has said, and returns the notice that is in force.
fn heed_raft_leader(shared: &Shared) -> HealthNotice {
    let (vitals, own) = (&shared.health.vitals, &mut *shared.health.own.lock());
    // The Raft leader's word counts only once the replicas show all that it had decided by then.
    if let Some((_, asked_at)) = own.awaited.take_if(|(version, _)| *version <= own.condition.applied_version) {
        vitals.handle_leader_contact(asked_at);
    }
    own.notice.take_if(|(_, asked_at)| time::since(*asked_at) >= NOTICE_LIFETIME);
    let notice = own.notice.as_ref().map(|(notice, _)| notice.clone()).unwrap_or_default();
    vitals.set_sick_followers(&notice.sick_followers);
    notice
}

fn announce(shared: &Shared, notice: &HealthNotice) {
    let id = shared.key().node;
    let judged = notice.sick.get(&id).copied().filter(|_| notice.has_stand_in);
    let is_fenced = (shared.latest_image.borrow().node(id))
        .is_some_and(|node| node.state == NodeState::Fenced && Some(&node.epoch) == shared.epoch.get());
    let sickness = shared.health.evident_sickness().or(judged);
    let not_ready_reason = sickness.map(NotReadyReason::Sick).or(is_fenced.then_some(NotReadyReason::Fenced));
    if shared
        .health
        .not_ready_reason
        .send_if_modified(|last| std::mem::replace(last, not_ready_reason) != not_ready_reason)
    {
        match not_ready_reason {
            Some(not_ready_reason) => warn!("this node is not ready: it {not_ready_reason}"),
            None => info!("this node can serve again"),
        }
    }
}

fn announce_cuts(shared: &Shared, notice: &HealthNotice, announced: &mut Vec<NodeId>) {
    let own = notice.cuts.iter().filter(|(caller, _)| *caller == shared.key().node);
    let cut_from = Vec::from_iter(own.map(|(_, callee)| *callee));
    for node in cut_from.iter().filter(|node| !announced.contains(node)) {
        warn!("cannot reach node {node}, which is up, and so cannot copy the partitions that it leads");
    }
    *announced = cut_from;
}

impl Shared {
    /// A clock that stands still whenever this process does, so that a pause is blamed on no disk and no link.
    pub(crate) fn running_time(&self) -> Duration {
        self.liveness.lock().running_time()
    }
}
