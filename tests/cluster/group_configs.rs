//! The configs of one group, through Kafka's API and the commands.

use kafka_protocol::ResponseError::{InvalidConfig, InvalidRequest, UnsupportedVersion};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, DescribeConfigsRequest, ListConfigResourcesRequest};
use raftsman_tests::requests::{self, BROKER, GROUP, text};
use raftsman_tests::{Cluster, until_eq};

use crate::configs::{FROM_FLAGS, alter};
use crate::{assert_contains, running};

const FROM_DEFAULT: i8 = 5;
const FROM_GROUP: i8 = 8;

fn list(cluster: &Cluster, resource_type: i8) -> (i16, Vec<String>) {
    let request = ListConfigResourcesRequest::default().with_resource_types(vec![resource_type]);
    let listed = cluster[1].client().call(&request);
    (listed.error_code, listed.config_resources.iter().map(|one| one.resource_name.to_string()).collect())
}

pub(crate) fn configured_groups(cluster: &Cluster) -> Vec<String> {
    list(cluster, GROUP).1
}

/// Each value that one config of group `g` has, as `name=value`, with its source.
fn synonyms(cluster: &Cluster, key: &str) -> Vec<(String, i8)> {
    let resource = DescribeConfigsResource::default().with_resource_type(GROUP).with_resource_name(text("g"));
    let resource = resource.with_configuration_keys(Some(vec![text(key)]));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]).with_include_synonyms(true);
    let config = cluster[1].client().call(&request).results.remove(0).configs.remove(0);
    let first = &config.synonyms[0];
    assert_eq!((&config.value, config.config_source, config.read_only), (&first.value, first.source, false));
    let pair = |name: &str, value: Option<&str>| format!("{name}={}", value.unwrap());
    config.synonyms.iter().map(|one| (pair(&one.name, one.value.as_deref()), one.source)).collect()
}

#[test]
fn configs_are_checked_described_with_their_sources_and_kept_through_a_restart() {
    let mut cluster =
        running(1, &["group.share.delivery.count.limit=7", "metadata.log.max.entries.between.snapshots=1"]);
    for (group, change, error, cause) in [
        ("g", "share.delivery.count.limit=11", InvalidConfig, "group.share.max.delivery.count.limit (10)"),
        ("g", "share.auto.offset.reset=by_duration:1h", InvalidConfig, "ISO 8601"),
        ("g", "retention.ms=1", InvalidConfig, "unknown setting"),
        ("", "share.delivery.count.limit=3", InvalidRequest, "cannot be empty"),
    ] {
        let refusal = cluster[1].client().call(&requests::alter_configs(GROUP, group, &[change])).responses.remove(0);
        assert_eq!(refusal.error_code, error.code(), "{change}");
        assert_contains(&refusal.error_message.unwrap(), cause);
    }
    alter(&cluster[1], GROUP, "g", &["share.delivery.count.limit=3"]);
    cluster[1].kill();
    cluster.start();
    let expected = [
        ("share.delivery.count.limit=3".to_owned(), FROM_GROUP),
        ("group.share.delivery.count.limit=7".to_owned(), FROM_FLAGS),
        ("group.share.delivery.count.limit=5".to_owned(), FROM_DEFAULT),
    ];
    assert_eq!(synonyms(&cluster, "share.delivery.count.limit"), expected);
    assert_eq!(
        synonyms(&cluster, "share.auto.offset.reset"),
        [("share.auto.offset.reset=latest".into(), FROM_DEFAULT)]
    );
    assert_eq!([GROUP, BROKER].map(|kind| list(&cluster, kind)), [(0, vec!["g".into()]), (0, vec!["1".into()])]);
    assert_eq!(list(&cluster, 3), (UnsupportedVersion.code(), Vec::new()));

    let group =
        |n: i32| DescribeConfigsResource::default().with_resource_type(GROUP).with_resource_name(text(&n.to_string()));
    let many = (0..=10_000).map(|n| group(n).with_configuration_keys(Some(vec![text("share.isolation.level")])));
    let results = cluster[1].client().call(&DescribeConfigsRequest::default().with_resources(many.collect())).results;
    assert_eq!([9999, 10_000].map(|at| results[at].error_code), [0, InvalidRequest.code()]);

    alter(&cluster[1], GROUP, "g", &["share.delivery.count.limit"]);
    assert_eq!(synonyms(&cluster, "share.delivery.count.limit"), expected[1..]);
    assert!(configured_groups(&cluster).is_empty());
}

#[test]
fn a_consumer_group_has_its_own_heartbeat_interval_and_session_timeout() {
    let cluster =
        running(1, &["group.consumer.min.heartbeat.interval.ms=1", "group.consumer.min.session.timeout.ms=1"]);
    cluster.create_topic("t", "1", &[]);
    alter(&cluster[1], GROUP, "own", &["consumer.heartbeat.interval.ms=100", "consumer.session.timeout.ms=300"]);
    for (group, interval) in [("other", 5000), ("own", 100)] {
        let join = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(group))
            .with_member_id(text("m"))
            .with_rebalance_timeout_ms(60_000)
            .with_subscribed_topic_names(Some(vec![text("t")]))
            .with_topic_partitions(Some(Vec::new()));
        let mut client = cluster.coordinator(group).client();
        let join = || {
            let reply = client.call(&join);
            (reply.error_code, reply.heartbeat_interval_ms)
        };
        until_eq(join, (0, interval));
    }
    until_eq(|| cluster.run("group describe own").contains("Members: 1"), false);
    assert_contains(&cluster.run("group describe other"), "Members: 1");
}

#[test]
fn the_commands_set_and_show_configs_which_precede_and_outlive_their_group() {
    let cluster = running(1, &[]);
    let set = "group alter g -c share.record.lock.duration.ms=45s";
    assert_contains(&cluster.run(&format!("{set} --dry-run")), "Would alter group g.");
    assert_contains(&cluster.try_run("group describe g").unwrap_err(), "raftsman group list");
    assert_contains(&cluster.run(set), "Altered group g.");
    let own = "\nConfigs: share.record.lock.duration.ms=45000";
    assert_contains(&cluster.run("group describe g"), &format!("has no members and no offsets.{own}"));

    cluster.create_topic("t", "1", &[]);
    cluster.run("group reset-offsets g --topic t --to-earliest --execute");
    let described = cluster.run("group describe g --configs");
    ["State: Empty", own, "read_uncommitted  default"].into_iter().for_each(|part| assert_contains(&described, part));
    cluster.run("group delete g");
    assert_contains(&cluster.run("group describe g --output json"), "45000");
    cluster.run("group alter g --unset share.record.lock.duration.ms");
    assert!(cluster.try_run("group describe g").is_err());
}
