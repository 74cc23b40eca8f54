//! What retention and deletions take from the bucket.

use raftsman_ids::Timestamp;
use raftsman_tests::requests::{batch, batch_at};
use raftsman_tests::until_eq;

use super::{
    TIERED, back_up, bounds, brokers, delete_topics, files, fill_tiered, in_bucket, read, restore, start_at, url,
    wait_for_local_start, with_bucket, write,
};

#[test]
fn deleted_records_expired_ones_and_deleted_topics_leave_the_bucket() {
    let cluster = with_bucket(2, &[]);
    cluster.create_topic("t", "1:2", &[&TIERED[..], &["retention.ms=-1"]].concat());
    "abcde".chars().for_each(|old| _ = cluster[1].client().append("t", batch_at(Timestamp(1000), old.to_string())));
    write(&cluster, "t", "fgh");
    wait_for_local_start(&cluster, "t", 7);
    assert_eq!(in_bucket(&cluster), "abcdefg");
    until_eq(|| cluster[2].replica("t-0").values(), ["h"]);

    let six_batches = format!("topic alter t -c retention.bytes={}", 6 * batch("v").len());
    let steps = [
        ("topic delete-records t --partition 0 --before-offset 1", 1),
        (&six_batches, 2),
        ("topic alter t -c retention.ms=3600000", 5),
    ];
    for (line, start) in steps {
        cluster.run(line);
        until_eq(|| in_bucket(&cluster), &"abcdefg"[start..]);
        assert_eq!(bounds(&cluster, "t"), [start as i64, 8], "{line}");
        assert_eq!(read(&cluster, "t"), "abcdefgh"[start..], "{line}");
    }
    delete_topics(&cluster, &["t"]);
    until_eq(|| Vec::from_iter(files(&cluster.path("bucket")).iter().map(|path| path.ends_with("owner"))), [true]);
}

#[test]
fn records_that_come_and_go_between_two_sweeps_leave_the_bucket_too() {
    // The first broker sweeps, and does so far less often than the second uploads.
    let mut cluster = brokers(2, &[]);
    cluster[1].flag("--set", "remote.log.manager.task.interval.ms=2000");
    start_at(&url(&cluster), &mut cluster, 2);
    ["deleted", "emptied", "discarded"].iter().for_each(|topic| fill_tiered(&cluster, topic, "2", "ab"));
    delete_topics(&cluster, &["deleted"]);
    cluster.run("topic delete-records emptied --all");
    cluster.run("topic alter discarded -c remote.storage.enable=false -c remote.log.delete.on.disable=true");
    until_eq(|| in_bucket(&cluster), "");
}

#[test]
fn what_a_backup_names_stays_for_as_long_as_the_backup() {
    let cluster = with_bucket(1, &[]);
    fill_tiered(&cluster, "t", "1", "abc");
    let backup = back_up(&cluster);
    assert_eq!(backup.uploaded_bytes, batch("c").len() as i64, "a tiered segment is stored once");
    write(&cluster, "t", "def");
    wait_for_local_start(&cluster, "t", 5);
    assert_eq!(in_bucket(&cluster), "abccde");

    cluster.run("topic delete-records t --partition 0 --before-offset 4");
    // The tier's copy of an offset that the backup holds may stay with it.
    until_eq(|| in_bucket(&cluster).replace("cc", "c"), "abce");
    delete_topics(&cluster, &["t"]);
    until_eq(|| in_bucket(&cluster).replace("cc", "c"), "abc");
    cluster.run(&restore(&cluster, ""));
    wait_for_local_start(&cluster, "t", 2);
    cluster.run(&format!("backup delete {}", backup.id));
    until_eq(|| in_bucket(&cluster), "ab");
    assert_eq!(read(&cluster, "t"), "abc");
}
