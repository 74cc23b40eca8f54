//! A cluster with hundreds of topics and groups, each of which is changed by a decision of its own.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{CreatePartitionsRequest, DeleteTopicsRequest, ElectLeadersRequest};
use raftsman_tests::requests::{self, ALL, LATEST, TOPIC, batch, text};
use raftsman_tests::{Cluster, until_eq};

use crate::{running, with_one_voter};

const TOPICS: usize = 200;

fn create_topics(cluster: &Cluster, replicas: &str, configs: &[&str]) -> Vec<String> {
    let names = Vec::from_iter((0..TOPICS).map(|number| format!("t{number}")));
    names.iter().for_each(|name| cluster.admin().create_topic(name, replicas, configs));
    names
}

#[test]
fn a_broker_acts_on_each_new_config_partition_and_deletion() {
    let cluster = running(1, &[]);
    let names = create_topics(&cluster, "1", &["max.message.bytes=100"]);
    let mut client = cluster[1].client();
    for name in &names {
        client.call(&requests::alter_configs(TOPIC, name, &["max.message.bytes=1000"]));
        assert_eq!(client.produce(name, batch([0; 500]), ALL).error_code, 0, "{name} has its old limit");

        let grown = CreatePartitionsTopic::default().with_name(text(name)).with_count(2).with_assignments(None);
        client.call(&CreatePartitionsRequest::default().with_topics(vec![grown]).with_timeout_ms(60_000));
        assert!(cluster[1].replica(&format!("{name}-1")).directory.exists(), "{name} has not grown");

        cluster.coordinator(name);
        assert_eq!(client.call(&requests::offset_commit(name, name, 1)).topics[0].partitions[0].error_code, 0);
    }
    for name in &names {
        client.call_at(5, &DeleteTopicsRequest::default().with_topic_names(vec![text(name)]).with_timeout_ms(60_000));
        assert!(!cluster[1].replica(&format!("{name}-0")).directory.exists(), "{name} is still on disk");
    }
    until_eq(|| cluster.run("group list").lines().filter(|line| line.starts_with('t')).count(), 0);
    assert_eq!(cluster.admin().problems().unwrap(), [""; 0]);
}

#[test]
fn brokers_act_on_each_election() {
    let mut cluster = with_one_voter(2, &[]);
    let names = create_topics(&cluster, "2:1", &[]);
    cluster[2].stop();
    cluster.start();
    let mut client = cluster[2].client();
    for name in &names {
        let topic = TopicPartitions::default().with_topic(text(name)).with_partitions(vec![0]);
        let election = ElectLeadersRequest::default().with_topic_partitions(Some(vec![topic]));
        assert_eq!(client.call(&election).replica_election_results[0].partition_result[0].error_code, 0);
    }
    for name in &names {
        until_eq(|| client.list_offset(name, LATEST).error_code, 0);
        assert_eq!(client.append(name, batch("v")), 0);
    }
}
