//! Validation, and the manual's table of settings.

use std::fmt::Write;

use raftsman_ids::NodeId;

use super::*;
use crate::{Change, Image};

/// Validates `key=value` pairs separated by semicolons, and writes the outcome the same way.
fn validate(scope: Scope, pairs: &str) -> String {
    match scope.validate(pairs.split(';').map(|pair| pair.split_once('=').unwrap())) {
        Ok(valid) => valid.configs.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(";"),
        Err(error) => error.to_string(),
    }
}

#[test]
fn what_users_type_is_put_in_one_spelling() {
    let cases = [
        (Scope::Topic, " Cleanup.Policy = Compact , DELETE ", "cleanup.policy=compact,delete"),
        (Scope::Topic, "message.timestamp.type=logappendtime", "message.timestamp.type=LogAppendTime"),
        (Scope::Topic, "message.format.version=2.8", "message.format.version=2.8"),
        (Scope::Topic, "min.cleanable.dirty.ratio=1.0", "min.cleanable.dirty.ratio=1.0"),
        (
            Scope::Startup,
            "remote.log.a.sasl.jaas.config=x;zookeeper.ssl.keystore.password=x;listener.name.a.num.network.threads=2",
            "",
        ),
        (Scope::Group, "share.auto.offset.reset=BY_DURATION:pt1h", "share.auto.offset.reset=by_duration:PT1H"),
        (Scope::Group, "streams.num.standby.replicas=1", "streams.num.standby.replicas=1"),
        (Scope::Startup, "group.share.enable=true", "group.share.enable=true"),
        (Scope::Startup, "broker.id=-1;node.id=4", "broker.id=-1;node.id=4"),
        (Scope::Broker, "listener.name.A.ssl.keystore.location=/k", "listener.name.a.ssl.keystore.location=/k"),
        (
            Scope::Startup,
            "log.retention.hours=1;num.io.threads=8",
            "log.retention.hours=1;log.retention.ms=3600000;num.io.threads=8",
        ),
        (
            Scope::Startup,
            "log.retention.hours=1;log.retention.hours=2",
            "log.retention.hours=2;log.retention.ms=7200000",
        ),
        (
            Scope::Startup,
            "log.retention.minutes=1;log.retention.hours=1",
            "log.retention.hours=1;log.retention.minutes=1;log.retention.ms=60000",
        ),
        (Scope::Startup, "listener.name.HOST.ssl.client.auth=Required", "listener.name.host.ssl.client.auth=required"),
        (Scope::Startup, "log.retention.hours=-1", "log.retention.hours=-1;log.retention.ms=-1"),
    ];
    for (scope, given, expected) in cases {
        assert_eq!(validate(scope, given), expected);
    }
}

#[test]
fn a_refusal_names_its_cause() {
    let cases = [
        (Scope::Topic, "retension.ms=1", "the nearest known one is retention.ms"),
        (Scope::Topic, "retention.ms=soon", "\"soon\" for retention.ms: expected an integer, at least -1"),
        (Scope::Topic, "log.retention.hours=1", "unknown setting"),
        (Scope::Topic, "min.cleanable.dirty.ratio=NaN", "a number from 0 to 1"),
        (Scope::Startup, "listener.name.host.num.partitions=3", "unknown setting"),
        (Scope::Startup, "MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQg=", "may be part of a key"),
        (Scope::Startup, "transaction.two.phase.commit.enable=true", "is not supported"),
        (Scope::Startup, "listener.name.a.plain.sasl.jaas.config=x", "is not supported"),
        (Scope::Startup, "listener.name.a.oauthbearer.sasl.server.callback.handler.class=a.B", "is not supported"),
        (Scope::Startup, "sasl.oauthbearer.allow.unverified.issuer=true", "sasl.oauthbearer.expected.issuer"),
        (Scope::Startup, "listener.name.a.max.connections=5", "of all listeners together"),
        (Scope::Startup, "max.connections.per.ip.overrides=example.com:5", "not host names"),
        (Scope::Broker, "listener.name.a.ssl.client.auth=none", "cannot be changed while running"),
        (Scope::Cluster, "listener.name.a.ssl.keystore.location=/k", "set it for that broker"),
        (Scope::Group, "group.share.session.timeout.ms=1", "the nearest known one is share.session.timeout.ms"),
        (Scope::Group, "share.auto.offset.reset=none", "latest, earliest, or by_duration:"),
        (Scope::Group, "errors.deadletterqueue.topic.name=__consumer_offsets", "does not begin with __"),
        (Scope::Startup, "group.share.max.size=1001", "an integer from 1 to 1000"),
        (Scope::Cluster, "group.share.session.timeout.ms=50000", "cannot be changed while running"),
        (Scope::Cluster, "num.partitions=3", "cannot be changed while running"),
        (Scope::Broker, "min.insync.replicas=2", "cannot differ between brokers"),
    ];
    for (scope, given, expected) in cases {
        let outcome = validate(scope, given);
        assert!(outcome.contains(expected), "{given}: {outcome}");
    }
}

