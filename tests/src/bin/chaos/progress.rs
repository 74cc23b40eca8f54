//! Checks that writes go on while a fault lasts, wherever enough of the cluster is sound.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use anyhow::ensure;
use raftsman_tests::requests::{self, ALL, batch};
use raftsman_tests::{Client, Cluster, Node, until_within};

use crate::faults::Fault;
use crate::{VOTERS, replicas};

/// How long after a fault every partition must have taken a write. The slowest to be overcome is a hung disk, which takes
/// 7 s, and an election more if it is the Raft leader's.
const LIMIT: Duration = Duration::from_secs(15);
const MIN_ISR: usize = 2;
const WRITE_TIMEOUT_MS: i32 = 1000;
const PAUSE: Duration = Duration::from_millis(100);

/// Creates a topic of one partition for each node to lead.
pub(crate) fn create_topics(cluster: &Cluster, nodes: i32) {
    for index in 0..nodes {
        let replicas = replicas(index, nodes).map(|id| id.to_string()).join(":");
        cluster.create_topic(&name(index), &replicas, &[&format!("min.insync.replicas={MIN_ISR}")]);
    }
}

/// Waits until each partition that `faults` leave enough replicas has taken a write with `acks=all`, if they leave a
/// quorum. Returns how long that took, unless nothing is promised.
pub(crate) fn check(cluster: &Cluster, faults: &[Fault], nodes: i32) -> Option<Duration> {
    let began = Instant::now();
    let victims = |fault: &Fault| fault.victims(nodes);
    let mut unsound: BTreeSet<i32> = faults.iter().flat_map(victims).collect();
    // One cut link leaves a sound cluster without either of its ends.
    if let [Fault::Separate(..) | Fault::BlockCalls(..)] = faults {
        unsound.pop_first();
    }
    let sound = |ids: &[i32]| ids.iter().filter(|id| !unsound.contains(id)).count();
    let has_quorum = 2 * sound(&Vec::from_iter(1..=VOTERS)) > VOTERS as usize;
    let mut left: Vec<i32> = (0..nodes).filter(|index| sound(&replicas(*index, nodes)) >= MIN_ISR).collect();
    if !has_quorum || left.is_empty() {
        return None;
    }
    let silent: BTreeSet<i32> =
        faults.iter().filter(|fault| fault.leaves_clients_waiting()).flat_map(victims).collect();
    let asked: Vec<&Node> = cluster.live().filter(|node| !silent.contains(&node.id)).collect();
    until_within(LIMIT, PAUSE, &format!("writes are taken during {faults:?}"), || {
        left.retain(|index| !asked.iter().any(|node| takes_write(node, &name(*index)).unwrap_or(false)));
        ensure!(left.is_empty(), "none is for {:?}", Vec::from_iter(left.iter().copied().map(name)));
        Ok(Some(began.elapsed()))
    })
}

fn takes_write(node: &Node, topic: &str) -> io::Result<bool> {
    let request = requests::produce(topic, batch("v"), ALL).with_timeout_ms(WRITE_TIMEOUT_MS);
    let response = Client::try_connect(node.kafka_address())?.try_call_at(9, &request)?;
    Ok(response.responses[0].partition_responses[0].error_code == 0)
}

fn name(index: i32) -> String {
    format!("progress-{index}")
}
