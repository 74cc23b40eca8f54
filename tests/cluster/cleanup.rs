//! Retention, DeleteRecords and compaction.

use std::fs::File;
use std::os::unix::fs::FileExt;

use kafka_protocol::ResponseError;
use raftsman_tests::requests::{ALL, EARLIEST, LATEST, batch, keyed, sequenced};
use raftsman_tests::{Cluster, Entry, read_all, until_eq};

use crate::moves::assignment_file;
use crate::{assert_contains, running, with_one_voter};

/// Every batch of these tests gets a segment of its own.
const TINY_SEGMENTS: &str = "segment.bytes=100";
const EAGER: [&str; 3] = ["cleanup.policy=compact", "min.cleanable.dirty.ratio=0", TINY_SEGMENTS];

fn offsets(entries: Vec<Entry>) -> Vec<i64> {
    entries.iter().map(|entry| entry.offset).collect()
}

fn stored(cluster: &Cluster, node: i32, topic: &str) -> Vec<i64> {
    offsets(cluster[node].replica(&format!("{topic}-0")).entries())
}

/// Each letter is a record's key.
fn write_keys(cluster: &Cluster, topic: &str, keys: &str) {
    let mut client = cluster.leader(topic).client();
    keys.chars().for_each(|key| _ = client.append(topic, keyed(&key.to_string(), Some("v"))));
}

#[test]
fn retention_by_size_and_then_by_time_deletes_on_every_replica() {
    let cluster = with_one_voter(2, &[]);
    let three_batches = format!("retention.bytes={}", 3 * batch("v").len());
    cluster.create_topic("t", "1:2", &[TINY_SEGMENTS, &three_batches]);
    let mut client = cluster[1].client();
    (0..10).for_each(|_| _ = client.append("t", batch("v")));
    until_eq(|| [1, 2].map(|id| stored(&cluster, id, "t")), [[7, 8, 9]; 2]);
    assert_eq!(client.fetch("t", 6).error_code, ResponseError::OffsetOutOfRange.code());

    cluster.run("topic alter t -c retention.ms=1");
    let files = |id: i32| ["log", "deleted"].map(|extension| cluster[id].replica("t-0").files(extension).len());
    until_eq(|| [1, 2].map(|id| (stored(&cluster, id, "t").len(), files(id))), [(0, [1, 0]); 2]);
    assert_eq!([EARLIEST, LATEST].map(|which| client.list_offset("t", which).offset), [10, 10]);
    assert_eq!(client.append("t", batch("v")), 10);
}

#[test]
fn deleted_records_stay_deleted_for_a_new_leader_and_a_follower_left_behind() {
    let mut cluster = with_one_voter(4, &[]);
    cluster.create_topic("t", "2:3:4", &[]);
    cluster[4].stop();
    (0..10).for_each(|_| _ = cluster[2].client().append("t", batch("v")));
    cluster.run("topic delete-records t --partition 0 --before-offset 7");

    cluster[2].kill();
    assert_eq!(cluster.leader("t").client().list_offset("t", EARLIEST).offset, 7);
    cluster.start();
    let starts = || cluster.partition("t").replica_states.iter().map(|one| one.log_start_offset).collect::<Vec<_>>();
    until_eq(starts, [7; 3]);
    assert_eq!(stored(&cluster, 4, "t"), [7, 8, 9]);
    assert_eq!(offsets(read_all(&cluster, "t", 0)), [7, 8, 9]);
}

#[test]
fn a_new_follower_copies_a_compacted_log_across_its_gaps_and_can_lead() {
    let mut cluster = with_one_voter(3, &[]);
    cluster.create_topic("t", "2", &EAGER);
    cluster.run("topic alter t -c delete.retention.ms=0");
    write_keys(&cluster, "t", "aabacccbd");
    cluster[2].client().append("t", keyed("d", None));
    write_keys(&cluster, "t", "e");
    let survivors = [3, 6, 7, 10];
    until_eq(|| stored(&cluster, 2, "t"), survivors);

    cluster.run(&format!("reassign execute --wait {}", assignment_file(&cluster, "t", &[2, 3])));
    cluster[2].kill();
    assert_eq!(cluster.leader("t").id, 3);
    assert_eq!(offsets(read_all(&cluster, "t", 0)), survivors);
    write_keys(&cluster, "t", "af");
    until_eq(|| offsets(read_all(&cluster, "t", 0)), [6, 7, 10, 11, 12]);
}

#[test]
fn a_follower_learns_a_producer_whose_records_were_all_compacted_away() {
    let mut cluster = with_one_voter(3, &[]);
    cluster.create_topic("t", "2", &[TINY_SEGMENTS, "min.cleanable.dirty.ratio=0"]);
    let producer = cluster[2].client().new_producer();
    write_keys(&cluster, "t", "a");
    assert_eq!(cluster[2].client().append("t", sequenced(producer, 0, "no key")), 1);
    write_keys(&cluster, "t", "ab");
    cluster.run("topic alter t -c cleanup.policy=compact");
    until_eq(|| stored(&cluster, 2, "t"), [2, 3]);

    cluster.run(&format!("reassign execute --wait {}", assignment_file(&cluster, "t", &[2, 3])));
    cluster[2].kill();
    cluster.run("topic alter t -c cleanup.policy=delete");
    let mut client = cluster.leader("t").client();
    until_eq(|| client.produce("t", sequenced(producer, 0, "no key"), ALL).base_offset, 1);
}

#[test]
fn a_partition_that_cannot_be_cleaned_is_reported_and_holds_up_no_other() {
    let cluster = running(1, &[]);
    cluster.create_topic("damaged", "1", &[TINY_SEGMENTS, "min.cleanable.dirty.ratio=0"]);
    write_keys(&cluster, "damaged", "aaa");
    let segment = File::options().write(true).open(&cluster[1].replica("damaged-0").segments()[1]).unwrap();
    segment.write_all_at(b"?", segment.metadata().unwrap().len() - 2).unwrap();
    cluster.run("topic alter damaged -c cleanup.policy=compact");

    until_eq(|| cluster.admin().problems().unwrap().concat().contains("impossible to clean"), true);
    assert_contains(&cluster.try_run("cluster health").unwrap_err(), "impossible to clean: damaged-0");
    cluster.create_topic("sound", "1", &EAGER);
    write_keys(&cluster, "sound", "aaab");
    until_eq(|| stored(&cluster, 1, "sound"), [2, 3]);
    assert_eq!(cluster[1].log().matches("cannot be compacted").count(), 1);

    cluster.run("topic delete damaged");
    cluster.wait_until_healthy();
}
