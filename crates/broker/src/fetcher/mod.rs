//! The follower's end of the replication stream: several connections to each leader, with one task for each.

mod backoff;
mod followed;
mod task;

use std::collections::BTreeMap;
use std::sync::Arc;

use raftsman_ids::{BrokerEpoch, NodeId, PartitionId};
use raftsman_metadata::Image;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::Cluster;
use crate::replica::{FetchPlan, Replica, Services};

/// The most connections to one leader for the replicas that are in sync. Up to that, each serving thread adds one.
const MAX_LANES: usize = 8;

/// The fetchers of this broker.
pub(crate) struct Fetchers {
    cluster: Arc<Cluster>,
    services: Arc<Services>,
    image: Image,
    lanes: usize,
    running: BTreeMap<Route, Running>,
    /// The replicas that have changed. They are held back until the end of a round of reconciliation, so that they go
    /// out in one frame.
    changed: BTreeMap<Route, Vec<Arc<Replica>>>,
}

/// The connection on which a replica is copied.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Route {
    leader: NodeId,
    /// `None` is for the replicas outside the ISR, so that commits do not wait behind their backlog.
    lane: Option<usize>,
}

struct Running {
    broker_epoch: BrokerEpoch,
    changed: UnboundedSender<Vec<Arc<Replica>>>,
    _task: AbortOnDropHandle<()>,
}

impl Fetchers {
    pub(crate) fn new(cluster: Arc<Cluster>, services: Arc<Services>) -> Self {
        let lanes = services.runtime.metrics().num_workers().min(MAX_LANES);
        Self { cluster, services, image: Image::default(), lanes, running: BTreeMap::new(), changed: BTreeMap::new() }
    }

    /// Stops fetching from brokers that are down or have restarted. What they led has a new epoch, and so comes
    /// to [`Self::notify`].
    pub(crate) fn drop_stale(&mut self, image: &Image) {
        self.running.retain(|route, running| image.active_epoch(route.leader) == Some(running.broker_epoch));
        self.image = image.clone();
    }

    /// Notes that the replica may have begun to follow, or follows on other terms. A fetcher finds out by itself when a
    /// replica is no longer its own.
    pub(crate) fn notify(&mut self, replica: &Arc<Replica>) {
        if let Some(plan) = replica.plan_fetch() {
            let lane = plan.is_in_sync.then(|| lane_of(replica.id, self.lanes));
            self.changed.entry(Route { leader: plan.leader, lane }).or_default().push(replica.clone());
        }
    }

    /// Hands the changed replicas to their fetchers, starting any that is not running.
    pub(crate) fn release(&mut self) {
        for (route, replicas) in std::mem::take(&mut self.changed) {
            let Some(leader) = self.image.node(route.leader).filter(|leader| leader.is_active()) else { continue };
            let running = self.running.entry(route).or_insert_with(|| {
                let (changed, inbox) = unbounded_channel();
                let (cluster, services) = (self.cluster.clone(), self.services.clone());
                let task = task::run(cluster, services, route, leader.peer_address.clone(), inbox);
                Running {
                    broker_epoch: leader.epoch,
                    changed,
                    _task: AbortOnDropHandle::new(self.services.runtime.spawn(task)),
                }
            });
            let _ = running.changed.send(replicas);
        }
    }
}

impl Route {
    fn carries(self, plan: &FetchPlan) -> bool {
        plan.leader == self.leader && plan.is_in_sync == self.lane.is_some()
    }
}

/// Spreads partitions by Fibonacci hashing. One leader's are often every third of a topic, which a remainder would put
/// all in one of three lanes.
fn lane_of(id: PartitionId, lanes: usize) -> usize {
    let hash = (id.topic.0.as_u128() as u32).wrapping_add(id.index as u32).wrapping_mul(0x9e37_79b9);
    ((u64::from(hash) * lanes as u64) >> u32::BITS) as usize
}

#[cfg(test)]
mod tests {
    use raftsman_ids::TopicId;

    use super::*;

    #[test]
    fn one_leaders_partitions_are_spread_over_the_lanes() {
        for (lanes, brokers) in (1..=MAX_LANES).flat_map(|lanes| (1..=6).map(move |brokers| (lanes, brokers))) {
            let mut counts = vec![0; lanes];
            for index in (0..).step_by(brokers).take(20 * lanes) {
                counts[lane_of(PartitionId { topic: TopicId::from_u128(77), index }, lanes)] += 1;
            }
            assert!(counts.iter().all(|count| (15..=25).contains(count)), "{brokers} brokers: {counts:?}");
        }
    }
}
