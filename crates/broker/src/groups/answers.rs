//! This broker's answers about groups, as their coordinator.

use std::sync::Arc;
use std::time::Duration;

use raftsman_coordinator::Response;
use raftsman_coordinator::groups::{
    CommitRequest, GroupDescription, GroupError, GroupSummary, PartitionCommit, RequestingMember,
};
use raftsman_ids::{Offset, TopicPartition};

use crate::answers::on;
use crate::node::Node;
use crate::questions::{
    CommitOffsets, DeleteGroup, DescribeGroup, Failure, GroupListing, GroupReport, GroupSurvey, ListGroups,
    MemberReport, SurveyGroups,
};

/// For each shard, and shorter than the asker waits.
const SURVEY_WAIT: Duration = Duration::from_secs(1);

pub(crate) fn register(node: &Arc<Node>) {
    on(node, list_groups);
    on(node, survey_groups);
    on(node, describe_group);
    on(node, commit_offsets);
    on(node, delete_group);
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
        let Response { value, wait_for_commit } = shard.describe(&id);
        Response { value: value.map(|group| report(&group, offsets)), wait_for_commit }
    });
    described.await?.ok_or_else(|| refusal(&id, GroupError::GroupIdNotFound))
}

async fn commit_offsets(node: Arc<Node>, CommitOffsets { group, offsets }: CommitOffsets) -> Result<(), Failure> {
    let commit = |(partition, offset)| PartitionCommit { partition, offset, leader_epoch: None, metadata: "" };
    let request = CommitRequest {
        requester: RequestingMember::non_member(&group),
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
