//! The cluster, as this broker sees it.

use std::sync::Arc;
use std::time::Instant;

use arc_swap::{ArcSwap, Guard};
use raftsman_controller::Controller;
use raftsman_decisions::Refusal;
use raftsman_ids::{BrokerEpoch, NodeId};
use raftsman_metadata::settings::Layers;
use raftsman_metadata::{Author, Image};
use raftsman_peer::operations::RemoteOperation;
use tokio::sync::{Semaphore, watch};

use crate::lease::Lease;
use crate::view::View;

/// How many operations may go on after their clients' deadlines. Without a quorum, each retry would add one.
const MAX_DETACHED_OPERATIONS: usize = 64;

/// The broker's identity, its way to the controller, and the latest [`View`].
pub struct Cluster {
    pub id: NodeId,
    pub epoch: BrokerEpoch,
    pub cluster_id: String,
    pub controller: Controller,
    pub lease: Arc<Lease>,
    view: ArcSwap<View>,
    /// The version of the image in `view`.
    applied: watch::Sender<u64>,
    detached_operations: Arc<Semaphore>,
}

impl Cluster {
    pub(crate) fn new(controller: Controller, epoch: BrokerEpoch) -> Self {
        let cluster_id = controller.cluster_id().expect("a registered node is in a cluster").to_string();
        let (view, applied) = Default::default();
        let lease = Arc::new(Lease::new(controller.vitals().clone(), Layers::new(controller.settings())));
        Self {
            id: controller.node_id(),
            epoch,
            cluster_id,
            controller,
            lease,
            view,
            applied,
            detached_operations: Semaphore::new(MAX_DETACHED_OPERATIONS).into(),
        }
    }

    pub fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    /// The latest view, for the data path: it writes to no memory that cores share. Hold it across no long wait.
    #[inline]
    pub fn peek_view(&self) -> Guard<Arc<View>> {
        self.view.load()
    }

    pub(crate) fn publish(&self, view: Arc<View>) {
        let version = view.image.version();
        self.view.store(view);
        self.applied.send_replace(version);
        self.controller.vitals().handle_applied(version);
    }

    /// The first view whose image is at least of this version.
    pub async fn view_since(&self, version: u64) -> Arc<View> {
        let _ = self.applied.subscribe().wait_for(|applied| *applied >= version).await;
        self.view()
    }

    /// Submits an operation to the controller, and returns once this broker's own replicas show the result.
    pub async fn submit<O: RemoteOperation>(&self, operation: O) -> Result<O::Reply, Refusal> {
        self.submit_for(None, operation).await
    }

    /// As [`Self::submit`], for an operation that a client may have asked for.
    pub async fn submit_for<O: RemoteOperation>(
        &self,
        author: Option<Author>,
        operation: O,
    ) -> Result<O::Reply, Refusal> {
        let outcome = self.controller.submit_for(author, operation).await;
        self.catch_up().await;
        outcome
    }

    /// Submits an operation, and waits for it only until `deadline`. It goes on after that, since on slow links it would
    /// otherwise be dropped at each of a client's tries.
    pub async fn submit_until<O: RemoteOperation>(
        &self,
        deadline: Instant,
        author: Option<Author>,
        operation: O,
    ) -> Option<Result<O::Reply, Refusal>> {
        let controller = self.controller.clone();
        let shown = async {
            let permit = self.detached_operations.clone().acquire_owned().await;
            let submission = async move { (controller.submit_for(author, operation).await, permit).0 };
            let outcome = tokio::spawn(submission).await.ok();
            self.catch_up().await;
            outcome
        };
        tokio::time::timeout_at(deadline.into(), shown).await.ok().flatten()
    }

    /// Waits until the replicas show all that this node's controller has applied.
    pub async fn catch_up(&self) {
        self.view_since(self.controller.image().version()).await;
    }

    /// This broker's settings, with the dynamic ones that `image` holds.
    pub fn layers<'a>(&'a self, image: &'a Image) -> Layers<'a> {
        Layers::new(self.controller.settings()).running(image, Some(self.id))
    }
}
