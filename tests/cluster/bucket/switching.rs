//! Turning tiering on and off, and the configs that do not go with it.

use raftsman_tests::until_eq;

use super::{
    EARLIEST_LOCAL, LATEST_TIERED, TINY_SEGMENTS, bounds, brokers, in_bucket, offset, read, start_at, url,
    wait_for_local_start, write,
};
use crate::assert_contains;

#[test]
fn tiering_is_turned_on_and_off_and_drops_records_only_when_told_to() {
    let mut cluster = brokers(1, &[]);
    cluster.start();
    cluster.create_topic("t", "1", &[TINY_SEGMENTS]);
    write(&cluster, "t", "abc");
    let turn_on = "topic alter t -c remote.storage.enable=true -c local.retention.bytes=1";
    for line in [turn_on, "topic create u -c remote.storage.enable=true", "backup create"] {
        assert_contains(&cluster.try_run(line).unwrap_err(), "set remote.storage.url");
    }
    cluster[1].stop();
    start_at(&url(&cluster), &mut cluster, 1);
    let refused = [
        ("-c cleanup.policy=compact", "compacted"),
        ("-c retention.ms=1000 -c local.retention.ms=1001", "local.retention.ms (1001)"),
        ("-c retention.bytes=1000 -c local.retention.bytes=-1", "local.retention.bytes (-1)"),
        ("-c local.retention.ms=-3", "local.retention.ms"),
    ];
    for (configs, cause) in refused {
        for command in ["create u", "alter t"] {
            let line = format!("topic {command} -c remote.storage.enable=true {configs}");
            assert_contains(&cluster.try_run(&line).unwrap_err(), cause);
        }
    }
    cluster.run(turn_on);
    wait_for_local_start(&cluster, "t", 2);

    cluster.run("topic alter t -c remote.storage.enable=false");
    write(&cluster, "t", "de");
    let compact = "topic alter t -c cleanup.policy=compact";
    assert_contains(&cluster.try_run(compact).unwrap_err(), "still has records in the bucket");
    cluster[1].kill();
    cluster.start();
    assert_eq!(read(&cluster, "t"), "abcde");
    assert_eq!([LATEST_TIERED, EARLIEST_LOCAL].map(|which| offset(&cluster, "t", which)), [1, 2]);

    cluster.run(turn_on);
    wait_for_local_start(&cluster, "t", 4);
    assert_eq!(read(&cluster, "t"), "abcde");
    cluster.run("topic alter t -c remote.storage.enable=false -c remote.log.delete.on.disable=true");
    until_eq(|| in_bucket(&cluster), "");
    assert_eq!((bounds(&cluster, "t"), &*read(&cluster, "t")), ([4, 5], "e"));

    cluster.run(turn_on);
    write(&cluster, "t", "f");
    wait_for_local_start(&cluster, "t", 5);
    assert_eq!((bounds(&cluster, "t"), &*read(&cluster, "t")), ([4, 6], "ef"));
}
