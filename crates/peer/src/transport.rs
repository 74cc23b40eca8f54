//! gRPC on the peer listener. Raft's connections are tuned the same way as the calls'.

use std::io;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use raftsman_host::time;
use raftsman_metadata::Address;
use raftsman_security::{AppProtocol, Connector};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tonic::transport::{Channel, Endpoint, Server};

/// A snapshot of the largest cluster fits several times.
pub const MAX_MESSAGE_BYTES: usize = 128 << 20;
/// A connection for calls begins with this byte, by which the listener tells it from Raft's and from Kafka's.
pub const CALLS_PREFIX: u8 = b'C';

/// The time to connect includes the name lookup, which for a container that is down can hang for much longer.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// An attempt to connect that ends later than this was left unpolled.
const STALE_AFTER: Duration = Duration::from_millis(1100);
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
            let mut socket = connect_afresh(|| connector.connect(&address, AppProtocol::Http)).await?;
            socket.write_all(prefix).await?;
            io::Result::Ok(TokioIo::new(socket))
        }
    }))
}

/// Connects, and begins again if the attempt has gone stale. A channel stops polling an attempt when its caller gives up,
/// and would hand the outcome to the next caller, who may come when the node has long been back.
async fn connect_afresh<T, F: Future<Output = io::Result<T>>>(connect: impl Fn() -> F) -> io::Result<T> {
    loop {
        let began = time::now();
        let outcome = timeout(CONNECT_TIMEOUT, connect()).await;
        if time::since(began) < STALE_AFTER {
            return outcome?;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::pin::pin;

    use super::*;

    #[tokio::test]
    async fn an_attempt_that_its_caller_gave_up_on_does_not_fail_the_next_caller() {
        let is_up = Cell::new(false);
        let mut attempt =
            pin!(connect_afresh(async || if is_up.get() { Ok(()) } else { std::future::pending().await }));
        timeout(Duration::ZERO, &mut attempt).await.unwrap_err();
        tokio::time::sleep(STALE_AFTER).await;
        is_up.set(true);
        attempt.await.unwrap();
    }
}
