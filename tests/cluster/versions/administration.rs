//! The APIs that admin clients use.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_topic_partitions_request::TopicRequest;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::*;
use raftsman_tests::requests::{self, TOPIC, batch, text};
use raftsman_tests::until_eq;

use super::{Check, Trial};
use crate::moves::assignment_file;
use crate::{assert_contains, with_one_voter};

pub(super) const CHECKS: &[Check] = &[
    (ApiKey::CreateTopics, create_topics),
    (ApiKey::DeleteTopics, delete_topics),
    (ApiKey::CreatePartitions, create_partitions),
    (ApiKey::DescribeConfigs, describe_configs),
    (ApiKey::AlterConfigs, alter_configs),
    (ApiKey::IncrementalAlterConfigs, incremental_alter_configs),
    (ApiKey::ListConfigResources, list_config_resources),
    (ApiKey::DescribeCluster, describe_cluster),
    (ApiKey::DescribeTopicPartitions, describe_topic_partitions),
    (ApiKey::DescribeLogDirs, describe_log_dirs),
    (ApiKey::DescribeQuorum, describe_quorum),
    (ApiKey::UnregisterBroker, unregister_broker),
    (ApiKey::ElectLeaders, elect_leaders),
    (ApiKey::AlterPartitionReassignments, alter_partition_reassignments),
    (ApiKey::ListPartitionReassignments, list_partition_reassignments),
];

fn own_topic(trial: &Trial, replicas: &str) -> TopicName {
    trial.cluster.create_topic(&trial.name, replicas, &["flush.ms=5"]);
    text(&trial.name)
}

fn assert_configs(trial: &Trial, configs: &str) {
    assert_contains(&trial.cluster.run(&format!("topic describe {}", trial.name)), &format!("Configs: {configs} "));
}

fn create_topics(trial: &mut Trial) {
    let topic =
        CreatableTopic::default().with_name(text(&trial.name)).with_num_partitions(3).with_replication_factor(2);
    let request = CreateTopicsRequest::default().with_topics(vec![topic]);
    let [created, again] = [(); 2].map(|()| trial.call(&request).topics.remove(0));
    assert_eq!((created.error_code, again.error_code), (0, ResponseError::TopicAlreadyExists.code()));
    assert_eq!((created.num_partitions == 3, created.topic_id.is_nil()), (trial.since(5), !trial.since(7)));
    assert_eq!(trial.client.topic(&trial.name).partitions.len(), 3);
}

fn delete_topics(trial: &mut Trial) {
    let name = own_topic(trial, "1");
    let request = match trial.since(6) {
        true => {
            let by_id = DeleteTopicState::default().with_topic_id(trial.client.topic(&name).topic_id);
            DeleteTopicsRequest::default().with_topics(vec![by_id.with_name(None)])
        }
        false => DeleteTopicsRequest::default().with_topic_names(vec![name.clone()]),
    };
    let deleted = trial.call(&request).responses.remove(0);
    assert_eq!((deleted.error_code, deleted.name), (0, Some(name)));
    assert_eq!(trial.client.topic(&trial.name).error_code, ResponseError::UnknownTopicOrPartition.code());
}

fn create_partitions(trial: &mut Trial) {
    let topic = CreatePartitionsTopic::default().with_name(own_topic(trial, "1")).with_count(2).with_assignments(None);
    assert_eq!(trial.call(&CreatePartitionsRequest::default().with_topics(vec![topic])).results[0].error_code, 0);
    assert_eq!(trial.client.topic(&trial.name).partitions.len(), 2);
}

fn describe_configs(trial: &mut Trial) {
    let resource = DescribeConfigsResource::default().with_resource_type(TOPIC).with_resource_name(text("t"));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(None)]);
    let configs = trial.call(&request.with_include_synonyms(true)).results.remove(0).configs;
    let retention = configs.iter().find(|config| &*config.name == "retention.ms").unwrap();
    assert_eq!((retention.value.as_deref(), &*retention.synonyms[0].name), (Some("9000000"), "retention.ms"));
}

