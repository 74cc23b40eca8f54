//! ACLs, where one request or one session mixes what is allowed with what is not.

use kafka_protocol::ResponseError::{
    FetchSessionIdNotFound, SecurityDisabled, TopicAuthorizationFailed, UnknownTopicId,
};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::*;
use raftsman_security::SecurityProtocol;
use raftsman_tests::requests::{self, ALL, FETCH_BY_NAME, OFFSETS_BY_NAME, PRODUCE_BY_NAME, batch, text};
use raftsman_tests::{Client, Cluster, until_eq};

use super::{add_acls, add_user, all_acls, secured};
use crate::running;

/// A cluster with topics `a-open`, `b-closed` and `c-open`, and a client that may use those that are open.
fn with_ann() -> (Cluster, Client) {
    let (cluster, _) = secured(1, SecurityProtocol::SaslPlaintext, &[]);
    ["a-open", "b-closed", "c-open"].iter().for_each(|name| cluster.create_topic(name, "1", &[]));
    let ann = add_user(&cluster, "ann");
    let acls = [
        "allow ann Read topic *",
        "allow ann Write topic *",
        "deny * All topic b-…",
        "deny ann All topic __…",
        "allow ann Read group g",
    ];
    add_acls(&cluster, &acls);
    let client = cluster[1].client_as(&ann).unwrap();
    (cluster, client)
}

#[test]
fn the_allowed_part_of_a_request_is_served() {
    let (cluster, mut ann) = with_ann();
    let denied = TopicAuthorizationFailed.code();
    let mut produce = requests::produce("b-closed", batch("v"), ALL);
    produce.topic_data.extend(requests::produce("a-open", batch("v"), ALL).topic_data);
    assert_eq!(
        Vec::from_iter(ann.call(&produce).responses.iter().map(|one| one.partition_responses[0].error_code)),
        [denied, 0]
    );
    assert_eq!(["a-open-0", "b-closed-0"].map(|name| cluster[1].replica(name).values().len()), [1, 0]);

    cluster.coordinator("g").client().call(&requests::offset_commit("g", "b-closed", 5));
    let mut commit = requests::offset_commit("g", "a-open", 7);
    commit.topics.extend(requests::offset_commit("g", "b-closed", 7).topics);
    assert_eq!(Vec::from_iter(ann.call(&commit).topics.iter().map(|one| one.partitions[0].error_code)), [0, denied]);
    let offsets = |client: &mut Client| {
        Vec::from_iter(
            client.call_at(7, &requests::offset_fetch("g")).topics.iter().map(|one| one.partitions[0].committed_offset),
        )
    };
    assert_eq!((offsets(&mut ann), offsets(&mut cluster[1].client())), (vec![7], vec![7, 5]));
}

#[test]
fn topics_that_go_by_id_need_the_same_rights() {
    let (cluster, mut ann) = with_ann();
    let ids = ["a-open", "b-closed", "absent"].map(|name| cluster[1].client().topic(name).topic_id);
    let expected = Vec::from_iter(ids.into_iter().zip([0, TopicAuthorizationFailed.code(), UnknownTopicId.code()]));

    let mut produce = requests::produce("", batch("v"), ALL);
    produce.topic_data = ids.map(|id| produce.topic_data[0].clone().with_topic_id(id)).into();
    let topics = ann.call_at(PRODUCE_BY_NAME + 1, &produce).responses;
    assert_eq!(
        Vec::from_iter(topics.iter().map(|one| (one.topic_id, one.partition_responses[0].error_code))),
        expected
    );
    assert!(!format!("{topics:?}").contains("b-closed"), "{topics:?}");
    assert_eq!(["a-open-0", "b-closed-0"].map(|name| cluster[1].replica(name).values().len()), [1, 0]);

    cluster.coordinator("g").client().call(&requests::offset_commit("g", "b-closed", 5));
    let mut commit = requests::offset_commit("g", "", 7);
    commit.topics = ids.map(|id| commit.topics[0].clone().with_topic_id(id)).into();
    let topics = ann.call_at(OFFSETS_BY_NAME + 1, &commit).topics;
    assert_eq!(Vec::from_iter(topics.iter().map(|one| (one.topic_id, one.partitions[0].error_code))), expected);

    let fetch = |client: &mut Client, topics| {
        let group = OffsetFetchRequestGroup::default().with_group_id(text("g")).with_topics(topics);
        client
            .call_at(OFFSETS_BY_NAME + 1, &OffsetFetchRequest::default().with_groups(vec![group]))
            .groups
            .remove(0)
            .topics
    };
    let asked = ids.map(|id| OffsetFetchRequestTopics::default().with_topic_id(id).with_partition_indexes(vec![0]));
    let topics = fetch(&mut ann, Some(asked.into()));
    assert_eq!(Vec::from_iter(topics.iter().map(|one| (one.topic_id, one.partitions[0].error_code))), expected);
    let all =
        |client: &mut Client| Vec::from_iter(fetch(client, None).iter().map(|one| one.partitions[0].committed_offset));
    assert_eq!((all(&mut ann), all(&mut cluster[1].client())), (vec![7], vec![7, 5]));
}

