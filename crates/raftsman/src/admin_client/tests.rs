//! The choice of a node, among fake ones that are down, frozen or cut off.

use std::cell::Cell;

use raftsman_rpc::admin::cluster_service_client::ClusterServiceClient;
use raftsman_rpc::admin::cluster_service_server::{ClusterService, ClusterServiceServer};
use raftsman_rpc::admin::{
    CheckHealthRequest, CheckHealthResponse, DecommissionNodeRequest, DecommissionNodeResponse, DescribeClusterRequest,
    DescribeClusterResponse, ElectLeadersRequest, ElectLeadersResponse, RebalanceRequest, RebalanceResponse,
    UpgradeClusterRequest, UpgradeClusterResponse, WatchClusterRequest, WatchClusterResponse,
};
use tokio::net::TcpListener;
use tonic::Request;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fake {
    Down,
    Frozen,
    CutOff,
    /// Passes the probe and fails the call.
    Failing,
    Up,
}

#[tonic::async_trait]
impl ClusterService for Fake {
    type WatchClusterStream = tokio_stream::Empty<Result<WatchClusterResponse, Status>>;

    async fn describe_cluster(
        &self,
        _: Request<DescribeClusterRequest>,
    ) -> Result<Response<DescribeClusterResponse>, Status> {
        Ok(Response::new(DescribeClusterResponse { has_quorum: *self != Self::CutOff, ..Default::default() }))
    }

    async fn check_health(&self, _: Request<CheckHealthRequest>) -> Result<Response<CheckHealthResponse>, Status> {
        match self {
            Self::Failing => Err(Status::unavailable("stopping")),
            _ => Ok(Response::new(CheckHealthResponse { healthy: *self == Self::Up, ..Default::default() })),
        }
    }

    async fn watch_cluster(
        &self,
        _: Request<WatchClusterRequest>,
    ) -> Result<Response<Self::WatchClusterStream>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn elect_leaders(&self, _: Request<ElectLeadersRequest>) -> Result<Response<ElectLeadersResponse>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn rebalance(&self, _: Request<RebalanceRequest>) -> Result<Response<RebalanceResponse>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn decommission_node(
        &self,
        _: Request<DecommissionNodeRequest>,
    ) -> Result<Response<DecommissionNodeResponse>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn upgrade_cluster(
        &self,
        _: Request<UpgradeClusterRequest>,
    ) -> Result<Response<UpgradeClusterResponse>, Status> {
        Err(Status::unimplemented(""))
    }
}

async fn client_of(nodes: &[Fake]) -> AdminClient {
    let mut admin = Vec::new();
    for &node in nodes {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        admin.push(listener.local_addr().unwrap().to_string());
        tokio::spawn(async move {
            match node {
                Fake::Down => drop(listener),
                Fake::Frozen => std::future::pending().await,
                _ => Server::builder()
                    .serve_with_incoming(ClusterServiceServer::new(node), TcpIncoming::from(listener))
                    .await
                    .unwrap(),
            }
        });
    }
    AdminClient::new(Args { admin, ..Args::default() }).unwrap()
}

async fn check_health(channel: Channel) -> Result<Response<CheckHealthResponse>, Status> {
    ClusterServiceClient::new(channel).check_health(CheckHealthRequest {}).await
}

#[tokio::test]
async fn a_read_finds_the_best_node() {
    use Fake::*;
    for (nodes, healthy) in [
        (&[Down, Frozen, CutOff, Failing, Up][..], Some(true)),
        (&[CutOff, Down], Some(false)),
        (&[Down, Failing], None),
    ] {
        let answer = client_of(nodes).await.read(check_health).await;
        assert_eq!(answer.ok().map(|health| health.healthy), healthy, "{nodes:?}");
    }
}

#[tokio::test]
async fn a_long_call_that_is_broken_off_goes_to_no_other_node() {
    let call = client_of(&[Fake::Failing, Fake::Up]).await.long_call("resume it".into(), check_health).await.unwrap();
    assert!(call.await.unwrap_err().to_string().ends_with("stopping\nresume it"));
}

#[tokio::test]
async fn a_write_with_an_unknown_outcome_is_not_repeated() {
    let calls = Cell::new(0);
    let mut client = client_of(&[Fake::Down, Fake::Failing, Fake::Failing]).await;
    let write = client.write("look", async |channel| {
        calls.set(calls.get() + 1);
        check_health(channel).await
    });
    assert!(write.await.unwrap_err().to_string().contains("may still take effect"));
    assert_eq!(calls.get(), 1);
}
