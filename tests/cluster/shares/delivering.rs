//! What a share group is given, and what its sessions may ask.

use std::fs;
use std::os::unix::fs::FileExt;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest, ShareFetchRequest};
use raftsman_tests::requests::{self, batch, keyed, text};
use raftsman_tests::shares::{self, ACCEPT, RECORD_LIMIT, REJECT, RELEASE, RENEW, ShareSession, outcome};
use raftsman_tests::{Cluster, TxnProducer, until_eq};

use super::{SHORT_LOCKS, append, configure, create_group, receive, receive_whole, session, wait_for_position};
use crate::{running, values};

fn one_node(topic_configs: &[&str], group_configs: &[&str]) -> Cluster {
    let cluster = running(1, SHORT_LOCKS);
    cluster.create_topic("t", "1", topic_configs);
    create_group(&cluster, group_configs);
    cluster
}

#[test]
fn members_share_a_partition_and_get_back_what_one_releases_or_leaves_behind() {
    let cluster = one_node(&[], &[]);
    append(&cluster, &["a", "b", "c", "d"]);
    let (mut first, mut second) = (session(&cluster, "first"), session(&cluster, "second"));
    let request = first.fetch_request(3, &[]).with_share_acquire_mode(RECORD_LIMIT).with_max_wait_ms(60_000);
    assert_eq!(shares::deliveries(&first.send_fetch(&request).unwrap()).len(), 3);
    assert_eq!(receive(&mut second), ["d 1"]);
    assert_eq!(second.acknowledge(&[(2, ACCEPT)]), Err(InvalidRecordState));
    first.acknowledge(&[(0, REJECT), (1, RELEASE), (2, RENEW)]).unwrap();

    let request = second.fetch_request(9, &[(3, ACCEPT)]).with_max_wait_ms(60_000);
    let fetched = second.send_fetch(&request).unwrap();
    assert_eq!((fetched.acknowledge_error_code, shares::deliveries(&fetched)[0].offset), (0, 1));
    wait_for_position(&cluster, (1, 2));
    drop(first);
    assert_eq!(receive(&mut second), ["c 2"]);
}

#[test]
fn a_waiting_fetch_is_woken_by_a_record_and_by_a_lock_that_runs_out() {
    let cluster = one_node(&[], &["share.record.lock.duration.ms=1000"]);
    let mut members = ["first", "second"].map(|name| session(&cluster, name));
    let sent = members.each_mut().map(|member| {
        let request = member.fetch_request(1, &[]).with_max_wait_ms(60_000);
        member.client.send(&request)
    });
    append(&cluster, &["slow"]);
    let count = |(member, sent): (&mut ShareSession, _)| {
        shares::deliveries(&member.client.receive::<ShareFetchRequest>(sent).responses[0].partitions[0])[0].count
    };
    let mut counts = Vec::from_iter(members.iter_mut().zip(&sent).map(count));
    counts.sort();
    assert_eq!(counts, [1, 2]);
}

#[test]
fn a_fetch_waits_for_its_least_bytes() {
    let cluster = one_node(&[], &[]);
    let mut member = session(&cluster, "m");
    let request = member.fetch_request(9, &[]).with_min_bytes(2000).with_max_wait_ms(60_000);
    let sent = member.client.send(&request);
    ["small".to_owned(), "x".repeat(2000)].iter().for_each(|value| _ = cluster[1].client().append("t", batch(value)));
    assert_eq!(shares::deliveries(&member.client.receive(&sent).responses[0].partitions[0]).len(), 2);
}

#[test]
fn a_new_group_starts_at_the_end_and_a_new_partition_at_its_start() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    append(&cluster, &["before"]);
    let (mut coordinator, mut member) = (cluster.coordinator("g").client(), session(&cluster, "m"));
    assert_eq!(member.fetch(1), Err(UnknownTopicOrPartition));
    coordinator.call(&shares::heartbeat("g", "m", "t"));
    assert_eq!(member.fetch(1), Ok(vec![]));
    wait_for_position(&cluster, (1, 0));

    cluster.run("topic alter t --partitions 2");
    until_eq(
        || {
            coordinator.call(&requests::produce_to("t", 1, batch("early"), requests::ALL)).responses[0]
                .partition_responses[0]
                .error_code
        },
        0,
    );
    let heard =
        coordinator.call(&shares::heartbeat("g", "m", "t").with_member_epoch(1).with_subscribed_topic_names(None));
    assert_eq!(heard.assignment.unwrap().topic_partitions[0].partitions, [0, 1]);
    member.partition = 1;
    assert_eq!(receive(&mut member), ["early 1"]);
}

