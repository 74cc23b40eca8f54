//! Gathers the other nodes' times, and has the node's clock reviewed against them (rule 16).

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use raftsman_decisions::liveness::TICK;
use raftsman_ids::{NodeId, Timestamp};
use raftsman_peer::controller::{CheckClock, ReadClocks};
use raftsman_peer::{Failure, Handler};
use tokio::time::{sleep, timeout};

use crate::clock::{ClusterClocks, Watcher};
use crate::controller::{Controller, Shared};
use crate::tick::next_tick;

/// How often a node that hears no heartbeats asks the voters for the times.
const ASKING_INTERVAL: Duration = Duration::from_millis(500);
/// The other nodes' heartbeats follow a start within this, if they are up.
const FIRST_COMPARISON_WAIT: Duration = Duration::from_secs(1);

pub(crate) fn spawn(shared: &Arc<Shared>) {
    tokio::spawn(read_voters_clocks(shared.clone()));
    tokio::spawn(watch(shared.clone()));
}

impl Controller {
    /// Gives a node that has just started a moment to learn the majority's time, before it stamps anything.
    pub async fn wait_for_clock_comparison(&self) {
        let compared = async {
            while !self.clock().is_confirmed() {
                next_tick().await;
            }
        };
        let _ = timeout(FIRST_COMPARISON_WAIT, compared).await;
    }
}

/// Heartbeats go only to voters, so every other node takes the times from whichever of them answers first.
async fn read_voters_clocks(shared: Arc<Shared>) {
    let mut has_times = false;
    loop {
        let voters = shared.voters();
        let is_voter = voters.contains_key(&shared.key());
        if !is_voter {
            let mut calls: FuturesUnordered<_> =
                voters.keys().map(|key| shared.peers.call(key.node, ReadClocks)).collect();
            while let Some(reply) = calls.next().await {
                let Ok(times) = reply else { continue };
                let others = times.into_iter().filter(|(node, _)| *node != shared.key().node);
                others.for_each(|(node, time)| shared.clock.handle_heartbeat(node, time));
                has_times = true;
                break;
            }
        }
        sleep(if is_voter || has_times { ASKING_INTERVAL } else { TICK }).await;
    }
}

async fn watch(shared: Arc<Shared>) {
    let mut watcher = Watcher::default();
    loop {
        let cluster = ClusterClocks {
            own_id: shared.key().node,
            voters: shared.voters().keys().map(|voter| voter.node).collect(),
            image: shared.logged_image(),
            is_registered: shared.epoch.get().is_some(),
        };
        watcher.review(&shared.clock, cluster);
        next_tick().await;
    }
}

impl Handler<ReadClocks> for Shared {
    async fn handle(self: Arc<Self>, _: ReadClocks) -> Result<Vec<(NodeId, Timestamp)>, Failure> {
        Ok([self.clock.recent_readings(), vec![(self.key().node, Timestamp::now())]].concat())
    }
}

impl Handler<CheckClock> for Shared {
    async fn handle(self: Arc<Self>, _: CheckClock) -> Result<Option<String>, Failure> {
        Ok(self.clock.problem())
    }
}
