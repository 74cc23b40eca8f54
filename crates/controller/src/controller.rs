use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::Stream;
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use raftsman_decisions::events::History;
use raftsman_decisions::liveness::Liveness;
use raftsman_decisions::{Registrations, internal_topic_settings};
use raftsman_ids::{BrokerEpoch, ClusterId, NodeId};
use raftsman_metadata::settings::*;
use raftsman_metadata::{Address, Image, Node, OFFSETS_TOPIC};
use raftsman_security::{Connector, Socket};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use crate::clock::{self, Clock};
use crate::decision_log::{ControllerCounters, DecisionLog};
use crate::peer::{self, Diverged, Peers, Recoveries};
use crate::question::Answerers;
use crate::raft::{self, Metrics, NewestEntry, NodeKey, Raft, Replies, Started, Stored};
use crate::store::{self, RAFT_DIRECTORY, RegistrationFile};
use crate::{duties, heartbeat, status};

pub struct Config {
    /// This node, as it will register.
    pub node: Node,
    /// The controllers to ask at startup. If none of them knows of a cluster, they form one.
    pub voters: BTreeMap<NodeId, Address>,
    pub data_dir: PathBuf,
    /// The cluster that the data directory belongs to, if any yet.
    pub cluster_id: Option<ClusterId>,
    pub settings: Configs,
    /// How to reach other nodes' peer listeners.
    pub connector: Connector,
}

/// This node's part in the cluster. It can be cloned, and used from any runtime: its work runs on the one that
/// started it, so that a saturated broker is not taken for dead.
#[derive(Clone)]
pub struct Controller(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) config: Config,
    pub(crate) runtime: Handle,
    pub(crate) raft: Raft,
    newest_entry: NewestEntry,
    pub(crate) replies: Arc<Mutex<Replies>>,
    awaits_refill: watch::Receiver<bool>,
    /// Whether this process started with a Raft log. Raft's metrics are blank for a moment even then.
    pub(crate) started_with_log: bool,
    /// As they were when this process started.
    pub(crate) registrations: Registrations,
    pub(crate) peers: Arc<Peers>,
    pub(crate) images: watch::Receiver<Image>,
    history: watch::Receiver<History>,
    pub(crate) decision_log: DecisionLog,
    pub(crate) liveness: Mutex<Liveness>,
    pub(crate) clock: Arc<Clock>,
    pub(crate) answerers: Answerers,
    /// Held from a decision to its commit, so that each is made against the one before.
    pub(crate) deciding: tokio::sync::Mutex<()>,
    /// The Raft leader by hearsay, for a node that the Raft group does not include yet.
    pub(crate) rumoured_leader: Mutex<Option<(NodeKey, Address)>>,
    pub(crate) epoch: OnceLock<BrokerEpoch>,
    pub(crate) stopping: AtomicBool,
    /// This node has led for too long to expect the voters that have not registered.
    pub(crate) gave_up_on_voters: AtomicBool,
    pub(crate) exit_reason: watch::Sender<Option<ExitReason>>,
}

/// Why a node cannot go on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ExitReason {
    #[error("this node has been decommissioned")]
    Decommissioned,
    #[error("another process has registered under this node's id")]
    Replaced,
    #[error("the cluster was recovered from node {0} while this node ran; start it again, and it will rejoin")]
    Superseded(NodeId),
    #[error(transparent)]
    Diverged(Diverged),
    #[error("Raft has stopped: {0}")]
    Failed(String),
}

impl Controller {
    /// Opens the Raft store, and serves other nodes' `connections`. Next comes [`Self::find_cluster`].
    pub async fn start(config: Config, connections: impl Stream<Item = Socket> + Send + 'static) -> io::Result<Self> {
        let settings = Layers::new(&config.settings);
        if !config.node.roles.controller {
            warn_of_controller_settings(settings);
        }
        let id = NodeKey { node: config.node.id, directory: config.node.directory };
        let directory = config.data_dir.join(RAFT_DIRECTORY);
        let (stored, registrations) = (Stored::read(&directory)?, RegistrationFile::new(&config.data_dir).read()?);
        store::check(&stored, &registrations, config.voters.keys().eq([&id.node]))?;
        let (publisher, images) = watch::channel(Image::default());
        let recoveries = Recoveries::open(&directory, images.clone())?;
        let peers = Arc::new(Peers::new(
            id,
            config.node.incarnation,
            config.voters.clone(),
            config.connector.clone(),
            recoveries,
        ));
        config.cluster_id.into_iter().for_each(|cluster| peers.enter_cluster(cluster));
        let started_with_log = stored.last_synced().is_some();
        let (historian, history) = watch::channel(History::default());
        let snapshot_every = settings.number(METADATA_LOG_MAX_ENTRIES_BETWEEN_SNAPSHOTS);
        let Started { raft, newest_entry, replies, awaits_refill } =
            raft::start(id, &directory, stored, snapshot_every, peers.clone(), publisher, historian).await?;
        let shared = Arc::new(Shared {
            runtime: Handle::current(),
            raft,
            newest_entry,
            replies,
            awaits_refill,
            started_with_log,
            registrations,
            peers,
            images,
            history,
            decision_log: DecisionLog::default(),
            liveness: Mutex::new(Liveness::new(Instant::now(), settings.millis(BROKER_SESSION_TIMEOUT_MS))),
            clock: Arc::default(),
            answerers: Answerers::default(),
            deciding: tokio::sync::Mutex::default(),
            rumoured_leader: Mutex::default(),
            epoch: OnceLock::new(),
            stopping: AtomicBool::new(false),
            gave_up_on_voters: AtomicBool::new(false),
            exit_reason: watch::Sender::default(),
            config,
        });
        let controller = Self(shared.clone());
        status::answer_progress(&controller);
        tokio::spawn(peer::serve(shared.clone(), connections));
        tokio::spawn(heartbeat::run(shared.clone()));
        clock::spawn(&controller);
        duties::spawn(&controller);
        tokio::spawn(async move {
            if let Err(error) = shared.peers.recoveries.keep_stored().await {
                shared.end(ExitReason::Failed(format!("cannot record that the cluster was recovered: {error}")));
            }
        });
        Ok(controller)
    }

