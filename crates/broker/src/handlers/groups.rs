//! Calls about the groups that this broker coordinates.

use std::sync::Arc;
use std::time::Duration;

use raftsman_coordinator::Response;
use raftsman_coordinator::groups::{
    CommitRequest, GroupDescription, GroupError, GroupSummary, PartitionCommit, RequestingMember,
};
use raftsman_ids::{Offset, TopicPartition};
use raftsman_peer::broker::{
    AvailableGroups, CommitOffsets, DeleteGroup, DescribeGroup, GroupListing, GroupReport, ListAvailableGroups,
    ListGroups, MemberReport,
};
use raftsman_peer::{Failure, Handler};

use super::unavailable;
use crate::broker::Broker;

/// How long each shard may take to list its groups, which is shorter than the caller waits.
const SHARD_WAIT: Duration = Duration::from_secs(1);

impl Handler<ListGroups> for Broker {
    async fn handle(self: Arc<Self>, _: ListGroups) -> Result<Vec<GroupListing>, Failure> {
        Ok(self.groups.list().await.map_err(unavailable)?.iter().map(listing).collect())
    }
}

impl Handler<ListAvailableGroups> for Broker {
    async fn handle(self: Arc<Self>, _: ListAvailableGroups) -> Result<AvailableGroups, Failure> {
        let shards = self.groups.list_available(SHARD_WAIT).await;
        let groups = shards.iter().flatten().flatten().map(listing).collect();
        Ok(AvailableGroups { groups, is_complete: shards.iter().all(Option::is_some) })
    }
}

impl Handler<DescribeGroup> for Broker {
    async fn handle(self: Arc<Self>, DescribeGroup(id): DescribeGroup) -> Result<GroupReport, Failure> {
        let described = self.groups.call(&id, |shard, _| {
            let offsets =
                shard.offsets(&id).value.iter().map(|(partition, committed)| (partition, committed.offset)).collect();
            let Response { value, wait_for_commit } = shard.describe(&id);
            Response { value: value.map(|group| report(&group, offsets)), wait_for_commit }
        });
        described.await.map_err(unavailable)?.ok_or_else(|| refusal(&id, GroupError::GroupIdNotFound))
    }
}

impl Handler<CommitOffsets> for Broker {
    async fn handle(self: Arc<Self>, CommitOffsets { group, offsets }: CommitOffsets) -> Result<(), Failure> {
        let commit = |(partition, offset)| PartitionCommit { partition, offset, leader_epoch: None, metadata: "" };
        let request = CommitRequest {
            requester: RequestingMember::non_member(&group),
            retention: None,
            partitions: offsets.into_iter().map(commit).collect(),
        };
        self.groups
            .commit(&request, None)
            .await
            .map_err(unavailable)?
            .into_iter()
            .try_for_each(|outcome| outcome.map_err(|error| refusal(&group, error)))
    }
}

impl Handler<DeleteGroup> for Broker {
    async fn handle(self: Arc<Self>, DeleteGroup(id): DeleteGroup) -> Result<(), Failure> {
        self.groups
            .call(&id, |shard, now| shard.handle_delete_group(now, &id))
            .await
            .map_err(unavailable)?
            .map_err(|error| refusal(&id, error))
    }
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
