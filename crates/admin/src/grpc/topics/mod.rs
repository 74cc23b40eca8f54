//! `TopicService`.

mod adopt;
mod delete_records;
mod write_record;

use std::collections::BTreeSet;

use raftsman_decisions::{AddPartitions, ConfigEdit, ConfigTarget, Configure, CreateTopic, DeleteTopic, Layout};
use raftsman_ids::{NodeId, PartitionId, TopicId};
use raftsman_metadata as metadata;
use raftsman_metadata::settings::{Configs, Scope};
use raftsman_peer::broker::{ReplicaReport, ReplicaReports};
use raftsman_rpc::admin::topic_service_server::TopicService;
use raftsman_rpc::admin::{
    AdoptTopicRequest, AdoptTopicResponse, AlterTopicRequest, AlterTopicResponse, CreateTopicRequest,
    CreateTopicResponse, DeleteRecordsRequest, DeleteRecordsResponse, DeleteTopicRequest, DeleteTopicResponse,
    DescribeTopicRequest, DescribeTopicResponse, ListTopicsRequest, ListTopicsResponse, Partition, ReplicaState, Topic,
    TopicSummary, WriteRecordRequest, WriteRecordResponse,
};
use tonic::{Request, Response, Status};

use crate::admin::Admin;
use crate::grpc::Reply;
use crate::lookup::{check_same_topic, topic_named};
use crate::views;
use crate::views::nodes::{node_ids, node_numbers};

#[tonic::async_trait]
impl TopicService for Admin {
    async fn create_topic(&self, request: Request<CreateTopicRequest>) -> Reply<CreateTopicResponse> {
        let request = request.into_inner();
        let layout = layout(&request)?;
        let CreateTopicRequest { name, configs, validate_only, .. } = request;
        let (id, configs) = (TopicId::random(), configs.into_iter().collect());
        let created = self.submit(CreateTopic { id, name: name.clone(), layout, configs, validate_only }).await?;
        let topic = TopicSummary {
            name,
            id: if validate_only { String::new() } else { created.id.to_string() },
            partition_count: created.partitions as i32,
            replication_factor: created.replication_factor as i32,
            internal: false,
            restoring_from: String::new(),
        };
        Ok(Response::new(CreateTopicResponse { topic: Some(topic), warnings: created.warnings }))
    }

    async fn adopt_topic(&self, request: Request<AdoptTopicRequest>) -> Reply<AdoptTopicResponse> {
        adopt::adopt(self, request.into_inner()).await.map(Response::new)
    }

    async fn list_topics(&self, request: Request<ListTopicsRequest>) -> Reply<ListTopicsResponse> {
        let image = self.image().await?;
        let topics = image.topics().filter(|topic| request.get_ref().include_internal || !topic.is_internal());
        Ok(Response::new(ListTopicsResponse { topics: topics.map(|topic| summary(topic)).collect() }))
    }

    async fn describe_topic(&self, request: Request<DescribeTopicRequest>) -> Reply<DescribeTopicResponse> {
        let (request, image) = (request.into_inner(), self.image().await?);
        let topic = topic_named(&image, &request.name)?;
        let reports = self.replica_reports(&image, topic.partitions().map(|(id, _)| id).collect()).await;
        let warnings = self.quorum_warning().await.into_iter().chain(silent_leaders(topic, &reports)).collect();
        let TopicSummary { name, id, replication_factor, internal, restoring_from, .. } = summary(topic);
        let topic = Topic {
            name,
            id,
            partitions: topic.partitions().map(|(id, partition)| describe(id, partition, &reports)).collect(),
            replication_factor,
            internal,
            restoring_from,
            tiered: views::bucket::is_tiered(self, topic),
            configs: topic.configs.clone(),
            all_configs: if request.include_all_configs {
                views::configs::of_topic(self, &image, topic)
            } else {
                Vec::new()
            },
        };
        Ok(Response::new(DescribeTopicResponse { topic: Some(topic), warnings }))
    }

    async fn alter_topic(&self, request: Request<AlterTopicRequest>) -> Reply<AlterTopicResponse> {
        let request = request.into_inner();
        let mut configure = configure(&request)?;
        let AlterTopicRequest { name, partitions: total, validate_only, .. } = request;
        let before = topic_named(&self.fresh_image().await?, &name)?.clone();
        configure.edits.retain(|(key, edit)| !is_in_force(&before.configs, key, edit));
        let grows = ![0, before.partitions.len() as i32].contains(&total);
        let unchanged = !grows && configure.edits.is_empty();
        let grow = |validate_only| AddPartitions { topic: name.clone(), total, assigned: None, validate_only };
        // The count is checked first, so that a bad one does not leave the configs changed.
        if grows {
            self.submit(grow(true)).await?;
        }
        let warnings = if configure.edits.is_empty() { Vec::new() } else { self.submit(configure).await? };
        if grows && !validate_only {
            self.submit(grow(false)).await?;
        }
        let mut topic = summary(&*self.topic(&name).await?);
        topic.partition_count = topic.partition_count.max(total);
        Ok(Response::new(AlterTopicResponse { topic: Some(topic), warnings, unchanged }))
    }

