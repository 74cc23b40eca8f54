use std::sync::Arc;
use std::time::{Duration, Instant};

use raftsman_controller::Clock;
use raftsman_ids::{NodeId, PartitionId};
use raftsman_log::SyncKind;
use raftsman_metadata::Image;
use raftsman_replication::LeaderConfig;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Semaphore, watch};

use super::Replica;
use crate::meters::Meters;
use crate::space::Space;
use crate::throttle::Throttle;

/// Enough for a slow disk to commit hundreds of logs in a few goes, and few enough to leave threads for cold reads.
const CONCURRENT_SYNCS: usize = 128;

/// What replicas need of the broker around them. A replica is in each queue at most once, which bounds them.
pub(crate) struct Services {
    pub(crate) space: Space,
    pub(crate) meters: Meters,
    pub(crate) clock: Arc<Clock>,
    pub(super) node: NodeId,
    pub(super) leader_config: LeaderConfig,
    pub(super) images: watch::Receiver<Image>,
    pub(super) runtime: Handle,
    pub(super) syncs: Semaphore,
    pub(super) sending: Throttle,
    pub(super) fetching: Throttle,
    pub(super) to_tick: UnboundedSender<Arc<Replica>>,
    pub(super) to_write_back: UnboundedSender<(Arc<Replica>, SyncKind)>,
    pub(super) proposing: UnboundedSender<Arc<Replica>>,
    pub(super) suspects: UnboundedSender<PartitionId>,
    failed: UnboundedSender<PartitionId>,
}

/// The other ends, for the tasks of `upkeep`.
pub(crate) struct Queues {
    pub(crate) to_tick: UnboundedReceiver<Arc<Replica>>,
    pub(crate) to_write_back: UnboundedReceiver<(Arc<Replica>, SyncKind)>,
    pub(crate) proposing: UnboundedReceiver<Arc<Replica>>,
    pub(crate) suspects: UnboundedReceiver<PartitionId>,
    pub(crate) failed: UnboundedReceiver<PartitionId>,
}

impl Services {
    pub(crate) fn new(
        node: NodeId,
        max_lag: Duration,
        images: watch::Receiver<Image>,
        space: Space,
        clock: Arc<Clock>,
    ) -> (Arc<Self>, Queues) {
        let (to_tick, to_write_back) = (unbounded_channel(), unbounded_channel());
        let (proposing, suspects, failed) = (unbounded_channel(), unbounded_channel(), unbounded_channel());
        let services = Self {
            space,
            meters: Meters::default(),
            clock,
            node,
            leader_config: LeaderConfig { node, max_lag },
            images,
            runtime: Handle::current(),
            syncs: Semaphore::new(CONCURRENT_SYNCS),
            sending: Throttle::new(Instant::now()),
            fetching: Throttle::new(Instant::now()),
            to_tick: to_tick.0,
            to_write_back: to_write_back.0,
            proposing: proposing.0,
            suspects: suspects.0,
            failed: failed.0,
        };
        let queues = Queues {
            to_tick: to_tick.1,
            to_write_back: to_write_back.1,
            proposing: proposing.1,
            suspects: suspects.1,
            failed: failed.1,
        };
        (Arc::new(services), queues)
    }

    pub(crate) fn report_failure(&self, partition: PartitionId) {
        let _ = self.failed.send(partition);
    }
}
