//! `ClusterService`.

use raftsman_ids::NodeId;
use raftsman_metadata::Image;
use raftsman_metadata::settings::{CLEANUP_POLICY, Layers};
use raftsman_rpc::admin::cluster_service_server::ClusterService;
use raftsman_rpc::admin::{
    CheckHealthRequest, CheckHealthResponse, DescribeClusterRequest, DescribeClusterResponse, Problem, RaftStatus,
};
use tonic::{Request, Response};

use crate::admin::{Admin, Reply};
use crate::{health, members};

#[tonic::async_trait]
impl ClusterService for Admin {
    async fn describe_cluster(&self, _: Request<DescribeClusterRequest>) -> Reply<DescribeClusterResponse> {
        let status = self.controller.status().await;
        Ok(Response::new(DescribeClusterResponse {
            cluster_id: self.controller.cluster_id().map(|id| id.to_string()).unwrap_or_default(),
            raft_leader: status.leader.map_or(-1, |leader| leader.0),
            nodes: members::describe(&self.controller.image(), &status),
            answering_node: self.controller.node_id().0,
            raft: Some(RaftStatus {
                term: status.term.cast_signed(),
                commit_index: status.commit_index.cast_signed(),
                applied_index: status.applied_index.cast_signed(),
            }),
            has_quorum: status.leader.is_some(),
        }))
    }

    async fn check_health(&self, _: Request<CheckHealthRequest>) -> Reply<CheckHealthResponse> {
        let status = self.controller.status().await;
        let image = self.controller.image();
        let mut problems = health::problems(&image, &status);
        if self.is_ready() {
            let answers = |node| status.members.iter().any(|member| member.node == node && member.reachable);
            problems.extend(self.cleaning_problem(&image, answers).await);
        } else {
            problems.push(health::not_ready(self.controller.node_id()));
        }
        Ok(Response::new(CheckHealthResponse { healthy: problems.is_empty(), problems }))
    }
}

impl Admin {
    async fn cleaning_problem(&self, image: &Image, answers: impl Fn(NodeId) -> bool) -> Option<Problem> {
        let settings = Layers::new(self.controller.settings()).running(image, None);
        let mut replicas = Vec::new();
        for topic in image.topics().filter(|topic| settings.topic(&topic.configs).lists(CLEANUP_POLICY, "compact")) {
            for (id, partition) in topic.partitions() {
                replicas.extend(partition.replicas.iter().filter(|node| answers(**node)).map(|node| (id, *node)));
            }
        }
        health::uncleanable(image, &self.controller.ask_replicas(image, replicas).await)
    }
}