    pub fn node_id(&self) -> NodeId {
        self.0.config.node.id
    }

    /// As it registers itself.
    pub fn own_node(&self) -> &raftsman_metadata::Node {
        &self.0.config.node
    }

    /// `None` until [`Self::find_cluster`] has found one.
    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.0.peers.cluster_id()
    }

    /// The settings that this node started with.
    pub fn settings(&self) -> &Configs {
        &self.0.config.settings
    }

    pub fn connector(&self) -> &Connector {
        &self.0.config.connector
    }

    /// The latest image that this node has applied. It is stale until [`Self::register`] has returned.
    pub fn image(&self) -> Image {
        self.0.image()
    }

    pub fn images(&self) -> watch::Receiver<Image> {
        self.0.images.clone()
    }

    /// Waits for the entries that this node has stored, and others may have applied, until they are `patience` old.
    pub async fn apply_stored(&self, patience: Duration) {
        let Some((index, stored_at)) = *self.0.newest_entry.lock() else { return };
        if let Some(left) = patience.checked_sub(stored_at.elapsed()) {
            let _ = self.0.raft.wait(Some(left)).applied_index_at_least(Some(index), "a stored entry").await;
        }
    }

    /// Whether this node's Raft log has lost entries. It does not vote until a leader has sent them again (rule 14).
    pub fn awaits_refill(&self) -> bool {
        self.0.awaits_refill()
    }

    pub fn history(&self) -> watch::Receiver<History> {
        self.0.history.clone()
    }

    pub fn counters(&self) -> ControllerCounters {
        self.0.decision_log.counters()
    }

    /// Resolves when this node must stop, though no one asked it to.
    pub async fn exit_reason(&self) -> ExitReason {
        let mut exit_reason = self.0.exit_reason.subscribe();
        let exit_reason = exit_reason.wait_for(Option::is_some).await.expect("the sender lives as long as self");
        exit_reason.clone().expect("it was waited for")
    }

    /// Runs `work` on the controller's runtime for as long as the caller waits.
    pub(crate) async fn run<F>(&self, work: impl FnOnce(Self) -> F) -> F::Output
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        match AbortOnDropHandle::new(self.0.runtime.spawn(work(self.clone()))).await {
            Ok(output) => output,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down, and the process with it.
            Err(_) => std::future::pending().await,
        }
    }
}

impl Shared {
    pub(crate) fn id(&self) -> NodeKey {
        self.peers.own_id()
    }

    pub(crate) fn image(&self) -> Image {
        self.images.borrow().clone()
    }

    pub(crate) fn awaits_refill(&self) -> bool {
        *self.awaits_refill.borrow()
    }

    pub(crate) fn settings(&self) -> Layers<'_> {
        Layers::new(&self.config.settings)
    }

    pub(crate) fn read_metrics<T>(&self, read: impl FnOnce(&Metrics) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    /// The Raft leader as this node's own Raft knows it.
    pub(crate) fn leader(&self) -> Option<(NodeKey, Address)> {
        self.read_metrics(|metrics| {
            let leader = metrics.current_leader?;
            Some((leader, metrics.membership_config.membership().get_node(&leader)?.clone()))
        })
    }

    pub(crate) fn voters(&self) -> BTreeMap<NodeKey, Address> {
        self.read_metrics(|metrics| {
            let membership = metrics.membership_config.membership();
            membership.voter_ids().filter_map(|id| Some((id, membership.get_node(&id)?.clone()))).collect()
        })
    }

    /// Those that formed a cluster vote before they register. The offsets topic shows that an earlier Raft leader
    /// stopped waiting for them.
    pub(crate) fn is_forming(&self, image: &Image) -> bool {
        !self.gave_up_on_voters.load(Ordering::Relaxed)
            && image.topic_named(OFFSETS_TOPIC).is_none()
            && self.voters().keys().any(|voter| image.node(voter.node).is_none())
    }

    /// Asks a voter to take over the Raft lead, and does not wait for the outcome.
    pub(crate) async fn transfer_lead(&self, successor: NodeKey) {
        let _ = self.raft.trigger().transfer_leader(successor).await;
    }

    pub(crate) fn end(&self, exit_reason: ExitReason) {
        self.exit_reason.send_if_modified(|first| first.is_none() && first.replace(exit_reason).is_none());
    }
}

/// In Kafka a broker applies some of these itself, so its file may well be the only one that has them.
fn warn_of_controller_settings(settings: Layers<'_>) {
    let decided =
        [MIN_INSYNC_REPLICAS, UNCLEAN_LEADER_ELECTION_ENABLE, DELETE_TOPIC_ENABLE, AUTO_LEADER_REBALANCE_ENABLE];
    let given = decided
        .into_iter()
        .chain(internal_topic_settings())
        .filter(|setting| settings.text(setting) != setting.default);
    let names: Vec<&str> = given.filter_map(Setting::node_name).collect();
    if !names.is_empty() {
        warn!("{} must be set on the controllers too: this node is only a broker, and theirs hold", names.join(", "));
    }
}