#[test]
fn a_group_can_start_at_an_age() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    let two_hours_ago = raftsman_ids::Timestamp(raftsman_ids::Timestamp::now().0 - 7_200_000);
    cluster[1].client().append("t", requests::batch_at(two_hours_ago, "old"));
    append(&cluster, &["recent"]);
    configure(&cluster, &["share.auto.offset.reset=by_duration:PT1H"]);
    cluster.coordinator("g").client().call(&shares::heartbeat("g", "m", "t"));
    assert_eq!(receive(&mut session(&cluster, "m")), ["recent 1"]);
}

#[test]
fn aborted_records_and_markers_are_passed_over() {
    let cluster = one_node(&[], &["share.isolation.level=read_committed"]);
    let (mut client, mut member) = (cluster[1].client(), session(&cluster, "m"));
    for (value, commits) in [("aborted", false), ("committed", true)] {
        let producer = TxnProducer::start(&cluster, value);
        assert_eq!(client.call(&producer.produce("t", 0, value)).responses[0].partition_responses[0].error_code, 0);
        assert_eq!(member.fetch(9), Ok(vec![]));
        assert_eq!(client.call(&producer.end(commits)).error_code, 0);
    }
    assert_eq!(receive(&mut member), ["committed 1"]);
    member.acknowledge(&[(2, ACCEPT)]).unwrap();
    until_eq(|| member.fetch(9), Ok(vec![]));
    wait_for_position(&cluster, (4, 0));
}

#[test]
fn what_compaction_and_retention_have_removed_is_passed_over() {
    let cluster = one_node(&["cleanup.policy=compact,delete", "segment.ms=1", "min.cleanable.dirty.ratio=0"], &[]);
    cluster[1].client().append("t", keyed("deleted", Some("deleted")));
    append(&cluster, &["replaced", "replaced too", "kept"]);
    until_eq(
        || {
            cluster[1].client().append("t", keyed("last", Some("last")));
            values(&cluster, "t")[..2].to_vec()
        },
        ["deleted", "kept"],
    );
    cluster.run("topic delete-records t --partition 0 --before-offset 1");
    let mut member = session(&cluster, "m");
    let request = member.fetch_request(1, &[]).with_share_acquire_mode(RECORD_LIMIT).with_max_wait_ms(60_000);
    let acquired = member.send_fetch(&request).unwrap().acquired_records;
    assert_eq!(Vec::from_iter(acquired.iter().map(|one| (one.first_offset, one.last_offset))), [(3, 3)]);
}

#[test]
fn what_is_read_for_several_members_keeps_to_each_ones_bytes_and_to_the_log_start() {
    let cluster = one_node(&[], &[]);
    let mut members = ["first", "second"].map(|name| session(&cluster, name));
    members.iter_mut().for_each(|member| assert_eq!(member.fetch(1), Ok(vec![])));
    (0..6).for_each(|_| _ = cluster[1].client().append("t", batch([0; 1000])));
    let mut offsets = |member: usize, max_bytes| {
        let request = members[member].fetch_request(9, &[]).with_max_bytes(max_bytes).with_max_wait_ms(60_000);
        let deliveries = shares::deliveries(&members[member].send_fetch(&request).unwrap());
        Vec::from_iter(deliveries.iter().map(|one| one.offset))
    };
    assert_eq!([offsets(0, 2500), offsets(1, 1)], [vec![0, 1], vec![2]]);
    cluster.run("topic delete-records t --partition 0 --before-offset 4");
    assert_eq!(offsets(1, 1), [4]);
}

