//! This broker's answers to what other nodes ask of it.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use raftsman_controller::{AskReplicas, Question, ReplicaReport};
use raftsman_coordinator::{
    Answer, Caller, CommitRequest, GroupDescription, GroupError, GroupSummary, PartitionCommit,
};
use raftsman_ids::{Offset, PartitionId, Timestamp, TopicPartition};
use serde_bytes::ByteBuf;

use crate::node::Node;
use crate::questions::{
    CommitOffsets, DeleteGroup, DeleteRecords, DescribeGroup, Failure, FindRecords, GroupListing, GroupReport,
    GroupSurvey, IsSound, ListGroups, ListTroubles, MemberReport, ReadBatches, Scrub, Sought, SurveyGroups, Troubles,
};
use crate::replica::Isolation;
use crate::upkeep::scrubber;
use crate::{blocking, excerpts, measurements};

/// Longer than a follower takes to leave the ISR, and shorter than the asker waits.
const DELETE_RECORDS_TIMEOUT: Duration = Duration::from_secs(10);
/// For each shard, and shorter than the asker waits.
const SURVEY_WAIT: Duration = Duration::from_secs(1);

pub(crate) fn on<Q: Question, F>(node: &Arc<Node>, answer: fn(Arc<Node>, Q) -> F)
where
    F: Future<Output = Q::Answer> + Send + 'static,
{
    let shared = node.clone();
    node.controller.answer(move |question| answer(shared.clone(), question));
}

pub(crate) fn register(node: &Arc<Node>) {
    on(node, report_replicas);
    on(node, list_troubles);
    on(node, measurements::measure);
    on(node, measurements::recent_traffic);
    on(node, excerpts::read);
    on(node, scrub);
    on(node, is_sound);
    on(node, read_batches);
    on(node, find_records);
    on(node, delete_records);
    on(node, list_groups);
    on(node, survey_groups);
    on(node, describe_group);
    on(node, commit_offsets);
    on(node, delete_group);
}

async fn report_replicas(node: Arc<Node>, question: AskReplicas) -> Vec<ReplicaReport> {
    let view = node.view_since(question.image_version).await;
    question.partitions.into_iter().filter_map(|id| view.replica(id).ok()?.report(node.epoch)).collect()
}

async fn list_troubles(node: Arc<Node>, _: ListTroubles) -> Troubles {
    let mut all = Troubles { disk_is_full: node.services.space.is_full(), ..Troubles::default() };
    for replica in node.view().replicas() {
        let troubles = replica.troubles();
        all.damaged.extend(troubles.damage.map(|damage| (replica.name.clone(), damage)));
        all.uncleanable.extend(troubles.cleaning_error.map(|error| (replica.name.clone(), error)));
    }
    all
}

async fn scrub(node: Arc<Node>, Scrub(partition): Scrub) {
    node.view().replica(partition).iter().for_each(|replica| replica.suspect());
}

async fn is_sound(node: Arc<Node>, IsSound(partition): IsSound) -> bool {
    let Ok(replica) = node.view().replica(partition).cloned() else { return false };
    replica.troubles().damage.is_none() && scrubber::is_sound(&node, &replica).await
}

async fn read_batches(node: Arc<Node>, ReadBatches { partition, offsets, max_bytes }: ReadBatches) -> Option<ByteBuf> {
    let replica = node.view().replica(partition).ok()?.clone();
    blocking(move || replica.sound_batches(offsets, max_bytes)).await.map(ByteBuf::from)
}

async fn find_records(
    node: Arc<Node>,
    FindRecords(wanted): FindRecords,
) -> Vec<Result<Option<(Offset, Timestamp)>, Failure>> {
    let mut found = Vec::new();
    for (partition, sought) in wanted {
        found.push(find_record(&node, partition, sought).await.map_err(Failure::from));
    }
    found
}

async fn find_record(
    node: &Node,
    partition: PartitionId,
    sought: Sought,
) -> Result<Option<(Offset, Timestamp)>, ResponseError> {
    let replica = node.view().replica(partition)?.clone();
    match sought {
        Sought::Offset(offset) => replica.find_by_offset(offset).await,
        Sought::Time(time) => Ok(replica
            .find_by_time(None, Some(time), Isolation::ReadUncommitted)
            .await?
            .map(|found| (found.offset, found.timestamp))),
    }
}

