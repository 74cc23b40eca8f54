//! Answers Raft's messages, heartbeats and probes, and keeps from Raft those that it must not heed.

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::{Stream, StreamExt};
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest, VoteResponse};
use parking_lot::Mutex;
use raftsman_codec::{MalformedProto, Proto, pb};
use raftsman_host::time;
use raftsman_ids::{IncarnationId, NodeId};
use raftsman_metadata::ClusterRecovery;
use raftsman_peer::transport::{self, MAX_MESSAGE_BYTES};
use raftsman_rpc::internal::raft_service_server::{RaftService, RaftServiceServer, SERVICE_NAME};
use raftsman_security::Socket;
use tonic::codegen::http;
use tonic::{Request, Response, Status, Streaming};
use tower::ServiceExt;
use tracing::warn;

use crate::controller::Shared;
use crate::exit::ExitReason;
use crate::heartbeat;
use crate::raft::proto::{RaftProto, append_response, check_level};
use crate::raft::{Entry, Heartbeat, LeaderCheck, Link, ProbeResponse, Snapshot, Types, Unreadable, Vote};

/// A node of another format calls again and again, so this long passes between warnings.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

type Reply<T> = Result<Response<T>, Status>;

pub(crate) async fn serve(shared: Arc<Shared>, connections: impl Stream<Item = Socket> + Send + 'static) {
    let warned_at = Arc::default();
    let service = RaftServiceServer::new(Service { shared: shared.clone(), leader_check: LeaderCheck::default() })
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
        .map_request(move |request: http::Request<tonic::body::Body>| {
            warn_of_other_format(request.uri().path(), &warned_at);
            request
        });
    if let Err(error) = transport::server().serve_with_incoming(service, connections.map(Ok::<_, Infallible>)).await {
        shared.exit(ExitReason::Failed(error.to_string()));
    }
}

fn warn_of_other_format(path: &str, warned_at: &Arc<Mutex<Option<Instant>>>) {
    let service = path.split('/').nth(1).unwrap_or_default();
    if service != SERVICE_NAME && warned_at.lock().is_none_or(|at| time::since(at) >= WARNING_INTERVAL) {
        *warned_at.lock() = Some(time::now());
        warn!(
            "refusing a call to {service:?} on the peer port, which speaks format 2. If a node still runs release 0.1.0, \
             stop it and start it on this release"
        );
    }
}

struct Service {
    shared: Arc<Shared>,
    leader_check: LeaderCheck,
}

/// What a message's header says of its sender.
struct Sender {
    incarnation: IncarnationId,
    recovery: ClusterRecovery,
}

#[tonic::async_trait]
impl RaftService for Service {
    async fn probe(&self, _: Request<pb::ProbeRequest>) -> Reply<pb::ProbeResponse> {
        let shared = &self.shared;
        let sync = shared.sync_times.lock().usual();
        let (is_fit, nodes_heard) = {
            let links = shared.links.lock();
            (links.is_fit(), links.nodes_heard(time::now()))
        };
        let response = ProbeResponse {
            key: shared.key(),
            cluster_id: shared.peers.cluster_id(),
            formed: shared.started_with_log || !shared.voters().is_empty(),
            recovery: shared.recoveries.own(),
            term: shared.read_metrics(|metrics| metrics.current_term),
            leader: shared.leader().map(|(key, stored)| (key, shared.peers.address_of(key.node, &stored))),
            levels: shared.config.node.levels(),
            sync,
            nodes_heard,
            is_fit: is_fit && !shared.awaits_refill() && !shared.stopping.load(Ordering::Relaxed),
        };
        Ok(Response::new(response.to_proto()))
    }

    async fn append_entries(&self, request: Request<pb::AppendEntriesRequest>) -> Reply<pb::AppendEntriesResponse> {
        let pb::AppendEntriesRequest { header, vote, previous, entries, committed } = request.into_inner();
        let sender = self.admit_to_raft(header)?;
        let entries = entries.into_iter().map(|entry| self.read(entry.level.clone(), || Entry::from_message(entry)));
        let request = AppendEntriesRequest {
            vote: Vote::from_field(vote).map_err(invalid)?,
            prev_log_id: Option::from_message(previous).map_err(invalid)?,
            entries: entries.collect::<Result<_, _>>()?,
            leader_commit: Option::from_message(committed).map_err(invalid)?,
        };
        if let Err(diverged) =
            self.shared.read_metrics(|own| self.leader_check.check(own, &request, sender.incarnation))
        {
            self.shared.exit(ExitReason::Diverged(diverged));
        }
        // The leader's next message would pass the check, and must not reach Raft while the node stops.
        if let Some(reason @ ExitReason::Diverged(_)) = &*self.shared.exit_reason.borrow() {
            return Err(Status::failed_precondition(reason.to_string()));
        }
        // The message counts as it arrives, since Raft may first have to finish a sync.
        if self.shared.read_metrics(|own| request.vote >= own.vote) {
            self.shared.election_timer.lock().handle_leader_message(time::now());
        }
        Ok(Response::new(append_response(&self.shared.raft.append_entries(request).await.map_err(unavailable)?)))
    }

    async fn pre_vote(&self, request: Request<pb::VoteRequest>) -> Reply<pb::VoteResponse> {
        let request = self.vote_request(request.into_inner())?;
        self.shared.raft.pre_vote(request).await.map(vote_response).map_err(unavailable)
    }

    async fn vote(&self, request: Request<pb::VoteRequest>) -> Reply<pb::VoteResponse> {
        let request = self.vote_request(request.into_inner())?;
        self.shared.raft.vote(request).await.map(vote_response).map_err(unavailable)
    }

