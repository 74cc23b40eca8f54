//! What all of a broker's replicas share, and the queues that take their work to the background tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use raftsman_bucket::PartitionDir;
use raftsman_controller::{Clock, Controller, Vitals};
use raftsman_host::time;
use raftsman_ids::{BrokerEpoch, NodeId, PartitionId};
use raftsman_log::Journal;
use raftsman_metadata::{Image, Partition};
use raftsman_replication::{LeaderConfig, Writeback};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Notify, Semaphore, watch};

use super::Replica;
use super::first_syncs::FirstSyncs;
use crate::decompression::Decompression;
use crate::deleter::Deleter;
use crate::lease::Lease;
use crate::meters::Meters;
use crate::remote::RemoteStorage;
use crate::space::Space;
use crate::throttle::Throttle;

/// The syncs that may run at once: enough for a slow disk to commit hundreds of logs in a few goes, and few
/// enough to leave threads for cold reads.
const CONCURRENT_SYNCS: usize = 128;

/// What replicas need of the broker around them. A replica is in each queue at most once, which bounds them.
pub(crate) struct Services {
    pub(crate) space: Arc<Space>,
    pub(crate) deleter: Deleter,
    pub(crate) meters: Meters,
    pub(crate) clock: Arc<Clock>,
    pub(crate) vitals: Arc<Vitals>,
    pub(crate) remote: Option<Arc<RemoteStorage>>,
    pub(super) controller: Controller,
    pub(super) lease: Arc<Lease>,
    pub(super) sick_followers: watch::Receiver<Vec<NodeId>>,
    pub(super) node: NodeId,
    pub(super) leader_config: LeaderConfig,
    images: watch::Receiver<Image>,
    pub(crate) runtime: Handle,
    pub(super) syncs: Semaphore,
    pub(crate) first_syncs: FirstSyncs,
    pub(crate) journal: Arc<Journal>,
    uses_journal: AtomicBool,
    pub(crate) journal_wants_file: Notify,
    /// The replicas that wait for the journal, each with the time since which it has.
    pub(super) to_journal: UnboundedSender<(Arc<Replica>, Instant)>,
    pub(crate) decompression: Decompression,
    pub(super) sending: Throttle,
    pub(crate) fetching: Throttle,
    pub(super) to_tick: UnboundedSender<Arc<Replica>>,
    pub(super) to_write_back: UnboundedSender<(Arc<Replica>, Writeback)>,
    pub(super) proposing: UnboundedSender<Arc<Replica>>,
    pub(super) to_scrub: UnboundedSender<PartitionId>,
    failed: UnboundedSender<PartitionId>,
}

/// The receiving ends of the queues in [`Services`].
pub(crate) struct Queues {
    pub(crate) to_journal: UnboundedReceiver<(Arc<Replica>, Instant)>,
    pub(crate) to_tick: UnboundedReceiver<Arc<Replica>>,
    pub(crate) to_write_back: UnboundedReceiver<(Arc<Replica>, Writeback)>,
    pub(crate) proposing: UnboundedReceiver<Arc<Replica>>,
    pub(crate) to_scrub: UnboundedReceiver<PartitionId>,
    pub(crate) failed: UnboundedReceiver<PartitionId>,
}

impl Services {
    pub(crate) fn new(
        controller: &Controller,
        max_lag: Duration,
        space: Space,
        journal: Arc<Journal>,
        lease: Arc<Lease>,
        remote: Option<Arc<RemoteStorage>>,
    ) -> (Arc<Self>, Queues) {
        let (node, vitals) = (controller.node_id(), controller.vitals());
        let (to_journal, to_tick, to_write_back) = (unbounded_channel(), unbounded_channel(), unbounded_channel());
        let (proposing, to_scrub, failed) = (unbounded_channel(), unbounded_channel(), unbounded_channel());
        let space = Arc::new(space);
        let services = Self {
            deleter: Deleter::new(space.clone()),
            space,
            meters: Meters::default(),
            clock: controller.clock().clone(),
            vitals: vitals.clone(),
            remote,
            controller: controller.clone(),
            lease,
            sick_followers: vitals.sick_followers(),
            node,
            leader_config: LeaderConfig { node, max_lag },
            images: controller.images(),
            runtime: Handle::current(),
            syncs: Semaphore::new(CONCURRENT_SYNCS),
            first_syncs: FirstSyncs::default(),
            journal,
            uses_journal: AtomicBool::new(false),
            journal_wants_file: Notify::new(),
            to_journal: to_journal.0,
            decompression: Decompression::new(Handle::current().metrics().num_workers()),
            sending: Throttle::new(time::now()),
            fetching: Throttle::new(time::now()),
            to_tick: to_tick.0,
            to_write_back: to_write_back.0,
            proposing: proposing.0,
            to_scrub: to_scrub.0,
            failed: failed.0,
        };
        let queues = Queues {
            to_journal: to_journal.1,
            to_tick: to_tick.1,
            to_write_back: to_write_back.1,
            proposing: proposing.1,
            to_scrub: to_scrub.1,
            failed: failed.1,
        };
        (Arc::new(services), queues)
    }

    /// Whether the cluster's metadata level allows the journal.
    pub(super) fn uses_journal(&self) -> bool {
        self.uses_journal.load(Relaxed)
    }

    pub(crate) fn set_uses_journal(&self, is_allowed: bool) {
        if self.uses_journal.swap(is_allowed, Relaxed) != is_allowed {
            self.want_journal_file();
        }
    }

    /// Has a spare file of the journal made, if it is short of one. An older release would not know the directory.
    pub(crate) fn want_journal_file(&self) {
        if self.uses_journal() {
            self.journal_wants_file.notify_one();
        }
    }

    /// Looks up the broker epoch of a node that is neither fenced nor stopping.
    pub(super) fn active_epoch(&self) -> impl Fn(NodeId) -> Option<BrokerEpoch> {
        |node| self.images.borrow().active_epoch(node)
    }

    /// The partition in the latest image that the node knows of.
    pub(super) fn latest(&self, partition: PartitionId) -> Option<Arc<Partition>> {
        self.images.borrow().partition(partition).cloned()
    }

    /// The partition's directory in the bucket, if the broker has a bucket and the cluster has claimed it.
    pub(super) fn remote_dir(&self, partition: PartitionId) -> Option<(Arc<RemoteStorage>, PartitionDir)> {
        let (remote, claim) = (self.remote.clone()?, self.images.borrow().bucket().claim.as_ref()?.id);
        let dir = remote.bucket.cluster(claim).partition(partition);
        Some((remote, dir))
    }

    pub(crate) fn report_failure(&self, partition: PartitionId) {
        let _ = self.failed.send(partition);
    }
}
