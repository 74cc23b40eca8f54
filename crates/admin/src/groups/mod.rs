//! `GroupService`.

mod lag;
mod reset;

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use raftsman_broker::questions::{DeleteGroup, DescribeGroup, Failure, GroupListing, ListGroups};
use raftsman_controller::Question;
use raftsman_coordinator::partition_for;
use raftsman_ids::{NodeId, PartitionId, TopicPartition};
use raftsman_metadata::{Image, OFFSETS_TOPIC};
use raftsman_rpc::admin::group_service_server::GroupService;
use raftsman_rpc::admin::{
    DeleteGroupRequest, DeleteGroupResponse, DescribeGroupRequest, DescribeGroupResponse, GroupSummary,
    ListGroupsRequest, ListGroupsResponse, ResetOffsetsRequest, ResetOffsetsResponse,
};
use tonic::{Request, Response, Status};

use crate::admin::{Admin, Reply};
use crate::leaders::Patience;
use crate::status::failed;

/// The longest string that Kafka's protocol and its record formats can hold.
const MAX_GROUP_ID_BYTES: usize = i16::MAX as usize;

#[tonic::async_trait]
impl GroupService for Admin {
    async fn list_groups(&self, _: Request<ListGroupsRequest>) -> Reply<ListGroupsResponse> {
        let patience = Patience::new();
        loop {
            let listed = self.ask_every_coordinator(&self.image().await?).await;
            if listed.warnings.is_empty() || !patience.allows_retry().await {
                return Ok(Response::new(listed));
            }
        }
    }

    async fn describe_group(&self, request: Request<DescribeGroupRequest>) -> Reply<DescribeGroupResponse> {
        let id = request.into_inner().id;
        let (report, coordinator) = self.ask_coordinator(&id, || DescribeGroup(id.clone())).await?;
        Ok(Response::new(DescribeGroupResponse { group: Some(lag::describe(self, report, coordinator).await) }))
    }

    async fn reset_offsets(&self, request: Request<ResetOffsetsRequest>) -> Reply<ResetOffsetsResponse> {
        reset::reset_offsets(self, request.into_inner()).await.map(Response::new)
    }

    async fn delete_group(&self, request: Request<DeleteGroupRequest>) -> Reply<DeleteGroupResponse> {
        let id = request.into_inner().id;
        self.ask_coordinator(&id, || DeleteGroup(id.clone())).await?;
        Ok(Response::new(DeleteGroupResponse {}))
    }
}

impl Admin {
    async fn ask_coordinator<T, Q: Question<Answer = Result<T, Failure>>>(
        &self,
        group: &str,
        question: impl Fn() -> Q,
    ) -> Result<(T, NodeId), Status> {
        if !(1..=MAX_GROUP_ID_BYTES).contains(&group.len()) {
            return Err(Status::invalid_argument(format!("a group's id has 1 to {MAX_GROUP_ID_BYTES} bytes")));
        }
        let offsets = self.image().await?.topic_named(OFFSETS_TOPIC).cloned();
        let offsets = offsets.ok_or_else(|| Status::unavailable("no broker has started yet to coordinate groups"))?;
        let partition = PartitionId { topic: offsets.id, index: partition_for(group, offsets.partitions.len() as i32) };
        self.ask_leader(partition, &Patience::new(), question).await.map_err(|failure| match failure {
            Failure::Elsewhere(why) => {
                Status::unavailable(format!("group {group:?} has no coordinator at hand: {why}"))
            }
            failure => failed(failure),
        })
    }

    async fn ask_every_coordinator(&self, image: &Image) -> ListGroupsResponse {
        let partitions = image.topic_named(OFFSETS_TOPIC).map_or(&[][..], |topic| &topic.partitions);
        let coordinators: BTreeSet<NodeId> = partitions.iter().filter_map(|partition| partition.leader).collect();
        let (mut groups, mut warnings) = (BTreeMap::new(), Vec::new());
        if partitions.iter().any(|partition| partition.leader.is_none()) {
            warnings.push(format!("the groups in offline partitions of {OFFSETS_TOPIC} are missing"));
        }
        let answers = join_all(coordinators.iter().map(|node| self.ask_broker(*node, ListGroups))).await;
        for (node, answer) in coordinators.into_iter().zip(answers) {
            match answer.flatten() {
                Ok(listed) => groups.extend(listed.into_iter().map(|group| (group.id.clone(), summary(group, node)))),
                Err(why) => warnings.push(format!("the groups of node {node} are missing: {why}")),
            }
        }
        ListGroupsResponse { groups: groups.into_values().collect(), warnings }
    }
}

fn summary(
    GroupListing { id, state, protocol_type, group_protocol }: GroupListing,
    coordinator: NodeId,
) -> GroupSummary {
    GroupSummary { id, state, protocol_type, group_protocol, coordinator: coordinator.0 }
}

/// `None` if there is no such partition any more.
fn id_of(image: &Image, name: &TopicPartition) -> Option<PartitionId> {
    let topic = image.topic_named(&name.topic)?;
    topic.partition(name.index).map(|_| PartitionId { topic: topic.id, index: name.index })
}
