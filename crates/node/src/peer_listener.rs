//! The peer port. It carries Raft, the calls between nodes, and replication, each on connections of its own.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use raftsman_broker::Broker;
use raftsman_host::net::{TcpListener, TcpStream};
use raftsman_peer::transport::{CALLS_PREFIX, REPLICATION_PREFIX};
use raftsman_security::{Authorizer, ListenerSecurity, Socket};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tracing::warn;

/// The pause after accepting fails. That happens when files run out, and others need time to close some.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// How many connections may wait for the controller, which takes them as they come once it has opened its store.
const WAITING_CONNECTIONS: usize = 64;
/// How many connections may have yet to show what they are. Past it the oldest is closed, so that strangers who say
/// nothing can neither use up the node's files nor keep the other nodes out.
const MAX_UNKNOWN: usize = 128;

/// The connections that have shown that they carry gRPC.
pub(crate) struct Connections {
    pub(crate) raft: ReceiverStream<Socket>,
    pub(crate) calls: ReceiverStream<Socket>,
}

/// Accepts on the current runtime. Followers' connections go to `broker`, once it is set.
pub(crate) fn spawn(
    listener: TcpListener,
    security: Arc<ListenerSecurity>,
    authorizer: Arc<Authorizer>,
    broker: Arc<OnceLock<Arc<Broker>>>,
) -> Connections {
    let (raft, raft_connections) = mpsc::channel(WAITING_CONNECTIONS);
    let (calls, call_connections) = mpsc::channel(WAITING_CONNECTIONS);
    let router = Arc::new(Router { security, authorizer, raft, calls, broker });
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
    Connections { raft: raft_connections.into(), calls: call_connections.into() }
}

struct Router {
    security: Arc<ListenerSecurity>,
    authorizer: Arc<Authorizer>,
    raft: mpsc::Sender<Socket>,
    calls: mpsc::Sender<Socket>,
    broker: Arc<OnceLock<Arc<Broker>>>,
}

impl Router {
    /// A connection that no one takes is closed, and the other node tries again.
    async fn route(self: Arc<Self>, stream: TcpStream) -> Option<()> {
        let (mut socket, _) = self.security.accept_peer(stream, &self.authorizer).await?;
        // A node speaks as soon as it has connected.
        let wait = self.security.login_timeout();
        let server = match timeout(wait, socket.peek()).await.ok()?.ok()?? {
            CALLS_PREFIX => self.calls.clone(),
            REPLICATION_PREFIX => return self.broker.get().map(|broker| broker.serve_follower(socket)),
            _ => self.raft.clone(),
        };
        // In a task of its own, since the connection no longer counts as unknown.
        tokio::spawn(async move { server.send_timeout(socket, wait).await });
        Some(())
    }
}
