//! Accepts the admin port's connections, and limits their number and their idle time.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::extract::connect_info::Connected;
use axum::serve::{IncomingStream, Listener};
use raftsman_host::net::{TcpListener, TcpStream};
use raftsman_host::time;
use raftsman_security::{ListenerSecurity, Socket};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Sleep, sleep};

use crate::guard::AdminConnection;

/// The most open connections: far more than tools and probes hold, and well within the descriptors that a node keeps
/// for itself.
const MAX_CONNECTIONS: usize = 256;
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);
/// How long a connection may go without a response. It is longer than Prometheus's default scrape interval, and than
/// any call takes that does not keep its connection open.
pub(crate) const MAX_IDLE: Duration = Duration::from_secs(90);

/// A listener that closes connections over the limit at once, and idle ones in time.
pub(crate) struct LimitedListener {
    listener: TcpListener,
    security: Arc<ListenerSecurity>,
    /// The TLS handshakes under way. Each has its own task, so that a slow one holds up no other.
    handshakes: JoinSet<Option<(LimitedStream, SocketAddr)>>,
    permits: Arc<Semaphore>,
    max_idle: Duration,
}

/// An accepted connection, which fails its reads and writes once its deadline has passed.
pub(crate) struct LimitedStream {
    stream: Socket,
    connection: AdminConnection,
    max_idle: Duration,
    /// When the connection is closed. Only a write to an authenticated client extends it, so it catches a client that
    /// is idle, dribbles a request, does not read or never logs in.
    deadline: Pin<Box<Sleep>>,
    was_authenticated: bool,
    _permit: OwnedSemaphorePermit,
}

impl LimitedListener {
    pub(crate) fn new(listener: TcpListener, security: Arc<ListenerSecurity>, max_idle: Duration) -> Self {
        let (handshakes, permits) = (JoinSet::new(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        Self { listener, security, handshakes, permits, max_idle }
    }

    fn start_handshake(&mut self, stream: TcpStream, address: SocketAddr) {
        let Ok(permit) = self.permits.clone().try_acquire_owned() else { return };
        let (security, max_idle) = (self.security.clone(), self.max_idle);
        self.handshakes.spawn(async move {
            let (stream, identity) = security.accept(stream).await?;
            let (login_timeout, connection) = (security.login_timeout(), AdminConnection::new(security, identity));
            let was_authenticated = connection.is_authenticated();
            let deadline = Box::pin(sleep(if was_authenticated { max_idle } else { login_timeout }));
            Some((
                LimitedStream { stream, connection, max_idle, deadline, was_authenticated, _permit: permit },
                address,
            ))
        });
    }
}

impl Connected<IncomingStream<'_, LimitedListener>> for AdminConnection {
    fn connect_info(incoming: IncomingStream<'_, LimitedListener>) -> Self {
        incoming.io().connection.clone()
    }
}

impl Listener for LimitedListener {
    type Io = LimitedStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (LimitedStream, SocketAddr) {
        loop {
            tokio::select! {
                (stream, address) = next_connection(&self.listener) => self.start_handshake(stream, address),
                Some(outcome) = self.handshakes.join_next() => {
                    if let Ok(Some(stream)) = outcome {
                        return stream;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

/// Waits for a connection. Unless a failure is one client's own, it pauses, since the node may be out of descriptors.
async fn next_connection(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await.map_err(|error| error.kind()) {
            Ok(accepted) => return accepted,
            Err(ErrorKind::ConnectionRefused | ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) => {}
            Err(_) => sleep(ACCEPT_PAUSE).await,
        }
    }
}

impl LimitedStream {
    fn extend_deadline(&mut self) {
        if self.connection.is_authenticated() {
            self.deadline.as_mut().reset((time::now() + self.max_idle).into());
        }
    }

    fn unless_overdue<T>(&mut self, poll: Poll<io::Result<T>>, context: &mut Context<'_>) -> Poll<io::Result<T>> {
        if poll.is_ready() {
            return poll;
        }
        // A client's first call may take longer than it had to log in.
        if !self.was_authenticated && self.connection.is_authenticated() {
            self.was_authenticated = true;
            self.extend_deadline();
        }
        while self.deadline.as_mut().poll(context).is_ready() {
            if !self.connection.long_calls.any_lately() {
                return Poll::Ready(Err(ErrorKind::TimedOut.into()));
            }
            self.extend_deadline();
        }
        Poll::Pending
    }
}

impl AsyncRead for LimitedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(context, buffer);
        self.unless_overdue(read, context)
    }
}

impl AsyncWrite for LimitedStream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        if written.is_ready() {
            self.extend_deadline();
        }
        self.unless_overdue(written, context)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.stream).poll_flush(context);
        self.unless_overdue(flushed, context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let shut = Pin::new(&mut self.stream).poll_shutdown(context);
        self.unless_overdue(shut, context)
    }
}

#[cfg(test)]
mod tests {
    use raftsman_host::net::BoundPort;
    use raftsman_metadata::settings::{Configs, Layers};
    use raftsman_security::SecurityProtocol;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;

    use super::*;

    /// Opens a connection, and returns the server's end and the client's.
    async fn connection(max_idle: Duration) -> (LimitedStream, TcpStream) {
        let security =
            ListenerSecurity::for_admins("ADMIN", SecurityProtocol::Plaintext, Layers::new(&Configs::new()), &[])
                .unwrap();
        let mut listener = LimitedListener::new(
            BoundPort::bind("127.0.0.1", 0).await.unwrap().listen(1).unwrap(),
            security.into(),
            max_idle,
        );
        let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (listener.accept().await.0, client)
    }

    #[tokio::test]
    async fn a_client_that_does_not_ask_or_does_not_read_loses_its_place() {
        let (mut served, _client) = connection(Duration::from_millis(10)).await;
        assert_eq!(served.read_u8().await.unwrap_err().kind(), ErrorKind::TimedOut);
        let flood = tokio::io::copy(&mut tokio::io::repeat(0), &mut served).await;
        assert_eq!(flood.unwrap_err().kind(), ErrorKind::TimedOut);
    }

    #[tokio::test]
    async fn a_long_call_keeps_its_connection_until_it_ends() {
        let (mut served, _client) = connection(Duration::from_millis(10)).await;
        let call = served.connection.long_calls.begin();
        assert!(tokio::time::timeout(Duration::from_millis(100), served.read_u8()).await.is_err());
        drop(call);
        assert_eq!(served.read_u8().await.unwrap_err().kind(), ErrorKind::TimedOut);
    }

    #[tokio::test]
    async fn an_answer_puts_the_deadline_off_and_part_of_a_request_does_not() {
        let (mut served, mut client) = connection(MAX_IDLE).await;
        let first = served.deadline.deadline();
        client.write_u8(0).await.unwrap();
        served.read_u8().await.unwrap();
        assert_eq!(served.deadline.deadline(), first);
        served.write_u8(0).await.unwrap();
        assert!(served.deadline.deadline() > first);
    }
}
