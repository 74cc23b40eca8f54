//! Objects that are lost or damaged, and replicas that lack what the bucket has.

use std::fs;
use std::path::Path;

use kafka_protocol::ResponseError::KafkaStorageError;
use raftsman_tests::requests::batch;
use raftsman_tests::{Cluster, copy_directory, entries, until_eq};

use super::{
    LATEST_TIERED, TIERED, back_up, block_with, bounds, fill_tiered, in_bucket, objects, offset, read,
    wait_for_local_start, wait_for_problem, with_bucket, write,
};
use crate::assert_contains;

/// Changes the last record's value.
fn spoil(block: &Path) {
    let mut bytes = fs::read(block).unwrap();
    *bytes.iter_mut().nth_back(1).unwrap() = b'?';
    fs::write(block, bytes).unwrap();
}

/// Waits for a fetch to fail. It must give no record meanwhile, since that would be a wrong one or a later one.
#[track_caller]
fn wait_until_unreadable(cluster: &Cluster, offset: i64) {
    let fetch = || {
        let fetched = cluster.leader("t").client().fetch("t", offset);
        assert_eq!(entries(&fetched.records.unwrap_or_default()), []);
        fetched.error_code
    };
    until_eq(fetch, KafkaStorageError.code());
}

#[test]
fn a_lost_block_is_an_error_and_never_a_skip_until_it_is_put_back() {
    let cluster = with_bucket(1, &[]);
    fill_tiered(&cluster, "t", "1", "abcde");
    back_up(&cluster);
    let blocks = ["b", "c"].map(|letter| block_with(&cluster, letter)).map(|path| (fs::read(&path).unwrap(), path));
    fs::remove_file(&blocks[0].1).unwrap();
    spoil(&blocks[1].1);

    for (offset, fault) in [(1, "is missing"), (2, "is damaged")] {
        wait_until_unreadable(&cluster, offset);
        wait_for_problem(&cluster, &["part of t-0 cannot be read", fault]);
    }
    assert_contains(&cluster.try_run("backup verify").unwrap_err(), "2 faults");
    wait_for_problem(&cluster, &["the last backup", "is damaged"]);
    write(&cluster, "t", "f");
    wait_for_local_start(&cluster, "t", 5);
    wait_until_unreadable(&cluster, 2);

    blocks.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
    assert_eq!(read(&cluster, "t"), "abcdef");
    cluster.run("backup verify");
    cluster.wait_until_healthy();
}

#[test]
fn a_recovery_from_metadata_that_had_missed_uploads_finds_them_and_sweeps_none() {
    let mut cluster = with_bucket(1, &[]);
    fill_tiered(&cluster, "begun", "1", "abc");
    cluster.create_topic("empty", "1", &TIERED);
    cluster[1].stop();
    let (raft, older) = (cluster[1].directory.join("raft"), cluster.path("older-raft"));
    copy_directory(&raft, &older);
    cluster[1].start();
    for (topic, letters, local_start) in [("begun", "def", 5), ("empty", "ghi", 2)] {
        write(&cluster, topic, letters);
        wait_for_local_start(&cluster, topic, local_start);
    }
    cluster[1].kill();
    fs::remove_dir_all(&raft).unwrap();
    fs::rename(&older, &raft).unwrap();

    cluster.run("cluster recover --data-dir node1 --yes");
    cluster[1].start();
    until_eq(|| ["begun", "empty"].map(|topic| offset(&cluster, topic, LATEST_TIERED)), [4, 1]);
    until_eq(|| objects(&cluster, "manifest").len(), 2);
    assert_eq!([read(&cluster, "begun"), read(&cluster, "empty"), in_bucket(&cluster)], ["abcdef", "ghi", "abcdegh"]);
    cluster.wait_until_healthy();
}

#[test]
fn a_backup_mends_a_tiered_segment_that_is_still_on_disk_rather_than_name_a_damaged_one() {
    let cluster = with_bucket(1, &[]);
    cluster.create_topic("t", "1", &TIERED[..2]);
    write(&cluster, "t", "abc");
    back_up(&cluster);
    fs::remove_file(block_with(&cluster, "a")).unwrap();
    back_up(&cluster);
    cluster.run("backup verify");

    spoil(&block_with(&cluster, "b"));
    assert_contains(&cluster.try_run("backup verify").unwrap_err(), "is damaged");
    back_up(&cluster);
    cluster.run("backup verify");
}

#[test]
fn lost_blocks_are_uploaded_again_from_the_disk_and_a_lost_manifest_is_made_again() {
    let mut cluster = with_bucket(1, &[]);
    cluster.create_topic("t", "1", &TIERED[..2]);
    write(&cluster, "t", "abcde");
    until_eq(|| offset(&cluster, "t", LATEST_TIERED), 3);
    fs::remove_file(block_with(&cluster, "a")).unwrap();
    spoil(&block_with(&cluster, "b"));
    fs::remove_file(block_with(&cluster, "c").with_file_name("index")).unwrap();
    cluster.run("topic alter t -c local.retention.bytes=1");
    wait_for_local_start(&cluster, "t", 4);
    cluster[1].wait_for_log("a segment is uploaded again");
    until_eq(|| in_bucket(&cluster), "abcd");
    assert_eq!(read(&cluster, "t"), "abcde");

    cluster[1].kill();
    objects(&cluster, "manifest").into_iter().for_each(|manifest| fs::remove_file(manifest).unwrap());
    cluster[1].start();
    assert_eq!(read(&cluster, "t"), "abcde");
    cluster[1].wait_for_log("its manifest is made again");
    cluster.wait_until_healthy();
}

#[test]
fn a_replica_that_is_elected_from_behind_the_bucket_goes_on_from_the_buckets_end() {
    let mut cluster = with_bucket(3, &[]);
    cluster.create_topic("t", "2:3", &[&TIERED[..], &["min.insync.replicas=1"]].concat());
    write(&cluster, "t", "ab");
    cluster[3].stop();
    write(&cluster, "t", "cdeX");
    wait_for_local_start(&cluster, "t", 5);
    cluster[2].kill();
    cluster[3].start();
    until_eq(|| cluster.partition("t").leader, -1);
    cluster.run("cluster elect-leaders --unclean --topic t");

    assert_eq!(bounds(&cluster, "t"), [0, 5]);
    assert_eq!(cluster[3].client().append("t", batch("f")), 5);
    assert_eq!(read(&cluster, "t"), "abcdef");
    cluster.start();
    cluster.wait_until_replicated("t");
    assert_eq!(cluster[2].replica("t-0").values(), ["f"]);
    write(&cluster, "t", "g");
    wait_for_local_start(&cluster, "t", 6);
    assert_eq!(read(&cluster, "t"), "abcdefg");
}
