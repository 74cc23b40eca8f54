//! `raftsman cluster recover`.

use std::fs;

use raftsman_tests::requests::{self, batch};
use raftsman_tests::{Cluster, entries, files_below, until_eq};

use crate::{assert_contains, planned, running, values};

/// A cluster with three voters, a record and a committed offset.
fn in_use() -> Cluster {
    let cluster = running(3, &[]);
    cluster.create_topic("orders", "1:2:3", &[]);
    cluster[1].client().append("orders", batch("first"));
    let commit = cluster.coordinator("billing").client().call(&requests::offset_commit("billing", "orders", 1));
    assert_eq!(commit.topics[0].partitions[0].error_code, 0);
    cluster
}

#[test]
fn one_disk_of_three_brings_the_cluster_back() {
    let mut cluster = in_use();
    let (epoch, producer) = (cluster.partition("orders").leader_epoch, cluster[1].client().new_producer());
    assert_contains(&cluster.try_run("cluster recover --data-dir node3 --yes").unwrap_err(), "stop the node");
    assert_contains(&cluster.try_run("cluster recover --data-dir typo --yes").unwrap_err(), "no node's data");
    assert!(!cluster.path("typo").exists());
    cluster[3].kill();
    (1..=2).for_each(|id| cluster[id].wipe());

    let before = files_below(&cluster[3].directory);
    let plan = cluster.try_run("cluster recover --data-dir node3").unwrap_err();
    ["Node 3 will become the only voter", "What may be lost", "Add --yes"]
        .iter()
        .for_each(|part| assert_contains(&plan, part));
    assert!(files_below(&cluster[3].directory) == before);

    cluster.run("cluster recover --data-dir node3 --yes");
    cluster.start();
    assert_eq!(values(&cluster, "orders"), ["first"]);
    let offsets = cluster.coordinator("billing").client().call_at(7, &requests::offset_fetch("billing"));
    assert_eq!(offsets.topics[0].partitions[0].committed_offset, 1);
    assert!(cluster.partition("orders").leader_epoch > epoch);
    assert!(cluster[1].client().new_producer().id > producer.id);

    // The new disks vote.
    cluster[3].kill();
    cluster.admin().create_topic("later", "1:2", &[]);
}

#[test]
fn a_survivor_that_was_out_of_sync_says_so_and_serves_what_it_has() {
    let mut cluster = in_use();
    cluster.create_topic("elsewhere", "1", &[]);
    cluster[3].stop();
    cluster[1].client().append("orders", batch("lost"));
    (1..=2).for_each(|id| cluster[id].wipe());

    let plan = cluster.run("cluster recover --data-dir node3 --yes");
    assert_contains(&plan, "where it was not in sync, unless another broker's disk has them: orders-0");
    assert_contains(&plan, "where it has no replica, unless another broker's disk has them: elsewhere-0");
    (1..=3).for_each(|id| cluster[id].spawn());
    (1..=3).for_each(|id| cluster[id].wait_until_ready());
    assert_eq!(values(&cluster, "orders"), ["first"]);
    until_eq(|| cluster.admin().problems().unwrap(), ["1 partition is offline: elsewhere-0"]);
}

#[test]
fn former_voters_that_return_join_the_recovered_cluster_with_their_records() {
    let mut cluster = in_use();
    cluster[3].kill();
    cluster.create_topic("unknown", "1:2", &[]);
    for topic in ["orders", "unknown"] {
        cluster.leader(topic).client().append(topic, batch("second"));
    }
    (1..=2).for_each(|id| cluster[id].kill());
    cluster.run("cluster recover --data-dir node3 --yes");

    // Nodes 1 and 2 are a majority of the former voters, and run until they hear of the recovery.
    (1..=2).for_each(|id| cluster[id].spawn());
    (1..=2).for_each(|id| cluster[id].wait_until_ready());
    cluster[3].spawn();
    for id in 1..=2 {
        assert_contains(&cluster[id].wait_for_failure(), "the cluster was recovered from node 3");
    }
    // They do not go back to their own history, even while the survivor is away.
    cluster[3].kill();
    (1..=2).for_each(|id| cluster[id].spawn());
    until_eq(|| cluster[1].process().output().contains("waiting for a quorum"), true);
    assert!(!cluster[1].process().output().contains(" is ready: "));
    cluster[3].spawn();
    (1..=3).for_each(|id| cluster[id].wait_until_ready());
    cluster.run("topic adopt unknown");
    cluster.wait_until_healthy();
    assert_eq!(values(&cluster, "orders"), ["first", "second"]);
    assert_eq!(values(&cluster, "unknown"), ["second"]);
}

