//! Calls the gRPC admin API on whichever node of a list is fit to answer.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use raftsman_metadata::Address;
use raftsman_rpc::admin::cluster_service_client::ClusterServiceClient;
use raftsman_rpc::admin::{DescribeClusterRequest, WARNING_HEADER};
use raftsman_security::AppProtocol;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Endpoint;
use tonic::{Code, Request, Response, Status};

use crate::client_security::{Login, LoginArgs, NO_RIGHT_HINT, Obstacle, TlsArgs, Transport};
use crate::{arguments, output};

/// How long a node has to answer before the next is asked too. A working one needs a few milliseconds.
const HEAD_START: Duration = Duration::from_millis(250);
/// A node that leaves a probe or a ping unanswered for this long is frozen or cut off.
const SILENCE_LIMIT: Duration = Duration::from_secs(3);
/// Longer than a node waits for an election, so that its own account of a failure arrives first.
const CALL_TIMEOUT: Duration = Duration::from_secs(45);

/// A connection to one node, on which every call carries the user's login.
pub(crate) type Channel = InterceptedService<tonic::transport::Channel, Authorization>;

/// Where the admin API is, and how to get in.
#[derive(Default, clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// Admin addresses of one or more nodes
    #[arg(long, global = true, env = "RAFTSMAN_ADMIN", value_name = "HOST:PORT,...", value_delimiter = ',')]
    #[arg(value_parser = arguments::address, default_value = "127.0.0.1:9644,127.0.0.1:9645,127.0.0.1:9646")]
    admin: Vec<String>,
    #[command(flatten)]
    tls: TlsArgs,
    #[command(flatten)]
    login: LoginArgs,
}

pub(crate) struct AdminClient {
    /// In the user's order.
    addresses: Vec<String>,
    /// The addresses that have failed the present call, and how.
    failures: BTreeMap<String, String>,
    chosen: Option<Node>,
    /// The warning that came with the last read, if its node saw no quorum.
    staleness: Option<String>,
    warned_of: BTreeSet<String>,
    transport: Transport,
    authorization: Authorization,
}

/// The header of that name, if there is a login.
#[derive(Clone)]
pub(crate) struct Authorization(Option<AsciiMetadataValue>);

#[derive(Clone)]
struct Node {
    address: String,
    channel: Channel,
    has_quorum: bool,
}

/// Why a node is of no use.
enum Unfit {
    Failed(Status),
    Barred(Obstacle),
}

/// A node's own answer that a call failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Refusal {
    code: Code,
    message: String,
}

impl AdminClient {
    pub(crate) fn new(args: Args) -> anyhow::Result<Self> {
        let (transport, authorization) = (args.tls.open()?, Authorization::new(args.login.read(None)?)?);
        Ok(Self {
            addresses: args.admin,
            failures: BTreeMap::new(),
            chosen: None,
            staleness: None,
            warned_of: BTreeSet::new(),
            transport,
            authorization,
        })
    }

    /// Adds a node to turn to after those that the user gave.
    pub(crate) fn fall_back_on(&mut self, address: String) {
        if !self.addresses.contains(&address) {
            self.addresses.push(address);
        }
    }

    /// Makes a call that changes nothing, on one node after another until one answers.
    pub(crate) async fn read<T>(
        &mut self,
        call: impl AsyncFn(Channel) -> Result<Response<T>, Status>,
    ) -> anyhow::Result<T> {
        // A command that runs for long may see every node restart.
        self.failures.clear();
        loop {
            let node = self.node().await?;
            match within(CALL_TIMEOUT, call(node.channel)).await {
                Ok(response) => {
                    self.note_staleness(response.metadata());
                    return Ok(response.into_inner());
                }
                Err(status) if outcome_is_unknown(&status) => self.give_up_on(&node.address, &status),
                Err(status) => {
                    self.note_staleness(status.metadata());
                    return Err(self.refusal(&status));
                }
            }
        }
    }

