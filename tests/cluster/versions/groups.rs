//! The APIs of the group coordinator.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use raftsman_tests::requests::{self, OFFSETS_BY_NAME, text};

use super::{Check, Trial};

pub(super) const CHECKS: &[Check] = &[
    (ApiKey::FindCoordinator, find_coordinator),
    (ApiKey::JoinGroup, join_group),
    (ApiKey::SyncGroup, sync_group),
    (ApiKey::Heartbeat, heartbeat),
    (ApiKey::LeaveGroup, leave_group),
    (ApiKey::ConsumerGroupHeartbeat, consumer_group_heartbeat),
    (ApiKey::ConsumerGroupDescribe, consumer_group_describe),
    (ApiKey::OffsetCommit, offset_commit),
    (ApiKey::OffsetFetch, offset_fetch),
    (ApiKey::OffsetDelete, offset_delete),
    (ApiKey::ListGroups, list_groups),
    (ApiKey::DescribeGroups, describe_groups),
    (ApiKey::DeleteGroups, delete_groups),
];

const SUBSCRIPTION: Bytes = Bytes::from_static(b"subscription");
const ASSIGNMENT: Bytes = Bytes::from_static(b"assignment");

fn join_request(trial: &Trial) -> JoinGroupRequest {
    let protocol = JoinGroupRequestProtocol::default().with_name(text("range")).with_metadata(SUBSCRIPTION);
    let request = JoinGroupRequest::default().with_group_id(text(&trial.name)).with_session_timeout_ms(600_000);
    request.with_protocol_type(text("test")).with_protocols(vec![protocol])
}

/// Makes a group of one, and returns the request that would make it stable.
fn joined(trial: &mut Trial) -> SyncGroupRequest {
    let member = trial.client.call_at(0, &join_request(trial));
    let own =
        SyncGroupRequestAssignment::default().with_member_id(member.member_id.clone()).with_assignment(ASSIGNMENT);
    let request = SyncGroupRequest::default().with_group_id(text(&trial.name)).with_generation_id(member.generation_id);
    request.with_member_id(member.member_id).with_assignments(vec![own])
}

fn stable(trial: &mut Trial) -> SyncGroupRequest {
    let request = joined(trial);
    assert_eq!(trial.client.call_at(0, &request).error_code, 0);
    request
}

fn commit_7(trial: &mut Trial) {
    assert_eq!(trial.client.call(&requests::offset_commit(&trial.name, "t", 7)).topics[0].partitions[0].error_code, 0);
}

fn committed(trial: &mut Trial) -> Option<i64> {
    let topics = trial.client.call_at(7, &requests::offset_fetch(&trial.name)).topics;
    topics.first().map(|topic| topic.partitions[0].committed_offset)
}

fn find_coordinator(trial: &mut Trial) {
    let expected = (0, 1, i32::from(trial.cluster[1].kafka_address().port()));
    if trial.since(4) {
        let found = trial.call(&FindCoordinatorRequest::default().with_coordinator_keys(vec![text("a"), text("b")]));
        let found: Vec<_> =
            found.coordinators.iter().map(|one| (&*one.key, (one.error_code, one.node_id.0, one.port))).collect();
        assert_eq!(found, [("a", expected), ("b", expected)]);
    } else {
        let found = trial.call(&FindCoordinatorRequest::default().with_key(text("a")));
        assert_eq!((found.error_code, found.node_id.0, found.port), expected);
    }
}

fn join_group(trial: &mut Trial) {
    let mut reply = trial.call(&join_request(trial));
    if trial.since(4) {
        assert_eq!(reply.error_code, ResponseError::MemberIdRequired.code());
        reply = trial.call(&join_request(trial).with_member_id(reply.member_id));
    }
    assert_eq!((reply.error_code, reply.generation_id, reply.protocol_name.as_deref()), (0, 1, Some("range")));
    assert_eq!((&reply.leader, &reply.members[0].metadata), (&reply.member_id, &SUBSCRIPTION));
}

