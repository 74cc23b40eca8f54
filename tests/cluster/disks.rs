//! Bytes that rot.

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;

use raftsman_tests::requests::{self, batch, keyed};
use raftsman_tests::{Cluster, Node, entries, until, until_eq};

use crate::{planned, running, with_one_voter};

const SCRUB_OFTEN: &str = "log.scrub.interval.ms=200";

/// Flips a byte in the value of the `nth` batch.
fn rot(node: &Node, nth: usize) {
    let replica = node.replica("t-0");
    let position = replica.headers()[..=nth].iter().map(|header| header.size()).sum::<usize>() - 2;
    let file = OpenOptions::new().write(true).open(&replica.segments()[0]).unwrap();
    file.write_all_at(&[!replica.bytes()[position]], position as u64).unwrap();
}

/// Writes five records to a new topic, and returns the bytes that each replica then holds.
fn fill(cluster: &Cluster, replicas: &str) -> Vec<u8> {
    cluster.create_topic("t", replicas, &[]);
    (0..5).for_each(|number| _ = cluster.leader("t").client().append("t", batch(format!("value {number}"))));
    cluster.leader("t").replica("t-0").bytes()
}

pub(crate) fn wait_for_problem(cluster: &Cluster, part: &str) {
    until(part, || {
        let problems = cluster.admin().problems()?.join("; ");
        anyhow::ensure!(problems.contains(part), "{problems}");
        Ok(())
    });
}

#[test]
fn a_damaged_leader_stands_aside_and_two_damaged_replicas_mend_each_other() {
    let cluster = with_one_voter(2, &[SCRUB_OFTEN]);
    let sound = fill(&cluster, "1:2");
    rot(&cluster[1], 1);
    until_eq(|| (cluster.partition("t").leader, cluster[1].replica("t-0").bytes() == sound), (2, true));
    cluster.wait_until_healthy();

    rot(&cluster[1], 0);
    rot(&cluster[2], 3);
    until_eq(|| [1, 2].map(|id| cluster[id].replica("t-0").bytes() == sound), [true, true]);
    cluster.wait_until_healthy();
}

#[test]
fn damage_in_the_only_copy_is_reported_kept_and_never_copied() {
    let cluster = with_one_voter(2, &[]);
    let sound = fill(&cluster, "1");
    rot(&cluster[1], 2);
    cluster.run(&format!("reassign execute {}", crate::moves::assignment_file(&cluster, "t", &[1, 2])));
    wait_for_problem(&cluster, "damaged: t-0 on node 1 (offsets 2 to 2");

    assert_eq!(cluster[2].replica("t-0").values(), ["value 0", "value 1"]);
    assert_eq!(cluster[1].replica("t-0").bytes().len(), sound.len());
    let after = entries(&cluster[1].client().fetch("t", 3).records.unwrap());
    assert_eq!(after.iter().map(|entry| entry.offset).collect::<Vec<_>>(), [3, 4]);
    assert_eq!(cluster[1].log().matches("the log is damaged").count(), 1);
}

#[test]
fn a_replica_that_is_compacted_otherwise_than_its_leader_is_copied_afresh() {
    let mut cluster = planned(1, &[SCRUB_OFTEN]);
    cluster.add_broker(2).flag("--set", "log.cleaner.enable=false");
    cluster.start();
    cluster.create_topic("t", "1:2", &["cleanup.policy=compact", "segment.bytes=300", "min.cleanable.dirty.ratio=0"]);
    (0..9).for_each(|number| _ = cluster[1].client().append("t", keyed("key", Some(&number.to_string()))));
    until_eq(|| cluster[1].replica("t-0").values(), ["7", "8"]);
    rot(&cluster[2], 1);
    until_eq(|| cluster[2].replica("t-0").bytes() == cluster[1].replica("t-0").bytes(), true);
    cluster.wait_until_healthy();
}

#[test]
fn a_new_replica_copies_a_log_that_starts_inside_a_batch() {
    let cluster = running(2, &[]);
    cluster.create_topic("t", "1", &[]);
    let mut three = raftsman_records::BatchBuilder::new(raftsman_records::Codec::None);
    (0..3).for_each(|_| three.push(raftsman_ids::Timestamp::now(), None, Some(b"v")));
    cluster[1].client().append("t", three.finish());
    cluster.run("topic delete-records t --partition 0 --before-offset 2");
    cluster.run(&format!("reassign execute --wait {}", crate::moves::assignment_file(&cluster, "t", &[2])));
    assert_eq!(cluster.leader("t").client().list_offset("t", requests::EARLIEST).offset, 2);
    assert_eq!(cluster[2].client().append("t", batch("next")), 3);
}
