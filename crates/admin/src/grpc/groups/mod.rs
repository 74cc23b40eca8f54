//! `GroupService`.

mod reset;

use raftsman_decisions::ConfigTarget;
use raftsman_metadata::ActionKind;
use raftsman_peer::broker::{DeleteGroup, DeleteOffsets};
use raftsman_rpc::admin::group_service_server::GroupService;
use raftsman_rpc::admin::{
    AlterGroupRequest, AlterGroupResponse, DeleteGroupRequest, DeleteGroupResponse, DeleteOffsetsRequest,
    DeleteOffsetsResponse, DescribeGroupRequest, DescribeGroupResponse, Group, ListGroupsRequest, ListGroupsResponse,
    ResetOffsetsRequest, ResetOffsetsResponse,
};
use tonic::{Code, Request, Response, Status};

pub(crate) use self::reset::no_offsets;
use crate::admin::Admin;
use crate::grpc::{Reply, configs};
use crate::lookup::topic_named;
use crate::views;

#[tonic::async_trait]
impl GroupService for Admin {
    async fn list_groups(&self, _: Request<ListGroupsRequest>) -> Reply<ListGroupsResponse> {
        views::groups::list(self).await.map(Response::new)
    }

    async fn describe_group(&self, request: Request<DescribeGroupRequest>) -> Reply<DescribeGroupResponse> {
        let id = &request.get_ref().id;
        let (group, image) = match views::groups::describe(self, id).await {
            Err(absent) if absent.code() == Code::NotFound => {
                let image = self.latest_image().await?;
                if image.group_configs(id).is_empty() {
                    return Err(absent);
                }
                (Group { id: id.clone(), state: Group::DEAD.into(), coordinator: -1, ..Group::default() }, image)
            }
            described => (described?, self.image().await?),
        };
        let configs = views::configs::of_group(self, &image, id);
        Ok(Response::new(DescribeGroupResponse { group: Some(group), configs }))
    }

    async fn alter_group(&self, request: Request<AlterGroupRequest>) -> Reply<AlterGroupResponse> {
        let AlterGroupRequest { id, set_configs, delete_configs, validate_only } = request.into_inner();
        if set_configs.is_empty() && delete_configs.is_empty() {
            return Err(Status::invalid_argument("the request names no config"));
        }
        let operation = configs::alteration(ConfigTarget::Group(id), &set_configs, &delete_configs, validate_only)?;
        Ok(Response::new(AlterGroupResponse { warnings: self.submit(operation).await? }))
    }

    async fn reset_offsets(&self, request: Request<ResetOffsetsRequest>) -> Reply<ResetOffsetsResponse> {
        reset::reset_offsets(self, request.into_inner()).await.map(Response::new)
    }

    async fn delete_offsets(&self, request: Request<DeleteOffsetsRequest>) -> Reply<DeleteOffsetsResponse> {
        let DeleteOffsetsRequest { id, topic } = request.into_inner();
        topic_named(&self.image().await?, &topic)?;
        self.call_group_coordinator(&id, || DeleteOffsets { group: id.clone(), topic: topic.clone() }).await?;
        self.audit([ActionKind::DeleteOffsets.on(&id).with_detail(&topic)]).await;
        Ok(Response::new(DeleteOffsetsResponse {}))
    }

    async fn delete_group(&self, request: Request<DeleteGroupRequest>) -> Reply<DeleteGroupResponse> {
        let id = request.into_inner().id;
        self.call_group_coordinator(&id, || DeleteGroup(id.clone())).await?;
        self.audit([ActionKind::DeleteGroup.on(&id)]).await;
        Ok(Response::new(DeleteGroupResponse {}))
    }
}
