//! Configs as tools set them and read them back.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{ApiVersionsRequest, DescribeConfigsRequest};
use raftsman_tests::requests::{self, BROKER, TOPIC, text};
use raftsman_tests::{Client, Node, until, until_eq};

use crate::configs::{FROM_ALL_BROKERS, FROM_BROKER, FROM_FLAGS, FROM_TOPIC, alter};
use crate::{assert_contains, planned, running, with_one_voter};

/// A key's value and source, from among all of a resource's configs.
fn described(node: &Node, resource_type: i8, name: &str, key: &str) -> Option<(String, i8)> {
    let resource = DescribeConfigsResource::default().with_resource_type(resource_type).with_resource_name(text(name));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(None)]);
    let found = node.client().call(&request).results.remove(0).configs.into_iter().find(|one| &*one.name == key)?;
    Some((found.value?.to_string(), found.config_source))
}

#[test]
fn ignored_keys_and_aliases_read_back_as_given_until_they_are_deleted() {
    let mut cluster = running(1, &["background.threads=7", "log.retention.hours=48"]);
    cluster.create_topic("t", "1", &["message.format.version=2.8-IV1"]);
    let changes = [
        (TOPIC, "t", "compression.gzip.level", FROM_TOPIC),
        (BROKER, "1", "num.io.threads", FROM_BROKER),
        (BROKER, "", "num.network.threads", FROM_ALL_BROKERS),
    ];
    changes.into_iter().for_each(|(kind, name, key, _)| alter(&cluster[1], kind, name, &[&format!("{key}=5")]));
    assert_eq!(cluster[1].log().matches("background.threads").count(), 1);
    cluster[1].kill();
    cluster.start();

    let node = &cluster[1];
    assert_eq!(described(node, BROKER, "1", "background.threads"), Some(("7".into(), FROM_FLAGS)));
    assert_eq!(described(node, BROKER, "1", "log.retention.hours"), Some(("48".into(), FROM_FLAGS)));
    assert_eq!(described(node, TOPIC, "t", "message.format.version"), Some(("2.8-IV1".into(), FROM_TOPIC)));
    for (kind, name, key, source) in changes {
        assert_eq!(described(node, kind, name, key), Some(("5".into(), source)), "{key}");
        alter(node, kind, name, &[key]);
        assert_eq!(described(node, kind, name, key), None, "{key}");
    }
}

#[test]
fn all_of_a_files_faults_are_reported_at_once() {
    let mut cluster = planned(1, &[]);
    let file = cluster.path("server.properties");
    std::fs::write(&file, "# C:\\users\\kafka\nlog.retention.mss=1\nnum.partitions=many\nnum.io.threads=8\n").unwrap();
    cluster[1].flag("--config", file.display()).spawn();
    let (status, output) = cluster[1].wait_for_exit();
    assert!(!status.success());
    ["log.retention.mss", "num.partitions"].into_iter().for_each(|key| assert_contains(&output, key));
}

#[test]
fn the_default_replication_factor_that_is_described_can_be_asked_for() {
    for nodes in [1, 2] {
        let cluster = with_one_voter(nodes, &[]);
        let (factor, _) = described(&cluster[1], BROKER, "1", "default.replication.factor").unwrap();
        cluster.run(&format!("topic create asked --replication-factor {factor}"));
        cluster.run("topic create default");
        assert_eq!(cluster.partition("asked").replicas.len(), cluster.partition("default").replicas.len());
    }
}

#[test]
fn connection_limits_change_while_running_and_close_none_that_is_open() {
    let cluster = running(1, &[]);
    let mut first = cluster[1].client();
    let connect = || {
        let mut client = Client::try_connect(cluster[1].kafka_address())?;
        client.try_call_at(0, &ApiVersionsRequest::default()).map(|_| client)
    };
    for (name, key) in [("1", "max.connections"), ("", "max.connections.per.ip")] {
        let mut set =
            |change: &str| first.call(&requests::alter_configs(BROKER, name, &[change])).responses[0].error_code;
        assert_eq!(set(&format!("{key}=1")), 0);
        until_eq(|| connect().is_ok(), false);
        assert_eq!(set(&format!("{key}=2")), 0);
        let _second = until("a second connection is let in", || Ok(connect()?));
        assert!(connect().is_err());
        assert_eq!(set(key), 0);
        until("a third connection is let in", || Ok(connect()?));
    }
    cluster[1].wait_for_log("max.connections");
}