fn alter_configs(trial: &mut Trial) {
    let config = AlterableConfig::default().with_name(text("retention.ms")).with_value(Some(text("7")));
    let resource =
        AlterConfigsResource::default().with_resource_type(TOPIC).with_resource_name(own_topic(trial, "1").0);
    let request = AlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![config])]);
    assert_eq!(trial.call(&request).responses[0].error_code, 0);
    assert_configs(trial, "retention.ms=7");
}

fn incremental_alter_configs(trial: &mut Trial) {
    let request = requests::alter_configs(TOPIC, &own_topic(trial, "1"), &["retention.ms=7"]);
    assert_eq!(trial.call(&request).responses[0].error_code, 0);
    assert_configs(trial, "flush.ms=5,retention.ms=7");
}

fn list_config_resources(trial: &mut Trial) {
    let listed = trial.call(&ListConfigResourcesRequest::default());
    let has_topic = listed.config_resources.iter().any(|one| (one.resource_type, &*one.resource_name) == (TOPIC, "t"));
    assert_eq!((listed.error_code, has_topic), (0, trial.since(1)));
}

fn describe_cluster(trial: &mut Trial) {
    let reply = trial.call(&DescribeClusterRequest::default());
    assert_eq!((reply.error_code, reply.brokers.len()), (0, 2));
    assert_eq!(&*reply.cluster_id, trial.cluster.admin().cluster().unwrap().cluster_id);
}

fn describe_topic_partitions(trial: &mut Trial) {
    let topics = vec![TopicRequest::default().with_name(own_topic(trial, "1,2,1"))];
    let request = DescribeTopicPartitionsRequest::default().with_topics(topics).with_response_partition_limit(2);
    let leaders = |page: &DescribeTopicPartitionsResponse| -> Vec<i32> {
        page.topics[0].partitions.iter().map(|partition| partition.leader_id.0).collect()
    };
    let first = trial.call(&request);
    let next = first.next_cursor.clone().unwrap();
    let cursor = describe_topic_partitions_request::Cursor::default().with_topic_name(next.topic_name);
    let second = trial.call(&request.with_cursor(Some(cursor.with_partition_index(next.partition_index))));
    assert_eq!((leaders(&first), leaders(&second), second.next_cursor), (vec![1, 2], vec![1], None));
}

fn describe_log_dirs(trial: &mut Trial) {
    let directory = trial.call(&DescribeLogDirsRequest::default().with_topics(None)).results.remove(0);
    let topic = directory.topics.iter().find(|topic| &*topic.name.0 == "t").unwrap();
    assert_eq!((directory.error_code, topic.partitions[0].partition_size), (0, batch("first").len() as i64));
    assert_eq!(directory.usable_bytes > 0, trial.since(4));
    assert!(!directory.is_cordoned);
    if trial.since(5) {
        let cluster = with_one_voter(3, &["offsets.topic.replication.factor=1"]);
        cluster.create_topic("t", "2", &[]);
        (0..3).for_each(|_| _ = cluster[2].client().append("t", batch(vec![0; 600_000])));
        let _slow = cluster.spawn("node decommission 2 --throttle 1");
        until_eq(|| cluster[2].client().call(&DescribeLogDirsRequest::default()).results[0].is_cordoned, true);
    }
}

fn describe_quorum(trial: &mut Trial) {
    let topic = describe_quorum_request::TopicData::default().with_topic_name(text("__cluster_metadata"));
    let topic = topic.with_partitions(vec![describe_quorum_request::PartitionData::default()]);
    let quorum = trial.call(&DescribeQuorumRequest::default().with_topics(vec![topic])).topics[0].partitions.remove(0);
    assert_eq!(
        (quorum.error_code, quorum.leader_id.0, quorum.current_voters.len(), quorum.observers.len()),
        (0, 1, 1, 1)
    );
}

