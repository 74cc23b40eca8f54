//! gRPC between nodes.

mod client;
mod divergence;
mod recoveries;
mod service;

use std::time::Duration;

use raftsman_ids::ClusterId;
use raftsman_metadata::{Address, ClusterRecovery};
use serde::{Deserialize, Serialize};

use crate::raft::NodeKey;
pub(crate) use client::{Method, Peer, Peers, node_at};
pub use divergence::Diverged;
pub(crate) use recoveries::{HEARD_OF, Recoveries};
pub(crate) use service::serve;

/// A snapshot of the largest cluster fits several times.
const MAX_MESSAGE_BYTES: usize = 128 << 20;
/// A cut network closes no socket, so a connection that answers no ping is given up and made afresh.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(3);

/// What a node tells anyone who asks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Probe {
    pub(crate) id: NodeKey,
    pub(crate) cluster_id: Option<ClusterId>,
    /// Whether its Raft log holds a membership, or once did.
    pub(crate) formed: bool,
    pub(crate) recovery: ClusterRecovery,
    pub(crate) term: u64,
    pub(crate) leader: Option<(NodeKey, Address)>,
}