#[test]
fn the_lines_that_give_a_kafka_listener_tokens_are_taken() {
    let package = "org.apache.kafka.common.security.oauthbearer";
    for (key, value, is_kept) in [
        ("oauthbearer.sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", "5", true),
        ("sasl.oauthbearer.expected.audience", "a,b", true),
        ("scram-sha-512.connections.max.reauth.ms", "1000", true),
        ("oauthbearer.sasl.jaas.config", &format!("{package}.OAuthBearerLoginModule required;"), true),
        (
            "oauthbearer.sasl.server.callback.handler.class",
            &format!("{package}.OAuthBearerValidatorCallbackHandler"),
            false,
        ),
        (
            "oauthbearer.sasl.login.callback.handler.class",
            &format!("{package}.secured.OAuthBearerLoginCallbackHandler"),
            false,
        ),
        ("oauthbearer.sasl.oauthbearer.token.endpoint.url", "https://localhost/token", false),
    ] {
        let key = format!("listener.name.external_single_sign_on.{key}");
        let configs = Scope::Startup.validate([(key.as_str(), value)]).unwrap().configs;
        assert_eq!(configs.get(&key).map(String::as_str), is_kept.then_some(value), "{key}");
    }
    assert!(Scope::is_secret("listener.name.a.oauthbearer.sasl.jaas.config"));
}

#[test]
fn every_fault_is_found_at_once() {
    let pairs = [("a", "1"), ("num.partitions", "0"), ("log.retention.hours", "x"), ("node.id", "3")];
    let (valid, faults) = Scope::Startup.validate_all(pairs);
    assert_eq!((faults.len(), valid.configs["node.id"].as_str()), (3, "3"));
}

#[test]
fn keys_outside_the_table_are_read_back_from_their_most_particular_layer() {
    let startup = Scope::Startup.validate([("num.io.threads", "4"), ("log.roll.hours", "1")]).unwrap().configs;
    let mut image = Image::default();
    image.apply(&Change::ConfigureBrokers(None, Scope::Cluster.validate([("num.io.threads", "5")]).unwrap().configs));
    let others = Vec::from_iter(Layers::new(&startup).running(&image, Some(NodeId(1))).others(Scope::Broker));
    assert_eq!(others, [("log.roll.hours", Source::Startup, "1"), ("num.io.threads", Source::Cluster, "5")]);
    assert!(Scope::is_secret("listener.name.a.ssl.key.password") && !Scope::is_secret("num.io.threads"));
}

#[test]
fn every_default_is_a_valid_value() {
    for setting in TABLE {
        assert_eq!(setting.kind.normalize(setting.default).as_deref(), Some(setting.default), "{setting:?}");
    }
}

#[test]
fn the_most_particular_layer_wins() {
    let configs = |key: &str, value: &str| Configs::from([(key.to_owned(), value.to_owned())]);
    let (startup, topic) = (configs("log.retention.ms", "1"), configs("retention.ms", "4"));
    let mut image = Image::default();
    image.apply(&Change::ConfigureBrokers(None, configs("log.retention.ms", "2")));
    image.apply(&Change::ConfigureBrokers(Some(NodeId(1)), configs("log.retention.ms", "3")));

    let layers = Layers::new(&startup).running(&image, Some(NodeId(1))).topic(&topic);
    let values: Vec<_> = layers.values(RETENTION_MS).map(|(_, _, value)| value).collect();
    assert_eq!(values, ["4", "3", "2", "1", "604800000"]);
    assert_eq!(Layers::new(&startup).running(&image, Some(NodeId(2))).resolve(RETENTION_MS), (Source::Cluster, "2"));
}

/// With `UPDATE_DOCS=1` this writes the tables instead.
#[test]
fn the_manual_holds_the_table() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
    let page = std::fs::read_to_string(path).unwrap();
    let (prose, _) = page.split_once("## Topic settings").unwrap();
    let code = |text: &str| match text {
        "" => String::new(),
        "9223372036854775807" => "no limit".to_owned(),
        text => format!("`{text}`"),
    };

    let mut expected = prose.to_owned();
    for (title, scope) in [("Topic", Scope::Topic), ("Group", Scope::Group)] {
        writeln!(expected, "## {title} settings\n").unwrap();
        expected += "| Name | Name of the brokers' default | Default | Meaning |\n|---|---|---|---|\n";
        for (name, setting) in scope.settings() {
            let (inherited, default) = (code(setting.node_name().unwrap_or_default()), code(setting.default));
            writeln!(expected, "| `{name}` | {inherited} | {default} | {} |", setting.doc()).unwrap();
        }
        expected += "\n";
    }
    expected += "## Node settings\n\n| Name | Default | Meaning |\n|---|---|---|\n";
    for (name, setting) in
        Scope::Startup.settings().filter(|(_, setting)| setting.topic_name().or(setting.group_name()).is_none())
    {
        writeln!(expected, "| `{name}` | {} | {} |", code(setting.default), setting.doc()).unwrap();
    }

    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &expected).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == expected, "docs/settings.md is stale: run with UPDATE_DOCS=1");
}

/// An older node ignores a stored setting that it does not know, so a new one must wait for a new metadata level.
/// Level 1 has those that a node of that level accepts, whether or not it acts on them.
#[test]
fn every_setting_that_the_image_can_hold_is_of_a_known_level() {
    let of_level_1: Vec<&str> = include_str!("level-1.txt").lines().collect();
    let stored = TABLE.iter().filter(|setting| !setting.is_read_at_startup());
    for name in stored.flat_map(|setting| [setting.topic_name(), setting.node_name()]).flatten() {
        let change = Change::ConfigureBrokers(None, Configs::from([(name.to_owned(), String::new())]));
        assert!(of_level_1.contains(&name) || change.feature().is_some(), "`Change::feature` must cover {name}");
    }
}
