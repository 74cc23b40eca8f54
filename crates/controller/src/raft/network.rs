//! Sends openraft's messages.

use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest,
    VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use raftsman_codec::{MalformedProto, Proto, pb};
use raftsman_metadata::{Address, Image, NodeKey};
use tokio::time::timeout;
use tonic::{Response, Status};

use super::proto::{RaftProto, append_result};
use super::{RaftClient, RaftClients, Snapshot, Types, Vote};

/// How long a message may take. openraft suggests its heartbeat interval, which a large entry or a slow fsync would never
/// meet. A dead connection is found sooner than this, by its keep-alives.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Network(pub(super) Arc<RaftClients>);

impl RaftNetworkFactory<Types> for Network {
    type Network = RaftClient;

    async fn new_client(&mut self, target: NodeKey, address: &Address) -> RaftClient {
        self.0.client(target, address)
    }
}

type RpcResult<T> = Result<T, RPCError<Types>>;

impl RaftNetworkV2<Types> for RaftClient {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        AppendEntriesRequest { vote, prev_log_id, entries, leader_commit }: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<AppendResult<Types>> {
        let last = entries.last().map(|entry| entry.log_id).or(prev_log_id);
        let request = pb::AppendEntriesRequest {
            header: self.header(),
            vote: Some(vote.to_message()),
            previous: prev_log_id.to_message(),
            entries: entries.iter().map(RaftProto::to_message).collect(),
            committed: leader_commit.to_message(),
        };
        Ok(complete(self.grpc().append_entries(request), |response| append_result(response, prev_log_id, last)).await?)
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<VoteResponse<Types>> {
        let request = vote_request(self, request);
        Ok(complete(self.grpc().pre_vote(request), vote_response).await?)
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<VoteResponse<Types>> {
        let request = vote_request(self, request);
        Ok(complete(self.grpc().vote(request), vote_response).await?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        let request = pb::TransferLeaderRequest {
            header: self.header(),
            vote: Some(request.from_leader().to_message()),
            successor: request.to_node_id().to_proto(),
            last: request.last_log_id().map(RaftProto::to_message),
        };
        Ok(complete(self.grpc().transfer_leader(request), |_| Ok(Ok(()))).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let (header, vote, snapshot) = (self.header(), Some(vote.to_message()), Some(snapshot.to_message()));
        let mut grpc = self.grpc();
        let call = grpc.install_snapshot(pb::InstallSnapshotRequest { header, vote, snapshot });
        tokio::select! {
            vote = complete(call, |response| Vote::from_field(response.vote)) => Ok(SnapshotResponse { vote: vote? }),
            closed = cancel => Err(closed.into()),
        }
    }
}

/// Waits for a response, and converts it. To Raft, every failure means that the node is unreachable.
async fn complete<M, T>(
    call: impl Future<Output = Result<Response<M>, Status>>,
    convert: impl FnOnce(M) -> Result<T, MalformedProto>,
) -> Result<T, Unreachable<Types>> {
    let response = timeout(CALL_TIMEOUT, call).await.map_err(|elapsed| Unreachable::new(&elapsed))?;
    convert(response.map_err(|status| Unreachable::new(&status))?.into_inner())
        .map_err(|error| Unreachable::new(&error))
}

fn vote_request(client: &RaftClient, request: VoteRequest<Types>) -> pb::VoteRequest {
    let VoteRequest { vote, last_log_id, leadership_transfer_from } = request;
    pb::VoteRequest {
        header: client.header(),
        vote: Some(vote.to_message()),
        last: last_log_id.to_message(),
        leadership_transfer: leadership_transfer_from.is_some(),
    }
}

fn vote_response(
    pb::VoteResponse { vote, granted, last }: pb::VoteResponse,
) -> Result<VoteResponse<Types>, MalformedProto> {
    Ok(VoteResponse { vote: Vote::from_field(vote)?, vote_granted: granted, last_log_id: Option::from_message(last)? })
}
