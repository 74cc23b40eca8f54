//! Reading and searching across the local start.

use kafka_protocol::ResponseError::OffsetOutOfRange;
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::{BrokerId, OffsetForLeaderEpochRequest};
use raftsman_ids::Timestamp;
use raftsman_tests::requests::{EARLIEST, batch_at, sequenced, text};
use raftsman_tests::shares::RELEASE;
use raftsman_tests::{Cluster, TxnProducer, read_uncommitted, until_eq};

use super::{
    EARLIEST_LOCAL, EARLIEST_PENDING_UPLOAD, LATEST_TIERED, MAX_TIMESTAMP, TIERED, TINY_SEGMENTS, fill_tiered, offset,
    read, wait_for_local_start, with_bucket, write,
};
use crate::{shares, transactions};

fn end_of_epoch(cluster: &Cluster, epoch: i32) -> (i32, i64) {
    let partition = OffsetForLeaderPartition::default().with_leader_epoch(epoch);
    let topic = OffsetForLeaderTopic::default().with_topic(text("t")).with_partitions(vec![partition]);
    let request = OffsetForLeaderEpochRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic]);
    let found = cluster.leader("t").client().call(&request).topics.remove(0).partitions.remove(0);
    (found.leader_epoch, found.end_offset)
}

#[test]
fn a_blank_replica_copies_only_the_tail_and_then_leads_with_all_aborts_epochs_and_producers() {
    let mut cluster = with_bucket(2, &[]);
    // That is more than a marker, so the last two batches stay.
    cluster.create_topic("t", "2:1", &[&TIERED[..2], &["local.retention.bytes=100"]].concat());
    let (first_epoch, producer) = (cluster.partition("t").leader_epoch, cluster[2].client().new_producer());
    let retried = sequenced(producer, 0, "a");
    cluster[2].client().append("t", retried.clone());
    write(&cluster, "t", "b");
    cluster[2].stop();
    cluster.start();

    let mut txn = TxnProducer::start(&cluster, "x");
    transactions::append(&cluster, &txn, "t", "c");
    transactions::end(&cluster, &mut txn, true);
    transactions::append(&cluster, &txn, "t", "X");
    write(&cluster, "t", "d");
    for (sequence, value) in [(1, "Y"), (2, "Z")] {
        let reply = cluster[1].client().call(&txn.produce("t", sequence, value));
        assert_eq!(reply.responses[0].partition_responses[0].error_code, 0);
    }
    // Nothing of an open transaction is uploaded.
    wait_for_local_start(&cluster, "t", 4);
    assert_eq!([LATEST_TIERED, EARLIEST_PENDING_UPLOAD].map(|which| offset(&cluster, "t", which)), [3, 4]);
    transactions::end(&cluster, &mut txn, false);
    wait_for_local_start(&cluster, "t", 7);
    assert_eq!(read(&cluster, "t"), "abcd");

    cluster[2].wipe();
    cluster.start();
    cluster.wait_until_replicated("t");
    assert_eq!(Vec::from_iter(cluster[2].replica("t-0").entries().iter().map(|entry| entry.offset)), [7, 8]);
    cluster.run("cluster elect-leaders --topic t");
    until_eq(|| cluster.leader("t").id, 2);
    assert_eq!(read(&cluster, "t"), "abcd");
    assert_eq!(String::from_iter(read_uncommitted(&cluster, "t", 0).into_iter().map(|it| it.value)), "abcXdYZ");
    let searched = |flags| cluster.run(&format!("consume t --to-end --grep [acdXZ]{flags}")).replace('\n', "");
    assert_eq!(searched(""), "acdRead 3 records.");
    assert_eq!(searched(" -X isolation.level=read_uncommitted"), "acXdZRead 5 records.");
    assert!(cluster[2].get("/topics/t/records/0/4").body.contains(">aborted<"));
    assert_eq!(end_of_epoch(&cluster, first_epoch), (first_epoch, 2));
    assert_eq!(cluster[2].client().list_offset("t", EARLIEST).leader_epoch, first_epoch);
    assert_eq!(cluster[2].client().append("t", retried), 0);
    assert_eq!(cluster[2].client().append("t", sequenced(producer, 1, "e")), 9);

    // The new leader uploads the end of a transaction whose beginning it never had.
    write(&cluster, "t", "fg");
    wait_for_local_start(&cluster, "t", 10);
    assert_eq!(read(&cluster, "t"), "abcdefg");
}

#[test]
fn times_are_found_on_either_side_of_the_local_start_and_never_among_deleted_records() {
    let cluster = with_bucket(1, &[]);
    cluster.create_topic("t", "1", &[&TIERED[..], &["retention.ms=-1"]].concat());
    assert_eq!(
        [EARLIEST_LOCAL, LATEST_TIERED, EARLIEST_PENDING_UPLOAD].map(|which| offset(&cluster, "t", which)),
        [0, -1, 0]
    );
    let mut client = cluster[1].client();
    for time in [1000, 3000, 9000, 2000, 5000, 4000, 6000] {
        client.append("t", batch_at(Timestamp(time), "v"));
    }
    wait_for_local_start(&cluster, "t", 6);
    let find = |times: [i64; 6]| times.map(|time| offset(&cluster, "t", time));
    assert_eq!(find([0, 1000, 1001, 3001, 9000, 9001]), [0, 0, 1, 2, 2, -1]);
    assert_eq!([EARLIEST, LATEST_TIERED, MAX_TIMESTAMP].map(|which| offset(&cluster, "t", which)), [0, 5, 2]);
    assert_eq!(client.list_offset("t", MAX_TIMESTAMP).timestamp, 9000);

    cluster.run("topic delete-records t --partition 0 --before-offset 3");
    assert_eq!(find([0, 2001, 5001, 6001, EARLIEST, MAX_TIMESTAMP]), [3, 4, 6, -1, 3, 6]);
    assert_eq!(client.fetch("t", 2).error_code, OffsetOutOfRange.code());
}

#[test]
fn a_retry_is_known_after_a_crash_though_its_batch_has_left_the_disk() {
    let untiered = [TINY_SEGMENTS, "retention.bytes=1"];
    for (settings, kept) in [(&TIERED[..], "abc"), (&untiered[..], "c")] {
        let mut cluster = with_bucket(1, &["log.retention.check.interval.ms=50"]);
        cluster.create_topic("t", "1", settings);
        let retried = sequenced(cluster[1].client().new_producer(), 0, "a");
        cluster[1].client().append("t", retried.clone());
        write(&cluster, "t", "bc");
        wait_for_local_start(&cluster, "t", 2);

        cluster[1].kill();
        cluster.start();
        assert_eq!(read(&cluster, "t"), kept);
        assert_eq!(cluster[1].client().append("t", retried), 0, "with {settings:?}");
    }
}

#[test]
fn a_share_group_reads_from_the_bucket_and_on_into_the_disk() {
    let cluster = with_bucket(1, &[]);
    fill_tiered(&cluster, "t", "1", "abcd");
    shares::create_group(&cluster, &[]);
    let (mut member, mut received) = (shares::session(&cluster, "m"), Vec::new());
    while received.len() < 4 {
        received.extend(shares::receive(&mut member));
    }
    assert_eq!(received, ["a 1", "b 1", "c 1", "d 1"]);
    member.acknowledge(&[(0, RELEASE)]).unwrap();
    assert_eq!(shares::receive(&mut member), ["a 2"]);
}
