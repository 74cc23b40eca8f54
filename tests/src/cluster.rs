//! Nodes in a temporary directory.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::{Index, IndexMut};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::thread;

use anyhow::{Context, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{DescribeTransactionsRequest, FindCoordinatorRequest};
use raftsman_rpc::admin::Partition;
use raftsman_security::SecurityProtocol;
use raftsman_security::sasl::Mechanism;
use rdkafka::ClientConfig;
use tempfile::{NamedTempFile, TempDir};

use crate::ports::Addresses;
use crate::requests::{self, LATEST, text};
use crate::{Admin, Credentials, Node, Ports, Process, Reaper, TestCa, until};

/// How much of each node's log a failure prints.
const LAST_LINES: usize = 60;

/// A test's cluster. On drop it kills its nodes, and fails the test if one of them panicked or died unasked. After a
/// failure it prints their logs and keeps their files.
pub struct Cluster {
    nodes: BTreeMap<i32, Node>,
    voters: i32,
    settings: Vec<String>,
    credentials: Credentials,
    binary: PathBuf,
    reaper: Rc<Reaper>,
    directory: TempDir,
    ports: Ports,
    host: fn(i32) -> Ipv4Addr,
}

impl Cluster {
    pub const ADMIN_PASSWORD: &str = "first-secret";

    /// Nodes 1 to `voters`, on loopback and not yet started. Of two settings with one key, the later holds.
    pub fn new(binary: &Path, voters: i32, settings: &[&str]) -> Self {
        Self::on_hosts(binary, voters, settings, |_| Ipv4Addr::LOCALHOST)
    }

    pub fn on_hosts(binary: &Path, voters: i32, settings: &[&str], host: fn(i32) -> Ipv4Addr) -> Self {
        let mut cluster = Self {
            nodes: BTreeMap::new(),
            voters,
            settings: settings.iter().map(|setting| setting.to_string()).collect(),
            credentials: Credentials::default(),
            binary: binary.to_owned(),
            reaper: Rc::default(),
            directory: TempDir::with_prefix("raftsman-").unwrap(),
            ports: Ports::claim(),
            host,
        };
        (1..=voters).for_each(|id| _ = cluster.add(id));
        cluster
    }

    /// Secures a cluster that has yet to start: clients and the admin port get `protocol`, nodes get mutual TLS, and
    /// ACLs are on. The cluster's own clients are superusers, by a login if the protocol has one and otherwise by a
    /// certificate.
    pub fn secure(&mut self, protocol: SecurityProtocol) -> TestCa {
        let ca = TestCa::create(self.path("certificates"));
        let hosts =
            Vec::from_iter(self.nodes.keys().map(|id| (self.host)(*id).to_string()).chain(["localhost".into()]));
        let settings = [
            format!("listener.security.protocol.map=PLAINTEXT:{protocol},CONTROLLER:SSL"),
            format!("ssl.keystore.location={}", ca.issue("node", &hosts).display()),
            format!("ssl.truststore.location={}", ca.own_certificate().display()),
            "ssl.client.auth=requested".into(),
            format!("sasl.bootstrap.password={}", Self::ADMIN_PASSWORD),
            "authorizer.class.name=StandardAuthorizer".into(),
            "super.users=User:CN=operator".into(),
        ];
        let credentials =
            Credentials { authorities: protocol.has_tls().then(|| ca.own_certificate()), ..Credentials::default() };
        self.credentials = match protocol.has_sasl() {
            true => credentials.with_login(Mechanism::Plain, "admin", Self::ADMIN_PASSWORD),
            false => credentials.with_certificate(ca.issue("operator", &[])),
        };
        // These settings go first, so that a test's own override them.
        for node in self.nodes.values_mut() {
            node.flags.splice(..0, settings.iter().flat_map(|setting| ["--set".into(), setting.clone()]));
            node.credentials = self.credentials.clone();
        }
        self.settings.splice(..0, settings);
        ca
    }

    /// A superuser's credentials, if the cluster is secured.
    pub fn credentials(&self) -> Credentials {
        self.credentials.clone()
    }

    /// Adds a node that is not yet started.
    pub fn add(&mut self, id: i32) -> &mut Node {
        let directory = self.path(&format!("node{id}"));
        let mut node = Node::new(id, directory, self.addresses(id), self.binary.clone(), self.reaper.clone());
        let voters: Vec<_> = (1..=self.voters).map(|id| format!("{id}@{}", self.addresses(id).peer)).collect();
        node.credentials = self.credentials.clone();
        node.flag("--voters", voters.join(","));
        self.settings.iter().for_each(|setting| _ = node.flag("--set", setting));
        self.nodes.entry(id).insert_entry(node).into_mut()
    }

    pub fn add_broker(&mut self, id: i32) -> &mut Node {
        self.add(id).flag("--roles", "broker")
    }

    fn addresses(&self, id: i32) -> Addresses {
        self.ports.of(id, (self.host)(id))
    }

    pub fn ports(&self) -> &Ports {
        &self.ports
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Starts every node that is not running, and returns once the cluster is healthy.
    #[track_caller]
    pub fn start(&mut self) {
        self.nodes.values_mut().filter(|node| !node.is_running()).for_each(Node::spawn);
        self.nodes.values_mut().for_each(Node::wait_until_ready);
        self.wait_until_healthy();
    }

    /// Waits until every live node knows all the others, and finds the cluster healthy.
    #[track_caller]
    pub fn wait_until_healthy(&self) {
        // The nodes are asked one at a time: on a starved machine, a node's probes of the others time out now and then.
        for node in self.live() {
            let admin = node.admin();
            until(&format!("node {} finds the cluster healthy", node.id), || {
                let known = admin.cluster()?.nodes.len();
                ensure!(known == self.live().count(), "it knows {known} nodes");
                let problems = admin.problems()?;
                ensure!(problems.is_empty(), "it says {problems:?}");
                Ok(())
            });
        }
    }

    pub fn live(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().filter(|node| node.is_live())
    }

    fn brokers(&self) -> impl Iterator<Item = &Node> {
        self.live().filter(|node| node.is_broker())
    }

    pub fn admin(&self) -> Admin {
        self.live().next().expect("no node is up").admin()
    }

    /// Creates a topic as [`Admin::create_topic`] does, and returns once its partitions serve.
    #[track_caller]
    pub fn create_topic(&self, name: &str, replicas: &str, configs: &[&str]) {
        self.admin().create_topic(name, replicas, configs);
        self.leader(name);
        self.wait_until_replicated(name);
    }

    /// The leader of a topic's first partition, once every live broker names it and it serves.
    #[track_caller]
    pub fn leader(&self, topic: &str) -> &Node {
        until(&format!("{topic} has a leader"), || {
            let named: Vec<i32> = self.brokers().map(|node| node.client().leader(topic)).collect();
            let leader = self.agreed(&named)?;
            let error = leader.client().list_offset(topic, LATEST).error_code;
            ensure!(error == 0, "node {} answers with error {error}", leader.id);
            Ok(leader)
        })
    }

    /// A group's coordinator, once every live broker names it and it has loaded its groups.
    #[track_caller]
    pub fn coordinator(&self, group: &str) -> &Node {
        until(&format!("{group} has a coordinator"), || {
            let request = FindCoordinatorRequest::default().with_key(text(group));
            let named: Vec<i32> = self.brokers().map(|node| node.client().call_at(3, &request).node_id.0).collect();
            let coordinator = self.agreed(&named)?;
            let error = coordinator.client().call_at(7, &requests::offset_fetch(group)).error_code;
            ensure!(error == 0, "node {} answers with error {error}", coordinator.id);
            Ok(coordinator)
        })
    }

    /// A transactional id's coordinator, once every live broker names it and it has loaded its state.
    #[track_caller]
    pub fn transaction_coordinator(&self, id: &str) -> &Node {
        until(&format!("{id} has a coordinator"), || {
            let request = FindCoordinatorRequest::default().with_key(text(id)).with_key_type(1);
            let named: Vec<i32> = self.brokers().map(|node| node.client().call_at(3, &request).node_id.0).collect();
            let (coordinator, request) = (self.agreed(&named)?, DescribeTransactionsRequest::default());
            let described = coordinator.client().call(&request.with_transactional_ids(vec![text(id)]));
            let error = ResponseError::try_from_code(described.transaction_states[0].error_code);
            ensure!(!error.is_some_and(|error| error.is_retriable()), "node {} answers {error:?}", coordinator.id);
            Ok(coordinator)
        })
    }

    #[track_caller]
    pub fn raft_leader(&self) -> &Node {
        until("there is a Raft leader", || {
            let named = self.live().map(|node| Ok(node.admin().cluster()?.raft_leader));
            self.agreed(&named.collect::<anyhow::Result<Vec<_>>>()?)
        })
    }

    fn agreed(&self, named: &[i32]) -> anyhow::Result<&Node> {
        self.live().find(|node| named.iter().all(|id| *id == node.id)).with_context(|| format!("they name {named:?}"))
    }

    /// A topic's first partition, with its ISR sorted.
    #[track_caller]
    pub fn partition(&self, topic: &str) -> Partition {
        let mut partition = until("a topic is described", || self.admin().partitions(topic)).remove(0);
        partition.isr.sort_unstable();
        partition
    }

    /// Waits until each replica of a topic is in sync, and has committed all that any holds.
    #[track_caller]
    pub fn wait_until_replicated(&self, topic: &str) -> Vec<Partition> {
        until(&format!("the replicas of {topic} have caught up"), || {
            let partitions = self.admin().partitions(topic)?;
            for one in &partitions {
                let goal = (true, one.leader_epoch, one.high_watermark);
                let caught_up =
                    one.replica_states.iter().filter(|at| (at.reachable, at.leader_epoch, at.log_end_offset) == goal);
                ensure!(caught_up.count() == one.replicas.len() && one.isr.len() == one.replicas.len(), "{one:?}");
            }
            Ok(partitions)
        })
    }

    /// The options for a librdkafka client of this cluster.
    pub fn client_config(&self) -> ClientConfig {
        self.credentials.configure(client_config(&commas(self.brokers().map(Node::kafka_address))))
    }

    /// Runs a command that must succeed, and returns both of its streams.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        self.try_run(line).unwrap_or_else(|output| panic!("raftsman {line} failed: {output}"))
    }

    #[track_caller]
    pub fn try_run(&self, line: &str) -> Result<String, String> {
        self.try_run_as(&self.credentials, line)
    }

    #[track_caller]
    pub fn try_run_as(&self, credentials: &Credentials, line: &str) -> Result<String, String> {
        let mut process = self.spawn_as(credentials, line);
        if process.wait().success() { Ok(process.output()) } else { Err(process.output()) }
    }

    /// Starts `raftsman` in the cluster's directory, pointed at its live nodes.
    pub fn spawn(&self, line: &str) -> Process {
        self.spawn_as(&self.credentials, line)
    }

    pub fn spawn_as(&self, credentials: &Credentials, line: &str) -> Process {
        let admin = format!("RAFTSMAN_ADMIN={}", commas(self.live().map(|node| node.addresses.admin)));
        let bootstrap = format!("RAFTSMAN_BOOTSTRAP_SERVER={}", commas(self.brokers().map(Node::kafka_address)));
        let mut command = Command::new("env");
        command.args([admin, bootstrap].iter().filter(|variable| !variable.ends_with('=')));
        command.args(credentials.variables().into_iter().map(|(name, value)| format!("{name}={value}")));
        self.spawn_program(command.arg(&self.binary).args(line.split(' ')))
    }

    /// Starts any program in the cluster's directory.
    pub fn spawn_program(&self, command: &mut Command) -> Process {
        let (_, log) = NamedTempFile::with_prefix_in("command-", &self.directory).unwrap().keep().unwrap();
        self.reaper.spawn(command.current_dir(&self.directory), &log)
    }
}

/// The options for a librdkafka client of these brokers.
pub fn client_config(servers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", servers);
    // By default, librdkafka waits up to ten seconds before it tries a restarted node.
    config.set("reconnect.backoff.max.ms", "200");
    // It also waits five minutes to refresh its metadata, if a stale broker has named a dead leader.
    config.set("topic.metadata.refresh.interval.ms", "10000");
    config
}

fn commas(addresses: impl Iterator<Item = SocketAddr>) -> String {
    addresses.map(|address| address.to_string()).collect::<Vec<_>>().join(",")
}

impl Index<i32> for Cluster {
    type Output = Node;

    fn index(&self, id: i32) -> &Node {
        &self.nodes[&id]
    }
}

impl IndexMut<i32> for Cluster {
    fn index_mut(&mut self, id: i32) -> &mut Node {
        self.nodes.get_mut(&id).expect("there is no such node")
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let has_crashed = |node: &mut Node| node.death().is_some() || node.log().contains("panicked at");
        let crashed: Vec<i32> =
            self.nodes.iter_mut().filter_map(|(id, node)| has_crashed(node).then_some(*id)).collect();
        if thread::panicking() || !crashed.is_empty() {
            for node in self.nodes.values() {
                let log = node.log();
                let lines: Vec<&str> = log.lines().collect();
                eprintln!(
                    "---- {}\n{}",
                    node.log.display(),
                    lines[lines.len().saturating_sub(LAST_LINES)..].join("\n")
                );
            }
            self.directory.disable_cleanup(true);
        }
        assert!(thread::panicking() || crashed.is_empty(), "nodes {crashed:?} crashed");
    }
}