    /// Why the last read may be out of date, if it may. The user has been warned of it once.
    pub(crate) fn staleness(&self) -> Option<&str> {
        self.staleness.as_deref()
    }

    pub(crate) fn warn_once(&mut self, warning: &str) {
        if self.warned_of.insert(warning.into()) {
            output::warn(warning);
        }
    }

    fn note_staleness(&mut self, headers: &MetadataMap) {
        let warning = headers.get(WARNING_HEADER).and_then(|warning| warning.to_str().ok());
        match (warning, std::mem::replace(&mut self.staleness, warning.map(Into::into))) {
            (Some(warning), _) => {
                self.warn_once(warning);
                // Another node may still see the quorum, unless this one was chosen for want of such a node.
                self.chosen.take_if(|node| node.has_quorum);
            }
            (None, Some(past)) => _ = self.warned_of.remove(&past),
            (None, None) => {}
        }
    }

    /// Makes a change, on one node only: a call that got no answer may have taken effect all the same.
    /// `check` is the command that shows whether it did.
    pub(crate) async fn write<T>(
        &mut self,
        check: &str,
        call: impl AsyncFnOnce(Channel) -> Result<Response<T>, Status>,
    ) -> anyhow::Result<T> {
        let node = self.node().await?;
        within(CALL_TIMEOUT, call(node.channel)).await.map(Response::into_inner).map_err(|status| {
            if !outcome_is_unknown(&status) {
                return self.refusal(&status);
            }
            anyhow!(
                "{}: {}\nThe change may still take effect. Run `raftsman cluster status` to see which nodes are up, \
                 and `{check}` before you try again.",
                node.address,
                cause(&status)
            )
        })
    }

    async fn node(&mut self) -> anyhow::Result<Node> {
        let node = match self.chosen.take() {
            Some(node) => node,
            None => self.choose().await?,
        };
        Ok(self.chosen.insert(node).clone())
    }

    /// The first node that answers and sees a quorum, or failing that, the first that answers.
    async fn choose(&mut self) -> anyhow::Result<Node> {
        let candidates = self.addresses.iter().filter(|address| !self.failures.contains_key(*address));
        let mut unasked = candidates.cloned().collect::<Vec<_>>().into_iter();
        let mut probes = JoinSet::new();
        let (mut without_quorum, mut barred) = (None, None);
        loop {
            if let Some(address) = unasked.next() {
                let (transport, authorization) = (self.transport.clone(), self.authorization.clone());
                probes.spawn(async move { (probe(&address, transport, authorization).await, address) });
            }
            let Ok(finished) = timeout(HEAD_START, probes.join_next()).await else { continue };
            match finished.transpose()? {
                Some((Ok(node), _)) if node.has_quorum => return Ok(node),
                Some((Ok(node), _)) => without_quorum = without_quorum.or(Some(node)),
                Some((Err(Unfit::Failed(status)), _)) if status.code() == Code::Unauthenticated => {
                    return Err(self.refusal(&status));
                }
                Some((Err(Unfit::Failed(status)), address)) => self.give_up_on(&address, &status),
                Some((Err(Unfit::Barred(obstacle)), address)) => barred = barred.or(Some(obstacle.at(address))),
                None => break,
            }
        }
        let Some(node) = without_quorum else {
            barred.map_or(Ok(()), Err)?;
            bail!(
                "no node answered on the admin API\n  {}\nStart a cluster with `raftsman dev`, or give its admin \
                 addresses in --admin or RAFTSMAN_ADMIN.",
                self.failures.iter().map(|(address, why)| format!("{address}: {why}")).collect::<Vec<_>>().join("\n  ")
            );
        };
        Ok(node)
    }

    fn give_up_on(&mut self, address: &str, status: &Status) {
        self.chosen = None;
        self.failures.insert(address.into(), cause(status));
    }

