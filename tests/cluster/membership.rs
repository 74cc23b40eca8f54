//! Roles and racks, and who is let into a cluster.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use anyhow::ensure;
use raftsman_rpc::admin::NodeState;
use raftsman_rpc::admin::RaftMembership::{Learner, Voter};
use raftsman_tests::requests::{self, batch};
use raftsman_tests::{Load, Node, until, until_eq};

use crate::{assert_contains, planned, running, with_one_voter};

#[test]
fn with_a_separate_controller_the_last_broker_takes_over() {
    let mut cluster = planned(1, &[]);
    cluster[1].flag("--roles", "controller");
    (2..=4).for_each(|id| _ = cluster.add_broker(id));
    cluster.start();
    let nodes = cluster.admin().cluster().unwrap().nodes;
    assert_eq!(nodes.iter().map(|node| node.raft_membership()).collect::<Vec<_>>(), [Voter, Learner, Learner, Learner]);
    let brokers = cluster[2].client().call(&requests::metadata("t").with_allow_auto_topic_creation(false)).brokers;
    assert_eq!(brokers.iter().map(|broker| broker.node_id.0).collect::<BTreeSet<_>>(), [2, 3, 4].into());
    assert_contains(&cluster.try_run("topic create t --replica-assignment 1:2").unwrap_err(), "broker");
    until_eq(
        || cluster.admin().partitions("__consumer_offsets").is_ok_and(|all| all.iter().all(|one| one.isr.len() == 3)),
        true,
    );

    cluster.create_topic("t", "2:3:4", &[]);
    let load = Load::start(&cluster, "t", 1);
    cluster[2].kill();
    cluster[3].kill();
    load.wait_for_progress();
    cluster.start();
    load.finish(&cluster);
    assert_eq!(cluster.admin().cluster().unwrap().nodes[0].replica_count, 0);
}

#[test]
fn a_topic_created_while_the_cluster_forms_gets_all_its_replicas() {
    // The nodes register within a moment of each other, which a single round can miss.
    for _ in 0..3 {
        let mut cluster = planned(3, &[]);
        (1..=3).for_each(|id| cluster[id].spawn());
        let created = until("the topic is created", || cluster.try_run("topic create t").map_err(anyhow::Error::msg));
        assert_contains(&created, "replication factor 3");
    }
}

#[test]
fn a_new_cluster_gives_up_on_a_voter_that_never_registers() {
    let mut cluster = planned(3, &[]);
    (1..=2).for_each(|id| _ = cluster[id].flag("--roles", "controller"));
    keep_from_registering(&cluster[3]);
    (1..=3).for_each(|id| cluster[id].spawn());
    until("the lack of brokers is blamed", || {
        let error = cluster.try_run("topic create t").unwrap_err();
        ensure!(error.contains("there are 0"), "{error}");
        Ok(())
    });
    cluster.add_broker(4).start();
    assert_contains(&cluster.run("topic create t"), "replication factor 1");
}

#[test]
fn a_broker_that_is_ready_needs_no_quorum_for_new_groups_and_producers() {
    let mut cluster = planned(3, &[]);
    cluster[2].flag("--roles", "controller");
    // The offsets topic waits for node 3, and so comes long after the registration of node 1.
    keep_from_registering(&cluster[3]);
    (1..=3).for_each(|id| cluster[id].spawn());
    cluster[1].wait_until_ready();
    (2..=3).for_each(|id| cluster[id].kill());

    assert_contains(&cluster.try_run("group describe g").unwrap_err(), "does not exist");
    cluster[1].client().new_producer();
}

/// Makes a node vote but never register: its log recovery blocks on a named pipe.
fn keep_from_registering(node: &Node) {
    fs::create_dir_all(&node.directory).unwrap();
    assert!(Command::new("mkfifo").arg(node.directory.join("clean-stop")).status().unwrap().success());
}

#[test]
fn a_decommissioned_voter_stays_until_the_quorum_no_longer_needs_it() {
    for leader_leaves in [false, true] {
        // The answer to a heartbeat is what stops the node, so one must come before the voters can change.
        let mut cluster = running(2, &["broker.heartbeat.interval.ms=2", "offsets.topic.replication.factor=1"]);
        let leader = cluster.raft_leader().id;
        let leaving = if leader_leaves { leader } else { 3 - leader };
        cluster.run(&format!("node decommission {leaving}"));
        cluster[leaving].wait_until_stopped();
        cluster.wait_until_healthy();
        cluster.run("topic create t");
    }
}

