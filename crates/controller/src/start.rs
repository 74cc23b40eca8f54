//! Opens a node's Raft state, and starts the controller's tasks.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use futures_util::Stream;
use parking_lot::Mutex;
use raftsman_decisions::events::History;
use raftsman_decisions::internal_topic_settings;
use raftsman_decisions::liveness::Liveness;
use raftsman_decisions::raft_lead::{ElectionTimer, Links};
use raftsman_host::time;
use raftsman_metadata::Image;
use raftsman_metadata::settings::*;
use raftsman_peer::controller::ControllerService;
use raftsman_peer::{Peers, PeersConfig, operations};
use raftsman_security::Socket;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tracing::warn;

use crate::controller::{Config, Controller, Shared};
use crate::decision_log::DecisionLog;
use crate::exit::ExitReason;
use crate::health::Health;
use crate::raft::{self, RaftClients, Started, Stored, outlasting_full_disk};
use crate::recoveries::Recoveries;
use crate::store::{self, RAFT_DIRECTORY, RegistrationFile};
use crate::{clock_watch, duties, elections, health_watch, heartbeat, probing, raft_service};

impl Controller {
    /// Opens the Raft store, and serves Raft's `connections` on the current runtime.
    pub async fn start(config: Config, connections: impl Stream<Item = Socket> + Send + 'static) -> io::Result<Self> {
        if !config.node.roles.controller {
            warn_of_controller_settings(Layers::new(&config.settings));
        }
        let shared = Arc::new(open(config).await?);
        let controller = Self(shared.clone());
        {
            let _on_calls_runtime = shared.config.calls_runtime.enter();
            ControllerService::provide(shared.clone(), &shared.peers);
        }
        operations::provide(shared.clone(), &shared.peers);
        tokio::spawn(raft_service::serve(shared.clone(), connections));
        tokio::spawn(heartbeat::run(shared.clone()));
        tokio::spawn(probing::run(shared.clone()));
        elections::spawn(&shared);
        clock_watch::spawn(&shared);
        health_watch::spawn(&shared);
        duties::spawn(&controller);
        tokio::spawn(async move {
            if let Err(error) = shared.recoveries.keep_stored().await {
                shared.exit(ExitReason::Failed(format!("cannot record that the cluster was recovered: {error}")));
            }
        });
        Ok(controller)
    }
}

async fn open(config: Config) -> io::Result<Shared> {
    let (node, settings) = (&config.node, Layers::new(&config.settings));
    let directory = config.data_dir.join(RAFT_DIRECTORY);
    let (raft_directory, levels) = (directory.clone(), node.levels());
    let stored = outlasting_full_disk(move || Stored::read(&raft_directory, levels)).await?;
    let registrations = RegistrationFile::new(&config.data_dir).read()?;
    store::check(&stored, &registrations, config.voters.keys().eq([&node.id]))?;

    let (image_sender, images) = watch::channel(Image::default());
    let latest_image = watch::Sender::default();
    let (history_sender, history) = watch::channel(History::default());
    let peers = Peers::new(PeersConfig {
        own_key: node.key(),
        configured_voters: config.voters.clone(),
        connector: config.connector.clone(),
        images: latest_image.subscribe(),
        runtime: config.calls_runtime.clone(),
    });
    config.cluster_id.into_iter().for_each(|cluster| peers.enter_cluster(cluster));
    let recoveries = Arc::new(Recoveries::open(&directory, images.clone())?);
    let raft_clients = Arc::new(RaftClients::new(peers.clone(), node, recoveries.clone()));
    let started_with_log = stored.last_synced().is_some();
    let snapshot_every = settings.number(METADATA_LOG_MAX_ENTRIES_BETWEEN_SNAPSHOTS);
    let Started { raft, newest_entry, replies, awaits_refill, sync_times } =
        raft::start(node.key(), &directory, stored, snapshot_every, raft_clients.clone(), image_sender, history_sender)
            .await?;
    latest_image.send_replace(images.borrow().clone());
    Ok(Shared {
        runtime: Handle::current(),
        raft,
        newest_entry,
        replies,
        awaits_refill,
        started_with_log,
        registrations,
        peers,
        raft_clients,
        recoveries,
        images,
        latest_image,
        history,
        decision_log: DecisionLog::default(),
        liveness: Mutex::new(Liveness::new(time::now(), settings.millis(BROKER_SESSION_TIMEOUT_MS))),
        health: Health::new(settings.millis(BROKER_SESSION_TIMEOUT_MS)),
        links: Mutex::new(Links::new(node.id, settings.millis(BROKER_SESSION_TIMEOUT_MS))),
        election_timer: Mutex::new(ElectionTimer::new(time::now())),
        sync_times,
        clock: Arc::default(),
        deciding: tokio::sync::Mutex::default(),
        requests: tokio::sync::Mutex::default(),
        rumoured_leader: Mutex::default(),
        last_leader_search: tokio::sync::Mutex::default(),
        epoch: OnceLock::new(),
        stopping: AtomicBool::new(false),
        gave_up_on_voters: AtomicBool::new(false),
        exit_reason: watch::Sender::default(),
        config,
    })
}

/// Warns of settings that only the controllers' values decide. In Kafka a broker applies some of these itself, so its
/// file may well be the only one that has them.
fn warn_of_controller_settings(settings: Layers<'_>) {
    let decided = [
        MIN_INSYNC_REPLICAS,
        UNCLEAN_LEADER_ELECTION_ENABLE,
        DELETE_TOPIC_ENABLE,
        AUTO_LEADER_REBALANCE_ENABLE,
        BROKER_SESSION_TIMEOUT_MS,
    ];
    let given = decided
        .into_iter()
        .chain(internal_topic_settings())
        .filter(|setting| settings.text(setting) != setting.default);
    let names: Vec<&str> = given.filter_map(Setting::node_name).collect();
    if !names.is_empty() {
        warn!("{} must be set on the controllers too: this node is only a broker, and theirs hold", names.join(", "));
    }
}
