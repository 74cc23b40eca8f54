//! Finds out whether a node answers, and whether it sees a quorum.

use std::error::Error;
use std::time::Duration;

use raftsman_metadata::Address;
use raftsman_rpc::admin::DescribeClusterRequest;
use raftsman_rpc::admin::cluster_service_client::ClusterServiceClient;
use raftsman_security::AppProtocol;
use tonic::Status;
use tonic::transport::Endpoint;

use super::channel::{Authorization, Channel};
use super::status::within;
use crate::client_security::{TlsProblem, Transport};

/// A node that leaves a probe or a ping unanswered for this long is frozen or cut off.
const SILENCE_LIMIT: Duration = Duration::from_secs(3);

/// A node that has answered a probe.
#[derive(Clone)]
pub(super) struct Node {
    pub(super) address: String,
    pub(super) channel: Channel,
    pub(super) has_quorum: bool,
}

pub(super) enum ProbeError {
    Failed(Status),
    Tls(TlsProblem),
}

/// Connects to a node and makes a call. Only an answer shows that the node is there, since the kernel accepts
/// connections for a frozen process.
pub(super) async fn probe(
    address: &str,
    transport: Transport,
    authorization: Authorization,
) -> Result<Node, ProbeError> {
    let target: Address = address.parse().map_err(|error| ProbeError::Failed(Status::from_error(Box::new(error))))?;
    let pinging =
        |endpoint: Endpoint| endpoint.http2_keep_alive_interval(SILENCE_LIMIT).keep_alive_timeout(SILENCE_LIMIT);
    let channel = Channel::new(transport.connector.channel(&target, pinging), authorization);
    let mut client = ClusterServiceClient::new(channel.clone());
    let has_quorum = match within(SILENCE_LIMIT, client.describe_cluster(DescribeClusterRequest {})).await {
        Ok(cluster) => cluster.get_ref().has_quorum,
        Err(status) if status.source().is_some() => {
            let problem = transport.diagnose_tls(&target, AppProtocol::Http).await;
            return Err(problem.map_or(ProbeError::Failed(status), ProbeError::Tls));
        }
        Err(status) => return Err(ProbeError::Failed(status)),
    };
    Ok(Node { address: address.into(), channel, has_quorum })
}
