//! The journal, in which a node's logs share their syncs.

use std::fs;
use std::time::Duration;

use anyhow::ensure;
use raftsman_tests::requests::{ALL, batch, produce};
use raftsman_tests::{Cluster, Node, until, until_eq};

use crate::strace::{Disk, Syncs};
use crate::{assert_contains, planned, running, values};

/// The journal is emptied at each retention check, which other tests hurry.
pub(crate) const NO_SWEEPS: &str = "log.retention.check.interval.ms=3600000";
pub(crate) const FIRST_FILE: &str = "journal/0";

/// Whether any file of a node's journal holds `value`.
pub(crate) fn is_journaled(node: &Node, value: &str) -> bool {
    let files = fs::read_dir(node.directory.join("journal")).into_iter().flatten().flatten();
    files.flat_map(|file| fs::read(file.path())).any(|bytes| String::from_utf8_lossy(&bytes).contains(value))
}

/// Writes `value` to each of the first partitions of topic `t`, in one request.
pub(crate) fn write_to_each(node: &Node, partitions: i32, value: &str) {
    let mut request = produce("t", batch(value), ALL);
    let write = request.topic_data[0].partition_data[0].clone();
    request.topic_data[0].partition_data = (0..partitions).map(|index| write.clone().with_index(index)).collect();
    let answers = node.client().call(&request).responses.remove(0).partition_responses;
    assert!(answers.iter().all(|answer| answer.error_code == 0), "{answers:?}");
}

/// A cluster whose broker 2 has `files` on `disk`.
fn traced(files: &[&str], disk: Disk) -> (Cluster, Syncs) {
    let mut cluster = planned(1, &[NO_SWEEPS]);
    let syncs = Syncs::trace(cluster.add_broker(2), files, disk);
    cluster.start();
    (cluster, syncs)
}

/// Waits for the first file to be ready, which it is once the node has begun the second.
pub(crate) fn until_journal_is_ready(node: &Node) {
    until_eq(|| node.directory.join("journal/1").exists(), true);
}

#[test]
fn hundreds_of_partitions_share_a_few_syncs() {
    const PARTITIONS: i32 = 300;
    let (cluster, syncs) = traced(&[], Disk::Slow(Duration::from_millis(50)));
    cluster.create_topic("t", &["2"; PARTITIONS as usize].join(","), &[]);
    until_journal_is_ready(&cluster[2]);
    // The new logs' first syncs may go on for a while.
    until("a write to every partition takes a few syncs", || {
        let before = (syncs.total(), syncs.count(FIRST_FILE));
        write_to_each(&cluster[2], PARTITIONS, "v");
        let (all, of_journal) = (syncs.total() - before.0, syncs.count(FIRST_FILE) - before.1);
        ensure!(of_journal > 0 && all < 30, "it took {all}, and {of_journal} were the journal's");
        Ok(())
    });
}

#[test]
fn records_that_only_the_journal_has_come_back() {
    let mut cluster = running(1, &[NO_SWEEPS]);
    cluster.create_topic("t", "1", &[]);
    until_journal_is_ready(&cluster[1]);
    // The first write may wait for the first sync of the log's own files.
    cluster[1].client().append("t", batch("a"));
    let (segment, synced) = (cluster[1].replica("t-0").segments().remove(0), cluster[1].replica("t-0").bytes());
    ["b", "c"].into_iter().for_each(|value| _ = cluster[1].client().append("t", batch(value)));
    // A second power cut may come before the restored records are synced.
    for _ in 0..2 {
        cluster[1].kill();
        fs::write(&segment, &synced).unwrap();
        cluster[1].start();
        assert_eq!(values(&cluster, "t"), ["a", "b", "c"]);
    }
    assert_contains(&cluster[1].log(), "restored offsets 1 to 2 from the journal");

    cluster[1].stop();
    assert_eq!(fs::read_dir(cluster[1].directory.join("journal")).unwrap().count(), 0);
}

#[test]
fn a_file_that_cannot_be_read_is_named_and_the_node_starts_once_it_is_moved() {
    let mut cluster = running(1, &[NO_SWEEPS]);
    cluster.create_topic("t", "1", &[]);
    cluster[1].client().append("t", batch("a"));
    until_journal_is_ready(&cluster[1]);
    cluster[1].kill();
    let unreadable = cluster[1].directory.join("journal/7");
    fs::create_dir(&unreadable).unwrap();
    cluster[1].spawn();
    let refusal = cluster[1].wait_for_failure();
    ["journal/7", "move it elsewhere"].into_iter().for_each(|words| assert_contains(&refusal, words));
    fs::remove_dir(unreadable).unwrap();
    cluster[1].start();
    assert_eq!(values(&cluster, "t"), ["a"]);
}

#[test]
fn while_the_journal_fails_logs_sync_their_own_files() {
    let (cluster, _) = traced(&[FIRST_FILE], Disk::Failing);
    cluster.create_topic("t", "2", &[]);
    ["a", "b", "c"].into_iter().for_each(|value| _ = cluster[2].client().append("t", batch(value)));
    until_eq(|| cluster[2].log().contains("logs sync their own files while the journal"), true);
    assert_eq!((values(&cluster, "t").len(), cluster.partition("t").partition_epoch), (3, 0));
}

#[test]
fn a_deleted_topics_records_leave_the_journal() {
    let cluster = running(1, &["log.retention.check.interval.ms=2000"]);
    cluster.create_topic("t", "1", &[]);
    until_eq(|| (write_to_each(&cluster[1], 1, "personal data"), is_journaled(&cluster[1], "personal data")).1, true);
    cluster.run("topic delete t");
    until_eq(|| is_journaled(&cluster[1], "personal data"), false);
}

#[test]
fn a_topic_that_caches_writes_waits_for_no_other_topics_sync() {
    let (mut cluster, syncs) =
        traced(&["slow-0/00000000000000000000.log", FIRST_FILE], Disk::Slow(Duration::from_secs(600)));
    cluster.create_topic("slow", "1:2", &[]);
    cluster.create_topic("t", "1:2", &["write.caching=true"]);
    let mut waiting = cluster[1].client();
    waiting.send(&produce("slow", batch("v"), ALL));
    until_eq(|| cluster[2].replica("slow-0").values(), ["v"]);
    (0..20).for_each(|_| write_to_each(&cluster[1], 1, "v"));
    assert_eq!((cluster[2].replica("t-0").values().len(), syncs.total()), (20, 0));
    Syncs::kill_in_sync(&mut cluster[2]);
}
