//! `ClusterService`.

use futures_util::future::join_all;
use raftsman_decisions::{Decommission, LevelChange, RaiseLevel};
use raftsman_ids::NodeId;
use raftsman_metadata::Image;
use raftsman_peer::broker::DescribeLogDir;
use raftsman_peer::controller::CheckClock;
use raftsman_rpc::admin::cluster_service_server::ClusterService;
use raftsman_rpc::admin::{
    CheckHealthRequest, CheckHealthResponse, DecommissionNodeRequest, DecommissionNodeResponse, DescribeClusterRequest,
    DescribeClusterResponse, ElectLeadersRequest, ElectLeadersResponse, Problem, RaftStatus, RebalanceRequest,
    RebalanceResponse, UpgradeClusterRequest, UpgradeClusterResponse, WARNING_HEADER, WatchClusterRequest,
};
use tonic::{Request, Response, Status};

use crate::admin::{Admin, Reply, throttle};
use crate::{balance, events, health, members};

#[tonic::async_trait]
impl ClusterService for Admin {
    type WatchClusterStream = events::Events;

    async fn describe_cluster(&self, _: Request<DescribeClusterRequest>) -> Reply<DescribeClusterResponse> {
        let status = self.controller.status().await;
        let image = self.controller.image();
        Ok(Response::new(DescribeClusterResponse {
            cluster_id: self.controller.cluster_id().map(|id| id.to_string()).unwrap_or_default(),
            raft_leader: status.leader.map_or(-1, |leader| leader.0),
            nodes: members::describe(&image, &status),
            answering_node: self.controller.node_id().0,
            raft: Some(RaftStatus {
                term: status.term.cast_signed(),
                commit_index: status.commit_index.cast_signed(),
                applied_index: status.applied_index.cast_signed(),
            }),
            has_quorum: status.leader.is_some(),
            metadata_level: image.level().0.cast_signed(),
        }))
    }

    async fn check_health(&self, _: Request<CheckHealthRequest>) -> Reply<CheckHealthResponse> {
        let status = self.controller.settled_status().await;
        let problems = self.problems(&self.controller.image(), &status).await;
        Ok(Response::new(CheckHealthResponse { healthy: problems.is_empty(), problems }))
    }

    async fn watch_cluster(&self, request: Request<WatchClusterRequest>) -> Reply<events::Events> {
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

impl Admin {
    pub(crate) async fn problems(&self, image: &Image, status: &raftsman_controller::QuorumStatus) -> Vec<Problem> {
        let mut problems = health::problems(image, status);
        if status.leader.is_some() && self.controller.voters_are_changing() {
            problems.push(health::voters_changing());
        }
        if self.is_ready() {
            let answering = status.members.iter().filter(|member| member.reachable).map(|member| member.node);
            let check = async |node| {
                Some(health::wrong_clock(node, &self.controller.peers().call(node, CheckClock).await.ok()??))
            };
            let clocks = join_all(answering.clone().map(check));
            let brokers = answering.filter(|id| image.node(*id).is_some_and(|node| node.roles.broker));
            let asked =
                brokers.map(async |node| Some((node, self.controller.peers().call(node, DescribeLogDir).await.ok()?)));
            let (troubles, clocks) = tokio::join!(join_all(asked), clocks);
            problems.extend(health::of_disks(&troubles.into_iter().flatten().collect::<Vec<_>>()));
            problems.extend(clocks.into_iter().flatten());
        } else if self.controller.awaits_refill() {
            problems.push(health::awaits_refill(self.controller.node_id()));
        } else {
            problems.push(health::not_ready(self.controller.node_id()));
        }
        problems
    }
}
