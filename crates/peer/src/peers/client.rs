//! Making calls.

use std::fmt::Display;

use bytes::Bytes;
use raftsman_codec::{Proto, pb};
use raftsman_ids::NodeId;
use raftsman_metadata::{Address, Image, Node, NodeKey};
use raftsman_rpc::internal::peer_service_client::PeerServiceClient;
use tokio::time::timeout;
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::{Peers, ServiceKind};
use crate::failure::Failure;
use crate::request::PeerRequest;
use crate::transport::{MAX_MESSAGE_BYTES, calls_channel};

pub(super) type Client = PeerServiceClient<Channel>;

impl Peers {
    /// Calls a registered node, which may be this one.
    pub async fn call<R: PeerRequest>(&self, node: NodeId, request: R) -> Result<R::Reply, Failure> {
        let locate = |image: &Image| image.node(node).map(|node: &Node| (node.key(), node.peer_address.clone()));
        let location = locate(&self.0.config.images.borrow());
        let (key, address) = location.ok_or_else(|| unanswered(node, "it has not registered"))?;
        self.call_at(key, &address, request).await
    }

    /// As [`Self::call`], but it stops waiting when the node is fenced: a frozen one neither answers nor hangs up.
    pub async fn call_while_active<R: PeerRequest>(&self, node: NodeId, request: R) -> Result<R::Reply, Failure> {
        self.call_until(node, request, "is down", |image| image.active_epoch(node).is_none()).await
    }

    /// As [`Self::call`], but it stops waiting when the node no longer leads what it is called for, by `leads`. One that
    /// has given way for a hung disk is not fenced, and may never answer.
    pub async fn call_while_leading<R: PeerRequest>(
        &self,
        node: NodeId,
        request: R,
        leads: impl Fn(&Image) -> bool,
    ) -> Result<R::Reply, Failure> {
        self.call_until(node, request, "no longer leads", |image| !leads(image)).await
    }

    async fn call_until<R: PeerRequest>(
        &self,
        node: NodeId,
        request: R,
        why: &str,
        is_pointless: impl Fn(&Image) -> bool,
    ) -> Result<R::Reply, Failure> {
        let mut images = self.0.config.images.clone();
        tokio::select! {
            reply = self.call(node, request) => reply,
            _ = images.wait_for(is_pointless) => Err(Failure::Unavailable(format!("node {node} {why}"))),
        }
    }

    /// Calls a node that the image need not have yet.
    pub async fn call_at<R: PeerRequest>(
        &self,
        key: NodeKey,
        address: &Address,
        request: R,
    ) -> Result<R::Reply, Failure> {
        let reply = timeout(R::TIMEOUT + self.travel_time(key.node), self.send(key, address, request.encode())).await;
        let reply = reply.map_err(|_| unanswered(key.node, "it took too long"))?;
        let reply = reply.map_err(|status| match status.code() {
            Code::Unimplemented => Failure::Unsupported(format!("node {} refused: {}", key.node, status.message())),
            _ => unanswered(key.node, status.message()),
        });
        Ok(R::decode_reply(reply??)?)
    }

    async fn send(
        &self,
        key: NodeKey,
        address: &Address,
        call: pb::peer_call::Service,
    ) -> Result<Result<Bytes, Failure>, Status> {
        if key.node == self.own_key().node {
            return self.dispatch(call).await;
        }
        let mut client = self.client(&self.address_of(key.node, address), ServiceKind::of(&call));
        let reply = client.call(pb::PeerCall { recipient: Some(self.recipient(key)), service: Some(call) }).await?;
        Proto::from_proto(reply.into_inner()).map_err(|error| Status::unknown(error.to_string()))
    }

    fn client(&self, address: &Address, service: ServiceKind) -> Client {
        let connect = || {
            let _on_own_runtime = self.0.config.runtime.enter();
            Client::new(calls_channel(self.connector(), address)).max_decoding_message_size(MAX_MESSAGE_BYTES)
        };
        self.0.clients.lock().entry((address.clone(), service)).or_insert_with(connect).clone()
    }
}

fn unanswered(node: NodeId, why: impl Display) -> Failure {
    Failure::Unavailable(format!("node {node} did not answer: {why}"))
}
