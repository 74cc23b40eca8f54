//! The peer port carries two protocols: gRPC for the controller, and Kafka's for the broker's followers.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use raftsman_broker::Broker;
use raftsman_security::{AppProtocol, Authorizer, ListenerSecurity, Socket};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tracing::warn;

/// Accepting fails when files run out, and others need time to close some.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// The controller takes connections as they come, once it has opened its store.
const WAITING_CONNECTIONS: usize = 64;
/// Of connections that have yet to show what they are. Past it the oldest is closed, so that strangers who say nothing
/// can neither use up the node's files nor keep the other nodes out.
const MAX_UNKNOWN: usize = 128;

/// Accepts on the current runtime, and returns the controller's connections. The rest go to `broker` once it is set.
pub(crate) fn spawn(
    listener: TcpListener,
    security: Arc<ListenerSecurity>,
    authorizer: Arc<Authorizer>,
    broker: Arc<OnceLock<Broker>>,
) -> ReceiverStream<Socket> {
    let (controller, connections) = mpsc::channel(WAITING_CONNECTIONS);
    let router = Arc::new(Router { security, authorizer, controller, broker });
    tokio::spawn(async move {
        let (mut warned, mut unknown) = (false, VecDeque::<JoinHandle<_>>::new());
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    unknown.retain(|routing| !routing.is_finished());
                    unknown.drain(..unknown.len().saturating_sub(MAX_UNKNOWN - 1)).for_each(|oldest| oldest.abort());
                    unknown.push_back(tokio::spawn(router.clone().route(stream)));
                }
                Err(error) => {
                    if !std::mem::replace(&mut warned, true) {
                        warn!("cannot accept another node's connection, and will keep trying: {error}");
                    }
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    });
    ReceiverStream::new(connections)
}

struct Router {
    security: Arc<ListenerSecurity>,
    authorizer: Arc<Authorizer>,
    controller: mpsc::Sender<Socket>,
    broker: Arc<OnceLock<Broker>>,
}

impl Router {
    /// A connection that no one takes is closed, and the other node tries again.
    async fn route(self: Arc<Self>, stream: TcpStream) -> Option<()> {
        let (mut socket, identity) = self.security.accept_peer(stream, &self.authorizer).await?;
        // A node speaks as soon as it has connected.
        let patience = self.security.login_timeout();
        match timeout(patience, socket.detect_protocol()).await.ok()?.ok()? {
            // In a task of its own, since it no longer counts as unknown.
            AppProtocol::Http => {
                drop(tokio::spawn(async move { self.controller.send_timeout(socket, patience).await }))
            }
            AppProtocol::Kafka => self.broker.get()?.serve_peer(socket, identity),
        }
        Some(())
    }
}
