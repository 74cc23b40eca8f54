//! A node's life: the order in which its parts start and stop.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, anyhow};
use raftsman_archive::Archive;
use raftsman_broker::{Broker, Storage};
use raftsman_bucket::{Bucket, Stores};
use raftsman_controller::{Controller, ExitReason};
use raftsman_host::task::spawn_blocking;
use raftsman_ids::{ClusterId, IncarnationId};
use raftsman_kafka::KafkaServer;
use raftsman_metadata::settings::{Layers, MAX_METADATA_LEVEL};
use raftsman_metadata::{Level, Node, Release};
use raftsman_mirror::Mirrors;
use raftsman_security::Socket;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_stream::wrappers::ReceiverStream;
use tracing::info;

use crate::config::{Config, Voters};
use crate::data_dir::DataDir;
use crate::migration;
use crate::peer_listener::{self, Connections};
use crate::ports::Port;
use crate::security::Security;
use crate::settings;

/// How often an unfit node looks whether its broker is stuck.
const STUCK_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Where a node's parts run, apart from the broker, which runs where [`run`] is polled.
pub struct Runtimes {
    /// Runs Raft and heartbeats, and nothing else (rule 19).
    pub control: Handle,
    /// Runs the connections of the calls between nodes, and accepts those of clients.
    pub calls: Handle,
    /// Runs the admin port.
    pub admin: Handle,
    /// The object stores, with the runtime that their requests run on.
    pub stores: Stores,
}

/// Runs a node until `stop` ends or it cannot go on.
pub async fn run(config: &Config, runtimes: &Runtimes, stop: impl Future) -> anyhow::Result<()> {
    let security = Security::set_up(config)?;
    let parts = Parts::default();
    let outcome = tokio::select! {
        outcome = parts.live(config, &security, runtimes) => outcome,
        never = security.keep_fresh(config, &parts.controller) => match never {},
        _ = stop => {
            info!("stopping");
            parts.hand_over().await;
            Ok(())
        }
    };
    let stopped = parts.stop().await;
    outcome.and(stopped).inspect(|()| info!("stopped"))
}

/// What has been started so far, and so what a stop must deal with.
#[derive(Default)]
struct Parts {
    controller: OnceLock<Controller>,
    broker: Arc<OnceLock<Arc<Broker>>>,
    kafka: Arc<OnceLock<KafkaServer>>,
    ready: watch::Sender<bool>,
}

impl Parts {
    /// Starts every part, and runs until one fails. It returns `Ok` only for a node that has been decommissioned.
    async fn live(&self, config: &Config, security: &Security, runtimes: &Runtimes) -> anyhow::Result<()> {
        let peer_port = Port::bind(&config.listeners.peer.address, "--peer-listen").await?;
        let admin_port = Port::bind(&config.listeners.admin.address, "--admin-listen").await?;
        let admin_listener = runtimes.admin.spawn(async { admin_port.listen() }).await??;
        let mut client_ports = Vec::new();
        for listener in &config.listeners.clients {
            client_ports.push(Port::bind(&listener.address, "--listen").await?);
        }
        // Leaked, so that it stays locked for as long as any thread may write there.
        let directory: &DataDir = Box::leak(Box::new(DataDir::open(&config.data_dir, config.node.id)?));
        let controller_config = controller_config(config, security, directory, runtimes).await;
        if directory.needs_migration() {
            migration::wait_until_stopped(&controller_config.connector, &controller_config.voters, config.node.id)
                .await;
            spawn_blocking(|| directory.migrate()).await??;
        }

        let (controller, calls) =
            self.start_controller(controller_config, security, peer_port, &runtimes.control).await?;
        let (listener_security, authorizer) = (security.admin.clone(), security.authorizer.clone());
        let admin = raftsman_admin::serve(
            admin_listener,
            listener_security,
            authorizer,
            controller.clone(),
            self.ready.subscribe(),
        );
        runtimes.admin.spawn(settings::serve(config, controller.clone()));
        runtimes.admin.spawn(release_clients_when_stuck(controller.clone(), self.kafka.clone()));
        tokio::select! {
            Err(error) = self.serve(config, security, directory, controller, client_ports, runtimes) => Err(error),
            failure = runtimes.admin.spawn(admin) => failure?.context("the admin listener has failed"),
            failure = controller.peers().serve(calls) => failure.context("the peer listener has failed"),
            reason = controller.exit_reason() => match reason {
                ExitReason::Decommissioned => {
                    info!("{reason}");
                    Ok(())
                }
                _ => Err(anyhow!(reason)),
            },
        }
    }

    /// Opens the peer port and starts the controller. It also returns the connections that bring calls from other nodes.
    async fn start_controller(
        &self,
        config: raftsman_controller::Config,
        security: &Security,
        peer_port: Port,
        control: &Handle,
    ) -> anyhow::Result<(&Controller, ReceiverStream<Socket>)> {
        let (listener_security, authorizer, broker) =
            (security.peer.clone(), security.authorizer.clone(), self.broker.clone());
        let started = control.spawn(async move {
            let failure = format!("cannot open the Raft store in {}", config.data_dir.display());
            let Connections { raft, calls } =
                peer_listener::spawn(peer_port.listen()?, listener_security, authorizer, broker);
            anyhow::Ok((Controller::start(config, raft).await.context(failure)?, calls))
        });
        let (controller, calls) = started.await??;
        Ok((self.controller.get_or_init(|| controller), calls))
    }

