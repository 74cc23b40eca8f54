//! Nodes that are alive and cannot serve, and leaders that are replaced behind their backs (rules 17 and 18).

use std::time::Duration;

use anyhow::ensure;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{FindCoordinatorRequest, HeartbeatRequest};
use raftsman_tests::requests::{self, ALL, LEADER, batch, text};
use raftsman_tests::{Cluster, Gate, Load, Node, entries, until, until_eq};

use crate::strace::{Disk, Syncs};
use crate::{planned, running};

/// No sickness counts for less than a session, so these tests need a short one.
const SHORT_SESSION: &str = "broker.session.timeout.ms=3000";
const SAFE: &str = "min.insync.replicas=2";
const SEGMENT: &str = "t-0/00000000000000000000.log";
/// Once a log has had its first sync, the journal would make a small write durable with no sync of the segment.
const NO_JOURNAL: &str = "log.journal.bytes=0";
const NOT_LEADER: i16 = 6;

/// A controller, and brokers 2 to 4.
fn planned_brokers(settings: &[&str]) -> Cluster {
    let mut cluster = planned(1, &[&[SHORT_SESSION], settings].concat());
    cluster[1].flag("--roles", "controller");
    (2..=4).for_each(|id| _ = cluster.add_broker(id));
    cluster
}

/// Has the other nodes call this one through a gate.
fn gate_calls_to(node: &mut Node) -> Gate {
    let gate = Gate::before(node.peer_address());
    node.flag("--peer-advertise", gate.address());
    gate
}

#[track_caller]
fn wait_until_sick(cluster: &Cluster, id: i32, cause: &str) {
    until(&format!("node {id} {cause}"), || {
        let (readiness, problems) = (cluster[id].get("/readyz").body, cluster.admin().problems()?);
        ensure!(readiness.contains(cause), "it is {readiness}");
        ensure!(problems.contains(&format!("node {id} {cause}")), "the problems are {problems:?}");
        Ok(())
    });
}

#[track_caller]
fn wait_until_led_by_another(asked: &Node, former: i32) -> i32 {
    until("another node is named as the leader", || {
        let leader = asked.client().leader("t");
        ensure!(leader != former && leader > 0, "it is {leader}");
        Ok(leader)
    })
}

#[test]
#[ignore = "needs strace"]
fn a_leader_whose_syncs_hang_gives_way_and_turns_its_waiting_writes_away() {
    let mut cluster = planned_brokers(&[NO_JOURNAL]);
    Syncs::trace(&mut cluster[2], &[SEGMENT], Disk::Slow(Duration::from_secs(20)));
    cluster.start();
    cluster.admin().create_topic("alone", "2", &[]);
    cluster.admin().create_topic("t", "2:3:4", &[SAFE]);

    assert_eq!(cluster.leader("t").client().produce("t", batch("in doubt"), ALL).error_code, NOT_LEADER);
    wait_until_sick(&cluster, 2, "has a hung disk");
    until("the metric shows it", || {
        ensure!(cluster[2].get("/metrics").body.contains("raftsman_sick{cause=\"disk_hung\"} 1"), "it does not");
        Ok(())
    });
    assert_eq!(cluster.leader("t").client().append("t", batch("next")), 1);
    assert_eq!(cluster[2].client().append("alone", batch("still led")), 0);
}

#[test]
#[ignore = "needs strace"]
fn no_leader_waits_for_a_follower_whose_disk_hangs() {
    let mut cluster = planned_brokers(&[NO_JOURNAL, "replica.lag.time.max.ms=600000"]);
    Syncs::trace(&mut cluster[4], &[SEGMENT], Disk::Slow(Duration::from_secs(20)));
    cluster.start();
    cluster.create_topic("idle", "3:4:2", &[SAFE]);
    cluster.admin().create_topic("t", "2:3:4", &[SAFE]);

    cluster.leader("t").client().append("t", batch("v"));
    until_eq(|| cluster[3].client().topic("idle").partitions[0].isr_nodes.len(), 2);
    cluster.wait_until_replicated("idle");
}

#[test]
fn a_leader_that_no_node_can_call_gives_way_and_returns_once_they_can() {
    let balance = ["auto.leader.rebalance.enable=true", "leader.imbalance.check.interval.seconds=1"];
    let mut cluster = planned_brokers(&balance);
    let gate = gate_calls_to(&mut cluster[2]);
    cluster.start();
    cluster.create_topic("t", "2:3:4", &[SAFE]);
    let load = Load::start(&cluster, "t", 0);

    gate.close();
    wait_until_sick(&cluster, 2, "cannot be reached by any other broker");
    wait_until_led_by_another(&cluster[2], 2);
    load.wait_for_progress();
    cluster[3].admin().create_topic("new", "2:3:4", &[SAFE]);
    assert_eq!(cluster.leader("new").id, 3);

    gate.open();
    until_eq(|| cluster.leader("t").id, 2);
    cluster.wait_until_healthy();
    load.finish(&cluster);
}

