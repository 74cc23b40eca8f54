//! Calls about the groups that this broker coordinates.

use std::sync::Arc;
use std::time::Duration;

use raftsman_coordinator::groups::{
    CommitRequest, GroupDescription, GroupError, GroupProtocol, GroupSummary, PartitionCommit, RequestingMember, Shard,
};
use raftsman_coordinator::shares::ShareState;
use raftsman_coordinator::{Now, Response};
use raftsman_ids::{Offset, PartitionId, TopicPartition};
use raftsman_metadata::settings::{Layers, ShareSettings};
use raftsman_metadata::{Image, Topic};
use raftsman_peer::broker::{
    AvailableGroups, CommitOffsets, DeadLetterTopic, DeleteGroup, DeleteOffsets, DescribeGroup, GroupListing,
    GroupReport, ListAvailableGroups, ListGroups, MemberReport,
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
        let image = self.cluster.controller.image();
        let described = self.groups.call(&id, |shard, _| {
            let Response { value, wait_for_commit } = shard.describe(&id);
            Response { value: value.map(|group| report(&group, shard, &image)), wait_for_commit }
        });
        let mut report =
            described.await.map_err(unavailable)?.ok_or_else(|| refusal(&id, GroupError::GroupIdNotFound))?;
        if report.listing.group_protocol == GroupProtocol::Share.name() {
            report.dead_letter_topic = dead_letter_topic(self.cluster.layers(&image), &image, &id);
        }
        Ok(report)
    }
}

impl Handler<CommitOffsets> for Broker {
    async fn handle(self: Arc<Self>, request: CommitOffsets) -> Result<(), Failure> {
        let CommitOffsets { group, offsets, is_share_group } = request;
        if is_share_group {
            return self.set_start_offsets(&group, offsets).await;
        }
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

impl Handler<DeleteOffsets> for Broker {
    async fn handle(self: Arc<Self>, DeleteOffsets { group, topic }: DeleteOffsets) -> Result<(), Failure> {
        let absent = || Failure::NotFound(format!("group {group:?} has no offsets in topic {topic:?}"));
        let found = self.cluster.controller.image().topic_named(&topic).cloned().ok_or_else(absent)?;
        let deleted = self.groups.write(&group, |shard, now| delete_offsets(shard, now, &group, &found));
        let had_offsets = deleted.await.map_err(unavailable)?.map_err(|error| refusal(&group, error))?;
        had_offsets.then_some(()).ok_or_else(absent)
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

impl Broker {
    async fn set_start_offsets(&self, group: &str, offsets: Vec<(TopicPartition, Offset)>) -> Result<(), Failure> {
        let image = self.cluster.controller.image();
        let state = |(name, offset): (TopicPartition, Offset)| {
            let topic = image.topic_named(&name.topic).filter(|topic| topic.partition(name.index).is_some());
            let topic = topic.ok_or_else(|| Failure::Unavailable(format!("it does not know of {name}")))?;
            Ok((PartitionId { topic: topic.id, index: name.index }, Some(ShareState::starting_at(offset))))
        };
        let states = offsets.into_iter().map(state).collect::<Result<_, Failure>>()?;
        let altered = self.groups.write(group, |shard, now| shard.handle_alter_share_offsets(now, group, states));
        altered.await.map_err(unavailable)?.map_err(|refused| refusal(group, refused.error))
    }
}

/// Deletes the offsets of either kind of group in a topic, and tells whether it had any.
fn delete_offsets(shard: &mut Shard, now: Now, group: &str, topic: &Topic) -> Response<Result<bool, GroupError>> {
    if shard.is_share_group(group) {
        let Response { value, wait_for_commit } = shard.handle_delete_share_offsets(now, group, &[topic.id]);
        return Response { value: value.map(|had| had[0]).map_err(|refused| refused.error), wait_for_commit };
    }
    let committed = shard.offsets(group).value.iter().map(|(partition, _)| partition);
    let doomed = Vec::from_iter(committed.filter(|partition| partition.topic == topic.name));
    let Response { value, wait_for_commit } = shard.handle_delete_offsets(now, group, &doomed);
    let deleted = value.and_then(|outcomes| outcomes.into_iter().collect::<Result<(), _>>());
    Response { value: deleted.map(|()| !doomed.is_empty()), wait_for_commit }
}

fn dead_letter_topic(layers: Layers<'_>, image: &Image, group: &str) -> Option<DeadLetterTopic> {
    let target = ShareSettings::of(layers, image, group).dead_letters?;
    Some(DeadLetterTopic { problem: target.find_topic(layers, image).err(), name: target.topic })
}

fn listing(group: &GroupSummary) -> GroupListing {
    GroupListing {
        id: group.id.to_string(),
        state: group.state.name().to_owned(),
        protocol_type: group.protocol_type.to_string(),
        group_protocol: group.group_protocol.name().to_owned(),
    }
}

fn report(group: &GroupDescription, shard: &Shard, image: &Image) -> GroupReport {
    let committed = shard.offsets(&group.summary.id).value.iter().map(|(name, committed)| (name, committed.offset));
    let states = shard.share_states(&group.summary.id).value.into_iter();
    let states = Vec::from_iter(
        states.filter_map(|(id, state)| Some((image.topic(id.topic)?.partition_name(id.index), state?))),
    );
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
        offsets: committed.chain(states.iter().map(|(name, state)| (name.clone(), state.start_offset()))).collect(),
        share_states: states.into_iter().map(|(name, state)| (name, state.encode().into())).collect(),
        dead_letter_topic: None,
        last_rebalance: group.last_rebalance.as_ref().map(|rebalance| (rebalance.began, rebalance.cause.to_string())),
    }
}

fn refusal(group: &str, error: GroupError) -> Failure {
    match error {
        GroupError::GroupIdNotFound => Failure::NotFound(format!("group {group:?} does not exist")),
        GroupError::NonEmptyGroup | GroupError::UnknownMemberId | GroupError::RebalanceInProgress => {
            Failure::InUse(format!("group {group:?} has members; stop them first"))
        }
        GroupError::GroupSubscribedToTopic => {
            Failure::InUse(format!("group {group:?} has members that subscribe to the topic; stop them first"))
        }
        error => Failure::Invalid(format!("group {group:?}: {error}")),
    }
}