    /// Joins the cluster, and then serves clients.
    async fn serve(
        &self,
        config: &Config,
        security: &Security,
        directory: &DataDir,
        controller: &Controller,
        client_ports: Vec<Port>,
        runtimes: &Runtimes,
    ) -> anyhow::Result<Infallible> {
        let cluster = async { Ok(controller.find_cluster(|id| directory.enter(id)).await?) };
        let (cluster, storage) = tokio::try_join!(cluster, recover(config))?;
        let registered = controller.register(storage.as_ref().and_then(Storage::clean_stop)).await;
        let epoch = registered.with_context(|| format!("node {} cannot join cluster {cluster}", config.node.id))?;
        security.create_first_user(controller).await?;
        if let Some(storage) = storage {
            let bucket = config.bucket_url()?.map(|url| Bucket::new(&runtimes.stores, url));
            let broker = Broker::start(storage, controller.clone(), epoch, bucket)
                .await
                .context("cannot remove the mark of a clean stop")?;
            let broker = self.broker.get_or_init(|| broker);
            Mirrors::start(broker.clone());
            Archive::start(broker.clone(), runtimes.stores.clone());
            let kafka = self.kafka.get_or_init(|| KafkaServer::start(broker.clone(), security.authorizer.clone()));
            for (listener_security, port) in security.clients.iter().zip(client_ports) {
                let _on_acceptor = runtimes.calls.enter();
                kafka.serve_clients(listener_security.clone(), port.listen()?);
            }
            broker.wait_until_able_to_serve_without_quorum().await;
        }
        self.ready.send_replace(true);
        announce(&config.node, cluster);
        std::future::pending().await
    }

    async fn hand_over(&self) {
        self.ready.send_replace(false);
        if let Some(controller) = self.controller.get() {
            controller.hand_over().await;
        }
    }

    async fn stop(&self) -> anyhow::Result<()> {
        self.ready.send_replace(false);
        match self.broker.get() {
            Some(broker) => broker.stop().await.context("cannot stop cleanly, so the next start will check the logs"),
            None => Ok(()),
        }
    }
}

/// Closes the connections of a broker that can answer nothing. Its clients would otherwise wait out their own timeouts
/// before they looked for the new leaders (rule 17). This must not run on the broker's threads.
async fn release_clients_when_stuck(controller: Controller, kafka: Arc<OnceLock<KafkaServer>>) {
    let mut not_ready_reason = controller.not_ready_reason();
    while not_ready_reason.wait_for(Option::is_some).await.is_ok() {
        let version = controller.image().version();
        tokio::time::sleep(STUCK_CHECK_INTERVAL).await;
        kafka.get().filter(|_| controller.broker_is_stuck(version)).into_iter().for_each(KafkaServer::close_clients);
    }
}

/// A broker that was given no ids for its controllers waits here for one to answer.
async fn controller_config(
    config: &Config,
    security: &Security,
    directory: &DataDir,
    runtimes: &Runtimes,
) -> raftsman_controller::Config {
    let connector = security.peer.connector();
    let cap = Level(Layers::new(&config.settings).number(MAX_METADATA_LEVEL) as u32);
    raftsman_controller::Config {
        node: Node {
            directory: directory.key().directory,
            incarnation: IncarnationId::random(),
            release: Some(Release::this(cap)),
            ..config.node.clone()
        },
        voters: match &config.voters {
            Voters::Named(voters) => voters.clone(),
            Voters::Bootstrap(addresses) => raftsman_controller::identify(&connector, addresses).await,
        },
        data_dir: config.data_dir.clone(),
        cluster_id: directory.cluster_id(),
        settings: config.settings.clone(),
        connector,
        calls_runtime: runtimes.calls.clone(),
    }
}

/// Opens the logs, if this node is a broker.
async fn recover(config: &Config) -> anyhow::Result<Option<Storage>> {
    if !config.node.roles.broker {
        return Ok(None);
    }
    let (path, settings) = (config.data_dir.clone(), config.settings.clone());
    let storage = spawn_blocking(move || Storage::open(&path, &settings)).await?;
    storage.map(Some).with_context(|| format!("cannot open the logs in {}", config.data_dir.display()))
}

fn announce(node: &Node, cluster: ClusterId) {
    let listeners = Vec::from_iter(node.listeners.iter().map(|one| format!("{}://{}", one.name, one.address)));
    let clients = if listeners.is_empty() { String::new() } else { format!("clients at {}; ", listeners.join(",")) };
    let Node { id, peer_address, admin_address, .. } = node;
    info!("node {id} of cluster {cluster} is ready: {clients}peers at {peer_address}; admin at {admin_address}");
}
