//! `GroupService`.

mod lag;
mod reset;

use std::collections::BTreeMap;

use raftsman_broker::questions::{DeleteGroup, DescribeGroup, Failure, GroupListing, ListGroups};
use raftsman_controller::Question;
use raftsman_ids::{NodeId, PartitionId, TopicPartition};
use raftsman_metadata::{Image, OFFSETS_TOPIC};
use raftsman_rpc::admin::group_service_server::GroupService;
use raftsman_rpc::admin::{
    DeleteGroupRequest, DeleteGroupResponse, DescribeGroupRequest, DescribeGroupResponse, GroupSummary,
    ListGroupsRequest, ListGroupsResponse, ResetOffsetsRequest, ResetOffsetsResponse,
};
use tonic::{Request, Response, Status};

use crate::admin::{Admin, Reply};
use crate::coordinators::Listing;

#[tonic::async_trait]
impl GroupService for Admin {
    async fn list_groups(&self, _: Request<ListGroupsRequest>) -> Reply<ListGroupsResponse> {
        let Listing { items, warnings } = self.ask_every_coordinator((OFFSETS_TOPIC, "groups"), || ListGroups).await?;
        let by_id: BTreeMap<_, _> =
            items.into_iter().map(|(group, node)| (group.id.clone(), summary(group, node))).collect();
        Ok(Response::new(ListGroupsResponse { groups: by_id.into_values().collect(), warnings }))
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
        let offsets = self.image().await?.topic_named(OFFSETS_TOPIC).cloned();
        let offsets = offsets.ok_or_else(|| Status::unavailable("no broker has started yet to coordinate groups"))?;
        self.ask_coordinator_in(&offsets, ("group", group), question).await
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