    async fn transfer_leader(&self, request: Request<pb::TransferLeaderRequest>) -> Reply<pb::TransferLeaderResponse> {
        let pb::TransferLeaderRequest { header, vote, successor, last } = request.into_inner();
        self.admit_to_election(header)?;
        let request = TransferLeaderRequest::new(
            Vote::from_field(vote).map_err(invalid)?,
            Proto::from_proto(successor).map_err(invalid)?,
            Option::from_message(last).map_err(invalid)?,
        );
        self.shared.raft.handle_transfer_leader(request).await.map_err(unavailable)?.map_err(unavailable)?;
        Ok(Response::new(pb::TransferLeaderResponse {}))
    }

    async fn install_snapshot(
        &self,
        request: Request<pb::InstallSnapshotRequest>,
    ) -> Reply<pb::InstallSnapshotResponse> {
        let pb::InstallSnapshotRequest { header, vote, snapshot } = request.into_inner();
        self.admit_to_raft(header)?;
        let (vote, snapshot) = (Vote::from_field(vote).map_err(invalid)?, snapshot.unwrap_or_default());
        let snapshot = self.read(snapshot.level.clone(), || Snapshot::from_message(snapshot))?;
        let response = self.shared.raft.install_full_snapshot(vote, snapshot).await.map_err(unavailable)?;
        Ok(Response::new(pb::InstallSnapshotResponse { vote: Some(response.vote.to_message()) }))
    }

    async fn heartbeat(&self, request: Request<Streaming<pb::HeartbeatRequest>>) -> Reply<pb::HeartbeatResponse> {
        let beats = request.into_inner().map(|request| {
            let pb::HeartbeatRequest { header, heartbeat, link } = request?;
            self.admit(header)?;
            let heartbeat = Heartbeat::from_proto(heartbeat).map_err(invalid)?;
            self.note_link(heartbeat.sender.node, Option::from_proto(link).map_err(invalid)?);
            Ok(heartbeat)
        });
        Ok(Response::new(pb::HeartbeatResponse { eviction: heartbeat::listen(&self.shared, beats).await?.into() }))
    }
}

impl Service {
    /// Admits a message that is for this data directory of this cluster.
    fn admit(&self, header: Option<pb::RaftHeader>) -> Result<Sender, Status> {
        let pb::RaftHeader { recipient, recovery, incarnation } = header.unwrap_or_default();
        let (recipient, peers) = (recipient.unwrap_or_default(), &self.shared.peers);
        peers.check_cluster(&recipient)?;
        let recovery = ClusterRecovery::from_proto(recovery).map_err(invalid)?;
        self.shared.recoveries.hear_of(recovery);
        peers.check_recipient(recipient)?;
        Ok(Sender { incarnation: IncarnationId::from_proto(incarnation).map_err(invalid)?, recovery })
    }

    /// Admits one of Raft's own messages, which must come from the same history.
    fn admit_to_raft(&self, header: Option<pb::RaftHeader>) -> Result<Sender, Status> {
        let (sender, shared) = (self.admit(header)?, &self.shared);
        if !shared.recoveries.admits(sender.recovery) {
            return Err(Status::failed_precondition("the cluster was recovered, and the two nodes' histories differ"));
        }
        Ok(sender)
    }

    /// Admits a request to vote or to stand for election. A log that has lost entries could elect a leader that lacks
    /// committed ones (rule 14).
    fn admit_to_election(&self, header: Option<pb::RaftHeader>) -> Result<(), Status> {
        self.admit_to_raft(header)?;
        if self.shared.awaits_refill() {
            return Err(Status::unavailable("this node does not vote until its Raft log is refilled"));
        }
        Ok(())
    }

    fn vote_request(&self, request: pb::VoteRequest) -> Result<VoteRequest<Types>, Status> {
        let pb::VoteRequest { header, vote, last, leadership_transfer } = request;
        self.admit_to_election(header)?;
        let (vote, last_log_id) =
            (Vote::from_field(vote).map_err(invalid)?, Option::from_message(last).map_err(invalid)?);
        let leadership_transfer_from = leadership_transfer.then(|| self.shared.read_metrics(|own| own.vote));
        Ok(VoteRequest { vote, last_log_id, leadership_transfer_from })
    }

    fn note_link(&self, sender: NodeId, link: Option<Link>) {
        if let Some(round_trip) = link.as_ref().and_then(|link| link.round_trip) {
            self.shared.peers.set_round_trip(sender, round_trip);
        }
        self.shared.links.lock().handle_heartbeat(time::now(), sender, link.map(|link| link.address));
    }

    /// Converts an entry or a snapshot. If that fails, the node stops, rather than serve an image that stands still.
    fn read<T>(
        &self,
        level: Option<pb::RequiredLevel>,
        convert: impl FnOnce() -> Result<T, MalformedProto>,
    ) -> Result<T, Status> {
        let converted = check_level(level.as_ref(), self.shared.config.node.levels()).and_then(|()| Ok(convert()?));
        converted.map_err(|error: Unreadable| {
            self.shared.exit(ExitReason::Unreadable(error.clone()));
            Status::failed_precondition(error.to_string())
        })
    }
}

fn vote_response(VoteResponse { vote, vote_granted, last_log_id }: VoteResponse<Types>) -> Response<pb::VoteResponse> {
    Response::new(pb::VoteResponse {
        vote: Some(vote.to_message()),
        granted: vote_granted,
        last: last_log_id.to_message(),
    })
}

fn invalid(error: MalformedProto) -> Status {
    Status::invalid_argument(error.to_string())
}

fn unavailable(error: impl Display) -> Status {
    Status::unavailable(error.to_string())
}