#[test]
fn a_hidden_topic_is_not_named_by_its_id_or_by_a_cursor_and_rights_are_told_as_they_are() {
    let (cluster, mut ann) = with_ann();
    let by_id =
        MetadataRequestTopic::default().with_name(None).with_topic_id(cluster[1].client().topic("b-closed").topic_id);
    let found = ann.call(&MetadataRequest::default().with_topics(Some(vec![by_id]))).topics.remove(0);
    assert_eq!((found.error_code, found.name, found.partitions.len()), (TopicAuthorizationFailed.code(), None, 0));

    let page = ann.call(&DescribeTopicPartitionsRequest::default().with_response_partition_limit(1));
    assert_eq!(page.next_cursor.unwrap().topic_name.as_str(), "c-open");
    let (read, write, describe) = (1 << 3, 1 << 4, 1 << 8);
    assert_eq!(page.topics[0].topic_authorized_operations, read | write | describe);
}

#[test]
fn a_fetch_session_is_its_owners_and_ends_with_the_right_to_read() {
    let (cluster, mut ann) = with_ann();
    let session_id = ann.call_at(FETCH_BY_NAME, &requests::fetch("a-open", &[(0, 0)]).with_session_epoch(0)).session_id;
    let next = FetchRequest::default().with_session_id(session_id).with_session_epoch(1);
    assert_eq!(cluster[1].client().call_at(FETCH_BY_NAME, &next).error_code, FetchSessionIdNotFound.code());

    add_acls(&cluster, &["deny ann Read topic a-open"]);
    cluster[1].client().append("a-open", batch("later"));
    let partition = ann.call_at(FETCH_BY_NAME, &next).responses[0].partitions.remove(0);
    assert_eq!(
        (partition.error_code, partition.records.unwrap_or_default().len()),
        (TopicAuthorizationFailed.code(), 0)
    );
}

#[test]
fn with_no_authorizer_kafkas_tools_are_told_that_security_is_off() {
    assert_eq!(running(1, &[])[1].client().call(&all_acls()).error_code, SecurityDisabled.code());
}

#[test]
fn a_hidden_topic_is_in_no_total_and_no_refusal() {
    let (cluster, _) = secured(1, SecurityProtocol::SaslPlaintext, &[]);
    for (topic, records) in [("own", 2), ("secret", 7)] {
        cluster.create_topic(topic, "1", &[]);
        (0..records).for_each(|_| _ = cluster[1].client().append(topic, batch("v")));
        cluster.coordinator("g").client().call(&requests::offset_commit("g", topic, 0));
    }
    let ann = add_user(&cluster, "ann");
    add_acls(&cluster, &["allow ann All topic own", "allow ann Read group g"]);
    let lag_for = |credentials: &_| {
        let listed = cluster.try_run_as(credentials, "group list --output json").unwrap();
        listed.lines().find(|line| line.contains("total_lag")).map(|line| line.trim().to_owned())
    };
    until_eq(|| lag_for(&cluster.credentials()), Some(r#""total_lag": 9,"#.to_owned()));
    assert_eq!(lag_for(&ann).unwrap(), r#""total_lag": 2,"#);
    assert!(!cluster[1].get_as(&ann, "/group?id=g").body.contains("Lag, in records"));
    let refusal = cluster.try_run_as(&ann, "group reset-offsets g --to-earliest --dry-run").unwrap_err();
    assert!(refusal.contains("name the topics") && !refusal.contains("secret"), "{refusal}");
    assert!(cluster[1].get_as(&ann, "/topics/own/delete").body.contains("that you may not see"));
}
