//! `ClusterService`.

mod balance;
mod events;

use raftsman_decisions::{Decommission, LevelChange, RaiseLevel};
use raftsman_ids::NodeId;
use raftsman_rpc::admin::cluster_service_server::ClusterService;
use raftsman_rpc::admin::{
    CheckHealthRequest, CheckHealthResponse, DecommissionNodeRequest, DecommissionNodeResponse, DescribeClusterRequest,
    DescribeClusterResponse, ElectLeadersRequest, ElectLeadersResponse, RaftStatus, RebalanceRequest,
    RebalanceResponse, UpgradeClusterRequest, UpgradeClusterResponse, WARNING_HEADER, WatchClusterRequest,
};
use tonic::{Request, Response, Status};

pub(crate) use self::events::Events;
use crate::admin::Admin;
use crate::grpc::{Reply, throttle};
use crate::views::{health, nodes};

#[tonic::async_trait]
impl ClusterService for Admin {
    type WatchClusterStream = Events;

    async fn describe_cluster(&self, _: Request<DescribeClusterRequest>) -> Reply<DescribeClusterResponse> {
        let status = self.controller.status().await;
        let image = self.controller.image();
        Ok(Response::new(DescribeClusterResponse {
            cluster_id: self.controller.cluster_id().map(|id| id.to_string()).unwrap_or_default(),
            raft_leader: status.leader.map_or(-1, |leader| leader.0),
            nodes: nodes::describe(&image, &status),
            answering_node: self.controller.node_id().0,
            raft: Some(RaftStatus {
                term: status.term.cast_signed(),
                commit_index: status.commit_index.cast_signed(),
                applied_index: status.applied_index.cast_signed(),
            }),
            has_quorum: status.leader.is_some(),
            // A node that is starting has not applied its own log, which may have raised the level.
            metadata_level: if self.is_ready() { image.level().0.cast_signed() } else { 0 },
        }))
    }

    async fn check_health(&self, _: Request<CheckHealthRequest>) -> Reply<CheckHealthResponse> {
        let status = self.controller.settled_status().await;
        Ok(Response::new(health::check(self, &self.controller.image(), &status).await))
    }

    async fn watch_cluster(&self, request: Request<WatchClusterRequest>) -> Reply<Events> {
        events::watch(self, request.into_inner()).await.map(Response::new)
    }

    async fn elect_leaders(&self, request: Request<ElectLeadersRequest>) -> Reply<ElectLeadersResponse> {
        balance::elect_leaders(self, request.into_inner()).await.map(Response::new)
    }

    async fn rebalance(&self, request: Request<RebalanceRequest>) -> Reply<RebalanceResponse> {
        let mut response = Response::new(balance::rebalance(self, request.into_inner()).await?);
        if let Some(warning) = self.quorum_warning().await.and_then(|warning| warning.parse().ok()) {
            response.metadata_mut().insert(WARNING_HEADER, warning);
        }
        Ok(response)
    }

    async fn decommission_node(&self, request: Request<DecommissionNodeRequest>) -> Reply<DecommissionNodeResponse> {
        let request = request.into_inner();
        let node = NodeId(request.node.ok_or_else(|| Status::invalid_argument("the request names no node"))?);
        self.submit(Decommission { node, throttle: throttle(request.throttle)? }).await?;
        let image = self.controller.image();
        let held = image.partitions().filter(|(_, _, partition)| partition.replicas.contains(&node));
        Ok(Response::new(DecommissionNodeResponse { replicas_left: held.count() as i32 }))
    }

    async fn upgrade_cluster(&self, request: Request<UpgradeClusterRequest>) -> Reply<UpgradeClusterResponse> {
        let LevelChange { from, to } = self.submit(RaiseLevel { validate_only: request.get_ref().dry_run }).await?;
        Ok(Response::new(UpgradeClusterResponse { previous_level: from.0.cast_signed(), level: to.0.cast_signed() }))
    }
}
