//! `GroupService`.

mod describe;
mod reset;

use std::collections::BTreeMap;

use raftsman_ids::NodeId;
use raftsman_metadata::OFFSETS_TOPIC;
use raftsman_peer::PeerRequest;
use raftsman_peer::broker::DeleteGroup;
use raftsman_rpc::admin::group_service_server::GroupService;
use raftsman_rpc::admin::{
    DeleteGroupRequest, DeleteGroupResponse, DescribeGroupRequest, DescribeGroupResponse, Group, ListGroupsRequest,
    ListGroupsResponse, ResetOffsetsRequest, ResetOffsetsResponse,
};
use tonic::{Request, Response, Status};

pub(crate) use self::describe::narrow;
pub(crate) use self::reset::no_offsets;
use crate::admin::{Admin, Reply};
use crate::coordinators::Listing;
use crate::lag::{DescribeGroupLag, ListGroupLags};

#[tonic::async_trait]
impl GroupService for Admin {
    async fn list_groups(&self, _: Request<ListGroupsRequest>) -> Reply<ListGroupsResponse> {
        self.groups().await.map(Response::new)
    }

    async fn describe_group(&self, request: Request<DescribeGroupRequest>) -> Reply<DescribeGroupResponse> {
        Ok(Response::new(DescribeGroupResponse { group: Some(self.group(&request.get_ref().id).await?) }))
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
    pub(crate) async fn groups(&self) -> Result<ListGroupsResponse, Status> {
        let Listing { items, warnings } =
            self.ask_every_coordinator((OFFSETS_TOPIC, "groups"), |_| ListGroupLags).await?;
        let by_id: BTreeMap<_, _> =
            items.into_iter().map(|(group, node)| (group.listing.id.clone(), describe::summary(group, node))).collect();
        Ok(ListGroupsResponse { groups: by_id.into_values().collect(), warnings })
    }

    pub(crate) async fn group(&self, id: &str) -> Result<Group, Status> {
        let (assessment, coordinator) = self.ask_coordinator(id, || DescribeGroupLag(id.into())).await?;
        Ok(describe::group(assessment, coordinator))
    }

    async fn ask_coordinator<T, Q: PeerRequest<Reply = T>>(
        &self,
        group: &str,
        question: impl Fn() -> Q,
    ) -> Result<(T, NodeId), Status> {
        let offsets = self.image().await?.topic_named(OFFSETS_TOPIC).cloned();
        let offsets = offsets.ok_or_else(|| Status::unavailable("no broker has started yet to coordinate groups"))?;
        self.ask_coordinator_in(&offsets, ("group", group), question).await
    }
}
