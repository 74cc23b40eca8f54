//! Accepting the connections of clients.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftsman_broker::Broker;
use raftsman_host::net::{Closer, TcpListener};
use raftsman_host::time;
use raftsman_metadata::settings::Layers;
use raftsman_security::{Authorizer, ListenerSecurity};
use slab::Slab;
use tokio::runtime::Handle;
use tokio::time::sleep;
use tracing::{debug, warn};

use crate::connection::{self, Shared};
use crate::connection_counts::ConnectionCounts;
use crate::fetch::{Admission, SessionCache};
use crate::limits::Limits;
use crate::meters::RequestMeters;
use crate::settings::ServerSettings;
use crate::unserved::UnservedLog;

/// Accepting fails when descriptors run out, and trying again at once would only spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// Refusals that come closer together than this are one event, with one warning.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
const SESSION_EVICTION_INTERVAL: Duration = Duration::from_secs(60);

/// Serves the Kafka protocol from one broker. It accepts clients until that broker stops.
pub struct KafkaServer {
    shared: Arc<Shared>,
    runtime: Handle,
    clients: Arc<Clients>,
}

/// The open connections of clients.
type Clients = Mutex<Slab<Closer>>;

impl KafkaServer {
    /// Starts a server that has no listener yet. It serves every connection on the current runtime.
    pub fn start(broker: Arc<Broker>, authorizer: Arc<Authorizer>) -> Self {
        let settings = Arc::new(ServerSettings::new(Layers::new(broker.cluster.controller.settings())));
        let limits = Arc::new(Limits::new(settings.max_request_memory, settings.max_reply_memory));
        let sessions = SessionCache::new(settings.max_fetch_sessions, settings.max_session_partitions);
        let (meters, fetches) = (Arc::new(RequestMeters::default()), Admission::new(settings.max_fetching_partitions));
        let connections = Arc::<ConnectionCounts>::default();
        broker.measure_requests_with({
            let (meters, connections) = (meters.clone(), connections.clone());
            move |measurements| {
                measurements.latencies.splice(..0, meters.latencies());
                measurements.errors.splice(..0, meters.errors());
                measurements.connections = connections.total();
                measurements.bad_connections = meters.bad_connections.get();
            }
        });
        let shared = Arc::new(Shared {
            broker,
            authorizer,
            settings,
            meters,
            limits,
            connections,
            sessions,
            fetches,
            unserved: UnservedLog::default(),
        });
        shared.broker.spawn(evict_idle_sessions(shared.clone()));
        Self { shared, runtime: Handle::current(), clients: Arc::default() }
    }

    /// Serves the clients that connect to `listener`. They are told the other brokers' listeners of the same name.
    ///
    /// They are accepted on the current runtime. If that is not the broker's, [`Self::close_clients`] also reaches those
    /// that connect while the broker hangs.
    pub fn serve_clients(&self, security: Arc<ListenerSecurity>, listener: TcpListener) {
        let Self { shared, runtime, clients } = self;
        shared.broker.spawn(accept_clients(shared.clone(), runtime.clone(), clients.clone(), security, listener));
    }

    /// Closes every client's connection, even while the threads that serve them are blocked.
    pub fn close_clients(&self) {
        self.clients.lock().iter().for_each(|(_, client)| client.close());
    }
}

async fn accept_clients(
    shared: Arc<Shared>,
    runtime: Handle,
    clients: Arc<Clients>,
    security: Arc<ListenerSecurity>,
    listener: TcpListener,
) {
    let mut warned_at: Option<Instant> = None;
    let mut warn = |problem: String| {
        if warned_at.is_none_or(|at| time::since(at) >= WARNING_INTERVAL) {
            warn!("refusing connections on listener {}: {problem}", security.name());
        }
        warned_at = Some(time::now());
    };
    loop {
        let admit = |from: SocketAddr| {
            let cluster = &shared.broker.cluster;
            shared.connections.admit(from.ip(), cluster.layers(&cluster.peek_view().image))
        };
        match listener.accept().await.map(|(socket, from)| (socket, admit(from))) {
            Ok((mut socket, Ok(place))) => {
                let (number, clients) = (clients.lock().insert(socket.closer()), clients.clone());
                let (shared, security) = (shared.clone(), security.clone());
                runtime.spawn(async move {
                    match socket.move_to_this_runtime() {
                        Ok(()) => {
                            clients.lock()[number] = socket.closer();
                            connection::serve_client(shared, security, socket).await;
                        }
                        Err(error) => debug!("cannot serve a client: {error}"),
                    }
                    drop((place, clients.lock().remove(number)));
                });
            }
            Ok((_, Err(limit))) => warn(limit),
            Err(error) => {
                warn(error.to_string());
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn evict_idle_sessions(shared: Arc<Shared>) {
    loop {
        sleep(SESSION_EVICTION_INTERVAL).await;
        shared.sessions.evict_idle(time::now());
    }
}