#[test]
fn a_damaged_batch_is_never_delivered_and_holds_back_none_before_it() {
    let cluster = one_node(&[], &[]);
    ["sound", "doomed"].iter().for_each(|value| _ = cluster[1].client().append("t", batch(value)));
    let segment = fs::File::options().write(true).open(&cluster[1].replica("t-0").files("log")[0]).unwrap();
    let end = batch("sound").len() + batch("doomed").len();
    segment.write_all_at(b"X", end as u64 - 3).unwrap();
    let mut member = session(&cluster, "m");
    assert_eq!(receive(&mut member), ["sound 1"]);
    assert_eq!(member.fetch(9), Err(KafkaStorageError));
}

#[test]
fn a_reset_waits_for_the_members_to_leave_and_reaches_a_session_that_stayed() {
    let cluster = one_node(&[], &[]);
    append(&cluster, &["a"]);
    let (mut client, mut member) = (cluster[1].client(), session(&cluster, "m"));
    client.call(&shares::heartbeat("g", "m", "t"));
    receive_whole(&mut member);
    member.acknowledge(&[(0, ACCEPT)]).unwrap();
    let delete = DeleteGroupsRequest::default().with_groups_names(vec![text("g")]);
    assert_eq!(outcome(client.call(&shares::alter_offsets("g", "t", 0)).error_code), Err(NonEmptyGroup));
    assert_eq!(outcome(client.call(&delete).results[0].error_code), Err(NonEmptyGroup));

    client.call(&shares::heartbeat("g", "m", "t").with_member_epoch(-1));
    assert_eq!(client.call(&shares::alter_offsets("g", "t", 0)).error_code, 0);
    assert_eq!(receive(&mut member), ["a 1"]);
    assert_eq!(client.call(&delete).results[0].error_code, 0);
    assert_eq!(member.acknowledge(&[(0, ACCEPT)]), Err(NotLeaderOrFollower));
    assert_eq!(client.call(&ListGroupsRequest::default()).groups, []);
}

#[test]
fn a_group_id_is_of_one_kind() {
    let cluster = one_node(&[], &[]);
    let mut client = cluster[1].client();
    assert_eq!(outcome(client.call_at(3, &requests::join("g", b"")).error_code), Err(InconsistentGroupProtocol));
    assert_eq!(
        outcome(client.call(&requests::offset_commit("g", "t", 0)).topics[0].partitions[0].error_code),
        Err(GroupIdNotFound)
    );
    let described = client.call(&DescribeGroupsRequest::default().with_groups(vec![text("g")]));
    assert_eq!(outcome(described.groups[0].error_code), Err(GroupIdNotFound));
    client.call(&requests::offset_commit("consumers", "t", 0));
    assert_eq!(outcome(client.call(&shares::heartbeat("consumers", "m", "t")).error_code), Err(GroupIdNotFound));
    let listed = client.call(&ListGroupsRequest::default().with_types_filter(vec![text("Share")])).groups;
    assert_eq!(Vec::from_iter(listed.iter().map(|one| (one.group_id.as_str(), &*one.group_state))), [("g", "Empty")]);
}

#[test]
fn sessions_are_counted_and_keep_to_their_epochs() {
    let cluster = running(1, &["group.share.max.share.sessions=1", "group.share.max.size=1"]);
    cluster.create_topic("t", "1", &[]);
    create_group(&cluster, &[]);
    append(&cluster, &["a"]);
    let (mut first, mut second) = (session(&cluster, "first"), session(&cluster, "second"));
    receive_whole(&mut first);
    assert_eq!((second.fetch(1), second.fetch(1)), (Err(ShareSessionLimitReached), Err(ShareSessionNotFound)));
    for verdicts in [
        &[(0, 5)][..],
        &[(-1, ACCEPT)],
        &[(i64::MAX, ACCEPT)],
        &[(0, ACCEPT), (0, ACCEPT)],
        &[(0, ACCEPT), (1, ACCEPT)],
    ] {
        assert_eq!(first.acknowledge(verdicts), Err(InvalidRequest), "{verdicts:?}");
    }
    first.epoch += 1;
    assert_eq!(first.fetch(1), Err(InvalidShareSessionEpoch));
    (first.epoch, second.epoch) = (-1, 0);
    first.acknowledge(&[]).unwrap();
    assert_eq!(receive(&mut second), ["a 2"]);
}
