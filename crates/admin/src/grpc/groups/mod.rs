//! `GroupService`.

mod reset;

use raftsman_metadata::ActionKind;
use raftsman_peer::broker::DeleteGroup;
use raftsman_rpc::admin::group_service_server::GroupService;
use raftsman_rpc::admin::{
    DeleteGroupRequest, DeleteGroupResponse, DescribeGroupRequest, DescribeGroupResponse, ListGroupsRequest,
    ListGroupsResponse, ResetOffsetsRequest, ResetOffsetsResponse,
};
use tonic::{Request, Response};

pub(crate) use self::reset::no_offsets;
use crate::admin::Admin;
use crate::grpc::Reply;
use crate::views;

#[tonic::async_trait]
impl GroupService for Admin {
    async fn list_groups(&self, _: Request<ListGroupsRequest>) -> Reply<ListGroupsResponse> {
        views::groups::list(self).await.map(Response::new)
    }

    async fn describe_group(&self, request: Request<DescribeGroupRequest>) -> Reply<DescribeGroupResponse> {
        Ok(Response::new(DescribeGroupResponse {
            group: Some(views::groups::describe(self, &request.get_ref().id).await?),
        }))
    }

    async fn reset_offsets(&self, request: Request<ResetOffsetsRequest>) -> Reply<ResetOffsetsResponse> {
        reset::reset_offsets(self, request.into_inner()).await.map(Response::new)
    }

    async fn delete_group(&self, request: Request<DeleteGroupRequest>) -> Reply<DeleteGroupResponse> {
        let id = request.into_inner().id;
        self.call_group_coordinator(&id, || DeleteGroup(id.clone())).await?;
        self.audit([ActionKind::DeleteGroup.on(&id)]).await;
        Ok(Response::new(DeleteGroupResponse {}))
    }
}
