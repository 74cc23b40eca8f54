use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::{ArcSwap, Guard};
use raftsman_controller::Controller;
use raftsman_decisions::Refusal;
use raftsman_ids::{BrokerEpoch, NodeId};
use raftsman_metadata::Image;
use raftsman_metadata::settings::Layers;
use raftsman_peer::operations::RemoteOperation;
use raftsman_security::Authorizer;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::fetch::SessionCache;
use crate::groups::Groups;
use crate::limits::Limits;
use crate::producer_ids::ProducerIds;
use crate::replica::{Queues, Services};
use crate::settings::NodeSettings;
use crate::space::Space;
use crate::storage::Disk;
use crate::transactions::Transactions;
use crate::view::View;

/// What the broker's tasks share.
pub(crate) struct Node {
    pub(crate) id: NodeId,
    pub(crate) epoch: BrokerEpoch,
    pub(crate) cluster_id: String,
    pub(crate) controller: Controller,
    pub(crate) authorizer: Arc<Authorizer>,
    pub(crate) settings: NodeSettings,
    pub(crate) disk: Disk,
    pub(crate) services: Arc<Services>,
    pub(crate) limits: Limits,
    pub(crate) sessions: SessionCache,
    pub(crate) groups: Groups,
    pub(crate) transactions: Transactions,
    pub(crate) producer_ids: ProducerIds,
    pub(crate) runtime: Handle,
    pub(crate) tasks: TaskTracker,
    pub(crate) stopping: CancellationToken,
    pub(crate) stop_compaction: AtomicBool,
    view: ArcSwap<View>,
    /// The version of the image in `view`.
    applied: watch::Sender<u64>,
}

impl Node {
    pub(crate) fn new(
        disk: Disk,
        controller: Controller,
        epoch: BrokerEpoch,
        authorizer: Arc<Authorizer>,
    ) -> (Arc<Self>, Queues) {
        let (id, settings) = (controller.node_id(), NodeSettings::new(Layers::new(controller.settings())));
        let space = Space::new(disk.root.clone(), settings.disk_reserve);
        let (services, queues) =
            Services::new(id, settings.max_replica_lag, controller.images(), space, controller.clock().clone());
        let node = Self {
            id,
            epoch,
            cluster_id: controller.cluster_id().expect("a registered node is in a cluster").to_string(),
            disk,
            services,
            limits: Limits::new(settings.max_connections, settings.max_request_memory),
            sessions: SessionCache::new(settings.max_fetch_sessions),
            groups: Groups::default(),
            transactions: Transactions::default(),
            producer_ids: ProducerIds::new(controller.clone()),
            runtime: Handle::current(),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            stop_compaction: AtomicBool::new(false),
            view: ArcSwap::default(),
            applied: watch::Sender::default(),
            settings,
            controller,
            authorizer,
        };
        (Arc::new(node), queues)
    }

    pub(crate) fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    /// For the data path, where it writes to no memory that cores share. Do not hold it across a wait.
    pub(crate) fn peek_view(&self) -> Guard<Arc<View>> {
        self.view.load()
    }

    pub(crate) fn publish(&self, view: Arc<View>) {
        let version = view.image.version();
        self.view.store(view);
        self.applied.send_replace(version);
    }

    /// The first view whose image is at least of this version.
    pub(crate) async fn view_since(&self, version: u64) -> Arc<View> {
        let _ = self.applied.subscribe().wait_for(|applied| *applied >= version).await;
        self.view()
    }

    /// Returns once this broker's own replicas show the result.
    pub(crate) async fn submit<O: RemoteOperation>(&self, operation: O) -> Result<O::Reply, Refusal> {
        let outcome = self.controller.submit(operation).await;
        self.catch_up().await;
        outcome
    }

    /// Waits until the replicas show all that this node's controller has applied.
    pub(crate) async fn catch_up(&self) {
        self.view_since(self.controller.image().version()).await;
    }

    pub(crate) fn layers<'a>(&'a self, image: &'a Image) -> Layers<'a> {
        Layers::new(self.controller.settings()).running(image, Some(self.id))
    }

    /// Runs `task` until the broker stops.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.child_token().run_until_cancelled_owned(task));
    }
}
