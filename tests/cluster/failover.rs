//! Nodes that die or freeze, under load.

use anyhow::{Context, ensure};
use raftsman_tests::requests::{LEADER, batch};
use raftsman_tests::{Load, until, until_eq};

use crate::{assert_contains, running, with_one_voter};

#[test]
fn killing_each_node_in_turn_loses_and_doubles_nothing() {
    let mut cluster = running(3, &[]);
    cluster.create_topic("t", "1:2:3,2:3:1,3:1:2", &["min.insync.replicas=2"]);
    let load = Load::start(&cluster, "t", 0);
    for id in 1..=3 {
        cluster[id].kill();
        load.wait_for_progress();
        cluster.start();
    }
    load.finish(&cluster);
}

#[test]
fn a_killed_leader_is_not_named_while_its_successor_is_elected() {
    let mut cluster = running(3, &[]);
    cluster.create_topic("t", "1:2:3", &[]);
    // The election takes a moment, which a busy machine can make the test miss.
    until("Metadata names no leader", || {
        let leader = cluster.leader("t").id;
        let mut client = cluster[leader % 3 + 1].client();
        until_eq(|| client.leader("t"), leader);
        cluster[leader].kill();
        let next = until("the answer changes", || {
            Some(client.leader("t")).filter(|named| *named != leader).context("it names the dead leader")
        });
        cluster.start();
        ensure!(next == -1, "it named node {next}");
        Ok(())
    });
}

#[test]
fn a_frozen_leader_is_fenced_and_later_gets_its_partition_back() {
    let settings = [
        "broker.session.timeout.ms=1500",
        "auto.leader.rebalance.enable=true",
        "leader.imbalance.check.interval.seconds=1",
    ];
    let mut cluster = running(3, &settings);
    cluster.create_topic("t", "3:1:2", &["min.insync.replicas=2"]);
    let load = Load::start(&cluster, "t", 0);
    until_eq(|| cluster.leader("t").id, 3);
    cluster[3].freeze();
    cluster.leader("t");
    cluster[3].thaw();
    until_eq(|| cluster.leader("t").id, 3);
    load.finish(&cluster);
}

#[test]
fn a_former_leader_truncates_what_only_it_had() {
    let mut cluster = with_one_voter(3, &[]);
    cluster.create_topic("t", "2:3", &["min.insync.replicas=2"]);
    cluster[2].client().append("t", batch("committed"));
    cluster[3].stop();
    until_eq(|| cluster.partition("t").isr, [2]);
    assert_eq!(cluster[2].client().produce("t", batch("tail"), LEADER).base_offset, 1);
    cluster[2].kill();

    // Node 3 is an eligible leader replica: it stopped cleanly, and took the ISR below its minimum.
    cluster[3].start();
    assert_eq!(cluster.leader("t").client().produce("t", batch("next"), LEADER).base_offset, 1);
    cluster.start();
    cluster.wait_until_replicated("t");
    assert_eq!(cluster[2].replica("t-0").values(), ["committed", "next"]);
    assert_contains(&cluster[2].log(), "truncat");
}

#[test]
fn with_two_of_three_killed_the_survivor_says_so_and_still_serves() {
    let mut cluster = running(3, &[]);
    cluster.create_topic("t", "1", &[]);
    let mut client = cluster[1].client();
    client.new_producer();
    cluster[2].kill();
    cluster[3].kill();
    until_eq(|| cluster.admin().cluster().unwrap().has_quorum, false);
    assert_contains(&cluster.try_run("cluster health").unwrap_err(), "no Raft quorum");
    client.new_producer();
    assert_eq!(client.append("t", batch("v")), 0);
}
