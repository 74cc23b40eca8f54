//! Nodes of either product, on loopback. Only the Kafka protocol is spoken to them, so both are treated alike.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, ensure};
use kafka_protocol::messages::describe_quorum_request::TopicData;
use kafka_protocol::messages::{DescribeQuorumRequest, MetadataRequest};
use kafka_protocol::protocol::Request;
use raftsman_tests::requests::text;
use raftsman_tests::{Admin, Client, Credentials, Ports, Process, Reaper, until_within};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::product::{self, Product};
use crate::usage;

pub(crate) const NODES: [i32; 3] = [1, 2, 3];
/// Kafka needs minutes for some things, with thousands of partitions on two cores.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(300);
pub(crate) const METADATA_VERSION: i16 = 9;
/// The pause in waits that are not being timed.
const POLL_PAUSE: Duration = Duration::from_millis(100);
/// How much of each node's log a failure prints.
const LAST_LINES: usize = 20;

/// A benchmark's cluster. On drop its nodes are killed, and their files removed.
pub(crate) struct Cluster {
    pub(crate) product: Product,
    pub(crate) nodes: &'static [i32],
    pub(crate) credentials: Credentials,
    running: BTreeMap<i32, Process>,
    frozen: Option<i32>,
    reaper: Reaper,
    root: TempDir,
    ports: Ports,
}

/// What some work took, in seconds.
pub(crate) struct Cost {
    pub(crate) wall: f64,
    /// The CPU time of all nodes. It is at least one tick, below which the kernel does not count.
    pub(crate) cpu: f64,
}

impl Cluster {
    pub(crate) fn start(
        product: &Product,
        nodes: &'static [i32],
        parent: &Path,
        settings: &[&str],
        credentials: Credentials,
    ) -> Self {
        let (root, ports, reaper) = (TempDir::new_in(parent).unwrap(), Ports::claim(), Reaper::default());
        product.install(root.path(), nodes, &ports, settings, &reaper);
        let mut cluster = Self {
            product: product.clone(),
            nodes,
            credentials,
            running: BTreeMap::new(),
            frozen: None,
            reaper,
            root,
            ports,
        };
        nodes.iter().for_each(|node| cluster.launch(*node));
        cluster.wait_until_formed();
        cluster
    }

    pub(crate) fn launch(&mut self, node: i32) {
        let mut server = self.product.server(self.root.path(), &self.ports, node);
        self.running.insert(node, self.reaper.spawn(&mut server, &product::log(self.root.path(), node)));
    }

    pub(crate) fn wait_until_formed(&mut self) {
        let no_topics = MetadataRequest::default().with_topics(Some(Vec::new()));
        until("the nodes list each other", || {
            self.assert_alive();
            self.nodes.iter().try_for_each(|&node| {
                let listed = self.call(node, METADATA_VERSION, &no_topics)?.brokers.len();
                ensure!(listed == self.nodes.len(), "node {node} lists {listed}");
                Ok(())
            })
        });
    }

    /// Kills these nodes as `kill -9` does, all at the same moment.
    pub(crate) fn kill(&mut self, nodes: &[i32]) {
        nodes.iter().for_each(|node| self.running[node].signal(Signal::KILL));
        self.running.retain(|node, _| !nodes.contains(node));
    }

    pub(crate) fn terminate(&mut self, node: i32) {
        self.running[&node].signal(Signal::TERM);
        self.running.remove(&node).unwrap().wait();
    }

    pub(crate) fn freeze(&mut self, node: i32) {
        self.running[&node].signal(Signal::STOP);
        self.frozen = Some(node);
    }

    /// Undoes a kill, a SIGTERM or a freeze.
    pub(crate) fn revive(&mut self, node: i32) {
        match self.frozen.take() {
            Some(frozen) => self.running[&frozen].signal(Signal::CONT),
            None => self.launch(node),
        }
        self.wait_until_formed();
    }

    pub(crate) fn assert_alive(&mut self) {
        self.running.iter_mut().for_each(|(node, process)| assert_eq!(process.status(), None, "node {node} ended"));
    }

