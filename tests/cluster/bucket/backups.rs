//! What a backup uploads, and when backups are taken and deleted.

use raftsman_tests::requests::{batch, keyed};
use raftsman_tests::{read_all, until_eq};

use super::{back_up, backup_ids, bounds, delete_topics, in_bucket, read, restore, with_bucket, write};
use crate::cleanup::{EAGER, stored, write_keys};

#[test]
fn a_backup_uploads_only_what_is_new_and_does_not_need_the_one_before() {
    let mut cluster = with_bucket(2, &[]);
    cluster.create_topic("t", "2:1", &[]);
    write(&cluster, "t", "abc");
    let (first, idle) = (back_up(&cluster), back_up(&cluster));
    cluster[2].stop();
    write(&cluster, "t", "d");
    let last = back_up(&cluster);
    let one = batch("v").len() as i64;
    assert_eq!(
        [&first, &idle, &last].map(|it| (it.uploaded_bytes / one, it.size_bytes / one)),
        [(3, 3), (0, 3), (1, 4)]
    );
    assert_eq!(in_bucket(&cluster), "abcd");

    [first, idle].iter().for_each(|backup| _ = cluster.run(&format!("backup delete {}", backup.id)));
    assert_eq!(backup_ids(&cluster), [last.id]);
    delete_topics(&cluster, &["t"]);
    cluster.run(&restore(&cluster, ""));
    assert_eq!(read(&cluster, "t"), "abcd");
}

#[test]
fn a_key_whose_tombstone_came_and_went_between_two_backups_stays_deleted() {
    let cluster = with_bucket(1, &[]);
    cluster.create_topic("t", "1", &[&EAGER[..], &["delete.retention.ms=0"]].concat());
    write_keys(&cluster, "t", "ab");
    let before = back_up(&cluster);
    cluster[1].client().append("t", keyed("a", None));
    // A tombstone goes in a later pass than the one that first meets it.
    let is_gone = || {
        write_keys(&cluster, "t", "c");
        stored(&cluster, 1, "t").iter().all(|offset| ![0, 2].contains(offset))
    };
    until_eq(is_gone, true);
    let (after, ends) = (back_up(&cluster), bounds(&cluster, "t"));

    for (backup, keys, ends) in [(after, "bc", ends), (before, "ab", [0, 2])] {
        delete_topics(&cluster, &["t"]);
        cluster.run(&restore(&cluster, &format!("--backup {}", backup.id)));
        assert_eq!(bounds(&cluster, "t"), ends);
        let mut found = Vec::from_iter(read_all(&cluster, "t", 0).into_iter().map(|entry| entry.key));
        found.dedup();
        assert_eq!(found.concat(), keys);
    }
}

#[test]
fn backups_are_taken_on_a_schedule_and_all_but_the_newest_expire() {
    let mut cluster = with_bucket(1, &["backup.interval.ms=100", "backup.retention.ms=-1"]);
    cluster.create_topic("t", "1", &[]);
    write(&cluster, "t", "ab");
    // The first of these may have been cut before the writes.
    let count = backup_ids(&cluster).len();
    until_eq(|| backup_ids(&cluster).len() >= count + 3, true);
    cluster[1].stop();
    cluster[1].flag("--set", "backup.interval.ms=-1");
    cluster.start();
    let newest = backup_ids(&cluster).pop().unwrap();

    cluster[1].stop();
    cluster[1].flag("--set", "backup.retention.ms=1");
    cluster.start();
    until_eq(|| backup_ids(&cluster), [newest]);
    delete_topics(&cluster, &["t"]);
    cluster.run(&restore(&cluster, ""));
    assert_eq!(read(&cluster, "t"), "ab");
}
