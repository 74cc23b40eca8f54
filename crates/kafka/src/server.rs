//! Accepting the connections of clients.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftsman_broker::Broker;
use raftsman_host::net::{Closer, TcpListener};
use raftsman_host::time;
use raftsman_metadata::settings::Layers;
use raftsman_peer::clients::ClientsService;
use raftsman_peer::records::RecordsService;
use raftsman_security::{Authorizer, ListenerSecurity};
use slab::Slab;
use tokio::runtime::Handle;
use tokio::time::sleep;
use tracing::{debug, warn};

use crate::admin_records::AdminRecords;
use crate::clients::Clients;
use crate::connection::{self, Shared};
use crate::connection_counts::ConnectionCounts;
use crate::fetch::{Admission, SessionCache};
use crate::limits::Limits;
use crate::meters::RequestMeters;
use crate::quota::Accounts;
use crate::settings::ServerSettings;
use crate::share::ShareSessions;
use crate::unserved::UnservedLog;

/// Accepting fails when descriptors run out, and trying again at once would only spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// Refusals that come closer together than this are one event, with one warning.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
const EVICTION_INTERVAL: Duration = Duration::from_secs(60);
/// How long a connection may wait for its address's quota, as in Kafka.
const MAX_CONNECTION_DELAY: Duration = Duration::from_secs(1);

/// Serves the Kafka protocol from one broker. It accepts clients until that broker stops.
pub struct KafkaServer {
    shared: Arc<Shared>,
    runtime: Handle,
    open: Arc<OpenConnections>,
}

/// The open connections of clients.
type OpenConnections = Mutex<Slab<Closer>>;

impl KafkaServer {
    /// Starts a server that has no listener yet. It serves every connection on the current runtime.
    pub fn start(broker: Arc<Broker>, authorizer: Arc<Authorizer>) -> Self {
        let settings = Arc::new(ServerSettings::new(Layers::new(broker.cluster.controller.settings())));
        let limits = Arc::new(Limits::new(settings.max_request_memory, settings.max_reply_memory));
        let sessions = SessionCache::new(settings.max_fetch_sessions, settings.max_session_partitions);
        let share_sessions = Arc::new(ShareSessions::new(settings.max_share_sessions, settings.max_session_partitions));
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
        let accounts = Arc::new(Accounts::new(Layers::new(broker.cluster.controller.settings())));
        let clients = Arc::new(Clients::new());
        clients.clone().provide(broker.cluster.controller.peers());
        broker.spawn(clients.clone().collect_periodically());
        let records = AdminRecords { broker: broker.clone(), accounts: accounts.clone(), clients: clients.clone() };
        Arc::new(records).provide(broker.cluster.controller.peers());
        let shared = Arc::new(Shared {
            broker,
            authorizer,
            settings,
            meters,
            limits,
            connections,
            accounts,
            clients,
            sessions,
            fetches,
            share_sessions,
            unserved: UnservedLog::default(),
        });
        shared.broker.spawn(close_ended_quotas(shared.clone()));
        shared.broker.spawn(evict_idle(shared.clone()));
        Self { shared, runtime: Handle::current(), open: Arc::default() }
    }

    /// Serves the clients that connect to `listener`. They are told the other brokers' listeners of the same name.
    ///
    /// They are accepted on the current runtime. If that is not the broker's, [`Self::close_clients`] also reaches those
    /// that connect while the broker hangs.
    pub fn serve_clients(&self, security: Arc<ListenerSecurity>, listener: TcpListener) {
        let Self { shared, runtime, open } = self;
        shared.broker.spawn(accept_clients(shared.clone(), runtime.clone(), open.clone(), security, listener));
    }

    /// Closes every client's connection, even while the threads that serve them are blocked.
    pub fn close_clients(&self) {
        self.open.lock().iter().for_each(|(_, client)| client.close());
    }
}

async fn accept_clients(
    shared: Arc<Shared>,
    runtime: Handle,
    open: Arc<OpenConnections>,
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
        match listener.accept().await.map(|(socket, from)| (socket, from.ip(), admit(from))) {
            Ok((mut socket, from, Ok(place))) => {
                let (number, open) = (open.lock().insert(socket.closer()), open.clone());
                let (shared, security) = (shared.clone(), security.clone());
                runtime.spawn(async move {
                    match socket.move_to_this_runtime() {
                        Ok(()) => {
                            open.lock()[number] = socket.closer();
                            if is_within_quota(&shared, from).await {
                                connection::serve_client(shared, security, socket).await;
                            }
                        }
                        Err(error) => debug!("cannot serve a client: {error}"),
                    }
                    drop((place, open.lock().remove(number)));
                });
            }
            Ok((.., Err(limit))) => warn(limit),
            Err(error) => {
                warn(error.to_string());
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// Holds a new connection to its address's `connection_creation_rate` (KIP-612). One that is over it waits, which slows
/// a client that connects in a loop, and is to be closed if it is still over it then.
async fn is_within_quota(shared: &Shared, from: IpAddr) -> bool {
    let Some(quota) = shared.broker.cluster.peek_view().image.quotas().of_address(from) else { return true };
    let Err(delay) = shared.accounts.admit(from, &quota, time::now()) else { return true };
    shared.clients.throttled_connections.add(1);
    sleep(delay.min(MAX_CONNECTION_DELAY)).await;
    let admission = shared.accounts.admit(from, &quota, time::now());
    admission.inspect_err(|_| debug!("closing a connection from {from}, which is over its quota")).is_ok()
}

async fn close_ended_quotas(shared: Arc<Shared>) {
    let mut images = shared.broker.cluster.controller.images();
    let mut known = images.borrow_and_update().quotas().clone();
    while images.changed().await.is_ok() {
        let quotas = images.borrow_and_update().quotas().clone();
        if !quotas.is_shared_with(&known) {
            shared.accounts.close(&quotas.ended_since(&known));
            known = quotas;
        }
    }
}

async fn evict_idle(shared: Arc<Shared>) {
    loop {
        sleep(EVICTION_INTERVAL).await;
        shared.accounts.sweep(time::now());
        shared.sessions.evict_idle(time::now());
    }
}
