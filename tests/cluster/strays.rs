//! Partition directories are deleted only on a recorded decision (rule 13). Others are set aside, and can be adopted.

use std::fs;

use raftsman_tests::requests::{self, batch, batch_at};
use raftsman_tests::{Cluster, copy_directory, until_eq};

use crate::{assert_contains, running, values, with_one_voter};

fn problems(cluster: &Cluster) -> String {
    cluster.admin().problems().unwrap().join("\n")
}

#[test]
fn a_broker_that_was_away_deletes_what_was_deleted_or_moved_meanwhile() {
    let mut cluster = with_one_voter(2, &["metadata.log.max.entries.between.snapshots=10"]);
    for topic in ["deleted", "recreated", "moved"] {
        cluster.create_topic(topic, "1:2", &[]);
        cluster[1].client().append(topic, batch("old"));
    }
    cluster[2].stop();
    cluster.run("topic delete deleted");
    cluster.run("topic delete recreated");
    cluster.admin().create_topic("recreated", "1:2", &[]);
    let plan = r#"{"version":1,"partitions":[{"topic":"moved","partition":0,"replicas":[1]}]}"#;
    fs::write(cluster.path("plan.json"), plan).unwrap();
    cluster.run("reassign execute --reassignment-json-file plan.json --wait");
    // The decisions reach node 2 in a snapshot.
    (0..30).for_each(|number| cluster.admin().create_topic(&format!("t{number}"), "1", &[]));

    cluster.start();
    assert!(!cluster[2].directory.join("stray").exists());
    for partition in ["deleted-0", "recreated-0", "moved-0"] {
        assert_eq!(cluster[2].replica(partition).values(), [""; 0]);
    }
}

#[test]
fn a_copy_of_a_deleted_topic_is_set_aside_reported_and_adopted() {
    let mut cluster = with_one_voter(2, &[]);
    cluster.create_topic("orders", "1:2,2:1", &["retention.ms=-1"]);
    // The log gets a later leader epoch than a new topic has, and records older than the default retention.
    cluster[1].client().append("orders", batch_at(raftsman_ids::Timestamp(1), "first"));
    copy_directory(&cluster[1].replica("orders-0").directory, &cluster.path("short"));
    cluster[1].stop();
    cluster.start();
    cluster.leader("orders").client().append("orders", batch_at(raftsman_ids::Timestamp(2), "second"));
    copy_directory(&cluster[2].replica("orders-0").directory, &cluster.path("full"));
    cluster.run("topic delete orders");
    cluster.create_topic("orders", "1:2", &[]);
    cluster[1].client().append("orders", batch("new"));

    cluster[2].stop();
    cluster[1].stop();
    copy_directory(&cluster.path("short"), &cluster[1].replica("orders-3").directory);
    copy_directory(&cluster.path("full"), &cluster[2].replica("orders-3").directory);
    (1..=2).for_each(|id| cluster[id].spawn());
    (1..=2).for_each(|id| cluster[id].wait_until_ready());
    until_eq(|| problems(&cluster).contains("orders-3 on node 2 (stray/"), true);

    assert_contains(&cluster.try_run("topic adopt orders").unwrap_err(), "already exists");
    assert_contains(&cluster.try_run("topic adopt other").unwrap_err(), "no broker has set aside");
    assert_contains(&cluster.try_run("topic adopt orders --as old -p 2").unwrap_err(), "need 4 partitions");
    assert_contains(&cluster.run("topic adopt orders --as old --dry-run"), "Would adopt");
    assert_contains(&cluster.run("topic adopt orders --as old"), "3 of the partitions have no directory");
    cluster.wait_until_healthy();
    let leader = cluster.wait_until_replicated("old")[3].leader;
    let reply = cluster[leader].client().call(&requests::produce_to("old", 3, batch("third"), requests::ALL));
    assert_eq!(reply.responses[0].partition_responses[0].base_offset, 2);

    (1..=2).for_each(|id| cluster[id].kill());
    cluster.start();
    assert_eq!(cluster[1].replica("old-3").values(), ["first", "second", "third"]);
    assert_eq!(values(&cluster, "orders"), ["new"]);
}

#[test]
fn a_replica_whose_directory_was_set_aside_does_not_empty_the_others() {
    let mut cluster = with_one_voter(3, &[]);
    cluster.create_topic("t", "2:3", &[]);
    cluster[2].client().append("t", batch("kept"));
    [3, 2].into_iter().for_each(|id| cluster[id].stop());
    let foreign = format!("version: 0\ntopic_id: {}", raftsman_ids::TopicId::random());
    fs::write(cluster[2].replica("t-0").directory.join("partition.metadata"), foreign).unwrap();
    [2, 3].into_iter().for_each(|id| cluster[id].start());
    assert_eq!(values(&cluster, "t"), ["kept"]);
}

#[test]
fn a_directory_in_the_place_of_a_new_topic_or_of_no_topic_is_kept() {
    let (mut cluster, other) = (running(1, &[]), running(1, &[]));
    other.create_topic("orders", "1", &[]);
    other[1].client().append("orders", batch("theirs"));
    copy_directory(&other[1].replica("orders-0").directory, &cluster[1].replica("orders-0").directory);
    cluster.create_topic("orders", "1", &[]);
    assert_eq!(values(&cluster, "orders"), [""; 0]);
    cluster.run("topic adopt orders --as theirs");
    assert_eq!(values(&cluster, "theirs"), ["theirs"]);
    assert_ne!(cluster[1].client().new_producer().id.0 / 10_000, other[1].client().new_producer().id.0 / 10_000);

    cluster[1].stop();
    fs::create_dir(cluster[1].directory.join("backup-2026")).unwrap();
    fs::write(cluster[1].directory.join("backup-2026/notes"), "kept").unwrap();
    cluster[1].start();
    assert_contains(&problems(&cluster), "backup-2026 on node 1");
    let folder = fs::read_dir(cluster[1].directory.join("stray")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(fs::read_to_string(folder.join("backup-2026/notes")).unwrap(), "kept");
    fs::remove_dir_all(folder).unwrap();
    cluster.wait_until_healthy();
}
