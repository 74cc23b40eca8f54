//! SIGTERM, for one node or several at once.

use std::time::{Duration, Instant};

use anyhow::ensure;
use raftsman_tests::{Cluster, Load, requests, until, until_eq};

use crate::{assert_contains, running};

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