fn sync_group(trial: &mut Trial) {
    let request = joined(trial).with_protocol_type(Some(text("test"))).with_protocol_name(Some(text("range")));
    let reply = trial.call(&request);
    assert_eq!((reply.error_code, reply.assignment, reply.protocol_name.is_some()), (0, ASSIGNMENT, trial.since(5)));
}

fn heartbeat(trial: &mut Trial) {
    let member = stable(trial);
    let request = HeartbeatRequest::default().with_group_id(member.group_id).with_member_id(member.member_id);
    let errors = [1, 2].map(|generation| trial.call(&request.clone().with_generation_id(generation)).error_code);
    assert_eq!(errors, [0, ResponseError::IllegalGeneration.code()]);
}

fn leave_group(trial: &mut Trial) {
    let member = stable(trial);
    let request = LeaveGroupRequest::default().with_group_id(member.group_id);
    let request = match trial.since(3) {
        true => request.with_members(vec![MemberIdentity::default().with_member_id(member.member_id)]),
        false => request.with_member_id(member.member_id),
    };
    let errors = [(); 2].map(|()| {
        let reply = trial.call(&request);
        if trial.since(3) { reply.members[0].error_code } else { reply.error_code }
    });
    assert_eq!(errors, [0, ResponseError::UnknownMemberId.code()]);
}

fn consumer_join(trial: &Trial) -> ConsumerGroupHeartbeatRequest {
    let request = ConsumerGroupHeartbeatRequest::default().with_group_id(text(&trial.name));
    request.with_rebalance_timeout_ms(60_000).with_subscribed_topic_names(Some(vec![text("t")]))
}

fn consumer_group_heartbeat(trial: &mut Trial) {
    let member = trial.call(&consumer_join(trial));
    assert_eq!((member.error_code, member.member_epoch, member.heartbeat_interval_ms), (0, 1, 5000));
    assert_eq!(member.assignment.unwrap().topic_partitions[0].partitions, [0]);

    let fetch = OffsetFetchRequestGroup::default().with_group_id(text(&trial.name));
    let fetch = vec![fetch.with_member_id(member.member_id.clone()).with_member_epoch(2)];
    let fetched = trial.client.call_at(9, &OffsetFetchRequest::default().with_groups(fetch));
    assert_eq!(fetched.groups[0].error_code, ResponseError::StaleMemberEpoch.code());

    let request = consumer_join(trial).with_member_id(member.member_id.unwrap());
    let errors = [2, -1, 1].map(|epoch| trial.call(&request.clone().with_member_epoch(epoch)).error_code);
    assert_eq!(errors, [ResponseError::FencedMemberEpoch.code(), 0, ResponseError::UnknownMemberId.code()]);
}

fn consumer_group_describe(trial: &mut Trial) {
    let id = consumer_join(trial).group_id;
    trial.client.call(&consumer_join(trial));
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![id.clone(), text("absent")]);
    let groups = trial.call(&request).groups;
    let [group, absent] = &groups[..] else { panic!("{groups:?}") };
    assert_eq!((&*group.group_state, group.group_epoch, &*group.assignor_name), ("Stable", 1, "uniform"));
    assert_eq!(group.members[0].target_assignment.topic_partitions[0].topic_name.as_str(), "t");
    assert_eq!(absent.error_code, ResponseError::GroupIdNotFound.code());

    for (kind, is_listed) in [("Consumer", true), ("Classic", false)] {
        let listed = trial.client.call(&ListGroupsRequest::default().with_types_filter(vec![text(kind)])).groups;
        assert_eq!(listed.iter().any(|group| group.group_id == id), is_listed);
    }
}

