//! This node's connections for Raft, heartbeats and probes. They carry nothing else (rule 19).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use raftsman_codec::{Proto, pb, structs};
use raftsman_decisions::health::Condition;
use raftsman_ids::{BrokerEpoch, ClusterId, IncarnationId, Timestamp};
use raftsman_metadata::{Address, ClusterRecovery, LevelRange, Node, NodeKey};
use raftsman_peer::Peers;
use raftsman_peer::transport::{MAX_MESSAGE_BYTES, raft_channel};
use raftsman_rpc::internal::raft_service_client::RaftServiceClient;
use raftsman_security::Connector;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;
use tonic::{Code, Status};
use tracing::warn;

use crate::recoveries::Recoveries;

/// How long a start waits for a voter's answer, beyond what the link to it is measured to need.
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) type Grpc = RaftServiceClient<Channel>;

/// One connection to each node, made when it is first needed.
pub(crate) struct RaftClients {
    peers: Peers,
    incarnation: IncarnationId,
    own_address: Address,
    recoveries: Arc<Recoveries>,
    connections: Mutex<BTreeMap<Address, Grpc>>,
    /// The voters that have been warned of as speaking another format.
    warned_of: Mutex<BTreeSet<Address>>,
}

/// Sends to one data directory of one node.
#[derive(Clone)]
pub(crate) struct RaftClient {
    clients: Arc<RaftClients>,
    target: NodeKey,
    /// The address in the Raft membership.
    stored: Address,
}

/// What a node tells anyone who asks.
#[derive(Clone, Debug)]
pub(crate) struct ProbeResponse {
    pub(crate) key: NodeKey,
    pub(crate) cluster_id: Option<ClusterId>,
    /// Whether the node's Raft log holds a membership, or once did.
    pub(crate) formed: bool,
    pub(crate) recovery: ClusterRecovery,
    pub(crate) term: u64,
    pub(crate) leader: Option<(NodeKey, Address)>,
    pub(crate) levels: LevelRange,
    /// How long a sync of its Raft log takes.
    pub(crate) sync: Duration,
    /// Whether it is fit to lead.
    pub(crate) is_fit: bool,
    pub(crate) nodes_heard: usize,
}

/// How the sender of a heartbeat is reached.
pub(crate) struct Link {
    pub(crate) address: Address,
    pub(crate) round_trip: Option<Duration>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProbeError {
    #[error("it cannot be reached")]
    Unreachable,
    #[error("it does not answer")]
    TimedOut,
    #[error("it does not speak format 2, so it runs release 0.1.0 or that is not its peer port")]
    OtherFormat,
}

pub(crate) struct Heartbeat {
    pub(crate) sender: NodeKey,
    pub(crate) incarnation: IncarnationId,
    /// The sender's broker epoch, once it has registered.
    pub(crate) epoch: Option<BrokerEpoch>,
    /// The time by the sender's own wall clock (rule 16).
    pub(crate) sent_at: Timestamp,
    /// Whether the sender can serve (rule 17). An older release does not say.
    pub(crate) condition: Option<Condition>,
}

structs! {
    ProbeResponse { key, cluster_id, formed, recovery, term, leader, levels, sync, is_fit, nodes_heard };
    Link { address, round_trip };
    Heartbeat { sender, incarnation, epoch, sent_at, condition };
}

impl RaftClients {
    pub(crate) fn new(peers: Peers, own: &Node, recoveries: Arc<Recoveries>) -> Self {
        let (incarnation, own_address) = (own.incarnation, own.peer_address.clone());
        Self { peers, incarnation, own_address, recoveries, connections: Mutex::default(), warned_of: Mutex::default() }
    }

    pub(crate) fn client(self: &Arc<Self>, target: NodeKey, stored: &Address) -> RaftClient {
        RaftClient { clients: self.clone(), target, stored: stored.clone() }
    }

    /// The answers of the configured voters that give one.
    pub(crate) async fn probe_voters(&self) -> Vec<ProbeResponse> {
        let probes = self.peers.configured_voters().iter().map(async |(node, address)| {
            let address = &self.peers.address_of(*node, address);
            let outcome = self.probe_at(address, PROBE_TIMEOUT + self.peers.travel_time(*node)).await;
            if let Err(error @ ProbeError::OtherFormat) = &outcome
                && self.warned_of.lock().insert(address.clone())
            {
                warn!("cannot talk to node {node} at {address}: {error}");
            }
            outcome.ok().filter(|probe| probe.key.node == *node)
        });
        let probes: Vec<ProbeResponse> = join_all(probes).await.into_iter().flatten().collect();
        for probe in probes.iter().filter(|probe| probe.cluster_id == self.peers.cluster_id()) {
            self.recoveries.hear_of(probe.recovery);
        }
        probes
    }

    pub(crate) async fn probe_at(&self, address: &Address, limit: Duration) -> Result<ProbeResponse, ProbeError> {
        probe_on(self.connection(address), limit).await
    }

    fn connection(&self, address: &Address) -> Grpc {
        self.connections
            .lock()
            .entry(address.clone())
            .or_insert_with(|| connect(self.peers.connector(), address))
            .clone()
    }
}

impl RaftClient {
    /// Sends heartbeats until the stream breaks, or the voter answers that this node must exit.
    pub(crate) async fn heartbeat(&self, beats: ReceiverStream<Heartbeat>) -> Result<pb::Eviction, Status> {
        let client = self.clone();
        let requests = beats.map(move |beat| pb::HeartbeatRequest {
            header: client.header(),
            heartbeat: beat.to_proto(),
            link: client.link().to_proto(),
        });
        Ok(self.grpc().heartbeat(requests).await?.get_ref().eviction())
    }

    /// The connection to where the node is now.
    pub(super) fn grpc(&self) -> Grpc {
        self.clients.connection(&self.clients.peers.address_of(self.target.node, &self.stored))
    }

    fn link(&self) -> Link {
        let round_trip = self.clients.peers.measured_round_trip(self.target.node);
        Link { address: self.clients.own_address.clone(), round_trip }
    }

    pub(super) fn header(&self) -> Option<pb::RaftHeader> {
        Some(pb::RaftHeader {
            recipient: Some(self.clients.peers.recipient(self.target)),
            recovery: self.clients.recoveries.own().to_proto(),
            incarnation: self.clients.incarnation.to_proto(),
        })
    }
}

/// Probes an address over a connection of its own, before the node has started Raft.
pub(crate) async fn probe(
    connector: &Connector,
    address: &Address,
    limit: Duration,
) -> Result<ProbeResponse, ProbeError> {
    probe_on(connect(connector, address), limit).await
}

async fn probe_on(mut grpc: Grpc, limit: Duration) -> Result<ProbeResponse, ProbeError> {
    match timeout(limit, grpc.probe(pb::ProbeRequest {})).await {
        Ok(Ok(response)) => ProbeResponse::from_proto(response.into_inner()).map_err(|_| ProbeError::OtherFormat),
        Ok(Err(status)) if status.code() == Code::Unimplemented => Err(ProbeError::OtherFormat),
        Ok(Err(_)) => Err(ProbeError::Unreachable),
        Err(_) => Err(ProbeError::TimedOut),
    }
}

fn connect(connector: &Connector, address: &Address) -> Grpc {
    Grpc::new(raft_channel(connector, address)).max_decoding_message_size(MAX_MESSAGE_BYTES)
}