#[test]
fn a_decommission_waits_for_a_controller_that_fails_meanwhile() {
    let mut cluster = planned(3, &["offsets.topic.replication.factor=1"]);
    (2..=3).for_each(|id| _ = cluster[id].flag("--roles", "controller"));
    cluster.add_broker(4);
    cluster.start();
    cluster.create_topic("t", "1", &[]);
    // Node 4 holds up the move, and is not yet taken for dead.
    cluster[4].freeze();
    let mut command = cluster.spawn("node decommission 1");
    command.wait_for_output("is draining");
    cluster[3].kill();
    until_eq(|| cluster.admin().cluster().unwrap().nodes[2].state(), NodeState::Down);
    cluster[4].thaw();
    command.wait_for_output("node 3 is down, and node 1 may keep its vote");

    cluster[1].kill();
    cluster[1].start();
    cluster.run("topic create u --replica-assignment 4");
    cluster[3].start();
    assert!(command.wait().success(), "{}", command.output());
    cluster[1].wait_until_stopped();
    cluster.wait_until_healthy();
}

#[test]
fn a_raft_leader_that_is_to_lose_its_vote_passes_the_lead_on_first() {
    let mut cluster = running(3, &[]);
    // Node 2 misses this, and so cannot win against node 1.
    cluster[2].kill();
    cluster.create_topic("t", "1", &[]);
    [1, 3].into_iter().for_each(|id| cluster[id].kill());
    cluster[1].flags[1] = [2, 3].map(|id| format!("{id}@{}", cluster[id].peer_address())).join(",");
    cluster[1].flag("--roles", "broker").spawn();
    cluster[2].start();

    cluster.start();
    assert_eq!(cluster.admin().cluster().unwrap().nodes[0].raft_membership(), Learner);
    assert_ne!(cluster.raft_leader().id, 1);
    assert_eq!(cluster.leader("t").client().append("t", batch("v")), 0);
}

#[test]
fn each_partition_gets_a_replica_in_each_rack() {
    let rack = |id: i32| if id <= 2 { "east" } else { "west" };
    let mut cluster = planned(1, &[]);
    (2..=4).for_each(|id| _ = cluster.add_broker(id));
    (1..=4).for_each(|id| _ = cluster[id].flag("--rack", rack(id)));
    cluster.start();
    cluster.run("topic create t --partitions 8 --replication-factor 2");

    let partitions = cluster.wait_until_replicated("t");
    assert!(partitions.iter().all(|one| rack(one.replicas[0]) != rack(one.replicas[1])), "{partitions:?}");
    for broker in cluster[1].client().call(&requests::metadata("t")).brokers {
        assert_eq!(broker.rack.as_deref(), Some(rack(broker.node_id.0)));
        assert_eq!(partitions.iter().filter(|one| one.leader == broker.node_id.0).count(), 2);
    }
}

#[test]
fn the_directory_of_another_node_or_cluster_is_refused_and_left_alone() {
    let (mut ours, mut theirs) = (with_one_voter(3, &[]), with_one_voter(2, &[]));
    theirs.create_topic("t", "2", &[]);
    theirs[2].client().append("t", batch("kept"));
    theirs[2].kill();
    ours[2].kill();
    ours[3].kill();

    for (directory, cause) in [
        (ours[1].directory.clone(), "another process has locked it"),
        (ours[3].directory.clone(), "belongs to node 3"),
        (theirs[2].directory.clone(), "belongs to cluster"),
    ] {
        ours[2].directory = directory;
        ours[2].spawn();
        assert_contains(&ours[2].wait_for_failure(), cause);
    }
    theirs.start();
    assert_eq!(theirs[2].replica("t-0").values(), ["kept"]);
}

#[test]
fn a_second_process_with_a_live_id_is_refused_and_disturbs_nothing() {
    let cluster = running(3, &[]);
    cluster.create_topic("t", "3:2:1", &[]);
    let before = cluster.partition("t").partition_epoch;
    let voters = cluster[3].flags[1].clone();

    let mut twin = planned(0, &[]);
    let twin = twin.add(3);
    // The twin waits out two of its own session timeouts, in case the first process has died.
    twin.flags = ["--voters", &voters, "--set", "broker.session.timeout.ms=1000"].map(String::from).into();
    twin.flag("--peer-advertise", twin.peer_address()).spawn();
    assert_contains(&twin.wait_for_failure(), "node 3 is already running");

    cluster.wait_until_healthy();
    assert_eq!(cluster.partition("t").partition_epoch, before);
    assert_eq!(cluster[3].client().append("t", batch("v")), 0);
}

#[test]
fn a_directory_that_has_lost_its_raft_state_is_refused() {
    let mut cluster = running(1, &[]);
    cluster[1].stop();
    fs::remove_dir_all(cluster[1].directory.join("raft")).unwrap();
    cluster[1].spawn();
    assert_contains(&cluster[1].wait_for_failure(), "no raft/");
}
