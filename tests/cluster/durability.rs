//! What is on disk before it is acknowledged, and what a failing disk does.

use std::fs;
use std::time::Duration;

use raftsman_tests::requests::{ALL, LEADER, batch, produce_to};
use raftsman_tests::{Cluster, until_eq};

use crate::journal::{FIRST_FILE, NO_SWEEPS, until_journal_is_ready};
use crate::strace::{Disk, Syncs};
use crate::{assert_contains, planned};

const SLOW: Disk = Disk::Slow(Duration::from_millis(100));
const CACHING: &str = "write.caching=true";
const SEGMENT: &str = "t-0/00000000000000000000.log";

/// A cluster of three nodes, with broker 2 on `disk`. Its syncs of topic `t` and of its journal are counted.
fn traced_broker(disk: Disk) -> (Cluster, Syncs) {
    let mut cluster = planned(1, &[NO_SWEEPS]);
    cluster.add_broker(3);
    let mut syncs = Syncs::trace(cluster.add_broker(2), &[SEGMENT, FIRST_FILE], disk);
    cluster.start();
    // The sync that makes the journal's file is no commit's.
    if disk == SLOW {
        until_journal_is_ready(&cluster[2]);
        syncs.reset_total();
    }
    (cluster, syncs)
}

/// Checks that each write gets its reply only after a sync of its own.
fn assert_each_write_is_synced(cluster: &Cluster, syncs: &Syncs, acks: i16) {
    let mut client = cluster.leader("t").client();
    for _ in 0..3 {
        let before = syncs.total();
        assert_eq!(client.produce("t", batch("v"), acks).error_code, 0);
        assert!(syncs.total() > before);
    }
}

#[test]
fn a_leader_syncs_before_it_commits() {
    let (cluster, syncs) = traced_broker(SLOW);
    cluster.create_topic("t", "2", &[]);
    assert_each_write_is_synced(&cluster, &syncs, ALL);
}

#[test]
fn acks_1_waits_for_no_sync_and_consumers_do() {
    let (mut cluster, syncs) = traced_broker(Disk::Slow(Duration::from_secs(5)));
    cluster.create_topic("t", "2", &[]);
    let mut client = cluster[2].client();
    (0..3).for_each(|_| assert_eq!(client.produce("t", batch("v"), LEADER).error_code, 0));
    assert_eq!((client.list_offset("t", -1).offset, syncs.total()), (0, 0));
    cluster[2].kill();
}

#[test]
fn what_a_killed_node_left_in_the_page_cache_is_synced_before_it_is_committed() {
    let (mut cluster, syncs) = traced_broker(SLOW);
    cluster.create_topic("t", "2", &[CACHING]);
    cluster[2].client().append("t", batch("v"));
    cluster[2].kill();
    cluster.run("topic alter t -c write.caching=false");
    cluster[2].start();
    until_eq(|| cluster[2].client().list_offset("t", -1).offset, 1);
    assert!(syncs.count(SEGMENT) > 0);
}

#[test]
fn turning_write_caching_off_syncs_what_is_held_and_then_each_write() {
    let (cluster, syncs) = traced_broker(SLOW);
    cluster.create_topic("t", "3:2", &[CACHING]);
    cluster[3].client().append("t", batch("v"));
    assert_eq!(syncs.total(), 0);
    cluster.run(&format!("topic alter t -c write.caching=false --admin {}", cluster.ports().admin(3)));
    until_eq(|| syncs.total(), 1);
    assert_each_write_is_synced(&cluster, &syncs, ALL);
}

#[test]
fn a_follower_that_caches_writes_syncs_for_a_leader_that_does_not() {
    let mut cluster = planned(1, &[]);
    cluster.add_broker(2).flag("--set", "log.write.caching=true");
    cluster.start();
    cluster.create_topic("t", "1:2", &["min.insync.replicas=2"]);
    assert_eq!(cluster[1].client().append("t", batch("v")), 0);
}

#[test]
fn hundreds_of_partitions_on_slow_disks_keep_their_followers() {
    const PARTITIONS: i32 = 300;
    let mut cluster = planned(1, &["replica.lag.time.max.ms=5000"]);
    for id in [2, 3] {
        Syncs::trace(cluster.add_broker(id), &[], Disk::Slow(Duration::from_millis(200)));
    }
    cluster.start();
    cluster.create_topic("t", &["2:3"; PARTITIONS as usize].join(","), &[]);
    let mut client = cluster[2].client();
    for _ in 0..2 {
        let sent: Vec<_> = (0..PARTITIONS).map(|index| client.send(&produce_to("t", index, batch("v"), ALL))).collect();
        sent.iter().for_each(|sent| assert_eq!(client.produced(sent).error_code, 0));
    }
    let changed = cluster.wait_until_replicated("t").iter().filter(|one| one.partition_epoch > 0).count();
    assert_eq!(changed, 0, "so many ISRs have changed");
    [2, 3].into_iter().for_each(|id| cluster[id].kill());
}

