//! A broker that was killed at metadata level 2, with its bucket and a second controller. It holds what that level added.

use std::fs;
use std::path::Path;

use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest, DescribeGroupsRequest, ShareGroupDescribeRequest,
    SyncGroupRequest,
};
use raftsman_tests::requests::{self, JOIN_AT_ONCE, batch, text};
use raftsman_tests::shares::{self, ACCEPT, REJECT, RELEASE, ShareSession};
use raftsman_tests::{Cluster, copy_directory, until_eq};

use super::{THIS_BUILD, fixture, keep_if_asked, timeless, writer};
use crate::bucket::{self, BRISK, fill_tiered, read};
use crate::groups::{commit, committed};
use crate::journal::{NO_SWEEPS, is_journaled, until_journal_is_ready};
use crate::shares::receive;
use crate::{assert_contains, running, values, write};

const DIRECTORIES: [&str; 3] = ["node1", "node2", "bucket"];
/// A classic consumer's subscription to `orders`, in version 0.
const SUBSCRIPTION: &[u8] = b"\0\0\0\0\0\x01\0\x06orders\xff\xff\xff\xff";

fn planned(binary: impl AsRef<Path>) -> Cluster {
    let mut cluster = timeless(binary, 2);
    let url = format!("remote.storage.url={}", bucket::url(&cluster));
    for setting in [
        url.as_str(),
        BRISK,
        NO_SWEEPS,
        "backup.retention.ms=-1",
        // Each of the journal's files takes a 32nd of this, however little it holds.
        "log.journal.bytes=1048576",
        "group.initial.rebalance.delay.ms=0",
        "group.consumer.max.session.timeout.ms=3600000",
        "group.consumer.session.timeout.ms=3600000",
        "group.share.max.session.timeout.ms=3600000",
        "group.share.session.timeout.ms=3600000",
    ] {
        (1..=2).for_each(|id| _ = cluster[id].flag("--set", setting));
    }
    // The broker has every kind of change in its log, and the other node has the outcome in a snapshot.
    cluster[1].flag("--set", "metadata.log.max.entries.between.snapshots=1000");
    cluster[2].flag("--set", "metadata.log.max.entries.between.snapshots=2").flag("--roles", "controller");
    // With no listener for clients, the admin port would otherwise take TLS from the peer port.
    cluster[2].flag("--set", "listener.security.protocol.map=ADMIN:SASL_PLAINTEXT,CONTROLLER:SSL");
    cluster
}

/// Gives a cluster all that [`check_whole`] looks for, and kills it.
fn write_whole() -> Cluster {
    let mut cluster = planned(writer());
    cluster[1].flag("--set", "max.metadata.level=2");
    cluster.start();
    cluster.run("quota set --for-user ann producer_byte_rate=12345");
    cluster.run("config set log.level=info");
    cluster.create_topic("orders", "1", &[]);
    write(&cluster, "orders", "abc");
    cluster.run("topic delete-records orders --partition 0 --before-offset 1");
    write_groups(&cluster);
    write_share_group(&cluster);
    write_promoted_topic(&cluster);
    write_bucket(&cluster);
    write_journal_and_kill(&mut cluster);
    cluster
}

fn check_whole(stored: &Path) {
    let mut cluster = planned(THIS_BUILD);
    DIRECTORIES.iter().for_each(|name| copy_directory(&stored.join(name), &cluster.path(name)));
    cluster.start();
    for node in cluster.live() {
        let run = |command: &str| cluster.run(&format!("{command} --admin {}", node.admin_address()));
        assert_eq!(node.admin().cluster().unwrap().metadata_level, 2);
        assert_contains(&run("quota list --output json"), "12345");
        assert_contains(&run("config list"), "log.level");
        assert_contains(&run("group describe workers"), "share.delivery.count.limit=3");
    }
    let events = cluster.spawn(&format!("cluster watch --recent 1000 --admin {}", cluster[1].admin_address()));
    events.wait_for_output("topic orders has had records deleted");
    assert_eq!(read(&cluster, "orders"), "bc");
    check_groups(&cluster);
    check_share_group(&cluster);
    check_promoted_topic(&cluster);
    check_bucket(&cluster);
    check_journal(&cluster);
}

/// A classic group, and a consumer group with a member of each protocol.
fn write_groups(cluster: &Cluster) {
    let mut client = cluster.coordinator("classic").client();
    let joined = client.call_at(JOIN_AT_ONCE, &requests::join("classic", SUBSCRIPTION));
    let assignment = SyncGroupRequestAssignment::default().with_member_id(joined.member_id.clone());
    let sync = SyncGroupRequest::default()
        .with_group_id(text("classic"))
        .with_generation_id(joined.generation_id)
        .with_member_id(joined.member_id)
        .with_assignments(vec![assignment.with_assignment("its share".into())]);
    assert_eq!(client.call_at(3, &sync).error_code, 0);

    let heartbeat = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text("mixed"))
        .with_member_id(text("m"))
        .with_rebalance_timeout_ms(3_600_000)
        .with_subscribed_topic_names(Some(vec![text("orders")]))
        .with_topic_partitions(Some(Vec::new()));
    assert_eq!(client.call(&heartbeat).error_code, 0);
    assert_eq!(client.call_at(JOIN_AT_ONCE, &requests::join("mixed", SUBSCRIPTION)).error_code, 0);
}

