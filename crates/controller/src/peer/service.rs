use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;

use futures_util::{Stream, StreamExt};
use openraft::Snapshot;
use raftsman_ids::{IncarnationId, NodeId};
use raftsman_metadata::ClusterRecovery;
use raftsman_rpc::peer::peer_service_server::{PeerService, PeerServiceServer};
use raftsman_rpc::peer::{Envelope, ProbeRequest, Reply};
use raftsman_security::Socket;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::transport::Server;
use tonic::{Request, Response, Status, Streaming};

use super::divergence::LeaderCheck;
use super::{MAX_MESSAGE_BYTES, PING_INTERVAL, PING_TIMEOUT, Probe};
use crate::codec::{decode, encode};
use crate::controller::{ExitReason, Shared};
use crate::heartbeat;

/// Calls that their sender gave up on pile up while this node is stalled. Past h2's own limit of 20 it would close
/// the connection, and with it the sender's heartbeat stream.
const MAX_ABANDONED_CALLS: usize = 4096;

type Outcome = Result<Response<Reply>, Status>;

pub(crate) async fn serve(shared: Arc<Shared>, connections: impl Stream<Item = Socket> + Send + 'static) {
    let service = PeerServiceServer::new(Service(shared.clone(), LeaderCheck::default()))
        .max_decoding_message_size(MAX_MESSAGE_BYTES);
    let server = Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .http2_max_pending_accept_reset_streams(Some(MAX_ABANDONED_CALLS));
    if let Err(error) = server.serve_with_incoming(service, connections.map(Ok::<_, Infallible>)).await {
        shared.end(ExitReason::Failed(error.to_string()));
    }
}

struct Service(Arc<Shared>, LeaderCheck);

impl Service {
    /// A wiped node must never answer as its former self, nor any node for another cluster.
    fn admit(&self, envelope: Envelope) -> Result<Envelope, Status> {
        let own = self.0.id();
        if self.0.peers.cluster_id().is_none_or(|cluster| cluster.0.as_bytes() != &*envelope.cluster_id) {
            return Err(Status::failed_precondition(format!("node {} is not in the sender's cluster", own.node)));
        }
        self.0.peers.recoveries.hear_of(recovery_of(&envelope));
        if envelope.target_node != own.node.0 || own.directory.0.as_bytes() != &*envelope.target_directory {
            return Err(Status::failed_precondition(format!("this is node {own}, not the one addressed")));
        }
        Ok(envelope)
    }

    /// Opens one of Raft's own messages.
    fn open<T: DeserializeOwned>(&self, request: Request<Envelope>) -> Result<T, Status> {
        let envelope = self.admit(request.into_inner())?;
        if !self.0.peers.recoveries.admits(recovery_of(&envelope)) {
            return Err(Status::failed_precondition("the cluster was recovered, and the two nodes' histories differ"));
        }
        // A former voter that stood for election in the recovered cluster's terms would depose its leader.
        self.0.raft.runtime_config().elect(!self.0.peers.recoveries.is_superseded() && !self.0.awaits_refill());
        Ok(decode(&envelope.body)?)
    }

    /// Opens a request to vote or to stand for election. A log that has lost entries could elect a leader that lacks
    /// committed ones (rule 14).
    fn open_ballot<T: DeserializeOwned>(&self, request: Request<Envelope>) -> Result<T, Status> {
        let ballot = self.open(request)?;
        if self.0.awaits_refill() {
            return Err(Status::unavailable("this node does not vote until its Raft log is refilled"));
        }
        Ok(ballot)
    }
}

fn recovery_of(envelope: &Envelope) -> ClusterRecovery {
    ClusterRecovery { count: envelope.recoveries, survivor: NodeId(envelope.survivor) }
}

#[tonic::async_trait]
impl PeerService for Service {
    async fn probe(&self, _: Request<ProbeRequest>) -> Outcome {
        reply(Ok::<_, Infallible>(Probe {
            id: self.0.id(),
            cluster_id: self.0.peers.cluster_id(),
            formed: self.0.started_with_log || !self.0.voters().is_empty(),
            recovery: self.0.peers.recoveries.own(),
            term: self.0.read_metrics(|metrics| metrics.current_term),
            leader: self.0.leader(),
        }))
    }

    async fn append_entries(&self, request: Request<Envelope>) -> Outcome {
        let sender = request.get_ref().incarnation[..].try_into().map(u128::from_be_bytes).unwrap_or_default();
        let (sender, request) = (IncarnationId::from_u128(sender), self.open(request)?);
        if let Err(diverged) = self.0.read_metrics(|own| self.1.check(own, &request, sender)) {
            self.0.end(ExitReason::Diverged(diverged));
        }
        // The leader's next message would pass the check, and must not reach Raft while the node stops.
        if let Some(exit_reason @ ExitReason::Diverged(_)) = &*self.0.exit_reason.borrow() {
            return Err(Status::failed_precondition(exit_reason.to_string()));
        }
        reply(self.0.raft.append_entries(request).await)
    }

    async fn pre_vote(&self, request: Request<Envelope>) -> Outcome {
        reply(self.0.raft.pre_vote(self.open_ballot(request)?).await)
    }

    async fn vote(&self, request: Request<Envelope>) -> Outcome {
        reply(self.0.raft.vote(self.open_ballot(request)?).await)
    }

    async fn transfer_leader(&self, request: Request<Envelope>) -> Outcome {
        reply(self.0.raft.handle_transfer_leader(self.open_ballot(request)?).await)
    }

    async fn install_snapshot(&self, request: Request<Envelope>) -> Outcome {
        let (vote, meta, snapshot) = self.open(request)?;
        reply(self.0.raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await)
    }

    async fn decide(&self, request: Request<Envelope>) -> Outcome {
        let envelope = self.admit(request.into_inner())?;
        Ok(Response::new(Reply { body: self.0.commit_forwarded(&envelope.kind, &envelope.body).await?.into() }))
    }

    async fn heartbeat(&self, request: Request<Streaming<Envelope>>) -> Outcome {
        let beats = request.into_inner().map(|envelope| Ok(decode(&self.admit(envelope?)?.body)?));
        reply(Ok::<_, Infallible>(heartbeat::listen(&self.0, beats).await?))
    }

    async fn inquire(&self, request: Request<Envelope>) -> Outcome {
        let envelope = self.admit(request.into_inner())?;
        Ok(Response::new(Reply { body: self.0.answerers.answer(&envelope.kind, &envelope.body).await?.into() }))
    }
}

fn reply(outcome: Result<impl Serialize, impl Display>) -> Outcome {
    let body = outcome.map_err(|error| Status::unavailable(error.to_string()))?;
    Ok(Response::new(Reply { body: encode(&body).into() }))
}
