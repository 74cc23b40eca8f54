use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use raftsman_ids::{ClusterId, IncarnationId, NodeId};
use raftsman_metadata::Address;
use raftsman_rpc::peer::peer_service_client::PeerServiceClient;
use raftsman_rpc::peer::{Envelope, ProbeRequest, Reply};
use raftsman_security::Connector;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;
use tonic::{Response, Status};

use super::{MAX_MESSAGE_BYTES, PING_INTERVAL, PING_TIMEOUT, Probe, Recoveries};
use crate::codec::{decode, encode};
use crate::controller::ExitReason;
use crate::heartbeat::Heartbeat;
use crate::raft::NodeKey;

/// Includes the name lookup, which for a container that is down can hang for much longer.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);

type Client = PeerServiceClient<Channel>;

/// Who this node is to the others, and one connection to each.
pub(crate) struct Peers {
    own_id: NodeKey,
    incarnation: IncarnationId,
    cluster_id: OnceLock<ClusterId>,
    pub(crate) recoveries: Recoveries,
    configured_voters: BTreeMap<NodeId, Address>,
    connector: Connector,
    clients: Mutex<HashMap<Address, Client>>,
}

/// One data directory of one node.
#[derive(Clone)]
pub(crate) struct Peer {
    peers: Arc<Peers>,
    id: NodeKey,
    client: Client,
}

#[derive(Clone, Copy)]
pub(crate) enum Method {
    AppendEntries,
    PreVote,
    Vote,
    TransferLeader,
    InstallSnapshot,
    Decide(&'static str),
    Inquire(&'static str),
}

impl Peers {
    pub(crate) fn new(
        own_id: NodeKey,
        incarnation: IncarnationId,
        configured_voters: BTreeMap<NodeId, Address>,
        connector: Connector,
        recoveries: Recoveries,
    ) -> Self {
        Self {
            own_id,
            incarnation,
            cluster_id: OnceLock::new(),
            recoveries,
            configured_voters,
            connector,
            clients: Mutex::default(),
        }
    }

    pub(crate) fn own_id(&self) -> NodeKey {
        self.own_id
    }

    pub(crate) fn cluster_id(&self) -> Option<ClusterId> {
        self.cluster_id.get().copied()
    }

    pub(crate) fn enter_cluster(&self, id: ClusterId) {
        self.cluster_id.get_or_init(|| id);
    }

    /// A configured address beats a stored one, so that voters can all move at once.
    pub(crate) fn peer(self: &Arc<Self>, id: NodeKey, stored: &Address) -> Peer {
        let client = self.client(self.configured_voters.get(&id.node).unwrap_or(stored));
        Peer { peers: self.clone(), id, client }
    }

    /// The answers of the configured voters that give one.
    pub(crate) async fn probe_voters(&self) -> Vec<Probe> {
        let probes = self.configured_voters.iter().map(async |(node, address)| {
            let reply = tokio::time::timeout(PROBE_TIMEOUT, self.client(address).probe(ProbeRequest {})).await.ok()?;
            open::<Probe>(reply).ok().filter(|probe| probe.id.node == *node)
        });
        let probes: Vec<Probe> = join_all(probes).await.into_iter().flatten().collect();
        for probe in probes.iter().filter(|probe| probe.cluster_id == self.cluster_id()) {
            self.recoveries.hear_of(probe.recovery);
        }
        probes
    }

    fn client(&self, address: &Address) -> Client {
        self.clients.lock().entry(address.clone()).or_insert_with(|| connect_lazily(&self.connector, address)).clone()
    }
}

/// The id of the node at `address`, if one answers.
pub(crate) async fn node_at(connector: &Connector, address: &Address) -> Option<NodeId> {
    let mut client = connect_lazily(connector, address);
    let reply = tokio::time::timeout(PROBE_TIMEOUT, client.probe(ProbeRequest {})).await.ok()?;
    Some(open::<Probe>(reply).ok()?.id.node)
}

impl Peer {
    pub(crate) async fn call<R: DeserializeOwned>(&self, method: Method, body: &impl Serialize) -> Result<R, Status> {
        let (mut client, envelope) = (self.client.clone(), self.envelope(body));
        open(match method {
            Method::AppendEntries => client.append_entries(envelope).await,
            Method::PreVote => client.pre_vote(envelope).await,
            Method::Vote => client.vote(envelope).await,
            Method::TransferLeader => client.transfer_leader(envelope).await,
            Method::InstallSnapshot => client.install_snapshot(envelope).await,
            Method::Decide(kind) => client.decide(Envelope { kind: kind.to_owned(), ..envelope }).await,
            Method::Inquire(kind) => client.inquire(Envelope { kind: kind.to_owned(), ..envelope }).await,
        })
    }

    /// Runs until the stream breaks or the peer answers.
    pub(crate) async fn heartbeat(&self, beats: ReceiverStream<Heartbeat>) -> Result<ExitReason, Status> {
        let peer = self.clone();
        let envelopes = beats.map(move |beat| peer.envelope(&beat));
        open(self.client.clone().heartbeat(envelopes).await)
    }

    fn envelope(&self, body: &impl Serialize) -> Envelope {
        let recovery = self.peers.recoveries.own();
        Envelope {
            cluster_id: Bytes::copy_from_slice(self.peers.cluster_id().unwrap_or_default().0.as_bytes()),
            target_node: self.id.node.0,
            target_directory: Bytes::copy_from_slice(self.id.directory.0.as_bytes()),
            body: encode(body).into(),
            kind: String::new(),
            recoveries: recovery.count,
            survivor: recovery.survivor.0,
            incarnation: Bytes::copy_from_slice(self.peers.incarnation.0.as_bytes()),
        }
    }
}

fn open<R: DeserializeOwned>(reply: Result<Response<Reply>, Status>) -> Result<R, Status> {
    Ok(decode(&reply?.into_inner().body)?)
}

fn connect_lazily(connector: &Connector, address: &Address) -> Client {
    let channel = connector.channel(address, |endpoint| {
        let endpoint = endpoint.connect_timeout(CONNECT_TIMEOUT).keep_alive_while_idle(true);
        endpoint.http2_keep_alive_interval(PING_INTERVAL).keep_alive_timeout(PING_TIMEOUT)
    });
    Client::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}
