//! Settings that change while nodes run.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use raftsman_tests::requests::{self, ALL, BROKER, TOPIC, batch, text};
use raftsman_tests::{Cluster, Node, until_eq};

use crate::with_one_voter;

// Where DescribeConfigs says that a value comes from.
pub(crate) const FROM_TOPIC: i8 = 1;
pub(crate) const FROM_BROKER: i8 = 2;
pub(crate) const FROM_ALL_BROKERS: i8 = 3;
pub(crate) const FROM_FLAGS: i8 = 4;

#[track_caller]
pub(crate) fn alter(node: &Node, resource_type: i8, name: &str, changes: &[&str]) {
    let reply = node.client().call(&requests::alter_configs(resource_type, name, changes));
    assert_eq!(reply.responses[0].error_code, 0, "{reply:?}");
}

/// Checks that node 2 describes this limit for topic `t`, and enforces it.
#[track_caller]
fn assert_size_limit(cluster: &Cluster, limit: usize, source: i8) {
    let mut client = cluster.leader("t").client();
    let resource = DescribeConfigsResource::default().with_resource_type(TOPIC).with_resource_name(text("t"));
    let resource = resource.with_configuration_keys(Some(vec![text("max.message.bytes")]));
    let described =
        client.call(&DescribeConfigsRequest::default().with_resources(vec![resource])).results[0].configs.remove(0);
    assert_eq!((described.value.as_deref(), described.config_source), (Some(&*limit.to_string()), source));
    let errors = || [limit - 100, limit].map(|size| client.produce("t", batch(vec![0; size]), ALL).error_code);
    until_eq(errors, [0, ResponseError::MessageTooLarge.code()]);
}

#[test]
fn the_most_particular_value_holds_at_once_and_after_a_restart() {
    let mut cluster = with_one_voter(2, &["message.max.bytes=1000"]);
    cluster.create_topic("t", "2", &[]);
    assert_size_limit(&cluster, 1000, FROM_FLAGS);
    alter(&cluster[2], BROKER, "", &["message.max.bytes=2000"]);
    alter(&cluster[2], BROKER, "1", &["message.max.bytes=9000"]);
    assert_size_limit(&cluster, 2000, FROM_ALL_BROKERS);
    alter(&cluster[2], BROKER, "2", &["message.max.bytes=3000"]);
    assert_size_limit(&cluster, 3000, FROM_BROKER);
    alter(&cluster[2], TOPIC, "t", &["max.message.bytes=4000"]);
    assert_size_limit(&cluster, 4000, FROM_TOPIC);

    cluster[1].kill();
    cluster[2].kill();
    cluster.start();
    assert_size_limit(&cluster, 4000, FROM_TOPIC);
    alter(&cluster[2], TOPIC, "t", &["max.message.bytes"]);
    assert_size_limit(&cluster, 3000, FROM_BROKER);
}

#[test]
fn a_change_that_could_have_no_effect_is_refused_by_name() {
    let cluster = with_one_voter(1, &[]);
    cluster.create_topic("t", "1", &[]);
    for (resource_type, name, change, named) in [
        (TOPIC, "t", "retention.mss=1", "retention.ms"),
        (TOPIC, "t", "segment.bytes=soon", "soon"),
        (TOPIC, "absent", "retention.ms=1", "absent"),
        (BROKER, "1", "socket.request.max.bytes=1000", "socket.request.max.bytes"),
    ] {
        let refusal =
            cluster[1].client().call(&requests::alter_configs(resource_type, name, &[change])).responses.remove(0);
        assert!(refusal.error_code != 0 && refusal.error_message.as_ref().unwrap().contains(named), "{refusal:?}");
    }
}

#[test]
fn lowering_the_minimum_for_all_brokers_lets_a_stalled_partition_commit() {
    let mut cluster = with_one_voter(2, &[]);
    cluster.create_topic("t", "1:2", &[]);
    alter(&cluster[1], BROKER, "", &["min.insync.replicas=2"]);
    cluster[2].stop();
    let mut client = cluster[1].client();
    until_eq(|| client.produce("t", batch("v"), ALL).error_code, ResponseError::NotEnoughReplicas.code());
    alter(&cluster[1], BROKER, "", &["min.insync.replicas"]);
    until_eq(|| client.produce("t", batch("v"), ALL).error_code, 0);
}
