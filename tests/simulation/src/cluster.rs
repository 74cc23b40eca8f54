//! The nodes, each on a machine of its own, and what restarts them as a service manager would.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use raftsman_host::simulated::{DiskCopy, Machine};
use raftsman_ids::NodeId;
use raftsman_metadata::{Address, Level, Listener, Roles};
use raftsman_node::{Config, ListenerConfig, ListenerConfigs, Runtimes, Voters};
use raftsman_security::SecurityProtocol;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::info;

use crate::bucket::Bucket;
use crate::chance::{pause, percent};
use crate::plan::Plan;
use crate::trace::tally;

pub(crate) const KAFKA_PORT: u16 = 9092;
pub(crate) const ADMIN_PORT: u16 = 9644;
const PEER_PORT: u16 = 9192;
pub(crate) const DATA_DIR: &str = "/data";

pub(crate) struct Cluster {
    pub(crate) plan: Plan,
    /// The machine that the clients and the checks run on.
    pub(crate) clients: Machine,
    /// The only object store that the nodes can reach, whatever URL they are given.
    pub(crate) bucket: Arc<Bucket>,
    nodes: Mutex<Vec<Arc<Node>>>,
}

pub(crate) struct Node {
    pub(crate) id: i32,
    pub(crate) roles: Roles,
    pub(crate) machine: Machine,
    pub(crate) state: Mutex<NodeState>,
}

#[derive(Default)]
pub(crate) struct NodeState {
    /// How many faults keep the process from starting.
    holds: usize,
    /// Its SIGTERM.
    stop: CancellationToken,
    pub(crate) supports_next_level: bool,
    pub(crate) peer_port: u16,
    /// It is being decommissioned, or has been.
    pub(crate) is_leaving: bool,
    pub(crate) has_left: bool,
    /// Its disk has failed in this run of its process, which Raft cannot outlast.
    pub(crate) may_exit: bool,
    /// Its own files have rotted, so it may refuse to start until it is given a new disk.
    pub(crate) may_refuse: bool,
    /// Its disk has lost something other than by a power cut.
    pub(crate) has_lost_data: bool,
    /// A segment has rotted, which the node may have yet to find.
    pub(crate) has_rotted: bool,
    /// How often its disk has been replaced or damaged.
    pub(crate) disk_changes: u32,
    pub(crate) backup: Option<DiskCopy>,
}

/// Keeps a node down for as long as it lives.
pub(crate) struct Hold(Arc<Node>);

impl Cluster {
    pub(crate) fn start(plan: Plan) -> Arc<Self> {
        Self::start_with(plan, Arc::default())
    }

    pub(crate) fn start_with(plan: Plan, bucket: Arc<Bucket>) -> Arc<Self> {
        let clients = Machine::current().expect("the scenario is running");
        let cluster = Arc::new(Self { plan, clients, bucket, nodes: Mutex::default() });
        cluster.plan.founders.iter().for_each(|roles| cluster.add_node(*roles));
        cluster
    }

    pub(crate) fn add_node(self: &Arc<Self>, roles: Roles) {
        let id = self.nodes.lock().len() as i32 + 1;
        let (machine, supports_next_level) =
            (Machine::new(&self.address_of(id, PEER_PORT).host), self.plan.has_mixed_levels && percent(50));
        machine.with_disk(|disk| disk.sync_time = self.plan.sync_time);
        for other in self.nodes().iter().map(|node| node.machine) {
            self.set_delay(machine, other, self.plan.link_delay);
        }
        let state = NodeState { supports_next_level, peer_port: PEER_PORT, ..NodeState::default() };
        let node = Arc::new(Node { id, roles, machine, state: Mutex::new(state) });
        self.nodes.lock().push(node.clone());
        tokio::spawn(self.clone().supervise(node));
    }

    /// The nodes that have not left the cluster.
    pub(crate) fn nodes(&self) -> Vec<Arc<Node>> {
        self.nodes.lock().iter().filter(|node| !node.state.lock().has_left).cloned().collect()
    }

    /// Every node that there has been.
    pub(crate) fn nodes_ever(&self) -> Vec<Arc<Node>> {
        self.nodes.lock().clone()
    }

    pub(crate) fn brokers(&self) -> Vec<Arc<Node>> {
        self.nodes().into_iter().filter(|node| node.roles.broker).collect()
    }

    pub(crate) fn voter_count(&self) -> usize {
        self.nodes().iter().filter(|node| node.roles.controller).count()
    }

    pub(crate) fn node(&self, id: i32) -> Arc<Node> {
        self.nodes.lock()[id as usize - 1].clone()
    }

    pub(crate) fn address_of(&self, id: i32, port: u16) -> Address {
        Address { host: format!("{}{id}", self.plan.host_prefix), port }
    }

    pub(crate) fn set_delay(&self, one: Machine, other: Machine, delay: Duration) {
        one.with_link_to(other, |link| link.delay = delay);
        other.with_link_to(one, |link| link.delay = delay);
    }

    /// How many nodes may have lost what they had not synced.
    pub(crate) fn nodes_that_lost_caches(&self) -> usize {
        let has_lost =
            |node: &&Arc<Node>| node.state.lock().has_lost_data || node.machine.with_disk(|disk| disk.power_cuts()) > 0;
        self.nodes.lock().iter().filter(has_lost).count()
    }

    async fn supervise(self: Arc<Self>, node: Arc<Node>) {
        while !node.state.lock().has_left {
            if !node.machine.is_running() && node.state.lock().holds == 0 {
                self.launch(&node);
            }
            pause(50..=500).await;
        }
    }