    pub(crate) fn serving(&self) -> impl Iterator<Item = i32> {
        self.running.keys().copied().filter(|node| Some(*node) != self.frozen)
    }

    pub(crate) fn address(&self, node: i32) -> SocketAddr {
        self.ports.kafka(node)
    }

    /// Makes a call on a connection of its own.
    pub(crate) fn call<R: Request>(&self, node: i32, version: i16, request: &R) -> anyhow::Result<R::Response> {
        let reply = Client::try_connect_as(self.address(node), &self.credentials)
            .and_then(|mut client| client.try_call_at(version, request));
        reply.with_context(|| format!("node {node} does not answer"))
    }

    pub(crate) fn call_any<R: Request>(&self, version: i16, request: &R) -> anyhow::Result<R::Response> {
        self.call(self.serving().next().expect("no node is up"), version, request)
    }

    pub(crate) fn raft_leader(&self) -> i32 {
        let log = TopicData::default().with_topic_name(text("__cluster_metadata"));
        let request = DescribeQuorumRequest::default().with_topics(vec![log.with_partitions(vec![Default::default()])]);
        until("the Raft leader is known", || {
            let reply = self.call_any(0, &request)?;
            let leader = reply.topics.first().and_then(|log| log.partitions.first()).map(|log| log.leader_id.0);
            leader.filter(|leader| self.nodes.contains(leader)).context("there is none")
        })
    }

    /// A node's admin API, which only Raftsman has.
    pub(crate) fn admin(&self, node: i32) -> Admin {
        Admin::at_as(self.ports.admin(node), &self.credentials)
    }

    pub(crate) fn admin_address(&self, node: i32) -> SocketAddr {
        self.ports.admin(node)
    }

    pub(crate) fn data_directory(&self, node: i32) -> PathBuf {
        product::data_directory(self.root.path(), node)
    }

    /// Starts a client that ends with the cluster, if not before.
    pub(crate) fn spawn(&self, command: &mut std::process::Command) -> Process {
        self.reaper.spawn(command, &self.root.path().join("client.out"))
    }

    pub(crate) fn cost_of<T>(&self, work: impl FnOnce() -> T) -> (T, Cost) {
        let cpu = || self.pids().map(|pid| usage::cpu(&pid)).sum::<Duration>();
        let (before, start) = (cpu(), Instant::now());
        let outcome = work();
        (outcome, Cost { wall: start.elapsed().as_secs_f64(), cpu: (cpu() - before).max(usage::TICK).as_secs_f64() })
    }

    /// The resident memory of the largest node.
    pub(crate) fn memory_mb(&self) -> f64 {
        self.pids().map(|pid| usage::resident_bytes(&pid)).max().unwrap() as f64 / 1e6
    }

    /// The most resident memory that any node has had since it started.
    pub(crate) fn peak_memory_mb(&self) -> f64 {
        let peak = |pid| usage::peak_resident_bytes(&fs::read_to_string(format!("/proc/{pid}/status")).unwrap());
        self.pids().filter_map(peak).max().unwrap() as f64 / 1e6
    }

    pub(crate) fn bytes_read_from_disk(&self) -> u64 {
        self.pids().map(|pid| usage::bytes_read_from_disk(&pid)).sum()
    }

    fn pids(&self) -> impl Iterator<Item = String> {
        self.running.values().map(|process| process.pid().as_raw_nonzero().to_string())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for &node in self.nodes.iter().filter(|_| thread::panicking()) {
            let log = fs::read_to_string(product::log(self.root.path(), node)).unwrap_or_default();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("---- node {node}\n{}", lines[lines.len().saturating_sub(LAST_LINES)..].join("\n"));
        }
    }
}

#[track_caller]
pub(crate) fn until<T>(what: &str, attempt: impl FnMut() -> anyhow::Result<T>) -> T {
    until_within(TIMEOUT, POLL_PAUSE, what, attempt)
}
