//! Retention, DeleteRecords and compaction.

use std::fs::File;
use std::os::unix::fs::FileExt;

use kafka_protocol::ResponseError;
use raftsman_records::Batches;
use raftsman_tests::requests::{self, ALL, EARLIEST, LATEST, batch, keyed, sequenced};
use raftsman_tests::{Cluster, Entry, Node, read_all, until_eq};

use crate::moves::assignment_file;
use crate::{assert_contains, running, with_one_voter};

/// Every batch of these tests gets a segment of its own.
const TINY_SEGMENTS: &str = "segment.bytes=100";
pub(crate) const EAGER: [&str; 3] = ["cleanup.policy=compact", "min.cleanable.dirty.ratio=0", TINY_SEGMENTS];

fn offsets(entries: Vec<Entry>) -> Vec<i64> {
    entries.iter().map(|entry| entry.offset).collect()
}

pub(crate) fn stored(cluster: &Cluster, node: i32, topic: &str) -> Vec<i64> {
    offsets(cluster[node].replica(&format!("{topic}-0")).entries())
}

/// Writes a record for each letter of `keys`, with that letter as its key.
pub(crate) fn write_keys(cluster: &Cluster, topic: &str, keys: &str) {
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

/// Configs under which tombstones and markers go in the pass after the one that first keeps them.
const FORGETFUL: [&str; 4] = [EAGER[0], EAGER[1], EAGER[2], "delete.retention.ms=0"];

/// Keeps the log rolling until none of `nodes` has a record at `offset`.
fn await_removal(cluster: &Cluster, nodes: &[i32], offset: i64) {
    let remains = || {
        write_keys(cluster, "t", "z");
        nodes.iter().any(|&node| stored(cluster, node, "t").contains(&offset))
    };
    until_eq(remains, false);
}

fn keys(cluster: &Cluster) -> String {
    read_all(cluster, "t", 0).into_iter().map(|entry| entry.key).filter(|key| key != "z").collect()
}

/// Starts all nodes, and makes `node` lead by stopping the `others`.
fn hand_over(cluster: &mut Cluster, others: &[i32], node: i32) {
    cluster.start();
    cluster.wait_until_healthy();
    others.iter().for_each(|&other| cluster[other].stop());
    assert_eq!(cluster.leader("t").id, node);
}

/// A cluster whose node 4 was away while key `a` is deleted and its tombstone removed.
fn miss_a_tombstone() -> Cluster {
    let mut cluster = with_one_voter(4, &[]);
    cluster.create_topic("t", "2:3:4", &FORGETFUL);
    write_keys(&cluster, "t", "ab");
    cluster[4].stop();
    let tombstone = cluster[2].client().append("t", keyed("a", None));
    await_removal(&cluster, &[2, 3], tombstone);
    cluster
}

#[test]
fn a_deleted_key_stays_deleted_when_a_replica_returns_to_another_leader() {
    let mut cluster = miss_a_tombstone();
    cluster[2].kill();
    assert_eq!(cluster.leader("t").id, 3);
    hand_over(&mut cluster, &[2, 3], 4);
    assert_eq!(keys(&cluster), "b");
    assert_eq!(cluster[4].log().matches("starting over").count(), 1);
    assert!(!cluster[2].log().contains("starting over"));
}

#[test]
fn a_deleted_key_stays_deleted_though_no_log_recorded_the_removal() {
    let mut cluster = miss_a_tombstone();
    for node in [2, 3, 4] {
        if node != 4 {
            cluster[node].stop();
        }
        std::fs::remove_file(cluster[node].replica("t-0").directory.join("removals")).unwrap();
    }
    hand_over(&mut cluster, &[2, 3], 4);
    assert_eq!(keys(&cluster), "b");
}

#[test]
fn an_eligible_replica_gives_up_its_claim_before_it_starts_over() {
    let mut cluster = with_one_voter(3, &[]);
    cluster.create_topic("t", "2:3", &[&FORGETFUL[..], &["min.insync.replicas=2"]].concat());
    write_keys(&cluster, "t", "a");
    let (directory, early) = (cluster[3].replica("t-0").directory, cluster[3].replica("t-0").bytes());
    await_removal(&cluster, &[2], cluster[2].client().append("t", keyed("a", None)));
    cluster[3].stop();

    // The log goes back, and nothing on the disk shows it.
    let files = std::fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| !path.ends_with("partition.metadata")).for_each(|path| std::fs::remove_file(path).unwrap());
    std::fs::write(directory.join(format!("{:020}.log", 0)), early).unwrap();
    std::fs::remove_file(cluster[3].directory.join("replication-offset-checkpoint")).unwrap();
    hand_over(&mut cluster, &[2], 3);
    assert_eq!(keys(&cluster), "");
    let log = cluster[3].log();
    assert_contains(log.split_once("it counts as complete").unwrap().1, "starting over");
}

