//! End-to-end tests: the `raftsman` that this build made, under real clients. Each module is a subject.

mod bench;
mod bucket;
mod cleanup;
mod clocks;
mod command_line;
mod configs;
mod console;
mod consumer_groups;
mod control_plane;
mod disks;
mod drop_in;
mod durability;
mod failed_replicas;
mod failover;
mod fetching;
mod full_disks;
mod greedy_clients;
mod group_configs;
mod groups;
mod hangup;
mod java_tools;
mod journal;
mod limits;
mod log_settings;
mod lost_state;
mod manifests;
mod manual;
mod many_topics;
mod membership;
mod metadata_log;
mod mirrors;
mod monitoring;
mod moves;
mod produce;
mod recover;
mod replication;
mod search;
mod security;
mod shares;
mod sick_nodes;
mod small_disk;
mod stopping;
mod stored_formats;
mod strace;
mod strays;
mod tenants;
mod transactions;
mod upgrades;
mod versions;
mod watching;

use raftsman_tests::requests::batch;
use raftsman_tests::{Cluster, read_all};

const SETTINGS: &[&str] = &[
    // A busy machine can stall a node for seconds. That, or a timer, must not move a leader under a test's feet.
    "broker.session.timeout.ms=10000",
    "replica.lag.time.max.ms=30000",
    "auto.leader.rebalance.enable=false",
    // Nor may it fail a commit, or a step of a transaction.
    "offsets.commit.timeout.ms=60000",
    "offsets.topic.num.partitions=3",
    "transaction.state.log.num.partitions=3",
    "log.retention.check.interval.ms=100",
    "log.cleaner.backoff.ms=100",
    "log.segment.delete.delay.ms=0",
];

/// Nodes 1 to `voters`, with both roles, not yet started.
fn planned(voters: i32, settings: &[&str]) -> Cluster {
    Cluster::new(env!("CARGO_BIN_EXE_raftsman").as_ref(), voters, &[SETTINGS, settings].concat())
}

fn running(voters: i32, settings: &[&str]) -> Cluster {
    let mut cluster = planned(voters, settings);
    cluster.start();
    cluster
}

/// A running cluster whose only voter is node 1, so that there is a quorum and no election whatever is done to the
/// other brokers. A frozen broker is not fenced.
fn with_one_voter(nodes: i32, settings: &[&str]) -> Cluster {
    let mut cluster = planned(1, &[&["broker.session.timeout.ms=60000"], settings].concat());
    (2..=nodes).for_each(|id| _ = cluster.add_broker(id));
    cluster.start();
    cluster
}

/// Writes a record for each letter of `letters`.
#[track_caller]
fn write(cluster: &Cluster, topic: &str, letters: &str) {
    let mut client = cluster.leader(topic).client();
    letters.chars().for_each(|letter| _ = client.append(topic, batch(letter.to_string())));
}

/// What a consumer reads from a topic's first partition, once that has a leader.
#[track_caller]
fn values(cluster: &Cluster, topic: &str) -> Vec<String> {
    cluster.leader(topic);
    read_all(cluster, topic, 0).into_iter().map(|entry| entry.value).collect()
}

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text}");
}
