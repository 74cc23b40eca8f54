//! `/metrics`, gathered from every node.

use std::collections::BTreeSet;

use raftsman_tests::requests::{ALL, batch};
use raftsman_tests::{Cluster, until_eq};

use super::{MARKUP, append, commit};
use crate::{running, with_one_voter};

/// Each series, with its labels, and its value.
fn scrape(cluster: &Cluster) -> Vec<(String, f64)> {
    let pages: String = cluster.live().map(|node| node.get("/metrics").body).collect();
    let samples = pages.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
    samples.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
}

pub(crate) fn values(cluster: &Cluster, series: &str) -> Vec<f64> {
    scrape(cluster).into_iter().filter(|(name, _)| name == series).map(|(_, value)| value).collect()
}

fn sum(cluster: &Cluster, series: &str) -> f64 {
    values(cluster, series).iter().sum()
}

fn doubled(cluster: &Cluster) -> Vec<String> {
    let (all, mut seen) = (scrape(cluster).into_iter().map(|(series, _)| series), BTreeSet::new());
    all.filter(|series| series.starts_with("kafka_") && !seen.insert(series.clone())).collect()
}

#[test]
fn one_node_exports_each_series_of_the_cluster_before_and_after_a_failover() {
    let mut cluster = running(3, &[]);
    cluster.create_topic("t", "1:2:3", &[]);
    cluster.create_topic("alone", "1", &[]);
    append(&cluster, "t", 5);
    commit(&cluster, MARKUP, "t", 2);
    let lag =
        r#"kafka_consumergroup_lag{consumergroup="<img src=x onerror=alert(1)>\"\\\n&id=",partition="0",topic="t"}"#;
    until_eq(|| values(&cluster, lag), [3.0]);
    until_eq(|| values(&cluster, "kafka_brokers"), [3.0]);
    until_eq(|| doubled(&cluster), [""; 0]);

    cluster[1].kill();
    until_eq(|| cluster.partition("t").isr, [2, 3]);
    append(&cluster, "t", 1);
    for (series, value) in [
        (lag, 4.0),
        ("kafka_brokers", 2.0),
        (r#"kafka_topic_partitions{topic="t"}"#, 1.0),
        (r#"kafka_topic_partition_current_offset{partition="0",topic="t"}"#, 6.0),
        (r#"kafka_topic_partition_under_replicated_partition{partition="0",topic="t"}"#, 1.0),
        (r#"kafka_topic_partition_leader_is_preferred{partition="0",topic="t"}"#, 0.0),
        (r#"kafka_topic_partition_leader{partition="0",topic="alone"}"#, -1.0),
        (r#"raftsman_node_up{node="1"}"#, 0.0),
        ("raftsman_partitions_offline", 1.0),
    ] {
        until_eq(|| (series, values(&cluster, series)), (series, vec![value]));
    }
    until_eq(|| doubled(&cluster), [""; 0]);

    cluster[2].kill();
    until_eq(|| values(&cluster, "raftsman_raft_has_quorum"), [0.0]);
    until_eq(|| values(&cluster, "kafka_brokers"), [1.0]);
}

#[test]
fn traffic_errors_fsyncs_and_elections_are_counted() {
    let mut cluster = with_one_voter(2, &[]);
    cluster.create_topic("t", "1:2", &["flush.messages=1"]);
    append(&cluster, "t", 3);
    cluster[1].client().fetch("t", 1);
    assert_ne!(cluster[2].client().produce("t", batch("v"), ALL).error_code, 0);
    let size = batch("v").len() as f64;
    for (series, value) in [
        (r#"raftsman_topic_records_in_total{topic="t"}"#, 3.0),
        (r#"raftsman_topic_in_bytes_total{topic="t"}"#, 3.0 * size),
        (r#"raftsman_topic_out_bytes_total{topic="t"}"#, 2.0 * size),
        (r#"raftsman_topic_size_bytes{topic="t"}"#, 6.0 * size),
        (r#"raftsman_request_duration_seconds_count{api="Produce"}"#, 4.0),
        (r#"raftsman_request_duration_seconds_bucket{api="Fetch",le="+Inf"}"#, 1.0),
        (r#"raftsman_request_errors_total{api="Produce",error="NotLeaderOrFollower"}"#, 1.0),
    ] {
        until_eq(|| (series, sum(&cluster, series)), (series, value));
    }
    assert!(sum(&cluster, r#"raftsman_topic_replication_out_bytes_total{topic="t"}"#) >= 3.0 * size);
    assert!(sum(&cluster, "raftsman_fsync_duration_seconds_count") >= 6.0);

    cluster.create_topic("led-by-2", "2:1", &[]);
    let counts = ["fencings", "leader_elections", "isr_shrinks"].map(|name| format!("raftsman_{name}_total"));
    let before = counts.clone().map(|series| sum(&cluster, &series));
    cluster[2].kill();
    for (series, before) in counts.iter().zip(before) {
        until_eq(|| (series, sum(&cluster, series) > before), (series, true));
    }
}