#[test]
fn a_node_that_returns_after_the_election_keeps_a_copy_of_what_it_gives_up() {
    let mut cluster = in_use();
    cluster[3].kill();
    cluster.leader("orders").client().append("orders", batch("acknowledged"));
    (1..=2).for_each(|id| cluster[id].kill());
    cluster.run("cluster recover --data-dir node3 --yes");
    cluster[3].start();
    cluster.run("cluster elect-leaders --unclean");

    cluster.start();
    let replica = cluster[1].replica("orders-0");
    assert_eq!(replica.values(), ["first"]);
    let copied = replica.files("orphaned").into_iter().flat_map(|path| entries(&fs::read(path).unwrap()));
    assert_contains(&copied.map(|entry| entry.value).collect::<String>(), "acknowledged");
}

#[test]
fn former_voters_that_were_replaced_cannot_run_a_cluster_of_their_own() {
    let mut cluster = in_use();
    (1..=3).for_each(|id| cluster[id].kill());
    (1..=2).for_each(|id| fs::rename(&cluster[id].directory, cluster.path(&format!("former{id}"))).unwrap());
    cluster.run("cluster recover --data-dir node3 --yes");
    cluster.start();
    cluster.leader("orders").client().append("orders", batch("second"));

    for id in 1..=2 {
        cluster[id].kill();
        cluster[id].directory = cluster.path(&format!("former{id}"));
    }
    (1..=2).for_each(|id| cluster[id].spawn());
    for id in 1..=2 {
        until_eq(|| cluster[id].process().output().contains("waiting for a quorum"), true);
        assert!(!cluster[id].process().output().contains(" is ready: "));
    }

    cluster[3].kill();
    cluster.run("cluster recover --data-dir node3 --yes");
    cluster.start();
    assert_eq!(values(&cluster, "orders"), ["first", "second"]);
}

#[test]
fn brokers_keep_their_records_when_the_controllers_are_recovered() {
    let mut cluster = planned(3, &[]);
    (1..=3).for_each(|id| _ = cluster[id].flag("--roles", "controller"));
    (4..=5).for_each(|id| _ = cluster.add_broker(id));
    cluster.start();
    cluster.create_topic("orders", "4:5", &[]);
    // The survivor misses an election, and takes node 4 for the leader.
    cluster[3].kill();
    cluster[4].stop();
    cluster.leader("orders").client().append("orders", batch("kept"));
    cluster[5].kill();
    (1..=2).for_each(|id| cluster[id].wipe());

    cluster.run("cluster recover --data-dir node3 --yes");
    cluster.start();
    cluster.leader("orders").client().append("orders", batch("later"));
    assert_eq!(cluster[4].replica("orders-0").values(), ["kept", "later"]);
}

#[test]
fn of_two_nodes_that_were_both_recovered_one_gives_way() {
    let mut cluster = in_use();
    (1..=3).for_each(|id| cluster[id].kill());
    (2..=3).for_each(|id| _ = cluster.run(&format!("cluster recover --data-dir node{id} --yes")));
    cluster[3].start();
    cluster[2].spawn();
    assert_contains(&cluster[2].wait_for_failure(), "was run on node 3 as well");
}