    fn refusal(&self, status: &Status) -> anyhow::Error {
        let (code, cause) = (status.code(), cause(status));
        let message = match (code, &self.authorization.0) {
            (Code::Unauthenticated, Some(_)) => Obstacle::LoginRefused(cause).to_string(),
            (Code::Unauthenticated, None) => {
                format!("{cause}\nGive --user, or --tls-cert if the node has ssl.client.auth set.")
            }
            (Code::PermissionDenied, _) => format!("{cause}\n{NO_RIGHT_HINT}"),
            _ => cause,
        };
        Refusal { code, message }.into()
    }
}

impl Authorization {
    fn new(login: Option<Login>) -> anyhow::Result<Self> {
        let Some(Login { user, password }) = login else { return Ok(Self(None)) };
        ensure!(!user.contains(':'), "--user cannot hold a colon on the admin API; give the name without `User:`");
        let mut header: AsciiMetadataValue =
            format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))).parse()?;
        header.set_sensitive(true);
        Ok(Self(Some(header)))
    }
}

impl Interceptor for Authorization {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

impl Refusal {
    pub(crate) fn is(error: &anyhow::Error, code: Code) -> bool {
        error.downcast_ref::<Self>().is_some_and(|refusal| refusal.code == code)
    }
}

/// The kernel accepts connections for a frozen process, so only an answer shows that a node is there.
async fn probe(address: &str, transport: Transport, authorization: Authorization) -> Result<Node, Unfit> {
    let target: Address = address.parse().map_err(|error| Unfit::Failed(Status::from_error(Box::new(error))))?;
    let pinging =
        |endpoint: Endpoint| endpoint.http2_keep_alive_interval(SILENCE_LIMIT).keep_alive_timeout(SILENCE_LIMIT);
    let channel = Channel::new(transport.connector.channel(&target, pinging), authorization);
    let mut client = ClusterServiceClient::new(channel.clone());
    let has_quorum = match within(SILENCE_LIMIT, client.describe_cluster(DescribeClusterRequest {})).await {
        Ok(cluster) => cluster.get_ref().has_quorum,
        Err(status) if status.source().is_some() => {
            return Err(transport
                .obstacle(&target, AppProtocol::Http)
                .await
                .map_or(Unfit::Failed(status), Unfit::Barred));
        }
        Err(status) => return Err(Unfit::Failed(status)),
    };
    Ok(Node { address: address.into(), channel, has_quorum })
}

async fn within<T>(limit: Duration, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    let silence = |_| Status::deadline_exceeded(format!("no answer in {} s", limit.as_secs()));
    timeout(limit, call).await.map_err(silence)?
}

/// A status with a source was made on this side, from a broken connection.
fn outcome_is_unknown(status: &Status) -> bool {
    status.source().is_some()
        || matches!(status.code(), Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled | Code::Unknown)
}

/// The innermost error says "Connection refused" where the outer ones say "transport error".
fn cause(status: &Status) -> String {
    match std::iter::successors(status.source(), |&error| error.source()).last() {
        Some(innermost) => innermost.to_string(),
        None if status.message().is_empty() => status.code().description().into(),
        None => status.message().into(),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use raftsman_rpc::admin::cluster_service_server::{ClusterService, ClusterServiceServer};
    use raftsman_rpc::admin::{
        CheckHealthRequest, CheckHealthResponse, DecommissionNodeRequest, DecommissionNodeResponse,
        DescribeClusterResponse, ElectLeadersRequest, ElectLeadersResponse, RebalanceRequest, RebalanceResponse,
        WatchClusterRequest, WatchClusterResponse,
    };
    use tokio::net::TcpListener;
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
                _ => Ok(Response::new(CheckHealthResponse { healthy: *self == Self::Up, problems: Vec::new() })),
            }
        }

        async fn watch_cluster(
            &self,
            _: Request<WatchClusterRequest>,
        ) -> Result<Response<Self::WatchClusterStream>, Status> {
            Err(Status::unimplemented(""))
        }

        async fn elect_leaders(
            &self,
            _: Request<ElectLeadersRequest>,
        ) -> Result<Response<ElectLeadersResponse>, Status> {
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
}
