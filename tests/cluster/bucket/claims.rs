//! Brokers whose URL leads to a bucket that is not their cluster's.

use std::fs;

use raftsman_tests::{files_below, until_eq};

use super::{
    EARLIEST_LOCAL, TIERED, back_up, brokers, files, fill_tiered, in_bucket, objects, offset, read, restore, url,
    wait_for_local_start, wait_for_problem, with_bucket, write,
};
use crate::assert_contains;

#[test]
fn a_second_cluster_on_the_prefix_is_refused_and_can_only_read_it() {
    let mut first = with_bucket(1, &[]);
    fill_tiered(&first, "t", "1", "abc");
    let backup = back_up(&first);
    first[1].kill();
    let before = files_below(&first.path("bucket"));

    let mut second = brokers(1, &[&format!("remote.storage.url={}", url(&first)), "backup.retention.ms=1"]);
    second[1].start();
    wait_for_problem(&second, &["belongs to another cluster", "a prefix of its own"]);
    second.run(&restore(&first, ""));
    write(&second, "t", "XY");
    for line in ["backup create", &format!("backup delete {}", backup.id)] {
        assert_contains(&second.try_run(line).unwrap_err(), "belongs to another cluster");
    }
    assert_eq!((offset(&second, "t", EARLIEST_LOCAL), &*read(&second, "t")), (0, "abcXY"));
    assert!(files_below(&first.path("bucket")) == before);

    first.start();
    assert_eq!(read(&first, "t"), "abc");
    first.run("backup verify");
}

#[test]
fn a_broker_whose_path_leads_to_another_directory_uploads_nothing_until_it_is_mounted() {
    // Each node has a working directory of its own, so this is one URL for two directories.
    let mut cluster = brokers(2, &["remote.storage.url=file:///proc/self/cwd/bucket"]);
    for (id, home) in [(1, cluster.path("")), (2, cluster.path("elsewhere"))] {
        fs::create_dir_all(home.join("bucket")).unwrap();
        cluster[id].wrapper = vec!["env".into(), "-C".into(), home.display().to_string()];
    }
    cluster[1].start();
    fill_tiered(&cluster, "first", "1", "ab");
    cluster[2].start();
    cluster.create_topic("t", "2:1", &TIERED);
    write(&cluster, "t", "cde");
    cluster.create_topic("led-by-1", "1:2", &TIERED);
    write(&cluster, "led-by-1", "gh");
    until_eq(|| in_bucket(&cluster), "ag");
    wait_for_problem(&cluster, &["node 2", "must be shared and mounted"]);
    write(&cluster, "first", "f");
    wait_for_local_start(&cluster, "first", 2);
    assert_eq!(["t", "led-by-1"].map(|topic| offset(&cluster, topic, EARLIEST_LOCAL)), [0, 0]);
    assert_eq!((files(&cluster.path("elsewhere")).len(), objects(&cluster, "log").len()), (0, 3));

    fs::remove_dir(cluster.path("elsewhere/bucket")).unwrap();
    std::os::unix::fs::symlink(cluster.path("bucket"), cluster.path("elsewhere/bucket")).unwrap();
    until_eq(|| cluster[1].replica("t-0").values(), ["e"]);
    wait_for_local_start(&cluster, "led-by-1", 1);
    cluster.wait_until_healthy();
    assert_eq!(read(&cluster, "t"), "cde");
}
