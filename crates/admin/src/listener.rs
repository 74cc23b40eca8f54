use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::extract::connect_info::Connected;
use axum::serve::{IncomingStream, Listener};
use raftsman_security::{ListenerSecurity, Socket};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, Sleep, sleep};

use crate::guard::Visitor;

/// Far more than tools and probes hold open, and well within the descriptors that a node keeps for itself.
const MAX_CONNECTIONS: usize = 256;
/// Longer than any call takes, and than Prometheus waits between scrapes by default.
pub(crate) const MAX_SILENCE: Duration = Duration::from_secs(90);

/// Closes at once the connections that pass the limit, and in time those that hold a place for nothing.
pub(crate) struct Limited {
    listener: TcpListener,
    security: Arc<ListenerSecurity>,
    /// Each in a task of its own, so that a slow one holds up no other.
    handshakes: JoinSet<Option<(Admitted, SocketAddr)>>,
    room: Arc<Semaphore>,
    max_silence: Duration,
}

pub(crate) struct Admitted {
    stream: Socket,
    visitor: Visitor,
    max_silence: Duration,
    /// Only a write to one who is let in puts it off. A client that is idle, dribbles a request, does not read or never
    /// logs in runs into it.
    deadline: Pin<Box<Sleep>>,
    was_let_in: bool,
    _place: OwnedSemaphorePermit,
}

impl Limited {
    pub(crate) fn new(listener: TcpListener, security: Arc<ListenerSecurity>, max_silence: Duration) -> Self {
        let (handshakes, room) = (JoinSet::new(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        Self { listener, security, handshakes, room, max_silence }
    }

    fn shake_hands(&mut self, stream: TcpStream, address: SocketAddr) {
        let Ok(place) = self.room.clone().try_acquire_owned() else { return };
        let (security, max_silence) = (self.security.clone(), self.max_silence);
        self.handshakes.spawn(async move {
            let (stream, identity) = security.accept(stream).await?;
            let (login_timeout, visitor) = (security.login_timeout(), Visitor::new(security, identity));
            let was_let_in = visitor.is_let_in();
            let deadline = Box::pin(sleep(if was_let_in { max_silence } else { login_timeout }));
            Some((Admitted { stream, visitor, max_silence, deadline, was_let_in, _place: place }, address))
        });
    }
}

impl Connected<IncomingStream<'_, Limited>> for Visitor {
    fn connect_info(incoming: IncomingStream<'_, Limited>) -> Self {
        incoming.io().visitor.clone()
    }
}

impl Listener for Limited {
    type Io = Admitted;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Admitted, SocketAddr) {
        loop {
            tokio::select! {
                (stream, address) = Listener::accept(&mut self.listener) => self.shake_hands(stream, address),
                Some(outcome) = self.handshakes.join_next() => {
                    if let Ok(Some(admitted)) = outcome {
                        return admitted;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

impl Admitted {
    fn put_off_deadline(&mut self) {
        if self.visitor.is_let_in() {
            self.deadline.as_mut().reset(Instant::now() + self.max_silence);
        }
    }

    fn unless_overdue<T>(&mut self, poll: Poll<io::Result<T>>, context: &mut Context<'_>) -> Poll<io::Result<T>> {
        if poll.is_ready() {
            return poll;
        }
        // A client's first call may take longer than it had to log in.
        if !self.was_let_in && self.visitor.is_let_in() {
            self.was_let_in = true;
            self.put_off_deadline();
        }
        self.deadline.as_mut().poll(context).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncRead for Admitted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(context, buffer);
        self.unless_overdue(read, context)
    }
}

impl AsyncWrite for Admitted {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        if written.is_ready() {
            self.put_off_deadline();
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
    use raftsman_metadata::settings::{Configs, Layers};
    use raftsman_security::SecurityProtocol;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// The server's end, and the client's.
    async fn connection(max_silence: Duration) -> (Admitted, TcpStream) {
        let security =
            ListenerSecurity::for_admins("ADMIN", SecurityProtocol::Plaintext, Layers::new(&Configs::new()), &[])
                .unwrap();
        let mut listener = Limited::new(TcpListener::bind("127.0.0.1:0").await.unwrap(), security.into(), max_silence);
        let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (listener.accept().await.0, client)
    }

    #[tokio::test]
    async fn a_client_that_does_not_ask_or_does_not_read_loses_its_place() {
        let (mut served, _client) = connection(Duration::from_millis(10)).await;
        assert_eq!(served.read_u8().await.unwrap_err().kind(), io::ErrorKind::TimedOut);
        let flood = tokio::io::copy(&mut tokio::io::repeat(0), &mut served).await;
        assert_eq!(flood.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }

    #[tokio::test]
    async fn an_answer_puts_the_deadline_off_and_part_of_a_request_does_not() {
        let (mut served, mut client) = connection(MAX_SILENCE).await;
        let first = served.deadline.deadline();
        client.write_u8(0).await.unwrap();
        served.read_u8().await.unwrap();
        assert_eq!(served.deadline.deadline(), first);
        served.write_u8(0).await.unwrap();
        assert!(served.deadline.deadline() > first);
    }
}
