//! Disks that run out of bytes or of inodes.

use std::fs;

use kafka_protocol::ResponseError;
use raftsman_tests::requests::{self, ALL, batch, keyed};
use raftsman_tests::{Cluster, Node, entries, until, until_eq};

use crate::disks::wait_for_problem;
use crate::small_disk::SmallDisk;
use crate::{assert_contains, planned, values};

const DISK: &str = "size=64m,nr_inodes=2000";
/// A tenth of the disk's bytes and inodes.
const RESERVE: (u64, u64) = ((64 << 20) / 10, 200);

fn on_small_disk(settings: &[&str]) -> (Cluster, SmallDisk) {
    let mut cluster = planned(1, settings);
    let disk = SmallDisk::mount(&mut cluster[1], DISK);
    cluster.start();
    (cluster, disk)
}

fn wait_for_write(cluster: &Cluster, topic: &str) {
    until_eq(|| cluster.leader(topic).client().produce(topic, batch("v"), ALL).error_code, 0);
}

#[test]
#[ignore = "needs user namespaces, for `unshare -rm`"]
fn near_a_full_disk_writes_are_refused_and_all_else_goes_on() {
    let (cluster, _disk) = on_small_disk(&[]);
    cluster.create_topic("t", "1", &[]);

    let (mut client, large) = (cluster[1].client(), batch("v".repeat(1_000_000)));
    let refusal = (0..64).map(|_| client.produce("t", large.clone(), ALL)).find(|reply| reply.error_code != 0).unwrap();
    assert_eq!(refusal.error_code, ResponseError::KafkaStorageError.code());
    assert_contains(&refusal.error_message.unwrap(), "nearly full");
    wait_for_problem(&cluster, "node 1 has a nearly full disk");

    assert_eq!(entries(&client.fetch("t", 0).records.unwrap())[0].offset, 0);
    cluster.create_topic("raft-still-works", "1", &[]);
    let commit = cluster.coordinator("g").client().call(&requests::offset_commit("g", "t", 1));
    assert_eq!(commit.topics[0].partitions[0].error_code, 0);

    cluster.run("topic delete-records t --all");
    until_eq(|| client.produce("t", large.clone(), ALL).error_code, 0);
    cluster.wait_until_healthy();
}

#[test]
#[ignore = "needs user namespaces, for `unshare -rm`"]
fn a_topic_too_wide_for_the_inodes_stops_no_other_and_can_be_deleted() {
    let (mut cluster, disk) = on_small_disk(&[]);
    cluster.create_topic("t", "1", &[]);
    cluster.admin().create_topic("wide", &["1"; 1000].join(","), &[]);
    wait_for_problem(&cluster, "node 1 has a disk that is short of inodes, and creates no replicas");
    assert!(disk.free().1 > RESERVE.1);
    assert_eq!(cluster[1].client().append("t", batch("v")), 0);

    cluster[1].kill();
    cluster[1].start();
    cluster.run("topic delete wide");
    cluster.wait_until_healthy();
    cluster.create_topic("next", "1", &[]);
}

#[test]
#[ignore = "needs user namespaces, for `unshare -rm`"]
fn small_segments_leave_the_reserve_of_inodes() {
    let (cluster, disk) = on_small_disk(&[]);
    cluster.create_topic("t", "1", &["segment.bytes=100"]);
    let mut client = cluster[1].client();
    let refusal = (0..2000).map(|_| client.produce("t", batch("v"), ALL)).find(|reply| reply.error_code != 0).unwrap();
    assert_eq!(refusal.error_code, ResponseError::KafkaStorageError.code());
    wait_for_problem(&cluster, "short of inodes, and refuses writes");
    assert!(disk.free().1 >= RESERVE.1 / 2 - 5);

    cluster.run("topic delete-records t --all");
    wait_for_write(&cluster, "t");
}

#[test]
#[ignore = "needs user namespaces, for `unshare -rm`"]
fn preallocation_leaves_the_reserve() {
    let (cluster, disk) = on_small_disk(&[]);
    for topic in ["a", "b", "c", "d", "e", "f", "g", "h"] {
        cluster.create_topic(topic, "1", &["preallocate=true", "segment.bytes=10000000"]);
        assert_eq!(cluster[1].client().append(topic, batch("v")), 0);
    }
    assert!((RESERVE.0..4 * RESERVE.0).contains(&disk.free().0), "{:?}", disk.free());
}

