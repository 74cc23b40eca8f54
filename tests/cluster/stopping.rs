//! SIGTERM, for one node or several at once, and the health check that paces a rolling restart.

use std::time::{Duration, Instant};

use anyhow::ensure;
use raftsman_tests::requests::BROKER;
use raftsman_tests::{Cluster, Load, Node, requests, until, until_eq};

use crate::configs::alter;
use crate::{assert_contains, running, with_one_voter};

/// How long Docker waits after SIGTERM before it kills.
const GRACE: Duration = Duration::from_secs(10);

fn loaded(min_insync_replicas: &str) -> (Cluster, Load) {
    let cluster = running(3, &[]);
    cluster.create_topic("t", "1:2:3,2:3:1,3:1:2", &[&format!("min.insync.replicas={min_insync_replicas}")]);
    let load = Load::start(&cluster, "t", 1);
    (cluster, load)
}

fn stop_at_once(cluster: &mut Cluster, nodes: &[i32]) {
    let started = Instant::now();
    nodes.iter().for_each(|id| cluster[*id].terminate());
    nodes.iter().for_each(|id| cluster[*id].wait_until_stopped());
    assert!(started.elapsed() < GRACE, "the stop took {:?}", started.elapsed());
}

fn finish_with_no_recovery(cluster: &Cluster, load: Load) {
    load.finish(cluster);
    cluster.live().for_each(|node| assert!(!node.log().contains("unclean"), "node {} stopped uncleanly", node.id));
}

#[test]
fn each_node_of_a_rolling_restart_hands_over_before_it_exits() {
    let (mut cluster, load) = loaded("2");
    for id in 1..=3 {
        stop_at_once(&mut cluster, &[id]);
        for node in cluster.live() {
            let partitions = node.admin().partitions("t").unwrap();
            assert!(
                partitions.iter().all(|one| one.isr.contains(&one.leader) && !one.isr.contains(&id)),
                "{partitions:?}"
            );
        }
        load.wait_for_progress();
        cluster.start();
    }
    assert_eq!(load.assignments(), 1);
    finish_with_no_recovery(&cluster, load);
}

#[test]
fn clients_hear_of_the_new_leader_before_the_stopping_one_leaves_the_list_of_brokers() {
    let mut cluster = running(3, &[]);
    cluster.create_topic("t", "1:2", &[]);
    let mut client = cluster[3].client();
    let mut leader_and_brokers = || {
        let reply = client.call(&requests::metadata("t"));
        (reply.topics[0].partitions[0].leader_id.0, Vec::from_iter(reply.brokers.iter().map(|one| one.node_id.0)))
    };
    // A handover lasts only a moment, which a busy machine can miss.
    until("a handover is seen with all brokers listed", || {
        cluster.start();
        let leader = cluster.leader("t").id;
        cluster[leader].terminate();
        let brokers = until("the lead moves", || {
            let (named, brokers) = leader_and_brokers();
            ensure!(named != leader);
            Ok(brokers)
        });
        cluster[leader].wait_until_stopped();
        until_eq(|| leader_and_brokers().1.contains(&leader), false);
        ensure!(brokers == [1, 2, 3], "they were {brokers:?}");
        Ok(())
    });
}

#[test]
fn after_two_stop_at_once_the_last_serves_old_and_new_clients() {
    let (mut cluster, load) = loaded("1");
    cluster.create_topic("other", "1:2:3", &[]);
    stop_at_once(&mut cluster, &[1, 2]);
    load.wait_for_progress();
    cluster.run("produce other --count 3");
    assert_contains(&cluster.run("consume other --group new --from-beginning --max-messages 3"), "1\n2\n3\n");
    cluster.start();
    finish_with_no_recovery(&cluster, load);
}

#[test]
fn all_three_stop_at_once_and_come_back_with_everything() {
    let (mut cluster, load) = loaded("2");
    stop_at_once(&mut cluster, &[1, 2, 3]);
    cluster.start();
    finish_with_no_recovery(&cluster, load);
}

/// The statuses of `/healthz`, `/readyz` and `/readyz/in-sync`.
fn checks(node: &Node) -> [u16; 3] {
    ["/healthz", "/readyz", "/readyz/in-sync"].map(|path| node.get(path).status)
}

