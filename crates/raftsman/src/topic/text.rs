//! Topics as people read them. `kafka-topics` sets the shape, and what it lacks goes on the right.

use raftsman_rpc::admin::{ListTopicsResponse, Partition, ReplicaState, Topic, TopicSummary};

use crate::config_entries;
use crate::output::{commas, counted, or_else, table};

pub(super) fn describe(topic: &Topic, with_replicas: bool) -> String {
    let mut lines = vec![fields([
        ("Topic", topic.name.clone()),
        ("PartitionCount", topic.partitions.len().to_string()),
        ("ReplicationFactor", topic.replication_factor.to_string()),
        ("Configs", commas(topic.configs.iter().map(|(key, value)| format!("{key}={value}")))),
        ("TopicId", topic.id.clone()),
    ])];
    if !topic.restoring_from.is_empty() {
        lines.push(format!(
            "  NOT FULLY RESTORED from backup {}: clients can neither read nor write it. If `raftsman backup restore` \
             has stopped, the same command resumes it.",
            topic.restoring_from
        ));
    }
    for partition in &topic.partitions {
        lines.push(format!("  {}", partition_line(topic, partition)));
        if with_replicas {
            let line = |replica| format!("    {}", replica_line(replica, topic.tiered));
            lines.extend(partition.replica_states.iter().map(line));
        }
    }
    if !topic.all_configs.is_empty() {
        lines.push(format!("\n{}", config_entries::with_sources(&topic.all_configs)));
    }
    lines.join("\n")
}

pub(super) fn list(listed: &ListTopicsResponse) -> String {
    let row = |topic: &TopicSummary| {
        [topic.name.clone(), topic.partition_count.to_string(), topic.replication_factor.to_string()]
    };
    if listed.topics.iter().all(|topic| topic.restoring_from.is_empty()) {
        return table(["TOPIC", "PARTITIONS", "REPLICATION-FACTOR"], listed.topics.iter().map(row));
    }
    let with_state = |topic: &TopicSummary| {
        let [name, partitions, replicas] = row(topic);
        [name, partitions, replicas, if topic.restoring_from.is_empty() { "" } else { "restoring" }.into()]
    };
    table(["TOPIC", "PARTITIONS", "REPLICATION-FACTOR", "STATE"], listed.topics.iter().map(with_state))
}

pub(super) fn changed(verb: &str, name: &str, now: Option<&TopicSummary>) -> String {
    let sizes = now.map(|topic| {
        format!(": {}, replication factor {}", counted(topic.partition_count, "partition"), topic.replication_factor)
    });
    format!("{verb} topic {name}{}.", sizes.unwrap_or_default())
}

fn partition_line(topic: &Topic, partition: &Partition) -> String {
    let always = [
        ("Topic", topic.name.clone()),
        ("Partition", partition.index.to_string()),
        ("Leader", or_else(partition.leader, "none")),
        ("Replicas", commas(&partition.replicas)),
        ("Isr", commas(&partition.isr)),
        ("LeaderEpoch", partition.leader_epoch.to_string()),
        ("HighWatermark", or_else(partition.high_watermark, "unknown")),
    ];
    let eligible = (!partition.eligible.is_empty()).then(|| ("Elr", commas(&partition.eligible)));
    let tiers = topic.tiered.then(|| {
        [
            ("LocalStart", or_else(partition.local_start_offset, "unknown")),
            ("TieredEnd", or_else(partition.tiered_end_offset, "none")),
            ("LocalBytes", or_else(partition.local_bytes, "unknown")),
            ("RemoteBytes", partition.remote_bytes.to_string()),
        ]
    });
    fields(always.into_iter().chain(eligible).chain(tiers.into_iter().flatten()))
}

fn replica_line(replica: &ReplicaState, is_tiered: bool) -> String {
    if !replica.reachable {
        return format!("Replica: {}  unreachable", replica.node);
    }
    let always = [
        ("Replica", replica.node.to_string()),
        ("LeaderEpoch", replica.leader_epoch.to_string()),
        ("LogStart", replica.log_start_offset.to_string()),
        ("LogEnd", replica.log_end_offset.to_string()),
        ("HighWatermark", replica.high_watermark.to_string()),
        ("Bytes", replica.size_bytes.to_string()),
    ];
    fields(always.into_iter().chain(is_tiered.then(|| ("LocalStart", replica.local_start_offset.to_string()))))
}

fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let labelled = fields.into_iter().map(|(label, value)| format!("{label}: {value}").trim_end().to_owned());
    labelled.collect::<Vec<_>>().join("  ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tiered_topic_shows_both_tiers() {
        let (local_start_offset, tiered_end_offset, local_bytes, remote_bytes) = (5, 7, 30, 70);
        let partition =
            Partition { local_start_offset, tiered_end_offset, local_bytes, remote_bytes, ..Default::default() };
        let topic = Topic { tiered: true, partitions: vec![partition], ..Default::default() };
        assert!(describe(&topic, false).ends_with("LocalStart: 5  TieredEnd: 7  LocalBytes: 30  RemoteBytes: 70"));
    }

    #[test]
    fn a_topic_that_is_being_restored_does_not_look_whole() {
        let topic = Topic { restoring_from: "b".into(), ..Default::default() };
        assert!(describe(&topic, false).contains("NOT FULLY RESTORED from backup b"));
        let summary = |from: &str| TopicSummary { restoring_from: from.into(), ..Default::default() };
        assert!(list(&ListTopicsResponse { topics: vec![summary(""), summary("b")] }).ends_with("restoring"));
        assert!(!list(&ListTopicsResponse { topics: vec![summary("")] }).contains("STATE"));
    }

    #[test]
    fn a_description_has_kafkas_shape() {
        let serving = Partition {
            leader: 3,
            replicas: vec![3, 2],
            isr: vec![3],
            high_watermark: 7,
            replica_states: vec![
                ReplicaState { node: 3, reachable: true, log_end_offset: 9, high_watermark: 7, ..Default::default() },
                ReplicaState { node: 2, ..Default::default() },
            ],
            ..Default::default()
        };
        let offline = Partition {
            index: 1,
            leader: -1,
            replicas: vec![2],
            eligible: vec![2],
            high_watermark: -1,
            ..Default::default()
        };
        let topic = Topic {
            name: "t".into(),
            id: "ID".into(),
            partitions: vec![serving, offline],
            replication_factor: 2,
            configs: [("retention.ms".into(), "9".into()), ("flush.ms".into(), "1".into())].into(),
            ..Default::default()
        };
        assert_eq!(
            describe(&topic, true),
            "\
Topic: t  PartitionCount: 2  ReplicationFactor: 2  Configs: flush.ms=1,retention.ms=9  TopicId: ID
  Topic: t  Partition: 0  Leader: 3  Replicas: 3,2  Isr: 3  LeaderEpoch: 0  HighWatermark: 7
    Replica: 3  LeaderEpoch: 0  LogStart: 0  LogEnd: 9  HighWatermark: 7  Bytes: 0
    Replica: 2  unreachable
  Topic: t  Partition: 1  Leader: none  Replicas: 2  Isr:  LeaderEpoch: 0  HighWatermark: unknown  Elr: 2"
        );
    }
}
