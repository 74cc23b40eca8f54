//! The APIs of share groups.

use anyhow::Context;
use kafka_protocol::messages::delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic;
use kafka_protocol::messages::*;
use raftsman_tests::requests::text;
use raftsman_tests::shares::{self, ACCEPT, Delivery, ShareSession};
use raftsman_tests::until;

use super::{Check, Trial};

pub(super) const CHECKS: &[Check] = &[
    (ApiKey::ShareGroupHeartbeat, heartbeat),
    (ApiKey::ShareGroupDescribe, describe),
    (ApiKey::ShareFetch, fetch_and_acknowledge),
    (ApiKey::ShareAcknowledge, fetch_and_acknowledge),
    (ApiKey::DescribeShareGroupOffsets, describe_offsets),
    (ApiKey::AlterShareGroupOffsets, alter_offsets),
    (ApiKey::DeleteShareGroupOffsets, delete_offsets),
];

fn start_at_zero(trial: &mut Trial) {
    assert_eq!(trial.client.call(&shares::alter_offsets(&trial.name, "t", 0)).error_code, 0);
}

fn start_offset(trial: &mut Trial) -> Option<i64> {
    let described = trial.client.call(&shares::describe_offsets(&trial.name));
    described.groups[0].topics.first().map(|topic| topic.partitions[0].start_offset)
}

fn heartbeat(trial: &mut Trial) {
    let joined = trial.call(&shares::heartbeat(&trial.name, "m", "t"));
    let assigned = joined.assignment.unwrap().topic_partitions.remove(0);
    assert_eq!((joined.error_code, joined.member_epoch, joined.heartbeat_interval_ms), (0, 1, 5000));
    assert_eq!((assigned.topic_id, assigned.partitions), (trial.client.topic("t").topic_id, vec![0]));
}

fn describe(trial: &mut Trial) {
    trial.client.call(&shares::heartbeat(&trial.name, "m", "t"));
    let group =
        trial.call(&ShareGroupDescribeRequest::default().with_group_ids(vec![text(&trial.name)])).groups.remove(0);
    assert_eq!((&*group.group_state, &*group.assignor_name, &*group.members[0].member_id), ("Stable", "simple", "m"));
    assert_eq!(group.members[0].assignment.topic_partitions[0].topic_name.as_str(), "t");
}

fn fetch_and_acknowledge(trial: &mut Trial) {
    start_at_zero(trial);
    let session = ShareSession::new(trial.cluster[1].client(), &trial.name, "m", trial.client.topic("t").topic_id);
    let mut session = ShareSession { version: trial.version, ..session };
    let delivery = until("a record", || session.fetch(1)?.pop().context("there is none"));
    assert_eq!(delivery, Delivery { offset: 0, count: 1, value: b"first".into() });
    assert_eq!((session.acknowledge(&[(0, ACCEPT)]), start_offset(trial)), (Ok(()), Some(1)));
}

fn describe_offsets(trial: &mut Trial) {
    start_at_zero(trial);
    let partition =
        trial.call(&shares::describe_offsets(&trial.name)).groups.remove(0).topics.remove(0).partitions.remove(0);
    assert_eq!((partition.start_offset, partition.lag), (0, if trial.since(1) { 1 } else { -1 }));
}

fn alter_offsets(trial: &mut Trial) {
    let altered = trial.call(&shares::alter_offsets(&trial.name, "t", 1));
    assert_eq!((altered.responses[0].partitions[0].error_code, start_offset(trial)), (0, Some(1)));
}

fn delete_offsets(trial: &mut Trial) {
    start_at_zero(trial);
    let topics = ["t", "absent"].map(|name| DeleteShareGroupOffsetsRequestTopic::default().with_topic_name(text(name)));
    let deleted = trial
        .call(&DeleteShareGroupOffsetsRequest::default().with_group_id(text(&trial.name)).with_topics(topics.into()));
    assert_eq!((deleted.responses[0].error_code, deleted.responses[1].error_code, start_offset(trial)), (0, 3, None));
}
