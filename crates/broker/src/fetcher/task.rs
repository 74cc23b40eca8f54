//! The task that fetches from one leader.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::ReplicaState;
use kafka_protocol::messages::{ApiVersionsRequest, FetchRequest, FetchResponse};
use kafka_protocol::protocol::StrBytes;
use raftsman_host::time;
use raftsman_host::timer::Timer;
use raftsman_ids::NodeId;
use raftsman_metadata::Address;
use raftsman_metadata::settings::{
    Layers, REPLICA_FETCH_MAX_BYTES, REPLICA_FETCH_RESPONSE_MAX_BYTES, REPLICA_FETCH_WAIT_MAX_MS,
};
use raftsman_peer::broker::RequestScrub;
use raftsman_peer::transport;
use raftsman_security::AppProtocol;
use raftsman_wire::{Connection, next_session_epoch};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, sleep_until};
use tracing::warn;

use super::followed::Followed;
use crate::cluster::Cluster;
use crate::replica::{Replica, Services};
use crate::settings::int;

const FETCH_VERSION: i16 = 17;
/// How long a response may take, on top of the wait that the fetch asks for. A cut network closes no socket, so only
/// this ends the connection.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
const RECONNECT_PAUSE: Duration = Duration::from_millis(50);
/// The failures in a row that are worth a warning. A dead leader is fenced well before, which ends the task.
const FAILURES_BEFORE_WARNING: u32 = 100;
/// The high watermark comes with the next reply. So that it comes soon when writes pause, the wait is short after
/// records, and grows while there are none.
const WAIT_AFTER_RECORDS: Duration = Duration::from_millis(20);

type Inbox = UnboundedReceiver<Vec<Arc<Replica>>>;

struct Fetcher {
    cluster: Arc<Cluster>,
    services: Arc<Services>,
    leader: NodeId,
    inbox: Inbox,
    /// Replicas that changed while a fetch was out. Its response is still for the replicas as they were.
    changed: Vec<Arc<Replica>>,
    followed: Followed,
    failures: u32,
}

pub(super) async fn run(
    cluster: Arc<Cluster>,
    services: Arc<Services>,
    leader: NodeId,
    address: Address,
    inbox: Inbox,
) {
    let followed = Followed::new(leader, int(Layers::new(cluster.controller.settings()), REPLICA_FETCH_MAX_BYTES));
    let mut fetcher = Fetcher { cluster, services, leader, inbox, changed: Vec::new(), followed, failures: 0 };
    loop {
        if fetcher.followed.is_empty() {
            let Some(changed) = fetcher.inbox.recv().await else { return };
            fetcher.followed.handle_changed(changed);
        }
        if let Err(error) = fetcher.run_session(&address).await {
            fetcher.failures += 1;
            if fetcher.failures == FAILURES_BEFORE_WARNING {
                warn!("cannot fetch from node {leader} at {address}, and will keep trying: {error}");
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }
}

impl Fetcher {
    /// Runs one connection and its session, until it fails or nothing follows this leader any more.
    async fn run_session(&mut self, address: &Address) -> io::Result<()> {
        let connecting = transport::connect(self.cluster.controller.connector(), address, AppProtocol::Kafka);
        let mut connection = Connection::new(connecting.await?);
        let settings = Layers::new(self.cluster.controller.settings());
        let mut request = FetchRequest::default()
            .with_cluster_id(Some(StrBytes::from_string(self.cluster.cluster_id.clone())))
            .with_replica_state(
                ReplicaState::default()
                    .with_replica_id(self.cluster.id.0.into())
                    .with_replica_epoch(self.cluster.epoch.0),
            )
            .with_min_bytes(1)
            .with_max_bytes(int(settings, REPLICA_FETCH_RESPONSE_MAX_BYTES))
            .with_session_epoch(0);
        let (longest_wait, mut wait) = (settings.millis(REPLICA_FETCH_WAIT_MAX_MS), WAIT_AFTER_RECORDS);
        let mut timer = Timer::default();
        self.followed.handle_new_session();
        loop {
            self.changed.extend(std::iter::from_fn(|| self.inbox.try_recv().ok()).flatten());
            self.followed.handle_changed(std::mem::take(&mut self.changed));
            request.topics.clear();
            request.forgotten_topics_data.clear();
            let now = time::now();
            self.followed.fill(&mut request, now);
            if self.followed.is_empty() {
                return Ok(());
            }
            request.max_wait_ms = wait.min(longest_wait).as_millis() as i32;
            let reply = tokio::select! {
                biased;
                reply = self.fetch(&mut connection, &request) => reply?,
                () = timer.sleep_until(now + longest_wait + REPLY_TIMEOUT) => return Err(io::ErrorKind::TimedOut.into()),
            };
            if let Some(error) = ResponseError::try_from_code(reply.error_code) {
                return Err(io::Error::other(error));
            }
            self.failures = 0;
            request.session_id = reply.session_id;
            request.session_epoch = next_session_epoch(request.session_epoch);

            let had_records = self.followed.handle_reply(reply).await;
            wait = if had_records { WAIT_AFTER_RECORDS } else { longest_wait.min(wait * 4) };
            for partition in self.followed.stuck.drain(..).filter(|_| !self.services.space.is_full()) {
                let (controller, leader) = (self.cluster.controller.clone(), self.leader);
                tokio::spawn(async move { controller.peers().call(leader, RequestScrub(partition)).await });
            }
        }
    }

    async fn fetch(&mut self, connection: &mut Connection, request: &FetchRequest) -> io::Result<FetchResponse> {
        let sent = connection.send(FETCH_VERSION, request).await?;
        let unpause = self.followed.next_deadline();
        tokio::select! {
            biased;
            reply = connection.receive(&sent) => return reply,
            Some(changed) = self.inbox.recv() => self.changed.extend(changed),
            true = self.followed.await_disk() => {}
            () = async { sleep_until(unpause.unwrap_or_else(time::now).into()).await }, if unpause.is_some() => {}
        }
        // The leader ends a follower's wait when another request is behind it, and this is the cheapest.
        let nudge = connection.send(0, &ApiVersionsRequest::default()).await?;
        let reply = connection.receive(&sent).await?;
        connection.receive(&nudge).await.map(|_| reply)
    }
}