/// This check has a cluster of its own, since it stops a node.
fn unregister_broker(trial: &mut Trial) {
    let mut cluster = with_one_voter(4, &[]);
    cluster.create_topic("t", "2:1", &[]);
    let (mut client, version) = (cluster[1].client(), trial.version);
    let mut unregister = |id| client.call_at(version, &UnregisterBrokerRequest::default().with_broker_id(BrokerId(id)));
    assert_eq!(unregister(9).error_code, ResponseError::BrokerIdNotRegistered.code());
    let running = unregister(2);
    assert_eq!(running.error_code, ResponseError::InvalidRequest.code());
    assert_contains(&running.error_message.unwrap(), "node 2 is running");
    cluster[2].stop();
    until_eq(|| unregister(2).error_code, 0);
    until_eq(|| cluster.admin().cluster().unwrap().nodes.len(), 3);
    assert_eq!(cluster.partition("t").isr.len(), 2);
}

fn elect_leaders(trial: &mut Trial) {
    let topic = TopicPartitions::default().with_topic(own_topic(trial, "1:2")).with_partitions(vec![0]);
    trial.cluster.run(&format!("reassign execute {}", assignment_file(trial.cluster, &trial.name, &[2, 1])));
    let request = ElectLeadersRequest::default().with_topic_partitions(Some(vec![topic]));
    let errors = [(); 2].map(|()| trial.call(&request).replica_election_results[0].partition_result[0].error_code);
    assert_eq!((errors, trial.cluster.leader(&trial.name).id), ([0, ResponseError::ElectionNotNeeded.code()], 2));
}

fn alter_partition_reassignments(trial: &mut Trial) {
    let name = own_topic(trial, "1");
    let errors = [None, Some(vec![BrokerId(9)]), Some(vec![BrokerId(2)])].map(|replicas| {
        let partitions = vec![ReassignablePartition::default().with_replicas(replicas)];
        let topics = vec![ReassignableTopic::default().with_name(name.clone()).with_partitions(partitions)];
        let reply = trial.call(&AlterPartitionReassignmentsRequest::default().with_topics(topics));
        ResponseError::try_from_code(reply.responses[0].partitions[0].error_code)
    });
    assert_eq!(
        errors,
        [Some(ResponseError::NoReassignmentInProgress), Some(ResponseError::InvalidReplicaAssignment), None]
    );
    until_eq(|| trial.cluster.partition(&name).replicas, [2]);
    if trial.since(1) {
        let errors = [vec![BrokerId(2), BrokerId(1)], vec![BrokerId(1)]].map(|replicas| {
            let partitions = vec![ReassignablePartition::default().with_replicas(Some(replicas))];
            let topics = vec![ReassignableTopic::default().with_name(name.clone()).with_partitions(partitions)];
            let request = AlterPartitionReassignmentsRequest::default().with_allow_replication_factor_change(false);
            let reply = trial.call(&request.with_topics(topics));
            assert!(!reply.allow_replication_factor_change);
            reply.responses[0].partitions[0].error_code
        });
        assert_eq!(errors, [ResponseError::InvalidReplicationFactor.code(), 0]);
        until_eq(|| trial.cluster.partition(&name).replicas, [1]);
    }
}

fn list_partition_reassignments(trial: &mut Trial) {
    let name = own_topic(trial, "1");
    (0..3).for_each(|_| _ = trial.client.append(&name, batch(vec![0; 600_000])));
    trial.cluster.run(&format!("reassign execute --throttle 1 {}", assignment_file(trial.cluster, &name, &[2])));
    let topics = trial.call(&ListPartitionReassignmentsRequest::default().with_topics(None)).topics;
    let moving = &topics.iter().find(|topic| topic.name == name).unwrap().partitions[0];
    assert_eq!((&moving.adding_replicas[..], &moving.removing_replicas[..]), (&[BrokerId(2)][..], &[BrokerId(1)][..]));
    trial.cluster.run("reassign cancel");
}
