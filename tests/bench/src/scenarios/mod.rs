//! The scenarios, in the order that they run. Each is a function from a cluster to its figures.

mod bucket;
mod coordinators;
mod failover;
mod false_alarms;
mod greedy_clients;
mod nearest;
mod queue;
mod search;
mod size;
mod speed;
mod tenants;

use std::fmt;

use clap::ValueEnum;
use raftsman_tests::{Credentials, TestCa};

use crate::cluster::{Cluster, NODES};
use crate::contender::Contender;
use crate::plan::Plan;
use crate::product::Product;
use crate::report::Figure;

/// The one setting that is not stock: without it, each deleted topic would keep its disk space for a minute.
const PROMPT_DELETION: &str = "log.segment.delete.delay.ms=0";
/// A busy machine can stall a debug build for seconds, which must move no leader in a smoke run.
const PATIENT: [&str; 2] = ["broker.session.timeout.ms=30000", "replica.lag.time.max.ms=30000"];

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Scenario {
    /// Flat out with four shapes of request: rate, CPU and memory
    Throughput,
    /// One write in flight, and a steady 40 MB/s
    Latency,
    /// A real producer and consumer, compressed and not
    Librdkafka,
    /// Real clients that commit transactions, and that commit a group's offsets
    Coordinators,
    /// A share group of 16 workers on one partition
    Queue,
    /// Requests that hold a little for each of 600 partitions
    Wide,
    /// From a write to its read, at the leader and at a follower
    Nearest,
    /// One tenant flat out, with and without a quota, beside another that writes a record at a time
    Tenants,
    /// Finding one key among a million small records and among ten million, and what that costs a producer
    Search,
    /// Throughput and latency again, with TLS to clients and between nodes
    Tls,
    /// Throughput of a single node, with one serving thread and with two
    Threads,
    /// kill -9, a freeze and SIGTERM, of each node in turn
    Failover,
    /// An idle cluster, and a restart after all nodes are killed
    Footprint,
    /// A topic of --partitions
    Scale,
    /// Tiered topics in an S3 server, which must be on the PATH as `minio`: uploads, history, and a blank node
    Bucket,
    /// Pass or fail: one node serves --connections at once
    Connections,
    /// Pass or fail: ten minutes flat out, beside cold reads, transactions and repairs, move no leader and change no ISR
    FalseAlarms,
    /// Pass or fail: one node with 512 MB survives each kind of greedy client, and serves another meanwhile
    GreedyClients,
}

impl Scenario {
    /// Whether the scenario wants a warm cluster and leaves it unchanged, so that one cluster does for all such.
    pub(crate) fn shares_nodes(self) -> bool {
        matches!(
            self,
            Self::Throughput
                | Self::Latency
                | Self::Librdkafka
                | Self::Coordinators
                | Self::Queue
                | Self::Wide
                | Self::Nearest
        )
    }

    /// Whether the scenario runs on `contender`. Pass-or-fail ones compare nothing, and `tls` and `threads`
    /// compare Raftsman to itself.
    pub(crate) fn is_run_on(self, contender: Contender) -> bool {
        match contender {
            Contender::Raftsman => true,
            Contender::RaftsmanCaching => !matches!(self, Self::Bucket | Self::GreedyClients),
            Contender::Kafka => !matches!(
                self,
                Self::Search
                    | Self::Tls
                    | Self::Threads
                    | Self::Bucket
                    | Self::Connections
                    | Self::FalseAlarms
                    | Self::GreedyClients
            ),
            Contender::KafkaFlushing => self.shares_nodes(),
        }
    }

    /// Runs the scenario if it is one that starts nodes of its own.
    pub(crate) fn run_alone(self, contender: Contender, plan: &Plan) -> Option<Vec<Figure>> {
        match self {
            Self::Threads => Some(speed::threads(&self.settings(contender, plan), plan)),
            Self::Bucket => Some(bucket::run(&self.settings(contender, plan), plan)),
            Self::GreedyClients => Some(greedy_clients::run(plan)),
            _ => None,
        }
    }

    fn settings(self, contender: Contender, plan: &Plan) -> Vec<&'static str> {
        let patient = PATIENT.into_iter().filter(|_| plan.smoke && self != Self::Failover);
        [PROMPT_DELETION].into_iter().chain(contender.setting()).chain(patient).collect()
    }

    pub(crate) fn prepare(self, contender: Contender, product: &Product, plan: &Plan) -> Cluster {
        let mut settings = self.settings(contender, plan);
        let of_false_alarms = false_alarms::settings(plan);
        settings.extend(of_false_alarms.iter().map(String::as_str).filter(|_| self == Self::FalseAlarms));
        let (encryption, credentials) = if self == Self::Tls { encryption(plan) } else { Default::default() };
        settings.extend(encryption.iter().map(String::as_str));
        let cluster = Cluster::start(product, &NODES, &plan.directory, &settings, credentials);
        if self.shares_nodes() || self == Self::Tls {
            speed::warm_up(&cluster, plan);
        }
        cluster
    }

    pub(crate) fn run(self, cluster: &mut Cluster, plan: &Plan) -> Vec<Figure> {
        match self {
            Self::Throughput => speed::throughput(cluster, plan),
            Self::Latency => speed::latency(cluster, plan),
            Self::Librdkafka => speed::librdkafka(cluster, plan),
            Self::Coordinators => coordinators::run(cluster, plan),
            Self::Queue => queue::run(cluster, plan),
            Self::Wide => speed::wide(cluster, plan),
            Self::Nearest => nearest::run(cluster, plan),
            Self::Tenants => tenants::run(cluster, plan),
            Self::Search => search::run(cluster, plan),
            Self::Tls => speed::tls(cluster, plan),
            Self::Failover => failover::run(cluster, plan),
            Self::Footprint => size::footprint(cluster, plan),
            Self::Scale => size::scale(cluster, plan),
            Self::Connections => size::connections(cluster, plan),
            Self::FalseAlarms => false_alarms::run(cluster, plan),
            Self::Threads | Self::Bucket | Self::GreedyClients => unreachable!("it runs alone"),
        }
    }
}

/// The settings that give every listener TLS, and what a client needs then.
fn encryption(plan: &Plan) -> (Vec<String>, Credentials) {
    let ca = TestCa::create(plan.directory.join("certificates"));
    let settings = vec![
        "listener.security.protocol.map=PLAINTEXT:SSL,CONTROLLER:SSL".into(),
        format!("ssl.keystore.location={}", ca.issue("node", &["127.0.0.1".into()]).display()),
        format!("ssl.truststore.location={}", ca.own_certificate().display()),
    ];
    (settings, Credentials { authorities: Some(ca.own_certificate()), ..Credentials::default() })
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("none is skipped").get_name())
    }
}
