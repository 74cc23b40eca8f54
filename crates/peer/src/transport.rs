//! gRPC on the peer listener. Raft's connections are tuned the same way as the calls'.

use std::io;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use raftsman_host::net::TcpStream;
use raftsman_host::time;
use raftsman_metadata::Address;
use raftsman_security::{AppProtocol, Connector, Socket};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::{Channel, Endpoint, Server};

/// A snapshot of the largest cluster fits several times.
pub const MAX_MESSAGE_BYTES: usize = 128 << 20;
/// A connection for calls begins with this byte, by which the listener tells it from the others.
pub const CALLS_PREFIX: u8 = b'C';
/// A follower's replication stream begins with this byte.
pub const REPLICATION_PREFIX: u8 = b'R';

/// The time to connect includes the name lookup, which for a container that is down can hang for much longer.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A node that has taken the connection is there, so TLS gets the time that any link needs.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A failure to connect that is older than this is not the caller's own.
const FAILURE_STALE_AFTER: Duration = Duration::from_millis(100);
/// A connection that has lain unused for this long may have been closed by the other end.
const CONNECTION_STALE_AFTER: Duration = Duration::from_secs(5);
/// A cut network closes no socket, so a connection that answers no ping is given up and made afresh.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
/// Calls that their sender gave up on pile up while a node is stalled. Past h2's own limit of 20 it would close the
/// connection, with the calls and the heartbeats that are still wanted.
const MAX_ABANDONED_CALLS: usize = 4096;

pub fn server() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .http2_max_pending_accept_reset_streams(Some(MAX_ABANDONED_CALLS))
}

/// Connects to another node's peer listener, within a bounded time.
pub async fn connect(connector: &Connector, address: &Address, app_protocol: AppProtocol) -> io::Result<Socket> {
    let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(&address.host, address.port)).await??;
    timeout(HANDSHAKE_TIMEOUT, connector.secure(stream, &address.host, app_protocol)).await?
}

/// A channel that connects when it is first used. Its connections run on the current runtime.
pub fn raft_channel(connector: &Connector, address: &Address) -> Channel {
    channel(connector, address, &[])
}

pub(crate) fn calls_channel(connector: &Connector, address: &Address) -> Channel {
    channel(connector, address, &[CALLS_PREFIX])
}

fn channel(connector: &Connector, address: &Address, prefix: &'static [u8]) -> Channel {
    let endpoint = Endpoint::from_shared(format!("http://{address}"))
        .expect("an address is an authority")
        .keep_alive_while_idle(true)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT);
    let (connector, address) = (connector.clone(), address.clone());
    endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
        let (connector, address) = (connector.clone(), address.clone());
        async move {
            let attempt = || {
                let (connector, address) = (connector.clone(), address.clone());
                async move { connect(&connector, &address, AppProtocol::Http).await }
            };
            let mut socket = connect_afresh(attempt).await?;
            socket.write_all(prefix).await?;
            io::Result::Ok(TokioIo::new(socket))
        }
    }))
}

/// Connects in a task of its own, and begins again if the outcome has gone stale. A channel stops polling an attempt when
/// its caller gives up, and hands the outcome to the next caller. That one should get a connection that took longer than
/// a call may, but no failure from when the node was down.
async fn connect_afresh<T: Send + 'static, F>(connect: impl Fn() -> F) -> io::Result<T>
where
    F: Future<Output = io::Result<T>> + Send + 'static,
{
    loop {
        let attempt = connect();
        let (outcome, ended) = AbortOnDropHandle::new(tokio::spawn(async { (attempt.await, time::now()) })).await?;
        if time::since(ended) < if outcome.is_ok() { CONNECTION_STALE_AFTER } else { FAILURE_STALE_AFTER } {
            return outcome;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::ready;
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    /// Gives up on a first attempt, which then has this outcome. Returns the attempt that the next caller gets.
    async fn after_an_abandoned_attempt(first: fn() -> io::Result<u32>) -> u32 {
        let attempts = Cell::new(0);
        let mut connecting = pin!(connect_afresh(|| ready(if attempts.replace(1) == 0 { first() } else { Ok(2) })));
        assert!((&mut connecting).now_or_never().is_none());
        tokio::task::yield_now().await;
        tokio::time::sleep(2 * FAILURE_STALE_AFTER).await;
        connecting.await.unwrap()
    }

    #[tokio::test]
    async fn an_attempt_that_its_caller_gave_up_on_serves_the_next_caller_and_does_not_fail_it() {
        assert_eq!(after_an_abandoned_attempt(|| Ok(1)).await, 1);
        assert_eq!(after_an_abandoned_attempt(|| Err(io::ErrorKind::TimedOut.into())).await, 2);
    }
}
