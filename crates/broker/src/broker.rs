//! A broker's life: putting its parts together, and stopping them cleanly.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use raftsman_bucket::Bucket;
use raftsman_controller::Controller;
use raftsman_host::fs::{self, Capacity};
use raftsman_host::task::blocking;
use raftsman_ids::BrokerEpoch;
use raftsman_metadata::OFFSETS_TOPIC;
use raftsman_metadata::settings::{
    LOG_DIR_RESERVE_BYTES, Layers, OFFSETS_COMMIT_TIMEOUT_MS, REMOTE_STORAGE_CACHE_BYTES, REPLICA_LAG_TIME_MAX_MS,
};
use raftsman_peer::broker::{BrokerService, Measurements};
use raftsman_security::Socket;

use crate::background::Background;
use crate::cluster::Cluster;
use crate::decompression::Decompression;
use crate::directories::{self, Directories};
use crate::fetcher::Fetchers;
use crate::groups::GroupCoordinator;
use crate::producer_ids::ProducerIds;
use crate::reconcile::Reconciler;
use crate::remote::RemoteStorage;
use crate::replica::Services;
use crate::sender;
use crate::shards::{Budgets, ShardContext};
use crate::shares::Shares;
use crate::space::Space;
use crate::storage::{Disk, Storage};
use crate::tasks::Tasks;
use crate::transactions::TransactionCoordinator;

/// The running data plane. Its parts do not know of it: each is given only what it uses.
pub struct Broker {
    pub cluster: Arc<Cluster>,
    pub groups: Arc<GroupCoordinator>,
    pub transactions: Arc<TransactionCoordinator>,
    pub shares: Arc<Shares>,
    pub producer_ids: Arc<ProducerIds>,
    pub(crate) disk: Arc<Disk>,
    pub(crate) services: Arc<Services>,
    pub(crate) background: Arc<Background>,
    pub(crate) measure_requests: OnceLock<MeasureRequests>,
    tasks: Tasks,
}

type MeasureRequests = Box<dyn Fn(&mut Measurements) + Send + Sync>;

impl Broker {
    /// Takes up the replicas that the image assigns. `epoch` is from the registration that `controller` has applied.
    pub async fn start(
        storage: Storage,
        controller: Controller,
        epoch: BrokerEpoch,
        bucket: Option<Bucket>,
    ) -> io::Result<Arc<Self>> {
        let Storage { disk, found, .. } = storage;
        let disk = Arc::new(blocking(|| disk.remove_clean_stop().map(|()| disk)).await?);
        controller.wait_for_clock_comparison().await;
        let (cluster, tasks) = (Arc::new(Cluster::new(controller.clone(), epoch)), Tasks::new());
        let settings = Layers::new(controller.settings());

        let space = Space::new(disk.root.clone(), settings.number(LOG_DIR_RESERVE_BYTES));
        let max_lag = settings.millis(REPLICA_LAG_TIME_MAX_MS);
        let remote = bucket.map(|bucket| {
            Arc::new(RemoteStorage::new(bucket, settings.size(REMOTE_STORAGE_CACHE_BYTES), controller.images()))
        });
        let (services, queues) =
            Services::new(&controller, max_lag, space, disk.journal.clone(), cluster.lease.clone(), remote);

        let commit_timeout = settings.millis(OFFSETS_COMMIT_TIMEOUT_MS);
        let budgets = Budgets::new(settings);
        tasks.spawn(budgets.clone().warn_of_refusals());
        let shards = ShardContext { cluster: cluster.clone(), tasks: tasks.clone(), commit_timeout, budgets };
        let producer_ids = Arc::new(ProducerIds::new(controller.clone()));
        let groups = Arc::new(GroupCoordinator::new(shards.clone()));
        let transactions = Arc::new(TransactionCoordinator::new(shards, producer_ids.clone()));
        let shares = Arc::new(Shares::new(cluster.clone(), tasks.clone()));

        let reconciler = Reconciler {
            cluster: cluster.clone(),
            disk: disk.clone(),
            services: services.clone(),
            groups: groups.clone(),
            transactions: transactions.clone(),
            tasks: tasks.clone(),
            directories: Directories::new(cluster.id, disk.clone(), found),
            fetchers: Fetchers::new(cluster.clone(), services.clone()),
            opened: Vec::new(),
            reopening: Default::default(),
            view: Default::default(),
        };
        tasks.spawn_to_completion(reconciler.apply(controller.image()).await.run());
        tasks.spawn(directories::report_done(cluster.clone(), disk.logs.clone()));
        let background = Background::start(cluster.clone(), disk.clone(), services.clone(), tasks.clone(), queues);

        let measure_requests = OnceLock::new();
        let broker = Self {
            cluster,
            groups,
            transactions,
            shares,
            producer_ids,
            disk,
            services,
            background,
            measure_requests,
            tasks,
        };
        let broker = Arc::new(broker);
        broker.clone().provide(controller.peers());
        Ok(broker)
    }

    /// Waits for what only a quorum can give: ids for idempotent producers, and the offsets topic for groups.
    pub async fn wait_until_able_to_serve_without_quorum(&self) {
        self.producer_ids.wait_for_first_block().await;
        let mut view = self.cluster.view();
        while view.topic_named(OFFSETS_TOPIC).is_err() {
            view = self.cluster.view_since(view.image.version() + 1).await;
        }
    }

    /// Serves a follower's replication stream. It may be called from any thread.
    pub fn serve_follower(&self, socket: Socket) {
        let _on_broker = self.tasks.runtime.enter();
        self.tasks.spawn(sender::serve(self.cluster.clone(), self.services.clone(), socket));
    }

    /// The bucket, if the broker has one.
    pub fn remote_storage(&self) -> Option<&Arc<RemoteStorage>> {
        self.services.remote.as_ref()
    }

    pub fn decompression(&self) -> &Decompression {
        &self.services.decompression
    }

    /// Runs `task` on the current runtime, until the broker stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Has `measure` add the figures of connections and requests to each report of the broker's metrics.
    pub fn measure_requests_with(&self, measure: impl Fn(&mut Measurements) + Send + Sync + 'static) {
        self.measure_requests.get_or_init(|| Box::new(measure));
    }

    /// The absolute path of the log directory, and the size of its file system if that can be read.
    pub fn log_dir(&self) -> (PathBuf, Option<Capacity>) {
        let root = &self.disk.root;
        (std::path::absolute(root).unwrap_or_else(|_| root.clone()), fs::capacity(root).ok())
    }

    /// Answers whoever still waits, syncs every log, and marks a clean stop so that the next start scans nothing.
    pub async fn stop(&self) -> io::Result<()> {
        self.background.stop_compaction();
        self.tasks.stop().await;
        let (disk, view, epoch) = (self.disk.clone(), self.cluster.view(), self.cluster.epoch);
        blocking(move || disk.close(&view, epoch)).await
    }
}
