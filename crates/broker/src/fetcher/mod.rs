//! Copying from leaders: one task, one connection and one fetch session for each.

mod backoff;
mod disk_work;
mod followed;
mod task;

use std::collections::BTreeMap;
use std::sync::Arc;

use raftsman_ids::{BrokerEpoch, NodeId};
use raftsman_metadata::Image;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::Cluster;
use crate::replica::{Replica, Services};

/// The fetcher of each leader that this broker follows.
pub(crate) struct Fetchers {
    cluster: Arc<Cluster>,
    services: Arc<Services>,
    image: Image,
    running: BTreeMap<NodeId, Running>,
    /// The replicas that have changed, by leader. They are held back until the end of a round of reconciliation, so
    /// that they go out in one fetch.
    changed: BTreeMap<NodeId, Vec<Arc<Replica>>>,
}

struct Running {
    leader_epoch: BrokerEpoch,
    changed: UnboundedSender<Vec<Arc<Replica>>>,
    _task: AbortOnDropHandle<()>,
}

impl Fetchers {
    pub(crate) fn new(cluster: Arc<Cluster>, services: Arc<Services>) -> Self {
        Self { cluster, services, image: Image::default(), running: BTreeMap::new(), changed: BTreeMap::new() }
    }

    /// Stops fetching from brokers that are down or have restarted. What they led has a new epoch, and so comes
    /// to [`Self::notify`].
    pub(crate) fn drop_stale(&mut self, image: &Image) {
        self.running.retain(|leader, running| image.active_epoch(*leader) == Some(running.leader_epoch));
        self.image = image.clone();
    }

    /// Notes that the replica may have begun or ceased to follow `leader`, or follows it on other terms.
    pub(crate) fn notify(&mut self, leader: Option<NodeId>, replica: &Arc<Replica>) {
        if let Some(leader) = leader {
            self.changed.entry(leader).or_default().push(replica.clone());
        }
    }

    /// Hands the changed replicas to their fetchers, starting any that is not running.
    pub(crate) fn release(&mut self) {
        for (id, replicas) in std::mem::take(&mut self.changed) {
            let Some(leader) = self.image.node(id).filter(|leader| leader.is_active()) else { continue };
            let running = self.running.entry(id).or_insert_with(|| {
                let (changed, inbox) = unbounded_channel();
                let task = self.services.runtime.spawn(task::run(
                    self.cluster.clone(),
                    self.services.clone(),
                    id,
                    leader.peer_address.clone(),
                    inbox,
                ));
                Running { leader_epoch: leader.epoch, changed, _task: AbortOnDropHandle::new(task) }
            });
            let _ = running.changed.send(replicas);
        }
    }
}
