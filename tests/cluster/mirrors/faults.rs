//! Failovers, and a source that loses or replaces what was copied.

use std::fs;

use anyhow::ensure;
use raftsman_rpc::admin::MirrorState;
use raftsman_tests::requests::{batch, keyed};
use raftsman_tests::{Cluster, Load, copy_directory, read_all, until, until_eq};

use super::{bounds, create, describe, fill, pair, wait_for_status, wait_until_copied, write};
use crate::cleanup::{EAGER, stored, write_keys};
use crate::groups::{commit, committed};
use crate::{assert_contains, running, values};

/// Waits until each partition of the copy has all that the source has now.
#[track_caller]
fn wait_for_progress(source: &Cluster, target: &Cluster) {
    let goals = bounds(source, "t");
    until("the copy moves on", || {
        let copied = bounds(target, "t");
        ensure!(copied.len() == 3 && copied.iter().zip(&goals).all(|(at, goal)| at.1 >= goal.1), "it is at {copied:?}");
        Ok(())
    });
}

#[test]
fn killing_each_node_on_both_sides_loses_and_doubles_nothing() {
    let (mut source, mut target) = (running(3, &[]), running(3, &[]));
    source.create_topic("t", "1:2:3,2:3:1,3:1:2", &["min.insync.replicas=2"]);
    let load = Load::start(&source, "t", 0);
    target.run(&format!("mirror create m --source {}", source[1].kafka_address()));
    // The only address that the mirror is given dies at once.
    for id in 1..=3 {
        source[id].kill();
        target[id].kill();
        load.wait_for_progress();
        commit(&source, "g", "t", id.into());
        wait_for_progress(&source, &target);
        until_eq(|| committed(&target, "g"), [format!("t@{id}")]);
        source.start();
        target.start();
    }
    load.finish(&source);
    target.run("mirror promote m");
    target.run("mirror verify m");
    for partition in target.wait_until_replicated("t") {
        assert_eq!(read_all(&target, "t", partition.index), read_all(&source, "t", partition.index));
        let copies = [1, 2, 3].map(|id| target[id].replica(&format!("t-{}", partition.index)).bytes());
        assert!(copies.iter().all(|copy| *copy == copies[0]), "the replicas of {partition:?} differ");
    }
}

#[test]
fn a_topic_that_the_source_makes_anew_stops_until_it_is_deleted_here() {
    let (source, target) = pair();
    ["t", "other"].into_iter().for_each(|topic| fill(&source, topic, "a"));
    target.run(&create(&source, "m"));
    wait_until_copied(&source, &target, "t");
    source.run("topic delete t");
    wait_for_status(&target, &["t-0: the source no longer has the topic"]);
    fill(&source, "t", "xyz");
    wait_for_status(&target, &["t-0: the source has deleted the topic, and created another"]);
    assert_eq!(describe(&target, "m").unwrap().state(), MirrorState::Stopped);
    target[1].wait_for_log("t-0: the mirror has stopped");
    assert_contains(
        &target[1].get("/metrics").body,
        r#"raftsman_mirror_stopped{mirror="m",partition="0",topic="t"} 1"#,
    );
    assert_contains(&target.try_run("mirror verify m").unwrap_err(), "t-0 differs");

    ["t", "other"].into_iter().for_each(|topic| commit(&source, "g", topic, 1));
    until_eq(|| committed(&target, "g"), ["other@1"]);
    assert_eq!(values(&target, "t"), ["a"]);
    target.run("topic delete t");
    wait_until_copied(&source, &target, "t");
    assert_eq!(values(&target, "t"), ["x", "y", "z"]);
}

#[test]
fn a_source_that_is_restored_from_an_old_copy_stops_the_partitions_that_it_lost() {
    let (mut source, mut target) = pair();
    let topics = ["shorter", "rewritten", "whole"];
    topics.into_iter().for_each(|topic| fill(&source, topic, "a"));
    source[1].stop();
    copy_directory(&source[1].directory, &source.path("copy"));
    source.start();
    ["shorter", "rewritten"].into_iter().for_each(|topic| write(&source, topic, "bc"));
    target.run(&create(&source, "m"));
    topics.into_iter().for_each(|topic| wait_until_copied(&source, &target, topic));

    target[1].freeze();
    source[1].stop();
    fs::remove_dir_all(&source[1].directory).unwrap();
    copy_directory(&source.path("copy"), &source[1].directory);
    source.start();
    ["rewritten", "whole"].into_iter().for_each(|topic| write(&source, topic, "xyz"));
    target[1].thaw();
    let causes = ["shorter-0: the source has lost records", "rewritten-0: the source has other records"];
    wait_for_status(&target, &causes);
    wait_until_copied(&source, &target, "whole");
    assert_contains(&target.try_run("mirror verify m").unwrap_err(), "rewritten-0 differs from the source at offset 1");

    // Neither growing past the copy's end nor a restart here makes the two logs one again.
    write(&source, "shorter", "xyz");
    target[1].kill();
    target.start();
    wait_for_status(&target, &["and 1 more: the source has other records"]);
    assert_contains(&target.run("mirror promote m --force"), "missing: rewritten-0");
    assert_eq!(topics.map(|topic| values(&target, topic).concat()), ["abc", "abc", "axyz"]);
}

#[test]
fn after_an_outage_deleted_records_are_skipped_and_a_missed_tombstone_is_noticed() {
    let (source, mut target) = pair();
    let deleting = ["trimmed", "emptied"];
    deleting.into_iter().for_each(|topic| fill(&source, topic, "a"));
    for topic in ["tombstone", "overwritten"] {
        source.create_topic(topic, "1", &[&EAGER[..], &["delete.retention.ms=0"]].concat());
        write_keys(&source, topic, "ab");
    }
    target.run(&create(&source, "m"));
    ["trimmed", "emptied", "tombstone", "overwritten"]
        .into_iter()
        .for_each(|topic| wait_until_copied(&source, &target, topic));
    target[1].stop();

    for (topic, start) in deleting.into_iter().zip([3, 4]) {
        write(&source, topic, "bcd");
        source.run(&format!("topic delete-records {topic} --partition 0 --before-offset {start}"));
    }
    source[1].client().append("tombstone", keyed("a", None));
    write_keys(&source, "tombstone", "cd");
    write_keys(&source, "overwritten", "aacd");
    until_eq(|| ["tombstone", "overwritten"].map(|topic| stored(&source, 1, topic)), [vec![1, 3, 4], vec![1, 3, 4, 5]]);
    target.start();
    wait_for_status(&target, &["tombstone-0: the source dropped a tombstone before it was copied: at offset 0"]);
    target[1].wait_for_log("trimmed-0: the source deleted offsets 1 to 2 before they were copied");

    target.run("mirror promote m --topics trimmed|emptied|overwritten");
    deleting.into_iter().for_each(|topic| assert_eq!(target[1].client().append(topic, batch("e")), 4));
    assert_eq!(deleting.map(|topic| values(&target, topic).concat()), ["de", "e"]);
}