async fn delete_records(node: Arc<Node>, question: DeleteRecords) -> Result<Offset, Failure> {
    let replica = node.view().replica(question.partition)?.clone();
    let outcome = tokio::time::timeout(DELETE_RECORDS_TIMEOUT, replica.delete_records(question.before)).await;
    let name = &replica.name;
    outcome.unwrap_or(Err(ResponseError::RequestTimedOut)).map_err(|error| match error {
        ResponseError::PolicyViolation => {
            Failure::Invalid(format!("the cleanup.policy of {} does not include delete", name.topic))
        }
        ResponseError::OffsetOutOfRange => {
            let end = replica.high_watermark().unwrap_or_default();
            Failure::Invalid(format!("{name} ends at offset {end}, so the offset must be from 0 to that"))
        }
        error => error.into(),
    })
}

async fn list_groups(node: Arc<Node>, _: ListGroups) -> Result<Vec<GroupListing>, Failure> {
    Ok(node.groups.list().await?.iter().map(listing).collect())
}

async fn survey_groups(node: Arc<Node>, _: SurveyGroups) -> GroupSurvey {
    let shards = node.groups.survey(SURVEY_WAIT).await;
    let groups = shards.iter().flatten().flatten().map(listing).collect();
    GroupSurvey { groups, is_complete: shards.iter().all(Option::is_some) }
}

async fn describe_group(node: Arc<Node>, DescribeGroup(id): DescribeGroup) -> Result<GroupReport, Failure> {
    let described = node.groups.ask(&id, |shard, _| {
        let offsets =
            shard.offsets(&id).value.iter().map(|(partition, committed)| (partition, committed.offset)).collect();
        let Answer { value, wait_for_commit } = shard.describe(&id);
        Answer { value: value.map(|group| report(&group, offsets)), wait_for_commit }
    });
    described.await?.ok_or_else(|| refusal(&id, GroupError::GroupIdNotFound))
}

async fn commit_offsets(node: Arc<Node>, CommitOffsets { group, offsets }: CommitOffsets) -> Result<(), Failure> {
    let commit = |(partition, offset)| PartitionCommit { partition, offset, leader_epoch: None, metadata: "" };
    let request = CommitRequest {
        caller: Caller::outsider(&group),
        retention: None,
        partitions: offsets.into_iter().map(commit).collect(),
    };
    node.groups
        .commit(&request, None)
        .await?
        .into_iter()
        .try_for_each(|outcome| outcome.map_err(|error| refusal(&group, error)))
}

async fn delete_group(node: Arc<Node>, DeleteGroup(id): DeleteGroup) -> Result<(), Failure> {
    node.groups.ask(&id, |shard, now| shard.handle_delete_group(now, &id)).await?.map_err(|error| refusal(&id, error))
}

fn listing(group: &GroupSummary) -> GroupListing {
    GroupListing {
        id: group.id.to_string(),
        state: group.state.name().to_owned(),
        protocol_type: group.protocol_type.to_string(),
        group_protocol: group.group_protocol.name().to_owned(),
    }
}

fn report(group: &GroupDescription, offsets: Vec<(TopicPartition, Offset)>) -> GroupReport {
    let members = group.members.iter().map(|member| MemberReport {
        member_id: member.member_id.to_string(),
        instance_id: member.instance_id.as_deref().map(str::to_owned),
        client_id: member.client_id.to_string(),
        client_host: member.client_host.to_string(),
        partitions: group.partitions_of(member),
    });
    GroupReport {
        listing: listing(&group.summary),
        generation: group.generation,
        protocol: group.protocol.to_string(),
        members: members.collect(),
        offsets,
        last_rebalance: group.last_rebalance.as_ref().map(|rebalance| (rebalance.began, rebalance.cause.to_string())),
    }
}

fn refusal(group: &str, error: GroupError) -> Failure {
    match error {
        GroupError::GroupIdNotFound => Failure::NotFound(format!("group {group:?} does not exist")),
        GroupError::NonEmptyGroup | GroupError::UnknownMemberId | GroupError::RebalanceInProgress => {
            Failure::InUse(format!("group {group:?} has members; stop them first"))
        }
        error => Failure::Invalid(format!("group {group:?}: {error}")),
    }
}

impl From<ResponseError> for Failure {
    fn from(error: ResponseError) -> Self {
        Self::Elsewhere(format!("the broker answered {error:?}"))
    }
}
