//! The two JSON files of `kafka-reassign-partitions`. What needs a cluster to check is left to the cluster.

use anyhow::{anyhow, ensure};
use raftsman_rpc::admin::PartitionAssignment;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The only version that Kafka has defined, and what a file without one means.
const VERSION: i64 = 1;
/// The log directory that leaves the choice to the broker.
const ANY: &str = "any";

#[derive(Deserialize)]
#[serde(expecting = r#"an object such as {"version":1,"topics":[{"topic":"orders"}]}"#)]
struct TopicsFile {
    version: Option<i64>,
    topics: Vec<TopicEntry>,
}

#[derive(Deserialize)]
#[serde(expecting = r#"an object such as {"topic":"orders"}"#)]
struct TopicEntry {
    topic: String,
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = r#"an object such as {"version":1,"partitions":[...]}"#)]
struct AssignmentFile {
    version: Option<i64>,
    partitions: Vec<PartitionEntry>,
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = r#"an object such as {"topic":"orders","partition":0,"replicas":[1,2]}"#)]
struct PartitionEntry {
    topic: String,
    partition: i32,
    replicas: Vec<i32>,
    log_dirs: Option<Vec<String>>,
}

pub(super) fn topics(bytes: &[u8]) -> anyhow::Result<Vec<String>> {
    let file: TopicsFile = json(bytes)?;
    check_version(file.version)?;
    Ok(file.topics.iter().map(|entry| entry.topic.trim().into()).collect())
}

pub(super) fn assignments(bytes: &[u8]) -> anyhow::Result<Vec<PartitionAssignment>> {
    let file: AssignmentFile = json(bytes)?;
    check_version(file.version)?;
    file.partitions.into_iter().map(PartitionEntry::into_assignment).collect()
}

/// Writes assignments on one line, in the form that [`assignments`] reads.
pub(super) fn render(assignments: &[PartitionAssignment]) -> String {
    let entry = |PartitionAssignment { topic, partition, replicas }| {
        let log_dirs = Some(vec![ANY.into(); replicas.len()]);
        PartitionEntry { topic, partition, replicas, log_dirs }
    };
    let file = AssignmentFile { version: Some(VERSION), partitions: assignments.iter().cloned().map(entry).collect() };
    serde_json::to_string(&file).expect("strings and numbers serialize")
}

impl PartitionEntry {
    fn into_assignment(self) -> anyhow::Result<PartitionAssignment> {
        let Self { topic, partition, replicas, log_dirs } = self;
        let topic = topic.trim();
        if let Some(log_dirs) = log_dirs {
            let (dirs, nodes) = (log_dirs.len(), replicas.len());
            ensure!(
                dirs == nodes,
                "{topic}-{partition} has {nodes} replicas and {dirs} log_dirs; match them, or leave log_dirs out"
            );
            for dir in log_dirs {
                ensure!(
                    dir.trim().eq_ignore_ascii_case(ANY),
                    "{topic}-{partition} names the log directory {dir:?}; a node has only one, so write {ANY:?}"
                );
            }
        }
        Ok(PartitionAssignment { topic: topic.into(), partition, replicas })
    }
}

/// Parses JSON. A byte order mark chooses the encoding: Windows PowerShell's `>` writes UTF-16.
fn json<T: DeserializeOwned>(bytes: &[u8]) -> anyhow::Result<T> {
    serde_json::from_str(&encoding_rs::UTF_8.decode(bytes).0)
        .map_err(|error| if error.is_data() { error.into() } else { anyhow!("not valid JSON: {error}") })
}

fn check_version(version: Option<i64>) -> anyhow::Result<()> {
    let version = version.unwrap_or(VERSION);
    ensure!(version == VERSION, "version {version} is unknown; the only one is {VERSION}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAN: &str =
        r#"{"version":1,"partitions":[{"topic":"roleplay","partition":0,"replicas":[2,1],"log_dirs":["any","any"]}]}"#;

    #[test]
    fn a_plan_reads_the_same_however_it_was_saved() {
        for saved in [
            PLAN.into(),
            format!("\u{feff}{}\r\n", PLAN.replace(',', " ,\r\n\t")).into_bytes(),
            format!("\u{feff}{PLAN}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            br#"{"partitions":[{"replicas":[2,1],"partition":0,"topic":" roleplay "}]}"#.into(),
        ] {
            assert_eq!(render(&assignments(&saved).unwrap()), PLAN);
        }
        assert_eq!(topics(br#"{"topics":[{"topic":"a "},{"topic":"b"}]}"#).unwrap(), ["a", "b"]);
    }

    #[test]
    fn a_bad_plan_is_refused_by_line_or_partition() {
        for (good, bad, why) in [
            (":1,", ":2,", "version 2 is unknown"),
            ("[2,1]", "\n[2,1,]", "line 2"),
            ("[2,1]", "\n\n[2,\"1\"]", "line 3"),
            ("\"replicas\"", "\"replica\"", "missing field `replicas`"),
            ("[2,1]", "[2,1,3]", "roleplay-0 has 3 replicas and 2 log_dirs"),
            ("\"any\"]", "\"/mnt/b\"]", "roleplay-0 names the log directory \"/mnt/b\""),
        ] {
            let refusal = assignments(PLAN.replace(good, bad).as_bytes()).unwrap_err().to_string();
            assert!(refusal.contains(why), "{refusal}");
        }
    }
}
