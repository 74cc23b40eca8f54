//! Moving replicas between brokers.

use std::fs;
use std::time::{Duration, Instant};

use raftsman_tests::requests::{BROKER, TOPIC, batch};
use raftsman_tests::{Cluster, Load, until_eq};

use crate::configs::alter;
use crate::journal::write_to_each;
use crate::{assert_contains, running, with_one_voter};

const BATCH_BYTES: usize = 100_000;
const BATCHES: usize = 20;
/// Fetches are small, so that a throttled move goes in small steps.
const SMALL_FETCHES: &str = "replica.fetch.max.bytes=1000";

/// Writes a file that puts a topic's first partition on `replicas`, and returns the flag that names it.
pub(crate) fn assignment_file(cluster: &Cluster, topic: &str, replicas: &[i32]) -> &'static str {
    let partition = format!(r#"{{"topic":"{topic}","partition":0,"replicas":{replicas:?}}}"#);
    fs::write(cluster.path("moves.json"), format!(r#"{{"version":1,"partitions":[{partition}]}}"#)).unwrap();
    "--reassignment-json-file moves.json"
}

fn fill(cluster: &Cluster) {
    let mut client = cluster.leader("t").client();
    (0..BATCHES).for_each(|_| _ = client.append("t", batch([0; BATCH_BYTES])));
}

/// Node 3 is being added to `t` at a byte a second, so it gets no further while the ISR takes megabytes.
fn assert_only_the_new_replica_is_held_back(cluster: &Cluster) {
    until_eq(|| cluster[3].replica("t-0").headers().is_empty(), false);
    fill(cluster);
    assert_eq!(cluster.partition("t").isr, [1, 2]);
    assert_eq!(cluster[2].replica("t-0").headers().len(), 2 * BATCHES);
    let left = cluster.admin().reassignments()[0].adding[0].bytes_left;
    assert!(left as usize > (2 * BATCHES - 3) * BATCH_BYTES, "only {left} bytes are left");
}

#[test]
fn kafkas_throttle_configs_hold_back_a_new_replica_and_never_one_in_sync() {
    for (side, broker) in [("leader", "1"), ("follower", "")] {
        let cluster = with_one_voter(3, &[SMALL_FETCHES]);
        cluster.create_topic("t", "1:2", &[]);
        fill(&cluster);
        alter(&cluster[3], TOPIC, "t", &[&format!("{side}.replication.throttled.replicas=0:1,0:2,0:3")]);
        alter(&cluster[3], BROKER, broker, &[&format!("{side}.replication.throttled.rate=1")]);
        cluster.run(&format!("reassign execute {}", assignment_file(&cluster, "t", &[1, 2, 3])));
        assert_only_the_new_replica_is_held_back(&cluster);

        alter(&cluster[3], BROKER, broker, &[&format!("{side}.replication.throttled.rate")]);
        until_eq(|| cluster.partition("t").isr, [1, 2, 3]);
    }
}

#[test]
fn a_throttled_move_can_be_cancelled_and_run_again_faster() {
    const RATE: usize = 2_000_000;
    let cluster = with_one_voter(3, &[SMALL_FETCHES]);
    cluster.create_topic("t", "1:2", &[]);
    fill(&cluster);
    let file = assignment_file(&cluster, "t", &[3, 2]);
    cluster.run(&format!("reassign execute {file} --throttle 1"));
    assert_only_the_new_replica_is_held_back(&cluster);
    assert_contains(&cluster.try_run(&format!("reassign verify {file}")).unwrap_err(), "in progress");

    cluster.run("reassign cancel");
    assert_eq!(cluster.partition("t").replicas, [1, 2]);
    until_eq(|| cluster[3].replica("t-0").directory.exists(), false);

    let started = Instant::now();
    cluster.run(&format!("reassign execute {file} --throttle {RATE} --wait"));
    let at_the_rate = Duration::from_secs_f64((2 * BATCHES * BATCH_BYTES) as f64 / RATE as f64);
    assert!(started.elapsed() > at_the_rate.mul_f64(0.75), "the move took {:?}", started.elapsed());
    cluster.run(&format!("reassign verify {file}"));
    until_eq(|| cluster[1].replica("t-0").directory.exists(), false);
    assert!(cluster[3].replica("t-0").bytes() == cluster[2].replica("t-0").bytes());
}

#[test]
fn three_nodes_grow_to_five_and_two_of_the_first_leave_under_load() {
    let mut cluster = running(3, &[]);
    cluster.create_topic("t", &["1:2:3", "2:3:1", "3:1:2"].repeat(2).join(","), &["min.insync.replicas=2"]);
    let load = Load::start(&cluster, "t", 2);
    let nodes = |cluster: &Cluster| cluster.admin().cluster().unwrap().nodes;

    cluster.add(4);
    cluster.add(5);
    cluster.start();
    cluster.run("cluster rebalance");
    let is_even = |counts: Vec<i32>| counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1;
    until_eq(|| is_even(nodes(&cluster).iter().map(|node| node.replica_count).collect()), true);
    until_eq(|| is_even(nodes(&cluster).iter().map(|node| node.leader_count).collect()), true);
    load.wait_for_progress();

    for id in [1, 2] {
        cluster.run(&format!("node decommission {id}"));
        cluster[id].wait_until_stopped();
        load.wait_for_progress();
    }
    cluster.wait_until_healthy();
    assert_contains(&cluster.try_run("node decommission 3").unwrap_err(), "replica");

    // The last of the first voters is not needed either, even by a node that was told of no others.
    cluster[3].kill();
    load.wait_for_progress();
    cluster[3].start();
    load.finish(&cluster);
}

#[test]
fn a_followers_throttle_holds_however_many_partitions_move() {
    const PARTITIONS: i32 = 60;
    let cluster = with_one_voter(2, &[]);
    cluster.create_topic("t", &["1"; PARTITIONS as usize].join(","), &[]);
    write_to_each(&cluster[1], PARTITIONS, "v");
    alter(&cluster[2], TOPIC, "t", &["follower.replication.throttled.replicas=*"]);
    alter(&cluster[2], BROKER, "", &["follower.replication.throttled.rate=1"]);
    let moves = (0..PARTITIONS).map(|index| format!(r#"{{"topic":"t","partition":{index},"replicas":[1,2]}}"#));
    let file = format!(r#"{{"version":1,"partitions":[{}]}}"#, Vec::from_iter(moves).join(","));
    fs::write(cluster.path("moves.json"), file).unwrap();
    cluster.run("reassign execute --reassignment-json-file moves.json");

    let has_records = |index: &i32| !cluster[2].replica(&format!("t-{index}")).headers().is_empty();
    let copied = || (0..PARTITIONS).filter(has_records).count();
    until_eq(|| copied() > 0, true);
    // A write to each partition takes longer than copying them all would.
    write_to_each(&cluster[1], PARTITIONS, "v");
    assert!(copied() <= 8, "{} partitions were copied", copied());
    alter(&cluster[2], BROKER, "", &["follower.replication.throttled.rate"]);
    until_eq(|| cluster.admin().reassignments().len(), 0);
}
