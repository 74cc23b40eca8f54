//! Consumer groups and their offsets.

use std::time::Duration;

use anyhow::Context;
use kafka_protocol::messages::DescribeGroupsRequest;
use raftsman_tests::requests::{self, batch, text};
use raftsman_tests::{Cluster, Load, client_config, until, until_eq};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::{running, with_one_voter};

/// Each member's id and assignment, if the group is stable.
fn members(cluster: &Cluster, group: &str) -> Vec<(String, Vec<u8>)> {
    let request = DescribeGroupsRequest::default().with_groups(vec![text(group)]);
    let group = cluster.coordinator(group).client().call(&request).groups.remove(0);
    let members = group.members.iter().filter(|_| &*group.group_state == "Stable");
    let mut members: Vec<_> = members.map(|one| (one.member_id.to_string(), one.member_assignment.to_vec())).collect();
    members.sort();
    members
}

/// A group's committed offset for the first partition of each topic.
pub(crate) fn committed(cluster: &Cluster, group: &str) -> Vec<String> {
    let topics = cluster.coordinator(group).client().call_at(7, &requests::offset_fetch(group)).topics;
    let mut offsets: Vec<_> =
        topics.iter().map(|one| format!("{}@{}", one.name.0, one.partitions[0].committed_offset)).collect();
    offsets.sort();
    offsets
}

pub(crate) fn commit(cluster: &Cluster, group: &str, topic: &str, offset: i64) {
    let reply = cluster.coordinator(group).client().call(&requests::offset_commit(group, topic, offset));
    assert_eq!(reply.topics[0].partitions[0].error_code, 0);
}

#[test]
fn members_carry_on_through_their_coordinators_death_without_a_rebalance() {
    let mut cluster = running(3, &[]);
    cluster.create_topic("t", "1:2:3,2:3:1,3:1:2", &["min.insync.replicas=2"]);
    let load = Load::start(&cluster, "t", 3);
    until_eq(|| members(&cluster, "t").len(), 3);
    load.wait_for_progress();
    let before = (members(&cluster, "t"), load.assignments());

    for _ in 0..2 {
        let coordinator = cluster.coordinator("t").id;
        cluster[coordinator].kill();
        load.wait_for_progress();
        cluster.start();
    }
    assert_eq!((members(&cluster, "t"), load.assignments()), before);
    load.finish(&cluster);
}

#[test]
fn a_commit_finds_its_new_coordinator_while_the_consumer_waits_for_records() {
    let mut cluster = running(3, &[]);
    let coordinator = cluster.coordinator("g").id;
    let leader = coordinator % 3 + 1;
    cluster.create_topic("t", &leader.to_string(), &[]);
    cluster[leader].client().append("t", batch("v"));

    // The consumer's one connection, besides that to the coordinator, has a fetch that outlasts the test.
    let mut config = client_config(&cluster[leader].kafka_address().to_string());
    config.set("fetch.wait.max.ms", "200000").set("socket.timeout.ms", "300000");
    let consumer: BaseConsumer = config.set("group.id", "g").set("enable.auto.commit", "false").create().unwrap();
    let at = |offset| {
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_offset("t", 0, Offset::Offset(offset)).unwrap();
        partitions
    };
    consumer.assign(&at(0)).unwrap();
    consumer.commit(&at(0), CommitMode::Sync).unwrap();
    until("the record is read", || Ok(consumer.poll(Duration::ZERO).context("there is none")?.map(drop)?));

    cluster[coordinator].stop();
    consumer.commit(&at(1), CommitMode::Async).unwrap();
    until_eq(|| committed(&cluster, "g"), ["t@1"]);
}

#[test]
fn offsets_go_with_their_topic_and_a_new_topic_does_not_inherit_them() {
    let mut cluster = running(1, &[]);
    for topic in ["deleted", "kept"] {
        cluster.create_topic(topic, "1", &[]);
        commit(&cluster, "g", topic, 5);
    }
    assert_eq!(committed(&cluster, "g"), ["deleted@5", "kept@5"]);
    cluster.run("topic delete deleted");
    cluster.create_topic("deleted", "1", &[]);
    until_eq(|| committed(&cluster, "g"), ["kept@5"]);

    cluster[1].kill();
    cluster.start();
    assert_eq!(committed(&cluster, "g"), ["kept@5"]);
}

#[test]
fn a_topic_that_is_made_again_while_the_coordinator_is_down_has_no_offsets() {
    let mut cluster = with_one_voter(2, &["offsets.topic.num.partitions=1", "offsets.topic.replication.factor=1"]);
    let plan = cluster.path("plan.json");
    let moved = r#"{"version":1,"partitions":[{"topic":"__consumer_offsets","partition":0,"replicas":[2]}]}"#;
    std::fs::write(&plan, moved).unwrap();
    cluster.run(&format!("reassign execute --reassignment-json-file {} --wait", plan.display()));
    until_eq(|| cluster.coordinator("g").id, 2);
    for topic in ["deleted", "kept"] {
        cluster.create_topic(topic, "1", &[]);
        commit(&cluster, "g", topic, 5);
    }

    cluster[2].stop();
    cluster.run("topic delete deleted");
    cluster.create_topic("deleted", "1", &[]);
    cluster.start();
    assert_eq!(committed(&cluster, "g"), ["kept@5"]);
}

#[test]
fn the_command_line_reads_in_a_group_shows_its_lag_and_resets_it() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    ["a", "b", "c"].into_iter().for_each(|value| _ = cluster[1].client().append("t", batch(value)));
    assert_eq!(cluster.run("consume t --group g --from-beginning --max-messages 2"), "a\nb\nRead 2 records.\n");

    let described = cluster.run("group describe g");
    let row = described.lines().find(|line| line.starts_with("g ")).expect(&described);
    assert_eq!(row.split_whitespace().take(6).collect::<Vec<_>>(), ["g", "t", "0", "2", "3", "1"]);
    assert_eq!(cluster.run("consume t --group g --max-messages 1"), "c\nRead 1 record.\n");

    cluster.run("group reset-offsets g --topic t --to-earliest --execute");
    assert_eq!(committed(&cluster, "g"), ["t@0"]);
    cluster.run("group delete g");
    assert_eq!(committed(&cluster, "g"), [""; 0]);
}
