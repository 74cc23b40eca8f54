use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use raftsman_metadata::{Address, Image};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{NodeKey, Types};
use crate::peer::{Method, Peer, Peers};

/// openraft suggests its heartbeat interval, which a large entry or a slow fsync would never meet. A dead
/// connection is found sooner than this, by its keep-alives.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Network(pub(super) Arc<Peers>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, target: NodeKey, address: &Address) -> Link {
        Link(self.0.peer(target, address))
    }
}

pub(super) struct Link(Peer);

impl Link {
    async fn call<R: DeserializeOwned>(
        &self,
        method: Method,
        request: &impl Serialize,
    ) -> Result<R, Unreachable<Types>> {
        let call = tokio::time::timeout(CALL_TIMEOUT, self.0.call(method, request));
        call.await.map_err(|elapsed| Unreachable::new(&elapsed))?.map_err(|status| Unreachable::new(&status))
    }
}

type Outcome<T> = Result<T, RPCError<Types>>;

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Outcome<AppendEntriesResponse<Types>> {
        Ok(self.call(Method::AppendEntries, &request).await?)
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Outcome<VoteResponse<Types>> {
        Ok(self.call(Method::PreVote, &request).await?)
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Outcome<VoteResponse<Types>> {
        Ok(self.call(Method::Vote, &request).await?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Outcome<TransferLeaderResponse<Types>> {
        Ok(self.call(Method::TransferLeader, &request).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Image>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let request = (vote, snapshot.meta, snapshot.snapshot);
        tokio::select! {
            reply = self.call(Method::InstallSnapshot, &request) => Ok(reply?),
            closed = cancel => Err(closed.into()),
        }
    }
}