    fn launch(&self, node: &Arc<Node>) {
        let (config, stop, node) = (self.config_of(node), CancellationToken::new(), node.clone());
        node.state.lock().stop = stop.clone();
        let store = self.bucket.seen_from(node.machine, self.plan.bucket_prefix());
        node.machine.start(async move |runtimes| {
            let control = runtimes.control;
            let stores = raftsman_node::Stores::only(store, control.clone());
            let runtimes = Runtimes { calls: control.clone(), admin: control.clone(), control, stores };
            let outcome = raftsman_node::run(&config, &runtimes, stop.cancelled()).await;
            if Machine::current().is_some() {
                node.judge_exit(outcome, stop.is_cancelled());
            }
        });
    }

    fn config_of(&self, node: &Node) -> Config {
        let at = |id, port| self.address_of(id, port);
        let listener = |name: &str, port| ListenerConfig {
            name: name.to_owned(),
            address: at(node.id, port),
            protocol: SecurityProtocol::Plaintext,
        };
        let voters = self
            .nodes()
            .into_iter()
            .filter(|other| other.roles.controller && other.id as usize <= self.plan.founders.len());
        let mut voters: BTreeMap<_, _> =
            voters.map(|voter| (NodeId(voter.id), at(voter.id, voter.state.lock().peer_port))).collect();
        // Once founders have left, an operator lists the controllers that there are.
        if voters.len() < self.plan.founders.iter().filter(|roles| roles.controller).count() {
            let controllers = self.nodes().into_iter().filter(|other| other.roles.controller);
            voters = controllers.map(|voter| (NodeId(voter.id), at(voter.id, voter.state.lock().peer_port))).collect();
        }
        let (state, mut settings) = (node.state.lock(), self.plan.settings.clone());
        if self.plan.has_mixed_levels {
            let level = if state.supports_next_level { Level::TEST } else { Level::FIRST };
            settings.insert("max.metadata.level".to_owned(), level.to_string());
        }
        let clients = Vec::from_iter(node.roles.broker.then(|| listener("PLAINTEXT", KAFKA_PORT)));
        let advertised = clients.iter().map(|one| Listener { name: one.name.clone(), address: one.address.clone() });
        Config {
            node: raftsman_metadata::Node {
                id: NodeId(node.id),
                roles: node.roles,
                rack: Some(rack_of(node.id)),
                listeners: advertised.collect(),
                peer_address: at(node.id, state.peer_port),
                admin_address: at(node.id, ADMIN_PORT),
                ..Default::default()
            },
            data_dir: DATA_DIR.into(),
            listeners: ListenerConfigs {
                clients,
                peer: listener("CONTROLLER", state.peer_port),
                admin: listener("ADMIN", ADMIN_PORT),
                admin_is_mapped: false,
            },
            voters: Voters::Named(voters),
            settings,
            origins: Default::default(),
            log_level: Default::default(),
        }
    }
}

/// Each node has a rack of its own, which leaves replicas free to be placed anywhere.
pub(crate) fn rack_of(node: i32) -> String {
    format!("zone{node}")
}

impl Node {
    pub(crate) fn hold(self: &Arc<Self>) -> Hold {
        self.state.lock().holds += 1;
        Hold(self.clone())
    }

    /// Asks the process to stop, and kills it if it takes longer than `patience`.
    pub(crate) async fn stop(&self, patience: Duration) {
        self.state.lock().stop.cancel();
        let ended = async {
            while self.machine.is_running() {
                sleep(Duration::from_millis(50)).await;
            }
        };
        if tokio::time::timeout(patience, ended).await.is_err() {
            self.machine.kill();
        }
    }

    /// Gives a node that is down another disk.
    pub(crate) fn replace_disk(&self, copy: DiskCopy) {
        let mut state = self.state.lock();
        (state.has_lost_data, state.disk_changes) = (true, state.disk_changes + 1);
        self.machine.with_disk(|disk| disk.restore(copy));
    }

    /// A node may end by itself only for a cause that an operator must deal with. This then does as the message says.
    fn judge_exit(&self, outcome: anyhow::Result<()>, was_asked_to: bool) {
        let mut state = self.state.lock();
        let Err(error) = outcome else {
            assert!(was_asked_to || state.is_leaving, "node {} has ended for no reason", self.id);
            state.has_left |= !was_asked_to;
            return;
        };
        let error = format!("{error:#}");
        info!("the node exits: {error}");
        tally("exits for a stated cause");
        // A full disk may keep a stop from being clean, and a blank node from joining.
        let identity = self.machine.with_disk(|disk| disk.read(&Path::new(DATA_DIR).join("meta.properties")));
        let has_joined = String::from_utf8_lossy(&identity.unwrap_or_default()).contains("cluster.id");
        let lacks_room = error.contains("No space left") && (was_asked_to || !has_joined);
        if state.is_leaving && error.contains("decommissioned") {
            state.has_left = true;
        } else if !state.supports_next_level && error.contains(&format!("level {}", Level::TEST)) {
            state.supports_next_level = true;
        } else if state.may_refuse && error.contains("start the node with an empty one") {
            drop(state);
            self.machine.kill();
            self.replace_disk(DiskCopy::default());
        } else {
            assert!(
                state.may_exit || lacks_room || error.contains("start it again, and it will rejoin"),
                "node {} exits: {error}",
                self.id
            );
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.state.lock().holds -= 1;
    }
}