fn check_groups(cluster: &Cluster) {
    let mut client = cluster.coordinator("classic").client();
    let classic = client.call(&DescribeGroupsRequest::default().with_groups(vec![text("classic")])).groups.remove(0);
    assert_eq!((&*classic.group_state, &*classic.members[0].member_assignment), ("Stable", &b"its share"[..]));

    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text("mixed")]);
    let mut members = client.call(&request).groups.remove(0).members;
    members.sort_by_key(|member| member.member_type);
    let members = members.iter().map(|member| (member.member_type, member.assignment.topic_partitions.len()));
    assert_eq!(Vec::from_iter(members), [(0, 0), (1, 1)], "the classic member has no partition, and the other has one");
}

fn worker(cluster: &Cluster) -> ShareSession {
    let mut client = cluster.leader("jobs").client();
    let topic = client.topic("jobs").topic_id;
    ShareSession::new(client, "workers", "w", topic)
}

/// A share group with a member and a dead-letter topic, whose records are in each state that is stored.
fn write_share_group(cluster: &Cluster) {
    cluster.create_topic("jobs", "1", &[]);
    cluster.create_topic("dlq.jobs", "1", &["errors.deadletterqueue.group.enable=true"]);
    cluster.run(
        "group alter workers -c share.auto.offset.reset=earliest -c share.delivery.count.limit=3 \
         -c errors.deadletterqueue.topic.name=dlq.jobs -c errors.deadletterqueue.copy.record.enable=true",
    );
    assert_eq!(cluster.coordinator("workers").client().call(&shares::heartbeat("workers", "w", "jobs")).error_code, 0);
    write(cluster, "jobs", "abcd");
    let mut worker = worker(cluster);
    assert_eq!(receive(&mut worker).len(), 4);
    worker.acknowledge(&[(0, ACCEPT), (1, RELEASE), (2, ACCEPT), (3, REJECT)]).unwrap();
    until_eq(|| read(cluster, "dlq.jobs"), "d");
}

fn check_share_group(cluster: &Cluster) {
    assert_eq!(receive(&mut worker(cluster)), ["b 2"]);
    // The kill may have come before the group stored that it had copied the record.
    assert!(read(cluster, "dlq.jobs").starts_with('d'));
    let request = ShareGroupDescribeRequest::default().with_group_ids(vec![text("workers")]);
    assert_eq!(&*cluster.coordinator("workers").client().call(&request).groups[0].members[0].member_id, "w");
}

/// A mirror that still copied would call its source's port, which any program may have when the fixture is opened.
fn write_promoted_topic(cluster: &Cluster) {
    let source = running(1, &[]);
    source.create_topic("promoted", "1", &[]);
    write(&source, "promoted", "ab");
    commit(&source, "copied", "promoted", 1);
    cluster.run(&format!("mirror create m --source {}", source[1].kafka_address()));
    until_eq(|| committed(cluster, "copied"), ["promoted@1"]);
    cluster.run("mirror promote m");
    write(cluster, "promoted", "c");
}

fn check_promoted_topic(cluster: &Cluster) {
    assert_contains(&cluster.run("mirror list").to_lowercase(), "promoted");
    write(cluster, "promoted", "d");
    assert_eq!((read(cluster, "promoted"), committed(cluster, "copied")), ("abcd".into(), vec!["promoted@1".into()]));
    let epochs = cluster[1].replica("promoted-0").headers().into_iter().map(|header| header.leader_epoch());
    assert_eq!(Vec::from_iter(epochs.map(|epoch| epoch.is_mirrored())), [true, true, false, false]);
}

/// A tiered topic, a topic that was restored, and one that only a backup has.
fn write_bucket(cluster: &Cluster) {
    fill_tiered(cluster, "tiered", "1", "abc");
    for topic in ["restored", "lost"] {
        cluster.create_topic(topic, "1", &[]);
        write(cluster, topic, "ab");
        commit(cluster, "billing", topic, 1);
    }
    cluster.run("backup create");
    bucket::delete_topics(cluster, &["restored", "lost"]);
    cluster.run(&bucket::restore(cluster, "--topics restored"));
}

fn check_bucket(cluster: &Cluster) {
    assert_eq!(cluster[1].replica("tiered-0").values(), ["c"]);
    cluster.run("backup verify");
    cluster.run(&bucket::restore(cluster, "--topics lost"));
    assert_eq!(["tiered", "restored", "lost"].map(|topic| read(cluster, topic)), ["abc", "ab", "ab"]);
    assert_eq!(committed(cluster, "billing"), ["lost@1", "restored@1"]);
}

/// Leaves an acknowledged record only in the journal, as a power cut does.
fn write_journal_and_kill(cluster: &mut Cluster) {
    cluster.create_topic("recent", "1", &[]);
    until_journal_is_ready(&cluster[1]);
    // The first write may wait for the first sync of the log's own files.
    cluster[1].client().append("recent", batch("in its segment"));
    let replica = cluster[1].replica("recent-0");
    let synced = replica.bytes();
    cluster[1].client().append("recent", batch("in the journal"));
    (1..=2).for_each(|id| cluster[id].freeze());
    (1..=2).for_each(|id| cluster[id].kill());
    assert!(is_journaled(&cluster[1], "in the journal"));
    fs::write(replica.segments().remove(0), synced).unwrap();
}

fn check_journal(cluster: &Cluster) {
    assert_eq!(values(cluster, "recent"), ["in its segment", "in the journal"]);
    assert_contains(&cluster[1].log(), "restored offsets 1 to 1 from the journal");
}

#[test]
fn format_2_opens_whole() {
    check_whole(&fixture("format-2-level-2"));
}

#[test]
fn what_this_build_writes_opens_whole() {
    let written = write_whole();
    DIRECTORIES.iter().for_each(|name| keep_if_asked(&written.path(name), name));
    check_whole(&written.path(""));
}