/// A cluster in which a replica of `t` that is out of sync copies a byte a second, after its first fetch.
fn with_throttled_topic(replicas: &str, settings: &[&str]) -> Cluster {
    let cluster = with_one_voter(3, &[&["replica.fetch.max.bytes=1000"], settings].concat());
    cluster.create_topic("t", replicas, &["leader.replication.throttled.replicas=*"]);
    alter(&cluster[2], BROKER, "", &["leader.replication.throttled.rate=1"]);
    cluster
}

fn fill(leader: &Node) {
    let mut client = leader.client();
    (0..20).for_each(|_| _ = client.append("t", requests::batch([0; 100_000])));
}

/// The size of the ISR of `t`, as one node knows it.
fn isr(node: &Node) -> usize {
    node.client().topic("t").partitions[0].isr_nodes.len()
}

#[test]
fn a_restarted_node_is_in_sync_only_once_it_is_back_in_its_isrs() {
    for stop in [Node::stop, Node::kill] {
        let mut cluster = with_throttled_topic("2:3", &[]);
        stop(&mut cluster[3]);
        fill(&cluster[2]);
        cluster[3].start();
        until_eq(|| cluster[3].replica("t-0").headers().is_empty(), false);
        assert_eq!(checks(&cluster[3]), [200, 200, 503]);
        let ready = format!("ready --admin-listen {}", cluster[3].admin_address());
        cluster.run(&ready);
        let refusal = cluster.try_run(&format!("{ready} --in-sync")).unwrap_err();
        assert_contains(&refusal, "not yet back in all of its ISRs");

        alter(&cluster[1], BROKER, "", &["leader.replication.throttled.rate"]);
        until_eq(|| checks(&cluster[3]), [200; 3]);
        assert_eq!(isr(&cluster[3]), 2);
        cluster.run(&format!("{ready} --in-sync"));
    }
}

#[test]
fn a_partition_with_no_leader_does_not_keep_a_node_from_being_in_sync() {
    let mut cluster = with_one_voter(3, &[]);
    cluster.create_topic("t", "2:3", &[]);
    cluster[3].stop();
    cluster[2].client().append("t", requests::batch("only on node 2"));
    cluster[2].stop();
    cluster[3].start();
    until_eq(|| checks(&cluster[3]), [200; 3]);
    assert!(cluster[3].admin().partitions("t").unwrap()[0].isr.is_empty());
}

#[test]
fn a_replica_that_is_being_moved_here_does_not_keep_a_node_from_being_in_sync() {
    let mut cluster = with_throttled_topic("2", &[]);
    fill(&cluster[2]);
    let plan = r#"{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[2,3]}]}"#;
    std::fs::write(cluster.path("plan.json"), plan).unwrap();
    cluster.run("reassign execute --reassignment-json-file plan.json");
    cluster[3].kill();
    cluster[3].start();
    until_eq(|| checks(&cluster[3]), [200; 3]);
    assert_eq!((cluster.partition("t").replicas, isr(&cluster[3])), (vec![2, 3], 1));
}

#[test]
fn a_node_that_has_been_in_sync_stays_so_when_it_falls_out_of_an_isr() {
    let mut cluster = with_throttled_topic("2:3", &["replica.lag.time.max.ms=1000"]);
    until_eq(|| checks(&cluster[3]), [200; 3]);
    cluster[3].freeze();
    cluster[2].client().append("t", requests::batch("not on node 3"));
    until_eq(|| isr(&cluster[2]), 1);
    fill(&cluster[2]);
    cluster[3].thaw();
    until_eq(|| isr(&cluster[3]), 1);
    until_eq(|| checks(&cluster[3]), [200; 3]);
    assert_eq!(isr(&cluster[3]), 1);
}

#[test]
fn nodes_that_start_together_are_alive_while_they_wait_and_all_come_into_sync() {
    let mut cluster = running(3, &[]);
    cluster.create_topic("t", "1:2:3,2:3:1,3:1:2", &["min.insync.replicas=2"]);
    (1..=3).for_each(|id| cluster[id].kill());
    cluster[1].spawn();
    until("node 1 answers", || raftsman_tests::http::get(cluster[1].admin_address(), "/healthz"));
    assert_eq!(checks(&cluster[1]), [200, 503, 503]);
    cluster[3].wipe();
    (2..=3).for_each(|id| cluster[id].spawn());
    (1..=3).for_each(|id| cluster[id].wait_until_ready());
    (1..=3).for_each(|id| until_eq(|| checks(&cluster[id]), [200; 3]));
}
