//! Carries out what [`ElectionTimer`] and [`Links`] choose: standing for the Raft lead, and giving it up (rule 19).
//!
//! openraft fixes its timeouts at the start, so its lease is set long enough for any link, and its timer is mostly off.
//!
//! [`ElectionTimer`]: raftsman_decisions::raft_lead::ElectionTimer
//! [`Links`]: raftsman_decisions::raft_lead::Links

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use openraft::raft::TransferLeaderRequest;
use raftsman_decisions::raft_lead::{ElectionStep, RaftRole, VoterView};
use raftsman_host::{random, time};
use raftsman_ids::NodeId;
use raftsman_metadata::{Partition, Topic};
use tracing::warn;

use crate::controller::Shared;
use crate::raft::Vote;
use crate::tick::next_tick;

pub(crate) fn spawn(shared: &Arc<Shared>) {
    tokio::spawn(run_timer(shared.clone()));
    tokio::spawn(watch_fitness(shared.clone()));
}

async fn run_timer(shared: Arc<Shared>) {
    loop {
        let (vote, leads) = shared.read_metrics(|metrics| (metrics.vote, metrics.state.is_leader()));
        let (term, chosen) = (vote.leader_id.term, vote.leader_id.node_id);
        let should_transfer_lead = shared.should_transfer_lead();
        let is_syncing = shared.sync_times.lock().began.is_some();
        let view = VoterView {
            role: match (leads, vote.committed) {
                (true, _) => RaftRole::Leading,
                (false, true) => RaftRole::Following { term, leader: chosen },
                (false, false) => RaftRole::Voting { term, candidate: chosen },
            },
            is_syncing,
            should_transfer_lead,
            round_trip_to_leader: shared.peers.round_trip(chosen.node),
            voters: shared.latency(),
        };
        let step = shared.election_timer.lock().tick(time::now(), view, random::fraction());
        if step.is_some() {
            end_lease(&shared, vote).await;
        }
        // A former voter that stood for election in a recovered cluster's terms would depose its leader.
        let may_stand = !shared.recoveries.is_superseded() && !shared.awaits_refill();
        if step == Some(ElectionStep::Campaign) && may_stand {
            let _ = shared.raft.trigger().elect(true).await;
        }
        // openraft's own timer elects a sole voter at once, and ends a leader's failed transfer. For any other voter it
        // would cut short an election on slow disks.
        let is_timer_needed = may_stand && (leads || shared.voter_ids().len() <= 1);
        if shared.raft.runtime_config().is_elect_enabled() != is_timer_needed {
            shared.raft.runtime_config().elect(is_timer_needed);
        }
        next_tick().await;
    }
}

/// openraft ends a follower's lease early only for a transfer of the lead, so it is told of one from the leader to itself.
/// No read relies on the lease.
async fn end_lease(shared: &Shared, vote: Vote) {
    let leader = vote.leader_id.node_id;
    if vote.committed && leader != shared.key() {
        let _ = shared.raft.handle_transfer_leader(TransferLeaderRequest::new(vote, leader, None)).await;
    }
}

async fn watch_fitness(shared: Arc<Shared>) {
    // If a transfer fails, openraft ends the term itself, and another request would put that off.
    let mut gave_way_in = None;
    loop {
        let term = shared.read_metrics(|metrics| metrics.current_term);
        let (now, voters) = (time::now(), shared.voter_ids());
        let syncing_for = shared.sync_times.lock().began.map(time::since).unwrap_or_default();
        shared.links.lock().review(now, &voters, syncing_for);
        if shared.raft.is_leader()
            && gave_way_in != Some(term)
            && let Some((node, cause)) = choose_successor(&shared, &voters, syncing_for)
            && let Some(successor) = shared.voters().into_keys().find(|key| key.node == node)
        {
            warn!("passing the Raft lead to node {node}: {cause}");
            gave_way_in = Some(term);
            shared.transfer_lead(successor).await;
        }
        next_tick().await;
    }
}

/// The voter that should lead in this node's place, if any, and why.
fn choose_successor(shared: &Shared, voters: &BTreeSet<NodeId>, syncing_for: Duration) -> Option<(NodeId, String)> {
    let now = time::now();
    if let Some(node) = shared.links.lock().successor(now, voters) {
        let cause = match syncing_for.as_secs() {
            0 => "most voters cannot reach this node, or cannot be reached from it".to_owned(),
            seconds => format!("a sync of this node's Raft log has taken {seconds} s, or most voters are cut off"),
        };
        return Some((node, cause));
    }
    // A node that only this one cannot hear may stay fenced for as long as every partition does without it.
    let node = shared.links.lock().better_connected(now, voters)?;
    let is_short =
        |(topic, _, it): (&Arc<Topic>, _, &Arc<Partition>)| it.isr.len() < it.minimum_isr(topic.min_insync_replicas);
    let cause = "it hears nodes that this one does not, and partitions lack in-sync replicas";
    shared.logged_image().partitions().any(is_short).then(|| (node, cause.to_owned()))
}

impl Shared {
    /// Whether another voter is fit to lead, and this node is not. As the leader, it must not fence those whom it cannot hear.
    pub(crate) fn should_transfer_lead(&self) -> bool {
        let voters = self.voter_ids();
        self.links.lock().should_transfer_lead(time::now(), &voters)
    }

    fn voter_ids(&self) -> BTreeSet<NodeId> {
        self.read_metrics(|metrics| metrics.membership_config.voter_ids().map(|key| key.node).collect())
    }
}
