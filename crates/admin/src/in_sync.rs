//! The health check that paces a rolling restart: whether this node has caught up, so that the next may stop.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get};
use futures_util::future::join_all;
use raftsman_controller::Controller;
use raftsman_host::time;
use raftsman_ids::NodeId;
use raftsman_metadata::Partition;
use raftsman_peer::controller::CheckIn;
use tokio::time::timeout;

use crate::admin::Admin;

/// How long the others get to find this node's new address. It outlasts a DNS cache, and keeps one broken node from
/// holding back all the rest.
const MAX_WAIT_TO_BE_REACHED: Duration = Duration::from_secs(120);
/// A node that takes longer to say whom it reaches is not waited for, since a probe gives up soon.
const CHECK_IN_TIMEOUT: Duration = Duration::from_millis(750);

type Answer = (StatusCode, String);

#[derive(Default)]
struct Progress {
    first_found_ready: OnceLock<Instant>,
    has_rejoined: AtomicBool,
}

/// Answers as `readiness` does, but fails until the node has once been in sync since it started.
///
/// A later fall from an ISR does not count. It may be the leader's fault, and one slow partition could otherwise take
/// every node out of a load balancer.
pub(crate) fn check<F>(readiness: fn(State<Admin>) -> F) -> MethodRouter<Admin>
where
    F: Future<Output = Answer> + Send + 'static,
{
    let progress = Arc::new(Progress::default());
    get(async move |State(admin): State<Admin>| {
        // The image is stale until the node is ready, and may still show it in its ISRs.
        let answer = readiness(State(admin.clone())).await;
        if answer.0.is_success() && !progress.has_rejoined.load(Ordering::Relaxed) {
            let ready_for = time::since(*progress.first_found_ready.get_or_init(time::now));
            if let Some(reason) = reason_to_wait(&admin.controller, ready_for).await {
                return (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n"));
            }
            progress.has_rejoined.store(true, Ordering::Relaxed);
        }
        answer
    })
}

/// Anyone may ask, so the reason names no topic.
async fn reason_to_wait(controller: &Controller, ready_for: Duration) -> Option<&'static str> {
    let node = controller.own_node();
    if controller.image().partitions().any(|(_, _, partition)| is_awaited(node.id, partition)) {
        return Some("it is catching up, and is not yet back in all of its ISRs");
    }
    if node.roles.controller && !has_vote(controller).await {
        return Some("it is catching up, and does not yet have its vote");
    }
    if ready_for < MAX_WAIT_TO_BE_REACHED && is_unreached(controller).await {
        return Some("another node does not yet reach it, perhaps because DNS still gives its former address");
    }
    None
}

/// Whether the partition is short of a copy until `node` has caught up with its leader.
fn is_awaited(node: NodeId, partition: &Partition) -> bool {
    // A replica that is being moved here is an extra one, and a throttled move may take days.
    let holders = partition.reassignment.as_ref().map_or(&partition.replicas, |moving| &moving.from);
    // With no leader there is nothing to copy, and the node that could lead may be waiting for its turn to start.
    partition.leader.is_some() && holders.contains(&node) && !partition.isr.contains(&node)
}

/// A controller on a new disk is a learner at first, while its former disk may still be listed as a voter.
async fn has_vote(controller: &Controller) -> bool {
    let node = controller.own_node();
    let members = controller.status().await.members;
    let is_voter = members.iter().any(|one| one.voter && one.node == node.id && one.directory == Some(node.directory));
    is_voter && !controller.voters_are_changing() && !controller.awaits_refill()
}

/// A follower rejoins an ISR by calling its leader. It could not take over the lead while the others cannot call it.
async fn is_unreached(controller: &Controller) -> bool {
    let (image, caller) = (controller.image(), controller.node_id());
    let others = image.nodes().filter(|node| node.id != caller && node.is_active());
    let ask = |node| timeout(CHECK_IN_TIMEOUT, controller.peers().call(node, CheckIn { caller }));
    let answers = join_all(others.map(|node| ask(node.id))).await;
    answers.into_iter().flatten().flatten().any(|answer| answer.unreached.contains(&caller))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{moving, partition};

    #[test]
    fn a_node_is_awaited_only_where_it_had_a_replica_and_can_catch_up() {
        let awaits_third = |partition| is_awaited(NodeId(3), &partition);
        assert!(awaits_third(partition(&[1, 2, 3], &[1, 2])));
        assert!(!awaits_third(partition(&[1, 2, 3], &[1, 3])));
        assert!(!awaits_third(partition(&[1, 2], &[1])));
        assert!(!awaits_third(partition(&[1, 2, 3], &[])));
        assert!(!awaits_third(moving(&[1, 2], &[1, 3], &[1, 2])));
        assert!(awaits_third(moving(&[1, 3], &[1, 2], &[1])));
    }
}
