//! Making calls.

use std::fmt::Display;

use bytes::Bytes;
use raftsman_codec::{Proto, pb};
use raftsman_ids::NodeId;
use raftsman_metadata::{Address, Image, NodeKey};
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
        let (key, address) = self.locate(node)?;
        self.call_at(key, &address, request).await
    }

    /// As [`Self::call`], but never through a relay, so that the outcome tells of the link.
    pub async fn call_directly<R: PeerRequest>(&self, node: NodeId, request: R) -> Result<R::Reply, Failure> {
        let (key, address) = self.locate(node)?;
        self.call_through(None, key, &address, request).await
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
        self.call_through(self.relay_to(key.node), key, address, request).await
    }

    async fn call_through<R: PeerRequest>(
        &self,
        relay: Option<NodeId>,
        key: NodeKey,
        address: &Address,
        request: R,
    ) -> Result<R::Reply, Failure> {
        let travel_time = [key.node].into_iter().chain(relay).map(|node| self.travel_time(node)).sum();
        let reply =
            timeout(R::TIMEOUT.saturating_add(travel_time), self.send(relay, key, address, request.encode())).await;
        let reply = reply.map_err(|_| unanswered(key.node, "it took too long"))?;
        let reply = reply.map_err(|status| match status.code() {
            Code::Unimplemented => Failure::Unsupported(format!("node {} refused: {}", key.node, status.message())),
            _ => unanswered(key.node, status.message()),
        });
        Ok(R::decode_reply(reply??)?)
    }

    async fn send(
        &self,
        relay: Option<NodeId>,
        key: NodeKey,
        address: &Address,
        call: pb::peer_call::Service,
    ) -> Result<Result<Bytes, Failure>, Status> {
        if key.node == self.own_key().node {
            return self.dispatch(call).await;
        }
        let relay = relay.and_then(|relay| Some(self.address_of(relay, &self.registered_address(relay)?)));
        let (is_relayed, next_hop) = (relay.is_some(), relay.unwrap_or_else(|| self.address_of(key.node, address)));
        let mut client = self.client(&next_hop, ServiceKind::of(&call));
        let call = pb::PeerCall { recipient: Some(self.recipient(key)), service: Some(call), relay: is_relayed };
        Proto::from_proto(client.call(call).await?.into_inner()).map_err(|error| Status::unknown(error.to_string()))
    }

    /// Passes on another node's call, directly, so that none goes round in circles. It ends when that caller gives up.
    pub(super) async fn relay(
        &self,
        key: NodeKey,
        call: pb::peer_call::Service,
    ) -> Result<Result<Bytes, Failure>, Status> {
        let address = self.registered_address(key.node).ok_or_else(|| Status::unavailable("it has not registered"))?;
        self.send(None, key, &address, call).await
    }

    fn locate(&self, node: NodeId) -> Result<(NodeKey, Address), Failure> {
        let location = self.0.config.images.borrow().node(node).map(|node| (node.key(), node.peer_address.clone()));
        location.ok_or_else(|| unanswered(node, "it has not registered"))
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