    async fn delete_topic(&self, request: Request<DeleteTopicRequest>) -> Reply<DeleteTopicResponse> {
        let DeleteTopicRequest { name, id } = request.get_ref();
        let topic = self.topic(name).await?;
        if !id.is_empty() {
            check_same_topic(&topic, id)?;
        }
        self.submit(DeleteTopic(topic.id)).await?;
        Ok(Response::new(DeleteTopicResponse {}))
    }

    async fn delete_records(&self, request: Request<DeleteRecordsRequest>) -> Reply<DeleteRecordsResponse> {
        delete_records::delete(self, request.into_inner()).await.map(Response::new)
    }

    async fn write_record(&self, request: Request<WriteRecordRequest>) -> Reply<WriteRecordResponse> {
        write_record::write(self, request.into_inner()).await.map(Response::new)
    }
}

fn layout(request: &CreateTopicRequest) -> Result<Layout, Status> {
    let given = |count: i32| (count != 0).then_some(count);
    match (given(request.partitions), given(request.replication_factor), &request.replica_assignment[..]) {
        (partitions, replication_factor, []) => Ok(Layout::Counts { partitions, replication_factor }),
        (None, None, assigned) => Ok(Layout::Assigned(assigned.iter().map(|one| node_ids(&one.replicas)).collect())),
        _ => Err(Status::invalid_argument("with a replica_assignment, leave partitions and replication_factor at 0")),
    }
}

fn configure(request: &AlterTopicRequest) -> Result<Configure, Status> {
    let target = ConfigTarget::Topic(request.name.clone());
    super::configs::alteration(target, &request.set_configs, &request.delete_configs, request.validate_only)
}

/// Whether an edit asks for what a topic has already. One that is not valid never does, and so is refused as usual.
fn is_in_force(configs: &Configs, key: &str, edit: &ConfigEdit) -> bool {
    match edit {
        ConfigEdit::Set(value) => Scope::Topic.is_already_set(configs, key, value),
        ConfigEdit::Delete => {
            Scope::Topic.names_set_by(key).is_ok_and(|names| !names.iter().any(|name| configs.contains_key(name)))
        }
        ConfigEdit::Append(_) | ConfigEdit::Subtract(_) => false,
    }
}

fn summary(topic: &metadata::Topic) -> TopicSummary {
    TopicSummary {
        name: topic.name.to_string(),
        id: topic.id.to_string(),
        partition_count: topic.partitions.len() as i32,
        replication_factor: topic.replication_factor() as i32,
        internal: topic.is_internal(),
        restoring_from: topic.restoring_from.clone().unwrap_or_default(),
    }
}

/// Warnings about leaders that did not answer. A dead leader stays in the image until a quorum has elected another.
fn silent_leaders(topic: &metadata::Topic, reports: &ReplicaReports) -> impl Iterator<Item = String> {
    let leaders = topic.partitions().filter_map(|(id, partition)| Some((id, partition.leader?)));
    let silent: BTreeSet<_> = leaders.filter(|led| !reports.contains_key(led)).map(|(_, node)| node).collect();
    silent.into_iter().map(|node| format!("node {node} is shown as a leader, but did not answer"))
}

fn describe(id: PartitionId, partition: &metadata::Partition, reports: &ReplicaReports) -> Partition {
    let of_leader = partition.leader.and_then(|leader| reports.get(&(id, leader)));
    let remote = views::bucket::remote_log(partition);
    Partition {
        index: id.index,
        leader: partition.leader.map_or(-1, |leader| leader.0),
        leader_epoch: partition.leader_epoch.0,
        partition_epoch: partition.epoch.0,
        replicas: node_numbers(&partition.replicas),
        isr: node_numbers(&partition.isr),
        eligible: node_numbers(&partition.elr),
        high_watermark: of_leader.map_or(-1, |report| report.high_watermark.0),
        log_start_offset: of_leader.map_or(-1, |report| report.start.0),
        replica_states: partition.replicas.iter().map(|&node| replica_state(node, reports.get(&(id, node)))).collect(),
        local_start_offset: of_leader.map_or(-1, local_start),
        local_bytes: of_leader.map_or(-1, |report| report.size_bytes.cast_signed()),
        tiered_end_offset: remote.map_or(-1, |remote| remote.end.0),
        remote_bytes: remote.map_or(0, |remote| remote.bytes.cast_signed()),
    }
}

/// An older release reports no local start.
fn local_start(report: &ReplicaReport) -> i64 {
    report.local_start.max(report.start).0
}

fn replica_state(node: NodeId, report: Option<&ReplicaReport>) -> ReplicaState {
    ReplicaState {
        node: node.0,
        reachable: report.is_some(),
        leader_epoch: report.map_or(-1, |report| report.leader_epoch.0),
        log_start_offset: report.map_or(-1, |report| report.start.0),
        log_end_offset: report.map_or(-1, |report| report.end.0),
        high_watermark: report.map_or(-1, |report| report.high_watermark.0),
        size_bytes: report.map_or(-1, |report| report.size_bytes.cast_signed()),
        local_start_offset: report.map_or(-1, local_start),
    }
}