fn offset_commit(trial: &mut Trial) {
    let (id, is_by_id) = (trial.client.topic("t").topic_id, trial.version > OFFSETS_BY_NAME);
    let mut request = requests::offset_commit(&trial.name, "absent", 5);
    request.topics.push(requests::offset_commit("", "t", 7).topics.remove(0).with_topic_id(id));
    let topics = trial.call(&request).topics;
    let absent = if is_by_id { ResponseError::UnknownTopicId } else { ResponseError::UnknownTopicOrPartition };
    assert_eq!(Vec::from_iter(topics.iter().map(|topic| topic.partitions[0].error_code)), [absent.code(), 0]);
    assert_eq!((topics[1].topic_id == id, committed(trial)), (is_by_id, Some(7)));
}

fn offset_fetch(trial: &mut Trial) {
    commit_7(trial);
    if trial.since(8) {
        let (id, is_by_id) = (trial.client.topic("t").topic_id, trial.version > OFFSETS_BY_NAME);
        let mut fetch = |topics| {
            let group = OffsetFetchRequestGroup::default().with_group_id(text(&trial.name)).with_topics(topics);
            let group = trial.call(&OffsetFetchRequest::default().with_groups(vec![group])).groups.remove(0);
            assert_eq!((group.error_code, group.topics[0].topic_id == id), (0, is_by_id));
            let partitions = group.topics.iter().map(|topic| &topic.partitions[0]);
            Vec::from_iter(partitions.map(|found| (found.error_code, found.committed_offset)))
        };
        assert_eq!(fetch(None), [(0, 7)]);
        let named = |name| OffsetFetchRequestTopics::default().with_name(text(name)).with_partition_indexes(vec![0]);
        let absent = if is_by_id { ResponseError::UnknownTopicId.code() } else { 0 };
        assert_eq!(fetch(Some(vec![named("t").with_topic_id(id), named("absent")])), [(0, 7), (absent, -1)]);
    } else {
        let topic = OffsetFetchRequestTopic::default().with_name(text("t")).with_partition_indexes(vec![0, 1]);
        let topic = trial.call(&requests::offset_fetch(&trial.name).with_topics(Some(vec![topic]))).topics.remove(0);
        assert_eq!(
            topic.partitions.iter().map(|one| (one.error_code, one.committed_offset)).collect::<Vec<_>>(),
            [(0, 7), (0, -1)]
        );
    }
}

fn offset_delete(trial: &mut Trial) {
    commit_7(trial);
    let topic = OffsetDeleteRequestTopic::default().with_name(text("t"));
    let topic = topic.with_partitions(vec![OffsetDeleteRequestPartition::default()]);
    let reply = trial.call(&OffsetDeleteRequest::default().with_group_id(text(&trial.name)).with_topics(vec![topic]));
    assert_eq!((reply.error_code, reply.topics[0].partitions[0].error_code, committed(trial)), (0, 0, None));
}

fn list_groups(trial: &mut Trial) {
    let id = stable(trial).group_id;
    let groups = trial.call(&ListGroupsRequest::default()).groups;
    let group = groups.iter().find(|group| group.group_id == id).unwrap();
    assert_eq!((&*group.protocol_type, &*group.group_state == "Stable"), ("test", trial.since(4)));
}

fn describe_groups(trial: &mut Trial) {
    let id = stable(trial).group_id;
    let groups = trial.call(&DescribeGroupsRequest::default().with_groups(vec![id, text("absent")])).groups;
    let [group, absent] = &groups[..] else { panic!("{groups:?}") };
    assert_eq!((group.error_code, &*group.group_state, &*group.protocol_data), (0, "Stable", "range"));
    assert_eq!((&group.members[0].member_metadata, &group.members[0].member_assignment), (&SUBSCRIPTION, &ASSIGNMENT));
    assert_eq!(absent.error_code, if trial.since(6) { ResponseError::GroupIdNotFound.code() } else { 0 });
}

fn delete_groups(trial: &mut Trial) {
    commit_7(trial);
    let request = DeleteGroupsRequest::default().with_groups_names(vec![text(&trial.name)]);
    let errors = [(); 2].map(|()| trial.call(&request).results[0].error_code);
    assert_eq!(errors, [0, ResponseError::GroupIdNotFound.code()]);
}