#[test]
#[ignore = "needs user namespaces, for `unshare -rm`"]
fn compaction_leaves_the_reserve() {
    let (cluster, _disk) = on_small_disk(&[]);
    cluster.create_topic("t", "1", &["segment.bytes=30000000"]);
    let value = "v".repeat(1_000_000);
    (0..32).for_each(|number| _ = cluster[1].client().append("t", keyed(&(number % 28).to_string(), Some(&value))));
    cluster.run("topic alter t -c cleanup.policy=compact");
    wait_for_problem(&cluster, "impossible to clean: t-0 on node 1 (the disk is nearly full");
}

/// Fills the disks of a stopped cluster, and has it start, `make_room` in topic `large`, and take writes again.
fn restart_on_full_disks(nodes: i32, stop: fn(&mut Node), fill: fn(&SmallDisk), make_room: &str) {
    let mut cluster = planned(nodes, &[]);
    let disks = Vec::from_iter((1..=nodes).map(|id| SmallDisk::mount(&mut cluster[id], DISK)));
    cluster.start();
    let replicas = Vec::from_iter((1..=nodes).map(|id| id.to_string())).join(":");
    cluster.create_topic("t", &replicas, &[]);
    cluster.create_topic("large", &replicas, &["segment.bytes=60000"]);
    cluster.leader("t").client().append("t", batch("kept"));
    let mut client = cluster.leader("large").client();
    (0..400).for_each(|_| _ = client.append("large", batch("v".repeat(50_000))));

    (1..=nodes).for_each(|id| stop(&mut cluster[id]));
    disks.iter().for_each(fill);
    (1..=nodes).for_each(|id| cluster[id].spawn());
    (1..=nodes).for_each(|id| cluster[id].wait_until_ready());
    assert_eq!(values(&cluster, "t"), ["kept"]);
    cluster.run(make_room);
    wait_for_write(&cluster, "t");
}

#[test]
#[ignore = "needs user namespaces, for `unshare -rm`"]
fn a_killed_node_starts_with_no_bytes_free_and_applies_retention() {
    restart_on_full_disks(1, Node::kill, SmallDisk::fill_bytes, "topic alter large -c retention.bytes=1");
}

#[test]
#[ignore = "needs user namespaces, for `unshare -rm`"]
fn a_stopped_node_starts_with_no_inodes_free_and_deletes_a_topic() {
    restart_on_full_disks(1, Node::stop, SmallDisk::fill_inodes, "topic delete large");
}

#[test]
#[ignore = "needs user namespaces, for `unshare -rm`"]
fn three_killed_nodes_start_with_nothing_free_and_delete_a_topic() {
    let fill = |disk: &SmallDisk| {
        disk.fill_bytes();
        disk.fill_inodes();
    };
    restart_on_full_disks(3, Node::kill, fill, "topic delete large");
}

#[test]
#[ignore = "needs user namespaces, for `unshare -rm`"]
fn the_ballast_grows_with_the_raft_log_so_that_a_start_can_copy_it() {
    let mut cluster = planned(1, &[]);
    let disk = SmallDisk::mount(&mut cluster[1], "size=256m");
    cluster.start();
    // This stands in for a log that is larger than the least ballast.
    const LOG_BYTES: usize = 20 << 20;
    fs::write(disk.path.join("raft/log/padding"), vec![1; LOG_BYTES]).unwrap();
    cluster.create_topic("t", "1", &[]);
    until_eq(|| fs::metadata(disk.path.join("raft/ballast")).unwrap().len() > LOG_BYTES as u64 + (8 << 20), true);

    cluster[1].kill();
    disk.fill_bytes();
    cluster[1].start();
    cluster.run("topic delete t");
}

#[test]
#[ignore = "needs user namespaces, for `unshare -rm`"]
fn raft_waits_for_room_once_its_ballast_is_spent() {
    let (mut cluster, disk) = on_small_disk(&[]);
    cluster.create_topic("t", "1", &[]);
    let mut retention = 1_000_000..;
    until("Raft waits", || {
        disk.fill_bytes();
        let _ = cluster.try_run(&format!("topic alter t -c retention.ms={}", retention.next().unwrap()));
        anyhow::ensure!(cluster[1].log().contains("waiting for room"));
        Ok(())
    });
    disk.remove_fillers();
    cluster.create_topic("next", "1", &[]);
    assert!(!cluster[1].has_exited());
}
