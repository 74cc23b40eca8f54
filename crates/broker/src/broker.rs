use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use raftsman_controller::Controller;
use raftsman_ids::BrokerEpoch;
use raftsman_metadata::OFFSETS_TOPIC;
use raftsman_peer::broker::BrokerService;
use raftsman_security::{Authorizer, Identity, ListenerSecurity, Socket};
use tokio::net::TcpListener;
use tracing::{debug, warn};

use crate::connection;
use crate::node::Node;
use crate::reconcile::Reconciler;
use crate::storage::Storage;
use crate::{blocking, directories, upkeep};

/// Accepting fails when descriptors run out, and trying again at once would only spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// Refusals that come closer together than this are one event, with one warning.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Broker(Arc<Node>);

impl Broker {
    /// Takes up the replicas that the image assigns. `epoch` is from the registration that `controller` has applied.
    pub async fn start(
        storage: Storage,
        controller: Controller,
        epoch: BrokerEpoch,
        authorizer: Arc<Authorizer>,
    ) -> io::Result<Self> {
        let Storage { disk, found, .. } = storage;
        let disk = blocking(|| disk.remove_clean_stop().map(|()| disk)).await?;
        controller.wait_for_clock_comparison().await;
        let (node, queues) = Node::new(disk, controller, epoch, authorizer);
        let reconciler = Reconciler::new(node.clone(), found).apply(node.controller.image()).await;
        node.tasks.spawn(reconciler.run());
        node.spawn(directories::report_done(node.clone()));
        upkeep::spawn(&node, queues);
        node.clone().provide(node.controller.peers());
        Ok(Self(node))
    }

    /// Waits for what only a quorum can give: ids for idempotent producers, and the offsets topic for groups.
    pub async fn wait_until_able_to_serve_without_quorum(&self) {
        self.0.producer_ids.wait_for_first_block().await;
        let mut view = self.0.view();
        while view.topic_named(OFFSETS_TOPIC).is_err() {
            view = self.0.view_since(view.image.version() + 1).await;
        }
    }

    /// Clients that connect here are told the other brokers' listeners of the same name.
    pub fn serve_clients(&self, security: Arc<ListenerSecurity>, listener: TcpListener) {
        let node = self.0.clone();
        self.0.spawn(async move {
            let mut warned_at: Option<Instant> = None;
            let mut warn = |problem: String| {
                if warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
                    warn!("refusing connections on listener {}: {problem}", security.name());
                }
                warned_at = Some(Instant::now());
            };
            loop {
                match listener.accept().await.map(|(socket, _)| (socket, node.limits.admit_connection())) {
                    Ok((socket, Some(place))) => {
                        let serving = connection::serve_client(node.clone(), security.clone(), socket);
                        tokio::spawn(serving.map(|()| drop(place)));
                    }
                    Ok((_, None)) => {
                        let limit = node.limits.max_connections;
                        warn(format!(
                            "{limit} are open, which is all that max.connections and the open-file limit allow"
                        ));
                    }
                    Err(error) => {
                        warn(error.to_string());
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        });
    }

    /// Serves a follower's connection from the peer listener. It may be called from any thread.
    pub fn serve_peer(&self, mut socket: Socket, identity: Identity) {
        let node = self.0.clone();
        self.0.runtime.spawn(async move {
            match socket.move_to_this_runtime() {
                Ok(()) => connection::serve_follower(node, socket, identity).await,
                Err(error) => debug!("cannot serve a follower: {error}"),
            }
        });
    }

    /// Answers whoever still waits, syncs every log, and marks a clean stop so that the next start scans nothing.
    pub async fn stop(&self) -> io::Result<()> {
        let node = self.0.clone();
        node.stop_compaction.store(true, Ordering::Relaxed);
        node.stopping.cancel();
        node.tasks.close();
        node.tasks.wait().await;
        blocking(move || node.disk.close(&node.view(), node.epoch)).await
    }
}
