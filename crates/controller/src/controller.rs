//! The handle of a node's controller, and the state that its tasks share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use raftsman_decisions::Registrations;
use raftsman_decisions::events::History;
use raftsman_decisions::latency::Latency;
use raftsman_decisions::liveness::Liveness;
use raftsman_decisions::raft_lead::{ElectionTimer, Links};
use raftsman_host::time;
use raftsman_ids::{BrokerEpoch, ClusterId, NodeId};
use raftsman_metadata::settings::{Configs, Layers};
use raftsman_metadata::{Address, Image, Node, NodeKey, OFFSETS_TOPIC};
use raftsman_peer::Peers;
use raftsman_security::Connector;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::clock::Clock;
use crate::decision_log::{ControllerCounters, DecisionLog};
use crate::exit::ExitReason;
use crate::health::Health;
use crate::raft::{Metrics, NewestEntry, Raft, RaftClients, Replies, SyncTimes};
use crate::recoveries::Recoveries;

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
    /// Runs the connections of calls between nodes, which must not hold up Raft (rule 19).
    pub calls_runtime: Handle,
}

/// This node's part in the cluster. It can be cloned, and used from any runtime: its work runs on the one that
/// started it, so that a saturated broker is not taken for dead.
#[derive(Clone)]
pub struct Controller(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) config: Config,
    pub(crate) runtime: Handle,
    pub(crate) raft: Raft,
    pub(crate) newest_entry: NewestEntry,
    pub(crate) replies: Arc<Mutex<Replies>>,
    pub(crate) awaits_refill: watch::Receiver<bool>,
    /// Whether this process started with a Raft log. Raft's metrics are blank for a moment even then.
    pub(crate) started_with_log: bool,
    /// The node's earlier registrations, as they were when this process started.
    pub(crate) registrations: Registrations,
    pub(crate) peers: Peers,
    pub(crate) raft_clients: Arc<RaftClients>,
    pub(crate) recoveries: Arc<Recoveries>,
    /// The images of this node's own Raft log.
    pub(crate) images: watch::Receiver<Image>,
    /// The images that the rest of the node goes by, which may be borrowed ones (rule 18).
    pub(crate) latest_image: watch::Sender<Image>,
    pub(crate) history: watch::Receiver<History>,
    pub(crate) decision_log: DecisionLog,
    pub(crate) liveness: Mutex<Liveness>,
    pub(crate) health: Health,
    pub(crate) links: Mutex<Links>,
    pub(crate) election_timer: Mutex<ElectionTimer>,
    pub(crate) sync_times: Arc<Mutex<SyncTimes>>,
    pub(crate) clock: Arc<Clock>,
    /// This lock is held from a decision to its commit, so that each is made against the one before.
    pub(crate) deciding: tokio::sync::Mutex<()>,
    /// Nodes' operations line up here first, so that a fencing waits for one of them at most.
    pub(crate) requests: tokio::sync::Mutex<()>,
    /// The Raft leader by hearsay, for a node that the Raft group does not include yet.
    pub(crate) rumoured_leader: Mutex<Option<(NodeKey, Address)>>,
    pub(crate) last_leader_search: tokio::sync::Mutex<LeaderSearch>,
    pub(crate) epoch: OnceLock<BrokerEpoch>,
    pub(crate) stopping: AtomicBool,
    /// This node has led for too long to expect the voters that have not registered.
    pub(crate) gave_up_on_voters: AtomicBool,
    pub(crate) exit_reason: watch::Sender<Option<ExitReason>>,
}

/// The outcome of asking the voters who leads.
#[derive(Default)]
pub(crate) struct LeaderSearch {
    pub(crate) found: Option<(NodeKey, Address)>,
    pub(crate) ended_at: Option<Instant>,
}

impl Controller {
    pub fn node_id(&self) -> NodeId {
        self.0.config.node.id
    }

    /// This node, as it registers itself.
    pub fn own_node(&self) -> &Node {
        &self.0.config.node
    }

    /// The id is `None` until [`Self::find_cluster`] has found one.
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

    pub fn peers(&self) -> &Peers {
        &self.0.peers
    }

    pub fn clock(&self) -> &Arc<Clock> {
        &self.0.clock
    }

    /// The latest image that this node knows of. It is stale until [`Self::register`] has returned.
    pub fn image(&self) -> Image {
        self.0.latest_image()
    }

    pub fn images(&self) -> watch::Receiver<Image> {
        self.0.latest_image.subscribe()
    }

    /// Waits for the entries that this node has stored, and others may have applied, until they are `max_wait` old.
    pub async fn apply_stored(&self, max_wait: Duration) {
        let Some((index, stored_at)) = *self.0.newest_entry.lock() else { return };
        if let Some(left) = max_wait.checked_sub(time::since(stored_at)) {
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
    pub(crate) fn key(&self) -> NodeKey {
        self.peers.own_key()
    }

    /// The image that this node's own Raft log gives, which is what decisions go by.
    pub(crate) fn logged_image(&self) -> Image {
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

    /// The voters and, until the Raft group includes this node, the leader that it has heard of.
    pub(crate) fn heartbeat_targets(&self) -> BTreeMap<NodeKey, Address> {
        let mut targets = self.voters();
        targets.extend(self.rumoured_leader.lock().clone());
        targets
    }

    /// The slowest of the voters, and of this node's own syncs.
    pub(crate) fn latency(&self) -> Latency {
        let own = Latency { sync: self.sync_times.lock().usual(), ..Latency::default() };
        self.links.lock().slowest(time::now()).slowest(own)
    }

    /// Whether a founder is still expected to register. Founders vote before they do. The offsets topic shows that an earlier Raft leader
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

    /// Has the node stop. Only the first reason counts.
    pub(crate) fn exit(&self, exit_reason: ExitReason) {
        self.exit_reason.send_if_modified(|first| first.is_none() && first.replace(exit_reason).is_none());
    }
}
