//! Wrong wall clocks: one deletes nothing, and is reported.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::Duration;

use raftsman_ids::Timestamp;
use raftsman_tests::requests::{self, EARLIEST, batch, keyed, sequenced};
use raftsman_tests::{Cluster, Node, read_all, require, until_eq};

use crate::{assert_contains, planned};

/// A shift, in seconds, that is past every default retention.
const EIGHT_DAYS: i64 = 8 * 86_400;
const SETTINGS: &[&str] = &["offsets.retention.check.interval.ms=100", "offsets.topic.num.partitions=1"];

/// A cluster of `nodes` nodes, not yet started, whose clocks can be shifted.
fn with_clocks(voters: i32, nodes: i32) -> Cluster {
    require("cc --version");
    let mut cluster = planned(voters, SETTINGS);
    (voters + 1..=nodes).for_each(|id| _ = cluster.add_broker(id));
    let (source, library) = (cluster.path("wrong_clock.c"), cluster.path("wrong_clock.so"));
    fs::write(&source, include_str!("wrong_clock.c")).unwrap();
    assert!(Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status().unwrap().success());
    for id in 1..=nodes {
        let shift = cluster[id].directory.with_extension("shift");
        fs::write(&shift, 0_i64.to_ne_bytes()).unwrap();
        let variables = [format!("LD_PRELOAD={}", library.display()), format!("CLOCK_SHIFT_FILE={}", shift.display())];
        cluster[id].wrapper = ["env".to_owned()].into_iter().chain(variables).collect();
    }
    cluster
}

fn shift_clock(node: &Node, seconds: i64) {
    let file = File::options().write(true).open(node.directory.with_extension("shift")).unwrap();
    file.write_all_at(&seconds.to_ne_bytes(), 0).unwrap();
}

/// Waits for a wrong clock to be reported. That takes a second, in which every check of these tests has run
/// several times.
#[track_caller]
fn wait_for_report(cluster: &Cluster, id: i32, reason: &str) {
    let report = format!("node {id} expires nothing by time, because ");
    let is_reported = |line: &str| line.contains(&report) && line.contains(reason);
    until_eq(|| cluster.try_run("cluster health").is_err_and(|said| said.lines().any(is_reported)), true);
    assert_contains(&cluster[id].log(), reason);
}

fn starts(cluster: &Cluster) -> Vec<i64> {
    cluster.partition("t").replica_states.iter().map(|one| one.log_start_offset).collect()
}

#[test]
fn a_clock_that_jumps_ahead_expires_no_record_offset_or_producer() {
    let mut cluster = with_clocks(3, 3);
    cluster.start();
    let id = cluster.coordinator("g").id;
    cluster.create_topic("t", &format!("{id}:{}", id % 3 + 1), &[]);
    let mut client = cluster[id].client();
    let first = sequenced(client.new_producer(), 0, "v");
    client.append("t", first.clone());
    assert_eq!(client.call_at(7, &requests::offset_commit("g", "t", 1)).topics[0].partitions[0].error_code, 0);

    // The follower's clock, and then that of the leader and coordinator.
    for wrong in [id % 3 + 1, id] {
        shift_clock(&cluster[wrong], EIGHT_DAYS);
        wait_for_report(&cluster, wrong, "ahead of the majority's");
        assert_eq!(client.append("t", first.clone()), 0, "the retry is stored again");
        assert_eq!(starts(&cluster), [0, 0]);
        assert_eq!(client.call_at(7, &requests::offset_fetch("g")).topics[0].partitions[0].committed_offset, 1);
        shift_clock(&cluster[wrong], 0);
        cluster.wait_until_healthy();
    }
}

#[test]
fn a_broker_that_starts_with_a_wrong_clock_expires_no_record_tombstone_or_producer() {
    let mut cluster = with_clocks(1, 3);
    cluster.start();
    cluster.create_topic("t", "2", &[]);
    cluster.create_topic("keys", "2", &["cleanup.policy=compact", "min.cleanable.dirty.ratio=0", "segment.bytes=100"]);
    let mut client = cluster[2].client();
    let first = sequenced(client.new_producer(), 0, "v");
    client.append("t", first.clone());
    for (key, value) in [("a", Some("v")), ("a", None), ("b", Some("v"))] {
        client.append("keys", keyed(key, value));
    }
    let kept = |cluster: &Cluster| Vec::from_iter(cluster[2].replica("keys-0").entries().iter().map(|one| one.offset));
    until_eq(|| kept(&cluster), [1, 2]);

    cluster[2].kill();
    shift_clock(&cluster[2], EIGHT_DAYS);
    cluster[2].start();
    wait_for_report(&cluster, 2, "ahead of the majority's");
    assert_eq!(cluster.leader("t").client().append("t", first.clone()), 0, "the retry is stored again");
    assert_eq!((starts(&cluster), kept(&cluster)), (vec![0], vec![1, 2]));

    cluster[2].kill();
    shift_clock(&cluster[2], -EIGHT_DAYS);
    cluster[2].start();
    wait_for_report(&cluster, 2, "behind the majority's");
    assert_eq!(cluster.leader("t").client().append("t", first), 0, "the retry is stored again");
}

#[test]
fn a_slow_clock_stamps_nothing_that_a_right_one_would_expire() {
    let mut cluster = with_clocks(1, 3);
    cluster.start();
    cluster.create_topic("t", "1", &["message.timestamp.type=LogAppendTime"]);
    shift_clock(&cluster[1], -EIGHT_DAYS);
    let stamped = cluster[1].client().produce("t", batch("v"), requests::ALL).log_append_time_ms;
    assert!(Timestamp::now().since(Timestamp(stamped)) < Duration::from_hours(1), "it is stamped {stamped}");
    wait_for_report(&cluster, 1, "behind the majority's");
}

#[test]
fn two_clocks_that_disagree_expire_nothing_and_two_that_agree_do() {
    let mut cluster = with_clocks(1, 2);
    cluster.start();
    cluster.create_topic("t", "1:2", &[]);
    cluster[1].client().append("t", batch("v"));
    shift_clock(&cluster[1], EIGHT_DAYS);
    wait_for_report(&cluster, 1, "no majority of the nodes' clocks agrees");
    assert_eq!(read_all(&cluster, "t", 0).len(), 1);

    shift_clock(&cluster[2], EIGHT_DAYS);
    until_eq(|| starts(&cluster), [1, 1]);
}

#[test]
fn a_single_node_goes_by_its_own_clock() {
    let mut cluster = with_clocks(1, 1);
    cluster.start();
    cluster.create_topic("t", "1", &[]);
    cluster[1].client().append("t", batch("v"));
    shift_clock(&cluster[1], EIGHT_DAYS);
    until_eq(|| cluster[1].client().list_offset("t", EARLIEST).offset, 1);
}