#[test]
fn a_leader_that_only_the_raft_leader_cannot_call_still_learns_of_changes() {
    let mut cluster = planned(1, &[SHORT_SESSION]);
    let gate = gate_calls_to(cluster.add_broker(2));
    cluster.start();
    cluster.create_topic("t", "2", &[]);

    gate.close();
    cluster.admin().create_topic("new", "2", &[]);
    until_eq(|| cluster[2].client().produce("new", batch("v"), ALL).error_code, 0);
    assert_eq!(cluster[2].client().append("t", batch("v")), 0);
}

#[test]
fn a_leader_that_is_cut_from_the_raft_leader_learns_from_a_broker_that_it_was_replaced() {
    let mut cluster = planned_brokers(&[]);
    let (inward, outward) = (gate_calls_to(&mut cluster[2]), gate_calls_to(&mut cluster[1]));
    // The others go on calling the address in their own --voters, which node 2 must not know.
    cluster[2].set_voters(&[outward.address()]);
    cluster.start();
    cluster.create_topic("t", "2:3:4", &[SAFE]);
    // A broker that registers last leads no partition of the offsets topic until it is asked to.
    cluster.wait_until_replicated("__consumer_offsets");
    cluster.run("cluster elect-leaders");
    let group = (0..).map(|number| format!("g{number}")).find(|group| cluster.coordinator(group).id == 2).unwrap();
    let (mut client, find) = (cluster[2].client(), FindCoordinatorRequest::default().with_key(text(&group)));

    inward.close();
    outward.close();
    let successor = wait_until_led_by_another(&cluster[2], 2);
    until_eq(|| client.produce("t", batch("v"), LEADER).current_leader.leader_id.0, successor);
    assert_ne!(cluster[2].client().call_at(3, &find).node_id.0, 2);
    until_eq(|| cluster[2].get("/readyz").body.contains("is fenced"), true);

    inward.open();
    outward.open();
    cluster.wait_until_healthy();
}

#[test]
fn the_survivor_of_two_kills_refuses_writes_and_serves_what_is_committed() {
    let mut cluster = running(3, &[SHORT_SESSION]);
    cluster.create_topic("t", "1:2:3", &[]);
    let group = (0..).map(|number| format!("g{number}")).find(|group| cluster.coordinator(group).id == 1).unwrap();
    let mut client = cluster[1].client();
    client.append("t", batch("committed"));
    (2..=3).for_each(|id| cluster[id].freeze());

    assert_eq!(client.produce("t", batch("waits"), ALL).error_code, NOT_LEADER);
    assert_eq!(client.produce("t", batch("refused"), LEADER).error_code, NOT_LEADER);
    let heartbeat = HeartbeatRequest::default().with_group_id(text(&group));
    until_eq(|| client.call(&heartbeat).error_code, ResponseError::NotCoordinator.code());
    assert_eq!(entries(&client.fetch("t", 0).records.unwrap()).len(), 1);
    // A client that has been here for a while must ask another broker, and a new one is told what this one knows.
    until_eq(|| client.try_call_at(12, &requests::metadata("t")).is_err(), true);
    assert_eq!(cluster[1].client().leader("t"), 1);
    let mut consumer = cluster[1].client();
    until_eq(|| consumer.try_call_at(12, &requests::fetch("t", &[(0, 1)])).is_err(), true);

    (2..=3).for_each(|id| cluster[id].thaw());
    until_eq(|| cluster.leader("t").client().produce("t", batch("taken"), ALL).error_code, 0);
}

#[test]
fn without_a_quorum_an_idle_leader_goes_on_for_as_long_as_its_followers_fetch() {
    let mut cluster = planned_brokers(&[]);
    cluster.start();
    cluster.create_topic("idle", "2:3", &[SAFE]);
    cluster.create_topic("t", "2:4", &[SAFE]);
    cluster[1].kill();
    cluster[4].kill();

    until_eq(|| cluster[2].client().produce("t", batch("v"), LEADER).error_code, NOT_LEADER);
    until_eq(|| cluster[2].client().produce("idle", batch("v"), ALL).error_code, 0);
}