#[test]
fn a_deleted_groups_offsets_stay_deleted_when_a_replica_returns() {
    const OFFSETS: &str = "__consumer_offsets";
    let mut cluster = running(3, &["offsets.topic.num.partitions=1"]);
    cluster.create_topic("t", "1:2:3", &[]);
    cluster.run(&format!("topic alter {OFFSETS} -c {}", FORGETFUL[1..].join(" -c ")));
    let commit = |cluster: &Cluster, group| {
        let request = requests::offset_commit(group, "t", 0);
        until_eq(|| cluster.coordinator(group).client().call(&request).topics[0].partitions[0].error_code, 0);
    };
    commit(&cluster, "gone");
    cluster.wait_until_replicated(OFFSETS);
    let away = cluster.leader(OFFSETS).id;
    cluster[away].stop();
    until_eq(|| cluster.try_run("group delete gone").is_ok(), true);
    let holds_group =
        |node: &Node| node.replica("__consumer_offsets-0").entries().iter().any(|one| one.key.contains("gone"));
    let remains = || {
        commit(&cluster, "kept");
        cluster.live().any(holds_group)
    };
    until_eq(remains, false);

    cluster.start();
    let leads = || cluster.try_run("cluster elect-leaders").is_ok() && cluster.leader(OFFSETS).id == away;
    until_eq(leads, true);
    let offsets = |group| {
        let reply = cluster[away].client().call_at(7, &requests::offset_fetch(group));
        (reply.error_code, reply.topics.len())
    };
    until_eq(|| offsets("kept"), (0, 1));
    assert_eq!(offsets("gone"), (0, 0));
}

#[test]
fn every_replica_keeps_a_tombstone_for_a_slow_new_one_which_never_starts_over() {
    let cluster = with_one_voter(3, &[]);
    cluster.create_topic("t", "1:2", &FORGETFUL);
    write_keys(&cluster, "t", "abcdef");
    await_removal(&cluster, &[1, 2], cluster[1].client().append("t", keyed("f", None)));
    let file = assignment_file(&cluster, "t", &[1, 2, 3]);
    cluster.run(&format!("reassign execute --throttle 20 {file}"));
    until_eq(|| stored(&cluster, 3, "t").contains(&0), true);

    // The tombstone's time is up once a pass has removed the value, and later passes remove later values.
    let tombstone = cluster[1].client().append("t", keyed("a", None));
    await_removal(&cluster, &[1, 2], 0);
    (0..2).for_each(|_| await_removal(&cluster, &[1, 2], cluster[1].client().append("t", keyed("z", Some("v")))));
    assert_eq!([1, 2].map(|node| stored(&cluster, node, "t").contains(&tombstone)), [true, true]);

    cluster.run(&format!("reassign execute --wait {file}"));
    await_removal(&cluster, &[1, 2, 3], tombstone);
    assert!(!stored(&cluster, 3, "t").contains(&0) && !cluster[3].log().contains("starting over"));
}

#[test]
fn a_consumer_gets_an_empty_batch_only_at_the_end_and_an_old_one_never() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[TINY_SEGMENTS, "min.cleanable.dirty.ratio=0", "delete.retention.ms=0"]);
    write_keys(&cluster, "t", "hhahhhbhh");
    let mut client = cluster[1].client();
    client.append("t", keyed("h", None));
    cluster.run("topic alter t -c cleanup.policy=compact -c max.compaction.lag.ms=1");
    until_eq(|| stored(&cluster, 1, "t"), [2, 6]);

    for (version, isolation) in [(4, 0), (10, 1), (11, 0), (12, 1)] {
        for from in 0..10 {
            let fetch = requests::fetch("t", &[(0, from)]).with_isolation_level(isolation).with_max_bytes(1);
            let records = client.call_at(version, &fetch).responses[0].partitions[0].records.clone().unwrap();
            let batches = Batches::new(&records).flatten().map(|batch| *batch.header());
            let given: Vec<_> = batches.map(|batch| (batch.last_offset().0, batch.record_count())).collect();
            let expected = [(2, 1), (6, 1)].into_iter().find(|(offset, _)| *offset >= from);
            assert_eq!(given, Vec::from_iter(expected.or((version >= 11).then_some((9, 0)))), "v{version} from {from}");
        }
    }
}
