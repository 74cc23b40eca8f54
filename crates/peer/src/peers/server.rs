//! Answering calls, each on the runtime of the service that it is for.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt};
use raftsman_codec::{MalformedProto, Proto, pb};
use raftsman_rpc::internal::peer_service_server::{PeerService, PeerServiceServer};
use raftsman_security::Socket;
use tokio::io::AsyncReadExt;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status};

use super::{Peers, ServiceKind};
use crate::failure::Failure;
use crate::transport::{self, MAX_MESSAGE_BYTES};

/// A call that has reached its handler, and gives the encoded reply.
type Handling = BoxFuture<'static, Result<Bytes, Failure>>;

#[derive(Clone)]
pub(super) struct Provider {
    runtime: Handle,
    dispatch: Arc<dyn Fn(pb::peer_call::Service) -> Result<Handling, MalformedProto> + Send + Sync>,
}

impl Peers {
    /// Answers the calls on `connections`, each of which has its [`transport::CALLS_PREFIX`] waiting to be read.
    /// Serving goes on if the future is dropped, since a node that is stopping must still answer.
    pub async fn serve(&self, connections: impl Stream<Item = Socket> + Send + 'static) -> io::Result<()> {
        let connections = connections.filter_map(async |mut socket: Socket| {
            socket.read_u8().await.ok()?;
            socket.move_to_this_runtime().ok().map(|()| io::Result::Ok(socket))
        });
        let service = PeerServiceServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let serving = async move { transport::server().serve_with_incoming(service, connections).await };
        self.0.config.runtime.spawn(serving).await?.map_err(io::Error::other)
    }

    #[doc(hidden)]
    pub fn register(
        &self,
        service: ServiceKind,
        dispatch: impl Fn(pb::peer_call::Service) -> Result<Handling, MalformedProto> + Send + Sync + 'static,
    ) {
        self.0.services.write().insert(service, Provider { runtime: Handle::current(), dispatch: Arc::new(dispatch) });
    }

    /// The outer error is for a call that no handler has answered.
    pub(super) async fn dispatch(&self, call: pb::peer_call::Service) -> Result<Result<Bytes, Failure>, Status> {
        let provider = self.0.services.read().get(&ServiceKind::of(&call)).cloned();
        let provider = provider.ok_or_else(|| Status::unavailable("it is starting, or is not a broker"))?;
        let handling = (provider.dispatch)(call).map_err(unreadable)?;
        let handled = AbortOnDropHandle::new(provider.runtime.spawn(handling)).await;
        handled.map_err(|_| Status::unavailable("it is stopping"))
    }
}

#[tonic::async_trait]
impl PeerService for Peers {
    async fn call(&self, request: Request<pb::PeerCall>) -> Result<Response<pb::PeerReply>, Status> {
        let pb::PeerCall { recipient, service, relay } = request.into_inner();
        let recipient = recipient.unwrap_or_default();
        self.check_cluster(&recipient)?;
        let call = service.ok_or_else(|| unreadable(MalformedProto::unknown("service")))?;
        let reply = if relay {
            self.relay(Proto::from_proto(recipient.key).map_err(unreadable)?, call).await?
        } else {
            self.check_recipient(recipient)?;
            self.dispatch(call).await?
        };
        Ok(Response::new(reply.to_proto()))
    }
}

fn unreadable(error: MalformedProto) -> Status {
    Status::unimplemented(format!("it cannot read the request: {error}"))
}