#[test]
fn with_write_caching_a_lost_tail_is_reported_unless_another_replica_gives_it_back() {
    let mut cluster = planned(1, &["log.write.caching=true", "replica.high.watermark.checkpoint.interval.ms=10"]);
    cluster.add_broker(2);
    cluster.start();
    let checkpoint = cluster[2].directory.join("replication-offset-checkpoint");
    for (topic, replicas) in [("alone", "2"), ("copied", "2:1")] {
        cluster.create_topic(topic, replicas, &[]);
        (0..3).for_each(|_| _ = cluster[2].client().append(topic, batch("v")));
        until_eq(|| fs::read_to_string(&checkpoint).unwrap_or_default().contains(&format!("{topic} 0 3")), true);
    }
    cluster[2].kill();
    // A power cut leaves the files that were never synced empty.
    for file in ["alone-0/partition.metadata", "alone-0/00000000000000000000.log", "copied-0/00000000000000000000.log"]
    {
        fs::write(cluster[2].directory.join(file), "").unwrap();
    }
    cluster[2].start();
    assert_contains(&cluster[2].log(), "alone-0: the log ends at 0, below its stored high watermark 3");

    until_eq(|| cluster.partition("copied").isr.len(), 2);
    (0..4).for_each(|_| _ = cluster.leader("alone").client().append("alone", batch("new")));
    let health = cluster.try_run("cluster health").unwrap_err();
    assert_contains(&health, "alone-0 on node 2 (offsets 0 to 2)");
    assert!(!health.contains("copied-0 on node"), "{health}");
}

#[test]
fn with_flush_messages_1_a_leader_syncs_before_it_answers() {
    let (cluster, syncs) = traced_broker(SLOW);
    cluster.create_topic("t", "2", &["flush.messages=1", CACHING]);
    assert_each_write_is_synced(&cluster, &syncs, LEADER);
    assert_each_write_is_synced(&cluster, &syncs, ALL);
}

#[test]
fn a_follower_syncs_before_it_counts() {
    let (cluster, syncs) = traced_broker(SLOW);
    cluster.create_topic("t", "3:2", &[]);
    assert_each_write_is_synced(&cluster, &syncs, ALL);
}

#[test]
fn flush_messages_counts_records_and_flush_ms_syncs_the_rest() {
    let (cluster, syncs) = traced_broker(SLOW);
    cluster.create_topic("t", "2", &["flush.messages=10", CACHING]);
    let (mut client, before) = (cluster[2].client(), syncs.total());
    for round in 1..=2 {
        (0..10).for_each(|_| _ = client.append("t", batch("v")));
        until_eq(|| syncs.total(), before + round);
    }
    cluster.run(&format!("topic alter t -c flush.ms=50 --admin {}", cluster.ports().admin(2)));
    client.append("t", batch("v"));
    until_eq(|| syncs.total(), before + 3);
}

#[test]
fn a_leader_left_alone_syncs_what_it_holds_and_then_each_write() {
    let (mut cluster, syncs) = traced_broker(SLOW);
    cluster.create_topic("t", "2:3", &[CACHING]);
    let before = syncs.total();
    (0..10).for_each(|_| _ = cluster[2].client().append("t", batch("v")));
    assert_eq!(syncs.total(), before, "two copies need no sync");

    cluster[3].kill();
    until_eq(|| syncs.total() > before, true);
    assert_each_write_is_synced(&cluster, &syncs, ALL);
}

#[test]
fn a_failed_sync_takes_the_replica_offline_and_moves_leadership() {
    let (cluster, _) = traced_broker(Disk::Failing);
    cluster.create_topic("t", "2:3", &[CACHING]);
    cluster[2].client().append("t", batch("v"));
    cluster.run("topic alter t -c flush.ms=1");
    cluster[2].client().produce("t", batch("v"), LEADER);

    until_eq(|| cluster.partition("t").isr, [3]);
    assert_eq!(cluster.leader("t").id, 3);
    assert_contains(&cluster[2].log(), "Input/output error");
}
