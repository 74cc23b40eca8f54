//! Decisions go on over slow links and disks, and whatever else is stuck (rule 19).

use std::fs::File;
use std::io::Write;
use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use raftsman_security::SecurityProtocol;
use raftsman_tests::requests::{self, batch};
use raftsman_tests::{Cluster, Gate, until, until_eq, until_within};
use rustix::fs::{OFlags, fcntl_setfl};

use crate::strace::{Disk, Syncs};
use crate::{assert_contains, planned, running};

const FAR: Duration = Duration::from_millis(300);
const RAFT_FILES: &[&str] = &["raft/log/db", "raft/synced"];

/// Has three voters, which have yet to start, reach each other through a gate before each.
fn gates(cluster: &mut Cluster, delay: Duration) -> [Gate; 3] {
    let gates = [1, 2, 3].map(|id| Gate::before(cluster[id].peer_address()));
    (1..=3).for_each(|id| cluster[id].set_voters(&gates.each_ref().map(Gate::address)));
    gates.iter().for_each(|gate| gate.delay(delay));
    gates
}

/// Kills the Raft leader while it leads a partition too, and waits until that takes a write again.
fn fail_over(cluster: &mut Cluster) {
    let leader = cluster.raft_leader().id;
    cluster.create_topic("t", &format!("{leader}:{}", leader % 3 + 1), &[]);
    cluster[leader].kill();
    cluster.leader("t").client().append("t", batch("v"));
}

#[test]
fn a_cluster_forms_creates_and_fails_over_with_300_ms_each_way_under_tls() {
    let mut cluster = planned(3, &[]);
    cluster.secure(SecurityProtocol::Ssl);
    let _gates = gates(&mut cluster, FAR);
    cluster.start();
    // No single request waits as long as the creation takes.
    let request = requests::metadata("auto").with_allow_auto_topic_creation(true);
    until_eq(|| cluster[2].client().call(&request).topics[0].error_code, 0);
    fail_over(&mut cluster);
}

#[test]
fn a_cluster_whose_links_become_slow_hands_over_and_fails_over() {
    let mut cluster = planned(3, &[]);
    let gates = gates(&mut cluster, Duration::ZERO);
    cluster.start();
    gates.iter().for_each(|gate| gate.delay(FAR));
    cluster.create_topic("stopped", "1:2:3,2:3:1,3:1:2", &[]);
    let leader = cluster.raft_leader().id;
    cluster[leader].stop();
    assert!(!cluster[leader].log().contains("stopping before"), "the handover was not confirmed");
    cluster.start();
    fail_over(&mut cluster);
}

#[test]
fn a_cluster_forms_and_fails_over_with_slow_links_and_fsyncs_of_a_second() {
    let mut cluster = planned(3, &[]);
    let _gates = gates(&mut cluster, FAR);
    for id in 1..=3 {
        Syncs::trace(&mut cluster[id], RAFT_FILES, Disk::Slow(Duration::from_secs(1)));
        cluster[id].spawn();
    }
    // Forming takes a dozen decisions of three seconds each.
    until_within(Duration::from_secs(180), FAR, "every node is ready", || {
        ensure!(cluster.live().all(|node| node.log().contains(" is ready: ")), "one is not");
        Ok(())
    });
    fail_over(&mut cluster);
}

#[test]
fn a_raft_leader_that_no_one_can_connect_to_gives_way() {
    let mut cluster = planned(3, &[]);
    let gates = gates(&mut cluster, Duration::ZERO);
    cluster.start();
    let leader = cluster.raft_leader().id;
    let (second, third) = (leader % 3 + 1, (leader + 1) % 3 + 1);
    gates[leader as usize - 1].close();
    until("another node leads", || {
        let named = cluster[second].admin().cluster()?.raft_leader;
        ensure!([second, third].contains(&named), "node {named} does");
        Ok(())
    });
    cluster[second].admin().create_topic("t", &format!("{second}:{third}"), &[]);
    // The former leader hears nothing from the new one, and finds it by asking.
    let request = requests::metadata("auto").with_allow_auto_topic_creation(true);
    until("the former leader's requests are decided", || {
        let _ = cluster[leader].client().try_call_at(9, &request);
        cluster[second].admin().partitions("auto")
    });
}

#[test]
fn a_raft_leader_whose_stderr_is_full_goes_on_deciding_and_can_stop() {
    let mut cluster = planned(1, &[]);
    let pipe = cluster.path("stderr");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let mut unread = File::options().read(true).write(true).open(&pipe).unwrap();
    fcntl_setfl(&unread, OFlags::NONBLOCK).unwrap();
    while unread.write(b".").is_ok() {}
    cluster[1].wrapper = ["sh", "-c", r#"exec "$@" 2>"$0""#, pipe.to_str().unwrap()].map(String::from).into();
    cluster[1].spawn();
    until("the node serves", || Ok(cluster[1].client_as(&cluster.credentials())?));
    cluster.create_topic("t", "1", &[]);
    cluster[1].stop();
}

#[test]
fn a_controller_that_moves_rejoins_though_the_others_list_its_old_address() {
    let mut cluster = planned(3, &[]);
    cluster.add_broker(4);
    cluster.start();
    cluster.create_topic("t", "3:4:1", &[]);
    let moved = [cluster.ports().peer(1), cluster.ports().peer(2), cluster.ports().spare(3)];
    cluster[3].stop();
    cluster[3].move_peer_listener(moved[2]);
    cluster[3].set_voters(&moved);
    cluster.start();
    cluster.wait_until_replicated("t");

    // After a restart of all, the quorum needs the node that moved, and a broker has moved too.
    (1..=4).for_each(|id| cluster[id].kill());
    let elsewhere = cluster.ports().spare(4);
    cluster[4].move_peer_listener(elsewhere);
    (2..=4).for_each(|id| cluster[id].spawn());
    (2..=4).for_each(|id| cluster[id].wait_until_ready());
    cluster.start();
    cluster.leader("t").client().append("t", batch("v"));
}

#[test]
fn a_controller_that_advertises_where_it_no_longer_listens_says_so() {
    let mut cluster = running(3, &[]);
    let (old, new) = (cluster[3].peer_address(), cluster.ports().spare(3));
    cluster[3].stop();
    cluster[3].move_peer_listener(new);
    cluster[3].spawn();
    cluster[3].process().wait_for_output(&format!("they must be able to connect to it at {old}"));
    assert!(cluster[3].admin().cluster().unwrap().has_quorum);
}

#[test]
fn a_broker_warns_that_its_own_session_timeout_does_not_count() {
    let mut cluster = planned(1, &[]);
    cluster.add_broker(2);
    cluster.start();
    let log = cluster[2].log();
    assert_contains(
        log.lines().find(|line| line.contains("on the controllers too")).unwrap(),
        "broker.session.timeout.ms",
    );
}
