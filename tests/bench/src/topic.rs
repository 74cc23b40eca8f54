//! A topic with a replica on every node, and a count of what it has acknowledged.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use anyhow::{Context, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest, ElectLeadersRequest};
use raftsman_tests::requests::{self, ALL, LATEST, text};
use raftsman_tests::{Replica, until_within};

use crate::cluster::{Cluster, METADATA_VERSION, TIMEOUT, until};
use crate::replicas;

pub(crate) const PARTITIONS: i32 = 6;
pub(crate) const CONFIGS: [&str; 2] = ["min.insync.replicas=2", "file.delete.delay.ms=0"];
pub(crate) const PRODUCE_VERSION: i16 = 7;
const ADMIN_TIMEOUT_MS: i32 = 30_000;

pub(crate) struct Topic {
    pub(crate) name: String,
    pub(crate) partitions: i32,
    /// How many records every replica must hold.
    pub(crate) records: u64,
    has_retention: bool,
}

impl Topic {
    /// A topic that does not exist yet.
    pub(crate) fn planned(partitions: i32) -> Self {
        Self { name: format!("bench{:08x}", fastrand::u32(..)), partitions, records: 0, has_retention: false }
    }

    /// Creates a topic, and returns once each partition has taken a write.
    pub(crate) fn create(cluster: &Cluster, partitions: i32, configs: &[&str]) -> Self {
        let has_retention = configs.iter().any(|config| config.starts_with("retention."));
        let mut topic = Self { has_retention, ..Self::planned(partitions) };
        let configs = CONFIGS.iter().chain(configs).map(|pair| pair.split_once('=').unwrap());
        let configs = configs
            .map(|(key, value)| CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value))));
        let wanted = CreatableTopic::default()
            .with_name(text(&topic.name))
            .with_num_partitions(partitions)
            .with_replication_factor(cluster.nodes.len() as i16)
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default().with_topics(vec![wanted]).with_timeout_ms(ADMIN_TIMEOUT_MS);
        until("a topic is created", || {
            let answer = cluster.call_any(5, &request)?.topics.remove(0);
            match ResponseError::try_from_code(answer.error_code) {
                // The topic exists if an attempt that timed out took effect.
                None | Some(ResponseError::TopicAlreadyExists) => Ok(()),
                Some(error) if error.is_retriable() => Err(error.into()),
                Some(error) => panic!("cannot create a topic: {error}: {:?}", answer.error_message),
            }
        });
        topic.write_everywhere(cluster);
        topic
    }

    /// Returns once each partition has acknowledged a write, following the leaders as they move.
    pub(crate) fn write_everywhere(&mut self, cluster: &Cluster) {
        let (mut left, mut records): (BTreeSet<i32>, _) = ((0..self.partitions).collect(), 0);
        // Asking about many partitions is itself a load.
        let pause = Duration::from_millis(10) + Duration::from_micros(5) * self.partitions as u32;
        let probe = requests::produce(&self.name, requests::batch("probe"), ALL);
        until_within(TIMEOUT, pause, "every partition takes a write", || {
            let leaders = self.leaders(cluster)?;
            for node in cluster.serving() {
                let (mut request, template) = (probe.clone(), &probe.topic_data[0].partition_data[0]);
                let led = left.iter().filter(|index| leaders[**index as usize] == node);
                let writes: Vec<_> = led.map(|index| template.clone().with_index(*index)).collect();
                if writes.is_empty() {
                    continue;
                }
                // A write that waits for a dead follower must not hold up the next look at the leaders.
                request.timeout_ms = 100 + writes.len() as i32;
                request.topic_data[0].partition_data = writes;
                let answers = cluster.call(node, PRODUCE_VERSION, &request)?.responses.remove(0).partition_responses;
                for written in answers.iter().filter(|answer| answer.error_code == 0) {
                    left.remove(&written.index);
                    records += written.base_offset as u64 + 1;
                }
            }
            ensure!(left.is_empty(), "{} do not", left.len());
            Ok(())
        });
        // Probes that timed out may have been stored too.
        assert!(records >= self.records + self.partitions as u64, "{records} records are left of {}", self.records);
        self.records = records;
    }

    /// The leaders, by partition.
    pub(crate) fn leaders(&self, cluster: &Cluster) -> anyhow::Result<Vec<i32>> {
        let node = cluster.serving().next().expect("no node is up");
        Ok(self.describe(cluster, node)?.iter().map(|partition| partition.leader_id.0).collect())
    }

    fn describe(&self, cluster: &Cluster, node: i32) -> anyhow::Result<Vec<MetadataResponsePartition>> {
        let request = requests::metadata(&self.name).with_allow_auto_topic_creation(false);
        let mut partitions = cluster.call(node, METADATA_VERSION, &request)?.topics.remove(0).partitions;
        ensure!(partitions.len() == self.partitions as usize, "node {node} knows {} partitions", partitions.len());
        partitions.sort_by_key(|partition| partition.partition_index);
        Ok(partitions)
    }

    /// The high watermarks, by partition.
    pub(crate) fn ends(&self, cluster: &Cluster) -> anyhow::Result<Vec<i64>> {
        let leaders = self.leaders(cluster)?;
        let mut ends = vec![None; leaders.len()];
        for node in cluster.serving() {
            let mut request = requests::list_offsets(&self.name, LATEST);
            let led = (0..).zip(&leaders).filter(|(_, leader)| **leader == node);
            let latest = ListOffsetsPartition::default().with_timestamp(LATEST);
            request.topics[0].partitions = led.map(|(index, _)| latest.clone().with_partition_index(index)).collect();
            let answers = cluster.call(node, 5, &request)?.topics.into_iter().flat_map(|topic| topic.partitions);
            for answer in answers.filter(|answer| answer.error_code == 0) {
                ends[answer.partition_index as usize] = Some(answer.offset);
            }
        }
        ends.into_iter().collect::<Option<_>>().context("a partition has no leader that serves")
    }

    /// Waits until, in the eyes of every node, every replica is in sync and each partition's first one leads.
    pub(crate) fn settle(&self, cluster: &Cluster) {
        let elect = ElectLeadersRequest::default().with_topic_partitions(None).with_timeout_ms(ADMIN_TIMEOUT_MS);
        until("every replica is in sync, under its preferred leader", || {
            cluster.nodes.iter().try_for_each(|&node| {
                let partitions = self.describe(cluster, node)?;
                ensure!(partitions.iter().all(|one| one.isr_nodes.len() == cluster.nodes.len()), "an ISR is short");
                let is_balanced = partitions.iter().all(|one| one.leader_id == one.replica_nodes[0]);
                ensure!(is_balanced, "an election says error {}", cluster.call(node, 2, &elect)?.error_code);
                Ok(())
            })
        });
    }

    /// Checks that the partitions hold as many records as were acknowledged, and that each node has them all, intact.
    pub(crate) fn verify(&self, cluster: &Cluster) {
        // A new leader's high watermark may trail for a moment.
        let ends = raftsman_tests::until("all that was acknowledged is committed", || {
            let ends = self.ends(cluster)?;
            let committed = ends.iter().sum::<i64>() as u64;
            ensure!(committed == self.records, "{committed} records are, of {}", self.records);
            Ok(ends)
        });
        for (index, end) in (0..).zip(ends) {
            let replicas = Vec::from_iter(cluster.nodes.iter().map(|node| self.replica(cluster, *node, index)));
            raftsman_tests::until("every replica holds the data", || {
                replicas::compare(&replicas, end, self.has_retention)
            });
        }
    }

    pub(crate) fn replica(&self, cluster: &Cluster, node: i32, partition: i32) -> Replica {
        Replica { directory: cluster.data_directory(node).join(format!("{}-{partition}", self.name)) }
    }

    /// Verifies the topic, deletes it, and waits for its files to go.
    pub(crate) fn finish(self, cluster: &Cluster) {
        self.verify(cluster);
        let request =
            DeleteTopicsRequest::default().with_topic_names(vec![text(&self.name)]).with_timeout_ms(ADMIN_TIMEOUT_MS);
        until("a topic is deleted", || {
            let answer = cluster.call_any(4, &request)?.responses.remove(0).error_code;
            for &node in cluster.nodes {
                // Kafka adds a suffix to a partition's name until it has deleted it.
                let mut entries = fs::read_dir(cluster.data_directory(node))?.flatten();
                let is_left = entries.any(|entry| entry.file_name().to_string_lossy().starts_with(&self.name));
                ensure!(!is_left, "node {node} has its files, and the answer is {answer}");
            }
            Ok(())
        });
    }
}
