//! One node's end of the calls: who it is to the others, how it calls them, and how it answers.

mod client;
mod routes;
mod server;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use raftsman_codec::{Proto, pb};
use raftsman_ids::{ClusterId, NodeId};
use raftsman_metadata::{Address, Image, NodeKey};
use raftsman_security::Connector;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tonic::Status;

/// The other nodes, and this one, as targets of calls. It can be cloned, and used from any runtime.
#[derive(Clone)]
pub struct Peers(Arc<Inner>);

pub struct PeersConfig {
    pub own_key: NodeKey,
    pub configured_voters: BTreeMap<NodeId, Address>,
    pub connector: Connector,
    /// Where the nodes' addresses come from.
    pub images: watch::Receiver<Image>,
    /// Runs the calls' connections.
    pub runtime: Handle,
}

struct Inner {
    config: PeersConfig,
    cluster_id: OnceLock<ClusterId>,
    routes: RwLock<BTreeMap<NodeId, routes::Route>>,
    clients: Mutex<BTreeMap<(Address, ServiceKind), client::Client>>,
    services: RwLock<BTreeMap<ServiceKind, server::Provider>>,
}

/// Each service has a connection of its own, so a repair's batches delay no change of an ISR.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ServiceKind {
    Operation,
    Controller,
    Broker,
    Lag,
    Mirror,
    Archive,
    Clients,
    Settings,
    Records,
}

impl Peers {
    pub fn new(config: PeersConfig) -> Self {
        Self(Arc::new(Inner {
            config,
            cluster_id: OnceLock::new(),
            routes: RwLock::default(),
            clients: Mutex::default(),
            services: RwLock::default(),
        }))
    }

    pub fn own_key(&self) -> NodeKey {
        self.0.config.own_key
    }

    /// The cluster's id, once the node has found it. Until then the node refuses every call.
    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.0.cluster_id.get().copied()
    }

    pub fn enter_cluster(&self, id: ClusterId) {
        self.0.cluster_id.get_or_init(|| id);
    }

    pub fn configured_voters(&self) -> &BTreeMap<NodeId, Address> {
        &self.0.config.configured_voters
    }

    pub fn connector(&self) -> &Connector {
        &self.0.config.connector
    }

    /// Addresses a message to one data directory of this cluster.
    pub fn recipient(&self, key: NodeKey) -> pb::Recipient {
        pb::Recipient { cluster: self.cluster_id().unwrap_or_default().to_proto(), key: key.to_proto() }
    }

    /// Refuses a message from another cluster.
    pub fn check_cluster(&self, recipient: &pb::Recipient) -> Result<(), Status> {
        if self.cluster_id().is_some_and(|own| own.0.as_bytes() == &*recipient.cluster) {
            return Ok(());
        }
        Err(Status::failed_precondition(format!("node {} is not in the sender's cluster", self.own_key().node)))
    }

    /// Refuses a message for any other data directory too: a wiped node must never answer as its former self.
    pub fn check_recipient(&self, recipient: pb::Recipient) -> Result<(), Status> {
        self.check_cluster(&recipient)?;
        if NodeKey::from_proto(recipient.key) == Ok(self.own_key()) {
            return Ok(());
        }
        Err(Status::failed_precondition(format!("this is node {}, not the one addressed", self.own_key())))
    }
}

impl ServiceKind {
    fn of(call: &pb::peer_call::Service) -> Self {
        match call {
            pb::peer_call::Service::Operation(_) => Self::Operation,
            pb::peer_call::Service::Controller(_) => Self::Controller,
            pb::peer_call::Service::Broker(_) => Self::Broker,
            pb::peer_call::Service::Lag(_) => Self::Lag,
            pb::peer_call::Service::Mirror(_) => Self::Mirror,
            pb::peer_call::Service::Archive(_) => Self::Archive,
            pb::peer_call::Service::Clients(_) => Self::Clients,
            pb::peer_call::Service::Settings(_) => Self::Settings,
            pb::peer_call::Service::Records(_) => Self::Records,
        }
    }
}
