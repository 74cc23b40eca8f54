//! The peer port carries two protocols: gRPC for the controller, and Kafka's for the broker's followers.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use raftsman_broker::Broker;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tracing::warn;

/// HTTP/2 opens with `PRI `. A Kafka frame that began with this byte would be over a gigabyte long.
const HTTP2_FIRST_BYTE: u8 = b'P';
/// A node speaks as soon as it has connected.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(10);
/// Accepting fails when files run out, and others need time to close some.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// The controller takes connections as they come, once it has opened its store.
const WAITING_CONNECTIONS: usize = 64;

/// Accepts on the current runtime, and returns the controller's connections. The rest go to `broker` once it is set.
pub(super) fn spawn(listener: TcpListener, broker: Arc<OnceLock<Broker>>) -> ReceiverStream<TcpStream> {
    let (controller, connections) = mpsc::channel(WAITING_CONNECTIONS);
    tokio::spawn(async move {
        let mut warned = false;
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    tokio::spawn(timeout(FIRST_BYTE_TIMEOUT, route(stream, controller.clone(), broker.clone())));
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

/// A connection that no one takes is closed, and the other node tries again.
async fn route(
    stream: TcpStream,
    controller: mpsc::Sender<TcpStream>,
    broker: Arc<OnceLock<Broker>>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut first = [0];
    if stream.peek(&mut first).await? == 0 {
        return Ok(());
    }
    if first == [HTTP2_FIRST_BYTE] {
        let _ = controller.send(stream).await;
    } else if let Some(broker) = broker.get() {
        broker.serve_peer(stream.into_std()?);
    }
    Ok(())
}
