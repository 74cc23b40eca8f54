//! `raftsman config`: where each node's settings came from, and changing them while it runs.

use std::fs;

use raftsman_tests::{Client, Cluster, Node, until};

use crate::{assert_contains, planned, running};

/// The rows of `config list`, with single spaces.
fn list(cluster: &Cluster, arguments: &str) -> Vec<String> {
    let output = cluster.run(&format!("config list {arguments}"));
    output.lines().skip(1).map(|row| Vec::from_iter(row.split_whitespace()).join(" ")).collect()
}

/// Closing a client's connection is logged at `debug`.
fn wait_for_debug_line(node: &Node) {
    let count = || node.log().matches("DEBUG raftsman_kafka").count();
    let before = count();
    until("a line is logged at debug", || {
        drop(Client::connect(node.kafka_address()));
        anyhow::ensure!(count() > before);
        Ok(())
    });
}

#[test]
fn each_nodes_settings_are_shown_with_their_sources_and_no_secret() {
    let mut cluster = planned(2, &["ssl.key.password=hunter2"]);
    let file = cluster.path("node.properties");
    fs::write(&file, "log.retention.ms=5000000\n").unwrap();
    cluster[2].flag("--config", file.display()).flag("--rack", "east");
    cluster.start();
    let from_file = format!("log.retention.ms 2 {} yes 5000000", file.display());
    assert_eq!(list(&cluster, "log.retention.ms"), ["log.retention.ms 1 default yes 604800000", &from_file]);
    assert_eq!(list(&cluster, "broker.rack --node 2"), ["broker.rack 2 --rack no east"]);
    assert_eq!(list(&cluster, "ssl.key.password"), ["ssl.key.password 1,2 --set no <hidden>"]);
    assert!(!cluster.run("config list --all --output json").contains("hunter2"));
    assert!(!cluster.run("config list").contains("\nnum.partitions "));

    cluster.run("config set log.retention.ms=1h --node 1");
    assert_contains(&cluster.run("config set log.retention.ms=2h"), "node 1 keeps its own value of log.retention.ms");
    cluster.run("config unset log.retention.minutes");
    let rows = ["log.retention.ms 1 set for the node yes 3600000", "log.retention.ms 2 set for all yes 7200000"];
    assert_eq!(list(&cluster, "log.retention.ms"), rows);
    cluster.run("config unset log.retention.ms");
    assert_eq!(list(&cluster, "log.retention.ms --node 2"), [from_file]);

    for (line, cause) in [
        ("config set num.partitions=3", "cannot be changed while running"),
        ("config set log.level=loud", "one of error, warn"),
        ("config list log.levle", "the nearest known one is log.level"),
        ("config set log.level=warn --node 7", "node 7 is not in the cluster"),
    ] {
        assert_contains(&cluster.try_run(line).unwrap_err(), cause);
    }
}

#[test]
fn the_log_level_changes_at_once_outlasts_a_restart_and_never_hides_the_audit_trail() {
    let mut cluster = running(1, &[]);
    cluster.run("config set log.level=DEBUG");
    wait_for_debug_line(&cluster[1]);
    cluster[1].stop();
    cluster.start();
    wait_for_debug_line(&cluster[1]);

    cluster.run("config set log.level=error --node 1");
    let mut topics = (0..).map(|number| format!("t{number}"));
    until("only the audit trail is logged", || {
        let (start, topic) = (cluster[1].log().len(), topics.next().unwrap());
        drop(Client::connect(cluster[1].kafka_address()));
        cluster.create_topic(&topic, "1", &[]);
        cluster[1].wait_for_log(&format!("audit: topic {topic} has"));
        anyhow::ensure!(cluster[1].log()[start..].lines().all(|line| line.contains("INFO audit: ")));
        Ok(())
    });
}
